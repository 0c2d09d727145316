package outbox

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/incident"
	"github.com/blindspot-pg/blindspot/event"
)

// removeQueues stores a last event for each queue that has left the config.
func (o *Outbox) removeQueues(ctx context.Context) {
	report := func(err error) { o.log.Debug("cannot yet record the removal of a queue", "error", err) }
	names := o.contents.names()
	if o.disk.fresh { // such as a new container, which must ask NATS which queues there were
		o.retry(ctx, func(ctx context.Context, _ *instanceState) (err error) {
			names, err = o.bucket.kv.List(ctx, queueKey)
			return err
		}, report)
	}
	var removals sync.WaitGroup
	for _, name := range names {
		if o.queues[name] == nil {
			removals.Go(func() { o.retry(ctx, newQueue(o, name).remove, report) })
		}
	}
	removals.Wait()
}

// remove ends the history of a queue outside the config, if that is this instance's to
// do, and forgets the queue. It does not take the lead, so a standby that still has
// the queue in its config can do so at any moment.
func (q *queue) remove(ctx context.Context, _ *instanceState) error {
	o := q.outbox
	record, err := o.bucket.queue(ctx, q.name)
	if err != nil {
		return err
	}
	ours := !q.ledByAnother(record)
	if !ours && record.Leader != "" {
		if ours, err = o.replaces(ctx, record.Leader); err != nil {
			return err
		}
		q.adopt(record, o.contents.get(q.name).Stored)
	}
	if ours {
		if err := q.storeRemoval(ctx, record); err != nil {
			return err
		}
	}
	o.contents.forget(q.name)
	return nil
}

func (q *queue) storeRemoval(ctx context.Context, record queueRecord) error {
	o := q.outbox
	p, err := q.reconcile(ctx, record)
	if err != nil {
		return err
	}
	// The publisher notices only events stored from here on, so check that nobody has taken the queue yet.
	again, err := o.bucket.queue(ctx, q.name)
	if err != nil {
		return err
	}
	if again.revision != record.revision {
		return errRecheck
	}

	state := o.contents.get(q.name)
	if last := state.last(); last != nil && !last.State.Removed {
		now := time.Now()
		removal := incident.Removal(last.State, now)
		q.log.Info("the queue is no longer in the config", "ends_incident", removal.Incident)
		o.contents.add(q.name, nil, event.NewState(last.Source, now, removal))
	}
	for state = o.contents.get(q.name); len(state.Waiting) > 0; state = o.contents.get(q.name) {
		if err := q.store(ctx, p, state.Waiting[0]); err != nil {
			return err
		}
	}
	return o.bucket.putQueue(ctx, q.name, &queueRecord{WatchedUntil: state.WatchedUntil, Last: state.Stored, revision: record.revision})
}

// errNoIdentity means that this instance has yet to reach a database.
var errNoIdentity = errors.New("the database has not answered yet")

// replaces reports whether another instance is gone, and was of this deployment: the
// two have a queue of the same name in the same database.
func (o *Outbox) replaces(ctx context.Context, id string) (bool, error) {
	theirs, err := o.bucket.setup(ctx, id)
	shared := o.databases.sharedWith(theirs)
	if err != nil || len(shared) == 0 {
		return false, err
	}
	peer, gone, err := o.endIfSilent(ctx, id)
	if err != nil || !gone {
		return false, err
	}
	readings := o.databases.all()
	for route := range shared {
		mine, theirs := readings[route.mine], peer.Databases[route.theirs]
		if route.mine == route.theirs { // the server may have restarted since
			theirs.Identity.Started = mine.Identity.Started
		}
		switch {
		case theirs.Count == 0:
		case mine.Count == 0:
			err = errNoIdentity
		case mine.Identity.SameDatabase(theirs.Identity):
			return true, nil
		}
	}
	return false, err
}

// endIfSilent ends another instance's lease if it is silent, and reports whether that is over.
func (o *Outbox) endIfSilent(ctx context.Context, id string) (last leaseValue, gone bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	deadline, alive := time.Now().Add(2*o.timing.lease.Takeover), false
	l := o.bucket.lease(id)
	l.Abandoned = func(_ context.Context, peer leaseValue) bool {
		alive = time.Now().After(deadline)
		if alive || isClosed(o.stopping) {
			cancel()
		}
		return peer.Ended || o.embedded
	}
	last, err = l.AwaitEnd(ctx)
	if alive {
		return last, false, nil
	}
	return last, err == nil, err
}
