package notifier

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/internal/lease"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/notifier/internal/delivery"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// saveDelay keeps a save from competing with the delivery that caused it, and lets one save cover a burst.
const saveDelay = 100 * time.Millisecond

func (n *Notifier) ledgerKey() string { return ledgerKey + n.receiver.Suffix() }

func (n *Notifier) newLedger(horizon time.Time) *ledger.Ledger {
	var tracker ledger.Tracker
	if receiver, ok := n.receiver.(delivery.Tracking); ok {
		tracker = receiver.Track()
	}
	l := ledger.New(n.cfg.Queues, tracker, horizon)
	l.Environment, l.OnlyDrills = n.cfg.Environment, n.onlyDrills
	if receiver, ok := n.receiver.(delivery.Filtering); ok {
		l.States = receiver.States()
	}
	if receiver, ok := n.receiver.(delivery.Damping); ok {
		l.Damped = receiver.Damped() && !n.cfg.NoFlapDetection
	}
	return l
}

// load reads the ledger, and makes the dispatcher that guards it.
func (t *term) load(ctx context.Context, horizon time.Time) error {
	n := t.n
	value, revision, err := n.kv.Get(ctx, n.ledgerKey())
	if err != nil {
		return err
	}
	l := n.newLedger(horizon)
	if value != nil {
		err = l.Unpack(value, func(key string) ([]byte, error) { return t.readPart(ctx, key, revision) })
	}
	if errors.Is(err, ledger.ErrDamaged) {
		n.log.Error("starting afresh: open incidents are sent again", "error", err)
		l = n.newLedger(horizon)
	} else if err != nil {
		return err
	}
	// The config of a drill need not be the one that is deployed.
	if receiver, ok := n.receiver.(delivery.Addressed); ok && !n.onlyDrills {
		if moved := l.SetAddress(receiver.Address()); moved != nil {
			n.log.Warn("the receiver's key or address has changed, so its open alerts are sent again; end those at the old one by hand", "queues", moved)
		}
	}
	t.revision, t.crashed = revision, !l.Running.IsZero()
	t.dispatcher, t.heartbeats = n.client.NewDispatcher(l, t), ledger.NewHeartbeatMonitor(l, n.timing.unwatched)
	return nil
}

// readPart reads a part of the ledger whose head has the revision.
func (t *term) readPart(ctx context.Context, key string, head uint64) ([]byte, error) {
	t.hasParts = true
	part, _, err := t.n.kv.Get(ctx, key)
	if err != nil || part != nil {
		return part, err
	}
	// The part is lost, unless the former leader has saved once more and removed it.
	_, revision, err := t.n.kv.Get(ctx, t.n.ledgerKey())
	if err == nil && revision != head {
		err = stream.ErrConflict
	}
	return nil, err
}

// SaveSoon implements delivery.Store.
func (t *term) SaveSoon() {
	select {
	case t.saveSoon <- struct{}{}:
	default:
	}
}

// Save implements delivery.Store.
func (t *term) Save(ctx context.Context) error { return t.save(ctx, false) }

func (t *term) keepSaved(ctx context.Context) {
	var took time.Duration
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.saveSoon:
		}
		// A large ledger is saved less often, so that saving leaves time for the rest.
		if !timeutil.Sleep(ctx, min(max(saveDelay, 4*took), 20*saveDelay)) {
			return
		}
		began := time.Now()
		err := t.Save(ctx)
		took = time.Since(began)
		if ctx.Err() != nil {
			return
		}
		t.n.reportNATS(saving, err)
		if err != nil && timeutil.Sleep(ctx, t.n.timing.retry) {
			t.SaveSoon()
		}
	}
}

// saveLast hands the ledger to the next leader, after the term's ctx has ended.
func (t *term) saveLast(ctx context.Context) {
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, lease.ErrDeposed):
		return
	case errors.Is(cause, lease.ErrMissing):
		t.revision = 0 // the bucket is a new one
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), t.n.client.Timing.Grace)
	defer cancel()
	t.acknowledge()
	if err := t.save(ctx, true); err != nil {
		t.n.log.Warn("cannot save the notifier's state; the next leader checks what was sent", "error", err)
	}
}

func (t *term) save(ctx context.Context, last bool) error {
	t.saving.Lock()
	defer t.saving.Unlock()
	var value []byte
	var err error
	t.dispatcher.View(func(l *ledger.Ledger) {
		switch {
		case t.crashed: // the time of the crashed leader's last save is still needed
		case last:
			l.Running = time.Time{}
		default:
			l.Running = time.Now()
		}
		value, err = json.Marshal(l)
	})
	if err == nil {
		value, err = ledger.Pack(value)
	}
	if err == nil {
		err = t.put(ctx, value)
	}
	if err != nil {
		return fmt.Errorf("save its state: %w", err)
	}
	return nil
}

func (t *term) put(ctx context.Context, packed []byte) error {
	err := t.write(ctx, packed, t.revision)
	if !errors.Is(err, stream.ErrConflict) {
		return err
	}
	// Either the lease is lost, or a save of ours that timed out has been stored.
	_, revision, err := t.n.kv.Get(ctx, t.n.ledgerKey())
	if err == nil {
		err = t.verify(ctx)
	}
	if err == nil {
		err = t.write(ctx, packed, revision)
	}
	return err
}

// write stores the parts, then the head if it still has the revision, and then removes all earlier parts.
func (t *term) write(ctx context.Context, packed []byte, revision uint64) error {
	kv, key := t.n.kv, t.n.ledgerKey()
	// Half of a NATS message leaves room for base64 and the keys.
	chunks := slices.Collect(slices.Chunk(packed, int(max(t.n.conn.NATS.MaxPayload()/2, 1024))))
	head, first := ledger.Head{Format: ledger.Format, Gzip: chunks[0]}, uint64(0)
	for _, chunk := range chunks[1:] {
		part := key + "." + rand.Text()
		t.hasParts = true
		written, err := kv.Put(ctx, part, chunk, 0)
		if err != nil {
			return err
		}
		head.Parts, first = append(head.Parts, part), cmp.Or(first, written)
	}
	value, err := json.Marshal(head)
	if err == nil {
		revision, err = kv.Put(ctx, key, value, revision)
	}
	if err != nil {
		return err
	}
	t.revision = revision
	// If this fails, the next save removes them.
	if t.hasParts && kv.Delete(ctx, key+".*", cmp.Or(first, revision)-1) == nil {
		t.hasParts = first != 0
	}
	return nil
}
