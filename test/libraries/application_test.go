// Package libraries holds the presets against the real queue libraries and their workers.
package libraries

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/program"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// library is one version of a queue library.
type library struct {
	name, preset    string
	schema, jobs    string
	override        string // what docs/presets.md says to write beside the preset
	unfinished      string // true of a job that the worker is not done with
	untaken         string // true of a job that no worker has taken
	poll            string // a part of its poll, in lower case, if that has no SKIP LOCKED
	payload         string // the column
	applicationName string // of a deployed worker, or its start
}

var (
	river      = library{name: "river", preset: "river", schema: "public", jobs: "river_job", unfinished: "state <> 'completed'", payload: "args", applicationName: "mailer"}
	graphile   = library{name: "graphile-worker", preset: "graphile-worker", schema: "graphile_worker", jobs: "_private_jobs", unfinished: "true", payload: "payload", applicationName: "mailer"}
	graphile17 = library{name: "graphile-worker-0.17", preset: "graphile-worker", schema: "graphile_worker", jobs: "_private_jobs", unfinished: "true", payload: "payload", applicationName: "mailer"}
	boss       = library{name: "pg-boss", preset: "pg-boss", schema: "pgboss", jobs: "job_common", unfinished: "state <> 'completed'", payload: "data", applicationName: "pgboss"}
	boss10     = library{name: "pg-boss-10", preset: "pg-boss", schema: "pgboss", jobs: "job", unfinished: "state <> 'completed'", payload: "data", applicationName: "pgboss", override: "table: pgboss.job"}

	dbos    = library{name: "dbos", preset: "dbos", schema: "dbos", jobs: "workflow_status", unfinished: "status <> 'SUCCESS'", untaken: "status = 'ENQUEUED'", poll: "for update nowait"}
	laravel = library{name: "laravel", preset: "laravel", schema: "public", jobs: "jobs", unfinished: "true", untaken: "reserved_at is null"}
	symfony = library{name: "symfony-messenger", preset: "symfony-messenger", schema: "public", jobs: "messenger_messages", unfinished: "true", untaken: "delivered_at is null", poll: "for update"}
	quartz  = library{name: "quartz", preset: "quartz", schema: "public", jobs: "qrtz_triggers", unfinished: "true", untaken: "trigger_state = 'WAITING'", poll: "next_fire_time <="}

	// twoStep libraries find a job with one statement and take it with another.
	twoStep = []library{dbos, laravel, symfony, quartz}
	// oneStep libraries do both in an UPDATE, which the poll trigger observes.
	oneStep = []library{river, graphile, graphile17, boss, boss10}
	// latest leaves out a version whose statements are those of the next.
	latest = []library{river, graphile, boss, boss10}
)

func (l library) table() string { return l.schema + "." + l.jobs }

var riverProgram = sync.OnceValues(func() (string, error) {
	path := filepath.Join(pgtest.Server().Dir, "river")
	if output, err := exec.Command("go", "build", "-o", path, "./river").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return path, nil
})

const jars = "/usr/share/java/quartz2.jar:/usr/share/java/postgresql.jar:/usr/share/java/slf4j-simple.jar"

var quartzClasses = sync.OnceValues(func() (string, error) {
	path := filepath.Join(pgtest.Server().Dir, "quartz")
	if output, err := exec.Command("javac", "-cp", jars, "-d", path, "Quartz.java").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return path, nil
})

// application is a library on a server of its own. Role app owns the tables and
// adds jobs; worker may read and write them all; watcher may read them.
type application struct {
	library
	*usertest.User
	t      *testing.T
	db     *pgtest.DB
	worker *program.Process
}

const (
	queue  = "mail" // the one queue in each configuration
	tenant = "acme" // in each job's payload
)

func each(t *testing.T, libraries []library, test func(*testing.T, *application)) {
	t.Parallel()
	for _, l := range libraries {
		t.Run(l.name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.NewCluster(t, pgserver.Options{TCP: true, Settings: map[string]string{"log_line_prefix": "@@%a "}})
			a := &application{library: l, User: usertest.New(t), t: t, db: db}
			db.Exec(t, `
				create role app login bypassrls; create role watcher login bypassrls;
				alter database postgres owner to app; grant create on schema public to app`)
			a.do("migrate")
			db.Exec(t, fmt.Sprintf(`
				grant usage on schema %[1]s to watcher;
				grant select on all tables in schema %[1]s to watcher`, l.schema))
			a.addLogin("worker")
			test(t, a)
		})
	}
}

// addLogin adds a role that may read and write all of the library's tables.
func (a *application) addLogin(role string) {
	a.db.Exec(a.t, fmt.Sprintf(`
		create role %[1]s login;
		alter role %[1]s set log_statement = 'all';
		grant usage on schema %[2]s to %[1]s;
		grant select, insert, update, delete on all tables in schema %[2]s to %[1]s;
		grant usage on all sequences in schema %[2]s to %[1]s`, role, a.schema))
}

// letOwn gives roles the owner's rights if the library is meant to run as the owner.
func (a *application) letOwn(roles ...string) {
	if a.preset == graphile.preset {
		a.db.Exec(a.t, "grant app to "+strings.Join(roles, ", "))
	}
}

func (a *application) command(role, verb string) *exec.Cmd {
	cmd := exec.Command("node", "--no-deprecation", a.preset+".js", a.name, verb)
	switch a.library {
	case river:
		path, err := riverProgram()
		usertest.Must(a.t, err)
		cmd = exec.Command(path, verb)
	case quartz:
		path, err := quartzClasses()
		usertest.Must(a.t, err)
		cmd = exec.Command("java", "-XX:TieredStopAtLevel=1", "-cp", jars+":"+path, "Quartz", verb)
	case laravel, symfony:
		cmd = exec.Command("php", a.preset+".php", verb)
	}
	cmd.Env = append(os.Environ(), "DATABASE_URL="+a.db.Server.TCPURL(role, a.db.Name))
	return cmd
}

func (a *application) do(verb string) {
	a.t.Helper()
	if output, err := a.command("app", verb).CombinedOutput(); err != nil {
		a.t.Fatalf("%s: %v\n%s", verb, err, output)
	}
}

// watch installs and runs blindspot.
func (a *application) watch(interval, stalledAfter string) {
	a.t.Helper()
	a.install(interval, stalledAfter)
	a.Run()
}

func (a *application) install(interval, stalledAfter string) {
	a.t.Helper()
	a.Configure(fmt.Sprintf(`
database: %s
interval: %s
queues:
  - preset: %s
    name: %s
    worker: {url: %q}
    stalled_after: %s
    %s
`, a.db.URL("watcher"), interval, a.preset, queue, a.db.URL("worker"), cmp.Or(stalledAfter, "10m"), a.override))
	a.Do(0, "install", "--admin", a.db.URL("app"))
}

// startWorker replaces any that is running with one that polls several times a second.
func (a *application) startWorker() { a.replaceWorker(a.command("worker", "work-eagerly")) }

func (a *application) replaceWorker(cmd *exec.Cmd) {
	if a.worker != nil {
		a.worker.Kill()
	}
	a.worker = usertest.Start(a.t, cmd)
	a.t.Cleanup(a.worker.Kill)
}

// awaitPolls waits until the server has logged a few more of the worker's claims.
func (a *application) awaitPolls() {
	a.t.Helper()
	polls := func() int {
		return len(slices.DeleteFunc(strings.Split(strings.ToLower(a.db.Server.Log()), "\n@@"), func(entry string) bool {
			return strings.HasPrefix(entry, "blindspot") || !strings.Contains(entry, cmp.Or(a.poll, "skip locked"))
		}))
	}
	before := polls()
	wait.For(a.t, "the worker to poll", func() bool { return polls() >= before+3 })
}

func (a *application) handled() int { return strings.Count(a.worker.Stdout(), "handled\n") }

// awaitFinished waits until the running worker has handled so many jobs, and none is left.
func (a *application) awaitFinished(jobs int) {
	a.t.Helper()
	wait.For(a.t, "the worker to handle its jobs", func() bool { return a.handled() == jobs })
	wait.For(a.t, "the worker to mark them done", func() bool { return a.unfinishedJobs() == 0 })
}

func (a *application) unfinishedJobs() int {
	return usertest.Ask[int](a.t, a.db, "watcher", "select count(*) from "+a.table()+" where "+a.unfinished)
}

// wantSilence fails the test unless the worker is alive, with no further job and no complaint.
func (a *application) wantSilence(handled int) {
	a.t.Helper()
	select {
	case <-a.worker.Exited():
		a.t.Fatal("the worker exited")
	default:
	}
	said := strings.ToLower(a.worker.Stdout() + a.worker.Stderr())
	if a.handled() != handled || strings.Contains(said, "error") || strings.Contains(said, "warn") {
		a.t.Fatalf("the worker is not silent: it has handled %d jobs, want %d", a.handled(), handled)
	}
}

// addUserPolicy is the migration that forgets the worker.
func (a *application) addUserPolicy() {
	usertest.ExecAs(a.t, a.db, "app", fmt.Sprintf(`
		alter table %[1]s enable row level security, force row level security;
		create policy signed_in on %[1]s using (current_setting('app.user_id', true) <> '')`, a.table()))
}
