package checker

import (
	"context"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

const (
	// A scan that costs less than cheapScan is used where a few keys would do. An
	// alert waits for a scan only if it costs less than quickScan.
	cheapScan = 4 * time.Millisecond
	quickScan = 200 * time.Millisecond
	// lockPatience is how long a migration may hold its lock before the queue is unknown.
	lockPatience = 3 * time.Second
	lockRetry    = 100 * time.Millisecond
	// A problem that shows in this many probes in a row counts, even if no two agree.
	maxProbes = 5
)

// settle confirms an observation, unless it only repeats the known problem, and
// returns what stands. It returns nil if ctx ended, which says nothing of the queue.
func (c *Checker) settle(ctx context.Context, seen Observation, foundBy event.Finder) *Observation {
	if c.problem == nil || !seen.like(*c.problem) {
		seen = c.confirm(ctx, seen)
	}
	if ctx.Err() != nil {
		return nil
	}
	if c.problem != nil {
		c.unhealthyUntil = time.Now()
	}
	seen.FoundBy = foundBy

	switch {
	case !seen.Healthy():
		c.problem = new(seen.withoutKeys())
		if !seen.Final() {
			c.sweep.countHiddenJobs()
		}
	case seen.Final():
		c.problem = nil
	}
	return &seen
}

// confirm returns a healthy observation as it is, and tests any other.
func (c *Checker) confirm(ctx context.Context, first Observation) Observation {
	last := first
	if !first.Healthy() {
		last = c.probeUntilTwoAgree(ctx, first)
		c.unhealthyUntil = time.Now()
	}

	// In a large table, confirming looks up only the jobs that were hidden. If each
	// scan finds new ones, then hidden jobs keep arriving and something else removes them.
	switch {
	case last.Final() || !last.Healthy():
		c.fleetingScans = 0
	case first.Result.Complete:
		c.fleetingScans++
	}
	if c.fleetingScans == maxProbes {
		c.fleetingScans = 0
		return first
	}
	return last
}

// probeUntilTwoAgree probes again, settle apart, until two probes in a row show
// the same problem or one is healthy.
func (c *Checker) probeUntilTwoAgree(ctx context.Context, previous Observation) Observation {
	began := previous.At
	previous = c.countWhileSettling(ctx, previous)
	probes, faultsInARow := 1, 1
	for {
		wait := c.cfg.Settle - time.Since(previous.At)
		if previous.busy() {
			wait = lockRetry
		}
		if !timeutil.Sleep(ctx, wait) {
			return observe(probe.Result{}, ctx.Err())
		}

		next, agrees := c.probeAgain(ctx, previous)
		faultsInARow++
		if next.Result.Fault == nil || previous.Result.Fault == nil {
			faultsInARow = 1
		}
		switch {
		case next.Healthy():
			return next
		case next.busy() && time.Since(began) < min(lockPatience, c.cfg.UnknownAfter):
			// A probe that met a migration's lock does not count.
		case next.Failure != nil && (agrees || probes+1 >= maxProbes):
			next.At = began
			return next
		case agrees || faultsInARow >= maxProbes:
			next.At = previous.At
			return next
		default:
			probes++
		}
		previous = next
	}
}

// countWhileSettling uses the wait before the second probe to get whole counts, if there is time.
func (c *Checker) countWhileSettling(ctx context.Context, first Observation) Observation {
	if first.Final() || c.scanCost > min(quickScan, c.cfg.Settle+quickScan/10) {
		return first
	}
	whole := observe(c.prober.ScanAll(ctx, func(*probe.Scan) bool { return time.Since(first.At) < c.cfg.Settle }))
	if !whole.Result.Complete || !whole.like(first) {
		return first
	}
	whole.Result.HiddenKeys, whole.At = first.Result.HiddenKeys, first.At
	return whole
}

// probeAgain makes the probe that follows an unhealthy one, and reports whether it confirms it.
func (c *Checker) probeAgain(ctx context.Context, first Observation) (second Observation, agrees bool) {
	hidden := first.Result.HiddenKeys
	onCanaryRow := first.Result.Fault != nil && first.Result.Fault.OnCanaryRow
	byKeys := len(hidden) > 0 && !onCanaryRow
	// A worker takes the jobs that it cannot carry through, so they need not be pending any more.
	if byKeys && first.Result.Fault.Stage != "" && observe(c.prober.Recheck(ctx, hidden)).like(first) {
		return first, true
	}
	if byKeys && c.scanCost > cheapScan {
		second, agrees = c.lookUpAgain(ctx, first)
		// Jobs that have gone, perhaps to another consumer, prove nothing either way.
		if !second.Healthy() || second.Result.Pending > 0 {
			return second, agrees
		}
	}

	second = c.scanOrSample(ctx)
	if onCanaryRow && second.Healthy() && !second.Final() {
		second = observe(c.prober.ScanAll(ctx, nil)) // a sample does not try the canary row
	}
	bothBlind := first.Result.Status() == event.Blind && second.Result.Status() == event.Blind
	if !second.like(first) || !byKeys || bothBlind {
		return second, second.like(first)
	}
	// The two sessions read the clock at different moments, so a job can expire
	// between them and look hidden once. One that is really hidden is hidden twice.
	if slices.ContainsFunc(hidden, func(key probe.Key) bool { return key.Among(second.Result.HiddenKeys) }) {
		return second, true
	}
	return second, observe(c.prober.LookUp(ctx, hidden)).like(first)
}

// lookUpAgain confirms hidden jobs without scanning the table again.
func (c *Checker) lookUpAgain(ctx context.Context, first Observation) (Observation, bool) {
	second := observe(c.prober.LookUp(ctx, first.Result.HiddenKeys))
	if !second.like(first) {
		return second, false
	}
	if counts := &first.Result; !counts.Complete {
		// Whether this is blind or partial depends on the other jobs.
		obtainable := counts.Pending - counts.Hidden
		if others, err := c.prober.Sample(ctx); err == nil {
			counts.Hidden, obtainable = max(counts.Hidden, others.Hidden), max(obtainable, others.Pending-others.Hidden)
		}
		counts.Pending = counts.Hidden + obtainable
	}
	return first, true
}

// scanOrSample scans every pending job if that is quick, and otherwise tries a sample.
func (c *Checker) scanOrSample(ctx context.Context) Observation {
	if c.scanCost > quickScan {
		return observe(c.prober.Sample(ctx))
	}
	cost := c.Stopwatch()
	result, err := c.prober.ScanAll(ctx, func(scan *probe.Scan) bool { return cost() <= c.cfg.ProbeTimeout || scan.Result.Rules == nil })
	if err == nil && cost() > c.cfg.ProbeTimeout {
		c.scanCost = cost() // the queue has grown
	}
	return observe(result, err)
}
