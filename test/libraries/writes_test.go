package libraries

import (
	"fmt"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

// The worker runs throughout, so a job may be taken before any probe sees it pending.
func TestAPolicyThatRejectsTheWorkersLastWrite(t *testing.T) {
	each(t, latest, func(t *testing.T, a *application) {
		check := a.unfinished
		if a.preset == graphile.preset {
			check = "locked_at is null" // it finishes by DELETE, so the claim is its only UPDATE
		}
		a.letOwn("worker")
		a.deploy("worker")
		slack := a.watchWithDefaults("", "")
		a.do("add")
		a.awaitFinished(1)

		usertest.ExecAs(t, a.db, "app", fmt.Sprintf(`
			alter table %[1]s enable row level security, force row level security;
			create policy new_jobs_only on %[1]s using (true) with check (%[2]s)`, a.table(), check))
		a.do("add")
		wait.For(t, "PostgreSQL to reject the write", func() bool {
			return strings.Contains(a.db.Server.Log(), "new row violates row-level security policy")
		})
		incident := a.AwaitIncident(queue, event.Blind, event.CheckFailed, "")
		slack.WantAlert(incident, "role worker cannot finish", "new_jobs_only", "@here", "!hidden")
		if incident.Cause.Stage != event.StageWrite || a.unfinishedJobs() != 1 {
			t.Errorf("the stage is %s, and %d jobs are unfinished", incident.Cause.Stage, a.unfinishedJobs())
		}

		// The library would come back to the broken job only after its own timeout.
		a.worker.Kill()
		a.db.Exec(t, "delete from "+a.table())
		usertest.ExecAs(t, a.db, "app", usertest.FirstFix(t, incident))
		a.deploy("worker")
		a.do("add")
		a.awaitFinished(1)
		a.AwaitEnd(incident)
		slack.AwaitResolved(incident)
	})
}
