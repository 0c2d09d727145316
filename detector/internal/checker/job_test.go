package checker_test

import (
	"testing"

	"github.com/blindspot-pg/blindspot/detector/internal/checker"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func TestAJobThatIsTakenAtOnceStillShowsThatItsRowIsHidden(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+`
		create table invoices (id int primary key, tenant text); insert into invoices values (1, 'b');
		grant select on invoices to worker, watcher;
		alter table invoices enable row level security; create policy own on invoices using (tenant = 'a');
		alter table jobs add invoice int references invoices;`)
	cfg := bed.Config(t, "settle: 0s\nprobe_timeout: 20s", `{table: jobs, pending: "status = 'pending'", needs: [invoices], worker: {role: worker}}`)
	var connections probe.Connections
	t.Cleanup(connections.Close)
	c, err := checker.New(&connections, cfg, cfg.Queues[0])
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		meanwhile string
		healthy   bool
	}{
		{"update jobs set status = 'done'", false},
		{"update jobs set status = 'done'; update invoices set tenant = 'a'", true},
	} {
		bed.Exec(t, "insert into jobs (invoice) values (1)")
		if seen := c.ScanAndConfirm(t.Context(), func() { bed.Exec(t, step.meanwhile) }); seen.Healthy() != step.healthy {
			t.Errorf("after %s: %+v", step.meanwhile, seen)
		}
	}
}
