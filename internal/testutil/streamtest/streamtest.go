// Package streamtest starts real NATS servers for tests.
package streamtest

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

// Config returns a config with a fresh data directory, an embedded server and no queues.
func Config(t testing.TB) *config.Config {
	t.Helper()
	return &config.Config{
		DataDir: t.TempDir(),
		NATS: config.NATS{
			Prefix: event.DefaultPrefix, Stream: "BLINDSPOT",
			Replicas: 1, Retention: 90 * 24 * time.Hour, MaxBytes: 1 << 30,
		},
	}
}

// New returns a connection to a fresh embedded server.
func New(t testing.TB) *stream.Conn {
	t.Helper()
	return Serve(t, Config(t))
}

// Serve connects as `run` does, until the test ends.
func Serve(t testing.TB, cfg *config.Config) *stream.Conn {
	t.Helper()
	conn, err := stream.Serve(t.Context(), cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	// A pause of the machine fails the first handshake, which the next attempt makes good.
	wait.For(t, "a connection, or a refusal", func() bool {
		down := conn.Down()
		return down == nil || strings.Contains(down.Error(), ": ") && !strings.Contains(strings.ToLower(down.Error()), "timeout")
	})
	return conn
}

// Patient returns a context for a request to an outside server. Without a
// deadline of its own a request gets 5 s, which a stalled disk can outlast.
func Patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}
