package outbox

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/stream"
)

// publisher stores one queue's events, each only if its subject has had no other
// message since the last. After any error, open a new one: the event may have landed.
type publisher struct {
	conn  *stream.Conn
	heads map[string]uint64 // the stream sequence of the last message on both subjects

	// The last events that were in the stream when it was opened, or nil.
	lastState, lastChange *event.Event
}

func openPublisher(ctx context.Context, conn *stream.Conn, queue string) (*publisher, error) {
	events, err := conn.Stream(ctx)
	if err != nil {
		return nil, err
	}
	events = stream.ReadFromLeader(events)
	p := &publisher{conn: conn, heads: map[string]uint64{}}
	states, changes := conn.Subjects.State(queue), conn.Subjects.Change(queue)
	p.lastState, p.heads[states], err = lastEvent(ctx, events, states, func(e event.Event) bool { return e.Queue == queue && isVerdict(e) })
	if err == nil {
		p.lastChange, p.heads[changes], err = lastEvent(ctx, events, changes, func(e event.Event) bool { return e.Queue == queue && e.Change != nil })
	}
	if err != nil {
		return nil, conn.Explain(err)
	}
	return p, nil
}

// isVerdict tells a detector's state from a drill, and from what else anybody may publish.
func isVerdict(e event.Event) bool {
	return e.State != nil && !e.State.Drill && e.State.Seq > 0 && e.State.State != "" && !e.Time.IsZero()
}

// publish stores an event. One that is too large goes without its SQL text, so that
// it does not hold up its queue for ever.
func (p *publisher) publish(ctx context.Context, e event.Event) (shortened bool, err error) {
	err = p.send(ctx, e)
	if tooLarge(err) {
		shortened, err = true, p.send(ctx, withoutDetails(e))
	}
	if err != nil && !stream.IsConflict(err) {
		err = p.conn.Explain(err)
	}
	return shortened, err
}

// send expects a sequence, which keeps order and refuses a repeat for ever. The ID does
// that for a replicated stream, where the first attempt may still be in flight.
func (p *publisher) send(ctx context.Context, e event.Event) error {
	message, err := p.conn.Message(e)
	if err != nil {
		return err
	}
	ack, err := p.conn.JS.PublishMsg(ctx, message,
		jetstream.WithMsgID(e.ID), jetstream.WithExpectLastSequencePerSubject(p.heads[message.Subject]), jetstream.WithRetryAttempts(0))
	if err == nil {
		p.heads[message.Subject] = ack.Sequence
	}
	return err
}

func tooLarge(err error) bool {
	const exceedsStreamMaximum = 10054
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.ErrorCode == exceedsStreamMaximum || errors.Is(err, nats.ErrMaxPayload)
}

func withoutDetails(e event.Event) event.Event {
	e = clone(e)
	if e.Change != nil {
		e.Change = new(*e.Change)
		e.Change.Changes = []event.Difference{}
	} else if cause := e.State.Cause; cause != nil {
		e.State.Cause = &event.Cause{Code: cause.Code, Stage: cause.Stage, Command: cause.Command, Summary: cause.Summary, StalledAfterSeconds: cause.StalledAfterSeconds}
	}
	return e
}

// lastEvent returns the last event on a subject that counts, if any, and the
// sequence of the last message there, whatever it is.
func lastEvent(ctx context.Context, events jetstream.Stream, subject string, counts func(event.Event) bool) (last *event.Event, head uint64, err error) {
	consider := func(message *jetstream.RawStreamMsg) {
		if e, err := event.Parse(message.Data); err == nil && counts(e) {
			last = &e
		}
	}
	message, err := events.GetLastMsgForSubject(ctx, subject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	consider(message)
	head = message.Sequence

	// A subject can only be read forwards, so read ever longer ranges before the end.
	for end, length := head, uint64(8); last == nil && end > 1; length *= 2 {
		start := end - min(length, end-1)
		for next := start; next < end; next = message.Sequence + 1 {
			message, err = events.GetMsg(ctx, next, jetstream.WithGetMsgSubject(subject))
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
