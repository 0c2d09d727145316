package detector

import (
	"context"
	"sync"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/checker"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/sql"
)

const (
	// maxInboxKeys bounds the keys that wait for one probe. The follow-up covers the rest.
	maxInboxKeys = 200
	// maxInboxPolls bounds the polls that wait. The trigger reports at most 20 a second.
	maxInboxPolls = 200
)

// notices sums up all that has come for a queue since the leader loop last asked.
type notices struct {
	inserted bool
	columns  []string // of the keys
	keys     []probe.Key
	miss     *sql.Notice // the latest
	missedAt time.Time
	sweep    bool // notices may have been lost
}

func (n notices) empty() bool { return !n.inserted && !n.sweep && n.miss == nil }

func (n notices) firstKey() probe.Key {
	if len(n.keys) == 0 {
		return nil
	}
	return n.keys[0]
}

// inbox folds any number of notices into one value, so that a flood costs fixed
// memory and never blocks the listener.
type inbox struct {
	arrived chan struct{}

	mu      sync.Mutex
	notices notices
	polls   []checker.Poll
	// throttle is the last value of the trigger's throttle that was seen; -1 before any.
	throttle int64
}

func newInbox() *inbox { return &inbox{arrived: make(chan struct{}, 1), throttle: -1} }

func (b *inbox) put(change func(*notices)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	wasEmpty := b.notices.empty()
	change(&b.notices)
	if wasEmpty && !b.notices.empty() {
		b.wake()
	}
}

func (b *inbox) wake() {
	select {
	case b.arrived <- struct{}{}:
	default:
	}
}

func (b *inbox) peek() notices {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.notices
}

func (b *inbox) take() notices {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken := b.notices
	b.notices = notices{}
	return taken
}

// sleep waits for d, or until something arrives in an empty inbox or ctx ends.
func (b *inbox) sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-b.arrived:
	case <-ctx.Done():
	}
}

func (b *inbox) inserted(notice sql.Notice) {
	b.put(func(n *notices) {
		if len(notice.Columns) != len(n.columns) {
			n.keys = nil
		}
		n.inserted, n.columns, b.throttle = true, notice.Columns, notice.Throttle
		for _, key := range notice.Keys[:min(len(notice.Keys), maxInboxKeys-len(n.keys))] {
			n.keys = append(n.keys, key)
		}
	})
}

// throttleAt takes the throttle's present value. If no notice came with that
// value, the insert that set it was rolled back or has not committed, and it may
// have silenced others that did commit.
func (b *inbox) throttleAt(value int64) {
	b.put(func(n *notices) {
		if b.throttle != -1 && value != 0 && value != b.throttle {
			n.inserted = true
		}
		b.throttle = value
	})
}

func (b *inbox) missed(notice sql.Notice) {
	b.put(func(n *notices) { n.miss, n.missedAt = &notice, time.Now() })
}

func (b *inbox) polled(notice sql.Notice) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.polls = append(b.polls[max(len(b.polls)+1-maxInboxPolls, 0):], checker.Poll{Notice: notice, At: time.Now()})
	if len(b.polls) == 1 {
		b.wake()
	}
}

func (b *inbox) hasPolls() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.polls) > 0
}

func (b *inbox) takePolls() []checker.Poll {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken := b.polls
	b.polls = nil
	return taken
}

func (b *inbox) requestSweep() { b.put(func(n *notices) { n.sweep = true }) }
