package report_test

import (
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/report"
	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/event"
)

func TestCheckWordsEveryKindOfCount(t *testing.T) {
	none, three := new(int64(0)), new(int64(3))
	for _, c := range []struct {
		state           event.Status
		pending, hidden *int64
		canary          event.Canary
		want            string
	}{
		{event.Blind, three, three, event.Failed, "3 of 3 pending jobs hidden from worker in jobs"},
		{event.Blind, nil, nil, event.Failed, "every job is hidden from worker in jobs; the jobs could not be counted"},
		{event.Blind, three, nil, event.Failed, "every job is hidden from worker in jobs; the jobs could not be counted"},
		{event.Blind, none, none, event.Failed, "no job is pending, but the next will be hidden from worker in jobs"},
		{event.Partial, three, none, event.Failed, "3 pending jobs, and the canary fails for worker in jobs"},
		{event.Unknown, nil, nil, event.Unproven, "cannot tell what is hidden from worker in jobs"},
		{event.Working, three, none, event.Passed, "3 pending jobs, none hidden from worker in jobs"},
		{event.Idle, none, none, event.Unproven, "no job is pending, so the policies could not be tested for worker in jobs"},
		{event.Idle, none, none, event.Passed, "no job is pending, and nothing would hide one from worker in jobs"},
	} {
		state := event.State{Queue: "mail", Table: "jobs", Role: "worker", State: c.state, Pending: c.pending, Hidden: c.hidden, Complete: true, Canary: c.canary}
		var got strings.Builder
		if err := report.Check(&got, false, detector.Checked{State: state}); err != nil {
			t.Fatal(err)
		}
		if want := "mail: " + string(c.state) + " - " + c.want + "\n"; got.String() != want {
			t.Errorf("got  %swant %s", &got, want)
		}
	}
}

func TestCheckSaysWhereAJobStops(t *testing.T) {
	none, two, three := new(int64(0)), new(int64(2)), new(int64(3))
	for _, c := range []struct {
		stage           event.Stage
		pending, hidden *int64
		want            string
	}{
		{event.StageClaim, three, two, "2 of 3 pending jobs hidden from worker in jobs"},
		{event.StageWrite, three, two, "worker cannot finish 2 of 3 pending jobs in jobs"},
		{event.StageWrite, none, none, "worker cannot finish any job in jobs"},
		{event.StageNeeds, three, three, "worker cannot reach the rows needed by 3 of 3 pending jobs in jobs"},
		{event.StageNeeds, nil, nil, "worker cannot reach the rows needed by any job in jobs"},
	} {
		cause := &event.Cause{Stage: c.stage, Summary: "Why.", Policies: []event.Policy{{Name: "p", Using: "true", Check: "live"}}}
		state := event.State{Queue: "mail", Table: "jobs", Role: "worker", State: event.Blind, Pending: c.pending, Hidden: c.hidden, Complete: true, Cause: cause}
		var got strings.Builder
		if err := report.Check(&got, false, detector.Checked{State: state}); err != nil {
			t.Fatal(err)
		}
		if want := "mail: blind - " + c.want + "\n  Why.\n  Policy p: WITH CHECK (live)\n"; got.String() != want {
			t.Errorf("got  %swant %s", &got, want)
		}
	}
}
