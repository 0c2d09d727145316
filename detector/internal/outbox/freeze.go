package outbox

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// freezeDetector notices that the process was frozen. What the detector holds may then be
// stale, and the time is a gap.
type freezeDetector struct {
	limit    time.Duration
	onFreeze func(lastAwake time.Time) // must not block
	log      *slog.Logger

	mu      sync.Mutex
	awakeAt time.Time // zero until run
}

// run checks once a second, and at the given interval passes on that the process is awake.
func (d *freezeDetector) run(ctx context.Context, every time.Duration, awake func(time.Time)) {
	d.mu.Lock()
	d.awakeAt = time.Now()
	d.mu.Unlock()
	var told time.Time
	for timeutil.Sleep(ctx, timeutil.UntilTick(time.Now(), time.Second)) {
		now := time.Now()
		d.check()
		if now.Sub(told).Round(time.Second) >= every {
			told = now
			awake(now)
		}
	}
}

// check calls onFreeze if the last check was too long ago. Whoever is about to rely
// on a term calls it first, because after a freeze any goroutine may wake first.
func (d *freezeDetector) check() {
	if pause := d.advance(); pause > d.limit {
		d.log.Warn("this process was not running", "for", pause.Round(time.Second))
	}
}

func (d *freezeDetector) advance() (pause time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.awakeAt.IsZero() {
		return 0
	}
	now := time.Now()
	// The monotonic clock stands still while the machine is suspended.
	pause = max(now.Sub(d.awakeAt), now.Round(0).Sub(d.awakeAt))
	if pause > d.limit {
		d.onFreeze(d.awakeAt)
	}
	d.awakeAt = now
	return pause
}
