package detector

import (
	"context"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/sql"
)

const (
	// missEvery bounds the looks that a flood of misses can cause.
	missEvery = 500 * time.Millisecond
	// missTravel allows for a miss that was on its way when trouble ended.
	missTravel = 100 * time.Millisecond
)

// hearMiss answers a worker's canary that withheld its row. That is news only
// if the configured session was healthy when it happened.
func (s *shift) hearMiss(ctx context.Context, miss sql.Notice, at time.Time) {
	if at.Before(s.troubleUntil.Add(missTravel)) || time.Since(s.missHeardAt) < missEvery {
		return
	}
	s.missHeardAt = time.Now()

	seen := s.look(ctx)
	if seen.healthy() && !s.tracker.SessionDiffers() && timeutil.Sleep(ctx, s.cfg.Settle) {
		seen = s.look(ctx)
	}
	if !seen.healthy() {
		s.conclude(ctx, seen, event.BySweep)
		return
	}
	if stamp, err := sql.Stamp(ctx, s.probe.Watcher(), s.queue.Name); err != nil || stamp != miss.Stamp {
		return // it met rules that are no longer there; if it is still blind it will say so again
	}

	seen.at = at
	changes := s.noteRules(seen)
	state := s.verdict(ctx, seen, event.ByWorker, nil)
	state.State, state.Hidden, state.Canary = event.Blind, state.Pending, event.Failed
	state.Cause = cause.SessionDiffers(seen.Rules, s.queue, miss.Role, miss.Application)
	state.Cause.Changes = cause.Published(s.memo.Recent)
	s.publish(state, changes)
	s.planSweep(time.Now(), min(s.cfg.Interval, urgentInterval))
}
