package detector_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

const (
	jobs  = testbed.Jobs
	queue = testbed.Queue
	hide  = testbed.Hide
	brisk = testbed.Brisk
)

// with returns the usual queue with further keys.
func with(keys string) string { return strings.TrimSuffix(queue, "}") + ", " + keys + "}" }

func TestAFilteredWatcherIsNeverHealthy(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs+hide+"alter role watcher nobypassrls; insert into jobs default values")
	cfg := bed.Config(t, brisk, queue)
	state := check(t, cfg).State
	expect(t, &state, event.Unknown, event.WatcherFiltered)
	if state.Pending != nil || state.Hidden != nil {
		t.Errorf("counts that are not known must be null: %s", counts(&state))
	}

	bed.Exec(t, state.Cause.Fixes[0].SQL)
	expect(t, new(check(t, cfg).State), event.Blind, event.PolicyFilter)

	bed.Exec(t, "create policy fence on jobs as restrictive using (tenant <> 'x')")
	state = check(t, cfg).State
	expect(t, &state, event.Blind, event.PolicyFilter)
	if state.Pending != nil || state.Hidden != nil {
		t.Errorf("the lock-out is certain, but the counts are not known: %s", counts(&state))
	}

	bed.Exec(t, "alter role worker set app.tenant = 'a'")
	state = check(t, cfg).State
	expect(t, &state, event.Unknown, event.WatcherFiltered)
	if !strings.Contains(state.Cause.Summary, "fence") {
		t.Errorf("the restrictive policy is not named: %s", state.Cause.Summary)
	}
}

func TestAWatcherFilteredInsideAFunctionIsNotTrusted(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs+`alter role watcher nobypassrls;
		create table open_tenants as select 'a' as name; grant select on open_tenants to public;
		alter table open_tenants enable row level security;
		create function is_open(text) returns bool language plpgsql as $$ begin return $1 in (select name from open_tenants); end $$;
		insert into jobs default values`)
	cfg := bed.Config(t, brisk, `{table: jobs, pending: is_open(tenant), worker: {role: worker}}`)
	expect(t, new(check(t, cfg).State), event.Unknown, event.WatcherFiltered)
}

func TestOnlyARealLoginCanAnswerAPolicyOnSessionUser(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs+`insert into jobs default values; alter table jobs enable row level security;
		create function me() returns name language sql as 'select session_user';
		create policy by_login on jobs using (me() = 'worker')`)
	state := check(t, bed.Config(t, brisk, queue)).State
	expect(t, &state, event.Unknown, event.QueryFailed)
	if !strings.Contains(state.Cause.Fixes[0].Summary, "worker.url") {
		t.Errorf("no advice in %+v", state.Cause)
	}
	byURL := fmt.Sprintf(`{table: jobs, pending: "true", worker: {url: %q}}`, bed.URL("worker"))
	expect(t, new(check(t, bed.Config(t, brisk, byURL)).State), event.Working, "")
}

func TestARoleWithoutLoginIsFineIfSomeLoginSwitchesToIt(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs+"alter role worker nologin; create role gateway login noinherit in role worker")
	expect(t, new(check(t, bed.Config(t, brisk, queue)).State), event.Idle, "")
}

func TestAJobIsHiddenOnlyIfNoTenantObtainsIt(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs+hide+`create table tenants (name text); grant select on tenants to watcher;
		insert into tenants values ('a'), ('b'), (null); insert into jobs (tenant) values ('a'), ('b'), ('b')`)
	cfg := bed.Config(t, brisk, `{table: jobs, pending: "true", worker: {role: worker, settings: {app.tenant: {query: select name from tenants}}}}`)
	expect(t, new(check(t, cfg).State), event.Working, "")

	bed.Exec(t, "insert into jobs (tenant) values ('gone')")
	checked := check(t, cfg)
	expect(t, &checked.State, event.Partial, event.PolicyFilter)
	expectCounts(t, &checked.State, 4, 1)
	if fmt.Sprint(checked.HiddenKeys) != "[[4]]" || checked.State.Cause.Settings[0].Unset {
		t.Errorf("keys %v, cause %+v", checked.HiddenKeys, checked.State.Cause)
	}

	bed.Exec(t, "delete from jobs where id = 4; create policy frozen on jobs as restrictive for update using (id <> 2)")
	checked = check(t, cfg)
	expect(t, &checked.State, event.Partial, event.RestrictivePolicy)
	if fmt.Sprint(checked.HiddenKeys) != "[[2]]" || checked.State.Cause.Command != event.Update {
		t.Errorf("keys %v, cause %+v", checked.HiddenKeys, checked.State.Cause)
	}
}

func TestTheCanaryRowCatchesAPolicyOnAnEmptyQueue(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs+hide+"insert into jobs (status) values ('canary')")
	if state := check(t, bed.Config(t, brisk, queue)).State; state.State != event.Idle || state.Canary != event.Unproven {
		t.Errorf("without it: %s", counts(&state))
	}
	cfg := bed.Config(t, brisk, with(`canary_row: "status = 'canary'"`))
	state := check(t, cfg).State
	expect(t, &state, event.Blind, event.PolicyFilter)
	expectCounts(t, &state, 0, 0)

	bed.Exec(t, "alter role worker set app.tenant = 'a'")
	if state := check(t, cfg).State; state.Canary != event.Passed {
		t.Errorf("after the fix: %s", counts(&state))
	}
	bed.Exec(t, "delete from jobs")
	if checked := check(t, cfg); checked.State.Canary != event.Unproven || !checked.CanaryRowMissing {
		t.Errorf("with the row gone: %+v", checked)
	}
}

func TestABacklogIsCoveredInBlockRanges(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs+`
		insert into jobs (status) select case when n % 3 = 0 or n < 20000 then 'done' else 'pending' end from generate_series(1, 65000) n;
		create view queue as select * from jobs; alter view queue owner to worker;
		alter table jobs enable row level security;
		create policy reads on jobs for select using (true); create policy claims on jobs for update using (true)`)
	admin := bed.Connect(t, "postgres")
	for _, policies := range [][2]string{
		{"true", "true"}, {"id <> 64999", "true"}, {"true", "id <> 20000"}, {"id % 7 <> 0", "id % 5 <> 0"}, {"id < 0", "true"}, {"true", "id < 40000"},
	} {
		bed.Exec(t, fmt.Sprintf("alter policy reads on jobs using (%s); alter policy claims on jobs using (%s)", policies[0], policies[1]))
		var pending, hidden int64
		err := admin.QueryRow(t.Context(), fmt.Sprintf("select count(*), count(*) filter (where not (%s and %s)) from jobs where status = 'pending'",
			policies[0], policies[1])).Scan(&pending, &hidden)
		if err != nil {
			t.Fatal(err)
		}
		// Through a view the worker cannot compute a checksum, so each key is looked up.
		for _, q := range []string{queue, with("reads: queue")} {
			checked := check(t, bed.Config(t, brisk, q))
			expectCounts(t, &checked.State, pending, hidden)
			if len(checked.HiddenKeys) != int(min(hidden, 1000)) {
				t.Errorf("%v: %d keys listed of %d", policies, len(checked.HiddenKeys), hidden)
			}
		}
	}
}

func TestAProbeLeavesNoTrace(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs+`insert into jobs (tenant) values ('a'), ('b');
		create view barred with (security_barrier) as select * from jobs where tenant <> '';
		create view sorted as select * from jobs order by id;
		grant all on barred, sorted to worker;
		alter table jobs enable row level security;
		create policy reads on jobs for select using (true);
		create policy updates on jobs for update using (tenant = 'a');
		create policy deletes on jobs for delete using (id > 0);
		create sequence fired;
		create function fire() returns trigger language plpgsql security definer as $$ begin perform nextval('fired'); return null; end $$;
		create trigger on_write after update or delete on jobs for each statement execute function fire()`)
	for reads, untested := range map[string]bool{"jobs": false, "barred": true, "sorted": true} {
		state := check(t, bed.Config(t, brisk, with("claim: [update, delete], reads: "+reads))).State
		if slices.Contains(state.Untested, event.Update) != untested || state.Canary == event.Passed {
			t.Errorf("through %s: %s", reads, counts(&state))
		}
	}
	var touched bool
	err := bed.Connect(t, "postgres").QueryRow(t.Context(), "select bool_or(xmax <> 0) or (select is_called from fired) from jobs").Scan(&touched)
	if err != nil || touched {
		t.Errorf("a row was locked or a trigger fired: %v, %v", touched, err)
	}
}

func TestTheSuggestedIndexSatisfiesTheAdvice(t *testing.T) {
	t.Parallel()
	for _, pending := range []string{"status = 'pending'", "run_at <= now() and status = 'pending'"} {
		bed := testbed.New(t, jobs)
		cfg := bed.Config(t, brisk, fmt.Sprintf("{table: jobs, pending: %q, worker: {role: worker}}", pending))
		index := check(t, cfg).MissingIndex
		if !strings.HasPrefix(index, "CREATE INDEX CONCURRENTLY") {
			t.Fatalf("%s: %q", pending, index)
		}
		bed.Exec(t, index)
		if again := check(t, cfg).MissingIndex; again != "" {
			t.Errorf("after %s: %s", index, again)
		}
	}
}

func TestWhatCannotBeProvedIsNotPassed(t *testing.T) {
	t.Parallel()
	const rows = "insert into jobs (tenant) values ('a'), ('b'); alter table jobs enable row level security;"
	const lookup = rows + `alter role watcher nobypassrls; create policy all_jobs on jobs using (true);
		create table tenants as select unnest('{a,b}'::text[]) as name; grant select on tenants to public;
		alter table tenants enable row level security; create policy one on tenants using (name = 'a');
		create function active(text) returns bool language plpgsql as $$ begin return $1 in (select name from tenants); end $$`
	const viewed = "alter view queue owner to worker; create policy reads on jobs for select using (true);"
	for name, c := range map[string]struct {
		setup, queue string
		state        event.Status
		code         event.Code
	}{
		"a key that recurs in an inheriting table": {
			rows + "create policy p on jobs using (tenant <> 'c'); create table kid () inherits (jobs); insert into kid (id, tenant) values (1, 'c')",
			queue, event.Unknown, event.QueryFailed,
		},
		"a watcher filtered inside a function": {lookup, `{table: jobs, pending: active(tenant), worker: {role: worker}}`, event.Unknown, event.WatcherFiltered},
		"a watcher that sees only some tenants": {
			lookup, `{table: jobs, pending: "true", worker: {role: worker, settings: {app.t: {query: select name from tenants}}}}`,
			event.Unknown, event.WatcherFiltered,
		},
		"a view that repeats a job": {
			rows + "create view queue as select jobs.* from jobs join (values (1), (1), (2)) v (id) using (id);" + viewed +
				"create policy claims on jobs for update using (tenant = 'a')",
			with("reads: queue"), event.Working, "",
		},
		"a view that masks a policy's column": {
			rows + "create view queue as select id, status, 'a' as tenant from jobs;" + viewed + "create policy pops on jobs for delete using (tenant = 'a')",
			with("reads: queue, claim: delete"), event.Working, "",
		},
		"a read-only worker": {"alter role worker set default_transaction_read_only = on", queue, event.Blind, event.PrivilegeMissing},
		"a policy that locks jobs": {
			rows + `create function grab(bigint) returns bool language sql security definer as 'select true from jobs where id = $1 for update';
				create policy p on jobs using (grab(id))`,
			queue, event.Unknown, event.QueryFailed,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			state := check(t, testbed.New(t, jobs+c.setup).Config(t, brisk, c.queue)).State
			if expect(t, &state, c.state, c.code); state.Canary == event.Passed {
				t.Error(counts(&state))
			}
		})
	}
}

func TestNoFixWidensTheOwnerOfAViewThatEndUsersRead(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs+hide+`insert into jobs default values; create role anon; create role lender; grant all on jobs to lender;
		create view queue as select * from jobs; alter view queue owner to lender; grant all on queue to worker;
		create view shop as select * from jobs; alter view shop owner to lender; grant select on shop to anon`)
	state := check(t, bed.Config(t, brisk, with("reads: queue"))).State
	expect(t, &state, event.Blind, event.PolicyFilter)
	for _, fix := range state.Cause.Fixes {
		if strings.Contains(fix.SQL, "lender") {
			t.Error(fix.SQL)
		}
	}
}

func TestAWatcherWithColumnGrantsCoversABacklog(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs+`revoke all on jobs from watcher; grant select (id, status) on jobs to watcher;
		alter table jobs enable row level security; create policy most on jobs using (id <> 7);
		insert into jobs (tenant) select 'a' from generate_series(1, 10)`)
	cfg := bed.Config(t, brisk, queue)
	expectCounts(t, new(check(t, cfg).State), 10, 1)

	bed.Exec(t, "insert into jobs (tenant) select 'a' from generate_series(1, 12000)")
	expect(t, new(check(t, cfg).State), event.Unknown, event.QueryFailed)
	bed.Exec(t, "grant select (ctid) on jobs to watcher")
	expectCounts(t, new(check(t, cfg).State), 12010, 1)
}
