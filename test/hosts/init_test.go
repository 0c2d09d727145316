package hosts

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

// privateJobs is a job table that grants nobody anything yet.
const privateJobs = `
	create table jobs (
		id bigint generated always as identity primary key, owner text, payload jsonb, run_at timestamptz not null default now(),
		status text not null default 'pending' check (status in ('pending', 'done')));
	insert into jobs (status) values ('done');`

var exportedLogin = regexp.MustCompile(`(?m)^export (DATABASE_URL)='(.*)'$`)

// setUp goes from nothing to a user who can `run`. The user first replaces each
// old text of the file that init wrote with the new one that follows it.
func setUp(t *testing.T, db *pgtest.DB, adminURL, interval string, oldNew ...string) *usertest.User {
	t.Helper()
	const memberships = "select coalesce(string_agg(m::text, ' ' order by m::text), '') from pg_auth_members m where roleid::regrole::text <> 'blindspot_watcher'"
	before := usertest.Ask[string](t, db, "admin", memberships)

	user := usertest.New(t)
	user.Do(0, "init", adminURL)
	written, err := os.ReadFile(filepath.Join(user.Home, "blindspot.yaml"))
	usertest.Must(t, err)
	user.Configure("interval: " + interval + "\n" + strings.NewReplacer(oldNew...).Replace(string(written)))
	applied := user.Do(0, "init", adminURL, "--apply", "--yes")
	login := exportedLogin.FindStringSubmatch(applied.Stdout())
	if login == nil || !strings.Contains(applied.Stdout(), "jobs: idle") || strings.Contains(applied.Stderr(), "blindspot:") {
		t.Fatalf("init --apply said:\n%s%s", applied.Stdout(), applied.Stderr())
	}
	user.Env = []string{login[1] + "=" + login[2]}

	if after := usertest.Ask[string](t, db, "admin", memberships); after != before {
		t.Errorf("the memberships were %s, and are %s", before, after)
	}
	return user
}

// wantLeastPrivilege logs in as the watcher, and tries what a reviewer would.
func wantLeastPrivilege(t *testing.T, db *pgtest.DB, worker string) {
	t.Helper()
	if !usertest.Ask[bool](t, db, "admin", "select exists (select from pg_proc where proname ~ '^probe_' and prosecdef and proowner = '"+worker+"'::regrole)") {
		t.Errorf("no probe function runs as %s", worker)
	}
	watcher := db.Connect(t, "blindspot_watcher")
	for _, statement := range []string{
		"select payload from jobs", "update jobs set status = 'done'", "insert into jobs default values", "delete from jobs", "truncate jobs",
		"set role " + worker, "set role admin",
	} {
		if _, err := watcher.Exec(t.Context(), statement); pg.Code(err) != pg.InsufficientPrivilege {
			t.Errorf("the watcher's %q gave %v", statement, err)
		}
	}
}

// As on Amazon RDS, the admin is no superuser, has no BYPASSRLS, and is no member of the worker.
func TestInitOnAnRDSLikeHost(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		roles, acting string
		oldNew        []string
	}{
		"a worker with its own login":  {acting: "worker"},
		"a worker that logs in by IAM": {acting: "worker", roles: "create role rds_iam; grant rds_iam to worker;"},
		"a worker that is the admin":   {acting: "admin"},
		"a worker that takes a role": {
			acting: "job_runner", roles: "create role job_runner; alter role worker noinherit; grant job_runner to worker;",
			oldNew: []string{"role: job_runner", "role: worker\n      settings: {role: job_runner}"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newHost(t, pgserver.Options{})
			usertest.ExecAs(t, db, "admin", c.roles+privateJobs+"grant select, update on jobs to "+c.acting+"; alter table jobs force row level security")
			user := setUp(t, db, db.URL("admin"), "1h", c.oldNew...)
			wantLeastPrivilege(t, db, c.acting)

			user.Run()
			incident := goBlind(t, user, db, "jobs", event.ByNotice)
			if incident.Role != c.acting {
				t.Errorf("it judged %s", incident.Role)
			}
			usertest.ExecAs(t, db, "admin", usertest.FirstFix(t, incident))
			user.AwaitEnd(incident)

			user.Do(0, "install", "--admin", db.URL("admin"))
			user.Do(0, "uninstall", "--admin", db.URL("admin"))
			wantNoTrace(t, db)
		})
	}
}

func TestInitOnASupabaseLikeHost(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		worker, acting, migration string
		code                      event.Code
	}{
		// service_role has BYPASSRLS, so it is a grant that a migration forgets.
		"the service key": {
			worker: "role: service_role", acting: "service_role",
			migration: "revoke update on jobs from service_role", code: event.PrivilegeMissing,
		},
		"the service key, through the API": {
			worker: "role: authenticator\n      settings: {role: service_role}", acting: "service_role",
			migration: "revoke update on jobs from service_role", code: event.PrivilegeMissing,
		},
		"a user's token, through the API": {
			worker: `role: authenticator` + "\n" + `      settings: {role: authenticated, request.jwt.claims: '{"sub": "robot"}'}`, acting: "authenticated",
			migration: "alter policy own_jobs on jobs using (owner = auth.uid() || '@example.com')", code: event.PolicyFilter,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newHost(t, pgserver.Options{})
			db.Exec(t, supabase)
			usertest.ExecAs(t, db, "admin", privateJobs+supabaseJobs+"grant update on jobs to authenticated")
			user := setUp(t, db, db.URL("admin"), "100ms", "role: service_role", c.worker)
			wantLeastPrivilege(t, db, c.acting)
			usertest.ExecAs(t, db, "admin", "insert into jobs (owner) values ('robot')")
			user.Run()
			user.AwaitHealth("jobs")

			usertest.ExecAs(t, db, "admin", c.migration)
			incident := user.AwaitIncident("jobs", event.Blind, c.code, "")
			usertest.ExecAs(t, db, "admin", "grant update on jobs to service_role; alter policy own_jobs on jobs using (owner = auth.uid())")
			user.AwaitEnd(incident)
		})
	}
}

func TestAnOwnerWhoMayNotGrantTheWorker(t *testing.T) {
	t.Parallel()
	db, user := newQueue(t, pgserver.Options{}), usertest.New(t)
	db.Exec(t, "alter role admin nocreaterole; revoke worker from admin; grant watcher to admin;"+addJob+";"+userPolicy)
	user.Configure(jobsConfig("1h", db.URL("watcher"), "{role: worker}"))
	if said := user.Do(2, "init", db.URL("admin"), "--apply", "--yes").Stderr(); !strings.Contains(said, "was not changed, because admin may not create functions") {
		t.Errorf("init said: %s", said)
	}
	if said := user.Do(2, "install", "--admin", db.URL("admin")).Stderr(); !strings.Contains(said, "GRANT worker TO admin") {
		t.Errorf("install said: %s", said)
	}
	wantNoTrace(t, db)

	db.Exec(t, "grant worker to admin")
	user.Do(0, "install", "--admin", db.URL("admin"))
	db.Exec(t, "revoke worker from admin")
	user.Do(0, "install", "--admin", db.URL("admin")) // what is in place needs no membership
	if state := user.Check(1); state.State != event.Blind {
		t.Errorf("the queue is %s", state.State)
	}
}
