// Package scheduler decides what the detector does next for one queue, and when.
// It does no I/O and reads no clock: every time is passed in.
package scheduler

import (
	"time"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

const (
	// Sweeps rest this many times as long as they work, which keeps them within
	// 5% of a database core. burst is how long they may work before the first rest.
	restFactor = 21
	burst      = 300 * time.Millisecond
	// maxRest bounds the wait after any one probe.
	maxRest = 10 * time.Second
	// urgentInterval is the longest time between sweeps while something is wrong.
	urgentInterval = time.Second
	// A probe that raises an error writes to the server's log, so the time between
	// such sweeps doubles until it is this many times the usual one.
	maxErrorBackoff = 10

	// Probes for notices compete with the inserts, so they rest too, within these limits.
	noticeRestFactor             = 50
	minNoticeRest, maxNoticeRest = 20 * time.Millisecond, 100 * time.Millisecond
	// followUpMargin gives an insert at the very end of the throttle's period time to commit.
	followUpMargin = 10 * time.Millisecond
)

// Task is a kind of work on a queue.
type Task int

// The tasks, in the order in which they run when several are due.
const (
	// Notices answers the notices that wait in the queue's inbox.
	Notices Task = iota
	// FollowUp probes for jobs that were inserted while the trigger was throttled.
	FollowUp
	// Observe takes the real worker's polls, and chooses the job to try the next ones on.
	Observe
	// Sweep takes the scan of all pending jobs one step further.
	Sweep
)

// Settings are the periods that a scheduler works with.
type Settings struct {
	Interval     time.Duration // between sweeps
	ProbeTimeout time.Duration
	Throttle     time.Duration // how long the trigger stays silent after a notice
}

// Work is what is waiting to be done.
type Work struct {
	Notices  bool // the inbox is not empty
	Scanning bool // a scan has begun and is not finished
	Urgent   bool // an alert waits for the scan, so it should not rest
	// ObserveAt is when the real worker should next be observed; zero if it need not be.
	ObserveAt time.Time
}

// Outlook is how things stand after a verdict.
type Outlook struct {
	Unhealthy bool // the verdict was not healthy, or an incident is still open
	TimedOut  bool // the probe kept the server busy until a time limit ran out
	Raised    bool // the probe made the server log an error
	// RecoveredAt is when an open incident ends if the queue is still healthy; zero if none is ending.
	RecoveredAt time.Time
	// Deadlines are other times at which a fresh verdict is needed. Zero times are ignored.
	Deadlines []time.Time
}

// Scheduler plans the work on one queue. The first sweep is due at once.
type Scheduler struct {
	settings Settings

	sweepAt time.Time
	// restedAt is when the sweeps will have rested enough for all their work so far.
	restedAt time.Time
	// pausedUntil holds off sweeps after a probe that timed out.
	pausedUntil  time.Time
	recoveredAt  time.Time
	errorBackoff int // a multiple of the interval; 0 unless probes raise errors

	noticesAt time.Time

	// A transaction that inserts while the trigger is throttled sends no notice and
	// may commit at any later time. So follow-ups come after each notice, further and
	// further apart, until sweeps are as frequent.
	followUpAt       time.Time // zero if none is planned
	followUpWait     time.Duration
	followUpRestedAt time.Time
	// followFrom is the key of the job that the next follow-up starts from.
	followFrom, lastNoticed []string
}

// New returns a scheduler.
func New(settings Settings) *Scheduler { return &Scheduler{settings: settings} }

// Next returns the next task and when it is due, which is now at the earliest.
func (s *Scheduler) Next(now time.Time, work Work) (Task, time.Time) {
	task, at := Sweep, timeutil.Later(now, s.stepAt(now, work))
	if due := timeutil.Later(now, work.ObserveAt); !work.ObserveAt.IsZero() && !due.After(at) {
		task, at = Observe, due
	}
	if due := timeutil.Later(now, s.followUpAt); !s.followUpAt.IsZero() && !due.After(at) {
		task, at = FollowUp, due
	}
	if due := timeutil.Later(now, s.noticesAt); work.Notices && !due.After(at) {
		task, at = Notices, due
	}
	return task, at
}

func (s *Scheduler) stepAt(now time.Time, work Work) time.Time {
	at := s.pausedUntil
	if !work.Scanning {
		at = timeutil.Later(at, s.sweepAt)
	}
	if !s.hurried(now, work) {
		at = timeutil.Later(at, s.restedAt.Add(-restFactor*burst))
	}
	return at
}

// hurried reports whether the scan runs without rests, because an alert or the end of an incident waits for it.
func (s *Scheduler) hurried(now time.Time, work Work) bool {
	return work.Urgent || !s.recoveredAt.IsZero() && !now.Before(s.recoveredAt)
}

// Swept takes the database time of a sweep's step, and the work that was waiting when it began.
func (s *Scheduler) Swept(now time.Time, cost time.Duration, work Work) {
	if s.hurried(now, work) {
		return
	}
	s.restedAt = timeutil.Later(s.restedAt, now.Add(-cost)).Add(restFactor * cost)
	s.restedAt = earlier(s.restedAt, now.Add(restFactor*burst+maxRest))
}

// SweepBy brings the next sweep forward to the given time.
func (s *Scheduler) SweepBy(at time.Time) { s.sweepAt = earlier(s.sweepAt, at) }

// PlanSweep plans the sweep that follows a verdict.
func (s *Scheduler) PlanSweep(now time.Time, outlook Outlook) {
	interval := s.settings.Interval
	if outlook.Unhealthy {
		interval = min(interval, urgentInterval)
	}
	if outlook.Raised {
		s.errorBackoff = min(max(2*s.errorBackoff, 1), maxErrorBackoff)
		interval *= time.Duration(s.errorBackoff)
	} else {
		s.errorBackoff = 0
	}
	if outlook.TimedOut {
		s.pausedUntil = now.Add(min(maxRest, 3*s.settings.ProbeTimeout))
	}

	s.sweepAt, s.recoveredAt = now.Add(interval), outlook.RecoveredAt
	if interval <= urgentInterval {
		// Queues that wake together cost less than queues that wake one by one.
		s.sweepAt = now.Add(timeutil.UntilTick(now, interval))
	}
	for _, deadline := range append(outlook.Deadlines, outlook.RecoveredAt) {
		if deadline.After(now) {
			s.SweepBy(deadline)
		}
	}
}

// Inserted plans the follow-ups for an insert notice whose probe began at start.
// first is the key of the first job that it named, if any. scanned says that the
// probe covered every pending job, which makes an earlier follow-up needless.
func (s *Scheduler) Inserted(start time.Time, first []string, scanned bool) {
	s.followUpWait, s.lastNoticed = s.settings.Throttle+followUpMargin, first
	soonest := timeutil.Later(start.Add(s.followUpWait), s.followUpRestedAt)
	if scanned || s.followUpAt.IsZero() {
		s.followUpAt, s.followFrom = soonest, first
	}
	s.followUpAt = earlier(s.followUpAt, soonest)
}

// Answered takes the database time that was spent on notices. small says that
// the next notice will lead to a scan of every pending job.
func (s *Scheduler) Answered(now time.Time, cost time.Duration, small bool) {
	s.noticesAt = now.Add(min(max(noticeRestFactor*cost, minNoticeRest), maxNoticeRest))
	if small && !s.followUpAt.IsZero() {
		// If another notice comes, its scan does the follow-up's job.
		s.followUpAt = timeutil.Later(s.followUpAt, s.noticesAt.Add(followUpMargin))
	}
}

// FollowFrom returns the key of the job that a follow-up starts from; nil if none is known.
func (s *Scheduler) FollowFrom() []string { return s.followFrom }

// FollowedUp takes the database time of a follow-up and plans the next. Unless
// it scanned every pending job, a sweep follows soon for any that it missed.
func (s *Scheduler) FollowedUp(now time.Time, cost time.Duration, scanned bool) {
	if !scanned {
		s.SweepBy(now.Add(urgentInterval))
	}
	s.followUpRestedAt = now.Add(min(noticeRestFactor*cost, urgentInterval))
	s.followUpWait, s.followFrom = 3*s.followUpWait, s.lastNoticed
	s.followUpAt = timeutil.Later(now.Add(s.followUpWait), s.followUpRestedAt)
	if s.followUpWait >= s.settings.Interval {
		s.followUpAt = time.Time{}
	}
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
