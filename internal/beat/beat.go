// Package beat lines up periodic work. Waking an idle process costs more than
// most of that work, so timers that fire together cost little more than one.
package beat

import "time"

// Until returns the time from now to the next multiple of period.
func Until(now time.Time, period time.Duration) time.Duration {
	return period - now.Sub(now.Truncate(period))
}

// Next returns a channel that receives at the next multiple of period.
func Next(period time.Duration) <-chan time.Time {
	return time.After(Until(time.Now(), period))
}
