package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/notifier/internal/wording"
)

// Fold takes in the next stored event, and reports whether it touched a story.
func (l *Ledger) Fold(e event.Event) bool {
	switch {
	case e.State != nil:
		return l.foldState(e)
	case e.Change != nil:
		return l.foldChange(e)
	}
	return false
}

func (l *Ledger) foldState(e event.Event) bool {
	state, about, touched := e.State, drills, false
	if !state.Drill {
		about, touched = incidents, l.track(e)
	}
	story := l.latest(e.Queue, about)
	switch {
	case state.Open() && !state.Removed:
		l.observe(story, e)
	case story.open() && (state.Phase == event.Resolved || state.Removed || state.State.Healthy()):
		l.resolve(story, e)
	case state.Phase == event.Resolved && !e.Time.Before(l.Horizon) && (story == nil || story.Incident != state.Incident):
		// The incident's earlier events are no longer stored.
		facts := wording.OfState(e)
		facts.State, facts.Since = cmp.Or(state.Previous, event.Unknown), facts.Opened
		facts.Pending, facts.Hidden = nil, nil
		l.resolve(l.begin(e.Queue, e.ID, facts, e.Time), e)
	default:
		return touched
	}
	return true
}

// track notes whether heartbeats are to be expected of a queue.
func (l *Ledger) track(e event.Event) (touched bool) {
	l.Queues[e.Queue] = !e.State.Removed
	if !e.State.Removed {
		return false
	}
	if _, listed := l.routes[e.Queue]; !listed {
		delete(l.Queues, e.Queue)
	}
	story := l.latest(e.Queue, heartbeats)
	if !story.open() {
		return false
	}
	story.Now.Removed = true
	l.end(story, e.ID+"/heartbeats", e.Time, e.Time)
	return true
}

func (l *Ledger) observe(story *Story, e event.Event) {
	facts := wording.OfState(e)
	switch {
	case story.open() && (!facts.Drill || story.Incident == e.State.Incident):
		l.update(story, e.ID, facts)
	case !facts.Drill && l.resumable(story, e.Time):
		l.resume(story, e.ID, facts)
	default:
		story = l.begin(e.Queue, e.ID, facts, e.Time)
	}
	story.Incident = e.State.Incident
	story.measure()
	// The alert says all that a heads-up would, and must not wait behind one.
	if headsUp := l.latest(e.Queue, headsUps); headsUp != nil && headsUp.Opening != nil && facts.State.Hiding() {
		l.forget(headsUp)
	}
}

func (l *Ledger) begin(queue, id string, facts wording.Facts, at time.Time) *Story {
	story := &Story{Key: key(id), Queue: queue, Now: facts, Opening: &facts, Alerted: at}
	l.Stories = append(l.Stories, story)
	return story
}

func (l *Ledger) resumable(story *Story, at time.Time) bool {
	return story != nil && !l.webhook() && at.Sub(story.Closed) <= returnWindow && l.channel(story) == l.route(story).Channel
}

func (l *Ledger) resume(story *Story, id string, facts wording.Facts) {
	kind := wording.Reopened
	if facts.State == story.Now.State || facts.State == story.Now.Peak.State {
		kind = wording.Returned
	}
	story.Now, story.Hid, story.Closed = facts, "", time.Time{}
	l.note(story, Note{Key: key(id), Kind: kind, Facts: facts, Loud: true})
	l.revise(story)
}

func (l *Ledger) update(story *Story, id string, facts wording.Facts) {
	before := story.Now
	facts.Peak = before.Peak
	if before.Opened.Before(facts.Opened) {
		facts.Opened = before.Opened
	}
	story.Now = facts
	note := Note{Key: key(id), Facts: facts}
	switch {
	case facts.State != before.State:
		// People are called once an incident, when it first hides jobs.
		note.Kind, note.Loud = wording.NewState, facts.State.Hiding() && story.Hid == ""
	case facts.Code != before.Code || facts.Blamed != before.Blamed:
		note.Kind = wording.NewCause
	case facts.Gap != nil:
		note.Kind = wording.Gap
	case story.Opening != nil && len(story.Notes) == 0:
		facts.Gap = story.Opening.Gap
		story.Opening = &facts
	}
	if note.Kind != "" {
		l.note(story, note)
	}
	l.revise(story)
}

// measure keeps the worst that the incident has been.
func (s *Story) measure() {
	now, peak := s.Now, &s.Now.Peak
	if now.State.Hiding() {
		s.Hid = now.State
	}
	switch {
	case now.State.Hiding() && now.Hidden != nil && *now.Hidden >= max(peak.Hidden, 1):
		*peak = wording.Peak{State: now.State, Hidden: *now.Hidden, AtLeast: now.AtLeast}
	case now.State.Hiding() && peak.Hidden == 0:
		*peak = wording.Peak{} // hidden jobs outrank a stall, even uncounted
	case now.State == event.Stalled && s.Hid == "" && now.Pending != nil && *now.Pending >= peak.Waiting:
		*peak = wording.Peak{State: now.State, Waiting: *now.Pending, AtLeast: now.AtLeast}
	}
}

func (l *Ledger) resolve(story *Story, e event.Event) {
	if story.Opening != nil && e.Time.Before(l.Horizon) {
		l.forget(story)
		return
	}
	story.Incident = cmp.Or(e.State.Incident, story.Incident)
	story.Now.Removed, story.Now.Gap = e.State.Removed, e.State.Gap
	if story.Hid != "" && !story.Now.State.Hiding() {
		story.Now.State, story.Now.Cause, story.Now.Changes = story.Hid, "", nil
	}
	ended := e.Time
	if e.State.State.Healthy() && e.State.Since.After(story.Now.Opened) {
		ended = e.State.Since
	}
	l.end(story, e.ID+"/end", ended, e.Time)
}

func (l *Ledger) end(story *Story, id string, ended, closed time.Time) {
	story.Now.Ended, story.Closed = ended, closed
	story.Now.Fix, story.Now.Or, story.Now.SQL = "", "", ""
	story.Notes = slices.DeleteFunc(story.Notes, func(n Note) bool { return n.Kind == wording.Reminder })
	// The edit alone will do only while the first message is the channel's last word and near its end.
	loud := story.Aired || closed.Sub(story.Now.Opened) > returnWindow || slices.ContainsFunc(story.Notes, Note.loud)
	l.note(story, Note{Key: key(id), Kind: wording.Ended, Facts: story.Now, Loud: loud})
	l.revise(story)
}

func (l *Ledger) foldChange(e event.Event) bool {
	facts := wording.OfChange(e)
	if story := l.latest(e.Queue, incidents); story.open() {
		// The alert itself may have named these changes already.
		if slices.ContainsFunc(facts.Changes, func(c string) bool { return !slices.Contains(story.Now.Changes, c) }) {
			l.note(story, Note{Key: key(e.ID), Kind: wording.RulesChanged, Facts: facts})
		}
		return true
	}
	if !e.Change.RLSStarted || e.Change.Canary != event.Unproven || e.Time.Before(l.Horizon) {
		return false
	}
	if last := l.latest(e.Queue, headsUps); last != nil && e.Time.Sub(last.Now.Since) < headsUpEvery {
		return false
	}
	l.begin(e.Queue, e.ID, facts, e.Time)
	return true
}

func (n Note) loud() bool { return n.Loud }

func (l *Ledger) note(story *Story, note Note) {
	// A webhook has no thread, so it gets only the end and the first news of hidden jobs.
	if l.webhook() && note.Kind != wording.Ended && (note.Kind != wording.NewState || !note.Loud) {
		return
	}
	story.Notes = append(story.Notes, note)
	if len(story.Notes) <= maxNotes {
		return
	}
	// Keep the beginning, the latest, and the last call to people.
	const middle = maxNotes / 2
	dropped := middle + 1
	if story.Notes[dropped].Loud && !slices.ContainsFunc(story.Notes[dropped+1:], Note.loud) {
		dropped++
	}
	story.Notes[middle] = Note{Key: key(note.Key), Kind: wording.LeftOut, Facts: wording.Facts{Queue: story.Now.Queue}, Loud: story.Notes[middle].Loud}
	story.Notes = slices.Delete(story.Notes, dropped, dropped+1)
}

func (l *Ledger) revise(story *Story) {
	story.Revised = true
	if thread := l.Threads[story.Thread]; thread != nil {
		thread.Revision++
	}
}
