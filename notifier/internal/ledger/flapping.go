package ledger

import (
	"cmp"
	"time"
)

const (
	// flappingFrom is how many incidents, each within resumeWindow of the last, make a queue flap.
	flappingFrom = 3
	// maxCalls is how often a series may call people, apart from reminders.
	maxCalls = 3
)

// Series is what is carried from one incident to the next that follows it within resumeWindow.
type Series struct {
	Began time.Time `json:"began,omitzero"`
	Calls int       `json:"calls,omitempty"`
	Hid   bool      `json:"hid,omitempty"` // one of the calls was for hidden jobs
	// Relapsed is when the latest incident that had no reply began. Stuck is set once people are told that one has lasted.
	Relapsed time.Time `json:"relapsed,omitzero"`
	Stuck    bool      `json:"stuck,omitempty"`
}

// Flapping reports whether the alert stands for a series of incidents. It then stays
// open, with no reply on each of them, until the queue has been healthy for ten minutes.
func (f Facts) Flapping() bool { return f.Flaps >= flappingFrom }

// Active reports whether the fault is there at present, unlike that of a flapping
// alert between two incidents. It is false for nil.
func (a *Alert) Active() bool { return a.Open() && a.Now.Recovered.IsZero() }

// stuck reports whether a flapping queue has stayed at fault without people being told.
// That brings a reminder early, but only once, since long incidents can flap too.
func (a *Alert) stuck(now time.Time) bool {
	s := a.Series
	return !s.Stuck && a.Now.NeedsPeople() && a.Alerted.Before(s.Relapsed) && now.Sub(s.Relapsed) > resumeWindow
}

// start opens an alert for a new incident, or continues the last one. That may be nil, and must have ended.
func (l *Ledger) start(last *Alert, queue, id string, facts Facts, at time.Time) *Alert {
	follows := last != nil && !facts.Drill && at.Sub(last.Closed) <= resumeWindow
	var series Series
	if follows && l.Damped {
		series, facts.Flaps = last.Series, max(last.Now.Flaps, 1)+1
		series.Began = cmp.Or(series.Began, last.Now.Opened)
	}
	if facts.Flapping() {
		facts.Opened = series.Began
	}
	if follows && l.Tracker.Place(last).Resumable {
		last.Series = series
		l.resume(last, id, facts)
		return last
	}
	alert := l.begin(queue, id, facts, at)
	alert.Series = series
	l.countCall(alert, alert.Opening)
	if last != nil {
		l.trim()
	}
	return alert
}

func (l *Ledger) resume(alert *Alert, id string, facts Facts) {
	kind := Reopened
	switch {
	case facts.Flapping():
		kind = Flapping
	case facts.State == alert.Now.State || facts.State == alert.Now.Peak.State:
		kind = Returned
	}
	alert.Now, alert.Hid, alert.HadNoWorker, alert.Closed, alert.Revised = facts, "", false, time.Time{}, true
	l.addReply(alert, Reply{Key: key(id), Kind: kind, Facts: facts, Broadcast: true})
}

// countCall counts facts that would call people, and marks those beyond the limit.
// The last call is kept for hidden jobs, if there have been none so far.
func (l *Ledger) countCall(alert *Alert, facts *Facts) {
	if !l.Damped || !facts.NeedsPeople() {
		return
	}
	series, limit := &alert.Series, maxCalls
	series.Hid = series.Hid || facts.State.Hiding()
	if !series.Hid {
		limit--
	}
	facts.Quiet = series.Calls >= limit
	series.Calls = min(series.Calls+1, limit)
}

// settle ends a flapping alert whose queue has stayed healthy, and reports whether it did.
func (l *Ledger) settle(alert *Alert, now time.Time) bool {
	if !alert.Open() || alert.Active() || now.Sub(alert.Closed) <= resumeWindow {
		return false
	}
	l.close(alert, key(alert.Key, alert.Closed.UnixNano()), alert.Now.Recovered, alert.Closed)
	return true
}
