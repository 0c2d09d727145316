package history

import (
	"context"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// firstBatch is how many messages the search for the latest incident reads at first.
const firstBatch = 1024

// find starts from the time in the incident's ID. That is only a hint, so it goes
// on to the rest of the stream if the incident does not open there.
func (s *Store) find(ctx context.Context, id string) (Record, error) {
	if id == "" {
		return s.findLatest(ctx)
	}
	hint := timeInID(id).Add(-clockSkew)
	start, _, err := s.seek(ctx, "", s.last, func(r Record, _ time.Time) bool { return !r.Time.Before(hint) })
	if err != nil {
		return Record{}, err
	}
	var found Record
	visit := func(r Record) error {
		if r.incident() != id {
			return nil
		}
		found = r
		return errStop
	}
	err = ignoreStop(s.scan(ctx, nil, start, s.last, ofIncident(id), visit))
	if err == nil && (found.State == nil || found.State.Phase != event.Opened) {
		err = s.scan(ctx, nil, s.first, start-1, ofIncident(id), visit)
	}
	return found, ignoreStop(err)
}

// timeInID returns the time with which an incident's ID begins, or else the zero time.
func timeInID(id string) time.Time {
	opened, _ := time.Parse("20060102-150405", id[:max(strings.LastIndexByte(id, '-'), 0)])
	return opened
}

// findLatest reads back from the end in batches of doubling size, until it has
// seen a real incident open. Any incident before that one opened earlier.
func (s *Store) findLatest(ctx context.Context) (Record, error) {
	var found Record
	sawOpening := false
	for end, size := s.last+1, uint64(firstBatch); end > s.first && !sawOpening; size *= 2 {
		start := end - min(size, end-s.first)
		err := s.scan(ctx, nil, start, end-1, ofIncident(""), func(r Record) error {
			found = preferred(found, r)
			sawOpening = sawOpening || r.incident() != "" && r.State.Phase == event.Opened && !r.State.Drill
			return nil
		})
		if err != nil {
			return Record{}, err
		}
		end = start
	}
	return found, nil
}

// readAround reads the queue's events from the last state before the lead-up to
// the incident's end, and then any earlier changes that a cause names.
func (s *Store) readAround(ctx context.Context, first Record, visit func(Record) error) error {
	id, leadUp := first.incident(), leadUpStart(first)
	states, changes := s.conn.Subjects.State(first.Queue), s.conn.Subjects.Change(first.Queue)
	start, previous, err := s.seek(ctx, states, first.position, func(r Record, _ time.Time) bool {
		return r.incident() == id || !r.Time.Before(leadUp)
	})
	if err != nil {
		return err
	}
	if previous.State != nil {
		start = previous.position
	}

	since := previous.Time
	err = s.scan(ctx, []string{states, changes}, start, s.last, Filter{}, func(r Record) error {
		if r.incident() == id {
			since = includingNamed(since, r.State)
		}
		if err := visit(r); err != nil {
			return err
		}
		if r.position >= first.position && ends(r, id) {
			return errStop
		}
		return nil
	})
	if err := ignoreStop(err); err != nil || previous.State == nil {
		return err
	}
	earlier, _, err := s.seek(ctx, changes, start, func(r Record, _ time.Time) bool { return !r.Time.Before(since) })
	if err != nil {
		return err
	}
	return s.scan(ctx, []string{changes}, earlier, start-1, Filter{}, visit)
}

// seek makes a binary search, up to position last, for where a subject's events
// reach some point. It returns that position, and the event before it.
func (s *Store) seek(ctx context.Context, subject string, last uint64, reached func(r Record, storedAt time.Time) bool) (uint64, Record, error) {
	var previous Record
	low, high := s.first, last+1
	for low < high {
		middle := low + (high-low)/2
		message, err := s.next(ctx, subject, middle)
		if err != nil {
			return 0, previous, err
		}
		if message != nil && message.Sequence < high {
			// A message that is not an event counts as reached, since starting early loses nothing.
			r, err := parseRecord(message.Data, message.Sequence)
			if err == nil && !reached(r, message.Time) {
				low, previous = message.Sequence+1, r
				continue
			}
		}
		high = middle
	}
	return low, previous, nil
}
