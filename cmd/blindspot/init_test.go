package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

// site is a server on which admin, who is no superuser, owns a queue with one job.
// Only the watcher needs a password, and every statement is logged.
type site struct {
	*pgtest.DB
	t    *testing.T
	file string
}

const siteTable = ` (id serial primary key, status text not null default 'pending' check (status in ('pending', 'done')), owner text, payload jsonb, run_at timestamptz not null default now());`

func newSite(t *testing.T) site {
	db := pgtest.NewCluster(t, pgserver.Options{
		TCP: true, HBA: "host all admin,worker 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256",
		Settings: map[string]string{"log_statement": "all"},
	})
	db.Exec(t, `revoke create on schema public from public;
		create role admin login createrole; alter database postgres owner to admin; set role admin; create role worker login;
		create schema app; grant usage on schema app to worker;
		create table app.jobs`+siteTable+`grant select, update on app.jobs to worker; insert into app.jobs default values`)
	return site{db, t, filepath.Join(t.TempDir(), "blindspot.yaml")}
}

func (s site) args(args ...string) []string {
	url := "postgres://admin@127.0.0.1:" + strconv.Itoa(s.Server.Port) + "/postgres?sslmode=disable&connect_timeout=60"
	return append([]string{"init", url, "--config", s.file}, args...)
}

func (s site) init(args ...string) ran { return blindspot(s.t, s.args(args...)...) }

func (s site) read(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		s.t.Fatal(err)
	}
	return string(text)
}

func (s site) write(text string) {
	if err := os.WriteFile(s.file, []byte(text), 0o600); err != nil {
		s.t.Fatal(err)
	}
}

func (s site) want(query string) {
	s.t.Helper()
	var holds bool
	if err := s.Connect(s.t, "postgres").QueryRow(s.t.Context(), "select "+query).Scan(&holds); err != nil || !holds {
		s.t.Errorf("not so: %s (%v)", query, err)
	}
}

const untouched = "to_regrole('blindspot_watcher') is null and to_regnamespace('blindspot') is null"

var exported = regexp.MustCompile(`(?m)^export DATABASE_URL='(postgres://\w+:(\w+)@.*)'$`)

func (r ran) login(t *testing.T) (url, password string) {
	t.Helper()
	match := exported.FindStringSubmatch(r.stdout)
	if match == nil {
		t.Fatalf("no login in:\n%s%s", r.stdout, r.stderr)
	}
	return match[1], match[2]
}

func (r ran) lacks(t *testing.T, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if strings.Contains(r.stdout+r.stderr, text) {
			t.Errorf("the output has %q:\n%s%s", text, r.stdout, r.stderr)
		}
	}
}

func TestInitEndsWithAVerdict(t *testing.T) {
	s := newSite(t)
	s.init().expect(t, 0, "as seen through admin", "jobs: working")
	s.Exec(t, "alter table app.jobs enable row level security; create policy own on app.jobs using (owner = current_user)")
	s.init().expect(t, 0, "jobs: unknown", "admin may not SET ROLE to worker").lacks(t, "GRANT worker TO admin")
	s.Exec(t, "set role admin; grant worker to admin")
	s.init().expect(t, 0, "jobs: blind", "Policy own")
	s.Exec(t, "alter table app.jobs force row level security")
	s.init().expect(t, 0, "jobs: unknown", "can hide jobs from admin too").lacks(t, "ALTER ROLE admin")
	s.want(untouched)
}

func TestInitApplyLeavesOnlyRun(t *testing.T) {
	s := newSite(t)
	s.init("--apply").expect(t, exitCannotTell, "no terminal", "--yes")
	if _, err := os.Stat(s.file); err == nil {
		t.Error("it wrote the file")
	}
	s.want(untouched)

	first := s.init("--apply", "--yes").expect(t, 0, "CREATE ROLE blindspot_watcher", "as seen through blindspot_watcher", "jobs: working", " run\n")
	url, password := first.login(t)
	log := s.read(filepath.Join(s.Server.Dir, "postgres.log"))
	if strings.Count(first.stdout, password) != 1 || first.stderr != "" || !strings.Contains(log, "PASSWORD 'SCRAM") || strings.Contains(log+s.read(s.file), password) {
		t.Errorf("the password should be shown once and kept nowhere:\n%s%s", first.stdout, first.stderr)
	}
	s.want("not pg_has_role('admin', 'blindspot_watcher', 'usage') and not pg_has_role('admin', 'worker', 'usage')")

	// The second run is without the watcher's login, and the third with it.
	s.init("--apply", "--yes").expect(t, 0, "keeps its password", "replaces the present installation", "Installed in").lacks(t, "CREATE ROLE", "GRANT", "CREATE POLICY")
	t.Setenv("DATABASE_URL", url)
	s.init("--apply", "--yes").expect(t, 0, "as seen through blindspot_watcher", "jobs: working").lacks(t, password)
	s.Exec(t, "alter table app.jobs enable row level security")
	blindspot(t, "check", "--config", s.file).expect(t, exitFinding, "jobs: blind")
}

func TestASecondInitApplyFinishesTheFirst(t *testing.T) {
	s := newSite(t)
	s.Exec(t, "create schema blindspot authorization worker")
	url, _ := s.init("--apply", "--yes").expect(t, exitCannotTell, "belongs to another role", "same command again").login(t)
	s.Exec(t, "drop schema blindspot")
	s.init("--apply", "--yes").expect(t, 0, "Installed in")
	t.Setenv("DATABASE_URL", url)
	blindspot(t, "check", "--config", s.file).expect(t, 0, "jobs: working")
}

func TestInitApplyLetsTheApplicationPastWhileItWaitsForALock(t *testing.T) {
	s := newSite(t)
	holder, err := s.Connect(t, "worker").Begin(t.Context())
	if err == nil {
		_, err = holder.Exec(t.Context(), "select from app.jobs")
	}
	if err != nil {
		t.Fatal(err)
	}
	process := start(t, s.args("--apply", "--yes")...)
	wait.For(t, "a lock timeout", func() bool {
		return strings.Contains(s.read(filepath.Join(s.Server.Dir, "postgres.log")), "due to lock timeout")
	})
	s.Exec(t, "insert into app.jobs default values")
	process.Kill()
	s.want(untouched)
	if err := holder.Rollback(t.Context()); err != nil {
		t.Fatal(err)
	}
	s.init("--apply", "--yes").expect(t, 0, "only time that its password is shown", "jobs: working")
}

func TestInitTakesOverNoRole(t *testing.T) {
	s := newSite(t)
	s.Exec(t, "create database staging")
	staging := &pgtest.DB{Name: "staging", Server: s.Server}
	for why, sql := range map[string]string{
		"administers the server": "alter role blindspot_watcher createrole",
		"owns schema theirs":     "create schema theirs authorization blindspot_watcher",
		"may change app.jobs":    "grant update (status) on app.jobs to blindspot_watcher",
		"has the member worker":  "grant blindspot_watcher to worker",
		"cannot log in":          "alter role blindspot_watcher nologin",
	} {
		s.Exec(t, "create role blindspot_watcher login;"+sql)
		s.init("--apply", "--yes").expect(t, exitCannotTell, why, "--watcher-role")
		s.Exec(t, "drop owned by blindspot_watcher; drop role blindspot_watcher")
	}
	staging.Exec(t, "create role blindspot_watcher login noinherit; create table jobs (); grant select on jobs to blindspot_watcher")
	s.init("--apply", "--yes").expect(t, exitCannotTell, "serves database staging", "--watcher-role")

	s.init("--apply", "--yes", "--watcher-role", "monitor").expect(t, 0, "jobs: working")
	t.Log("a later run keeps to the role that was installed for, even with the application's login in the variable")
	t.Setenv("DATABASE_URL", s.URL("worker"))
	s.init("--apply", "--yes").expect(t, 0, `logs in as "worker", but init sets up monitor`).lacks(t, "GRANT", "CREATE")
	s.want("not has_any_column_privilege('blindspot_watcher', 'app.jobs', 'select') and (select count(*) from pg_policy) = 1")
}

func TestInitApplyChangesNothingThatItCannotFinish(t *testing.T) {
	s := newSite(t)
	s.Exec(t, "create role owner; alter table app.jobs owner to owner")
	s.init("--apply", "--yes").expect(t, exitCannotTell, "was not changed", "which takes owner")
	s.Exec(t, "alter table app.jobs owner to admin")
	s.write(strings.Replace(s.read(s.file), "role: worker", "url: ${WORKER_URL}", 1))
	s.init("--apply", "--yes").expect(t, exitCannotTell, "was not changed", "worker.url")
	s.init().expect(t, 0, "jobs: unknown", "worker.url is not set")
	s.want(untouched)
	t.Setenv("WORKER_URL", s.URL("worker"))
	s.init("--apply", "--yes").expect(t, 0, "jobs: working")
}

func TestInitOnAnExistingFileSaysAllThatIsMissing(t *testing.T) {
	s := newSite(t)
	url, _ := s.init("--apply", "--yes").expect(t, 0).login(t)
	s.Exec(t, `set role admin; create table app.mail_queue`+siteTable+`insert into app.mail_queue default values;
		create schema billing; create table billing.invoices (id int primary key, job int references app.jobs); create table app.pauses (owner text);
		grant usage on schema billing to worker; grant select, update on app.mail_queue, billing.invoices, app.pauses to worker`)
	const mine = `database: ${DATABASE_URL}
slack: {token: "${SLACK_TOKEN}", channel: "#ops"}
queues:
  - name: mail_queue
    table: app.jobs
    pending: status = 'pending' and not exists (select from app.pauses p where p.owner = jobs.owner)
    needs: [billing.invoices]
    worker: {role: worker}
`
	s.write(mine)
	said := s.init().expect(t, 0, "as it is", "It lacks 1 queue", "name: mail_queue_2", "ON app.mail_queue TO", "ON app.pauses TO", "ON billing.invoices TO")
	s.init("--apply", "--yes").expect(t, 0, "ON app.pauses TO").lacks(t, "ON app.mail_queue TO")
	if s.read(s.file) != mine {
		t.Fatalf("the file is now:\n%s", s.read(s.file))
	}

	s.write(mine + regexp.MustCompile(`(?m)^  - name.*\n(    .*\n)+`).FindString(said.stdout))
	s.Exec(t, s.init("--print").expect(t, 0).stdout)
	s.init().expect(t, 0, "no queue to add", "lacks no grant")
	s.init("--apply", "--yes").expect(t, 0, "(2 queues)")
	t.Setenv("DATABASE_URL", url)
	blindspot(t, "check", "--config", s.file).expect(t, 0, "mail_queue: working", "mail_queue_2: working")

	s.Exec(t, "create database staging")
	t.Setenv("DATABASE_URL", s.Server.URL("postgres", "staging"))
	s.init("--apply", "--yes").expect(t, exitCannotTell, "leads elsewhere", "no queue in database postgres")
}

func TestInitSaysHowToNarrowAWatcher(t *testing.T) {
	s := newSite(t)
	s.Exec(t, `set role admin; create role blindspot_watcher login noinherit in role worker; grant select on app.jobs to blindspot_watcher;
		alter table app.jobs enable row level security; create policy own on app.jobs using (owner = current_user)`)
	said := s.init("--apply", "--yes").expect(t, 0, "more than this file needs")
	s.Exec(t, "set role admin;"+regexp.MustCompile(`(?s)BEGIN;.*COMMIT;`).FindString(said.stdout))
	s.want("not pg_has_role('blindspot_watcher', 'worker', 'member') and not has_column_privilege('blindspot_watcher', 'app.jobs', 'payload', 'select')")
	s.init("--apply", "--yes").expect(t, 0).lacks(t, "REVOKE", "GRANT")
	t.Setenv("DATABASE_URL", s.URL("blindspot_watcher"))
	blindspot(t, "check", "--config", s.file).expect(t, exitFinding, "jobs: blind")
}

func TestInitApplyStopsAtAConditionThatTheServerRejects(t *testing.T) {
	s := newSite(t)
	s.init("--table", "app.jobs", "--pending", "state = 1", "--apply", "--yes").expect(t, exitCannotTell, "was not changed", "rejects pending")
	s.want(untouched)
}
