package discover

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
)

func TestWorkerGuesses(t *testing.T) {
	t.Parallel()
	db := pgtest.NewCluster(t, pgserver.Options{})
	db.Exec(t, `create role anon; create role authenticated; create role everyone role authenticated; create role editor;
		create role service_role bypassrls; create role authenticator login noinherit in role anon, authenticated, editor, service_role;
		create role migrator login; create role web login; create role mailer login; create role mail_worker login; create role reports login;
		create role writers; create role app login in role writers; create role root login superuser`)
	cases := []struct{ table, sql, want string }{
		{"named", "grant all on % to web, mail_worker", "role: mail_worker"},
		{"granted", "grant select, insert on % to web; grant select on % to reports; grant select, update on % to mailer", "role: mailer"},
		{"policy", "grant all on % to app, web; create policy p on % to web using (true)", "role: web"},
		{"member", "grant all on % to writers", "role: app"},
		{"owned", "", "role: migrator"},
		{"seen", "grant all on % to mailer, mail_worker", "role: mailer"},
		{"supabase", "grant all on % to anon, authenticated, service_role", "role: service_role"},
		{"shared", "alter table % owner to postgres; grant all on % to anon, authenticated, everyone, editor", "no role stands out"},
		{"super", "alter table % owner to root", "role: root"},
		{"login", "grant all on % to mailer; create policy p on % using (session_user = 'mailer')", "a policy reads session_user"},
		{"setting", "grant all on % to mailer; create policy p on % using (status = current_setting('app.tenant'))", "#   app.tenant: VALUE"},
		{"deleting", "grant select, delete on % to mailer", "claim: delete"},
	}
	for _, c := range cases {
		sql := "create table % (status text default 'pending'); alter table % owner to migrator;" + c.sql
		db.Exec(t, strings.ReplaceAll(sql, "%", c.table+"_jobs"))
	}
	for role, table := range map[string]string{"mailer": "seen_jobs", "root": "super_jobs"} {
		if _, err := db.Connect(t, role).Exec(t.Context(), "select from "+table+" for update skip locked"); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range cases {
		t.Run(c.table, func(t *testing.T) {
			contains(t, survey(t, db, "postgres", Options{Tables: []string{c.table + "_jobs"}}).Config(), c.want)
		})
	}
	contains(t, survey(t, db, "postgres", Options{WorkerRole: "reports"}).Config(), "role: reports")
}

func TestAnyNameSurvivesTheFileAndTheSQL(t *testing.T) {
	t.Parallel()
	conn := pgtest.New(t).Connect(t, "postgres")
	characters := rapid.SampledFrom([]rune("ab1 \t\n\r\"'\\${}#:-,[]&*|>%@é\x1b\u0085\u00a0\u2028\u202e\ufeff😀"))
	rapid.Check(t, func(r *rapid.T) {
		name := rapid.StringOfN(characters, 1, 12, -1).Draw(r, "name")
		text := fmt.Sprintf("database: postgres://\nqueues:\n- pending: x\n  # %s\n  table: %s\n  worker:\n    role: %s\n",
			printable(pg.Ident(name)), scalar(pg.Ident(name)), scalar((&role{Raw: name}).configName()))
		cfg, err := config.Parse("blindspot.yaml", []byte(text))
		if err != nil || cfg.Queues[0].Table != pg.Ident(name) || cfg.Queues[0].Worker.Role != name {
			r.Fatalf("%v, %+v from:\n%s", err, cfg, text)
		}
		described, err := conn.PgConn().Prepare(t.Context(), "", "select 1 as "+printable(pg.Ident(name)), nil)
		if err != nil || described.Fields[0].Name != name {
			r.Fatalf("%v, %+v", err, described)
		}
	})
}
