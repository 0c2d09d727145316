package checker

import (
	"context"
	"hash/maphash"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/incident"
	"github.com/blindspot-pg/blindspot/detector/internal/recorder"
	"github.com/blindspot-pg/blindspot/event"
)

// causeLasts is how long a cause is reused while the fault and the rules stay the same.
const causeLasts = 30 * time.Second

// explanation is a cause and what it was worked out for.
type explanation struct {
	cause   *event.Cause
	of      Observation
	changes int // how many recent changes there were
}

// Judge turns a confirmed observation into a verdict.
func (c *Checker) Judge(ctx context.Context, seen Observation, history recorder.History) incident.Verdict {
	state := c.state(ctx, seen, history.Changes)
	var faultRemains bool
	if seen.Failure == nil && !seen.Result.Uncounted {
		c.follow(ctx, seen.Result)
		state.OldestWaitSeconds = new(int64(c.worker.OldestWait(time.Now()).Seconds()))
	}
	switch {
	case seen.Healthy() && c.judgeSession(ctx, seen, &state, history.Changes):
		// The worker could not have taken a job, so a stall would be the same fault.
		c.stalled = false
		c.progress.Reset()
	case seen.Failure != nil && c.stalled:
		// An outage is not the worker's progress, so a stall lasts through one.
	case !seen.Healthy():
		c.stalled, c.worker.finding = false, nil
		c.progress.Reset()
		if fault := seen.Result.Fault; fault != nil {
			c.hiddenKeys, c.onOtherRow = seen.Result.HiddenKeys, fault.OnOtherRow
		}
	default:
		c.stalled = c.isStalled(ctx, seen)
		if c.stalled {
			state.State, state.Cause = event.Stalled, c.stallCause(ctx, seen.Result.Rules, history.Changes)
		} else if state.State == event.Idle && state.Canary == event.Unproven && history.Blame != nil && !c.onOtherRow {
			state.Canary, faultRemains = c.judgeEmptiedQueue(ctx, history)
		}
	}
	return incident.Verdict{State: state, Rules: history.Digest, FaultRemains: faultRemains}
}

// state says what one observation shows, without regard to earlier ones.
func (c *Checker) state(ctx context.Context, seen Observation, recent []cause.Change) event.State {
	state := c.blank(seen)
	if seen.Failure != nil {
		state.Cause = new(seen.Failure.Cause)
		if state.Cause.Code == event.WatcherFiltered {
			state.Cause = cause.WatcherFiltered(*state.Cause, c.Rules(), recent)
		}
		return state
	}

	result := seen.Result
	state.State, state.Canary, state.Untested = result.Status(), result.Canary(), result.Untested
	if !result.Uncounted {
		state.Pending, state.Hidden, state.Complete = new(result.Pending), new(result.Hidden), result.Complete
	}
	if result.Fault != nil {
		last := c.explained
		if !seen.like(last.of) || seen.At.Sub(last.of.At) > causeLasts || last.changes != len(recent) {
			c.explained = explanation{cause.Explain(ctx, c.prober, c.queue, result, recent), seen.withoutKeys(), len(recent)}
		}
		state.Cause = c.explained.cause
	}
	return state
}

// StallCheckAt returns when a verdict is next needed to tell whether the queue is stalled; zero if never.
func (c *Checker) StallCheckAt() time.Time { return c.progress.Due() }

var keySeed = maphash.MakeSeed()

func (c *Checker) isStalled(ctx context.Context, seen Observation) bool {
	if c.queue.StalledAfter == 0 {
		return false
	}
	jobs := make([]uint64, len(seen.Result.Keys))
	for i, key := range seen.Result.Keys {
		jobs[i] = maphash.String(keySeed, key.Joined())
	}
	now := time.Now()
	c.progress.See(now, jobs, int64(len(jobs)) < seen.Result.Pending)
	c.lookForWorker(ctx, now)
	if due := c.progress.Due(); !due.IsZero() && !now.Before(due) {
		// If this fails, the next verdict tries again.
		if activity, err := c.prober.Activity(ctx, seen.Result); err == nil {
			c.progress.Learn(now, activity.Held || activity.Taken || activity.Paused)
		}
	}
	return c.progress.Stalled()
}
