// Package incident turns a queue's confirmed verdicts into state events: it
// opens, updates and ends incidents. It is pure; time is passed in.
package incident

import (
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

const (
	// swapEvery is the least time between two swaps of working and idle.
	swapEvery = 10 * time.Second
	// New counts of an open incident go out after a wait that doubles from the first to the last.
	firstUpdate, lastUpdate = time.Second, 5 * time.Minute
	// A worker that takes its few visible jobs at once seems blind between them, so
	// partial turns into blind only after this long.
	partialLingers = 5 * time.Second
)

// Settings are a tracker's rules.
type Settings struct {
	RecoverAfter time.Duration
	UnknownAfter time.Duration
	// NewID names an incident that opens at the given time.
	NewID func(time.Time) string
}

// Verdict is the outcome of a confirmed probe.
type Verdict struct {
	// State has no Seq, Previous or incident, and its Since is the time of the probe.
	State event.State
	// Rules identifies the rules that decide which rows pass for the worker.
	Rules string
	// FaultRemains says that, although the queue is empty, its next job would be hidden as the last ones were.
	FaultRemains bool
}

// Blame is a fault that only a job can show. It is kept for when the queue is empty.
type Blame struct {
	Rules string       `json:"rules"`
	Cause *event.Cause `json:"cause"`
}

// Memory is what a tracker needs after a restart, beyond the last event.
type Memory struct {
	// Blame belongs to the open incident.
	Blame *Blame `json:"blame,omitempty"`
	// Gap waits for the next event.
	Gap *event.Gap `json:"gap,omitempty"`
}

// Tracker follows one queue.
type Tracker struct {
	Memory

	settings Settings
	last     event.State // as last published; its State is empty before that
	current  event.State // as last judged
	gapFrom  time.Time
	started  bool
	rules    string // at the last event

	healthySince time.Time
	unknownSince time.Time
	partialAt    time.Time
	swappedAt    time.Time
	updateAt     time.Time
	updateWait   time.Duration
}

// Resume returns a tracker that carries on from the last stored state, which may
// be nil. watchedUntil is when the queue was last watched, or zero.
func Resume(settings Settings, last *event.State, memory Memory, watchedUntil time.Time) *Tracker {
	t := &Tracker{settings: settings}
	if last != nil {
		t.last, t.current, t.gapFrom = *last, *last, watchedUntil
	}
	if t.last.Open() {
		t.Blame = memory.Blame
	}
	if memory.Gap != nil {
		t.gapFrom = memory.Gap.From
	}
	return t
}

// Current returns the queue's state as last judged, which may not be worth an event yet.
func (t *Tracker) Current() event.State { return t.current }

// Last returns the state that was last published; the zero value if none was.
func (t *Tracker) Last() event.State { return t.last }

// Open reports whether an incident is open.
func (t *Tracker) Open() bool { return t.last.Open() }

// Recovering reports whether an open incident only waits for health to last.
func (t *Tracker) Recovering() bool { return t.Open() && !t.healthySince.IsZero() }

// Due returns when a verdict like the last would bring an event; zero if never.
func (t *Tracker) Due() time.Time {
	switch {
	case t.Recovering():
		return t.recoveredAt()
	case !t.Open() && t.current.State == event.Unknown:
		return t.unknownSince.Add(t.settings.UnknownAfter)
	case !t.Open() && t.current.State != t.last.State:
		return t.swappedAt.Add(swapEvery)
	}
	return time.Time{}
}

func (t *Tracker) recoveredAt() time.Time { return t.healthySince.Add(t.settings.RecoverAfter) }

// Observe takes a verdict and returns the event that it calls for, if any.
func (t *Tracker) Observe(now time.Time, verdict Verdict) (event.State, bool) {
	first := !t.started
	if first {
		t.started = true
		if !t.gapFrom.IsZero() && t.gapFrom.Before(verdict.State.Since) {
			t.Gap = &event.Gap{From: event.Timestamp(t.gapFrom), To: event.Timestamp(verdict.State.Since)}
		}
	}
	next, ends := t.judge(now, verdict)
	if !ends && next.State == t.current.State {
		next.Since = t.current.Since
	}
	opens := !t.Open() && t.isFault(now, next.State)
	// An incident that recovered during a gap is not said to go on.
	resumes := (first || t.Gap != nil) && !t.Recovering()
	publish := resumes || opens || ends || t.isNews(now, next, verdict.Rules)

	switch {
	case opens:
		next.Incident, next.Phase, next.OpenedAt = t.settings.NewID(now), event.Opened, next.Since
	case ends:
		next.Incident, next.Phase, next.OpenedAt = t.last.Incident, event.Resolved, t.last.OpenedAt
		t.Blame, t.healthySince = nil, time.Time{}
	case t.Open():
		next.Incident, next.Phase, next.OpenedAt = t.last.Incident, event.Updated, t.last.OpenedAt
	}
	t.current = next
	if !publish {
		return event.State{}, false
	}

	next.Seq, next.Previous = t.last.Seq+1, t.last.State
	next.Gap, t.Gap = t.Gap, nil
	if !first && next.State.Healthy() && t.last.State.Healthy() {
		t.swappedAt = now
	}
	t.updateWait = min(2*t.updateWait, lastUpdate)
	if next.State != t.last.State || resumes || opens {
		t.updateWait = firstUpdate
	}
	t.last, t.rules, t.updateAt = next, verdict.Rules, now.Add(t.updateWait)
	return next, true
}

// judge says what state the queue is in, given its past, and whether that ends its incident.
func (t *Tracker) judge(now time.Time, verdict Verdict) (next event.State, ends bool) {
	next = verdict.State
	next.Since = event.Timestamp(next.Since)
	if next.State != event.Unknown {
		t.unknownSince = time.Time{}
	} else if t.unknownSince.IsZero() {
		t.unknownSince = verdict.State.Since
	}

	if !next.State.Healthy() {
		t.healthySince = time.Time{}
		return t.judgeFault(now, next, verdict.Rules), false
	}
	if !t.Open() {
		return next, false
	}
	if verdict.FaultRemains && t.healthySince.IsZero() && t.Blame != nil {
		next.State, next.Cause = event.Blind, t.Blame.Cause
		return next, false
	}

	if t.healthySince.IsZero() {
		t.healthySince = verdict.State.Since
	}
	if !now.Before(t.recoveredAt()) {
		next.Since = event.Timestamp(t.healthySince)
		return next, true
	}
	next.State, next.Cause, next.FoundBy = t.last.State, t.last.Cause, t.last.FoundBy
	return next, false
}

func (t *Tracker) judgeFault(now time.Time, next event.State, rules string) event.State {
	if next.State == event.Partial {
		t.partialAt = now
	}
	sameFault := rules == t.rules && sameCause(next.Cause, t.last.Cause)
	if next.State == event.Blind && t.last.State == event.Partial && sameFault && now.Sub(t.partialAt) < partialLingers {
		// The counts stay too, since "partial" with every job hidden would contradict itself.
		next.State, next.Pending, next.Hidden, next.Complete = event.Partial, t.last.Pending, t.last.Hidden, t.last.Complete
	}

	switch {
	case next.State == event.Unknown:
	case next.State.Hiding() && next.Cause.Code.ByRows():
		if t.Blame == nil || t.Blame.Rules != rules || !sameCause(t.Blame.Cause, next.Cause) {
			t.Blame = &Blame{Rules: rules, Cause: next.Cause}
		}
	default:
		t.Blame = nil
	}
	return next
}

func (t *Tracker) isFault(now time.Time, state event.Status) bool {
	if state == event.Unknown {
		return now.Sub(t.unknownSince) >= t.settings.UnknownAfter
	}
	return !state.Healthy()
}

// isNews reports whether a state that neither opens nor ends an incident is worth an event.
func (t *Tracker) isNews(now time.Time, next event.State, rules string) bool {
	last := t.last
	switch {
	case next.State.Healthy() && last.State.Healthy():
		return next.State != last.State && now.Sub(t.swappedAt) >= swapEvery
	case next.State != last.State:
		return true
	case t.Recovering():
		return false
	case next.State.Hiding() && !sameCause(next.Cause, last.Cause) && (rules != t.rules || next.FoundBy == event.ByWorker || last.FoundBy == event.ByWorker):
		return true
	}
	same := sameCount(next.Pending, last.Pending) && sameCount(next.Hidden, last.Hidden) && next.Complete == last.Complete &&
		next.Canary == last.Canary && sameCause(next.Cause, last.Cause)
	return !same && !now.Before(t.updateAt)
}

func sameCount(a, b *int64) bool { return a == b || a != nil && b != nil && *a == *b }

func sameCause(a, b *event.Cause) bool {
	return a == b || a != nil && b != nil && a.Code == b.Code && a.Command == b.Command && slices.Equal(a.Policies, b.Policies)
}
