package libraries

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

func TestAPolicyIdlesATwoStepWorker(t *testing.T) {
	each(t, twoStep, func(t *testing.T, a *application) {
		a.watch("200ms", "")
		a.do("add")
		a.wantWorking()
		a.startWorker()
		a.awaitFinished(1)
		a.Do(0, "audit")

		a.addUserPolicy()
		a.do("add")
		incident := a.AwaitIncident(queue, event.Blind, event.PolicyFilter, "")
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

// wantWorking fails the test unless the queue is healthy and has a pending job.
func (a *application) wantWorking() {
	a.t.Helper()
	if state := a.Check(0); state.State != event.Working {
		a.t.Fatalf("the queue is %s", state.State)
	}
}

func TestAPolicyRejectsATwoStepWorkersClaim(t *testing.T) {
	each(t, twoStep, func(t *testing.T, a *application) {
		a.install("1h", "")
		usertest.ExecAs(t, a.db, "app", fmt.Sprintf(`
			alter table %[1]s enable row level security;
			create policy new_jobs_only on %[1]s using (true) with check (%[2]s)`, a.table(), a.untaken))
		a.do("add")
		a.startWorker()
		wait.For(t, "PostgreSQL to reject the write", func() bool {
			return strings.Contains(a.db.Server.Log(), "new row violates row-level security policy")
		})
		state := a.Check(1)
		if state.State != event.Blind || state.Cause.Code != event.CheckFailed || state.Cause.Stage != event.StageWrite || a.handled() != 0 {
			t.Fatalf("after %d jobs the queue is %s: %+v", a.handled(), state.State, state.Cause)
		}

		a.worker.Kill()
		usertest.ExecAs(t, a.db, "app", usertest.FirstFix(t, state))
		a.wantWorking()
		a.startWorker() // Symfony's exits on the error
		a.awaitFinished(1)
	})
}

// The worker starts with no privilege or policy on any of the library's tables,
// so only the preset's `access` can get it through a job.
func TestTheFixIsAllThatATwoStepWorkerNeeds(t *testing.T) {
	each(t, twoStep, func(t *testing.T, a *application) {
		a.install("1h", "")
		a.db.Exec(t, fmt.Sprintf(`
			revoke all on all tables in schema %[1]s from worker;
			do $$ declare name text; begin
				for name in select tablename from pg_tables where schemaname = '%[1]s' loop
					execute format('alter table %[1]s.%%I enable row level security', name);
				end loop;
			end $$`, a.schema))
		if a.library == laravel {
			a.do("add-flaky")
		} else {
			a.do("add")
		}
		usertest.ExecAs(t, a.db, "app", usertest.FirstFix(t, a.Check(1)))
		a.wantWorking()

		before := len(a.db.Server.Log())
		a.startWorker()
		a.awaitFinished(1)
		a.awaitPolls()
		if refusals := regexp.MustCompile(`ERROR: .*`).FindAllString(a.db.Server.Log()[before:], -1); refusals != nil {
			t.Errorf("the worker was refused: %q", refusals)
		}
	})
}

func TestAJobThatWaitsOnPurposeIsNoStall(t *testing.T) {
	const stalledAfter = 500 * time.Millisecond
	each(t, []library{dbos, laravel, symfony}, func(t *testing.T, a *application) {
		a.startWorker()
		if a.library == symfony {
			a.do("add-failed")
		} else {
			a.do("add-endless")
			wait.For(t, "the job to start", func() bool { return strings.Contains(a.worker.Stdout(), "started\n") })
		}
		switch a.library {
		case dbos:
			a.do("add") // its queue runs one at a time
		case laravel:
			a.db.Exec(t, "update jobs set reserved_at = reserved_at - 600") // as if it had run for that long
		}
		a.watch("100ms", stalledAfter.String())
		a.wantWorking()
		began := time.Now()
		a.AwaitStatus(queue, "waiting for long", func(q event.Heartbeat) bool { return q.LookedAt.Sub(began) > 4*stalledAfter })
		for _, state := range a.States(queue) {
			if !state.State.Healthy() {
				t.Errorf("the queue was %s: %s", state.State, state.Cause.Summary)
			}
		}
	})
}
