package notifier

import (
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// hearing tells when a queue's heartbeats have stopped. Time is passed in.
type hearing struct {
	limit time.Duration
	heard map[string]time.Time // by queue

	listening  time.Time // since when, without a break
	lastTick   time.Time
	reconnects uint64
}

// tick notes any break in listening. Silence from the detectors means nothing
// unless this process was awake and connected all through it.
func (h *hearing) tick(now time.Time, connected bool, reconnects uint64) {
	if !connected || reconnects != h.reconnects || now.Sub(h.lastTick) > h.limit/2 {
		h.listening = now
	}
	h.lastTick, h.reconnects = now, reconnects
}

// miss tells the ledger of the queues that are overdue, and reports whether that changed it.
func (h *hearing) miss(l *ledger.Ledger, now time.Time) (changed bool) {
	expected := l.Expected()
	heard := make(map[string]time.Time, len(expected))
	for _, queue := range expected {
		if heard[queue] = h.heard[queue]; heard[queue].IsZero() {
			heard[queue] = now
		}
	}
	h.heard = heard
	quietFor := func(d time.Duration) func(string) bool {
		return func(queue string) bool { return now.Sub(h.listening) >= d && now.Sub(heard[queue]) >= d }
	}
	// A detector's queues beat at different moments. Once one is newly overdue,
	// those that are nearly so join it in one message.
	overdue, nearly := quietFor(h.limit), quietFor(h.limit*3/5)
	for _, queue := range expected {
		changed = overdue(queue) && l.Unheard(queue, heard[queue], now) || changed
	}
	if changed {
		for _, queue := range slices.DeleteFunc(expected, overdue) {
			_ = nearly(queue) && l.Unheard(queue, heard[queue], now)
		}
	}
	return changed
}
