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
	// noticeTravel allows for a notice that was on its way when the queue recovered.
	noticeTravel = 100 * time.Millisecond
	// canaryMemory is how long after the last miss of a worker's canary its incident ends.
	canaryMemory = time.Minute
)

// Missed answers a real worker's canary that failed at the given time. That is
// news only if the configured session was healthy then.
func (c *Checker) Missed(ctx context.Context, miss sql.Notice, at time.Time) *Observation {
	if at.Before(c.unhealthyUntil.Add(noticeTravel)) || time.Since(c.missAnsweredAt) < missEvery {
		return nil
	}
	c.missAnsweredAt = time.Now()

	seen := c.scanOrSample(ctx)
	if seen.Healthy() && c.worker.finding == nil && timeutil.Sleep(ctx, c.cfg.Settle) {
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
