package outbox

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/blindspot-pg/blindspot/internal/stream"
)

// errRecheck means that who leads may have changed, and the record must be read again.
var errRecheck = errors.New("who leads the queue must be checked again")

// retry calls attempt, whenever the instance has a valid lease, until it succeeds. Once
// the outbox is stopping it gives up at the first failure that is not a lost race.
func (o *Outbox) retry(ctx context.Context, attempt func(context.Context, *instanceState) error, report func(error)) {
	pauses := &backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.2, MaxInterval: 2 * time.Second}
	for instance := o.awaitLease(ctx); instance != nil; instance = o.awaitLease(ctx) {
		start := time.Now()
		err := attempt(ctx, instance)
		if err == nil || ctx.Err() != nil {
			return
		}
		if time.Since(start) > pauses.MaxInterval {
			pauses.Reset()
		}
		var giveUp <-chan struct{}
		if !errors.Is(err, errRecheck) && !stream.IsConflict(err) {
			report(err)
			giveUp = o.stopping
		}
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-giveUp:
			return
		case <-ctx.Done():
		}
	}
}

// awaitLease returns nil if ctx ends, or if the outbox stops while there is no lease
// and either NATS is down or no event waits.
func (o *Outbox) awaitLease(ctx context.Context) *instanceState {
	for stopping := o.stopping; ctx.Err() == nil; {
		instance := o.instance.state()
		if instance.valid() {
			return instance
		}
		if stopping == nil && (instance.err != nil || o.contents.waiting() == 0) {
			break
		}
		select {
		case <-instance.changed:
		case <-stopping:
			stopping = nil
		case <-ctx.Done():
		}
	}
	return nil
}
