package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/stream"
)

// A task is one exchange with NATS about one queue.
type task func(context.Context, link, *queue) error

// serve does everything that one queue needs of NATS, one task at a time.
func (j *Outbox) serve(ctx context.Context, q *queue) {
	retry := &backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.2, MaxInterval: 2 * time.Second}
	for {
		var again <-chan time.Time
		saveAt, err := j.catchUp(ctx, q)
		if ctx.Err() != nil {
			return
		}
		j.report(q, err)
		if err != nil {
			again = time.After(retry.NextBackOff())
		} else if retry.Reset(); !saveAt.IsZero() {
			again = time.After(time.Until(saveAt))
		}
		select {
		case <-ctx.Done():
			return
		case <-q.forgotten:
			return
		case <-q.work:
		case <-again:
		}
	}
}

// catchUp runs tasks until none is due, and returns when the next will be.
func (j *Outbox) catchUp(ctx context.Context, q *queue) (time.Time, error) {
	for first := true; ; first = false {
		next, l, due := j.nextTask(q, first)
		if next == nil {
			return due, nil
		}
		if err := next(ctx, l, q); err != nil {
			return time.Time{}, err
		}
	}
}

func (j *Outbox) nextTask(q *queue, justWoken bool) (next task, l link, due time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.checkPulse()
	if !j.leased() || !q.wanted && !q.removed {
		return nil, l, due
	}
	if j.holds(q) && q.heads != nil && q.removed {
		j.addRemoval(q)
	}
	switch {
	case !j.holds(q):
		if q.leader == nil || justWoken {
			next = j.chore(j.takeClaim)
		}
	case q.heads == nil:
		next = j.chore(j.reconcile)
	case len(q.Waiting) > 0:
		next = j.storeFirst
	case q.removed || !q.saveAt.IsZero() && (j.stopping || time.Until(q.saveAt) <= 0):
		next = j.chore(j.saveClaim)
	default:
		due = q.saveAt
	}
	return next, *j.link, due
}

// chore makes a task wait its turn, and bounds it from then on.
func (j *Outbox) chore(do task) task {
	return func(ctx context.Context, l link, q *queue) error {
		if err := j.chores.Acquire(ctx, 1); err != nil {
			return err
		}
		defer j.chores.Release(1)
		ctx, cancel := j.conn.Request(ctx, j.timing.request)
		defer cancel()
		return do(ctx, l, q)
	}
}

func (j *Outbox) report(q *queue, err error) {
	if conflict(err) {
		return // an ordinary race, which the next attempt settles
	}
	missing := errors.Is(err, jetstream.ErrStreamNotFound)
	if err != nil {
		err = fmt.Errorf("queue %s: %w", q.name, j.conn.Explain(err))
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if missing {
		j.link.reopen = true
		signal(j.attendNow)
	}
	if err != nil && q.trouble == nil && j.trouble == nil {
		j.log.Warn("cannot store the queue's events; they wait in the data directory", "error", err)
	}
	if q.trouble = err; err != nil {
		signal(q.changed)
	}
}

// storeFirst publishes the oldest waiting event. The expected sequence keeps
// order and refuses a repeat for ever; the ID does that for a replicated stream,
// where the first attempt may still be in flight.
func (j *Outbox) storeFirst(ctx context.Context, _ link, q *queue) error {
	j.mu.Lock()
	if len(q.Waiting) == 0 {
		j.mu.Unlock()
		return nil
	}
	e := q.Waiting[0]
	subject := j.conn.Subjects.Of(e)
	head := q.heads[subject]
	j.mu.Unlock()

	ctx, cancel := j.conn.Request(ctx, j.timing.request)
	defer cancel()
	ack, err := j.publish(ctx, e, head)
	if tooLarge(err) {
		j.log.Warn("an event is too large for NATS; storing it without its details", "queue", q.name, "id", e.ID)
		ack, err = j.publish(ctx, withoutDetails(e), head)
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil {
		q.heads = nil // it may have landed, or another's may have
		return err
	}
	j.disk.write(record{Queue: q.name, Stored: e.ID})
	q.noteUnsaved()
	if q.heads[subject], q.trouble = ack.Sequence, nil; ack.Duplicate {
		q.heads = nil
	}
	return nil
}

func (j *Outbox) publish(ctx context.Context, e event.Event, head uint64) (*jetstream.PubAck, error) {
	message, err := stream.Message(j.conn.Subjects, e)
	if err != nil {
		return nil, err
	}
	return j.conn.JS.PublishMsg(ctx, message,
		jetstream.WithMsgID(e.ID), jetstream.WithExpectLastSequencePerSubject(head), jetstream.WithRetryAttempts(0))
}

func tooLarge(err error) bool {
	const exceedsStreamMaximum = 10054
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.ErrorCode == exceedsStreamMaximum || errors.Is(err, nats.ErrMaxPayload)
}

// withoutDetails leaves out the SQL text, so that one huge event does not hold up its queue for ever.
func withoutDetails(e event.Event) event.Event {
	if e = clone(e); e.Change != nil {
		e.Change = new(*e.Change)
		e.Change.Changes = []event.Difference{}
	} else if cause := e.State.Cause; cause != nil {
		e.State.Cause = &event.Cause{Code: cause.Code, Command: cause.Command, Summary: cause.Summary}
	}
	return e
}
