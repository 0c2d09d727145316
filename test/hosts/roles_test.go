package hosts

import (
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

const watcherPolicy = "create policy watcher_reads_all on jobs for select to watcher using (true);"

func wantCanary(t *testing.T, db *pgtest.DB, role string, want bool) {
	t.Helper()
	if got := usertest.Ask[bool](t, db, role, askCanary); got != want {
		t.Errorf("the canary gives %s a row: %t, want %t", role, got, want)
	}
}

// Under FORCE the admin is filtered too, so it cannot be the one that the canary asks.
func TestAnAdminWhoIsNoSuperuser(t *testing.T) {
	t.Parallel()
	db, user := newHost(t, pgserver.Options{}), usertest.New(t)
	usertest.ExecAs(t, db, "admin", jobsTable+userPolicy+watcherPolicy+"alter table jobs force row level security")
	user.Configure(jobsConfig("1h", db.URL("watcher"), byURL(db.URL("worker"))))
	install := func() string { return user.Do(0, "install", "--admin", db.URL("admin")).Stderr() }

	db.Exec(t, "alter role admin nocreaterole; revoke watcher from admin")
	if said := install(); !strings.Contains(said, "GRANT watcher TO admin") {
		t.Errorf("install does not say how to make the canary exact: %q", said)
	}
	db.Exec(t, "GRANT watcher TO admin")
	for range 2 {
		if said := install(); said != "" {
			t.Errorf("install warns: %s", said)
		}
	}
	wantCanary(t, db, "worker", true)

	user.Run()
	user.AwaitHealth("jobs")
	user.AwaitNotices("jobs", event.Arriving)
	db.Exec(t, addJob)
	incident := user.AwaitIncident("jobs", event.Blind, event.PolicyFilter, event.ByNotice)
	wantCanary(t, db, "worker", false)
	usertest.ExecAs(t, db, "admin", usertest.FirstFix(t, incident))
	wantCanary(t, db, "worker", true)
	user.AwaitEnd(incident)

	for range 2 {
		user.Do(0, "uninstall", "--admin", db.URL("admin"))
	}
	wantNoTrace(t, db)
}

func TestAWatcherUnderAnAllowAllPolicy(t *testing.T) {
	t.Parallel()
	db, user := newHost(t, pgserver.Options{}), usertest.New(t)
	// Inheriting would put the watcher under the worker's restrictive policies too.
	usertest.ExecAs(t, db, "admin", jobsTable+"alter role watcher noinherit; grant worker to watcher;"+addJob+";"+userPolicy)
	user.Configure(jobsConfig("1h", db.URL("watcher"), "{role: worker}"))
	want := func(status int, code event.Code) event.State {
		t.Helper()
		state := user.Check(status)
		if state.Cause.Code != code {
			t.Fatalf("%s: %+v, want %s", state.State, state.Cause, code)
		}
		return state
	}

	usertest.ExecAs(t, db, "admin", usertest.FirstFix(t, want(2, event.WatcherFiltered)))
	usertest.ExecAs(t, db, "admin", usertest.FirstFix(t, want(1, event.PolicyFilter)))
	if state := user.Check(0); state.State != event.Working {
		t.Errorf("the mended queue is %s", state.State)
	}
	usertest.ExecAs(t, db, "admin", "create policy fence on jobs as restrictive using (owner is not null)")
	want(2, event.WatcherFiltered)
}

// supabase has an API gateway log in as authenticator and take the role of the request's key.
// The default privileges are those since October 2026, which leave a new table's rows to explicit grants.
const supabase = `
	alter role admin bypassrls;
	create role anon noinherit; create role authenticated noinherit; create role service_role noinherit bypassrls;
	create role authenticator login noinherit in role anon, authenticated, service_role;
	grant anon, authenticated, service_role, authenticator to admin with admin option;
	create schema auth; grant usage on schema auth to public;
	create function auth.uid() returns text language sql stable
		return nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub';
	alter default privileges for role admin in schema public grant truncate, references, trigger on tables to anon, authenticated, service_role;
	alter default privileges for role admin in schema public grant update on sequences to anon, authenticated, service_role;`

const supabaseJobs = `
	grant select, insert on jobs to authenticated; grant select, update on jobs to anon, service_role;
	alter table jobs enable row level security;
	create policy own_jobs on jobs to anon, authenticated using (owner = auth.uid());`

func TestASupabaseLikeRoleSet(t *testing.T) {
	t.Parallel()
	db := newHost(t, pgserver.Options{})
	db.Exec(t, supabase)
	// These go beyond any that Supabase has had, since they hold in every schema.
	usertest.ExecAs(t, db, "admin", privateJobs+supabaseJobs+`
		alter default privileges grant all on tables to authenticated; alter default privileges grant all on sequences to authenticated;
		alter default privileges grant all on functions to authenticated`)
	user := setUp(t, db, db.URL("admin"), "100ms", "    worker:", "    canary_roles: [anon]\n    worker:")
	user.Run()
	user.AwaitNotices("jobs", event.Arriving)

	t.Log("the default privileges do not reach what was installed")
	if granted := usertest.Ask[string](t, db, "postgres", `
		select coalesce(string_agg(name, ', '), '') from (
			select relname::text, relkind, relacl from pg_class where relnamespace = 'blindspot'::regnamespace
			union all select proname, null, coalesce(proacl, acldefault('f', proowner)) from pg_proc where pronamespace = 'blindspot'::regnamespace
		) objects (name, kind, acl), aclexplode(acl)
		where grantee = 'authenticated'::regrole
			or grantee = 0 and (kind, privilege_type) is distinct from ('S', 'SELECT') -- which pg_dump needs
				and name !~ '^(questions_|answer_|stop_at_first_job$)' -- which the poll trigger calls as whoever polls`); granted != "" {
		t.Errorf("authenticated may use %s", granted)
	}

	t.Log("Supabase's advisor warns of a function with no search path, which only these must go without")
	if bare := usertest.Ask[string](t, db, "postgres", `
		select coalesce(string_agg(proname, ', '), '') from pg_proc
		where pronamespace = 'blindspot'::regnamespace and coalesce(proconfig::text, '') !~ 'search_path=' and proname !~ '^(canary|polled_|inserted_)'`); bare != "" {
		t.Errorf("%s set no search path", bare)
	}

	t.Log("an end user adds a job, and the worker with the service key is well")
	usertest.ExecAs(t, db, "authenticator", `
		set local role authenticated; set local request.jwt.claims = '{"sub": "ann"}';
		insert into jobs (owner) values ('ann')`)
	user.AwaitStatus("jobs", "working", func(q event.Heartbeat) bool { return q.State == event.Working })
	gateway := db.Connect(t, "authenticator")
	canaryAs := func(role string) (sings bool) {
		_, err := gateway.Exec(t.Context(), "set role "+role)
		usertest.Must(t, err)
		usertest.Must(t, gateway.QueryRow(t.Context(), "select blindspot.canary('jobs')").Scan(&sings))
		return sings
	}
	if !canaryAs("service_role") {
		t.Error("the canary fails the service key")
	}

	t.Log("a worker deployed with the public key is caught by its canary")
	// It polls on, as a worker does: a single miss is only a hint.
	user.AwaitStatus("jobs", "blind", func(q event.Heartbeat) bool {
		if canaryAs("anon") {
			t.Fatal("the canary passes the public key")
		}
		return q.State == event.Blind
	})
	user.AwaitIncident("jobs", event.Blind, event.SessionDiffers, event.ByWorker)

	t.Log("no fix gives the public key more")
	state := user.Check(1, usertest.ByFlags("--database", db.URL("admin"), "--table", "jobs", "--pending", "status = 'pending'", "--worker-role", "anon")...)
	if state.Cause.Code != event.PolicyFilter || len(state.Cause.Fixes) == 0 {
		t.Errorf("%s: %+v", state.State, state.Cause)
	}
	for _, fix := range state.Cause.Fixes {
		if fix.SQL != "" {
			t.Errorf("it suggests %s", fix.SQL)
		}
	}
}
