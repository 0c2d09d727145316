package probe_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

func expectNoVerdict(t *testing.T, p *probe.Prober, code event.Code, says string) {
	t.Helper()
	r, err := p.ScanAll(t.Context(), nil)
	if failure, ok := errors.AsType[*probe.Error](err); !ok || failure.Cause.Code != code || !strings.Contains(failure.Cause.Summary, says) {
		t.Fatalf("got %s and error %v, want %s with %q", r.Status(), err, code, says)
	}
}

func TestAWorkerURLMustLeadToTheWatchersDatabase(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+"insert into jobs default values")
	bed.Exec(t, "create database copy template postgres")
	standby, err := bed.Server.StartStandby(t.Context(), pgserver.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer standby.Close()
	at := func(url string) *probe.Prober { return newProber(t, bed, queue(pending, fmt.Sprintf("url: %q", url))) }

	if fault := expectScan(t, at(standby.URL("worker", "postgres")), event.Blind, 1, 1).Fault; fault.Kind != probe.Standby {
		t.Errorf("%+v", fault)
	}
	if err := standby.Promote(t.Context()); err != nil {
		t.Fatal(err)
	}
	expectNoVerdict(t, at(standby.URL("worker", "postgres")), event.QueryFailed, "same database")
	expectNoVerdict(t, at(bed.Server.URL("worker", "copy")), event.QueryFailed, "same database")
}

func TestTheLastConnectionIsLeftToTheRealWorker(t *testing.T) {
	t.Parallel()
	// The database's limit also covers the watcher's connection and the test's own.
	for _, limit := range []string{"role worker connection limit 2", "database postgres connection limit 4"} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			bed := testbed.New(t, testbed.Jobs)
			admin := bed.Connect(t, "postgres")
			if _, err := admin.Exec(t.Context(), "insert into jobs default values"); err != nil {
				t.Fatal(err)
			}
			p := newProber(t, bed, queue(pending, byURL(bed)))
			expectScan(t, p, event.Working, 1, 0)
			if _, err := admin.Exec(t.Context(), "alter "+limit); err != nil {
				t.Fatal(err)
			}

			for range 2 {
				expectScan(t, p, event.Working, 1, 0)
				wait.For(t, "the probe's connection to close", func() bool {
					var open bool
					err := admin.QueryRow(t.Context(), "select exists (select from pg_stat_activity where usename = 'worker')").Scan(&open)
					return err == nil && !open
				})
			}
			for range 2 {
				bed.Connect(t, "worker")
				expectNoVerdict(t, p, event.QueryFailed, "CONNECTION LIMIT")
			}
			if strings.Contains(bed.Server.Log(), "too many connections") {
				t.Error("a login was refused")
			}
		})
	}
}
