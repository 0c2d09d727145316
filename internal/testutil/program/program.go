// Package program builds the blindspot binary and runs programs as processes of
// their own, for tests, the fault suite and the benchmark.
package program

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/blindspot-pg/blindspot/internal/testutil/logtest"
)

// Build compiles blindspot into dir and returns its path. The working directory
// must be inside the module.
func Build(ctx context.Context, dir string, flags ...string) (string, error) {
	path := filepath.Join(dir, "blindspot")
	args := append(append([]string{"build", "-o", path}, flags...), "github.com/blindspot-pg/blindspot/cmd/blindspot")
	if output, err := exec.CommandContext(ctx, "go", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build blindspot: %w\n%s", err, output)
	}
	return path, nil
}

// Process is a running or finished program.
type Process struct {
	cmd            *exec.Cmd
	stdout, stderr logtest.Buffer
	exited         chan struct{}
}

// Start runs cmd, and collects what it prints.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // Wait reports the exit status
		close(p.exited)
	}()
	return p, nil
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout returns what it has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns what it has logged so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait returns the exit status once the process has ended; -1 if a signal ended it.
func (p *Process) Wait() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal os.Signal) error {
	if err := p.cmd.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

// Kill ends the process as kill -9 does.
func (p *Process) Kill() {
	_ = p.Signal(os.Kill) // it fails only for a process that is not ours
	<-p.exited
}

// Stop sends SIGTERM and returns the exit status. It kills a process that takes 30 s.
func (p *Process) Stop() int {
	if p.Signal(syscall.SIGTERM) == nil && p.Signal(syscall.SIGCONT) == nil {
		select {
		case <-p.exited:
		case <-time.After(30 * time.Second):
		}
	}
	p.Kill()
	return p.Wait()
}
