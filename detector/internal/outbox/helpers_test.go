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

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

func TestMain(m *testing.M) {
	// These tests spend their time waiting out real takeover periods.
	_ = flag.Set("test.parallel", "16")
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	m.Run()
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

// open returns a journal for which no pause of the machine or its disk is too
// long. A test that is about one of the periods turns that one on.
func open(t testing.TB, cfg *config.Config) *Outbox {
	t.Helper()
	j, err := Open(cfg, streamtest.Serve(t, cfg), slog.New(slog.NewTextHandler(t.Output(), nil)))
	must(t, err)
	j.timing.lease, j.timing.takeover, j.timing.freeze = time.Hour, time.Hour, time.Hour
	if cfg.NATS.Replicas == 1 { // a cluster leaves requests unanswered while it elects
		j.timing.request, j.timing.presence, j.timing.flush = 20*time.Second, 20*time.Second, 20*time.Second
	}
	return j
}

var outsideTiming = timingFor(false)

// losePatience lets the process take over from a silent leader, until the result is called.
func (p *process) losePatience() (regain func()) {
	set := func(lease, takeover time.Duration) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.timing.lease, p.timing.takeover = lease, takeover
	}
	set(outsideTiming.lease, outsideTiming.takeover)
	return func() { set(time.Hour, time.Hour) }
}

// takeOver leads a queue whose leader is silent.
func (p *process) takeOver(queue string) *watcher {
	p.t.Helper()
	defer p.losePatience()()
	return p.lead(queue)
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
	halt := p.work(t.Context())
	p.kill = sync.OnceFunc(func() {
		halt()
		p.disk.closeFile()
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
		p.t.Fatal("a second copy leads the queue")
	}
	wait.For(p.t, "the copy to stand by", func() bool { return p.standsBy(queue) })
}

func (p *process) standsBy(queue string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.queues[queue].leader != nil
}

// flushed waits until every event and memo is in NATS.
func (p *process) flushed() {
	p.t.Helper()
	wait.For(p.t, "the outbox to empty", func() bool {
		waiting, err := p.Backlog()
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, q := range p.queues {
			if q.removed || p.holds(q) && string(q.claim.Memo) != string(q.Memo) {
				return false
			}
		}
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

// incoherence says how events fail to be one detector's story.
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

func story(events []event.Event) string {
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

func (p *process) wantStory(queue, want string) []event.Event {
	p.t.Helper()
	p.flushed()
	events := stored(p.t, p.conn, queue)
	if got := story(events); got != want {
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
