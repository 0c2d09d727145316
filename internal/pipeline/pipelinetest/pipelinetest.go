// Package pipelinetest runs the pipeline inside a test, on real servers.
package pipelinetest

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/eventtest"
	"github.com/blindspot-pg/blindspot/internal/installer"
	"github.com/blindspot-pg/blindspot/internal/logtest"
	"github.com/blindspot-pg/blindspot/internal/pipeline"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/throwaway"
	"github.com/blindspot-pg/blindspot/internal/throwaway/pgtest"
	"github.com/blindspot-pg/blindspot/internal/throwaway/wait"
)

// Jobs makes the usual job table, a worker for it and a least-privilege watcher.
const Jobs = `
	create role worker login;
	create role watcher login noinherit bypassrls in role worker;
	create table jobs (
		id bigint generated always as identity primary key,
		tenant text not null default 'a',
		status text not null default 'pending',
		run_at timestamptz not null default now());
	grant select, update, delete on jobs to worker;
	grant select on jobs to watcher;`

// Queue is the block of the config that watches Jobs.
const Queue = `{table: jobs, pending: "status = 'pending'", worker: {role: worker}}`

// Hide is a policy that hides every job from a worker that sets no tenant.
const Hide = `
	alter table jobs enable row level security;
	create policy own_jobs on jobs using (tenant = current_setting('app.tenant', true));`

// Brisk is the settings under which a test need not wait long.
const Brisk = "interval: 50ms\nsettle: 20ms\nrecover_after: 100ms\nunknown_after: 300ms\nprobe_timeout: 20s\n"

// Bed is a PostgreSQL server and a data directory that a test has to itself.
type Bed struct {
	*pgtest.DB
	Dir string
}

// New starts a server and runs setup on it.
func New(t testing.TB, setup string) *Bed {
	t.Helper()
	b := &Bed{DB: pgtest.NewCluster(t, throwaway.Options{}), Dir: t.TempDir()}
	b.Exec(t, setup)
	return b
}

// Path is where Config writes.
func (b *Bed) Path() string { return filepath.Join(b.Dir, "blindspot.yaml") }

// Config writes and loads a config in which the role "watcher" watches the
// queues, each a line of YAML. top holds further top-level settings.
func (b *Bed) Config(t testing.TB, top string, queues ...string) *config.Config {
	t.Helper()
	text := fmt.Sprintf("database: %q\ndata_dir: data\n%s\nqueues:\n  - %s\n", b.URL("watcher"), top, strings.Join(queues, "\n  - "))
	if err := os.WriteFile(b.Path(), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load(b.Path())
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return cfg
}

// Install installs the queues as the superuser.
func (b *Bed) Install(t testing.TB, cfg *config.Config) {
	t.Helper()
	scripts, err := installer.Install(t.Context(), cfg)
	if err == nil {
		_, err = scripts[0].Apply(t.Context(), config.Secret(b.URL(throwaway.Superuser)), func() {})
	}
	if err != nil {
		t.Fatal(err)
	}
}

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
