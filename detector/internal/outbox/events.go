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

func idOf(e *event.Event) string {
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

// startOf returns the earliest time that an event accounts for.
func startOf(e event.Event) time.Time {
	if e.State != nil && e.State.Gap != nil {
		return e.State.Gap.From
	}
	return e.Time
}

func lastState(events []event.Event) *event.Event {
	for i := range slices.Backward(events) {
		if events[i].State != nil {
			return new(events[i])
		}
	}
	return nil
}

// renumber returns copies of events whose seq and previous state go on from last.
func renumber(last *event.Event, events []event.Event) []event.Event {
	before := stateOf(last)
	numbered := make([]event.Event, len(events))
	for i, e := range events {
		numbered[i] = clone(e)
		if s := numbered[i].State; s != nil {
			s.Seq, s.Previous = before.Seq+1, before.State
			before = *s
		}
	}
	return numbered
}
