package ledger

// Tracker is a receiver's own record of what it has sent, such as the message
// that opened each alert. It is stored with the ledger, as JSON.
type Tracker interface {
	// Place says how the receiver handles an alert at present.
	Place(a *Alert) Placement
	// Record notes a delivery that carried the alert's opening or some of its replies.
	Record(a *Alert, r Receipt)
	// Prune forgets whatever concerns none of the alerts.
	Prune(alerts []*Alert)
}

// Placement says how a receiver handles an alert. With the zero value, every
// reply is sent to one destination and each incident is an alert of its own.
type Placement struct {
	Destination string
	// Brief asks for no replies but the first news of hidden jobs, and the end.
	Brief bool
	// Resumable lets the queue's next incident continue this alert, if it begins within ten minutes.
	Resumable bool
	// Editable means that the receiver keeps the opening up to date, so an end
	// under a silence needs no reply. Stale means that such an edit is due.
	Editable, Stale bool
}

type untracked struct{}

func (*untracked) Place(*Alert) Placement { return Placement{} }
func (*untracked) Record(*Alert, Receipt) {}
func (*untracked) Prune([]*Alert)         {}
