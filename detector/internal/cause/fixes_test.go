package cause_test

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
)

// scenario is a healthy queue and a change that hides its jobs.
type scenario struct {
	setup, change string
	queue         string
	// unwatched is true when blindspot did not see the change, as with `check`.
	unwatched bool
	// first is what the first fix says or runs.
	first string
	// sql is how many of the fixes have SQL.
	sql int
	// needs is what the worker must be able to do after each, as "command table". The default is its claim.
	needs []string
}

const (
	scopedQueue = `table: q.jobs, pending: "status = 'pending' and tenant = 'b'", worker: {role: worker, settings: {app.tenant: b}}`
	viewQueue   = usualQueue + ", reads: q.ready"
	view        = jobs + rlsOn + `grant create on schema q to other; grant usage on schema q to other; grant select, update on jobs to other;
		create view ready as select * from jobs; grant select, update on ready to worker;`
	// The watcher has no privilege on solid_queue_jobs, as when `init` of format 1 set it up.
	solidQueue = `create table solid_queue_jobs as select 1 as id; revoke all on solid_queue_jobs from watcher;
		create table solid_queue_ready_executions (id int primary key, job_id int);
		insert into solid_queue_ready_executions values (1, 1); grant all on all tables in schema q to worker;`
	solidPreset   = "preset: solid_queue, table: q.solid_queue_ready_executions, paused: false, worker: {role: worker}"
	ownedByWorker = jobs + rlsOn + "revoke all on jobs from worker; alter schema q owner to worker; alter table jobs owner to worker;"
)

var scenarios = map[string]scenario{
	"a setting that bypasses tenant isolation": {
		setup: jobs + "grant all on jobs to app;",
		change: rlsOn + `create policy tenants on jobs
			using (tenant = current_setting('app.tenant', true) or current_setting('app.bypass', true) = 'on')`,
		first: "SET LOCAL", sql: 1,
	},
	"the worker's policy is dropped": {
		setup: sharedJobs + workerPolicy, change: "drop policy mine on jobs", first: "CREATE POLICY mine", sql: 2,
	},
	"the worker's policy is narrowed to an unset setting": {
		setup: sharedJobs + workerPolicy, change: "alter policy mine on jobs using (tenant = current_setting('app.user', true))",
		first: "ALTER POLICY mine ON q.jobs USING (true);", sql: 2,
	},
	"the worker's policy loses its USING": {
		setup: jobs + rlsOn + workerPolicy, change: "drop policy mine on jobs; create policy mine on jobs to worker with check (true)",
		first: "DROP POLICY mine ON q.jobs;\nCREATE POLICY mine", sql: 2,
	},
	"a policy shared with the application is narrowed": {
		setup:  jobs + rlsOn + "grant all on jobs to app; create policy both_roles on jobs to worker, app using (true)",
		change: "alter policy both_roles on jobs using (tenant = current_setting('app.tenant', true))",
		first:  "can affect other roles", sql: 1,
	},
	"a restrictive policy for everyone": {
		setup:  sharedJobs + workerPolicy,
		change: "create policy fence on jobs as restrictive using (id = 2) with check (id = 2)",
		queue:  usualQueue + ", claim: [update, delete]", needs: []string{"select jobs", "update jobs", "delete jobs"},
		first: "can affect other roles", sql: 1,
	},
	"two restrictive policies cover commands that the worker does not need": {
		setup: jobs + rlsOn + workerPolicy, unwatched: true, first: "AS RESTRICTIVE FOR DELETE", sql: 1,
		change: "create policy fence on jobs as restrictive using (id = 2); create policy wall on jobs as restrictive to worker using (tenant = 'c')",
	},
	"another role inherits the worker's": {
		setup:  jobs + rlsOn + "grant worker to app; create policy everyone on jobs using (true)",
		change: "alter policy everyone on jobs using (tenant = current_setting('app.tenant', true))", first: "can affect other roles",
	},
	"a table that a policy looks in gets row-level security": {
		setup: jobs + rlsOn + `create table teams as select 'a' as name union select 'b'; grant all on teams to worker, app;
			create policy known on jobs to worker using (tenant in (select name from teams))`,
		change: "alter table teams enable row level security", first: "ON q.teams FOR SELECT", sql: 2,
	},
	"a restrictive policy on a table that only the worker uses": {
		setup: jobs + rlsOn + workerPolicy, change: "create policy fence on jobs as restrictive for select using (id = 2)",
		first: "DROP POLICY fence", sql: 2,
	},
	"unrelated changes are not undone": {
		setup: sharedJobs + workerPolicy + `create table invoices as select 1 as id; grant all on invoices to other; grant other to worker;
			create policy purge on jobs for delete to worker using (true)`,
		change: "revoke other from worker; drop policy purge on jobs; drop policy mine on jobs",
		first:  "Undo the change: policy mine on q.jobs was dropped.", sql: 2,
	},
	"a group with a policy": {
		setup: sharedJobs + "grant other to worker; create policy crew on jobs to other using (true)", change: "revoke other from worker",
		first: "GRANT other TO worker", sql: 2,
	},
	"BYPASSRLS is lost": {
		setup: sharedJobs + asSuperuser + "alter role worker bypassrls", change: asSuperuser + "alter role worker nobypassrls",
		first: "Only a superuser", sql: 2,
	},
	"REASSIGN OWNED": {
		setup: ownedByWorker, change: "reassign owned by worker to other", first: "ALTER SCHEMA q OWNER TO worker;\nALTER TABLE", sql: 2,
	},
	"REASSIGN OWNED, not seen": {
		setup: ownedByWorker, change: "reassign owned by worker to other", unwatched: true, first: "GRANT USAGE ON SCHEMA q", sql: 1,
	},
	"an owner without CREATE on the schema": {
		setup:  jobs + rlsOn + "grant create on schema q to worker; alter table jobs owner to worker; revoke create on schema q from worker",
		change: "alter table jobs owner to admin", first: "REVOKE CREATE ON SCHEMA q FROM worker", sql: 2,
	},
	"a privilege on some columns is revoked": {
		setup:  jobs + "revoke all on jobs from worker; grant select (id, status), update (status) on jobs to worker",
		change: "revoke all on jobs from worker", first: "GRANT SELECT (id, status) ON q.jobs TO worker;\nGRANT UPDATE (status) ON", sql: 1,
	},
	"a policy reads a table of secrets": {
		setup:  jobs + "revoke insert, delete on jobs from worker; create table keys as select 'secret' as key, 'a' as org union select 'secret', 'b'",
		change: rlsOn + "create policy known on jobs using (tenant in (select org from keys))",
		first:  "GRANT SELECT (org) ON q.keys", sql: 1, needs: []string{"select jobs", "update jobs", "select keys"},
	},
	"a table that is only read": {
		setup:  jobs + "create table teams as select 'a' as name union select 'b'; grant all on teams to worker",
		change: "alter table teams enable row level security",
		queue:  `table: q.jobs, pending: "tenant in (select name from q.teams)", worker: {role: worker}`,
		first:  "ON q.teams FOR SELECT", sql: 1, needs: []string{"select jobs", "select teams"},
	},
	"a role default is reset": {
		setup:  jobs + rlsOn + "create policy scope on jobs using (current_setting('app.scope', true) = 'all');" + asSuperuser + "alter role worker set app.scope = 'all'",
		change: asSuperuser + "alter role worker reset all", first: "Only a superuser can do that",
	},
	"a worker for one tenant loses its policy": {
		setup: sharedJobs, change: "drop policy tenants on jobs", queue: scopedQueue, unwatched: true, first: "other tenants' rows",
	},
	"a worker for each tenant in turn loses its policy": {
		setup: sharedJobs, change: "alter policy tenants on jobs using (tenant = current_setting('app.tenant', true) and id = 1)", unwatched: true,
		queue: `table: q.jobs, pending: "true", worker: {role: worker, settings: {app.tenant: {query: select tenant from q.jobs}}}`,
		first: "other tenants' rows",
	},
	"a worker for one tenant may only read": {
		setup: sharedJobs, queue: scopedQueue, unwatched: true, first: "worker_updates_own", sql: 1,
		change: "drop policy tenants on jobs; create policy reads on jobs for select using (tenant = current_setting('app.tenant', true))",
	},
	"the owner of the worker's view is used by others": {
		setup: view + "grant other to app", change: "alter view ready owner to other", queue: viewQueue, unwatched: true, first: "a view of its own",
	},
	"pg-boss retries by DELETE and INSERT": {
		setup: `create type state as enum ('created', 'active');
			create table queue as select 'mail' as name;
			create table job_common (id int primary key, state state, blocked bool, start_after timestamptz, name text);
			insert into job_common values (1, 'created', false, now(), 'mail');
			grant all on queue, job_common to worker; revoke insert on job_common from worker`,
		change: "alter table job_common enable row level security; alter table queue enable row level security",
		queue:  "preset: pg-boss, table: q.job_common, worker: {role: worker}", first: "FOR INSERT", sql: 1,
		needs: []string{"select job_common", "insert job_common", "update job_common", "delete job_common", "select queue"},
	},
	"Solid Queue's jobs are hidden": {
		setup: solidQueue, change: "alter table solid_queue_jobs enable row level security",
		queue: solidPreset, first: "ON q.solid_queue_jobs FOR SELECT", sql: 1,
		needs: []string{"select solid_queue_jobs", "insert solid_queue_jobs", "update solid_queue_jobs", "delete solid_queue_jobs"},
	},
	"graphile-worker writes to its other tables": {
		setup: `create table _private_tasks as select 1 as id; create table _private_job_queues as select 1 as id;
			create table _private_jobs (id int primary key, is_available bool, run_at timestamptz, task_id int, job_queue_id int);
			insert into _private_jobs values (1, true, now(), 1, 1); grant all on all tables in schema q to worker`,
		change: `alter table _private_jobs enable row level security; alter table _private_tasks enable row level security;
			alter table _private_job_queues enable row level security`,
		queue: "preset: graphile-worker, table: q._private_jobs, worker: {role: worker}", first: "FOR DELETE", sql: 1,
		needs: []string{
			"select _private_jobs", "update _private_jobs", "delete _private_jobs",
			"select _private_tasks", "insert _private_tasks", "select _private_job_queues", "update _private_job_queues",
		},
	},
}

// abilities maps "role command table" to the number of rows that it reaches.
type abilities map[string]int

func (s *server) abilities(t *testing.T) (found abilities) {
	t.Helper()
	s.exec(t, asSuperuser)
	must(t, s.conn.QueryRow(t.Context(), "select pg_temp.abilities($1)", s.queue.Worker.Settings["app.tenant"]).Scan(&found))
	return found
}

// Each fix is run by an admin who is no superuser, and held against what every role can really do.
func TestAFixGivesTheWorkerWhatItNeedsAndNobodyMore(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	function, err := os.ReadFile("testdata/abilities.sql")
	must(t, err)
	s.exec(t, string(function))

	for _, name := range slices.Sorted(maps.Keys(scenarios)) {
		t.Run(name, func(t *testing.T) {
			c := scenarios[name]
			s.start(t, c.setup, cmp.Or(c.queue, usualQueue))
			healthy := s.abilities(t)
			recent := s.change(t, c.change)
			if c.unwatched {
				recent = nil
			}
			fixes := s.explain(t, recent).Fixes
			if !strings.Contains(fixes[0].Summary+fixes[0].SQL, c.first) {
				t.Errorf("the first fix lacks %q: %+v", c.first, fixes)
			}
			if text := asJSON(t, fixes); strings.Contains(text, "ALTER ROLE worker SET") {
				t.Errorf("it suggests a role default: %s", text)
			}
			fixes = slices.DeleteFunc(fixes, func(fix event.Fix) bool { return fix.SQL == "" })
			if len(fixes) != c.sql {
				t.Errorf("%d fixes have SQL, want %d: %+v", len(fixes), c.sql, fixes)
			}
			for _, fix := range fixes {
				s.checkFix(t, c, fix, healthy)
			}
		})
	}
}

func (s *server) checkFix(t *testing.T, c scenario, fix event.Fix, healthy abilities) {
	broken := s.abilities(t)
	defer s.try("rollback") //nolint:errcheck // the next statement fails if this does
	if strings.Contains(fix.Summary, "Only a superuser") {
		if s.try(fix.SQL) == nil {
			t.Fatalf("the admin can run %s", fix.SQL)
		}
		fix.SQL = asSuperuser + fix.SQL
	}
	s.exec(t, "begin;"+fix.SQL)
	fixed := s.abilities(t)

	needs := c.needs
	if needs == nil {
		needs = []string{"select jobs", "update jobs"}
	}
	for _, need := range needs {
		if got := fixed["worker "+need]; got == 0 || got < healthy["worker "+need] {
			t.Errorf("the worker reaches %d rows with %s after\n%s", got, need, fix.SQL)
		}
	}
	for ability, rows := range fixed {
		what, isWorker := strings.CutPrefix(ability, "worker ")
		allowed := broken[ability]
		switch {
		case !isWorker:
		case strings.HasPrefix(fix.Summary, "Undo"):
			allowed = healthy[ability]
		case slices.Contains(needs, what) && healthy[ability] == 0:
			continue
		case slices.Contains(needs, strings.Replace(what, "select-all", "select", 1)):
			allowed = healthy[ability]
		}
		if rows > allowed {
			t.Errorf("%s reaches %d rows, and should reach at most %d, after\n%s", ability, rows, allowed, fix.SQL)
		}
	}
}

func TestARoleDefaultIsOnlyEverRestored(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	const byName = usualQueue + ", reads: jobs"
	for _, c := range []struct{ setup, change, queue, want string }{
		{"alter role worker set search_path = q, \"$user\"", "alter role worker reset all", byName, `ALTER ROLE worker SET search_path = q, "$user";`},
		{"alter role worker set search_path = q", "alter role worker in database postgres set search_path = x", byName, "ALTER ROLE worker IN DATABASE postgres RESET search_path;"},
		{"", "", byName, ""},
		{"", "alter role worker set default_transaction_read_only = on", usualQueue, "ALTER ROLE worker RESET default_transaction_read_only;"},
		{"alter role worker set default_transaction_read_only = on", "", usualQueue, "ALTER ROLE worker RESET default_transaction_read_only;"},
	} {
		s.start(t, jobs+c.setup, c.queue)
		fixes := s.explain(t, s.change(t, c.change)).Fixes
		if fixes[0].SQL != c.want || strings.Contains(asJSON(t, fixes[1:]), "ALTER ROLE") {
			t.Fatalf("after %q: %+v", c.change, fixes)
		}
		if c.want == "" {
			continue
		}
		s.exec(t, c.want)
		if result, err := s.prober(t).ScanAll(t.Context(), nil); err != nil || result.Status() != event.Working {
			t.Errorf("after %s: %+v, %v", c.want, result.Fault, err)
		}
	}
}

func TestARecursivePolicyIsUndoneAndNotOutvoted(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	for change, want := range map[string]string{
		"create policy loop on jobs to worker using (id in (select id from jobs))": "DROP POLICY loop ON q.jobs;",
		// Dropping the policy alone would leave the table shut.
		"alter table teams enable row level security; create policy loop on teams using (name in (select name from teams))": "",
	} {
		s.start(t, jobs+rlsOn+`create table teams as select 'a' as name; grant select on teams to worker;
			create policy known on jobs using (tenant in (select name from teams))`, usualQueue)
		fixes := s.explain(t, s.change(t, change)).Fixes
		if len(fixes) != 2 || !strings.HasPrefix(fixes[0].Summary, "Undo") || !strings.Contains(fixes[0].Summary, "policy loop") || fixes[0].SQL != want || fixes[1].SQL != "" {
			t.Errorf("after %s: %+v", change, fixes)
		}
	}
}
