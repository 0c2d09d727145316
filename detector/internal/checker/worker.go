package checker

import (
	"context"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/observer"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
)

// This file turns what is known of the real worker into a verdict.

// While a worker is busy, its pool may close every connection and open one only for a
// few seconds every minute or two.
const (
	// connectedEvery is the longest time between two looks for the worker's sessions while jobs wait.
	connectedEvery = 5 * time.Second
	// busyPatience is how long a worker that has a running job may have no session.
	busyPatience = 5 * time.Minute
)

// causes is what is remembered for wording a cause.
type causes struct {
	// resumed is the last leader's cause.
	resumed *event.Cause
	// rules are those of other roles, by role and table, as read at rulesAt.
	rules   map[[2]string]*rules.Rules
	rulesAt time.Time
	// connectedAt is when a session that may be the worker's was last seen, and lookedAt when one was last looked for.
	connectedAt, lookedAt time.Time
	// running is whether a job was running at runningAt.
	running   bool
	runningAt time.Time
}

// rulesFor returns the rules as they apply to a session, or nil if they cannot be read.
func (c *Checker) rulesFor(ctx context.Context, session observer.Session) *rules.Rules {
	switch own := c.Rules(); {
	case session.Acting == own.Acting.Raw && session.Table == own.Table.Name:
		return own
	case len(own.Views()) > 0:
		return nil // the table's rules apply to the view's owner
	}
	known, key := &c.worker.causes, [2]string{session.Acting, session.Table}
	if time.Since(known.rulesAt) > causeLasts || known.rulesAt.Before(c.worker.rulesAt) {
		known.rules, known.rulesAt = map[[2]string]*rules.Rules{}, time.Now()
	}
	if known.rules[key] == nil {
		if r, err := c.prober.RulesFor(ctx, session.Acting, session.Table); err == nil && r.Base() != nil {
			known.rules[key] = r
		}
	}
	return known.rules[key]
}

// judgeSession changes a healthy state if the real worker cannot obtain what the configured one can.
func (c *Checker) judgeSession(ctx context.Context, seen Observation, state *event.State, recent []cause.Change) (differs bool) {
	w, now := &c.worker, time.Now()
	if seen.Miss != nil {
		now = seen.At
		// With recover_after, the incident ends canaryMemory after the last miss.
		w.CanaryFailed(sessionOf(*seen.Miss), now.Add(max(canaryMemory-c.cfg.RecoverAfter, 0)))
	}
	finding := w.Finding(now)
	if finding != nil && finding.Status == event.Blind && w.finding == nil && seen.Miss == nil {
		// Polls skip the jobs that a busy worker holds.
		locked, err := c.prober.Locked(ctx, splitKeys(w.Keys()))
		if locked {
			w.Taken(now)
		}
		if locked || err != nil {
			finding = nil
		}
	}
	if w.finding = finding; finding == nil {
		return false
	}
	w.Report(finding)

	state.State, state.FoundBy, state.Canary, state.Hidden = finding.Status, event.ByWorker, event.Failed, state.Pending
	if finding.Status == event.Partial {
		// Polls are tried on one job at a time.
		state.Hidden, state.Complete = new(min(seen.Result.Pending, 1)), false
	}
	state.Cause = w.causes.resumed
	if !finding.Resumed {
		state.Cause = cause.RealSession(seen.Result.Rules, c.rulesFor(ctx, finding.Session), c.queue, *finding, recent...)
	}
	return true
}

// lookForWorker notes whether the worker is connected, once jobs have waited for a while.
func (c *Checker) lookForWorker(ctx context.Context, now time.Time) {
	known, every := &c.worker.causes, min(connectedEvery, c.queue.StalledAfter/10)
	if now.Sub(known.lookedAt) < every || c.progress.Quiet(now) < every {
		return
	}
	known.lookedAt = now
	// Not knowing is no reason to call the worker dead.
	if connected, err := c.prober.Connected(ctx); connected || err != nil {
		known.connectedAt = now
	}
}

// stallCause says what has been seen of the worker in the last half of stalled_after.
func (c *Checker) stallCause(ctx context.Context, r *rules.Rules, recent []cause.Change) *event.Cause {
	after, now := c.queue.StalledAfter, time.Now()
	since := now.Add(-max(after/2, connectedEvery))
	known := &c.worker.causes
	seen := cause.Activity{Pollers: c.worker.Pollers(since), Connected: !known.connectedAt.Before(since)}
	if len(seen.Pollers) == 0 && !seen.Connected && min(c.progress.Quiet(now), now.Sub(known.connectedAt)) < busyPatience {
		if now.Sub(known.runningAt) >= connectedEvery {
			known.running, known.runningAt = c.prober.Running(ctx), now
		}
		seen.Running = known.running
	}
	return cause.Stall(r, after, seen, recent...)
}
