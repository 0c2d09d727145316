package cause_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
)

func TestAPolicyWithoutUsingIsNamed(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.start(t, jobs+rlsOn+workerPolicy, usualQueue)
	recent := s.change(t, "drop policy mine on jobs; create policy mine on jobs to worker with check (true)")
	if len(recent) != 1 || recent[0].Summary != "Policy mine on q.jobs was changed" || recent[0].After != "FOR ALL TO worker WITH CHECK (true)" {
		t.Errorf("changes: %+v", recent)
	}
	const want = "Policy mine on q.jobs has no USING clause, so worker cannot read any row."
	if why := s.explain(t, recent); why.Code != event.PolicyFilter || why.Summary != want {
		t.Errorf("cause: %+v", why)
	}
	audit, err := cause.Audit(t.Context(), s.prober(t), s.queue)
	must(t, err)
	if !audit.LockedOut() || audit.Findings[0].Summary != want || len(audit.Commands[0].Policies) != 1 {
		t.Errorf("audit: %+v", audit)
	}
}

func TestAFilteredWatcherGetsTheChangeAndItsUndo(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	const underAPolicy = workerPolicy + "create policy watches on jobs for select to watcher using (true);" + asSuperuser + "alter role watcher nobypassrls"
	for _, c := range []struct {
		setup string
		fix   int
		sql   string
		then  event.Status
	}{
		{jobs + rlsOn, 0, "DROP POLICY fence", event.Working},
		{sharedJobs, 1, "WHEN current_user = 'watcher'", event.Partial},
	} {
		s.start(t, c.setup+underAPolicy, usualQueue)
		recent := s.change(t, "create policy fence on jobs as restrictive using (tenant = 'a')")
		p := s.prober(t)
		_, err := p.ScanAll(t.Context(), nil)
		failure, ok := errors.AsType[*probe.Error](err)
		if !ok || failure.Cause.Code != event.WatcherFiltered {
			t.Fatal(err)
		}
		why := cause.WatcherFiltered(failure.Cause, p.LastRules(), recent)
		if len(why.Changes) != 1 || !strings.HasPrefix(why.Fixes[0].Summary, "Undo the change") || !strings.Contains(why.Fixes[c.fix].SQL, c.sql) {
			t.Fatalf("%+v", why)
		}
		s.exec(t, why.Fixes[c.fix].SQL)
		if result, err := p.ScanAll(t.Context(), nil); err != nil || result.Status() != c.then {
			t.Errorf("after %s: %s, %v", why.Fixes[c.fix].SQL, result.Status(), err)
		}
	}
}

func TestCausesThatBlameNoPolicy(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.start(t, jobs, usualQueue)
	recent := s.change(t, "revoke delete on jobs from worker")
	r := s.rules(t)

	stalled := cause.Stall(r, 10*time.Minute, cause.Activity{Connected: true}, recent...)
	if len(stalled.Changes) != 1 || stalled.StalledAfterSeconds != 600 || !strings.Contains(stalled.Summary, "taken for 10") {
		t.Errorf("stalled: %+v", stalled)
	}
	standby := cause.Explain(t.Context(), nil, s.queue, probe.Result{Rules: r, Fault: &probe.Fault{Kind: probe.Standby}}, nil)
	if !strings.Contains(standby.Summary, "standby") || len(standby.Fixes) != 1 || standby.Fixes[0].SQL != "" {
		t.Errorf("standby: %+v", standby)
	}
}

func TestAChangeThatWasReversedIsNotUndone(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.start(t, jobs+rlsOn+workerPolicy, usualQueue)
	recent := s.change(t, "alter policy mine on jobs using (false)")
	recent = append(recent, s.change(t, "alter policy mine on jobs using (true)")...)
	recent = append(recent, s.change(t, "create policy fence on jobs as restrictive using (false)")...)
	if first := s.explain(t, recent).Fixes[0]; first.SQL != "DROP POLICY fence ON q.jobs;" {
		t.Errorf("%+v", first)
	}
}
