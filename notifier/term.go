package notifier

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/internal/slackapi"
)

const (
	ledgerKey = "ledger"
	// saveDelay keeps a save from competing with the post that caused it, and
	// lets one save cover a burst.
	saveDelay = 100 * time.Millisecond
)

// term is one spell as the leader.
type term struct {
	*Notifier
	slack        *slackapi.Client
	bucket       jetstream.KeyValue
	subject      string
	posts, edits *rate.Limiter // Slack's limits for the whole workspace
	end          context.CancelCauseFunc
	workers      sync.WaitGroup
	startLane    func(*lane)
	saveSoon     chan struct{}

	reading sync.Mutex // keeps an older read of the silences from replacing a newer

	saving   sync.Mutex
	revision uint64 // of ledgerKey

	state   sync.Mutex // guards the rest
	ledger  *ledger.Ledger
	crashed bool          // the last leader did not stop cleanly, and its posts are not yet in doubt
	live    bool          // the events stored before this term are folded in, so posting may begin
	unacked jetstream.Msg // the last one taken since the last save
	lanes   map[ledger.Lane]*lane
	hearing hearing
}

func newTerm(n *Notifier, slack *slackapi.Client, bucket jetstream.KeyValue) *term {
	// Rate and burst together stay below 300 posts and 50 edits a minute.
	minute := 60 * n.timing.pace
	posts, edits := rate.NewLimiter(rate.Every(minute/180), 100), rate.NewLimiter(rate.Every(minute/40), 8)
	// The last leader may just have used the burst. Edits can wait for a new one, as alerts cannot.
	edits.AllowN(time.Now(), edits.Burst())
	return &term{
		Notifier: n, slack: slack, bucket: bucket, saveSoon: make(chan struct{}, 1), posts: posts, edits: edits,
		lanes: map[ledger.Lane]*lane{}, hearing: hearing{limit: n.timing.unheard, heard: map[string]time.Time{}},
	}
}

func (t *term) lead(ctx context.Context, horizon time.Time) error {
	ctx, t.end = context.WithCancelCause(ctx)
	defer t.end(nil)
	t.startLane = func(l *lane) { t.workers.Go(func() { l.drain(ctx) }) }
	if err := t.load(ctx, horizon); err != nil {
		return err
	}
	if err := t.readSilences(ctx); err != nil {
		return err
	}
	// This save also makes any by a former leader fail.
	if err := t.save(ctx, false); err != nil {
		return err
	}
	heartbeats, err := t.conn.NATS.Subscribe(t.conn.Subjects.Heartbeat("*"), t.hear)
	if err != nil {
		return err
	}
	t.report(aboutLead, "")
	t.leading.Store(true)
	t.log.Info("notifier is leading")

	t.workers.Go(func() { t.consume(ctx) })
	t.workers.Go(func() { t.keepSaved(ctx) })
	t.keepTime(ctx)
	_ = heartbeats.Unsubscribe()
	t.state.Lock()
	t.startLane = func(*lane) {}
	t.state.Unlock()
	t.workers.Wait()

	if !errors.Is(context.Cause(ctx), errDeposed) {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), t.timing.grace)
		defer cancel()
		if err := t.save(last, true); err != nil {
			t.log.Warn("cannot save the notifier's state; the next start checks what was posted", "error", err)
		}
	}
	t.leading.Store(false)
	t.waiting.Store(0)
	t.dropTermProblems()
	return context.Cause(ctx)
}

func (t *term) load(ctx context.Context, horizon time.Time) error {
	l := ledger.New(t.cfg, horizon)
	entry, err := t.bucket.Get(ctx, ledgerKey)
	if err == nil {
		t.revision = entry.Revision()
		var stored *ledger.Ledger
		if stored, err = ledger.Unpack(t.cfg, entry.Value()); err == nil {
			l = stored
		}
	}
	if errors.Is(err, ledger.ErrDamaged) {
		t.log.Error("starting afresh: open incidents are posted again", "error", err)
	} else if err != nil && !errors.Is(err, jetstream.ErrKeyNotFound) {
		return err
	}
	l.OnlyDrills = t.onlyDrills
	t.state.Lock()
	defer t.state.Unlock()
	t.ledger, t.crashed = l, !l.Running.IsZero()
	return nil
}

// change lets do alter the ledger. If do reports a change, the ledger is saved
// soon and any lane with something to send is set going.
func (t *term) change(do func(l *ledger.Ledger) bool) {
	t.state.Lock()
	defer t.state.Unlock()
	if do(t.ledger) {
		t.wantSave()
		t.dispatch()
	}
}

func (t *term) wantSave() {
	select {
	case t.saveSoon <- struct{}{}:
	default:
	}
}

func (t *term) keepSaved(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.saveSoon:
		}
		if !timeutil.Sleep(ctx, saveDelay) {
			return
		}
		err := t.save(ctx, false)
		if ctx.Err() != nil {
			return
		}
		t.reportStore(aboutSaving, err)
		if err != nil && timeutil.Sleep(ctx, t.timing.poll) {
			t.wantSave()
		}
	}
}

func (t *term) save(ctx context.Context, stopping bool) error {
	t.saving.Lock()
	defer t.saving.Unlock()

	t.state.Lock()
	switch {
	case t.crashed:
	case stopping:
		t.ledger.Running = time.Time{}
	default:
		t.ledger.Running = time.Now()
	}
	value, err := json.Marshal(t.ledger)
	taken := t.unacked
	t.unacked = nil
	t.state.Unlock()

	if err == nil {
		value, err = ledger.Pack(value)
	}
	if err == nil {
		err = t.store(ctx, value)
	}
	// A restart goes by the saved cursor, so acknowledging is safe even after a
	// failed save, and keeps alerts flowing.
	if taken != nil {
		_ = taken.Ack()
	}
	if err != nil {
		return fmt.Errorf("save its state: %w", t.conn.Explain(err))
	}
	return nil
}

func (t *term) store(ctx context.Context, value []byte) error {
	revision, err := swap(ctx, t.bucket, ledgerKey, value, t.revision)
	if lostRace(err) {
		// Either the lead is lost, or a save of ours that timed out has landed.
		if revision, err = readKey(ctx, t.bucket, ledgerKey, new(struct{})); err == nil {
			err = t.confirm(ctx)
		}
		if err == nil {
			revision, err = swap(ctx, t.bucket, ledgerKey, value, revision)
		}
	}
	if err == nil {
		t.revision = revision
	}
	return err
}
