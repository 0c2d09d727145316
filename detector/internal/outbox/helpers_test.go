package outbox

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

func TestMain(m *testing.M) {
	// These tests spend their time waiting for renewals and reconnections.
	_ = flag.Set("test.parallel", "16")
	goleak.VerifyTestMain(m)
}

// process stands for one `blindspot run`.
type process struct {
	*Outbox
	t    testing.TB
	stop func() // as SIGTERM
	kill func() // as SIGKILL
}

func watching(cfg *config.Config, queues ...string) *config.Config {
	changed := *cfg
	changed.Queues = nil
	for _, name := range queues {
		changed.Queues = append(changed.Queues, config.Queue{Name: name, Database: "postgres://watcher:hunter2@db/app"})
	}
	return &changed
}

func through(proxy *streamtest.Proxy, cfg *config.Config) *config.Config {
	changed := *cfg
	changed.NATS.URL = config.Secret(proxy.URL())
	return &changed
}

// open returns an outbox for which no pause of the machine or its disk is too long.
// The lease's own tests cover the timing; these use depose in place of waiting.
func open(t testing.TB, cfg *config.Config) *Outbox {
	t.Helper()
	patient := timingFor(false)
	patient.lease.Renew, patient.lease.Poll = 200*time.Millisecond, 50*time.Millisecond
	patient.lease.Valid, patient.lease.Takeover, patient.freeze, patient.write = time.Hour, time.Hour, time.Hour, time.Hour
	if cfg.NATS.Replicas == 1 { // a cluster leaves requests unanswered while it elects
		patient.request, patient.lease.Request, patient.flush = 20*time.Second, 20*time.Second, 20*time.Second
	}
	o, err := openWith(cfg, streamtest.Serve(t, cfg), slog.New(slog.NewTextHandler(t.Output(), nil)), patient)
	must(t, err)
	return o
}

// depose ends an instance's lease, as the takeover time would.
func (p *process) depose(instance string) {
	p.t.Helper()
	l := p.bucket.lease(instance)
	l.Abandoned = func(context.Context, leaseValue) bool { return true }
	wait.For(p.t, "the lease to end", func() bool {
		_, err := l.AwaitEnd(p.t.Context())
		return err == nil
	})
}

// identify tells the process which database its queues are in.
func (p *process) identify(identity pg.Identity) {
	for _, address := range p.databases.setup {
		p.databases.set(address, identity)
	}
}

// start runs a process that is to be stopped.
func start(t testing.TB, cfg *config.Config) *process {
	t.Helper()
	p := &process{Outbox: open(t, cfg), t: t}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- p.Run(ctx) }()
	p.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
		p.conn.Close()
	})
	t.Cleanup(p.stop)
	return p
}

// startDoomed runs a process that is to be killed: nothing is flushed, synced or released.
func startDoomed(t testing.TB, cfg *config.Config) *process {
	t.Helper()
	p := &process{Outbox: open(t, cfg), t: t}
	_, halt := p.start(t.Context())
	p.kill = sync.OnceFunc(func() {
		halt()
		p.disk.setFile(nil)
		_ = p.disk.lock.Unlock()
		p.conn.Close()
	})
	t.Cleanup(p.kill)
	return p
}

// watcher stands for the detector of one queue.
type watcher struct {
	*Term
	t    testing.TB
	name string
	last event.State
}

func (p *process) lead(queue string) *watcher {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), time.Minute)
	defer cancel()
	term, err := p.Lead(ctx, queue)
	must(p.t, err)
	return &watcher{Term: term, t: p.t, name: queue, last: stateOf(term.Last)}
}

// standBy asks for a queue and returns once it is known to be another's.
func (p *process) standBy(queue string) {
	p.t.Helper()
	ctx, cancel := context.WithCancel(p.t.Context())
	cancel()
	if _, err := p.Lead(ctx, queue); err == nil {
		p.t.Fatal("a second instance leads the queue")
	}
	wait.For(p.t, "the instance to stand by", func() bool { return p.standsBy(queue) })
}

func (p *process) standsBy(queue string) bool { return p.queues[queue].terms.getRole().standby }

// flushed waits until every event and checkpoint is in NATS, and every removal is done.
func (p *process) flushed() {
	p.t.Helper()
	wait.For(p.t, "the outbox to empty", func() bool {
		for _, name := range p.contents.names() {
			q := p.queues[name]
			if q == nil {
				return false
			}
			if checkpoint := p.Checkpoint(name); q.terms.getRole().leadsAs != "" && len(checkpoint) < 1<<20 {
				record, err := p.bucket.queue(p.t.Context(), name)
				if err != nil || string(record.Checkpoint) != string(checkpoint) {
					return false
				}
			}
		}
		waiting, err := p.Backlog()
		return waiting == 0 && err == nil
	})
}

func (p *process) troubled(text string) {
	p.t.Helper()
	wait.For(p.t, "the backlog's error to say "+text, func() bool {
		_, err := p.Backlog()
		return err != nil && strings.Contains(err.Error(), text)
	})
}

// following returns the state that a detector writes after before.
func following(before event.State, queue string, status event.Status, at time.Time) event.State {
	s := event.State{Queue: queue, Table: "public." + queue, Role: "worker", Seq: before.Seq + 1, State: status, Previous: before.State, Since: at, Canary: event.Passed}
	switch {
	case before.Open() && status.Healthy():
		s.Incident, s.Phase = before.Incident, event.Resolved
	case before.Open():
		s.Incident, s.Phase = before.Incident, event.Updated
	case !status.Healthy():
		s.Incident, s.Phase = rand.Text(), event.Opened
	}
	return s
}

func (w *watcher) next(status event.Status) event.Event {
	now := time.Now().Add(time.Millisecond) // rounded up, to be after all that came before
	w.last = following(w.last, w.name, status, now)
	return event.NewState("/blindspot/app", now, w.last)
}

func (w *watcher) see(statuses ...event.Status) {
	w.t.Helper()
	for _, status := range statuses {
		must(w.t, w.Append(nil, w.next(status)))
	}
}

func (w *watcher) change(summary string) event.Event {
	return event.NewChange("/blindspot/app", time.Now(), event.Change{Queue: w.name, Summary: summary})
}

func (w *watcher) over() bool {
	select {
	case <-w.Done():
		return true
	default:
		return false
	}
}

func stored(t testing.TB, conn *stream.Conn, queue string) (events []event.Event) {
	t.Helper()
	wait.For(t, "the stream to be read", func() bool {
		events = nil
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		s, err := conn.Stream(ctx)
		for next := uint64(1); err == nil; {
			var message *jetstream.RawStreamMsg
			if message, err = s.GetMsg(ctx, next, jetstream.WithGetMsgSubject("blindspot.*."+queue)); err == nil {
				next = message.Sequence + 1
				if e, err := event.Parse(message.Data); err == nil && (e.State == nil || !e.State.Drill && e.State.State != "") {
					events = append(events, e)
				}
			}
		}
		return errors.Is(err, jetstream.ErrMsgNotFound)
	})
	return events
}

// incoherence says how events fail to be one detector's history.
func incoherence(events []event.Event) error {
	var before event.State
	seen := map[string]bool{}
	for _, e := range events {
		if seen[e.ID] {
			return fmt.Errorf("event %s is there twice", e.ID)
		}
		seen[e.ID] = true
		s := e.State
		if s == nil {
			continue
		}
		if before.Seq != 0 && (s.Seq != before.Seq+1 || s.Previous != before.State) {
			return fmt.Errorf("%+v does not follow %+v", *s, before)
		}
		carriesOn := s.Phase == event.Updated || s.Phase == event.Resolved
		if before.Seq != 0 && (carriesOn != before.Open() || carriesOn && s.Incident != before.Incident) || s.Phase == event.Opened && seen["incident "+s.Incident] {
			return fmt.Errorf("%+v breaks the incident of %+v", *s, before)
		}
		seen["incident "+s.Incident], before = true, *s
	}
	return nil
}

func summary(events []event.Event) string {
	var words []string
	for _, e := range events {
		if e.Change != nil {
			words = append(words, "change")
			continue
		}
		word := strings.TrimSuffix(fmt.Sprintf("%d:%s/%s", e.State.Seq, e.State.State, e.State.Phase), "/")
		if e.State.Removed {
			word += "/removed"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func (p *process) wantStored(queue, want string) []event.Event {
	p.t.Helper()
	p.flushed()
	events := stored(p.t, p.conn, queue)
	if got := summary(events); got != want {
		p.t.Fatalf("stored %q, want %q", got, want)
	}
	must(p.t, incoherence(events))
	return events
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
