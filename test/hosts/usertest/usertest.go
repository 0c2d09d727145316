// Package usertest drives the blindspot binary as its users do: by a
// configuration file, commands and the events that it stores.
package usertest

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/program"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

// binary is the one that BLINDSPOT_BINARY names, or else is built into the shared
// server's directory, which pgtest.Main removes.
var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("BLINDSPOT_BINARY"); path != "" {
		return path, nil
	}
	return program.Build(context.Background(), pgtest.Server().Dir)
})

// User has a home directory, and an environment with nothing but that, a long
// time limit on connecting, and Env.
type User struct {
	Home string
	Env  []string

	t      *testing.T
	events *program.Process
	passed map[string]int // how many of a queue's states Await has gone past
}

// New returns a user whose home is empty.
func New(t *testing.T) *User {
	return &User{Home: t.TempDir(), t: t, passed: map[string]int{}}
}

// Must fails the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Write puts a private file in the home directory and returns its path.
func (u *User) Write(name, text string) string {
	u.t.Helper()
	path := filepath.Join(u.Home, name)
	Must(u.t, os.MkdirAll(filepath.Dir(path), 0o700))
	Must(u.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// probeTimeout outlasts any pause of a busy machine.
const probeTimeout = "30s"

// Configure writes blindspot.yaml, with short waits.
func (u *User) Configure(yaml string) {
	u.Write("blindspot.yaml", "settle: 50ms\nrecover_after: 300ms\nprobe_timeout: "+probeTimeout+"\n"+yaml)
}

// Start runs any program until the test ends, and shows what it printed if the test fails.
func Start(t *testing.T, cmd *exec.Cmd) *program.Process {
	t.Helper()
	process, err := program.Start(cmd)
	Must(t, err)
	t.Cleanup(func() {
		process.Stop()
		if t.Failed() {
			t.Logf("%s\n%s%s", cmd, process.Stdout(), process.Stderr())
		}
	})
	return process
}

func (u *User) command(args ...string) *exec.Cmd {
	u.t.Helper()
	path, err := binary()
	Must(u.t, err)
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Env = u.Home, append([]string{"HOME=" + u.Home, "PGCONNECT_TIMEOUT=30"}, u.Env...)
	return cmd
}

// Try runs a command to its end, and returns its exit status.
func (u *User) Try(args ...string) (*program.Process, int) {
	u.t.Helper()
	process, err := program.Start(u.command(args...))
	Must(u.t, err)
	return process, process.Wait()
}

// Do runs a command to its end, and fails the test on another exit status.
func (u *User) Do(status int, args ...string) *program.Process {
	u.t.Helper()
	process, got := u.Try(args...)
	if got != status {
		u.t.Fatalf("blindspot %s: exit status %d, want %d\n%s%s", strings.Join(args, " "), got, status, process.Stdout(), process.Stderr())
	}
	return process
}

// ByFlags returns the flags that describe a queue without a file: these, and a long probe timeout.
func ByFlags(flags ...string) []string { return append(flags, "--probe-timeout", probeTimeout) }

// Check returns the verdict of `check` on the only queue.
func (u *User) Check(status int, args ...string) (state event.State) {
	u.t.Helper()
	Must(u.t, json.Unmarshal([]byte(u.Do(status, append([]string{"check", "--json"}, args...)...).Stdout()), &state))
	return state
}

// Run starts `run`, and follows its events.
func (u *User) Run(args ...string) *program.Process {
	u.t.Helper()
	run := Start(u.t, u.command(append([]string{"run"}, args...)...))
	wait.For(u.t, "run to start", func() bool {
		select {
		case <-run.Exited():
			u.t.Fatal("run exited")
		default:
		}
		return strings.Contains(run.Stderr(), "msg=started")
	})
	if u.events == nil {
		// It has started before its stream exists.
		wait.For(u.t, "the stream", func() bool { _, status := u.Try("replay"); return status == 0 })
		u.events = Start(u.t, u.command("replay", "--follow", "--json"))
	}
	return run
}

// States returns a queue's state events so far.
func (u *User) States(queue string) (states []event.State) {
	u.t.Helper()
	for line := range strings.Lines(u.events.Stdout()) {
		if !strings.HasSuffix(line, "\n") {
			break
		}
		e, err := event.Parse([]byte(line))
		Must(u.t, err)
		if e.State != nil && e.Queue == queue {
			states = append(states, *e.State)
		}
	}
	return states
}

// Await returns the next of a queue's state events that matches.
func (u *User) Await(queue, what string, match func(event.State) bool) (state event.State) {
	u.t.Helper()
	wait.For(u.t, queue+" to be "+what, func() bool {
		states := u.States(queue)[u.passed[queue]:]
		i := slices.IndexFunc(states, match)
		if i >= 0 {
			state = states[i]
			u.passed[queue] += i + 1
		}
		return i >= 0
	})
	return state
}

// AwaitHealth fails the test unless the queue's next state is healthy.
func (u *User) AwaitHealth(queue string) {
	u.t.Helper()
	if state := u.Await(queue, "looked at", func(event.State) bool { return true }); !state.State.Healthy() {
		u.t.Fatalf("%s is %s: %+v", queue, state.State, state.Cause)
	}
}

// AwaitIncident fails the test unless the queue's next incident is as described.
// An empty by stands for any finder. After a gap the first sweep rightly finds it.
func (u *User) AwaitIncident(queue string, want event.Status, code event.Code, by event.Finder) event.State {
	u.t.Helper()
	state := u.Await(queue, string(want), func(s event.State) bool { return s.Phase == event.Opened })
	if state.State != want || state.Cause.Code != code || by != "" && state.FoundBy != by && state.Gap == nil {
		u.t.Fatalf("%s is %s, found by %s: %+v\nwant %s with %s, found by %s", queue, state.State, state.FoundBy, state.Cause, want, code, by)
	}
	return state
}

// AwaitEnd waits for an incident to be resolved.
func (u *User) AwaitEnd(incident event.State) {
	u.t.Helper()
	u.Await(incident.Queue, "resolved", func(s event.State) bool { return s.Incident == incident.Incident && s.Phase == event.Resolved })
}

// AwaitStatus waits until `status` shows the queue so.
func (u *User) AwaitStatus(queue, what string, match func(event.Heartbeat) bool) {
	u.t.Helper()
	wait.For(u.t, "status to show "+queue+" "+what, func() bool {
		var status struct{ Queues []event.Heartbeat }
		process, _ := u.Try("status", "--json")
		if err := json.Unmarshal([]byte(process.Stdout()), &status); err != nil {
			u.t.Fatalf("status: %v\n%s", err, process.Stderr())
		}
		return slices.ContainsFunc(status.Queues, func(q event.Heartbeat) bool { return q.Queue == queue && !q.LookedAt.IsZero() && match(q) })
	})
}

// AwaitNotices waits until `status` says this of the queue's notices.
func (u *User) AwaitNotices(queue string, want event.Notices) {
	u.t.Helper()
	u.AwaitStatus(queue, "with notices "+string(want), func(q event.Heartbeat) bool { return q.Notices == want })
}

// FirstFix returns the SQL of the first suggested fix that has any.
func FirstFix(t *testing.T, state event.State) string {
	t.Helper()
	i := slices.IndexFunc(state.Cause.Fixes, func(fix event.Fix) bool { return fix.SQL != "" })
	if i < 0 {
		t.Fatalf("no fix has SQL: %+v", state.Cause)
	}
	t.Logf("%s\n%s", state.Cause.Summary, state.Cause.Fixes[i].SQL)
	return state.Cause.Fixes[i].SQL
}

// Ask returns the one value that a query gives a role.
func Ask[T any](t *testing.T, db *pgtest.DB, role, query string) (value T) {
	t.Helper()
	conn := db.Connect(t, role)
	defer conn.Close(t.Context())
	Must(t, conn.QueryRow(t.Context(), query).Scan(&value))
	return value
}

// ExecAs runs statements as a role.
func ExecAs(t *testing.T, db *pgtest.DB, role, sql string) {
	t.Helper()
	conn := db.Connect(t, role)
	defer conn.Close(t.Context())
	if _, err := conn.Exec(t.Context(), sql); err != nil {
		t.Fatalf("%v\nas %s: %s", err, role, sql)
	}
}
