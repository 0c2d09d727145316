package ledger

import (
	"maps"
	"slices"
	"time"
)

// Tick ends abandoned drills and the alerts that have stopped flapping, adds the reminders
// that are due and forgets the alerts that are finished. It reports whether anything changed.
func (l *Ledger) Tick(now time.Time) bool {
	changed := false
	for _, a := range l.Alerts {
		changed = l.settle(a, now) || l.endAbandoned(a, now) || l.remindIfDue(a, now) || changed
	}
	return l.prune(now) || changed
}

func (l *Ledger) remindIfDue(a *Alert, now time.Time) bool {
	if !a.Active() || a.waiting() > 0 || a.Silenced {
		return false
	}
	stuck := a.stuck(now)
	if !stuck && (now.Sub(a.Alerted) < remindEvery || l.Tracker.Place(a).Brief) {
		return false
	}
	// While a queue is unwatched, nobody knows whether its incident goes on.
	due := a.Topic() == Heartbeats || a.Topic() == Incidents && !l.latest(a.Queue, Heartbeats).Active()
	if due {
		a.Series.Stuck = a.Series.Stuck || stuck
		a.remind(Reminder, now)
	}
	return due
}

func (a *Alert) remind(kind Kind, now time.Time) {
	a.enqueue(Reply{Key: key(a.Key, now.UnixNano()), Kind: kind, Facts: a.Now, Broadcast: true})
}

func (l *Ledger) prune(now time.Time) bool {
	// An edit is made from all the alerts of a group, so they are forgotten together.
	needed := map[string]bool{}
	for _, a := range l.Alerts {
		if a.Group != "" && (!l.finished(a, now) || l.Tracker.Place(a).Stale && !a.Now.Drill) {
			needed[a.Group] = true
		}
	}
	before := len(l.Alerts)
	l.Alerts = slices.DeleteFunc(l.Alerts, func(a *Alert) bool { return !needed[a.Group] && l.finished(a, now) })
	l.trim()
	l.Tracker.Prune(l.Alerts)
	return len(l.Alerts) < before
}

func (l *Ledger) finished(a *Alert, now time.Time) bool {
	switch {
	case a.Topic() == Drills:
		age := now.Sub(a.Now.Opened)
		return age > drillLife && (a.waiting() == 0 || !l.needsEnd(a) || age > forgetAfter)
	case a.Topic() == HeadsUps:
		return now.Sub(a.Now.Since) > headsUpEvery && (a.waiting() == 0 || now.Sub(a.Now.Since) > forgetAfter)
	case a.Open():
		return false
	}
	// The extra minute is for an event that resumes the alert and is still on its way.
	return now.Sub(a.Closed) > resumeWindow+time.Minute && (a.waiting() == 0 || a.Silenced && !l.needsEnd(a))
}

// needsEnd reports whether the receiver would show an ended alert as open until it is sent the end.
func (l *Ledger) needsEnd(a *Alert) bool {
	return a.Opening == nil && !a.Open() && !l.Tracker.Place(a).Editable
}

// SetSilences replaces the silences, given as the end of each by queue, and reports whether they differ.
func (l *Ledger) SetSilences(silences map[string]time.Time) (changed bool) {
	changed = !maps.EqualFunc(l.silences, silences, time.Time.Equal)
	l.silences = silences
	return changed
}

// ApplySilences holds back the alerts of silenced queues, and reports whether
// anything changed. When a silence ends, what happened during it is not sent,
// and an alert that is still open is sent as it stands.
func (l *Ledger) ApplySilences(now time.Time) (changed bool) {
	l.Alerts = slices.DeleteFunc(l.Alerts, func(a *Alert) (obsolete bool) {
		silenced := now.Before(l.silences[a.Queue]) && !a.Now.Drill
		lifted := a.Silenced && !silenced
		missed := lifted && slices.ContainsFunc(a.Replies, func(r Reply) bool { return r.Kind == NewState || r.Kind == NewCause })
		changed = changed || silenced != a.Silenced
		a.Silenced = silenced
		if l.States != nil && a.Opening != nil {
			// An opening that has been due may have arrived, whatever the answer was. If so, it needs its end.
			switch {
			case (silenced || lifted) && !a.Open() && !a.Unconfirmed.IsZero():
				a.Opening = nil
			case !silenced && (!lifted || a.Open()):
				a.MarkUnconfirmed(now)
			}
		}
		if lifted || silenced && !l.muted(a) {
			a.Replies = slices.DeleteFunc(a.Replies, func(r Reply) bool { return r.Kind != Ended || !l.needsEnd(a) })
		}
		if !lifted {
			return false
		}
		ongoing := a.Open() && a.Topic() != HeadsUps
		switch {
		case ongoing && a.Opening != nil:
			a.Opening = new(a.Now)
		case ongoing && missed && l.States != nil:
			a.remind(NewState, now)
		case ongoing && a.Active():
			a.remind(Reminder, now)
		case ongoing:
			a.Alerted = time.Time{} // so that its next incident brings a reminder
		}
		return !ongoing && a.Opening != nil
	})
	return changed
}
