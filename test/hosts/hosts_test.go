// Package hosts tests the binary on set-ups like those of hosted services. The
// tests that need PgBouncer have the build tag "hosts".
package hosts

import (
	"fmt"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	jobsTable = `
		create table jobs (id bigint generated always as identity primary key, status text not null default 'pending', owner text);
		grant select, update on jobs to worker;
		grant select on jobs to watcher;`
	// userPolicy is the migration that forgets the worker.
	userPolicy = `
		alter table jobs enable row level security;
		create policy own_jobs on jobs using (owner = current_setting('app.user_id', true));`
	addJob    = "insert into jobs default values"
	askCanary = "select exists (select from blindspot.canary where queue = 'jobs')"
)

// newHost returns a database that belongs to admin, who is no superuser, with no table yet.
func newHost(t *testing.T, opts pgserver.Options) *pgtest.DB {
	db := pgtest.NewCluster(t, opts)
	db.Exec(t, `
		create role admin login createrole createdb;
		alter database postgres owner to admin;
		alter schema public owner to admin`)
	usertest.ExecAs(t, db, "admin", "create role worker login; create role watcher login")
	return db
}

// newQueue is newHost with the job table, one finished job, and a watcher that has BYPASSRLS.
func newQueue(t *testing.T, opts pgserver.Options) *pgtest.DB {
	db := newHost(t, opts)
	db.Exec(t, "alter role watcher bypassrls")
	usertest.ExecAs(t, db, "admin", jobsTable+"insert into jobs (status) values ('done')")
	return db
}

// jobsConfig watches the job table. With an interval of 1h only a notice can find a job.
func jobsConfig(interval, database, worker string) string {
	return fmt.Sprintf(`
interval: %s
database: %q
queues:
  - table: public.jobs
    pending: status = 'pending'
    worker: %s
`, interval, database, worker)
}

func byURL(url string) string { return fmt.Sprintf("{url: %q}", url) }

// blindThenFix plays an incident on a healthy, running queue, and runs the suggested fix as admin.
func blindThenFix(t *testing.T, user *usertest.User, db *pgtest.DB, queue string, by event.Finder) {
	t.Helper()
	incident := goBlind(t, user, db, queue, by)
	usertest.ExecAs(t, db, "admin", usertest.FirstFix(t, incident))
	user.AwaitEnd(incident)
}

func goBlind(t *testing.T, user *usertest.User, db *pgtest.DB, queue string, by event.Finder) event.State {
	t.Helper()
	user.AwaitHealth(queue)
	if by == event.ByNotice {
		user.AwaitNotices(queue, event.Arriving)
		db.Exec(t, userPolicy+addJob)
	} else {
		// An insert would move the trigger's throttle, which counts as a notice even if none is heard.
		db.Exec(t, userPolicy+"update jobs set status = 'pending'")
	}
	return user.AwaitIncident(queue, event.Blind, event.PolicyFilter, by)
}

func TestSeveralDatabasesInOneProcess(t *testing.T) {
	t.Parallel()
	first, far := newQueue(t, pgserver.Options{}), newQueue(t, pgserver.Options{})
	second := &pgtest.DB{Name: "second", Server: first.Server}
	first.Exec(t, "create database second owner admin")
	usertest.ExecAs(t, second, "admin", jobsTable)
	// The far server's database has the first's name, and its table the same OID.
	databases := map[string]*pgtest.DB{"first": first, "second": second, "far": far}
	queue := func(name string) string {
		db := databases[name]
		return fmt.Sprintf("  - {name: %s, database: %q, table: jobs, pending: status = 'pending', worker: %s}\n", name, db.URL("watcher"), byURL(db.URL("worker")))
	}
	user := usertest.New(t)
	user.Configure("interval: 1h\nqueues:\n" + queue("first") + queue("second") + queue("far"))
	user.Do(0, "install", "--admin", first.URL("admin"))
	user.Do(0, "install", "--admin", far.URL("admin"))

	user.Run()
	for name, db := range databases {
		blindThenFix(t, user, db, name, event.ByNotice)
	}

	user.Do(0, "uninstall", "--admin", first.URL("admin"))
	user.Do(0, "uninstall", "--admin", far.URL("admin"))
	for _, db := range databases {
		wantNoTrace(t, db)
	}
}

func wantNoTrace(t *testing.T, db *pgtest.DB) {
	t.Helper()
	if usertest.Ask[bool](t, db, "admin", "select to_regnamespace('blindspot') is not null or exists (select from pg_trigger where not tgisinternal)") {
		t.Errorf("uninstall left something in %s", db.Name)
	}
}
