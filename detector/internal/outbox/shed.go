package outbox

import (
	"slices"

	"github.com/blindspot-pg/blindspot/event"
)

// shed drops waiting events, the least important first, until at most target are
// left. It keeps each queue's first event, which may be in the stream already,
// and its last state, which is current.
func shed(queues map[string]*queueState, target int) {
	for _, spare := range []func(*event.State) bool{changesOnlyCounts, swapsHealthyStates} {
		if countWaiting(queues) <= target {
			return
		}
		for _, s := range queues {
			s.dropStates(spare)
		}
	}
	for countWaiting(queues) > target {
		longest := new(queueState)
		for _, s := range queues {
			if len(s.Waiting) > len(longest.Waiting) {
				longest = s
			}
		}
		before := len(longest.Waiting)
		longest.dropOlderHalf()
		if len(longest.Waiting) == before {
			return
		}
	}
}

func changesOnlyCounts(s *event.State) bool { return s.Phase == event.Updated && s.State == s.Previous }

func swapsHealthyStates(s *event.State) bool {
	return s.Incident == "" && s.State.Healthy() && s.Previous.Healthy()
}

func (s *queueState) dropStates(spare func(*event.State) bool) {
	if len(s.Waiting) < 2 {
		return
	}
	current := idOf(s.last())
	s.keepAfterFirst(slices.DeleteFunc(slices.Clone(s.Waiting[1:]), func(e event.Event) bool {
		return e.State != nil && e.ID != current && e.State.Gap == nil && spare(e.State)
	}))
}

// dropOlderHalf replaces the older events with a gap. Of those it keeps the end of an
// incident that began before them, and the opening of one that goes on after them.
func (s *queueState) dropOlderHalf() {
	if len(s.Waiting) < 3 {
		return
	}
	cut := 1 + len(s.Waiting)/2
	older, newer := s.Waiting[1:cut], s.Waiting[cut:]
	first := queueState{Stored: s.Stored, Waiting: s.Waiting[:1]}
	atStart, atEnd, current := stateOf(first.last()), stateOf(lastState(older)), idOf(s.last())
	isCurrent := idOf(lastState(older)) == current

	gap := &event.Gap{From: older[0].Time, To: newer[0].Time}
	var kept []event.Event
	for _, e := range older {
		if startOf(e).Before(gap.From) {
			gap.From = startOf(e)
		}
		if e.State == nil {
			continue
		}
		endsEarlier := e.State.Phase == event.Resolved && e.State.Incident == atStart.Incident
		opensLater := e.State.Phase == event.Opened && e.State.Incident == atEnd.Incident && (atEnd.Open() || isCurrent)
		if endsEarlier || opensLater || e.ID == current {
			kept = append(kept, e)
		}
	}
	s.keepAfterFirst(append(kept, newer...))

	for _, e := range s.Waiting[1:] {
		if e.State != nil && (e.ID == current || !e.Time.Before(gap.To)) {
			gap.To, e.State.Gap = e.Time, gap
			break
		}
	}
}

// keepAfterFirst puts copies of events in the place of all but the first that wait.
func (s *queueState) keepAfterFirst(events []event.Event) {
	s.Waiting = s.Waiting[:1:1]
	s.Waiting = append(s.Waiting, renumber(s.last(), events)...)
}
