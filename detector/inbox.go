package detector

import (
	"sync"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/sql"
)

// maxMailKeys bounds the keys that wait for one look. The look at the newest
// jobs, which follows, covers the rest.
const maxMailKeys = 200

// mail is all that has come for a queue since it last looked.
type mail struct {
	inserted bool
	columns  []string
	keys     []probe.Key
	miss     *sql.Notice // the latest
	missedAt time.Time
	sweep    bool
}

// inbox folds any number of notices into one piece of mail, so that a flood
// costs fixed memory and never blocks the listener.
type inbox struct {
	arrived chan struct{}

	mu   sync.Mutex
	mail mail
	gate int64 // the latest value that is accounted for; -1 before any
}

func newInbox() *inbox { return &inbox{arrived: make(chan struct{}, 1), gate: -1} }

func (b *inbox) put(change func(*mail)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.mail)
	if b.mail.inserted || b.mail.sweep || b.mail.miss != nil {
		select {
		case b.arrived <- struct{}{}:
		default:
		}
	}
}

func (b *inbox) take() mail {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken := b.mail
	b.mail = mail{}
	return taken
}

func (b *inbox) inserted(notice sql.Notice) {
	b.put(func(m *mail) {
		if len(notice.Columns) != len(m.columns) {
			m.keys = nil
		}
		m.inserted, m.columns, b.gate = true, notice.Columns, notice.Throttle
		for _, key := range notice.Keys[:min(len(notice.Keys), maxMailKeys-len(m.keys))] {
			m.keys = append(m.keys, key)
		}
	})
}

// gateAt takes the gate's present value. If no notice came with it, the insert
// that used the gate was rolled back or is still open, and may have held back others.
func (b *inbox) gateAt(value int64) {
	b.put(func(m *mail) {
		m.inserted = m.inserted || b.gate != -1 && value != 0 && value != b.gate
		b.gate = value
	})
}

func (b *inbox) missed(notice sql.Notice) {
	b.put(func(m *mail) { m.miss, m.missedAt = &notice, time.Now() })
}

func (b *inbox) requestSweep() { b.put(func(m *mail) { m.sweep = true }) }
