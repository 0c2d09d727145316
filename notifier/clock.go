package notifier

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// keepTime does what falls due by the clock, until the term ends.
func (t *term) keepTime(ctx context.Context) {
	listening, lastTick := time.Now(), time.Now()
	reconnects := t.conn.NATS.Stats().Reconnects
	for sleep(ctx, t.timing.tick) {
		now := time.Now()
		err := t.confirm(ctx)
		if err == nil {
			err = t.readSilences(ctx)
		}
		// Silence from the detectors means nothing unless this process was awake
		// and connected all through it.
		count := t.conn.NATS.Stats().Reconnects
		if err != nil || count != reconnects || now.Sub(lastTick) > t.timing.unheard/2 {
			listening = time.Now()
		}
		lastTick, reconnects = now, count

		t.change(func(l *ledger.Ledger) bool {
			if t.unacked != nil {
				t.wantSave()
			}
			if !t.live || t.onlyDrills {
				return false
			}
			missed := t.missHeartbeats(l, listening, now)
			return l.Tick(now) || missed
		})
	}
}

func (t *term) hear(heartbeat *nats.Msg) {
	queue, now := strings.TrimPrefix(heartbeat.Subject, t.conn.Subjects.Heartbeat("")), time.Now()
	t.change(func(l *ledger.Ledger) bool {
		t.heard[queue] = now
		return l.Heard(queue, now)
	})
}

func (t *term) missHeartbeats(l *ledger.Ledger, listening, now time.Time) (changed bool) {
	expected := l.Expected()
	heard := make(map[string]time.Time, len(expected))
	for _, queue := range expected {
		if heard[queue] = t.heard[queue]; heard[queue].IsZero() {
			heard[queue] = now
		}
	}
	t.heard = heard
	quietFor := func(d time.Duration) func(string) bool {
		return func(queue string) bool { return now.Sub(listening) >= d && now.Sub(heard[queue]) >= d }
	}
	// A detector's queues beat at different moments. Once one is newly overdue,
	// those that are nearly so join it in one message.
	overdue, nearly := quietFor(t.timing.unheard), quietFor(t.timing.unheard*3/5)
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
