package outbox

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// pulse notices that the process was frozen. What the detector holds may then be
// stale, and the time is a gap.
type pulse struct {
	limit    time.Duration
	onFreeze func(lastAwake time.Time) // must not block
	log      *slog.Logger

	mu      sync.Mutex
	awakeAt time.Time // zero until run
}

// run checks once a second, and at the given interval passes on that the process is awake.
func (p *pulse) run(ctx context.Context, every time.Duration, awake func(time.Time)) {
	p.mu.Lock()
	p.awakeAt = time.Now()
	p.mu.Unlock()
	var told time.Time
	for timeutil.Sleep(ctx, timeutil.UntilTick(time.Now(), time.Second)) {
		now := time.Now()
		p.check()
		if now.Sub(told).Round(time.Second) >= every {
			told = now
			awake(now)
		}
	}
}

// check calls onFreeze if the last check was too long ago. Whoever is about to rely
// on a term calls it first, because after a freeze any goroutine may wake first.
func (p *pulse) check() {
	if pause := p.advance(); pause > p.limit {
		p.log.Warn("this process was not running", "for", pause.Round(time.Second))
	}
}

func (p *pulse) advance() (pause time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.awakeAt.IsZero() {
		return 0
	}
	now := time.Now()
	// The monotonic clock stands still while the machine is suspended.
	pause = max(now.Sub(p.awakeAt), now.Round(0).Sub(p.awakeAt))
	if pause > p.limit {
		p.onFreeze(p.awakeAt)
	}
	p.awakeAt = now
	return pause
}
