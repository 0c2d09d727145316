package detector

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

const (
	// cheapPass is the most that a pass may cost to be used where a few keys would
	// do, and quickPass the most for an alert to wait for one.
	cheapPass = 4 * time.Millisecond
	quickPass = 200 * time.Millisecond
	// busyPatience is how long a migration's lock may last before it is worth a word.
	busyPatience = 3 * time.Second
	busyRetry    = 100 * time.Millisecond
	// A failure at this many looks in a row counts, even if no two are alike.
	maxLooks = 5
	// causeLasts is how long a cause is reused while the fault and the rules stay the same.
	causeLasts = 30 * time.Second
)

// sighting is the outcome of a look or a pass.
type sighting struct {
	probe.Result
	failure *probe.Error // set when there is no result
	at      time.Time
}

func sight(result probe.Result, err error) sighting {
	s := sighting{Result: result, at: time.Now()}
	if err != nil {
		var ok bool
		if s.failure, ok = errors.AsType[*probe.Error](err); !ok {
			s.failure = &probe.Error{Cause: event.Cause{Code: event.QueryFailed, Summary: "The look failed: " + err.Error() + "."}}
		}
		s.Result = probe.Result{}
	}
	return s
}

func (s sighting) healthy() bool { return s.failure == nil && s.Fault == nil }

// like reports whether two unhealthy sightings show the same trouble.
func (s sighting) like(other sighting) bool {
	if s.failure != nil || other.failure != nil {
		return s.failure != nil && other.failure != nil
	}
	return s.Fault != nil && other.Fault != nil && s.Rules.Fingerprint == other.Rules.Fingerprint &&
		s.Fault.Kind == other.Fault.Kind && s.Fault.Command == other.Fault.Command
}

// examiner turns looks at one queue into confirmed, explained verdicts.
type examiner struct {
	cfg   *config.Config
	queue config.Queue
	probe *probe.Prober

	passCost time.Duration // of the last whole pass
	// troubleUntil is the last time at which the queue may have been unhealthy.
	troubleUntil time.Time

	explained      sighting
	explanation    *event.Cause
	explainedAfter int // this many recent changes
}

func newExaminers(connections *probe.Connections, cfg *config.Config) ([]*examiner, error) {
	if len(cfg.Queues) == 0 {
		return nil, errors.New("the configuration lists no queues; `blindspot init URL` finds them and writes one")
	}
	examiners := make([]*examiner, len(cfg.Queues))
	for i, queue := range cfg.Queues {
		p, err := probe.New(connections, queue, cfg.ProbeTimeout)
		if err != nil {
			return nil, err
		}
		examiners[i] = &examiner{cfg: cfg, queue: queue, probe: p}
	}
	return examiners, nil
}

// look is a whole pass where that is quick, and otherwise a sample.
func (e *examiner) look(ctx context.Context) sighting {
	if e.passCost > quickPass {
		return sight(e.probe.Sample(ctx))
	}
	cost := e.probe.Stopwatch()
	result, err := e.probe.ScanAll(ctx, func(pass *probe.Scan) bool { return cost() <= e.cfg.ProbeTimeout || pass.Result.Rules == nil })
	if took := cost(); err == nil && took > e.cfg.ProbeTimeout {
		e.passCost = took // the queue has grown
	}
	return sight(result, err)
}

// confirm returns a healthy sighting as it is. After any other it looks again,
// settle later, until two looks agree or one is healthy.
func (e *examiner) confirm(ctx context.Context, first sighting) sighting {
	if first.healthy() {
		return first
	}
	defer func() { e.troubleUntil = time.Now() }()
	began, faults := first.at, 0
	if first.Fault != nil && !first.Complete && e.passCost <= min(quickPass, e.cfg.Settle+quickPass/10) {
		// There may be time for whole counts while the fault settles.
		settling := func(*probe.Scan) bool { return time.Since(first.at) < e.cfg.Settle }
		if whole := sight(e.probe.ScanAll(ctx, settling)); whole.Complete && whole.like(first) {
			whole.HiddenKeys, whole.at = first.HiddenKeys, first.at
			first = whole
		}
	}
	for looks := 2; ; looks++ {
		busy := first.failure != nil && first.failure.Busy
		wait := e.cfg.Settle - time.Since(first.at)
		if busy {
			wait = busyRetry
		}
		if !timeutil.Sleep(ctx, wait) {
			return sight(probe.Result{}, ctx.Err())
		}

		second, agrees := e.lookAgain(ctx, first)
		if faults++; second.Fault == nil || first.Fault == nil {
			faults = 0
		}
		switch {
		case second.healthy():
			return second
		case second.failure != nil && second.failure.Busy && time.Since(began) < min(busyPatience, e.cfg.UnknownAfter):
			looks--
		case agrees || faults+1 >= maxLooks || looks >= maxLooks && second.failure != nil:
			second.at = first.at
			if second.failure != nil {
				second.at = began
			}
			return second
		}
		first = second
	}
}

// lookAgain makes the fresh look after an unhealthy one.
func (e *examiner) lookAgain(ctx context.Context, first sighting) (second sighting, agrees bool) {
	byRows := len(first.HiddenKeys) > 0 && !first.Fault.OnCanaryRow
	if e.passCost > cheapPass && byRows {
		// Jobs that have gone, to another consumer perhaps, prove nothing either way.
		if second, agrees = e.lookUpAgain(ctx, first); !second.healthy() || second.Pending > 0 {
			return second, agrees
		}
	}
	if second = e.look(ctx); !second.like(first) || !byRows || second.Status() == event.Blind && first.Status() == event.Blind {
		if second.healthy() && !second.Complete && first.Fault != nil && first.Fault.OnCanaryRow {
			second = sight(e.probe.ScanAll(ctx, nil)) // a sample does not try the canary row
		}
		return second, second.like(first)
	}
	// The two sessions' clocks differ, so a job can expire between them. One
	// that is really hidden is hidden twice.
	if slices.ContainsFunc(first.HiddenKeys, func(key probe.Key) bool { return key.Among(second.HiddenKeys) }) {
		return second, true
	}
	return second, sight(e.probe.LookUp(ctx, first.HiddenKeys)).like(first)
}

// lookUpAgain confirms hidden jobs without covering the table again.
func (e *examiner) lookUpAgain(ctx context.Context, first sighting) (sighting, bool) {
	second := sight(e.probe.LookUp(ctx, first.HiddenKeys))
	if !second.like(first) {
		return second, false
	}
	obtainable := first.Pending - first.Hidden
	if !first.Complete {
		// Whether this is blind or partial depends on the jobs around them.
		if others := sight(e.probe.Sample(ctx)); others.failure == nil {
			first.Hidden, obtainable = max(first.Hidden, others.Hidden), max(obtainable, others.Pending-others.Hidden)
		}
		first.Pending = first.Hidden + obtainable
	}
	return first, true
}

// verdict words a confirmed sighting.
func (e *examiner) verdict(ctx context.Context, s sighting, foundBy event.Finder, recent []cause.Change) event.State {
	state := event.State{
		Queue: e.queue.Name, Table: e.queue.Table, Role: e.probe.Role(),
		State: event.Unknown, Since: s.at, FoundBy: foundBy, Canary: event.Unproven,
	}
	if known := e.probe.LastRules(); known != nil {
		state.Table = known.Table.Name
	}
	if s.failure != nil {
		why := s.failure.Cause
		if why.Code == event.WatcherFiltered {
			why.Changes = cause.Published(recent)
		}
		state.Cause = &why
		return state
	}

	state.State, state.Canary, state.Untested = s.Status(), s.Canary(), s.Untested
	state.Pending, state.Hidden, state.Complete = new(s.Pending), new(s.Hidden), s.Complete
	if s.Fault != nil {
		if !s.like(e.explained) || s.at.Sub(e.explained.at) > causeLasts || e.explainedAfter != len(recent) {
			e.explanation = cause.Explain(ctx, e.probe, e.queue, s.Result, recent)
			e.explained, e.explainedAfter = s.brief(), len(recent)
		}
		state.Cause = e.explanation
	}
	return state
}

// brief returns the sighting without its list of pending jobs, to be kept.
func (s sighting) brief() sighting {
	s.Keys = nil
	return s
}
