//go:build hosts

package hosts

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

// client runs one of PostgreSQL's own programs as a role, and returns its output.
func client(t *testing.T, db *pgtest.DB, role, input, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), filepath.Join(db.Server.BinDir, program), append(args, "--dbname", db.URL(role))...)
	var complaints strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &complaints
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s as %s: %v\n%s", program, role, err, &complaints)
	}
	return string(output)
}

// watcherOf returns a user who has configured the job table of a database.
func watcherOf(t *testing.T, db *pgtest.DB) *usertest.User {
	user := usertest.New(t)
	user.Configure(jobsConfig("1h", db.URL("watcher"), byURL(db.URL("worker"))))
	return user
}

func TestABackupThatWorkedStillDoes(t *testing.T) {
	t.Parallel()
	db := newQueue(t, pgserver.Options{})
	db.Exec(t, `create role reads_all login in role pg_read_all_data; create role granted login;
		grant select on all tables in schema public to granted; grant select on all sequences in schema public to granted`)
	watcherOf(t, db).Do(0, "install", "--admin", db.URL("admin"))
	channel := usertest.Ask[string](t, db, "admin", "select name from blindspot.channel")
	for _, role := range []string{"reads_all", "granted", "admin"} {
		if dump := client(t, db, role, "", "pg_dump"); !strings.Contains(dump, "blindspot_notice") || strings.Contains(dump, channel) {
			t.Errorf("the dump by %s lacks the trigger, or holds the channel", role)
		}
	}
}

func TestARestoredDatabaseIsWatched(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		dumps        [][]string
		needsInstall bool
	}{
		"whole":             {[][]string{nil}, false},
		"schema only":       {[][]string{{"--schema-only"}}, true},
		"schema, then data": {[][]string{{"--schema-only"}, {"--data-only"}}, true},
		"no privileges":     {[][]string{{"--no-acl", "--no-owner"}}, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			original := newQueue(t, pgserver.Options{})
			watcherOf(t, original).Do(0, "install", "--admin", original.URL("admin"))
			original.Exec(t, "create database restored owner admin")
			db, restorer := &pgtest.DB{Name: "restored", Server: original.Server}, pgserver.Superuser
			if name == "no privileges" {
				restorer = "admin"
			}
			for _, flags := range c.dumps {
				client(t, db, restorer, client(t, original, "admin", "", "pg_dump", flags...), "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1")
			}
			usertest.ExecAs(t, db, "admin", "grant select, update on jobs to worker; grant select on jobs to watcher")
			if name != "no privileges" && !usertest.Ask[bool](t, db, "worker", askCanary) {
				t.Error("the canary calls a healthy worker blind")
			}

			user := watcherOf(t, db)
			run := user.Run()
			if c.needsInstall {
				wait.For(t, "run to ask for install", func() bool { return strings.Contains(run.Stderr(), "run `blindspot install`") })
				user.Do(0, "install", "--admin", db.URL("admin"))
			}
			blindThenFix(t, user, db, "jobs", event.ByNotice)
		})
	}
}
