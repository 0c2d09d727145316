package history

import (
	"hash/maphash"
	"slices"
	"time"
)

// timeOrder holds, for each queue, the events that share its latest time. While
// time only advances, that is enough to rule out a duplicate in constant memory.
type timeOrder map[string]instant

type instant struct {
	time time.Time
	ids  []string
}

// advances reports whether r is certainly new, and notes it if so.
func (o timeOrder) advances(r Record) bool {
	latest := o[r.Queue]
	switch {
	case r.Time.After(latest.time):
		latest = instant{time: r.Time}
	case r.Time.Before(latest.time) || slices.Contains(latest.ids, r.ID):
		return false
	}
	latest.ids = append(latest.ids, r.ID)
	o[r.Queue] = latest
	return true
}

// eventSet remembers events by a hash of their source and ID.
type eventSet struct {
	seed   maphash.Seed
	hashes map[uint64]struct{}
}

func newEventSet() *eventSet {
	return &eventSet{seed: maphash.MakeSeed(), hashes: map[uint64]struct{}{}}
}

func (s *eventSet) add(r Record) (isNew bool) {
	before := len(s.hashes)
	s.hashes[maphash.Comparable(s.seed, [2]string{r.Source, r.ID})] = struct{}{}
	return len(s.hashes) > before
}
