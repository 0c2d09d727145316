package outbox

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// queue does all that one queue needs of NATS, in one goroutine: it takes the lead,
// checks its history against the stream's, and stores events. Any error starts that over.
type queue struct {
	name   string
	outbox *Outbox
	terms  *terms
	log    *slog.Logger

	wanted     chan struct{} // closed by the first call of Lead
	markWanted func()
}

func newQueue(o *Outbox, name string) *queue {
	q := &queue{name: name, outbox: o, log: o.log.With("queue", name), wanted: make(chan struct{})}
	q.markWanted = sync.OnceFunc(func() { close(q.wanted) })
	q.terms = &terms{
		name: name, contents: o.contents, freezes: o.freezes, writeLimit: o.timing.write, stopping: o.stopping,
		changed: make(chan struct{}, 1), appended: make(chan struct{}, 1),
	}
	return q
}

func (q *queue) run(ctx context.Context) {
	select {
	case <-q.wanted:
		q.outbox.retry(ctx, q.lead, q.report)
	case <-q.outbox.stopping:
	case <-ctx.Done():
	}
}

func (q *queue) report(err error) {
	before := q.terms.setRole(func(r *role) { r.leadsAs, r.err = "", fmt.Errorf("queue %s: %w", q.name, err) })
	if before.err == nil && q.outbox.conn.Down() == nil {
		q.log.Warn("cannot store the queue's events; they wait in the data directory", "error", err)
	}
}

// lead returns nil once the outbox is stopping and the queue has nothing left to store.
func (q *queue) lead(ctx context.Context, instance *instanceState) error {
	before := q.terms.setRole(func(r *role) { r.leadsAs = "" })
	if before.standby && isClosed(q.outbox.stopping) {
		return nil
	}
	record, err := q.take(ctx, instance)
	if err != nil {
		return err
	}
	if q.terms.setRole(func(r *role) { r.standby = false }).standby {
		q.log.Info("took over the queue")
	}
	publisher, err := q.reconcile(ctx, record)
	if err != nil {
		return err
	}
	q.terms.setRole(func(r *role) { r.leadsAs = instance.id })
	return q.serve(ctx, instance, record, publisher)
}

// take makes the queue's record name this instance. If another leads, it waits for
// that lease to end and returns errRecheck.
func (q *queue) take(ctx context.Context, instance *instanceState) (queueRecord, error) {
	o := q.outbox
	record, err := o.bucket.queue(ctx, q.name)
	if err == nil && record.missing && q.terms.getRole().standby {
		// NATS has lost the bucket. The leader knows more, so it gets time to write its record again.
		timeutil.Sleep(ctx, 2*o.timing.lease.Renew)
		record, err = o.bucket.queue(ctx, q.name)
	}
	if err != nil {
		return record, err
	}

	if record.Leader != instance.id {
		var last leaseValue
		if record.Leader != "" {
			var held bool
			last, held, err = o.bucket.lease(record.Leader).Read(ctx)
			if err != nil {
				return record, err
			}
			if held && !last.Ended {
				return record, q.standBy(ctx, record.Leader)
			}
		}
		if q.ledByAnother(record) { // before the write, which erases the evidence
			record.WatchedUntil = timeutil.Later(record.WatchedUntil, last.StoredUntil)
			q.adopt(record, o.contents.get(q.name).Stored)
		}
		record.Leader = instance.id
		if err := o.bucket.putQueue(ctx, q.name, &record); err != nil {
			return record, err
		}
	}
	if o.contents.get(q.name).Leader != instance.id {
		o.contents.update(q.name, func(s *queueState) { s.Leader = instance.id })
	}
	return record, nil
}

// ledByAnother reports whether another instance has led the queue since this slot did.
func (q *queue) ledByAnother(record queueRecord) bool {
	return !record.missing && (record.Leader == "" || record.Leader != q.outbox.contents.get(q.name).Leader)
}

func (q *queue) standBy(ctx context.Context, leader string) error {
	if !q.terms.getRole().standby {
		q.log.Info("standing by: another instance leads the queue", "instance", leader)
	}
	q.logDropped(q.terms.discard(role{standby: true}, func(s *queueState) { s.Leader = "" }))
	select {
	case <-q.outbox.peers.watch(ctx, leader):
	case <-q.outbox.stopping:
	}
	return errRecheck
}

// adopt gives up this slot's history of the queue, and goes on from the last event
// and the record. The next term's first event has a gap over the time between.
func (q *queue) adopt(record queueRecord, last *event.Event) {
	q.logDropped(q.terms.discard(role{standby: q.terms.getRole().standby}, func(s *queueState) {
		s.Stored, s.WatchedUntil = last, record.WatchedUntil
		if record.Checkpoint != nil {
			s.Checkpoint = record.Checkpoint
		}
	}))
}

func (q *queue) logDropped(events int) {
	if events > 0 {
		q.log.Warn("dropped events that were not stored, because another instance has led the queue since", "events", events)
	}
}

// reconcile brings the outbox into line with the stream, which is the truth.
func (q *queue) reconcile(ctx context.Context, record queueRecord) (p *publisher, err error) {
	o := q.outbox
	err = o.bucket.inTurn(ctx, func(ctx context.Context) error {
		p, err = openPublisher(ctx, o.conn, q.name)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, landed := range []*event.Event{p.lastState, p.lastChange} {
		if landed != nil { // perhaps with its acknowledgement lost
			o.contents.markStored(q.name, landed.ID)
		}
	}

	stored := o.contents.get(q.name).Stored
	switch {
	case p.lastState != nil:
		if p.lastState.ID != idOf(stored) {
			q.adopt(record, p.lastState)
		}
	// The subject has expired or was wiped.
	case stateOf(record.Last).Seq > stateOf(stored).Seq:
		q.adopt(record, record.Last)
	case q.terms.restate():
		q.log.Warn("the stream has lost the queue's open incident; storing it again")
	}
	return p, nil
}
