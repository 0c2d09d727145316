package outbox

import (
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// maxWaiting is the most events that wait for NATS, over all queues.
const maxWaiting = 10_000

// queueState is what the data directory keeps of one queue.
type queueState struct {
	Stored  *event.Event  `json:"stored,omitempty"` // the last state event known to be in the stream
	Waiting []event.Event `json:"waiting,omitempty"`
	Memo    []byte        `json:"memo,omitzero"`

	Watching     bool      `json:"watching,omitempty"` // if so, each pulse extends WatchedUntil
	WatchedUntil time.Time `json:"watched_until,omitzero"`
	// Handover is the claim's, as last seen. If that differs, another copy has led since.
	Handover time.Time `json:"handover,omitzero"`
}

// last returns the last state event, waiting or stored.
func (o *queueState) last() *event.Event {
	if last := lastState(o.Waiting); last != nil {
		return last
	}
	return o.Stored
}

func lastState(events []event.Event) *event.Event {
	for i := range slices.Backward(events) {
		if events[i].State != nil {
			return new(events[i])
		}
	}
	return nil
}

// markStored takes the event with this ID, and all before it, out of the outbox.
func (o *queueState) markStored(id string) {
	n := 1 + slices.IndexFunc(o.Waiting, func(e event.Event) bool { return e.ID == id })
	if last := lastState(o.Waiting[:n]); last != nil {
		o.Stored = last
	}
	if o.Waiting = o.Waiting[n:]; len(o.Waiting) == 0 {
		o.Waiting = nil
	}
}

// shed brings the outboxes a tenth under the bound, giving up what matters least.
func (j *Outbox) shed() {
	before, target := j.waiting(), j.bound*9/10
	for _, spare := range []func(*event.State) bool{onlyCounts, onlyHealthy} {
		if j.waiting() > target {
			for _, q := range j.queues {
				q.thin(spare)
			}
		}
	}
	for j.waiting() > target {
		var longest *queue
		for _, q := range j.queues {
			if longest == nil || len(q.Waiting) > len(longest.Waiting) {
				longest = q
			}
		}
		if !longest.dropOlderHalf() {
			break
		}
		j.endTerm(longest) // its open incident may have a different ID now
	}
	j.log.Error("the outbox is full: gave up the least important events", "dropped", before-j.waiting(), "bound", j.bound)
	j.disk.compact()
}

func onlyCounts(s *event.State) bool { return s.Phase == event.Updated && s.State == s.Previous }

func onlyHealthy(s *event.State) bool {
	return s.Incident == "" && s.State.Healthy() && s.Previous.Healthy()
}

// thin drops the spare state events. The first event stays as it is, because it
// may be in the stream already, and so does the last state, which is current.
func (o *queueState) thin(spare func(*event.State) bool) {
	if len(o.Waiting) < 2 {
		return
	}
	current := id(o.last())
	o.follow(slices.DeleteFunc(o.Waiting[1:], func(e event.Event) bool {
		return e.State != nil && e.ID != current && e.State.Gap == nil && spare(e.State)
	}), nil)
}

// dropOlderHalf replaces the older events, but for the first, with a gap.
func (o *queueState) dropOlderHalf() bool {
	if len(o.Waiting) < 3 {
		return false
	}
	cut := 1 + len(o.Waiting)/2
	kept := o.Waiting[cut:]
	if current := lastState(o.Waiting[1:cut]); current != nil && lastState(kept) == nil {
		kept = append([]event.Event{*current}, kept[1:]...)
	}
	gap := &event.Gap{From: o.Waiting[1].Time, To: kept[0].Time}
	for _, e := range o.Waiting[1:cut] {
		if e.State != nil && e.State.Gap != nil && e.State.Gap.From.Before(gap.From) {
			gap.From = e.State.Gap.From
		}
	}
	o.follow(kept, gap)
	return true
}

// follow puts events in the place of all but the first that wait.
func (o *queueState) follow(events []event.Event, gap *event.Gap) {
	o.Waiting = o.Waiting[:1:1]
	o.Waiting = append(o.Waiting, rethread(o.last(), events, gap)...)
}
