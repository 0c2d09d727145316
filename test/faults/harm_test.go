//go:build faults && linux

package faults

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// The application runs through every test, and fails it with its first error.

const holdsSomething = "(backend_xmin IS NOT NULL OR xact_start IS NOT NULL OR pid IN (SELECT pid FROM pg_locks))"

// midProbe waits for a probe to be inside a slow policy, holding its snapshot and locks.
func (r *rig) midProbe() {
	r.await("a probe in progress", func() bool {
		return r.db.backends("wait_event = 'PgSleep' AND now() - query_start < '200ms'") > 0
	})
}

func TestAMigrationWaitsAtMostOneProbeTimeout(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*rig) func(){
		"running":        func(*rig) func() { return nothing },
		"frozen":         func(r *rig) func() { return r.instances[0].freeze() },
		"gone":           func(r *rig) func() { return r.instances[0].kill() },
		"link half open": func(r *rig) func() { return r.db.halfOpen() },
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, layout{queues: []string{sick}})
			// A statement that only just ends in time, and one that never would.
			for i, sleep := range []time.Duration{probeTimeout * 45 / 100, time.Minute} {
				speedUp := r.db.slowPolicy(sick, sleep)
				r.midProbe()
				heal := fault(r)
				const ownWork = 250 * time.Millisecond
				within(t, probeTimeout+ownWork, "the migration", func() { r.db.exec(fmt.Sprintf("ALTER TABLE sick ADD extra%d int", i)) })
				speedUp()
				within(t, probeTimeout, "letting go", func() {
					r.await("no snapshot or lock to be held", func() bool { return r.db.backends(holdsSomething) == 0 })
				})
				heal()
				r.awaitRecovery()
			}
			r.audit()
		})
	}
}

func TestTheNotificationQueueDoesNotFill(t *testing.T) {
	t.Parallel()
	// One of these is the listener's last statement while it waits for notices.
	const waitsForNotices = "query ~ 'pg_notification_queue_usage\\(\\) >= |idle_session_timeout'"
	// A flood fills the socket, and leaves the server stuck in a write.
	const flood = 3000
	for name, test := range map[string]struct {
		route   route
		fault   func(*instance) func()
		notices int
	}{
		"frozen":                         {byTCP, (*instance).freeze, 0},
		"frozen in a flood":              {byTCP, (*instance).freeze, flood},
		"frozen in a flood, Unix socket": {bySocket, (*instance).freeze, flood},
		"gone":                           {byTCP, (*instance).kill, flood},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, layout{route: test.route})
			var pid int
			r.await("the listener", func() bool {
				return r.db.backends(waitsForNotices) == 1 && r.db.try("SELECT pid "+blindspotsBackends+" AND "+waitsForNotices, &pid) == nil
			})
			listens := fmt.Sprint("pid = ", pid)

			heal := test.fault(r.instances[0])
			r.db.exec(fmt.Sprintf("SELECT blindspot.send(json_build_object('n', n, 'padding', repeat('x', 7000))) FROM generate_series(1, %d) n", test.notices))
			within(t, 30*time.Second, "evicting the listener", func() {
				r.await("the listener to be evicted", func() bool { return r.db.backends(listens) == 0 })
			})
			r.await("the notification queue to empty", func() (empty bool) {
				r.db.exec("SELECT pg_notification_queue_usage() = 0", &empty)
				return empty
			})
			if held := r.db.backends(holdsSomething); held > 0 {
				t.Errorf("%d sessions hold a snapshot or a lock", held)
			}
			heal()
			r.incident(jobs, nothing)
			r.audit()
		})
	}
}

func TestMigrationsUnderARunningDetector(t *testing.T) {
	r := start(t, layout{queues: []string{sick}})
	app := r.db.connect("app")
	insert := func() {
		t.Helper()
		time.Sleep(interval) // the trigger's throttle opens again
		_, err := app.Exec(t.Context(), "INSERT INTO sick DEFAULT VALUES")
		must(t, err)
	}
	for _, harmless := range []string{"RENAME note TO remark", "DROP remark", "RENAME id TO job_id", "ALTER job_id TYPE numeric", "DROP job_id"} {
		r.db.exec("ALTER TABLE sick " + harmless)
		insert()
		r.awaitRecovery()
	}
	r.checkUndisturbed(sick)

	for _, fault := range []func(string) func(){r.db.renameColumn, r.db.dropColumn} {
		heal := fault(sick)
		insert()
		r.awaitUnknown(sick, event.QueryFailed)
		heal()
		r.awaitState(sick, event.Working)
	}
	heal := r.dropTable(sick)
	r.awaitUnknown(sick, event.QueryFailed)
	heal()
	r.incident(sick, nothing)
	r.audit()
	r.checkUndisturbed(control)
}

func TestRestartWithATableGone(t *testing.T) {
	r := start(t, layout{queues: []string{sick}})
	heal := r.dropTable(sick)
	r.awaitUnknown(sick, event.QueryFailed)
	r.instances[0].kill()()
	r.incident(jobs, nothing)
	heal()
	r.audit()
}

// checkBoundedCost holds what blindspot spends during a flood to fixed limits.
func (r *rig) checkBoundedCost(flood func() (heal func())) {
	const (
		lasts              = 10 * time.Second
		mostMiB            = 16
		mostProbesInSecond = 150
	)
	c := r.instances[0]
	// Only blindspot rolls back: once for each of a probe's two sessions.
	rollbacks := func() (count float64) {
		r.db.exec("SELECT xact_rollback FROM pg_stat_database WHERE datname = current_database()", &count)
		return count
	}
	before, rolledBack, began := c.metrics(), rollbacks(), time.Now()
	heal := flood()
	r.promptIncidents()
	time.Sleep(lasts - time.Since(began))
	grown, probes := c.metrics().residentMiB()-before.residentMiB(), (rollbacks()-rolledBack)/2/time.Since(began).Seconds()
	heal()
	r.t.Logf("memory grew by %.1f MiB; %.0f probes a second", grown, probes)
	if grown > mostMiB || probes > mostProbesInSecond || r.db.backends("true") > 10 {
		r.t.Error("the flood cost too much")
	}
}

func TestAFloodOfNotices(t *testing.T) {
	r := start(t, layout{})
	r.checkBoundedCost(func() func() { return all(r.flood(insertNotice, 1000), r.flood(staleMiss, 1000)) })
	r.audit()
	r.checkUndisturbed(control)
}

func TestAFloodOfCanaryMisses(t *testing.T) {
	r := start(t, layout{queues: []string{sick}})
	// The configured session is healthy, and that of the real worker is not.
	r.db.exec("ALTER POLICY jobs ON sick USING (current_setting('application_name') = 'blindspot')")
	worker, misses := r.db.connect("worker"), 0
	r.checkBoundedCost(func() func() {
		return r.background(func(ctx context.Context) {
			for ; ctx.Err() == nil; misses++ {
				// In a read-only transaction the canary cannot limit its own rate.
				if _, err := worker.Exec(context.Background(), "BEGIN READ ONLY; SELECT FROM blindspot.canary WHERE queue = 'sick'; COMMIT"); err != nil {
					t.Error(err)
					return
				}
			}
		})
	})
	if cause := r.awaitState(sick, event.Blind).Cause; cause.Code != event.SessionDiffers {
		t.Errorf("the cause is %s", cause.Code)
	}
	if events := len(r.store.states(sick)); events > 5 {
		t.Errorf("%d misses made %d events", misses, events)
	}
	t.Logf("%d misses", misses)
	r.checkUndisturbed(control)
}
