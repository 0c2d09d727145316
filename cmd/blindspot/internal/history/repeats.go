package history

import (
	"hash/maphash"
	"time"
)

// repeats spots events that were read before. While each queue's time only
// advances none can be, so all IDs are kept only in a file that goes back in time.
type repeats struct {
	latest map[string]*instant // by queue
	all    map[uint64]struct{}
	seed   maphash.Seed
}

type instant struct {
	time time.Time
	ids  map[string]bool
}

func (s *repeats) advances(r Record) bool {
	latest := s.latest[r.Queue]
	if latest == nil {
		latest = &instant{ids: map[string]bool{}}
		s.latest[r.Queue] = latest
	}
	if r.Time.After(latest.time) {
		latest.time = r.Time
		clear(latest.ids)
	}
	if r.Time.Before(latest.time) || latest.ids[r.ID] {
		return false
	}
	latest.ids[r.ID] = true
	return true
}

func (s *repeats) add(r Record) (isNew bool) {
	known := len(s.all)
	s.all[maphash.Comparable(s.seed, [2]string{r.Source, r.ID})] = struct{}{}
	return len(s.all) > known
}
