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

type ear struct {
	hearing          atomic.Bool
	proofs, inserted atomic.Int64
	log              logtest.Buffer
}

func start(t *testing.T, listenURL, senderURL string) *ear {
	e := &ear{}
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

// expectRecovery waits for a new proof after trouble, and for a real notice after that.
func (e *ear) expectRecovery(t *testing.T, bed *testbed.Bed, trouble func()) {
	t.Helper()
	proofs := e.proofs.Load()
	trouble()
	wait.For(t, "a new proof", func() bool { return e.proofs.Load() > proofs })
	inserted := e.inserted.Load()
	wait.For(t, "a notice", func() bool {
		bed.Exec(t, "insert into jobs default values")
		return e.inserted.Load() > inserted
	})
}

func TestItHearsAgainAfterAnyTrouble(t *testing.T) {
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
	e := start(t, bed.URL("watcher")+"&application_name=ear", bed.URL("watcher"))
	wait.For(t, "a proof", e.hearing.Load)

	// To its client, a stopped backend is a link that is open and carries nothing.
	admin := bed.Connect(t, "postgres")
	e.expectRecovery(t, bed, func() {
		var backend int
		wait.For(t, "the listener's backend", func() bool {
			const newest = "select pid from pg_stat_activity where application_name = 'ear' order by backend_start desc"
			return admin.QueryRow(t.Context(), newest).Scan(&backend) == nil
		})
		t.Cleanup(func() { _ = syscall.Kill(backend, syscall.SIGCONT) })
		_ = syscall.Kill(backend, syscall.SIGSTOP)
	})
}

func TestListeningIsNotHearing(t *testing.T) {
	t.Parallel()
	var beds [2]*testbed.Bed
	for i := range beds {
		beds[i] = testbed.New(t, testbed.Jobs)
		beds[i].Install(t, beds[i].Config(t, "", testbed.Queue))
	}
	e := start(t, beds[0].URL("watcher"), beds[1].URL("watcher"))
	wait.For(t, "a warning", func() bool { return strings.Contains(e.log.String(), "a test notice did not arrive") })
	if e.proofs.Load() > 0 {
		t.Error("it claimed to hear a database that it does not listen to")
	}
}
