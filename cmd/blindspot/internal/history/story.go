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

// sameLook is how far a change's event and its mention in a cause may differ in time.
const sameLook = time.Second

// ErrNoIncident means that the events hold no such incident.
var ErrNoIncident = errors.New("no incident")

// Story is all that is known of one incident.
type Story struct {
	Incident
	// Records are, in order, the changes that led to the incident, then its own
	// events and the changes among them. The changes that led to it are those
	// that its cause names, and all since the queue's previous state event.
	Records []Record
}

// ReadStory returns the story of an incident. If id is empty it is the one that
// opened last, and a drill only where there is no other.
func ReadStory(ctx context.Context, source Source, id string) (*Story, error) {
	anchor, err := source.find(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case anchor.State == nil && id == "":
		return nil, fmt.Errorf("%w is among the events", ErrNoIncident)
	case anchor.State == nil:
		return nil, fmt.Errorf("%w %q is among the events; `blindspot incidents` lists those that are", ErrNoIncident, id)
	}
	id, opened := anchor.incident(), openedAt(anchor)

	var records []Record
	var before, after time.Time // the queue's state events on either side
	err = source.gather(ctx, anchor, func(r Record) error {
		switch {
		case r.Change != nil || r.incident() == id:
			records = append(records, r)
		case r.State == nil:
		case r.Time.Before(opened):
			if r.Time.After(before) {
				before = r.Time
			}
		case r.Time.After(anchor.Time) && ends(r, id) && (after.IsZero() || r.Time.Before(after)):
			after = r.Time
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return newStory(records, before, after), nil
}

func newStory(records []Record, before, after time.Time) *Story {
	sortRecords(records)
	story := &Story{}
	named, end := time.Time{}, len(records)
	for i, r := range records {
		if r.State == nil {
			continue
		}
		story.add(r)
		named = earliest(cmp.Or(named, story.OpenedAt), NamedChanges(r.State))
		if r.State.Phase == event.Resolved {
			end, after = i+1, time.Time{}
		}
	}
	story.Records = slices.DeleteFunc(records[:end], func(r Record) bool {
		tooEarly := r.Time.Before(before) && (named.Equal(story.OpenedAt) || r.Time.Before(named.Add(-sameLook)))
		return r.Change != nil && (tooEarly || !after.IsZero() && r.Time.After(after))
	})
	return story
}

// sortRecords restores the order of storing, which outlasts a clock that was set
// back. Only files joined in the wrong order need the order of time.
func sortRecords(records []Record) {
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(a.position, b.position) })
	var seq uint64
	var latest time.Time
	for _, r := range records {
		if r.State != nil && r.State.Seq < seq || latest.Sub(r.Time) > time.Minute {
			slices.SortStableFunc(records, func(a, b Record) int { return a.Time.Compare(b.Time) })
			return
		}
		if latest = r.Time; r.State != nil {
			seq = r.State.Seq
		}
	}
}

// continues reports whether a later event of the queue belongs to the story, and
// whether it is the last that can.
func (s *Story) continues(r Record) (belongs, last bool) {
	return r.Change != nil || r.incident() == s.ID, ends(r, s.ID)
}

// ends reports whether a later event of an incident's queue shows it to be over.
// Drills alone can overlap.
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

func earliest(at time.Time, changes []event.RecentChange) time.Time {
	for _, change := range changes {
		if change.Time.Before(at) {
			at = change.Time
		}
	}
	return at
}

// finder picks an event of one incident or, with no id, of the latest.
type finder struct {
	id   string
	best Record
	// settled is set once a real incident's opening has been seen. Whatever was
	// stored before that opened earlier.
	settled bool
}

func (f *finder) visit(r Record) error {
	switch {
	case r.incident() == "":
	case r.incident() == f.id:
		f.best = r
		return errEnough
	case f.id == "":
		f.settled = f.settled || r.State.Phase == event.Opened && !r.State.Drill
		if f.best.State == nil || f.best.State.Drill && !r.State.Drill ||
			f.best.State.Drill == r.State.Drill && !openedAt(r).Before(openedAt(f.best)) {
			f.best = r
		}
	}
	return nil
}
