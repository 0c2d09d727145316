package checker_test

import (
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/checker"
	"github.com/blindspot-pg/blindspot/detector/internal/incident"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/detector/internal/recorder"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const onlyTenantA = "alter table jobs enable row level security; create policy own on jobs using (tenant = 'a');"

func newChecker(t *testing.T, setup string) (*testbed.Bed, *checker.Checker) {
	t.Helper()
	bed := testbed.New(t, testbed.Jobs+setup)
	cfg := bed.Config(t, "settle: 0s\nprobe_timeout: 20s", testbed.Queue)
	var connections probe.Connections
	t.Cleanup(connections.Close)
	c, err := checker.New(&connections, cfg, cfg.Queues[0])
	if err != nil {
		t.Fatal(err)
	}
	return bed, c
}

// sweep runs a whole sweep and judges it.
func sweep(t *testing.T, c *checker.Checker, history recorder.History) incident.Verdict {
	t.Helper()
	for {
		if seen, _ := c.Sweep(t.Context()); seen != nil && seen.Final() {
			return c.Judge(t.Context(), *seen, history)
		}
	}
}

func TestHiddenJobsThatKeepComingAndGoingCountAtTheFifthScan(t *testing.T) {
	t.Parallel()
	bed, c := newChecker(t, onlyTenantA+"insert into jobs (tenant) values ('a')")
	for scan := 1; scan <= 5; scan++ {
		bed.Exec(t, "insert into jobs (tenant) values ('b')")
		seen := c.ScanAndConfirm(t.Context(), func() { bed.Exec(t, "delete from jobs where tenant = 'b'") })
		if counts := scan == 5; seen.Healthy() == counts || seen.Final() != counts {
			t.Fatalf("scan %d: %+v", scan, seen)
		}
	}
}

func TestWhetherAFaultOutlastsItsJobs(t *testing.T) {
	t.Parallel()
	const (
		bySeats = `create table seats (name text); grant select on seats to worker; alter table jobs enable row level security;
			create policy seated on jobs using (tenant in (select name from seats));`
		purge  = "delete from jobs"
		expire = "update jobs set status = 'expired'"
	)
	narrowed := []cause.Change{{Narrows: true}}
	for name, c := range map[string]struct {
		setup, then string
		history     recorder.History
		remains     bool
	}{
		"the bad row was corrected and worked":        {onlyTenantA, "update jobs set tenant = 'a', status = 'done'", recorder.History{Changes: narrowed}, false},
		"the bad row was worked and deleted":          {onlyTenantA, purge, recorder.History{}, false},
		"the bad row was cancelled":                   {onlyTenantA, expire, recorder.History{}, false},
		"no job has passed since the policy changed":  {onlyTenantA, purge, recorder.History{Changes: narrowed}, true},
		"jobs have passed since the policy changed":   {onlyTenantA, purge, recorder.History{Changes: narrowed, Proven: "rules"}, false},
		"the policy reads a setting that is unset":    {testbed.Hide, purge, recorder.History{}, true},
		"the table that the policy reads is empty":    {bySeats, expire, recorder.History{}, true},
		"the table that the policy reads is restored": {bySeats, "insert into seats values ('b');" + expire, recorder.History{}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed, queue := newChecker(t, c.setup+"insert into jobs (tenant) values ('b')")
			c.history.Digest = "rules"
			blind := sweep(t, queue, c.history).State
			if blind.State != event.Blind {
				t.Fatalf("%+v", blind)
			}
			bed.Exec(t, c.then)
			c.history.Blame = &incident.Blame{Rules: "rules", Cause: blind.Cause}
			if emptied := sweep(t, queue, c.history); emptied.State.State != event.Idle || emptied.FaultRemains != c.remains {
				t.Errorf("%+v", emptied)
			}
		})
	}
}

func TestOnlyAProbeThatTheServerRejectsCountsAsRaised(t *testing.T) {
	t.Parallel()
	bed, c := newChecker(t, onlyTenantA+"insert into jobs (tenant) values ('b')")
	if seen, _ := c.Sweep(t.Context()); seen.Healthy() || seen.Raised() {
		t.Errorf("a policy that filters: %+v", seen)
	}
	bed.Exec(t, "alter policy own on jobs using (tenant::int > 0)")
	if seen, _ := c.Sweep(t.Context()); !seen.Raised() {
		t.Errorf("a policy that raises: %+v", seen)
	}
}

func TestInstallWaitsForALockedTable(t *testing.T) {
	t.Parallel()
	bed, c := newChecker(t, onlyTenantA)
	// The server ends this session, and so its lock, after 2 s.
	if _, err := bed.Connect(t, "postgres").Exec(t.Context(), "set idle_in_transaction_session_timeout = '2s'; begin; lock jobs"); err != nil {
		t.Fatal(err)
	}
	if queue, err := c.Installable(t.Context()); err != nil || queue.Table != "public.jobs" {
		t.Error(queue, err)
	}
}

func TestCostlyStatisticsAreReadPromptlyOnlyAtFirst(t *testing.T) {
	t.Parallel()
	const cost, stalledAfter = 200 * time.Millisecond, 10 * time.Minute
	var open time.Duration
	for range 3 {
		open += checker.StatisticsInterval(open, cost, stalledAfter)
	}
	if later := checker.StatisticsInterval(time.Minute, cost, stalledAfter); open > 15*time.Second || later < 100*cost {
		t.Errorf("the fourth reading comes after %s, and later ones every %s", open, later)
	}
}
