package pgserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// StopMode is a way for a server to end.
type StopMode syscall.Signal

const (
	// Fast ends every session and shuts down cleanly.
	Fast = StopMode(syscall.SIGINT)
	// Crash ends every process at once, so the next start replays the WAL.
	Crash = StopMode(syscall.SIGQUIT)
)

type postmaster struct {
	process *os.Process
	exited  chan struct{}
}

// Start starts a stopped server again, at the same URLs.
func (p *Postgres) Start(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running.alive() {
		return nil
	}
	logged := len(p.Log())
	log, err := os.OpenFile(p.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := p.workspace.command(context.WithoutCancel(ctx), p.tool("postgres"), "-D", p.DataDir())
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start PostgreSQL: %w", err)
	}
	started := &postmaster{process: cmd.Process, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the log says more than the exit status
		close(started.exited)
	}()
	p.running = started

	for !p.ready(cmd.Process.Pid) {
		select {
		case <-started.exited:
			return fmt.Errorf("PostgreSQL did not start:\n%s", strings.TrimSpace(p.Log()[logged:]))
		case <-ctx.Done():
			return errors.Join(ctx.Err(), started.stop(Crash))
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

// ready reads the server's status where pg_ctl does.
func (p *Postgres) ready(pid int) bool {
	const statusLine = 7
	text, _ := os.ReadFile(filepath.Join(p.DataDir(), "postmaster.pid")) // missing at first
	lines := strings.Split(string(text), "\n")
	return len(lines) > statusLine && lines[0] == strconv.Itoa(pid) && strings.TrimSpace(lines[statusLine]) == "ready"
}

// Stop ends the server, keeps its data, and returns once its processes are gone.
func (p *Postgres) Stop(mode StopMode) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.running.alive() {
		return nil
	}
	return p.running.stop(mode)
}

// PID is the postmaster's process ID, or 0 while the server is stopped.
func (p *Postgres) PID() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.running.alive() {
		return 0
	}
	return p.running.process.Pid
}

func (m *postmaster) alive() bool {
	if m == nil {
		return false
	}
	select {
	case <-m.exited:
		return false
	default:
		return true
	}
}

func (m *postmaster) stop(mode StopMode) error {
	// SIGCONT is for a server that a test has frozen.
	for _, signal := range []syscall.Signal{syscall.Signal(mode), syscall.SIGCONT} {
		if err := m.process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return fmt.Errorf("stop PostgreSQL: %w", err)
		}
	}
	<-m.exited
	return nil
}

// run runs one of the server's tools to its end.
func (p *Postgres) run(ctx context.Context, program string, args ...string) error {
	output, err := p.workspace.command(ctx, program, args...).CombinedOutput()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, os.ErrPermission) && p.workspace.owner != nil:
		return fmt.Errorf("%w: PostgreSQL refuses to run as root, so user %s must be able to read it; set %s to a directory that all can read",
			err, unprivilegedUser, binDirVariable)
	case err != nil:
		return fmt.Errorf("%s: %w\n%s", program, err, strings.TrimSpace(string(output)))
	}
	return nil
}
