package history

import (
	"context"
	"strings"
	"time"
)

// firstStride is how many messages a search reads before it doubles its stride.
const firstStride = 1024

// find searches outwards from where the incident should be, in ever longer
// strides. The place is only a guess, so in the end it has read everything.
func (s *Store) find(ctx context.Context, id string) (Record, error) {
	if id == "" {
		return s.latest(ctx, s.readBookmark(ctx))
	}
	centre := s.last + 1
	if opened, ok := openingTime(id); ok {
		var err error
		centre, _, err = s.seek(ctx, "", s.last, func(r Record, _ time.Time) bool { return !r.Time.Before(opened) })
		if err != nil {
			return Record{}, err
		}
	}
	found := finder{id: id}
	low, high := centre, centre
	for stride := uint64(firstStride); low > s.first || high <= s.last; stride *= 2 {
		from, to := low-min(stride, low-s.first), min(high+stride, s.last+1)
		err := s.scan(ctx, nil, high, to-1, ofIncident(id), found.visit)
		if err == nil {
			err = s.scan(ctx, nil, from, low-1, ofIncident(id), found.visit)
		}
		if err != nil {
			return found.best, unlessEnough(err)
		}
		low, high = from, to
	}
	return found.best, nil
}

// latest reads back from the end, until an incident opens or the bookmark is reached.
func (s *Store) latest(ctx context.Context, mark bookmark) (Record, error) {
	found, floor := finder{}, s.first
	if mark.Position > 0 {
		if err := s.scan(ctx, nil, mark.Position, mark.Position, Filter{}, found.visit); err != nil {
			return Record{}, err
		}
	}
	if mark.Position == found.best.position { // or else it has expired, and says nothing
		floor = max(floor, mark.Through+1)
	}
	found.settled = false
	for low, stride := s.last+1, uint64(firstStride); low > floor && !found.settled; stride *= 2 {
		from := low - min(stride, low-floor)
		if err := s.scan(ctx, nil, from, low-1, ofIncident(""), found.visit); err != nil {
			return Record{}, err
		}
		low = from
	}
	return found.best, nil
}

// openingTime reads the time with which an incident's ID begins.
func openingTime(id string) (time.Time, bool) {
	opened, err := time.Parse("20060102-150405", id[:max(strings.LastIndexByte(id, '-'), 0)])
	return opened, err == nil
}

// gather reads the queue's states from the one before the incident to its end,
// and the changes of that time and any earlier ones that its cause names.
func (s *Store) gather(ctx context.Context, anchor Record, visit func(Record) error) error {
	id, opened := anchor.incident(), openedAt(anchor)
	states, changes := s.conn.Subjects.State(anchor.Queue), s.conn.Subjects.Change(anchor.Queue)
	from, before, err := s.seek(ctx, states, anchor.position, func(r Record, _ time.Time) bool {
		return r.incident() == id || !r.Time.Before(opened)
	})
	if err != nil {
		return err
	}
	if before.State != nil {
		from = before.position
	}

	named := opened
	err = s.scan(ctx, []string{states, changes}, from, s.last, Filter{}, func(r Record) error {
		if r.incident() == id {
			named = earliest(named, NamedChanges(r.State))
		}
		if err := visit(r); err != nil {
			return err
		}
		if r.position >= anchor.position && ends(r, id) {
			return errEnough
		}
		return nil
	})
	if err = unlessEnough(err); err != nil || before.State == nil || named.After(before.Time) {
		return err
	}
	first, _, err := s.seek(ctx, changes, from, func(r Record, _ time.Time) bool { return !r.Time.Before(named.Add(-sameLook)) })
	if err != nil {
		return err
	}
	return s.scan(ctx, []string{changes}, first, from, Filter{}, visit)
}
