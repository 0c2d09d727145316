package checker

import (
	"context"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/sql"
)

const (
	// missEvery bounds the probes that a flood of misses can cause.
	missEvery = 500 * time.Millisecond
	// missTravel allows for a miss that was on its way when the queue recovered.
	missTravel = 100 * time.Millisecond
)

// Missed answers a real worker's canary that failed at the given time. That is
// news only if the configured session was healthy then. known says that the open
// incident already rests on such misses.
func (c *Checker) Missed(ctx context.Context, miss sql.Notice, at time.Time, known bool) *Observation {
	if at.Before(c.unhealthyUntil.Add(missTravel)) || time.Since(c.missAnsweredAt) < missEvery {
		return nil
	}
	c.missAnsweredAt = time.Now()

	seen := c.scanOrSample(ctx)
	if seen.Healthy() && !known && timeutil.Sleep(ctx, c.cfg.Settle) {
		seen = c.scanOrSample(ctx)
	}
	if !seen.Healthy() {
		return c.settle(ctx, seen, event.BySweep)
	}
	if stamp, err := sql.Stamp(ctx, c.Watcher(), c.queue.Name); err != nil || stamp != miss.Stamp {
		return nil // the rules have changed since; a worker that is still blind will miss again
	}
	seen.Miss, seen.At, seen.FoundBy = &miss, at, event.ByWorker
	return &seen
}
