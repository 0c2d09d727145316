// Package pipelinetest runs the pipeline inside a test, on real servers.
package pipelinetest

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/pipeline"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/logtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

// Run is a running pipeline and all that it has stored and logged.
type Run struct {
	// Stop ends it. The end of the test does too.
	Stop func()

	log    logtest.Buffer
	mu     sync.Mutex
	events []event.Event
	read   int // events that Await has gone past
}

// Start runs the pipeline. Every event is held against the schema.
func Start(t testing.TB, cfg *config.Config) *Run {
	t.Helper()
	r := &Run{}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- pipeline.Run(ctx, cfg, "", slog.New(slog.NewTextHandler(&r.log, nil))) }()
	var conn *stream.Conn
	r.Stop = sync.OnceFunc(func() {
		if conn != nil {
			conn.Close()
		}
		cancel()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() {
		if r.Stop(); t.Failed() {
			t.Log(r.Log())
		}
	})

	wait.For(t, "the pipeline to start", func() bool { return strings.Contains(r.Log(), "msg=started") || len(ended) > 0 })
	conn, err := stream.Open(ctx, cfg)
	if err != nil {
		t.Fatal(err)
	}
	r.follow(t, conn)
	return r
}

func (r *Run) follow(t testing.TB, conn *stream.Conn) {
	t.Helper()
	var consumer jetstream.Consumer
	wait.For(t, "the stream", func() bool {
		stored, err := conn.Stream(t.Context())
		if err == nil {
			consumer, err = stored.OrderedConsumer(t.Context(), jetstream.OrderedConsumerConfig{})
		}
		return err == nil
	})
	_, err := consumer.Consume(func(message jetstream.Msg) {
		eventtest.Validate(t, message.Data())
		e, _ := event.Parse(message.Data()) // Validate has judged it
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, e)
	})
	if err != nil {
		t.Fatal(err)
	}
}

// Log returns what has been logged.
func (r *Run) Log() string { return r.log.String() }

// AwaitLog waits for text to be logged.
func (r *Run) AwaitLog(t testing.TB, text string) {
	t.Helper()
	wait.For(t, "the log to say "+text, func() bool { return strings.Contains(r.Log(), text) })
}

// Events returns what has been stored, also by earlier runs.
func (r *Run) Events() []event.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.events)
}

// Await returns the next event that matches, after the one that it last returned.
func (r *Run) Await(t testing.TB, what string, matches func(event.Event) bool) (found event.Event) {
	t.Helper()
	wait.For(t, what, func() bool {
		unread := r.Events()[r.read:]
		i := slices.IndexFunc(unread, matches)
		if i >= 0 {
			found, r.read = unread[i], r.read+i+1
		}
		return i >= 0
	})
	return found
}

// AwaitState awaits a state event with one of the given states.
func (r *Run) AwaitState(t testing.TB, states ...event.Status) *event.State {
	t.Helper()
	return r.Await(t, fmt.Sprint("the state ", states), func(e event.Event) bool {
		return e.State != nil && slices.Contains(states, e.State.State)
	}).State
}

// AwaitChange awaits a change event.
func (r *Run) AwaitChange(t testing.TB) *event.Change {
	t.Helper()
	return r.Await(t, "a change", func(e event.Event) bool { return e.Change != nil }).Change
}
