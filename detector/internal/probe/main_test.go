package probe_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	byRole  = "role: worker"
	pending = "status = 'pending'"
	// reset returns a server to the state that testbed.Jobs leaves.
	reset = `drop schema public cascade; drop schema if exists blindspot cascade; create schema public; grant usage on schema public to public;
		drop owned by worker, watcher; drop role worker, watcher;` + testbed.Jobs
	rowSecurity = "alter table jobs enable row level security;"
)

func byURL(bed *testbed.Bed) string { return fmt.Sprintf("url: %q", bed.URL("worker")) }

// queue returns the config of a queue on the table jobs. worker is the content of its worker block.
func queue(pending, worker string, more ...string) string {
	return fmt.Sprintf("{table: jobs, pending: %q, worker: {%s}, %s}", pending, worker, strings.Join(more, ", "))
}

func newProber(t testing.TB, bed *testbed.Bed, queue string) *probe.Prober {
	t.Helper()
	connections := &probe.Connections{}
	t.Cleanup(connections.Close)
	cfg := bed.Config(t, testbed.Brisk, queue)
	p, err := probe.New(connections, cfg.Queues[0], cfg.ProbeTimeout)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// leastPrivilege leaves the watcher only column grants, and installs the queue's probe functions.
func leastPrivilege(t testing.TB, bed *testbed.Bed, queues ...string) {
	t.Helper()
	cfg := bed.Config(t, testbed.Brisk, queues...)
	bed.Exec(t, "revoke worker from watcher; revoke all on all tables in schema public from watcher")
	bed.GrantLeast(t, cfg)
	bed.Install(t, cfg)
}

func scan(t testing.TB, p *probe.Prober) probe.Result {
	t.Helper()
	result, err := p.ScanAll(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func expectScan(t *testing.T, p *probe.Prober, status event.Status, pending, hidden int64) probe.Result {
	t.Helper()
	r := scan(t, p)
	if r.Status() != status || r.Pending != pending || r.Hidden != hidden {
		t.Fatalf("got %s with %d of %d hidden (%+v), want %s with %d of %d", r.Status(), r.Hidden, r.Pending, r.Fault, status, hidden, pending)
	}
	return r
}

func count(t *testing.T, bed *testbed.Bed, sql string) (n int) {
	t.Helper()
	conn := bed.Connect(t, "postgres")
	defer conn.Close(t.Context())
	if err := conn.QueryRow(t.Context(), sql).Scan(&n); err != nil {
		t.Fatal(err)
	}
	return n
}
