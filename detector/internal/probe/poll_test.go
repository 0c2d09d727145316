package probe_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

// An enum's equality is not leakproof, so the policy runs before it.
const jobsWithABadRow = reset + rowSecurity + `
	create type state as enum ('pending', 'done');
	alter table jobs alter status drop default, alter status type state using status::state;
	insert into jobs (tenant, status) select case n when 19000 then 'legacy' else '1' end, 'done' from generate_series(1, 20000) n;`

const castPolicy = "create policy by_number on jobs using (tenant::int = 1);"

func addJobs(n int) string {
	return fmt.Sprintf("insert into jobs (tenant, status) select '1', 'pending' from generate_series(1, %d);", n)
}

func TestAFinishedRowCountsOnlyIfTheRealPollReadsIt(t *testing.T) {
	t.Parallel()
	const index = "create index on jobs (id) where status = 'pending';"
	bed := testbed.New(t, testbed.Jobs)
	for name, c := range map[string]struct {
		setup, reads string
		jobs         int
		raises       bool
	}{
		"one job":               {castPolicy, "jobs", 1, true},
		"empty queue":           {castPolicy, "jobs", 0, true},
		"backlog":               {castPolicy, "jobs", 6000, true},
		"update policy":         {"create policy r on jobs for select using (true); create policy w on jobs for update using (tenant::int = 1);", "jobs", 1, true},
		"through a view":        {castPolicy + "create view queue as select * from jobs; alter view queue owner to worker;", "queue", 1, true},
		"index on other column": {castPolicy + "create index on jobs (run_at);", "jobs", 1, true},
		"partial index":         {castPolicy + index, "jobs", 1, false},
		"backlog with an index": {castPolicy + index, "jobs", 6000, false},
		"leakproof condition":   {"alter table jobs alter status type text;" + castPolicy, "jobs", 1, false},
	} {
		t.Run(name, func(t *testing.T) {
			bed.Exec(t, jobsWithABadRow+c.setup+addJobs(c.jobs)+"analyze jobs")
			_, err := bed.Connect(t, "worker").Exec(t.Context(), "select from "+c.reads+" where status = 'pending' order by id limit 1 for update skip locked")
			if (err != nil) != c.raises {
				t.Fatalf("the real poll: %v", err)
			}
			p := newProber(t, bed, queue(pending, byRole, "reads: "+c.reads))
			jobs := int64(c.jobs)
			if !c.raises {
				expectScan(t, p, event.Working, jobs, 0)
				expectScan(t, p, event.Working, jobs, 0)
				return
			}

			if fault := expectScan(t, p, event.Blind, jobs, jobs).Fault; fault.Kind != probe.Raised || !fault.OnOtherRow {
				t.Errorf("%+v", fault)
			}
			if sample, err := p.Sample(t.Context()); err != nil || sample.Fault == nil {
				t.Errorf("a sample does not confirm the fault: %v", err)
			}
			bed.Exec(t, "update jobs set tenant = '1' where tenant = 'legacy'")
			if r := scan(t, p); r.Fault != nil {
				t.Errorf("after the row was corrected: %+v", r.Fault)
			}
		})
	}
}

func TestAScanUnderARaisingPolicyLogsOneError(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	const always = "create policy p on jobs using ((tenant || 'x')::int = 1);"
	for name, c := range map[string]struct {
		setup, worker string
		jobs          int
	}{
		"few jobs":     {always, byRole, 3},
		"backlog":      {always, byRole, 30000},
		"finished row": {castPolicy, byRole, 3},
		"tenants":      {always, byRole + `, settings: {app.tenant: {query: "select generate_series(1, 20)"}}`, 3},
	} {
		t.Run(name, func(t *testing.T) {
			bed.Exec(t, jobsWithABadRow+c.setup+addJobs(c.jobs))
			logged := func() int { return strings.Count(bed.Server.Log(), "invalid input syntax") }
			p := newProber(t, bed, queue(pending, c.worker))
			scan(t, p)
			before := logged()
			for range 3 {
				expectScan(t, p, event.Blind, int64(c.jobs), int64(c.jobs))
			}
			if errors := logged() - before; errors != 3 {
				t.Errorf("3 scans logged %d errors", errors)
			}
		})
	}
}

func TestAFunctionThatLocksOrWritesJobsIsStoppedBeforeItDoes(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	for _, body := range []string{"select true from jobs where id = $1 for update", "update public.jobs set tenant = 'b' where id = $1 returning true"} {
		bed.Exec(t, reset+rowSecurity+`insert into jobs default values;
			create function grab(bigint) returns bool language sql security definer as $$`+body+`$$; create policy p on jobs using (grab(id))`)
		if _, err := newProber(t, bed, testbed.Queue).ScanAll(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "locks or writes rows") {
			t.Errorf("%s: %v", body, err)
		}
		if count(t, bed, "select count(*) from jobs where xmax <> 0") > 0 {
			t.Errorf("%s: the job was touched", body)
		}
	}
}
