package detector

import (
	"context"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/outbox"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// countsWait is the longest that an alert waits for the rest of a pass that has found a fault.
const countsWait = time.Second

// shift is the looking that is done while this copy leads a queue.
type shift struct {
	*watch
	*record
	schedule

	pass        *probe.Scan // under way
	passBy      event.Finder
	passWork    time.Duration
	passRaised  bool // its fault has been reported ahead of its end
	typicalCost time.Duration
	// trouble is the last confirmed sighting, if that was not healthy.
	trouble     *sighting
	missHeardAt time.Time
}

func newShift(w *watch, j *outbox.Outbox, term *outbox.Term) *shift {
	return &shift{watch: w, record: openRecord(w, j, term), schedule: schedule{hurry: true}}
}

func (s *shift) run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-s.term.Done():
			cancel()
		case <-ctx.Done():
		}
	}()

	s.inbox.take() // the first sweep covers it
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.inbox.arrived:
			if timeutil.Sleep(ctx, time.Until(s.mailAt)) {
				s.open(ctx, s.inbox.take())
			}
		case <-timer.C:
		}

		if !s.followUpAt.IsZero() && !time.Now().Before(s.followUpAt) {
			s.followUp(ctx)
		}
		if !time.Now().Before(s.stepAt(s.pass != nil)) {
			s.step(ctx, event.BySweep)
		}
		timer.Reset(time.Until(earlier(s.stepAt(s.pass != nil), s.followUpAt)))
	}
}

// cheap reports whether a whole pass costs little more than looking up a few keys.
func (s *shift) cheap() bool { return s.pass == nil && s.typicalCost < cheapPass }

func (s *shift) open(ctx context.Context, m mail) {
	if m.sweep {
		s.sweepAt = time.Time{}
	}
	cost := s.probe.Stopwatch()
	// While something is wrong the sweeps are frequent, and more looks would add nothing.
	if m.inserted && s.trouble == nil {
		s.compare(ctx, m)
	}
	if m.miss != nil && s.trouble == nil {
		s.hearMiss(ctx, *m.miss, m.missedAt)
	}
	if m.inserted || m.miss != nil {
		s.answered(time.Now(), cost(), s.cheap())
	}
}

// compare answers a notice of inserted jobs.
func (s *shift) compare(ctx context.Context, m mail) {
	start, cheap := time.Now(), s.cheap()
	var first probe.Key
	switch {
	case cheap:
		s.step(ctx, event.ByNotice)
	case len(m.keys) > 0 && slices.Equal(m.columns, s.probe.KeyColumns()):
		first = m.keys[0]
		// A key that no longer fits its column is for the follow-up to get past.
		if seen := sight(s.probe.LookUp(ctx, m.keys)); seen.Fault != nil {
			s.conclude(ctx, seen, event.ByNotice)
		}
	}
	s.noticed(start, first, cheap)
}

// followUp looks for jobs whose notices the gate held back.
func (s *shift) followUp(ctx context.Context) {
	start, cost := time.Now(), s.probe.Stopwatch()
	switch {
	case s.trouble != nil:
	case s.cheap():
		s.step(ctx, event.ByNotice)
	default:
		if seen := sight(s.probe.Newest(ctx, s.followFrom)); seen.Fault != nil {
			s.conclude(ctx, seen, event.ByNotice)
		}
		s.sweepAt = earlier(s.sweepAt, start.Add(urgentInterval))
	}
	s.followedUp(time.Now(), cost(), s.cfg.Interval)
}

// step takes a sweep one look further.
func (s *shift) step(ctx context.Context, foundBy event.Finder) {
	start, stopwatch := time.Now(), s.probe.Stopwatch()
	if s.pass == nil {
		// After a notice the queue is known not to be quiet.
		if foundBy == event.BySweep {
			if result, same := s.probe.StillEmpty(ctx); same {
				s.charge(time.Now(), stopwatch())
				s.conclude(ctx, sight(result, nil), foundBy)
				return
			}
		}
		s.pass, s.passBy, s.passWork, s.passRaised = s.probe.NewScan(), foundBy, 0, false
	}
	pass := s.pass
	err := pass.Step(ctx)
	cost := stopwatch()
	s.passWork += cost
	if foundBy == event.BySweep && err == nil {
		s.charge(time.Now(), cost)
	}

	switch {
	case err != nil:
		s.pass = nil
		s.conclude(ctx, sight(probe.Result{}, err), foundBy)
	case pass.Result.Complete:
		s.pass, s.hurry, s.passCost = nil, false, s.passWork
		// One slow pass is noise, and one fast pass is proof.
		s.typicalCost = min(s.passWork, (3*s.typicalCost+s.passWork)/4)
		s.conclude(ctx, sight(pass.Result, nil), s.passBy)
	case pass.Result.Fault != nil && s.trouble == nil && !s.passRaised:
		// Whole counts are worth a short wait, and no more.
		s.hurry = true
		if whole := time.Duration(float64(s.passWork) / pass.Progress()); whole-s.passWork > countsWait {
			s.passRaised, s.passCost = true, max(s.passCost, whole)
			s.conclude(ctx, sight(pass.Result, nil), s.passBy)
		}
	default:
		// A change of the rules, or the end of an incident, is worth a pass at full speed.
		s.hurry = s.hurry || s.rulesChanged() || s.tracker.Recovering() && !start.Before(s.tracker.Due())
	}
}

// conclude confirms a sighting, records what follows from it, and plans the next sweep.
func (s *shift) conclude(ctx context.Context, seen sighting, foundBy event.Finder) {
	if s.trouble == nil || !seen.like(*s.trouble) {
		seen = s.confirm(ctx, seen)
	}
	if ctx.Err() != nil {
		return // the look was cut short, which says nothing of the queue
	}
	if s.trouble != nil {
		s.troubleUntil = time.Now()
	}

	switch {
	case seen.healthy() && !seen.Complete:
		// Some jobs being fine, or gone, says nothing of the rest.
		s.sweepAt = time.Time{}
		return
	case seen.healthy():
		s.trouble = nil
		s.note(ctx, seen, foundBy)
	default:
		s.trouble = new(seen.brief())
		s.note(ctx, seen, foundBy)
		if seen.failure == nil && !seen.Complete {
			s.hurry, s.sweepAt = true, time.Time{}
			if !s.passRaised {
				s.pass = nil // it may have gone past the hidden jobs
			}
			return
		}
	}

	now, interval := time.Now(), s.cfg.Interval
	if seen.failure != nil && seen.failure.Slow {
		s.restUntil = now.Add(min(maxRest, 3*s.cfg.ProbeTimeout))
	}
	if s.trouble != nil || s.tracker.Open() {
		interval = min(interval, urgentInterval)
	}
	s.planSweep(now, interval, s.tracker.Due(), s.progress.Due())
}
