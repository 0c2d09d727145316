package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

// silentServer accepts connections and never answers. It calls connected for each.
func silentServer(t *testing.T, connected func()) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			defer conn.Close()
			connected()
		}
	}()
	return listener.Addr().String()
}

func expectInterrupted(ctx context.Context, t *testing.T, args ...string) {
	t.Helper()
	silent, _ := io.Pipe()
	defer silent.Close()
	var output bytes.Buffer
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(silent)
	root.SetOut(io.Discard)
	root.SetErr(&output)
	if status := execute(ctx, root); status != exitCannotTell || !strings.HasSuffix(output.String(), "blindspot: interrupted\n") || strings.Contains(output.String(), "cancel") {
		t.Errorf("%s gave exit status %d and %q", args[0], status, &output)
	}
}

func TestAnInterruptWhileWaitingForTheDatabase(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"init", "check", "audit", "install", "uninstall"} {
		ctx, interrupt := context.WithCancel(t.Context())
		url := "postgres://watcher@" + silentServer(t, interrupt) + "/app"
		path := filepath.Join(t.TempDir(), "blindspot.yaml")
		args := []string{command, "--config", path}
		if command == "init" {
			args = append(args, url)
		} else if err := os.WriteFile(path, fmt.Appendf(nil, "database: %s\nqueues:\n  - %s\n", url, testbed.Queue), 0o600); err != nil {
			t.Fatal(err)
		}
		expectInterrupted(ctx, t, args...)
	}
}

func TestAnInterruptWhileReadingEvents(t *testing.T) {
	t.Parallel()
	_, slackConfig := startSlack(t)
	config := offlineConfig(t, fmt.Sprintf("%snats: {url: %q}\n", slackConfig, streamtest.NewServer(t).Config(t).NATS.URL.Reveal()))
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	for _, command := range []string{"replay", "replay --file -", "incidents", "postmortem", "status", "silence jobs", "drill"} {
		expectInterrupted(ctx, t, append(strings.Fields(command), config)...)
	}
}
