package ledger

import "slices"

// Whatever happens while a receiver is down, a queue has a few alerts with a few
// replies each, and a destination has a backlog of ended alerts besides.
const (
	maxReplies = 10   // waiting, of one alert
	maxBacklog = 1000 // ended alerts waiting for one destination
)

// enqueue adds a reply to those that wait. Beyond the limit it drops some from the
// middle, so as to keep the first ones, the latest ones and the last broadcast.
func (a *Alert) enqueue(reply Reply) {
	a.Replies = append(a.Replies, reply)
	const middle = maxReplies / 2
	for len(a.Replies) > maxReplies {
		dropped := middle + 1
		switch {
		case anyBroadcast(a.Replies[middle+2:]):
		case a.Replies[middle+1].Broadcast:
			dropped++
		case a.Replies[middle].Broadcast:
			a.Replies[middle+1] = a.Replies[middle]
			dropped++
		}
		a.Replies[middle] = Reply{
			Key: key(reply.Key), Kind: LeftOut, Facts: Facts{Queue: a.Now.Queue, Origin: a.Now.Origin},
		}
		a.Replies = slices.Delete(a.Replies, dropped, dropped+1)
	}
}

// trim forgets the ended alerts that do not fit into the backlog, and those that
// are delivered and have been followed by another.
func (l *Ledger) trim() {
	followed, backlog := make(map[subject]bool, len(l.Alerts)), map[string]int{}
	for i, a := range slices.Backward(l.Alerts) {
		if !a.Open() {
			switch place := l.Tracker.Place(a); {
			case a.Opening != nil:
				backlog[place.Destination]++
				if backlog[place.Destination] > maxBacklog {
					l.Destination(place.Destination).Dropped++
					l.Alerts[i] = nil
				}
			case followed[a.subject()] && a.waiting() == 0 && !place.Editable && !a.Now.Drill:
				l.Alerts[i] = nil
			}
		}
		followed[a.subject()] = true
	}
	l.Alerts = slices.DeleteFunc(l.Alerts, func(a *Alert) bool { return a == nil })
}
