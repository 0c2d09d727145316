package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

const (
	// LookBack is how long before a fault a change is shown, when no cause blames one.
	LookBack = time.Hour
	// stampSlack is how far the time of a change event may be from its time in a cause.
	stampSlack = time.Second
)

// ErrNoIncident means that the events hold no such incident.
var ErrNoIncident = errors.New("no incident")

// IncidentEvents is one incident with the events that concern it.
type IncidentEvents struct {
	Incident
	// Records are, in order, the changes before the incident, then its own events
	// and the changes among them. The changes before it are those that a cause
	// names, and all since the queue's last state event before leadUpStart.
	Records []Record
}

// ReadIncident returns the events of an incident. If id is empty it takes the one
// that opened last, and a drill only where there is no other.
func ReadIncident(ctx context.Context, source Source, id string) (*IncidentEvents, error) {
	first, err := source.find(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case first.State == nil && id == "":
		return nil, fmt.Errorf("%w is among the events", ErrNoIncident)
	case first.State == nil:
		return nil, fmt.Errorf("%w %q is among the events; `blindspot incidents` lists those that are", ErrNoIncident, id)
	}
	id, leadUp := first.incident(), leadUpStart(first)

	var records []Record
	var previous, following time.Time // the queue's state events on either side
	err = source.readAround(ctx, first, func(r Record) error {
		switch {
		case r.Change != nil || r.incident() == id:
			records = append(records, r)
		case r.State == nil:
		case r.Time.Before(leadUp) && r.Time.After(previous):
			previous = r.Time
		case r.Time.After(first.Time) && ends(r, id) && (following.IsZero() || r.Time.Before(following)):
			following = r.Time
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return newIncidentEvents(records, previous, following), nil
}

// newIncidentEvents leaves out the changes before since that no cause names, and
// those after the incident's end. If the end is missing, until stands in for it.
func newIncidentEvents(records []Record, since, until time.Time) *IncidentEvents {
	sortRecords(records)
	incident, end := &IncidentEvents{}, len(records)
	for i, r := range records {
		if r.State == nil {
			continue
		}
		incident.add(r)
		since = includingNamed(since, r.State)
		if r.State.Phase == event.Resolved {
			end, until = i+1, time.Time{}
		}
	}
	incident.Records = slices.DeleteFunc(records[:end], func(r Record) bool {
		return r.Change != nil && (r.Time.Before(since) || !until.IsZero() && r.Time.After(until))
	})
	return incident
}

// leadUpStart returns the time from which every change is shown with the incident
// that begins with first. A stall opens long after its fault, and healthy states
// can come between a change and an incident that the detector did not blame on it.
func leadUpStart(first Record) time.Time {
	if first.State.State != event.Stalled && len(NamedChanges(first.State)) > 0 {
		return openedAt(first)
	}
	return openedAt(first).Add(-first.State.StalledAfter() - LookBack)
}

// sortRecords restores the order of storing, which stays right when a clock was set
// back. Files that were joined in the wrong order are sorted by time instead.
func sortRecords(records []Record) {
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(a.position, b.position) })
	var seq uint64
	var latest time.Time
	for _, r := range records {
		if r.State != nil && r.State.Seq < seq || latest.Sub(r.Time) > time.Minute {
			slices.SortStableFunc(records, func(a, b Record) int { return a.Time.Compare(b.Time) })
			return
		}
		latest = r.Time
		if r.State != nil {
			seq = r.State.Seq
		}
	}
}

// ends reports whether a later event of an incident's queue shows that the
// incident is over. Only drills can overlap.
func ends(r Record, id string) bool {
	if r.incident() == id {
		return r.State.Phase == event.Resolved
	}
	return r.State != nil && !r.State.Drill
}

func openedAt(r Record) time.Time { return cmp.Or(r.State.OpenedAt, r.State.Since, r.Time) }

// NamedChanges returns the changes that a state's cause names.
func NamedChanges(state *event.State) []event.RecentChange {
	if state.Cause == nil {
		return nil
	}
	return state.Cause.Changes
}

// includingNamed moves since back to before each change that the state's cause names.
func includingNamed(since time.Time, state *event.State) time.Time {
	for _, change := range NamedChanges(state) {
		if at := change.Time.Add(-stampSlack); at.Before(since) {
			since = at
		}
	}
	return since
}

// preferred chooses between the best event so far and another: a real incident
// over a drill, then the incident that opened later, then its earlier event.
func preferred(best, r Record) Record {
	var better bool
	switch {
	case r.incident() == "":
	case best.State == nil:
		better = true
	case r.incident() == best.incident():
		better = r.Time.Before(best.Time)
	case r.State.Drill != best.State.Drill:
		better = best.State.Drill
	default:
		better = !openedAt(r).Before(openedAt(best))
	}
	if better {
		return r
	}
	return best
}
