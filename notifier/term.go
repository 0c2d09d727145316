package notifier

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/internal/lease"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/notifier/internal/delivery"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// term is one period as the leader. It is the dispatcher's delivery.Store.
type term struct {
	n          *Notifier
	self       holder
	lease      *lease.Lease[holder]
	held       *lease.Held[holder]
	end        context.CancelCauseFunc
	reconnects atomic.Uint64 // the connection's count when the lease was last verified

	dispatcher *delivery.Dispatcher
	// The dispatcher's lock guards these two.
	heartbeats *ledger.HeartbeatMonitor
	crashed    bool // the last leader did not stop cleanly, and what it may have sent is not yet marked unconfirmed

	// caughtUp is set once the events from before this term are applied. Until then
	// it is not known which incidents are over, so nothing is sent.
	caughtUp atomic.Bool
	unacked  atomic.Pointer[jetstream.Msg] // the last message applied

	readingSilences sync.Mutex // keeps an older read from replacing a newer one

	saveSoon chan struct{}
	saving   sync.Mutex // held over a save; guards the next two
	revision uint64     // of the stored ledger
	hasParts bool       // the bucket may hold parts of a ledger
}

// run leads until ctx ends or the lease is lost, and returns the reason.
func (t *term) run(ctx context.Context, horizon time.Time) error {
	n := t.n
	ctx, t.end = context.WithCancelCause(ctx)
	defer t.end(nil)
	defer t.keepLease(context.WithoutCancel(ctx))()

	if err := t.load(ctx, horizon); err != nil {
		return err
	}
	for subject, handle := range map[string]nats.MsgHandler{
		n.conn.Subjects.Heartbeat("*"):      t.onHeartbeat,
		requestSubject(n.conn, silencesKey): func(m *nats.Msg) { t.onSilence(ctx, m) },
	} {
		subscription, err := n.conn.NATS.Subscribe(subject, handle)
		if err != nil {
			return err
		}
		defer func() { _ = subscription.Unsubscribe() }()
	}
	if err := t.loadSilences(ctx); err != nil {
		return err
	}
	// This save also makes any later one by a former leader fail.
	if err := t.save(ctx, false); err != nil {
		return err
	}
	n.reportNATS(leasing, nil)
	n.term.Store(t)
	n.log.Info("notifier is leading")

	var running sync.WaitGroup
	running.Go(func() { t.consume(ctx) })
	running.Go(func() { t.keepSaved(ctx) })
	for timeutil.Sleep(ctx, n.timing.tick) {
		t.tick(ctx)
	}
	running.Wait()
	t.dispatcher.Wait()
	t.saveLast(ctx)
	n.term.Store(nil)
	n.client.DropLeaderProblems()
	return context.Cause(ctx)
}

// keepLease renews the lease in the background. The function that it returns stops that and releases the lease.
func (t *term) keepLease(ctx context.Context) (release func()) {
	renewing, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { t.end(t.held.Keep(renewing, func(err error) { t.n.reportNATS(leasing, err) })) })
	return func() {
		stop()
		running.Wait()
		ctx, cancel := context.WithTimeout(ctx, t.n.client.Timing.Grace)
		defer cancel()
		_ = t.held.Release(ctx) // otherwise a standby finds that nobody answers for it
	}
}

// Confirm fails unless the lease is still held. It makes no request while the last
// renewal is valid and the connection unbroken. After a break it must, because a
// standby does not wait for the lease to run out once nobody answers for the leader.
func (t *term) Confirm(ctx context.Context) error {
	if t.held.Valid() && t.n.conn.Down() == nil && t.n.conn.NATS.Stats().Reconnects == t.reconnects.Load() {
		return nil
	}
	return t.verify(ctx)
}

// verify asks NATS whether the lease is still held, and ends the term if it is lost.
func (t *term) verify(ctx context.Context) error {
	reconnects := t.n.conn.NATS.Stats().Reconnects
	leader, held, err := t.lease.Read(ctx)
	if err == nil && (!held || leader != t.self || !t.held.Valid()) {
		err = t.held.Renew(ctx)
	}
	if err == nil {
		t.reconnects.Store(reconnects)
	}
	if lease.Lost(err) {
		t.end(err)
	} else if ctx.Err() == nil {
		t.n.reportNATS(leasing, err)
	}
	return err
}

// tick does what falls due by the clock.
func (t *term) tick(ctx context.Context) {
	now := time.Now()
	if t.acknowledge() {
		t.SaveSoon()
	}
	connected := t.verify(ctx) == nil && t.loadSilences(ctx) == nil
	reconnects := t.n.conn.NATS.Stats().Reconnects
	if !t.caughtUp.Load() || t.n.onlyDrills {
		return
	}
	t.dispatcher.Update(func(l *ledger.Ledger) bool {
		unwatched := t.heartbeats.Check(now, connected, reconnects)
		return l.Tick(now) || unwatched
	})
}

func (t *term) onHeartbeat(m *nats.Msg) {
	queue, now := strings.TrimPrefix(m.Subject, t.n.conn.Subjects.Heartbeat("")), time.Now()
	t.dispatcher.Update(func(*ledger.Ledger) bool { return t.heartbeats.Heartbeat(queue, now) })
}
