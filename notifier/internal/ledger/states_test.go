package ledger

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// pager is the ledger of a receiver that chooses its states and has no tracker.
type pager struct {
	*Ledger
	*testing.T
	now time.Time
}

func newPager(t *testing.T, states ...event.Status) *pager {
	p := &pager{Ledger: New(nil, nil, time.Time{}), T: t, now: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)}
	p.States = states
	return p
}

func (p *pager) see(queue, incident string, status event.Status) {
	state := event.State{Queue: queue, State: status, Incident: incident, Phase: event.Updated}
	if status.Healthy() {
		state.Phase = event.Resolved
	}
	p.now = p.now.Add(time.Second)
	p.Apply(event.NewState("/blindspot/app", p.now, state))
}

func (p *pager) expect(want ...string) {
	p.Helper()
	p.ApplySilences(p.now)
	var got []string
	for due := p.Due(Route{}); len(due) > 0; due = p.Due(Route{}) {
		next := due[0].Next()
		got = append(got, fmt.Sprint(due[0].Incident, " ", next.Kind, " ", next.Facts.State))
		p.Delivered(Receipt{Keys: []string{next.Key}}, p.now)
	}
	if !slices.Equal(got, want) {
		p.Fatalf("sent %q, want %q", got, want)
	}
}

func TestAChosenStateOpensAnAlertThatFollowsItsIncident(t *testing.T) {
	p := newPager(t, event.Blind)
	p.see("jobs", "a", event.Stalled)
	p.expect()
	p.see("jobs", "a", event.Blind)
	p.see("jobs", "a", event.Stalled)
	p.expect("a opened blind", "a state stalled")
	p.see("jobs", "b", event.Blind)
	p.expect("a ended stalled", "b opened blind")
}

func TestASilenceHoldsBackNoEndAndLosesNoChange(t *testing.T) {
	p := newPager(t, event.Blind)
	p.see("ends", "a", event.Blind)
	p.see("changes", "b", event.Blind)
	p.expect("a opened blind", "b opened blind")
	p.SetSilences(map[string]time.Time{"ends": p.now.Add(time.Hour), "changes": p.now.Add(time.Hour)})
	p.see("ends", "a", event.Partial)
	p.see("changes", "b", event.Partial)
	p.expect()
	p.see("ends", "a", event.Working)
	p.expect("a ended partial")
	p.SetSilences(nil)
	p.expect("b state partial")
}

func TestUndampedIncidentsAreAllSentAndTheirAlertsBounded(t *testing.T) {
	p := newPager(t, event.Blind)
	for i := range 50 {
		incident := fmt.Sprint(i)
		p.see("jobs", incident, event.Blind)
		p.see("jobs", incident, event.Working)
		p.expect(incident+" opened blind", incident+" ended blind")
	}
	if len(p.Alerts) != 1 {
		t.Errorf("%d delivered alerts are kept", len(p.Alerts))
	}
	for i := range maxBacklog + 100 {
		p.see("jobs", fmt.Sprint("late", i), event.Blind)
		p.see("jobs", fmt.Sprint("late", i), event.Working)
	}
	if kept, dropped := len(p.Alerts), p.Destination("").Dropped; kept != maxBacklog+1 || dropped != 99 {
		t.Errorf("%d alerts are kept, and %d dropped", kept, dropped)
	}
}

func TestTheLastBroadcastOutlastsAnyNumberOfReplies(t *testing.T) {
	for position := range 2 * maxReplies {
		var a Alert
		for i := range 4 * maxReplies {
			a.enqueue(Reply{Key: fmt.Sprint(i), Kind: NewState, Broadcast: i == position})
		}
		kept := slices.ContainsFunc(a.Replies, func(r Reply) bool { return r.Key == fmt.Sprint(position) && r.Broadcast })
		if !kept || len(a.Replies) != maxReplies {
			t.Errorf("with a broadcast at %d: %+v", position, a.Replies)
		}
	}
}

func TestASilenceEndsAnOpeningThatMayHaveArrived(t *testing.T) {
	for _, liftFirst := range []bool{false, true} {
		p := newPager(t, event.Blind)
		p.see("tried", "a", event.Blind)
		p.ApplySilences(p.now) // it is sent, and the answer is lost
		p.SetSilences(map[string]time.Time{"tried": p.now.Add(time.Hour), "untried": p.now.Add(time.Hour)})
		p.see("untried", "b", event.Blind)
		p.expect()
		p.see("tried", "a", event.Working)
		p.see("untried", "b", event.Working)
		if liftFirst {
			p.SetSilences(nil)
		}
		p.expect("a ended blind")
		p.SetSilences(nil)
		p.expect()
	}
}

func TestAnAbandonedDrillEnds(t *testing.T) {
	p := newPager(t, event.Blind)
	p.Apply(event.NewState("/blindspot/drill", p.now, event.State{Queue: "drill", State: event.Blind, Incident: "d", Phase: event.Opened, Drill: true}))
	p.expect("d opened blind")
	p.Tick(p.now.Add(drillLife + time.Second))
	p.Tick(p.now.Add(time.Hour)) // the receiver is down meanwhile
	p.expect("d ended blind")
	if p.Tick(p.now.Add(time.Hour)); len(p.Alerts) > 0 {
		t.Errorf("left: %+v", p.Alerts[0])
	}
}
