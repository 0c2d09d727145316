package probe_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

const (
	// manyTenants has 150 tenants, which is several batches, with two jobs each.
	manyTenants = wholeJob + `truncate invoices, jobs restart identity;
		create table tenants as select n::text as name from generate_series(1, 150) n; grant select on tenants to watcher;
		insert into invoices select n, 1 + n % 150 from generate_series(1, 300) n;
		insert into jobs (tenant, invoice) select tenant, id from invoices;`
	eachTenant = ", settings: {app.tenant: {query: select name from tenants}}"
	own        = "(tenant = (select current_setting('app.tenant')))"
	ownJobs    = "create policy p on jobs using " + own + ";"
	orphan     = "update jobs set tenant = '0' where id = 77;"
)

// bothWays runs a test with the worker's own login, and then with a probe function.
func bothWays(t *testing.T, bed *testbed.Bed, queueFor func(worker string) string, test func(t *testing.T, queue string)) {
	t.Run("URL", func(t *testing.T) { test(t, queueFor(byURL(bed))) })
	leastPrivilege(t, bed, queueFor(byRole))
	t.Run("probe function", func(t *testing.T) { test(t, queueFor(byRole)) })
}

func TestManyTenants(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	const (
		reads   = "create policy r on jobs for select using "
		updates = "; create policy u on jobs for update using "
		helper  = "create policy p on jobs using (tenant = mine());"
		mine    = "create function mine() returns text language plpgsql security definer as $$ begin "
	)
	for _, c := range []struct{ name, setup, more, want string }{
		{"a job of no tenant", ownJobs + orphan, "", "partial 1/300 :select. [[77]]"},
		{"few jobs", ownJobs + "delete from jobs where id % 100 <> 77;" + orphan, "", "partial 1/3 :select. [[77]]"},
		{"no job of any tenant", ownJobs + "update jobs set tenant = '0'", "", "blind 300/300 :select."},
		{"all may read", reads + "(true)" + updates + own + ";" + orphan, "", "partial 1/300 :update. [[77]]"},
		{"one may not be updated", reads + own + updates + "(id <> 77)", "", "partial 1/300 :update. [[77]]"},
		{"one tenant reads and another updates", reads + own + updates + "(id <> 77 or not " + own + ")", "", "partial 1/300 :update. [[77]]"},
		{"one may not be deleted", ownJobs + "create policy d on jobs as restrictive for delete using (id <> 77)", "claim: [select, update, delete]", "partial 1/300 :delete. [[77]]"},
		{"no UPDATE policy", reads + own, "", "blind 300/300 :update."},
		{"no UPDATE privilege", ownJobs + "delete from jobs where id <> 77; revoke update on jobs from worker", "", "blind 1/1 :update. [[77]]"},
		{"the policy reads what the worker may not", reads + own + updates + "(invoice <> 77); revoke select on jobs from worker; grant select (id, status) on jobs to worker", "", "partial 1/300 :update. [[77]]"},
		{"one write fails", "create policy p on jobs using " + own + " with check (" + own + " and (status <> 'done' or id <> 77))", twoWrites, "partial 1/300 write:update. [[77]]"},
		{"one needed row is hidden", ownJobs + byTenant + "update invoices set tenant = '0' where id = 77", "needs: [invoices]", "partial 1/300 needs:select. [[77]]"},
		{"one tenant raises an error", "create policy p on jobs using (tenant::int = current_setting('app.tenant')::int); insert into tenants values ('x')", "", "working 0/300."},
		{"a helper keeps its answer in a setting", mine + `return set_config('app.kept', coalesce(nullif(current_setting('app.kept', true), ''), current_setting('app.tenant')), true); end $$;` +
			"create policy p on jobs using (tenant = (select mine()))", "", "working 0/300."},
		{"a helper logs some tenants", "create table log (); grant insert on log to worker;" + mine +
			"if current_setting('app.tenant') like '%0' then insert into log default values; end if; return current_setting('app.tenant'); end $$;" +
			"create policy p on jobs using (tenant = (select mine()))", "", "working 0/300."},
		{"a helper writes jobs for one tenant", mine + "if current_setting('app.tenant') = '77' then execute 'upd' || 'ate jobs set run_at = now() where id = 1'; end if;" +
			"return current_setting('app.tenant'); end $$;" + helper + orphan, "", ": A function that the rules of public.jobs call locks or writes rows"},
		{"a date in the key, in the worker's style", ownJobs + "alter table jobs drop constraint jobs_pkey, add primary key (id, run_at); alter role worker set datestyle = 'SQL, DMY'", "", "working 0/300."},
		{"a backlog", ownJobs + "create index on jobs (tenant); insert into jobs (tenant) select 1 + n % 150 from generate_series(1, 8000) n; analyze;" + orphan, "", "partial 1/8300 :select. [[77]]"},
	} {
		t.Run(c.name, func(t *testing.T) {
			bed.Exec(t, manyTenants+c.setup)
			bothWays(t, bed, func(worker string) string { return queue(pending, worker+eachTenant, c.more) }, func(t *testing.T, queue string) {
				r, err := newProber(t, bed, queue).ScanAll(t.Context(), nil)
				if got := fmt.Sprint(outcome(r, err), " ", r.HiddenKeys); !strings.HasPrefix(got, c.want) {
					t.Errorf("got %s, want %s", got, c.want)
				}
			})
		})
	}
}

func TestAProbeFunctionTakesTurnsOnlyForKeysAndPlaces(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	bed.Exec(t, manyTenants+ownJobs)
	leastPrivilege(t, bed, queue(pending, byRole+eachTenant))
	w := logInAsWatcher(t, bed)
	const turns = `", "by_key": true, "turns": [{"tenant": "1"}, {"tenant": "2"}]}`
	if answer, err := w.ask(t, `{"action": "keys`+turns); answer != `[null,"[[\"1\"]]"]` {
		t.Errorf("got %s, %v", answer, err)
	}
	// A whole plan can show a value.
	if answer, err := w.ask(t, `{"action": "plan_select`+turns); pg.Code(err) != "BS003" {
		t.Errorf("got %s, %v", answer, err)
	}
}

func TestTenantsJobsThatChangeDuringAProbeAreNotHidden(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	bed.Exec(t, manyTenants+orphan+"create policy r on jobs for select using ("+own+" and status = 'pending'); create policy u on jobs for update using "+own)
	bothWays(t, bed, func(worker string) string { return queue(pending, worker+eachTenant) }, func(t *testing.T, queue string) {
		churn(t, bed, "update jobs set status = case status when 'pending' then 'running' else 'pending' end where id = 100 + i")
		p := newProber(t, bed, queue)
		for range 5 {
			if r := scan(t, p); r.Hidden != 1 || fmt.Sprint(r.HiddenKeys) != "[[77]]" {
				t.Fatalf("%d of %d are hidden: %v", r.Hidden, r.Pending, r.HiddenKeys)
			}
		}
	})
}
