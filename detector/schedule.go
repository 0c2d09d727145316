package detector

import (
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/sql"
)

const (
	// Sweeps rest this many times as long as they work, which keeps them within
	// 5% of a core. burst is the work that a rested queue may do without a pause.
	restFactor = 21
	burst      = 300 * time.Millisecond
	// urgentInterval is the longest between sweeps while something is wrong.
	urgentInterval = time.Second
	// maxRest bounds the wait after any one look.
	maxRest = 10 * time.Second
	// Under a stream of notices the looks rest too, for they compete with the
	// inserts; but a notice never waits longer than maxMailWait.
	noticeRestFactor         = 50
	minMailWait, maxMailWait = 20 * time.Millisecond, 100 * time.Millisecond
	// firstFollowUp is just after the gate has opened again.
	firstFollowUp = sql.Throttle + 10*time.Millisecond
)

// schedule says when a queue is next looked at.
type schedule struct {
	sweepAt time.Time
	// paidAt is when the sweeps' work so far will have been rested off.
	paidAt time.Time
	// hurry lets the pass under way go without rests.
	hurry bool
	// restUntil holds off all looks after one that failed slowly.
	restUntil time.Time
	mailAt    time.Time

	// After a notice the gate holds back others for a while, and the
	// transactions that it silenced may commit at any later time. So looks
	// follow at growing distances, until the sweeps are as frequent.
	followUpAt   time.Time
	followUpWait time.Duration
	followUpRest time.Time
	// followFrom is the noticed job that the next one starts from.
	followFrom, lastNoticed probe.Key
}

// charge accounts for a step of a sweep.
func (s *schedule) charge(now time.Time, cost time.Duration) {
	if !s.hurry {
		s.paidAt = later(s.paidAt, now.Add(-cost)).Add(restFactor * cost)
		s.paidAt = earlier(s.paidAt, now.Add(restFactor*burst+maxRest))
	}
}

// stepAt returns when a sweep may take its next step.
func (s *schedule) stepAt(underWay bool) time.Time {
	at := s.restUntil
	if !underWay {
		at = later(at, s.sweepAt)
	}
	if !s.hurry {
		at = later(at, s.paidAt.Add(-restFactor*burst))
	}
	return at
}

// planSweep sets the next sweep for the next multiple of interval, so that
// queues wake together, or for an earlier deadline.
func (s *schedule) planSweep(now time.Time, interval time.Duration, deadlines ...time.Time) {
	s.sweepAt = now.Add(interval)
	if interval <= urgentInterval {
		s.sweepAt = now.Add(timeutil.UntilTick(now, interval))
	}
	for _, deadline := range deadlines {
		if deadline.After(now) {
			s.sweepAt = earlier(s.sweepAt, deadline)
		}
	}
}

// answered plans the wait after mail whose looks had the given cost.
func (s *schedule) answered(now time.Time, cost time.Duration, covered bool) {
	s.mailAt = now.Add(min(max(noticeRestFactor*cost, minMailWait), maxMailWait))
	if covered && !s.followUpAt.IsZero() {
		// The next notice's look will do as well, if one comes.
		s.followUpAt = later(s.followUpAt, s.mailAt.Add(firstFollowUp-sql.Throttle))
	}
}

// noticed plans the looks that follow a notice. covered says that the whole
// table has just been looked at, which settles any follow-up that was due.
func (s *schedule) noticed(now time.Time, first probe.Key, covered bool) {
	soonest := later(now.Add(firstFollowUp), s.followUpRest)
	if covered || s.followUpAt.IsZero() {
		s.followUpAt, s.followFrom = soonest, first
	}
	s.followUpAt, s.followUpWait, s.lastNoticed = earlier(s.followUpAt, soonest), firstFollowUp, first
}

// followedUp plans the next follow-up after one that had the given cost.
func (s *schedule) followedUp(now time.Time, cost, interval time.Duration) {
	s.followUpRest = now.Add(min(noticeRestFactor*cost, urgentInterval))
	s.followUpWait, s.followFrom = 3*s.followUpWait, s.lastNoticed
	s.followUpAt = later(now.Add(s.followUpWait), s.followUpRest)
	if s.followUpWait >= interval {
		s.followUpAt = time.Time{}
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// earlier takes a zero b to mean never.
func earlier(a, b time.Time) time.Time {
	if b.IsZero() || a.Before(b) {
		return a
	}
	return b
}
