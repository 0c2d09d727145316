// Package timeutil has the few helpers for time that the standard library lacks.
package timeutil

import (
	"context"
	"time"
)

// Sleep waits for d or until ctx ends, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// UntilTick returns the time from now to the next multiple of period. Waking an
// idle process costs more than most periodic work, so timers should fire together.
func UntilTick(now time.Time, period time.Duration) time.Duration {
	return period - now.Sub(now.Truncate(period))
}

// Tick returns a channel that receives once, at the next multiple of period.
func Tick(period time.Duration) <-chan time.Time {
	return time.After(UntilTick(time.Now(), period))
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
