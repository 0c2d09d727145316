package outbox

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/event"
)

// reconcile brings the outbox into line with the stream, which is the truth.
func (j *Outbox) reconcile(ctx context.Context, l link, q *queue) error {
	states, changes := j.conn.Subjects.State(q.name), j.conn.Subjects.Change(q.name)
	state, stateHead, err := lastEvent(ctx, l.stream, states, func(e event.Event) bool { return e.Queue == q.name && isVerdict(e) })
	if err != nil {
		return err
	}
	change, changeHead, err := lastEvent(ctx, l.stream, changes, func(e event.Event) bool { return e.Queue == q.name && e.Change != nil })
	if err != nil {
		return err
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	for _, landed := range []*event.Event{state, change} {
		if landed != nil { // perhaps with its acknowledgement lost
			j.disk.write(record{Queue: q.name, Stored: landed.ID})
		}
	}
	absent := state == nil // expired, wiped, or never stored
	if absent {
		if state = q.Stored; stateOf(q.claim.Last).Seq > stateOf(state).Seq {
			state = q.claim.Last
		}
	}
	if id(state) != id(q.Stored) || !q.claim.Handover.Equal(q.Handover) {
		j.adoptHistory(q, state, change)
	}
	if absent {
		j.restate(q)
	}
	q.heads = map[string]uint64{states: stateHead, changes: changeHead}
	q.noteUnsaved()
	signal(q.changed)
	return nil
}

// restate stores an open incident again in a stream that has lost it. Its next
// event may be a long way off, and its alert may not have gone out. A new term
// begins with an event anyway.
func (j *Outbox) restate(q *queue) {
	if q.term == nil || lastState(q.Waiting) != nil || q.Stored == nil || !q.Stored.State.Open() {
		return
	}
	j.log.Warn("the stream has lost the queue's open incident; storing it again", "queue", q.name)
	again := *q.Stored.State
	again.Phase, again.Previous, again.Gap = event.Updated, again.State, nil
	j.add(q, nil, event.NewState(q.Stored.Source, time.Now(), again))
}

// isVerdict tells a detector's state from a drill, and from what else anybody may publish.
func isVerdict(e event.Event) bool {
	return e.State != nil && !e.State.Drill && e.State.Seq > 0 && e.State.State != "" && !e.Time.IsZero()
}

// adoptHistory goes on from events that the outbox did not know of. It ends the
// term, as the detector did not know of them either.
func (j *Outbox) adoptHistory(q *queue, state, change *event.Event) {
	j.endTerm(q)
	var cutoff time.Time
	for _, e := range []*event.Event{state, change} {
		if e != nil {
			cutoff = latest(cutoff, e.Time)
		}
	}
	handedOver := !q.claim.Handover.Equal(q.Handover)
	if handedOver {
		cutoff = latest(cutoff, q.claim.Handover)
	}
	kept := rebase(state, cutoff, q.Waiting)
	if len(q.Waiting) > 0 {
		j.log.Warn("the stream has moved on from the events that waited", "queue", q.name, "kept", len(kept), "dropped", len(q.Waiting)-len(kept))
	}
	if handedOver && lastState(kept) == nil {
		q.WatchedUntil = cutoff
	}
	if len(kept) == 0 && q.claim.Memo != nil && (handedOver || q.Memo == nil) {
		q.Memo = q.claim.Memo
	}
	q.Stored, q.Waiting, q.Handover = state, kept, q.claim.Handover
	j.disk.rewrite(q.name)
}

// lastEvent returns the last event on a subject that counts, if any, and the
// sequence of the last message there, whatever it is.
func lastEvent(ctx context.Context, stream jetstream.Stream, subject string, counts func(event.Event) bool) (last *event.Event, head uint64, err error) {
	consider := func(message *jetstream.RawStreamMsg) {
		if e, err := event.Parse(message.Data); err == nil && counts(e) {
			last = &e
		}
	}
	message, err := stream.GetLastMsgForSubject(ctx, subject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	consider(message)
	head = message.Sequence

	// A subject can only be read forwards, so look at ever longer stretches before the end.
	for end, stretch := head, uint64(8); last == nil && end > 1; stretch *= 2 {
		start := end - min(stretch, end-1)
		for next := start; next < end; next = message.Sequence + 1 {
			message, err = stream.GetMsg(ctx, next, jetstream.WithGetMsgSubject(subject))
			if errors.Is(err, jetstream.ErrMsgNotFound) || err == nil && message.Sequence >= end {
				break
			} else if err != nil {
				return nil, 0, err
			}
			consider(message)
		}
		end = start
	}
	return last, head, nil
}
