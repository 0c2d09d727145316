package incident_test

import (
	"cmp"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/detector/internal/incident"
	"github.com/blindspot-pg/blindspot/event"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
)

func init() {
	_ = flag.Set("rapid.checks", "500")
}

var (
	epoch    = time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)
	settings = incident.Settings{RecoverAfter: 10 * time.Second, UnknownAfter: 30 * time.Second, NewID: func(t time.Time) string { return t.String() }}
)

// verdict makes one of: idle, unproven, working, blind, partial, denied, miss, stalled,
// unknown, and emptied, which is unproven with the fault remaining.
func verdict(kind string, at time.Time, rules string, pending int64) incident.Verdict {
	s := event.State{State: event.Status(kind), Since: at, FoundBy: event.BySweep, Canary: event.Passed, Pending: &pending, Hidden: new(int64), Complete: true}
	fail := func(state event.Status, code event.Code) {
		s.State, s.Canary, s.Cause = state, event.Failed, &event.Cause{Code: code}
	}
	switch kind {
	case "unproven":
		s.State, s.Canary = event.Idle, event.Unproven
	case "blind", "partial":
		fail(s.State, event.PolicyFilter)
	case "denied":
		fail(event.Blind, event.PrivilegeMissing)
	case "miss":
		fail(event.Blind, event.SessionDiffers)
		s.FoundBy = event.ByWorker
	case "stalled":
		s.Cause = &event.Cause{Code: event.NotConsumed}
	case "unknown":
		s.Cause, s.Pending, s.Hidden = &event.Cause{Code: event.Unreachable}, nil, nil
	}
	if kind == "emptied" {
		s.State, s.Canary, s.Pending = event.Idle, event.Unproven, new(int64)
	} else if kind == "partial" {
		s.Pending, s.Hidden = new(pending+1), &pending
	} else if s.State == event.Blind {
		s.Hidden = s.Pending
	}
	return incident.Verdict{State: s, Rules: rules, FaultRemains: kind == "emptied"}
}

// play takes "second:verdict" steps, where a verdict ending in ! is under new
// rules, and returns "second:state/phase" for each event.
func play(script string) string {
	tracker, rules := incident.Resume(settings, nil, incident.Memory{}, time.Time{}), ""
	var events []string
	for step := range strings.FieldsSeq(script) {
		var second int
		var kind string
		_, _ = fmt.Sscanf(strings.Replace(step, ":", " ", 1), "%d %s", &second, &kind)
		kind, changed := strings.CutSuffix(kind, "!")
		if changed {
			rules += "+"
		}
		at := epoch.Add(time.Duration(second) * time.Second)
		if state, ok := tracker.Observe(at, verdict(kind, at, rules, 1)); ok {
			events = append(events, strings.TrimSuffix(fmt.Sprintf("%d:%s/%s", second, state.State, state.Phase), "/"))
		}
	}
	return strings.Join(events, " ")
}

func TestLifeCycle(t *testing.T) {
	for name, c := range map[string][2]string{
		"health must last":                   {"0:idle 1:blind 2:working 9:blind 10:working 19:working 20:idle", "0:idle 1:blind/opened 20:idle/resolved"},
		"working and idle swap once in 10 s": {"0:idle 1:working 2:idle 3:working 10:idle 11:idle", "0:idle 1:working 11:idle"},
		"unknown opens late and never ends an incident": {
			"0:unknown 29:unknown 30:unknown 31:blind 32:unknown 99:unknown 100:idle 110:idle",
			"0:unknown 30:unknown/opened 31:blind/updated 32:unknown/updated 110:idle/resolved",
		},
		"a short unknown is no incident":         {"0:idle 1:unknown 5:idle 6:unknown 35:unknown", "0:idle 1:unknown 5:idle 6:unknown"},
		"a purged queue stays blind":             {"0:blind 1:emptied 99:emptied 100:unproven! 110:unproven", "0:blind/opened 1:blind/updated 110:idle/resolved"},
		"also after an outage":                   {"0:partial 1:unknown 2:emptied 99:emptied", "0:partial/opened 1:unknown/updated 2:blind/updated"},
		"but not once a job has passed":          {"0:blind 1:working 2:emptied 11:emptied", "0:blind/opened 11:idle/resolved"},
		"nor where no row was needed to tell":    {"0:denied 1:emptied 11:emptied", "0:blind/opened 11:idle/resolved"},
		"partial does not flap with fast takers": {"0:partial 1:blind 2:partial 3:blind 8:blind 9:partial", "0:partial/opened 8:blind/updated 9:partial/updated"},
	} {
		if got := play(c[0]); got != c[1] {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c[1])
		}
	}
}

func TestNewCountsComeAtAFallingRate(t *testing.T) {
	tracker := incident.Resume(settings, nil, incident.Memory{}, time.Time{})
	var seconds []int
	for second := range 900 {
		at := epoch.Add(time.Duration(second) * time.Second)
		if _, ok := tracker.Observe(at, verdict("blind", at, "", int64(second))); ok {
			seconds = append(seconds, second)
		}
	}
	if got := fmt.Sprint(seconds); got != "[0 1 3 7 15 31 63 127 255 511 811]" {
		t.Error(got)
	}
}

func TestEventsAreConsistent(t *testing.T) {
	kinds := rapid.SampledFrom(strings.Fields("idle unproven emptied working working blind partial denied miss stalled unknown"))
	rapid.Check(t, func(t *rapid.T) {
		now, tracker := epoch, incident.Resume(settings, nil, incident.Memory{}, time.Time{})
		var last event.State
		var unhealthyAt, unreported time.Time
		for range rapid.IntRange(1, 60).Draw(t, "steps") {
			before, restarted := now, rapid.IntRange(0, 9).Draw(t, "restart") == 0 && last.Seq > 0
			if restarted {
				tracker = incident.Resume(settings, &last, tracker.Memory, before)
				unreported = cmp.Or(unreported, before)
			}
			now = now.Add(time.Duration(rapid.IntRange(1, 20).Draw(t, "seconds")) * time.Second)
			kind := kinds.Draw(t, "verdict")
			v := verdict(kind, now, rapid.SampledFrom([]string{"a", "a", "b"}).Draw(t, "rules"), rapid.Int64Range(1, 2).Draw(t, "pending"))
			if !v.State.State.Healthy() {
				unhealthyAt = now
			}

			state, published := tracker.Observe(now, v)
			if v.State.State.Hiding() && !tracker.Open() {
				t.Fatal("jobs are hidden and no incident is open")
			}
			if !published {
				if !unreported.IsZero() && !tracker.Recovering() {
					t.Fatal("a gap goes unreported")
				}
				continue
			}
			if gap := cmp.Or(state.Gap, &event.Gap{}); gap.From != unreported {
				t.Fatalf("gap %v, want one from %v", gap, unreported)
			}
			unreported = time.Time{}
			switch {
			case state.Seq != last.Seq+1 || state.Previous != last.State || state.Since.After(now):
				t.Fatalf("%+v does not follow %+v", state, last)
			case last.Open() && (state.Incident != last.Incident || state.Phase == event.Opened || state.OpenedAt != last.OpenedAt):
				t.Fatalf("%+v drops the incident of %+v", state, last)
			case !last.Open() && state.Incident != "" && (state.Phase != event.Opened || state.Incident == last.Incident):
				t.Fatalf("%+v belongs to no open incident", state)
			case state.Phase == event.Resolved && (!state.State.Healthy() || now.Sub(unhealthyAt) < settings.RecoverAfter):
				t.Fatalf("%+v ends the incident without lasting health", state)
			case state.State == event.Partial && (*state.Hidden == 0 || *state.Hidden == *state.Pending):
				t.Fatalf("partial with %d of %d jobs hidden", *state.Hidden, *state.Pending)
			case state.State.Hiding() && state.Canary == event.Passed:
				t.Fatalf("%+v says blind of a probe that passed", state)
			case state.State.Healthy() && state.Open() || state.State.Healthy() != (state.Cause == nil):
				t.Fatalf("%+v contradicts itself", state)
			}
			last = state
		}
	})
}
