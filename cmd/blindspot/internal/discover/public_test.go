package discover

import (
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

func TestTheWatcherGainsNothingUnsaidFromPublic(t *testing.T) {
	db := pgtest.NewCluster(t, pgserver.Options{})
	db.Exec(t, "create role worker login;"+application+`
		create table notes (owner name); insert into notes values ('somebody'); grant select on notes to public;
		alter table notes enable row level security; create policy own on notes using (owner = current_user);
		create function app.retry_all() returns void language sql security definer as 'update app.jobs set status = status';
		grant create on schema public to public; grant truncate on app.jobs to public`)
	s := survey(t, db, "postgres", Options{})
	run(t, db, "postgres", s.SQL())
	var notes int
	if err := db.Connect(t, Watcher).QueryRow(t.Context(), "select count(*) from notes").Scan(&notes); err != nil || notes != 0 {
		t.Errorf("the watcher reads %d of another role's notes: %v", notes, err)
	}

	steps := s.Steps("blindspot.yaml", false)
	contains(t, steps, "REVOKE ALL ON app.jobs FROM PUBLIC;", "REVOKE EXECUTE ON ROUTINE app.retry_all() FROM PUBLIC;", "REVOKE CREATE ON SCHEMA public FROM PUBLIC;")
	for line := range strings.Lines(steps) {
		if strings.HasPrefix(line, "REVOKE") {
			db.Exec(t, line)
		}
	}
	if steps := survey(t, db, "postgres", Options{}).Steps("blindspot.yaml", false); strings.Contains(steps, "FROM PUBLIC") {
		t.Errorf("the advice remains once it is followed:\n%s", steps)
	}
}
