package libraries

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

// With a sweep an hour, only a notice can find the job.
func TestAPolicyThatForgetsTheWorker(t *testing.T) {
	each(t, oneStep, func(t *testing.T, a *application) {
		a.letOwn("worker")
		a.startWorker()
		a.install("1h", "")
		a.do("add")
		a.awaitFinished(1)
		// Not sooner: sweeps may follow that job's notice, and one could find the next job first.
		a.Run()
		a.AwaitHealth(queue)
		a.AwaitNotices(queue, event.Arriving)
		a.Do(0, "audit")

		a.addUserPolicy()
		a.do("add")
		incident := a.AwaitIncident(queue, event.Blind, event.PolicyFilter, event.ByNotice)
		if *incident.Pending != 1 || *incident.Hidden != 1 || incident.Table != a.table() {
			t.Errorf("%d of %d jobs are hidden in %s", *incident.Hidden, *incident.Pending, incident.Table)
		}
		a.awaitPolls()
		a.wantSilence(1)

		a.db.Exec(t, usertest.FirstFix(t, incident))
		a.awaitFinished(2)
		a.AwaitEnd(incident)
	})
}

// pg-boss retries a job by deleting it and inserting it again.
func TestPgBossRetriesAfterTheFix(t *testing.T) {
	each(t, []library{boss, boss10}, func(t *testing.T, a *application) {
		a.install("1h", "")
		a.addUserPolicy()
		a.do("add-flaky")
		usertest.ExecAs(t, a.db, "app", usertest.FirstFix(t, a.Check(1)))

		a.startWorker()
		a.awaitFinished(1)
		if retries := usertest.Ask[int](t, a.db, "watcher", "select retry_count from "+a.table()); retries != 1 {
			t.Errorf("the job was retried %d times", retries)
		}
	})
}

func TestGraphileWorkerAsShipped(t *testing.T) {
	each(t, []library{graphile, graphile17}, func(t *testing.T, a *application) {
		a.startWorker()
		a.watch("100ms", "")
		incident := a.AwaitIncident(queue, event.Blind, event.NoPolicy, event.BySweep)
		a.Do(1, "audit")
		a.do("add")
		// With its tasks hidden too, it does not even poll.
		wait.For(t, "the worker to start", func() bool { return strings.Contains(a.worker.Stdout(), "looking for jobs") })
		started := time.Now()
		a.AwaitStatus(queue, "with a job left lying", func(q event.Heartbeat) bool {
			return q.LookedAt.Sub(started) > time.Second && q.Hidden != nil && *q.Hidden == 1
		})
		a.wantSilence(0)

		a.db.Exec(t, usertest.FirstFix(t, incident))
		a.startWorker() // it reads its tasks only when it starts
		a.awaitFinished(1)
		a.AwaitEnd(incident)
	})
}

// A watcher that cannot see the tasks would find no job pending.
func TestGraphileWorkerWithAWatcherUnderPolicies(t *testing.T) {
	each(t, []library{graphile}, func(t *testing.T, a *application) {
		a.do("add")
		a.db.Exec(t, "grant app to worker; alter role watcher nobypassrls")
		flags := usertest.ByFlags("--database", a.db.URL("watcher"), "--preset", a.preset, "--worker-url", a.db.URL("worker"))
		for _, table := range []string{"_private_jobs", "_private_job_queues", "_private_tasks"} {
			if state := a.Check(2, flags...); state.Cause.Code != event.WatcherFiltered {
				t.Errorf("with no policy on %s: %+v", table, state.Cause)
			}
			a.db.Exec(t, "create policy watcher_reads_all on graphile_worker."+table+" for select to watcher using (true)")
		}
		if state := a.Check(0, flags...); state.State != event.Working {
			t.Errorf("the queue is %s", state.State)
		}
	})
}

func TestRiversSchedulerGoesBlindToo(t *testing.T) {
	each(t, []library{river}, func(t *testing.T, a *application) {
		a.startWorker()
		a.watch("100ms", "")
		a.AwaitHealth(queue)
		a.addUserPolicy()
		a.do("schedule")
		if state := a.Check(0); state.State != event.Idle {
			t.Errorf("a job for later makes the queue %s", state.State)
		}

		// As if its time had come, and two minutes more had passed.
		a.db.Exec(t, "update river_job set scheduled_at = now() - interval '2 minutes'")
		// A probe that follows the insert's notice may get there before a sweep.
		incident := a.AwaitIncident(queue, event.Blind, event.PolicyFilter, "")
		a.awaitPolls()
		a.wantSilence(0)
		if state := usertest.Ask[string](t, a.db, "watcher", "select state::text from river_job"); state != "scheduled" {
			t.Errorf("the job is %s", state)
		}

		a.db.Exec(t, usertest.FirstFix(t, incident))
		a.awaitFinished(1)
		a.AwaitEnd(incident)
	})
}

func TestAPausedQueueIsNotStalled(t *testing.T) {
	const stalledAfter = 500 * time.Millisecond
	each(t, []library{river, boss}, func(t *testing.T, a *application) {
		a.startWorker()
		a.awaitPolls() // River records a queue when a worker first serves it
		a.do("pause")
		a.worker.Kill()
		a.do("add")
		a.startWorker()
		a.watch("100ms", stalledAfter.String())
		a.AwaitHealth(queue)
		a.AwaitStatus(queue, "waiting for long", func(q event.Heartbeat) bool {
			if q.State != event.Working {
				t.Fatalf("the paused queue is %s", q.State)
			}
			return q.LookedAt.Sub(q.Since) > 4*stalledAfter
		})
		if a.handled() != 0 {
			t.Fatal("the queue is not paused")
		}

		// The same job is a stall once the pause is over and nobody takes it.
		a.worker.Kill()
		a.do("resume")
		incident := a.Await(queue, "stalled", func(s event.State) bool { return s.State == event.Stalled && s.Open() })
		a.startWorker()
		a.awaitFinished(1)
		a.AwaitEnd(incident)
	})
}

// It follows what init prints, with nothing added but time limits, as far as a verdict.
func TestInitRecognisesTheRealSchema(t *testing.T) {
	each(t, slices.Concat(oneStep, twoStep), func(t *testing.T, a *application) {
		advice := a.Do(0, "init", a.db.URL("postgres")).Stdout()
		written, err := os.ReadFile(filepath.Join(a.Home, "blindspot.yaml"))
		usertest.Must(t, err)
		found := regexp.MustCompile(`(preset|table): \S+`).FindAllString(string(written), -1)
		if !slices.Equal(found, []string{"preset: " + a.preset, "table: " + a.table()}) {
			t.Fatalf("init wrote:\n%s", written)
		}
		for _, statement := range regexp.MustCompile(`(?m)^(CREATE|GRANT) .*;$`).FindAllString(advice, -1) {
			a.db.Exec(t, statement)
		}
		a.Configure(string(written))
		a.Env = []string{"DATABASE_URL=" + a.db.URL("blindspot_watcher")}
		a.Do(0, "install", "--admin", a.db.URL("postgres"))

		a.do("add")
		a.addUserPolicy()
		if state := a.Check(1); state.State != event.Blind || state.Table != a.table() || *state.Hidden != 1 {
			t.Errorf("%s is %s: %+v", state.Table, state.State, state.Cause)
		}
	})
}
