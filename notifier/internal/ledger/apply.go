package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// Apply takes in the event at the cursor, and reports whether it touched an alert.
func (l *Ledger) Apply(e event.Event) bool { return l.ApplyAt(e, l.Cursor) }

// ApplyAt is Apply for the event at another stream sequence.
func (l *Ledger) ApplyAt(e event.Event, sequence uint64) bool {
	e.Environment = cmp.Or(e.Environment, l.Environment)
	switch {
	case e.State != nil:
		return l.applyState(e, sequence)
	case e.Change != nil:
		return l.applyChange(e)
	}
	return false
}

func (l *Ledger) applyState(e event.Event, sequence uint64) bool {
	state, topic, touched := e.State, Drills, false
	if !state.Drill {
		topic, touched = Incidents, l.recordQueue(e)
	}
	alert, facts := l.latest(e.Queue, topic), OfState(e)
	facts.Event = EventRef{e.ID, sequence}
	touched = l.settle(alert, e.Time) || touched
	switch {
	case state.Open() && !state.Removed:
		return l.observe(alert, e, facts) || touched
	case alert.Open() && state.Removed, alert.Active() && (state.Phase == event.Resolved || state.State.Healthy()):
		l.resolve(alert, e, facts)
	case state.Phase == event.Resolved && !e.Time.Before(l.Horizon) && (alert == nil || !alert.Open() && alert.Incident != state.Incident):
		// The incident's earlier events are no longer stored.
		facts.State, facts.Since = cmp.Or(state.Previous, event.Unknown), facts.Opened
		facts.Pending, facts.Hidden = nil, nil
		if !l.wants(facts) {
			return touched
		}
		l.resolve(l.begin(e.Queue, e.ID, facts, e.Time), e, facts)
	default:
		return touched
	}
	return true
}

// recordQueue records whether a queue should be sending heartbeats. If it was
// removed while they were missing, that alert ends.
func (l *Ledger) recordQueue(e event.Event) (touched bool) {
	l.Queues[e.Queue], l.Origins[e.Queue] = !e.State.Removed, originOf(e)
	if !e.State.Removed {
		return false
	}
	if !l.listed[e.Queue] {
		delete(l.Queues, e.Queue)
		delete(l.Origins, e.Queue)
	}
	alert := l.latest(e.Queue, Heartbeats)
	if !alert.Open() {
		return false
	}
	alert.Now.Removed = true
	l.end(alert, e.ID+"/heartbeats", e.Time, e.Time)
	return true
}

func (l *Ledger) observe(alert *Alert, e event.Event, facts Facts) (touched bool) {
	if l.States != nil && alert.Active() && !facts.Drill && alert.Incident != e.State.Incident {
		alert.Now.Event = EventRef{} // the end of its incident was lost
		l.end(alert, e.ID+"/end", e.Time, e.Time)
	}
	switch {
	case alert.Open() && (!facts.Drill || alert.Incident == e.State.Incident):
		l.update(alert, e.ID, facts, e.Time)
	case !l.wants(facts):
		return alert != nil
	default:
		alert = l.start(alert, e.Queue, e.ID, facts, e.Time)
	}
	alert.Incident = e.State.Incident
	alert.recordPeak()
	// The alert says everything that an unsent heads-up would, and must not wait behind one.
	if headsUp := l.latest(e.Queue, HeadsUps); headsUp != nil && headsUp.Opening != nil && facts.State.Hiding() {
		l.forget(headsUp)
	}
	return true
}

func (l *Ledger) begin(queue, id string, facts Facts, at time.Time) *Alert {
	alert := &Alert{Key: key(id), Queue: queue, Now: facts, Opening: new(facts), Alerted: at}
	l.Alerts = append(l.Alerts, alert)
	return alert
}

// keptOrigin returns an alert's origin after an event. Where States are chosen, it identifies the alert.
func (l *Ledger) keptOrigin(alert *Alert, facts Facts) Origin {
	if l.States != nil {
		return alert.Now.Origin
	}
	return facts.or(alert.Now.Origin)
}

func (l *Ledger) update(alert *Alert, id string, facts Facts, at time.Time) {
	before := alert.Now
	facts.Peak, facts.Flaps, facts.Origin = before.Peak, before.Flaps, l.keptOrigin(alert, facts)
	if !alert.Active() {
		facts.Flaps, alert.Closed, alert.Series.Relapsed = facts.Flaps+1, time.Time{}, at
	}
	if before.Opened.Before(facts.Opened) {
		facts.Opened = before.Opened
	}
	alert.Now, alert.Revised = facts, true
	reply := Reply{Key: key(id), Facts: facts, Broadcast: alert.firstCall(facts)}
	switch {
	case facts.State != before.State:
		reply.Kind = NewState
	case facts.Code != before.Code || facts.Stage != before.Stage || facts.Blamed != before.Blamed:
		reply.Kind = NewCause
	case facts.Gap != nil:
		reply.Kind = Gap
	case alert.Opening != nil && len(alert.Replies) == 0:
		facts.Gap, facts.Event, facts.Quiet = alert.Opening.Gap, alert.Opening.Event, alert.Opening.Quiet
		alert.Opening = &facts
	}
	if reply.Kind != "" {
		l.addReply(alert, reply)
	}
	if facts.Flapping() {
		l.remindIfDue(alert, at) // its incidents may be too short for a tick to meet one
	}
}

func (l *Ledger) resolve(alert *Alert, e event.Event, facts Facts) {
	if alert.Opening != nil && e.Time.Before(l.Horizon) {
		l.forget(alert)
		return
	}
	alert.Incident = cmp.Or(e.State.Incident, alert.Incident)
	alert.Now.Removed, alert.Now.Gap = e.State.Removed, facts.Gap
	alert.Now.Origin, alert.Now.Event = l.keptOrigin(alert, facts), facts.Event
	if alert.Hid != "" && !alert.Now.State.Hiding() {
		// The incident is remembered for the jobs that it hid. The last event's details are of another state.
		alert.Now.State, alert.Now.Cause, alert.Now.Changes = alert.Hid, "", nil
		alert.Now.Pending, alert.Now.Hidden = nil, nil
	}
	ended := e.Time
	if e.State.State.Healthy() && e.State.Since.After(alert.Now.Opened) {
		ended = e.State.Since
	}
	l.end(alert, e.ID+"/end", ended, e.Time)
}

// end ends an alert's incident, and the alert too unless it is flapping.
func (l *Ledger) end(alert *Alert, id string, ended, closed time.Time) {
	if alert.Now.Flapping() && !alert.Now.Removed {
		alert.Now.Recovered, alert.Closed, alert.Revised = ended, closed, true
		return
	}
	l.close(alert, id, ended, closed)
}

func (l *Ledger) close(alert *Alert, id string, ended, closed time.Time) {
	alert.Now.Ended, alert.Closed, alert.Revised = ended, closed, true
	alert.Now.Fix, alert.Now.Or, alert.Now.SQL = "", "", ""
	alert.Replies = slices.DeleteFunc(alert.Replies, func(r Reply) bool { return r.Kind == Reminder })
	// People would miss an edit of the opening if it is old, or if a broadcast has followed it.
	broadcast := closed.Sub(alert.Now.Opened) > resumeWindow || alert.HadBroadcast || anyBroadcast(alert.Replies)
	l.addReply(alert, Reply{Key: key(id), Kind: Ended, Facts: alert.Now, Broadcast: broadcast})
}

func (l *Ledger) applyChange(e event.Event) bool {
	facts := ofChange(e)
	if alert := l.latest(e.Queue, Incidents); alert.Open() {
		// The alert itself may have named these changes already.
		if slices.ContainsFunc(facts.Changes, func(c string) bool { return !slices.Contains(alert.Now.Changes, c) }) {
			l.addReply(alert, Reply{Key: key(e.ID), Kind: RulesChanged, Facts: facts})
		}
		return true
	}
	if !l.wants(facts) || !e.Change.RLSStarted || e.Change.Canary != event.Unproven || e.Time.Before(l.Horizon) {
		return false
	}
	if last := l.latest(e.Queue, HeadsUps); last != nil && e.Time.Sub(last.Now.Since) < headsUpEvery {
		return false
	}
	l.begin(e.Queue, e.ID, facts, e.Time)
	return true
}

func (l *Ledger) addReply(alert *Alert, reply Reply) {
	essential := reply.Kind == Ended || reply.Broadcast
	if !essential && (alert.Now.Flapping() || l.Tracker.Place(alert).Brief) {
		return
	}
	if reply.Broadcast && reply.Kind != Ended {
		l.countCall(alert, &reply.Facts)
	}
	alert.enqueue(reply)
}
