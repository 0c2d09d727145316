package listener_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/logtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/listener"
	"github.com/blindspot-pg/blindspot/sql"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// observed is what a running listener has reported.
type observed struct {
	hearing          atomic.Bool
	proofs, inserted atomic.Int64
	log              logtest.Buffer
}

func start(t *testing.T, listenURL, senderURL string) *observed {
	e := &observed{}
	login, _ := pg.ParseLogin(config.Secret(listenURL))
	sender, _ := pg.ParseLogin(config.Secret(senderURL))
	l := listener.Listener{
		Login: login, Sender: pg.NewPool(sender, 1), Log: slog.New(slog.NewTextHandler(&e.log, nil)),
		CheckEvery: 50 * time.Millisecond, Patience: time.Second,
		OnNotice: func(sql.Notice) { e.inserted.Add(1) },
		OnHearing: func(hearing bool) {
			if e.hearing.Store(hearing); hearing {
				e.proofs.Add(1)
			}
		},
	}
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	running.Go(func() { l.Run(ctx) })
	t.Cleanup(func() { stop(); running.Wait(); l.Sender.CloseIdle() })
	return e
}

// expectRecovery waits for a new proof after fault, and for a real notice after that.
func (e *observed) expectRecovery(t *testing.T, bed *testbed.Bed, fault func()) {
	t.Helper()
	proofs := e.proofs.Load()
	fault()
	wait.For(t, "a new proof", func() bool { return e.proofs.Load() > proofs })
	inserted := e.inserted.Load()
	wait.For(t, "a notice", func() bool {
		bed.Exec(t, "insert into jobs default values")
		return e.inserted.Load() > inserted
	})
}

func TestItHearsAgainAfterAnyFault(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	cfg := bed.Config(t, "", testbed.Queue)
	e := start(t, bed.URL("watcher"), bed.URL("watcher"))

	e.expectRecovery(t, bed, func() { bed.Install(t, cfg) })
	e.expectRecovery(t, bed, func() {
		bed.Exec(t, "select pg_terminate_backend(pid) from pg_stat_activity where usename = 'watcher'")
	})
	e.expectRecovery(t, bed, func() { bed.Exec(t, "refresh materialized view blindspot.channel") })
	e.expectRecovery(t, bed, func() {
		if err := bed.Server.Stop(pgserver.Crash); err != nil {
			t.Fatal(err)
		}
		wait.For(t, "silence", func() bool { return !e.hearing.Load() })
		if err := bed.Server.Start(t.Context()); err != nil {
			t.Fatal(err)
		}
	})
}

func TestItNoticesALinkThatHasGoneSilent(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	bed.Install(t, bed.Config(t, "", testbed.Queue))
	e := start(t, bed.URL("watcher")+"&application_name=listener", bed.URL("watcher"))
	wait.For(t, "a proof", e.hearing.Load)

	// To its client, a stopped backend is a link that is open and carries nothing.
	admin := bed.Connect(t, "postgres")
	e.expectRecovery(t, bed, func() {
		var backend int
		wait.For(t, "the listener's backend", func() bool {
			const newest = "select pid from pg_stat_activity where application_name = 'listener' order by backend_start desc"
			return admin.QueryRow(t.Context(), newest).Scan(&backend) == nil
		})
		t.Cleanup(func() { _ = syscall.Kill(backend, syscall.SIGCONT) })
		_ = syscall.Kill(backend, syscall.SIGSTOP)
	})
}

func TestAnotherDatabaseIsNotHeard(t *testing.T) {
	t.Parallel()
	var beds [2]*testbed.Bed
	for i := range beds {
		beds[i] = testbed.New(t, testbed.Jobs)
		beds[i].Install(t, beds[i].Config(t, "", testbed.Queue))
	}
	e := start(t, beds[0].URL("watcher"), beds[1].URL("watcher"))
	wait.For(t, "a warning", func() bool { return strings.Contains(e.log.String(), "leads to another database") })
	if e.proofs.Load() > 0 {
		t.Error("it claimed to hear a database that it does not listen to")
	}
}

func TestAnIdleDatabaseSeesNoTransactionID(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	bed.Install(t, bed.Config(t, "", testbed.Queue))
	e := start(t, bed.URL("watcher")+"&application_name=listener", bed.URL("watcher"))
	wait.For(t, "a proof", e.hearing.Load)

	admin := bed.Connect(t, "postgres")
	state := func() (nextID, lastCheck string) {
		_ = admin.QueryRow(t.Context(), `select pg_snapshot_xmax(pg_current_snapshot())::text,
			(select max(query_start)::text from pg_stat_activity where application_name = 'listener')`).Scan(&nextID, &lastCheck)
		return nextID, lastCheck
	}
	// Autovacuum or a reconnection may use one transaction ID. The count then starts again.
	var quietChecks int
	var lastID, lastCheck string
	wait.For(t, "20 queries of the listener without a transaction ID", func() bool {
		id, check := state()
		if id != lastID {
			quietChecks = 0
		} else if check != lastCheck {
			quietChecks++
		}
		lastID, lastCheck = id, check
		return quietChecks >= 20 && e.hearing.Load()
	})
}

func TestItFindsOutWhenNoticesStop(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	cfg := bed.Config(t, "", testbed.Queue)
	e := start(t, bed.URL("watcher"), bed.URL("watcher")+"&application_name=sender")
	for _, fault := range []string{
		"drop function blindspot.send",
		"create or replace function blindspot.send(notice json) returns void language plpgsql as 'begin end'",
		// Nothing shows this one until an insert's notice fails to arrive.
		// The sender's session has to go, because it has cached a plan with the function.
		`alter function pg_notify rename to lost; commit;
			select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'sender'; insert into jobs default values`,
	} {
		bed.Install(t, cfg)
		wait.For(t, "a proof", e.hearing.Load)
		bed.Exec(t, fault)
		wait.For(t, "silence after "+fault, func() bool { return !e.hearing.Load() })
	}
}
