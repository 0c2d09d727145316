package checker

import (
	"context"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
)

// countsWait is the longest that an alert waits for the rest of a scan that has found a fault.
const countsWait = time.Second

// sweep is the scan of all pending jobs that runs in steps, with other work between them.
type sweep struct {
	scan     *probe.Scan // nil between scans
	foundBy  event.Finder
	cost     time.Duration
	reported bool // the scan's fault was reported before its end
	urgent   bool
	// rules is the fingerprint of the rules at the end of the last scan.
	rules string
	// afterNotice is true when a notice brought the next scan forward, so that what it finds is found by notice.
	afterNotice bool
}

// countHiddenJobs hurries a scan to get whole counts for a fault that was reported without them.
func (s *sweep) countHiddenJobs() {
	s.urgent = true
	if !s.reported {
		s.scan = nil // it may already be past the hidden jobs
	}
}

// Scanning reports whether a scan has begun and is not finished.
func (c *Checker) Scanning() bool { return c.sweep.scan != nil }

// Urgent reports whether an alert or a change event waits for the scan.
func (c *Checker) Urgent() bool { return c.sweep.urgent }

// Small reports whether scanning every pending job costs little more than looking up a few.
func (c *Checker) Small() bool { return !c.Scanning() && c.usualScanCost < cheapScan }

// Unhealthy reports whether the last confirmed observation showed a problem.
func (c *Checker) Unhealthy() bool { return c.problem != nil }

// Sweep takes the scan one step further. It returns a confirmed observation if
// there is one yet, and the database time of the step without that of confirming.
func (c *Checker) Sweep(ctx context.Context) (*Observation, time.Duration) {
	foundBy := event.BySweep
	if c.sweep.afterNotice {
		foundBy = event.ByNotice
	}
	cost := c.Stopwatch()
	seen := c.step(ctx, foundBy)
	spent := cost()
	if seen == nil {
		return nil, spent
	}
	if seen.Failure != nil {
		spent = 0 // the scheduler has its own pause for a probe that timed out
	}
	return c.settle(ctx, *seen, seen.FoundBy), spent
}

// Inserted probes the jobs that a notice names, or the whole queue if it is small.
func (c *Checker) Inserted(ctx context.Context, columns []string, keys []probe.Key) *Observation {
	switch {
	case c.Small():
		return c.scanSmallQueue(ctx)
	case len(keys) > 0 && slices.Equal(columns, c.prober.KeyColumns()):
		return c.settleFault(ctx, observe(c.prober.LookUp(ctx, keys)))
	default:
		return c.FollowUp(ctx, nil)
	}
}

// FollowUp probes the newest jobs, whose notices the throttle may have held back. It
// starts at the job with the given key, which may be nil.
func (c *Checker) FollowUp(ctx context.Context, from probe.Key) *Observation {
	if c.Small() {
		return c.scanSmallQueue(ctx)
	}
	c.sweep.afterNotice = c.cfg.Interval > time.Second // a sweep that was due anyway is not the notice's doing
	return c.settleFault(ctx, observe(c.prober.Newest(ctx, from)))
}

func (c *Checker) scanSmallQueue(ctx context.Context) *Observation {
	if seen := c.step(ctx, event.ByNotice); seen != nil {
		return c.settle(ctx, *seen, event.ByNotice)
	}
	return nil
}

// settleFault ignores all but a fault: a few healthy jobs say nothing of the
// others, and the next sweep meets any error that is not about these keys.
func (c *Checker) settleFault(ctx context.Context, seen Observation) *Observation {
	if seen.Result.Fault == nil {
		return nil
	}
	return c.settle(ctx, seen, event.ByNotice)
}

// step makes one probe of the scan, and returns an observation if there is one to confirm.
func (c *Checker) step(ctx context.Context, foundBy event.Finder) *Observation {
	s, cost := &c.sweep, c.Stopwatch()
	if s.scan == nil {
		if foundBy == event.BySweep {
			if result, empty := c.prober.StillEmpty(ctx); empty {
				return new(observe(result, nil))
			}
		}
		*s = sweep{scan: c.prober.NewScan(), foundBy: foundBy, urgent: s.urgent, rules: s.rules}
	}
	scan := s.scan
	seen := observe(probe.Result{}, scan.Step(ctx))
	s.cost += cost()
	seen.FoundBy = s.foundBy
	if seen.Failure != nil {
		s.scan = nil
		return &seen
	}

	seen.Result = scan.Result
	switch {
	case seen.Final():
		s.scan, s.urgent, s.rules = nil, false, scan.Result.Rules.Fingerprint
		// A slow scan may be noise, so it raises the figure gradually. A fast one lowers it at once.
		c.scanCost, c.usualScanCost = s.cost, min(s.cost, (3*c.usualScanCost+s.cost)/4)
		return &seen
	case !seen.Healthy() && !c.Unhealthy() && !s.reported:
		s.urgent = true
		if whole := time.Duration(float64(s.cost) / scan.Progress()); whole-s.cost > countsWait {
			s.reported, c.scanCost = true, max(c.scanCost, whole)
			return &seen
		}
	case c.Rules() != nil && c.Rules().Fingerprint != s.rules:
		s.urgent = true
	}
	return nil
}
