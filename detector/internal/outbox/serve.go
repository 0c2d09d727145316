package outbox

import (
	"bytes"
	"context"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

const (
	// checkpointDelay keeps the record's write out of the way of the alert that came with the checkpoint.
	checkpointDelay = 100 * time.Millisecond
	// lastEventDelay is long, as the record's last event is read only once retention has expired it.
	lastEventDelay = 30 * time.Second
)

// serve stores events as they come. It shares the checkpoint only while none waits,
// so that the checkpoint is never ahead of the stream.
func (q *queue) serve(ctx context.Context, instance *instanceState, record queueRecord, p *publisher) error {
	o := q.outbox
	var saveAt time.Time
	for {
		stopping, state := isClosed(o.stopping), o.contents.get(q.name)
		saveAt = nextSave(saveAt, record, state)
		saveNow := !saveAt.IsZero() && (stopping || time.Until(saveAt) <= 0)
		if len(state.Waiting) == 0 && !saveNow {
			q.clearError()
			if stopping {
				return nil
			}
			var due <-chan time.Time
			if !saveAt.IsZero() {
				due = time.After(time.Until(saveAt))
			}
			select {
			case <-q.terms.appended:
			case <-due:
			case <-o.stopping:
			case <-instance.lost:
				return errRecheck
			case <-ctx.Done():
				return ctx.Err()
			}
			continue
		}

		if !instance.valid() {
			return errRecheck
		}
		if len(state.Waiting) > 0 {
			if err := q.store(ctx, p, state.Waiting[0]); err != nil {
				return err
			}
			continue
		}
		record.Checkpoint, record.Last, saveAt = state.Checkpoint, state.Stored, time.Time{}
		if err := o.bucket.putQueue(ctx, q.name, &record); err != nil {
			return err
		}
	}
}

// nextSave returns when to write the record, which is no later than planned; or zero.
func nextSave(planned time.Time, record queueRecord, state queueState) time.Time {
	var at time.Time
	switch {
	case !bytes.Equal(record.Checkpoint, state.Checkpoint):
		at = time.Now().Add(checkpointDelay)
	case idOf(record.Last) != idOf(state.Stored):
		at = time.Now().Add(lastEventDelay)
	}
	if !planned.IsZero() && planned.Before(at) {
		return planned
	}
	return at
}

func (q *queue) store(ctx context.Context, p *publisher, e event.Event) error {
	ctx, cancel := q.outbox.conn.Request(ctx, q.outbox.timing.request)
	defer cancel()
	shortened, err := p.publish(ctx, e)
	if err != nil {
		return err
	}
	if shortened {
		q.log.Warn("an event is too large for NATS, and was stored without its details", "id", e.ID)
	}
	q.outbox.contents.markStored(q.name, e.ID)
	q.clearError()
	return nil
}

func (q *queue) clearError() { q.terms.setRole(func(r *role) { r.err = nil }) }
