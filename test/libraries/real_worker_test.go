package libraries

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

const withTenant = "PGOPTIONS=-c app.tenant=" + tenant

// deploy replaces the worker with one that has the library's default settings.
func (a *application) deploy(role string, env ...string) {
	cmd := a.command(role, "work")
	cmd.Env = append(append(cmd.Env, "PGAPPNAME=mailer"), env...)
	a.replaceWorker(cmd)
}

// watchWithDefaults runs blindspot with no setting but the queue's own.
func (a *application) watchWithDefaults(workerKeys, queueKeys string) *usertest.Slack {
	a.t.Helper()
	slack := a.ConfigureWithDefaults(fmt.Sprintf(`
database: %s
queues:
  - preset: %s
    name: %s
    worker: {url: %q, %s}
    %s
    %s
`, a.db.URL("watcher"), a.preset, queue, a.db.URL("worker"), workerKeys, queueKeys, a.override))
	a.Do(0, "install", "--admin", a.db.URL("app"))
	a.Run()
	a.AwaitHealth(queue)
	return slack
}

// The rules are right and the config is right. Only the running worker is wrong.
func TestABadDeploy(t *testing.T) {
	t.Parallel()
	for name, bad := range map[string]struct {
		role string
		env  []string
		says []string
	}{
		"without the tenant": {"worker", nil, []string{"is unset in its session", "Fix: Have the worker set app.tenant"}},
		"as another role":    {"reports", []string{withTenant}, []string{"no policy lets reports", "credentials or key of worker"}},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, latest, func(t *testing.T, a *application) {
				a.addLogin("reports")
				a.letOwn("worker", "reports")
				usertest.ExecAs(t, a.db, "app", fmt.Sprintf(`
					alter table %[1]s enable row level security, force row level security;
					create policy own_tenant on %[1]s to worker using (%[2]s ->> 'tenant' = current_setting('app.tenant', true))`, a.table(), a.payload))
				a.deploy("worker", withTenant)
				slack := a.watchWithDefaults("settings: {app.tenant: "+tenant+"}", "")
				a.do("add")
				a.awaitFinished(1)

				a.deploy(bad.role, bad.env...)
				a.do("add")
				incident := a.AwaitIncident(queue, event.Blind, event.SessionDiffers, event.ByWorker)
				slack.WantAlert(incident, append([]string{
					"Queue mail is blind: 1 of 1 job hidden from the running worker", "@here", "!" + tenant,
					`polls as role "` + bad.role + `" (application "` + a.applicationName, "policy own_tenant", "expects role worker with app.tenant set",
				}, bad.says...)...)
				a.wantSilence(0)

				a.deploy("worker", withTenant)
				a.awaitFinished(1)
				a.AwaitEnd(incident)
				slack.AwaitResolved(incident)
			})
		})
	}
}

// stalledAfter is longer than any library's poll interval.
const stalledAfter = 5 * time.Second

func TestADeadWorker(t *testing.T) {
	each(t, []library{river, boss}, func(t *testing.T, a *application) {
		a.deploy("worker")
		slack := a.watchWithDefaults("", "stalled_after: "+stalledAfter.String())
		a.do("add")
		a.awaitFinished(1)

		a.worker.Kill()
		a.do("add")
		incident := a.AwaitIncident(queue, event.Stalled, event.NoWorker, "")
		slack.WantAlert(incident, "Queue mail is stalled: 1 job waiting, and no worker connected", "@here")
		if wait := incident.OldestWaitSeconds; wait == nil || *wait == 0 {
			t.Errorf("oldest_wait_seconds is %v", wait)
		}

		a.deploy("worker")
		a.awaitFinished(1)
		a.AwaitEnd(incident)
		slack.AwaitResolved(incident)
	})
}

// wantOnlyNotConsumed watches a job wait for some time, in which nobody may be called.
func (a *application) wantOnlyNotConsumed(slack *usertest.Slack, waited time.Duration, says ...string) {
	a.t.Helper()
	incident := a.AwaitIncident(queue, event.Stalled, event.NotConsumed, "")
	slack.WantAlert(incident, append(says, "1 job visible to role worker, but none taken")...)
	a.AwaitStatus(queue, "with a long wait", func(q event.Heartbeat) bool {
		time.Sleep(time.Second) // each question starts a process
		return q.OldestWaitSeconds != nil && *q.OldestWaitSeconds >= int64(waited.Seconds())
	})
	for _, state := range a.States(queue) {
		if !state.State.Healthy() && state.Cause.Code != event.NotConsumed {
			a.t.Errorf("the queue was %s: %s", state.State, state.Cause.Summary)
		}
	}
	slack.WantNoMention()
}

// No library polls while its slots are full, and node's pool closes a connection that is idle for 10 s.
// pg-boss 10 then connects only every two minutes.
func TestAWorkerWhoseSlotsAreBusy(t *testing.T) {
	each(t, latest, func(t *testing.T, a *application) {
		a.letOwn("worker")
		a.deploy("worker")
		slack := a.watchWithDefaults("", "stalled_after: "+stalledAfter.String())
		a.do("add-endless")
		wait.For(t, "the job to start", func() bool { return strings.Contains(a.worker.Stdout(), "started\n") })
		a.do("add")
		a.wantOnlyNotConsumed(slack, 20*time.Second)
	})
}

func TestADeadLetterQueue(t *testing.T) {
	each(t, []library{boss, boss10}, func(t *testing.T, a *application) {
		a.deploy("worker")
		slack := a.watchWithDefaults("", "stalled_after: "+stalledAfter.String())
		a.do("add-doomed")
		a.wantOnlyNotConsumed(slack, 2*stalledAfter, a.applicationName)
		if name := usertest.Ask[string](t, a.db, "watcher", "select name from "+a.table()+" where state = 'created'"); name != "dead" {
			t.Errorf("the waiting job is in %s", name)
		}
	})
}
