package outbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// ErrOtherDatabase means that another deployment uses the same NATS stream and queue name.
var ErrOtherDatabase = errors.New("the blindspot that leads it watches another database")

// peers watches the leases of the instances that this one stands by for, each with
// one goroutine however many queues it leads.
type peers struct {
	bucket    *bucket
	databases *databases
	embedded  bool
	log       *slog.Logger
	watchers  sync.WaitGroup

	// refusal ends, with ErrOtherDatabase as its cause, if this instance must not stand by.
	refusal context.Context
	refuse  context.CancelCauseFunc

	mu          sync.Mutex
	ended       map[string]chan struct{} // by instance ID
	unconfirmed map[string][]string      // queue names, by instance ID
}

func newPeers(bucket *bucket, databases *databases, embedded bool, log *slog.Logger) *peers {
	p := &peers{bucket: bucket, databases: databases, embedded: embedded, log: log, ended: map[string]chan struct{}{}, unconfirmed: map[string][]string{}}
	p.refusal, p.refuse = context.WithCancelCause(context.Background())
	return p
}

// watch returns a channel that is closed when an instance's lease has ended, or ctx has.
func (p *peers) watch(ctx context.Context, id string) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ended := p.ended[id]; ended != nil {
		return ended
	}
	ended := make(chan struct{})
	p.ended[id] = ended
	p.watchers.Go(func() {
		comparisons := map[route]*comparison{}
		for p.awaitEnd(ctx, id, comparisons) != nil && timeutil.Sleep(ctx, p.bucket.timing.lease.Poll) {
			p.log.Debug("cannot read another instance's lease", "instance", id)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.ended, id)
		delete(p.unconfirmed, id)
		close(ended)
	})
	return ended
}

func (p *peers) awaitEnd(ctx context.Context, id string, comparisons map[route]*comparison) error {
	theirs, err := p.bucket.setup(ctx, id)
	if err != nil {
		return err
	}
	shared := p.databases.sharedWith(theirs)
	l := p.bucket.lease(id)
	l.Abandoned = func(_ context.Context, peer leaseValue) bool {
		p.compare(id, peer, shared, comparisons)
		// Only one `run` can have the embedded server, so any other has exited.
		return peer.Ended || p.embedded
	}
	_, err = l.AwaitEnd(ctx)
	return err
}

func (p *peers) compare(id string, peer leaseValue, shared map[route][]string, comparisons map[route]*comparison) {
	now, mine := time.Now(), p.databases.all()
	var unconfirmed []string
	for route, queues := range shared {
		if comparisons[route] == nil {
			comparisons[route] = new(comparison)
		}
		c := comparisons[route]
		c.observe(now, mine[route.mine], peer.Databases[route.theirs])
		if c.differs() {
			p.refuse(otherDatabaseError(slices.Min(queues), c))
		}
		if c.unconfirmed(now) {
			unconfirmed = append(unconfirmed, queues...)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unconfirmed[id] = unconfirmed
}

func otherDatabaseError(queue string, c *comparison) error {
	where := "on another server"
	if c.mine.Identity.SameServer(c.theirs.Identity) {
		where = "on the same server"
	}
	return fmt.Errorf("cannot stand by for queue %s: %w (%q %s, while this one watches %q). "+
		"To share one NATS, give each deployment its own nats.prefix and nats.stream",
		queue, ErrOtherDatabase, c.theirs.Identity.Database, where, c.mine.Identity.Database)
}

func (p *peers) unconfirmedQueues() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	queues := slices.Concat(slices.Collect(maps.Values(p.unconfirmed))...)
	slices.Sort(queues)
	return slices.Compact(queues)
}
