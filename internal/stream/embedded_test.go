package stream_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/testutil/logtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "16") // the tests mostly wait
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want an error that says %q and no password", err, text)
	}
}

func anEvent() event.Event {
	return event.NewState("/blindspot/app", time.Now(), event.State{Queue: "jobs", State: event.Idle})
}

func holds(t testing.TB, conn *stream.Conn, events uint64) {
	t.Helper()
	wait.For(t, "the stream to hold the events", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		s, err := conn.Stream(ctx)
		return err == nil && s.CachedInfo().State.Msgs == events
	})
}

// usedStore returns the config of a store that holds one event and is closed.
func usedStore(t *testing.T) *config.Config {
	cfg := streamtest.Config(t)
	conn := streamtest.Serve(t, cfg)
	must(t, conn.Publish(t.Context(), anEvent()))
	conn.Close()
	return cfg
}

func urlOf(t *testing.T, cfg *config.Config) *url.URL {
	text, err := os.ReadFile(filepath.Join(cfg.DataDir, "nats.url"))
	must(t, err)
	parsed, err := url.Parse(strings.TrimSpace(string(text)))
	must(t, err)
	return parsed
}

func TestSubscribersNeedTheTokenAndGetCloudEvents(t *testing.T) {
	t.Parallel()
	cfg := streamtest.Config(t)
	conn := streamtest.Serve(t, cfg)
	address := urlOf(t, cfg)
	if info, _ := os.Stat(filepath.Join(cfg.DataDir, "nats.url")); info.Mode().Perm() != 0o600 || address.Hostname() != "127.0.0.1" {
		t.Errorf("mode %v, host %s", info.Mode(), address.Hostname())
	}
	if _, err := nats.Connect(address.Host, nats.Timeout(time.Minute)); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("connecting without the token gave %v", err)
	}
	subscriber, err := nats.Connect(address.String(), nats.Timeout(time.Minute))
	must(t, err)
	defer subscriber.Close()
	events, err := subscriber.SubscribeSync("blindspot.>")
	must(t, errors.Join(err, subscriber.Flush()))
	e := anEvent()
	must(t, errors.Join(conn.Publish(t.Context(), e), conn.Publish(t.Context(), e)))
	message, err := events.NextMsg(time.Minute)
	must(t, err)
	if got := message.Header.Get("Content-Type"); got != "application/cloudevents+json" {
		t.Errorf("content type %q", got)
	}
	holds(t, conn, 1)
}

func TestTheURLSurvivesARestart(t *testing.T) {
	t.Parallel()
	cfg := usedStore(t)
	first := urlOf(t, cfg)
	// The port that the system chose may go to any socket while the server is down.
	first.Host = fmt.Sprint("127.0.0.1:", streamtest.FreePort(t))
	must(t, os.WriteFile(filepath.Join(cfg.DataDir, "nats.url"), []byte(first.String()), 0o600))
	conn := streamtest.Serve(t, cfg)
	holds(t, conn, 1)
	conn.Close()
	if second := urlOf(t, cfg); second.String() != first.String() {
		t.Fatal("the URL changed")
	}
	taken, err := net.Listen("tcp", first.Host)
	must(t, err)
	defer func() { _ = taken.Close() }()
	holds(t, streamtest.Serve(t, cfg), 1)
	if third := urlOf(t, cfg); third.Port() == first.Port() || third.User.String() != first.User.String() {
		t.Error("a taken port must change the port alone")
	}
}

func TestASecondRunIsRefused(t *testing.T) {
	t.Parallel()
	cfg := streamtest.Config(t)
	streamtest.Serve(t, cfg)
	_, err := stream.Serve(t.Context(), cfg, slog.Default())
	wantError(t, err, "locked by another `blindspot run`")
}

func TestOpenWithNothingStored(t *testing.T) {
	t.Parallel()
	cfg := streamtest.Config(t)
	_, err := stream.Open(t.Context(), cfg)
	if left, _ := os.ReadDir(cfg.DataDir); !errors.Is(err, stream.ErrNoStore) || len(left) > 0 {
		t.Errorf("got %v, and left %v", err, left)
	}
}

func TestManyCommandsAtOnce(t *testing.T) {
	t.Parallel()
	cfg := usedStore(t)
	var commands sync.WaitGroup
	for range 4 {
		commands.Go(func() {
			for range 5 {
				conn, err := stream.Open(t.Context(), cfg)
				if err == nil {
					err = conn.Publish(t.Context(), anEvent())
					conn.Close()
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	commands.Wait()
	holds(t, streamtest.Serve(t, cfg), 21)
}

func TestRunComesAndGoesDuringALongCommand(t *testing.T) {
	t.Parallel()
	cfg := usedStore(t)
	follower, err := stream.Open(t.Context(), cfg)
	must(t, err)
	defer follower.Close()
	run := streamtest.Serve(t, cfg)
	wait.For(t, "run to take the store over", run.HasTheStore)
	holds(t, run, 1)
	must(t, run.Publish(t.Context(), anEvent()))
	holds(t, follower, 2)
	run.Close()
	holds(t, follower, 2)
}

func TestJetStreamComesBackUnaided(t *testing.T) {
	t.Parallel()
	conn := streamtest.Serve(t, usedStore(t))
	must(t, conn.TurnJetStreamOff())
	holds(t, conn, 1)
}

func TestADeletedStoreIsMadeAnew(t *testing.T) {
	t.Parallel()
	cfg := usedStore(t)
	conn := streamtest.Serve(t, cfg)
	holds(t, conn, 1)
	must(t, os.Rename(cfg.DataDir, filepath.Join(t.TempDir(), "trash")))
	holds(t, conn, 0)
	must(t, conn.Publish(t.Context(), anEvent()))
	conn.Close()
	holds(t, streamtest.Serve(t, cfg), 1)
}

func TestMakingABucketIsNoFailure(t *testing.T) {
	t.Parallel()
	conn := streamtest.New(t)
	made := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 5 && err == nil; i++ {
			_, err = conn.Bucket(t.Context(), strconv.Itoa(i))
		}
		made <- err
	}()
	for len(made) == 0 {
		if !conn.LooksHealthy() {
			t.Fatal("the server would be restarted")
		}
	}
	must(t, <-made)
}

func TestAStoreThatOpenedInPartIsReopened(t *testing.T) {
	t.Parallel()
	cfg := usedStore(t)
	settings := filepath.Join(streamDir(cfg, "BLINDSPOT"), "meta.sum")
	must(t, os.Rename(settings, settings+".away"))
	var log logtest.Buffer
	conn, err := stream.Serve(t.Context(), cfg, slog.New(slog.NewTextHandler(&log, nil)))
	must(t, err)
	defer conn.Close()
	must(t, os.Rename(settings+".away", settings))
	wait.For(t, "the store to be reopened", func() bool { return strings.Contains(log.String(), "reopening") })
	wait.For(t, "the stream to be back", func() bool {
		ctx, cancel := conn.Request(t.Context(), time.Minute) // the restart may take the reply with it
		defer cancel()
		_, err := conn.JS.Stream(ctx, "BLINDSPOT")
		return err == nil
	})
	holds(t, conn, 1)
}

func streamDir(cfg *config.Config, stream string) string {
	return filepath.Join(cfg.DataDir, "nats", "jetstream", "$G", "streams", stream)
}
