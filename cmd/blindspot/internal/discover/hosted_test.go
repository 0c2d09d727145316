package discover

import (
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

func TestTheWatcherIsKeptOutOfRDSIAM(t *testing.T) {
	db := pgtest.NewCluster(t, pgserver.Options{})
	db.Exec(t, "create role rds_iam; create role services noinherit in role rds_iam; create role worker login in role services;"+application)
	s := survey(t, db, "postgres", Options{})
	contains(t, s.Config(), "role: worker")
	run(t, db, "postgres", s.SQL())

	var member bool
	err := db.Connect(t, Watcher).QueryRow(t.Context(), "select pg_has_role('rds_iam', 'member')").Scan(&member)
	if err != nil || member {
		t.Errorf("the watcher is in rds_iam: %t, %v", member, err)
	}

	db.Exec(t, "create policy own on app.jobs using (owner = session_user)")
	contains(t, survey(t, db, "postgres", Options{}).Steps("blindspot.yaml", false), "worker is in rds_iam")
}

func TestThePasswordIsSetInPlainTextOnNeon(t *testing.T) {
	db := pgtest.NewCluster(t, pgserver.Options{})
	db.Exec(t, "create role neon_superuser; create role worker login;"+application)
	s := survey(t, db, "postgres", Options{})
	for _, text := range []string{s.SQL(), s.Steps("blindspot.yaml", false)} {
		contains(t, text, `\prompt`, "ALTER ROLE "+Watcher+" PASSWORD :'password';")
		if strings.Contains(text, `\password`) {
			t.Errorf("Neon refuses \\password:\n%s", text)
		}
	}

	var said strings.Builder
	if _, err := s.Apply(t.Context(), &said, func() {}); err != nil {
		t.Fatal(err)
	}
	contains(t, said.String(), `\prompt`, ":PASSWORD@", "Installed in")
}
