package cause_test

import (
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/event"
)

func TestAWorkerThatCannotFinishAJobIsBlind(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	for preset, row := range map[string]string{
		"pgmq":        "1 as msg_id, now() as vt",
		"que":         "2 as job_schema_version, now() as run_at, null::date as finished_at, null::date as expired_at",
		"delayed_job": "now() as run_at, null::date as failed_at, null::date as locked_at",
	} {
		s.start(t, "create table jobs as select "+row+"; grant all on jobs to worker;"+rlsOn+
			"create policy reads on jobs for select using (true); create policy updates on jobs for update using (true)",
			"preset: "+preset+", table: q.jobs, worker: {role: worker}")
		why := s.explain(t, nil)
		const want = "CREATE POLICY worker_deletes_all ON q.jobs FOR DELETE TO worker USING (true);"
		if why.Code != event.NoPolicy || why.Command != event.Delete || why.Fixes[0].SQL != want {
			t.Errorf("%s: %+v", preset, why)
		}
	}
}

func TestSolidQueuesWorkerMustSeeTheJobBehindAnExecution(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.start(t, solidQueue, solidPreset)
	if result, err := s.prober(t).ScanAll(t.Context(), nil); err != nil || result.Status() != event.Working {
		t.Fatalf("%s, %v", result.Status(), err)
	}

	s.exec(t, "alter table solid_queue_jobs enable row level security")
	audit, err := cause.Audit(t.Context(), s.prober(t), s.queue)
	must(t, err)
	if !audit.LockedOut() {
		t.Errorf("%+v", audit)
	}

	s.exec(t, "create policy others on solid_queue_jobs using (id > 1)")
	if why := s.explain(t, nil); why.Code != event.PolicyFilter || !strings.Contains(why.Summary, "others on q.solid_queue_jobs") {
		t.Errorf("%+v", why)
	}
}
