package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
)

// home is a directory with a blindspot.yaml, in which the binary runs.
type home struct{ binary, dir string }

func (l *lab) newHome(config string) (home, error) {
	dir, err := os.MkdirTemp(l.dir, "home")
	if err != nil {
		return home{}, err
	}
	h := home{l.binary, dir}
	return h, os.WriteFile(h.configFile(), []byte("data_dir: data\n"+config), 0o600)
}

func (h home) configFile() string { return filepath.Join(h.dir, "blindspot.yaml") }
func (h home) dataDir() string    { return filepath.Join(h.dir, "data") }

// configure writes a config for some queues, under the given top-level settings.
// Each queue has a Slack channel of its own name.
func (d *database) configure(settings string, queues ...string) (home, error) {
	var config strings.Builder
	fmt.Fprintf(&config, "%s\ndatabase: %q\nqueues:\n", settings, d.url("watcher"))
	for _, name := range queues {
		fmt.Fprintf(&config, "- {table: %s, pending: %q, worker: {role: worker}", name, pending)
		if strings.Contains(settings, "slack:") {
			fmt.Fprintf(&config, `, slack: {channel: "#%s"}`, name)
		}
		config.WriteString("}\n")
	}
	return d.newHome(config.String())
}

func (d *database) install(ctx context.Context, h home) (outcome, error) {
	return h.invoke(ctx, 0, "install", "--admin", d.url(pgserver.Superuser))
}

func (h home) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, h.binary, args...)
	cmd.Dir = h.dir
	return cmd
}

// outcome is what one command cost and printed.
type outcome struct {
	millis, cpuMillis float64
	peak              float64 // MiB
	lines             int
	head              []byte // the start of its output
}

func (o *outcome) Write(text []byte) (int, error) {
	o.lines += bytes.Count(text, []byte{'\n'})
	o.head = append(o.head, text[:min(len(text), mebibyte-len(o.head))]...)
	return len(text), nil
}

func (o outcome) String() string { return ms.of(o.cpuMillis) + " of CPU, " + mib.of(o.peak) }

func (o outcome) time() figure { return figure{o.millis, ms, o.String()} }

// invoke runs a command, which must end with the given status.
func (h home) invoke(ctx context.Context, status int, args ...string) (outcome, error) {
	var o outcome
	var stderr bytes.Buffer
	cmd := h.command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &o, &stderr
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return o, err
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // its state says more
		close(exited)
	}()

	// The peak that wait4 reports includes this process's own, from before the exec.
	var peak float64
	for {
		select {
		case <-time.After(10 * time.Millisecond):
			now, _ := usageOf(cmd.Process.Pid) // it may just have ended
			peak = max(peak, now.peak)
		case <-exited:
			state := cmd.ProcessState
			o.millis, o.cpuMillis, o.peak = millis(time.Since(start)), millis(state.UserTime()+state.SystemTime()), peak
			if state.ExitCode() != status {
				return o, fmt.Errorf("blindspot %s: %s, not %d:\n%.2000s%.2000s", args[0], state, status, &stderr, o.head)
			}
			return o, nil
		}
	}
}
