package eventtest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// How long before its event a scripted fault, or health, was first observed.
const (
	Settle       = 250 * time.Millisecond
	RecoverAfter = 10 * time.Second
)

// Script writes the events of one queue, as a detector would.
type Script struct {
	Queue  string
	Now    time.Time
	Events []event.Event

	last   event.State
	recent []event.RecentChange
}

// NewScript begins at 2026-03-09 14:00:00 UTC.
func NewScript(queue string) *Script {
	return &Script{Queue: queue, Now: time.Date(2026, 3, 9, 14, 0, 0, 0, time.UTC)}
}

// After lets time pass.
func (s *Script) After(d time.Duration) *Script {
	s.Now = s.Now.Add(d)
	return s
}

// Change adds a change to the policy tenant_jobs. Unless the canary passed, the
// next cause names it.
func (s *Script) Change(summary, before, after string, canary event.Canary) *event.Change {
	difference := event.Difference{Kind: event.KindPolicy, Object: "tenant_jobs", Summary: summary, Before: before, After: after}
	if canary != event.Passed {
		s.recent = append(s.recent, event.RecentChange{Difference: difference, Time: s.Now})
	}
	e := event.NewChange(event.Source("shop"), s.Now, event.Change{
		Queue: s.Queue, Table: "public." + s.Queue, Role: "worker", Summary: summary, Changes: []event.Difference{difference}, Canary: canary,
	})
	s.Events = append(s.Events, e)
	return e.Change
}

// State adds a state, which opens, updates or resolves an incident as it must.
func (s *Script) State(status event.Status, pending, hidden int64) *event.State {
	last := s.last
	state := event.State{
		Queue: s.Queue, Table: "public." + s.Queue, Role: "worker", Seq: last.Seq + 1,
		State: status, Previous: last.State, Since: s.Now.Add(-Settle), FoundBy: event.BySweep,
		Pending: &pending, Hidden: &hidden, Complete: true, Canary: event.Passed,
	}
	if status == last.State {
		state.Since = last.Since
	}
	switch {
	case last.Open() && status.Healthy():
		state.Incident, state.OpenedAt, state.Phase, state.Since = last.Incident, last.OpenedAt, event.Resolved, s.Now.Add(-RecoverAfter)
		s.recent = nil
	case last.Open():
		state.Incident, state.OpenedAt, state.Phase = last.Incident, last.OpenedAt, event.Updated
	case !status.Healthy():
		state.Incident = fmt.Sprintf("%s-%c%03d", state.Since.Format("20060102-150405"), s.Queue[len(s.Queue)-1], state.Seq%1000)
		state.OpenedAt, state.Phase, state.FoundBy = state.Since, event.Opened, event.ByNotice
	}
	switch {
	case status.Hiding():
		state.Canary, state.Cause = event.Failed, &event.Cause{
			Code: event.PolicyFilter, Command: event.Select, Changes: s.recent,
			Summary:  "Policy tenant_jobs hides the jobs from worker, because app.tenant is not set in its session.",
			Policies: []event.Policy{{Name: "tenant_jobs", Using: "tenant = current_setting('app.tenant', true)"}},
			Settings: []event.Setting{{Name: "app.tenant", Unset: true}},
			Fixes:    []event.Fix{{Summary: "Give worker a policy of its own.", SQL: "CREATE POLICY worker_jobs ON public." + s.Queue + " TO worker USING (true);"}},
		}
	case status == event.Stalled:
		state.Cause = &event.Cause{Code: event.NotConsumed, Summary: "No job has been taken for 10 min.", StalledAfterSeconds: 600}
	case status == event.Unknown:
		state.Pending, state.Hidden, state.Complete, state.Canary = nil, nil, false, event.Unproven
		state.Cause = &event.Cause{Code: event.Unreachable, Summary: "The database does not answer."}
	}
	s.last = state
	e := event.NewState(event.Source("shop"), s.Now, state)
	s.Events = append(s.Events, e)
	return e.State
}

// Uncounted adds a blind state whose jobs could not be counted.
func (s *Script) Uncounted() *event.State {
	state := s.State(event.Blind, 0, 0)
	state.Pending, state.Hidden, state.Complete = nil, nil, false
	return state
}

// Incident adds a whole incident, from the change that causes it to its end,
// and returns its ID.
func (s *Script) Incident() string {
	const open, closed = "TO worker USING (true)", "TO worker USING (tenant = current_setting('app.tenant', true))"
	s.After(time.Minute).Change("Policy tenant_jobs was narrowed.", open, closed, event.Unproven)
	id := s.After(30*time.Second).State(event.Blind, 3, 3).Incident
	s.After(time.Minute).State(event.Blind, 40, 40)
	s.After(time.Minute).Change("Policy tenant_jobs was restored.", closed, open, event.Passed)
	s.After(RecoverAfter).State(event.Working, 12, 0)
	return id
}

// Lines returns events as `replay --json` prints them.
func Lines(t testing.TB, events ...event.Event) []byte {
	t.Helper()
	var lines bytes.Buffer
	for _, e := range events {
		if err := json.NewEncoder(&lines).Encode(e); err != nil {
			t.Fatal(err)
		}
	}
	return lines.Bytes()
}
