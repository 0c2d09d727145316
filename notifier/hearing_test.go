package notifier

import (
	"slices"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

func second(n int) time.Time { return time.Date(2027, 1, 1, 0, 0, n, 0, time.UTC) }

func newHearing(queues ...config.Queue) (*hearing, *ledger.Ledger) {
	return &hearing{limit: 30 * time.Second}, ledger.New(&config.Config{Queues: queues}, second(0))
}

func TestOnlyUnbrokenListeningCountsAgainstADetector(t *testing.T) {
	for name, test := range map[string]struct {
		tick     func(h *hearing, at int) (awake bool)
		missedAt int
	}{
		"no break":   {func(h *hearing, at int) bool { h.tick(second(at), true, 0); return true }, 30},
		"an outage":  {func(h *hearing, at int) bool { h.tick(second(at), at < 20 || at > 60, 0); return true }, 90},
		"reconnects": {func(h *hearing, at int) bool { h.tick(second(at), true, uint64(min(at/20, 2))); return true }, 70},
		"suspended": {func(h *hearing, at int) bool {
			if at > 10 && at < 100 {
				return false
			}
			h.tick(second(at), true, 0)
			return true
		}, 130},
	} {
		h, book := newHearing(config.Queue{Name: "jobs"})
		at := 0
		for at < 600 && (!test.tick(h, at) || !h.miss(book, second(at))) {
			at += 5
		}
		if at != test.missedAt {
			t.Errorf("%s: missed after %d s, want %d", name, at, test.missedAt)
		}
	}
}

func TestQueuesThatAreNearlyOverdueAreMissedTogether(t *testing.T) {
	h, book := newHearing(config.Queue{Name: "first"}, config.Queue{Name: "nearly"}, config.Queue{Name: "well"})
	h.heard = map[string]time.Time{"first": second(0), "nearly": second(9), "well": second(25)}
	for at := 0; at <= 30; at += 5 {
		h.tick(second(at), true, 0)
		h.miss(book, second(at))
	}
	if send := book.Next(ledger.Lane{}, second(30)); send == nil || !slices.Equal(send.Queues, []string{"first", "nearly"}) {
		t.Errorf("sends %+v", send)
	}
}
