package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
)

// TestMain lets the test binary stand in for the compiled example.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_SUBSCRIBER") != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

func TestPrintsEachIncidentOnceAcrossRestarts(t *testing.T) {
	cfg := streamtest.Config(t)
	conn := streamtest.Serve(t, cfg)
	url, err := os.ReadFile(filepath.Join(cfg.DataDir, "nats.url"))
	if err != nil {
		t.Fatal(err)
	}
	for _, queue := range []string{"jobs", "mail"} {
		script := eventtest.NewScript(queue)
		id := script.Incident()
		for _, e := range script.Events {
			if err := conn.Publish(t.Context(), e); err != nil {
				t.Fatal(err)
			}
		}

		subscriber := exec.CommandContext(t.Context(), os.Args[0])
		subscriber.Env = append(os.Environ(), "RUN_SUBSCRIBER=1", "NATS_URL="+strings.TrimSpace(string(url)))
		subscriber.Stderr = t.Output()
		stdout, err := subscriber.StdoutPipe()
		if err != nil {
			t.Fatal(err)
		}
		if err := subscriber.Start(); err != nil {
			t.Fatal(err)
		}
		lines := bufio.NewScanner(stdout)
		for _, want := range []string{queue + ` is blind: "Policy tenant_jobs`, queue + ": incident " + id + " is over"} {
			lines.Scan()
			if !strings.HasPrefix(lines.Text(), want) {
				t.Fatalf("printed %q, want %q", lines.Text(), want)
			}
		}
		if err := subscriber.Process.Signal(os.Interrupt); err != nil {
			t.Fatal(err)
		}
		if err := subscriber.Wait(); err != nil {
			t.Fatal(err)
		}
	}
}
