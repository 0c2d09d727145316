package ledger

import (
	"slices"
	"time"
)

// clockSlack allows for a request that was in flight, and for a receiver whose clock differs from ours.
const clockSlack = 5 * time.Minute

// Route is a series of requests that are made one at a time: a destination's
// openings and replies, or its edits.
type Route struct {
	Destination string
	Edits       bool
}

// Receipt describes one delivery that the receiver's service has taken.
type Receipt struct {
	Destination string
	Keys        []string // of the alerts that it opened, or of the replies that it carried
	ID          string   // what the service calls it, if anything
	Broadcast   bool
}

// Routes returns the routes that have work.
func (l *Ledger) Routes() (routes []Route) {
	add := func(route Route) {
		if !slices.Contains(routes, route) {
			routes = append(routes, route)
		}
	}
	for _, a := range l.Alerts {
		place := l.Tracker.Place(a)
		if l.due(a) {
			add(Route{Destination: place.Destination})
		}
		if place.Stale {
			add(Route{Destination: place.Destination, Edits: true})
		}
	}
	return routes
}

func (l *Ledger) due(a *Alert) bool {
	return a.waiting() > 0 && !l.muted(a) && (a.Now.Drill || !l.OnlyDrills)
}

// muted reports whether a silence holds back what an alert has waiting.
func (l *Ledger) muted(a *Alert) bool { return a.Silenced && (l.States == nil || !l.needsEnd(a)) }

// Due returns copies of the alerts that have an opening or replies for a route: the
// urgent openings, the urgent replies and then the rest, each oldest first. An alert
// is left out while an earlier one on the same queue and topic is due.
func (l *Ledger) Due(route Route) []Alert {
	overtaken := make(map[subject]bool, len(l.Alerts))
	var byRank [3][]*Alert
	for _, a := range l.Alerts {
		if !l.due(a) || route != (Route{Destination: l.Tracker.Place(a).Destination}) {
			continue
		}
		_, follows := overtaken[a.subject()]
		overtaken[a.subject()] = follows
		switch {
		case follows:
		case !a.Urgent():
			byRank[2] = append(byRank[2], a)
		case a.Opening == nil:
			byRank[1] = append(byRank[1], a)
		default:
			byRank[0] = append(byRank[0], a)
		}
	}
	due := make([]Alert, len(overtaken))
	for i, a := range slices.Concat(byRank[:]...) {
		due[i] = *a
		due[i].Replies, due[i].Overtaken = slices.Clone(a.Replies), overtaken[a.subject()]
	}
	return due
}

// Waiting counts the openings and replies that are not yet delivered, apart from silenced ones.
func (l *Ledger) Waiting() (count int) {
	for _, a := range l.Alerts {
		if !l.muted(a) {
			count += a.waiting()
		}
	}
	return count
}

// Delivered records a delivery, and reports whether anything in it was still waiting.
func (l *Ledger) Delivered(r Receipt, now time.Time) (wasWaiting bool) {
	for _, a := range l.Alerts {
		// Replies are sent in order, so those before one that arrived have arrived too.
		arrived := 0
		for i, reply := range a.Replies {
			if slices.Contains(r.Keys, reply.Key) {
				arrived = i + 1
			}
		}
		switch {
		case a.Opening != nil && slices.Contains(r.Keys, a.Key):
			a.Opening, a.Group, a.Alerted = nil, r.Keys[0], now
		case arrived == 0:
			continue
		case anyBroadcast(a.Replies[:arrived]):
			a.Alerted, a.HadBroadcast = now, true
		}
		a.Replies = slices.Delete(a.Replies, 0, arrived)
		a.HadBroadcast = a.HadBroadcast || r.Broadcast
		if a.waiting() == 0 {
			a.Unconfirmed = time.Time{}
		}
		l.Tracker.Record(a, r)
		wasWaiting = true
	}
	return wasWaiting
}

// Reopen makes the open alerts of a group due again from their opening, with their current facts.
func (l *Ledger) Reopen(group string) {
	for _, a := range l.Alerts {
		if a.Group == group && a.Open() {
			a.Key, a.Group, a.Opening, a.Replies, a.Revised = key(a.Key), "", new(a.Now), nil, false
		}
	}
}

// SetAddress records where alerts go from now on. If that is a new place, the open
// alerts are due there from their opening, and it returns their queues.
func (l *Ledger) SetAddress(address string) (moved []string) {
	before := l.Address
	l.Address = key(address)
	if before == "" || before == l.Address {
		return nil
	}
	for _, a := range l.Shown() {
		a.Opening, a.Replies, moved = new(a.Now), nil, append(moved, a.Queue)
		a.MarkUnconfirmed(a.Alerted) // the new address may lead to the same place
	}
	return moved
}

// Shown returns the open alerts that the receiver has been sent.
func (l *Ledger) Shown() []*Alert {
	return slices.DeleteFunc(slices.Clone(l.Alerts), func(a *Alert) bool { return a.Opening != nil || !a.Open() })
}

// MarkUnconfirmed records that deliveries begun since a time may have arrived.
func (a *Alert) MarkUnconfirmed(since time.Time) {
	since = since.Add(-clockSlack)
	if a.Unconfirmed.IsZero() || since.Before(a.Unconfirmed) {
		a.Unconfirmed = since
	}
}

// MarkAllUnconfirmed records that anything that waits may have been delivered since a time.
func (l *Ledger) MarkAllUnconfirmed(since time.Time) {
	for _, a := range l.Alerts {
		if a.waiting() > 0 {
			a.MarkUnconfirmed(since)
		}
	}
}
