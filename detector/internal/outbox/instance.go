package outbox

import (
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"sync/atomic"
	"time"

	"github.com/blindspot-pg/blindspot/internal/lease"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// instance keeps this process's lease, on which all its queues depend: one write
// renews them all, and one frees them all.
//
// An instance ID lasts exactly as long as its lease. It survives a kill and a quick
// restart, but once the lease has ended the process takes a new ID. So a queue whose
// leader has no lease is free, and stays free until somebody writes its record.
type instance struct {
	bucket    *bucket
	contents  *contents
	databases *databases
	log       *slog.Logger
	current   atomic.Pointer[instanceState]
	// lostID is not resumed: a process with a copy of the data directory may hold it.
	lostID string
}

// instanceState is the instance at one moment.
type instanceState struct {
	id      string
	held    *lease.Held[leaseValue] // nil while there is no lease
	lost    <-chan struct{}         // closed when that lease is lost
	err     error                   // why the last request about the lease failed
	changed chan struct{}           // closed when there is a newer state
}

// valid reports whether the instance may store events.
func (s *instanceState) valid() bool { return s.held != nil && s.held.Valid() }

func newInstance(bucket *bucket, contents *contents, databases *databases, log *slog.Logger) *instance {
	i := &instance{bucket: bucket, contents: contents, databases: databases, log: log}
	i.current.Store(&instanceState{changed: make(chan struct{})})
	return i
}

func (i *instance) state() *instanceState { return i.current.Load() }

func (i *instance) run(ctx context.Context) {
	for ctx.Err() == nil {
		held, err := i.join(ctx)
		if err != nil {
			i.publish(ctx, instanceState{err: err})
			timeutil.Sleep(ctx, i.bucket.timing.lease.Poll)
			continue
		}
		i.keep(ctx, held)
	}
}

// keep returns when the lease is lost or ctx ends.
func (i *instance) keep(ctx context.Context, held *lease.Held[leaseValue]) {
	lost := make(chan struct{})
	report := func(err error) {
		i.publish(ctx, instanceState{id: i.contents.instanceID(), held: held, lost: lost, err: err})
	}
	report(nil)
	if err := held.Keep(ctx, report); lease.Lost(err) {
		i.log.Warn("this instance has lost its lease, and is checking who leads its queues", "reason", err)
		i.lostID = i.contents.instanceID()
		i.publish(ctx, instanceState{})
		close(lost)
	}
}

func (i *instance) publish(ctx context.Context, next instanceState) {
	if ctx.Err() != nil {
		return
	}
	next.changed = make(chan struct{})
	before := i.current.Swap(&next)
	close(before.changed)
	if next.err != nil && before.err == nil {
		i.log.Warn("cannot store events; they wait in the data directory", "error", next.err)
	} else if next.err == nil && before.err != nil {
		i.log.Info("events can be stored again", "waiting", i.contents.waiting())
	}
}

// join resumes the slot's lease if it can, and otherwise takes one under a new ID.
func (i *instance) join(ctx context.Context) (*lease.Held[leaseValue], error) {
	if former := i.contents.instanceID(); former != "" && former != i.lostID {
		held, err := i.resume(ctx, former)
		if !lease.Lost(err) {
			return held, err
		}
	}
	if err := i.bucket.conn.Down(); err != nil {
		return nil, err
	}
	id := rand.Text()
	select {
	case <-i.contents.change(record{Instance: id}):
	case <-time.After(i.bucket.timing.write):
	}
	held, err := i.lease(id).Acquire(ctx)
	if err != nil {
		return nil, err
	}
	_, err = i.bucket.put(ctx, setupKey+id, i.databases.setup, 0)
	return held, err
}

// resume ends the lease instead if the queues have changed, which lets a standby
// take those that this instance has dropped.
func (i *instance) resume(ctx context.Context, id string) (*lease.Held[leaseValue], error) {
	before, err := i.bucket.setup(ctx, id)
	if err != nil {
		return nil, err
	}
	l := i.lease(id)
	if before == nil || !maps.Equal(before, i.databases.setup) {
		l.Abandoned = func(context.Context, leaseValue) bool { return true }
		if _, err := l.AwaitEnd(ctx); err != nil {
			return nil, err
		}
	}
	return l.Resume(ctx)
}

func (i *instance) lease(id string) *lease.Lease[leaseValue] {
	l := i.bucket.lease(id)
	l.Value = func() leaseValue {
		return leaseValue{StoredUntil: i.contents.storedUntil(id), Databases: i.databases.all()}
	}
	return l
}

// release hands all queues over. Call it once run has returned.
func (i *instance) release(ctx context.Context) {
	if state := i.state(); state.held != nil && state.err == nil {
		if err := state.held.Release(ctx); err != nil {
			i.log.Warn("could not hand the queues over; a standby takes them within 10 s", "error", err)
		}
	}
}
