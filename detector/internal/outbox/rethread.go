package outbox

import (
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// clone copies an event deeply enough for its state's own fields to be changed.
func clone(e event.Event) event.Event {
	if e.State != nil {
		e.State = new(*e.State)
	}
	return e
}

func id(e *event.Event) string {
	if e == nil {
		return ""
	}
	return e.ID
}

func stateOf(e *event.Event) event.State {
	if e == nil {
		return event.State{}
	}
	return *e.State
}

// renumber returns copies of events whose seq goes on from last.
func renumber(last *event.Event, events []event.Event) []event.Event {
	seq := stateOf(last).Seq
	numbered := make([]event.Event, len(events))
	for i, e := range events {
		if numbered[i] = clone(e); e.State != nil {
			seq++
			numbered[i].State.Seq = seq
		}
	}
	return numbered
}

// rebase returns what can be kept of events that were written without knowing
// that last was stored, and that another copy watched the queue until cutoff.
func rebase(last *event.Event, cutoff time.Time, events []event.Event) []event.Event {
	fresh := slices.DeleteFunc(slices.Clone(events), func(e event.Event) bool { return !e.Time.After(cutoff) })
	var gap *event.Gap
	for i, e := range fresh {
		if e.State == nil {
			continue
		}
		fresh[i] = clone(e)
		switch known := e.State.Gap; {
		case known != nil && known.To.After(cutoff):
			fresh[i].State.Gap = &event.Gap{From: latest(known.From, event.Timestamp(cutoff)), To: known.To}
		case known != nil:
			fresh[i].State.Gap = nil
		case e.State.Seq == 1 && last != nil: // it took itself for the first to watch
			gap = &event.Gap{From: event.Timestamp(cutoff), To: e.Time}
		}
	}
	return rethread(last, fresh, gap)
}

// rethread makes events follow last as if one detector had written them all:
// seq and previous go on, an open incident is carried on and never doubled, and
// an event that then says nothing is left out. The first state event gets the gap.
func rethread(last *event.Event, events []event.Event, gap *event.Gap) []event.Event {
	before := stateOf(last)
	var kept []event.Event
	for _, e := range events {
		e = clone(e)
		if s := e.State; s != nil {
			if gap == nil {
				gap = s.Gap
			} else if s.Gap != nil {
				gap = &event.Gap{From: gap.From, To: s.Gap.To}
			}
			if !fitIncident(&before, s, e.ID) || s.Incident == "" && s.State == before.State && gap == nil && !s.Removed {
				continue
			}
			s.Previous, s.Gap, gap = before.State, gap, nil
			if s.State == before.State {
				s.Since = before.Since
			}
			before = *s
		}
		kept = append(kept, e)
	}
	return renumber(last, kept)
}

// fitIncident gives s the incident and phase that can follow before, and reports
// whether there are any.
func fitIncident(before, s *event.State, unusedID string) bool {
	switch {
	case before.Open() && s.Open():
		s.Phase = event.Updated
	case before.Open():
		// Only proof ends an incident that the event's writer did not know of.
		proven := s.State.Healthy() && (s.Phase == event.Resolved || s.Canary == event.Passed)
		if !proven && !s.Removed {
			return false
		}
		s.Phase = event.Resolved
	case s.Open():
		if s.Phase != event.Opened { // its own incident may have been ended by another copy
			s.Incident, s.Phase, s.OpenedAt = unusedID, event.Opened, s.Since
		}
		return true
	default:
		s.Incident, s.Phase, s.OpenedAt = "", "", time.Time{}
		return true
	}
	s.Incident, s.OpenedAt = before.Incident, before.OpenedAt
	return true
}
