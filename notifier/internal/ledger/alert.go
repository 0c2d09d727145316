package ledger

import (
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// Alert is one queue's incident, a loss of its heartbeats, or a heads-up. A
// receiver is sent its opening, and then its replies in order.
type Alert struct {
	Key      string `json:"key"`
	Queue    string `json:"queue"`
	Incident string `json:"incident,omitempty"`
	Now      Facts  `json:"now"`
	// Opening is nil once it has been delivered. Group is then the key of the
	// first alert in that delivery.
	Opening *Facts  `json:"opening,omitempty"`
	Group   string  `json:"thread,omitempty"`
	Replies []Reply `json:"notes,omitempty"` // not yet delivered

	Hid         event.Status `json:"hid,omitempty"`           // the incident's last state that hid jobs
	HadNoWorker bool         `json:"had_no_worker,omitempty"` // at any time in the incident
	Alerted     time.Time    `json:"alerted"`                 // when its opening or a broadcast was last delivered
	Closed      time.Time    `json:"closed,omitzero"`         // the time of the event that ended it, or its last incident
	// Revised is set whenever Now changes. A receiver that shows Now clears it.
	Revised      bool   `json:"revised,omitempty"`
	Silenced     bool   `json:"muted,omitempty"`
	HadBroadcast bool   `json:"aired,omitempty"` // one of its replies was delivered as a broadcast
	Series       Series `json:"series,omitzero"`
	// Unconfirmed is the time since which what waits may have been delivered without a
	// record of it. A receiver that can look that up does so, and then clears it.
	Unconfirmed time.Time `json:"unconfirmed,omitzero"`
	// Overtaken is set in a due alert's copy if a later alert waits for this one.
	Overtaken bool `json:"-"`
}

// Reply is news of an alert after its opening.
type Reply struct {
	Key   string `json:"key"`
	Kind  Kind   `json:"kind"`
	Facts Facts  `json:"facts"`
	// Broadcast marks a reply for everybody, not only for those who follow the alert.
	Broadcast bool `json:"loud,omitempty"`
}

// Kind is the reason for a reply.
type Kind string

// The kinds of reply. Their values are stored. The facts of RulesChanged and
// LeftOut do not give the queue's state.
const (
	Opened       Kind = "opened" // only from Next
	NewState     Kind = "state"
	NewCause     Kind = "cause"
	RulesChanged Kind = "rules"
	Gap          Kind = "gap" // watching has resumed after a break
	Reminder     Kind = "reminder"
	Returned     Kind = "returned" // a new incident in a state that the last one had
	Reopened     Kind = "reopened" // a new incident in another state
	Flapping     Kind = "flapping" // a new incident, and the last to have a reply
	Ended        Kind = "ended"
	LeftOut      Kind = "left_out" // takes the place of replies that were dropped
)

// Topic is what an alert is about. A queue can have an open alert on each.
type Topic int

// The topics.
const (
	Incidents Topic = iota
	Heartbeats
	HeadsUps
	Drills
)

// Topic returns what the alert is about.
func (a *Alert) Topic() Topic {
	switch {
	case a.Now.Drill:
		return Drills
	case a.Now.State == Unwatched:
		return Heartbeats
	case a.Now.State == Unproven:
		return HeadsUps
	}
	return Incidents
}

// subject is what a queue's alerts share with those that follow them.
type subject struct {
	queue string
	topic Topic
}

func (a *Alert) subject() subject { return subject{a.Queue, a.Topic()} }

// Open reports whether the alert has not ended. It is false for nil.
func (a *Alert) Open() bool { return a != nil && !a.Now.Over() }

// Next returns what a due alert must deliver first: its opening, or else its oldest reply.
func (a *Alert) Next() Reply {
	if a.Opening != nil {
		return Reply{Key: a.Key, Kind: Opened, Facts: *a.Opening}
	}
	return a.Replies[0]
}

// NeedsSave reports whether the ledger must be stored before Next is sent. Otherwise a crash could
// repeat an opening after its end, or forget an alert that no event gives, which would then never end.
func (a *Alert) NeedsSave() bool { return a.Next().Kind == Ended || a.Topic() == Heartbeats }

// waiting counts the opening and the replies that are not yet delivered.
func (a *Alert) waiting() int {
	if a.Opening != nil {
		return len(a.Replies) + 1
	}
	return len(a.Replies)
}

// Urgent reports whether the alert waits to tell people of a fault that is still there.
func (a *Alert) Urgent() bool {
	news := func(r Reply) bool { return r.Broadcast && r.Kind != Reminder }
	return a.Open() && a.Topic() != HeadsUps && (a.Opening != nil || slices.ContainsFunc(a.Replies, news))
}

func anyBroadcast(replies []Reply) bool {
	return slices.ContainsFunc(replies, func(r Reply) bool { return r.Broadcast })
}

// firstCall reports whether facts are the incident's first to hide jobs, or its first that need people.
func (a *Alert) firstCall(facts Facts) bool {
	return a.Hid == "" && (facts.State.Hiding() || facts.NoWorker() && !a.HadNoWorker)
}

// recordPeak keeps the worst counts of the incident, with the state that had them.
func (a *Alert) recordPeak() {
	now, peak := a.Now, &a.Now.Peak
	if now.State.Hiding() {
		a.Hid = now.State
	}
	a.HadNoWorker = a.HadNoWorker || now.NoWorker()
	switch {
	case now.State.Hiding() && now.Hidden != nil && *now.Hidden >= max(peak.Hidden, 1):
		*peak = Peak{State: now.State, Code: now.Code, Stage: now.Stage, Hidden: *now.Hidden, AtLeast: now.AtLeast}
	case now.State.Hiding() && peak.Hidden == 0:
		*peak = Peak{} // hidden jobs outrank a stall, even uncounted
	case now.State == event.Stalled && a.Hid == "" && now.Pending != nil && *now.Pending >= peak.Waiting:
		*peak = Peak{State: now.State, Waiting: *now.Pending, AtLeast: now.AtLeast}
	}
}
