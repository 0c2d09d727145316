package notifier

import (
	"context"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// keepTime does what falls due by the clock, until the term ends.
func (t *term) keepTime(ctx context.Context) {
	for timeutil.Sleep(ctx, t.timing.tick) {
		now := time.Now()
		connected := t.confirm(ctx) == nil && t.readSilences(ctx) == nil
		reconnects := t.conn.NATS.Stats().Reconnects

		t.change(func(l *ledger.Ledger) bool {
			t.hearing.tick(now, connected, reconnects)
			if t.unacked != nil {
				t.wantSave()
			}
			if !t.live || t.onlyDrills {
				return false
			}
			missed := t.hearing.miss(l, now)
			return l.Tick(now) || missed
		})
	}
}

func (t *term) hear(heartbeat *nats.Msg) {
	queue, now := strings.TrimPrefix(heartbeat.Subject, t.conn.Subjects.Heartbeat("")), time.Now()
	t.change(func(l *ledger.Ledger) bool {
		t.hearing.heard[queue] = now
		return l.Heard(queue, now)
	})
}
