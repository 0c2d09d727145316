//go:build faults && linux

// Package faults holds blindspot to its promises while the processes around it,
// and its own, are killed, frozen and cut off. docs/guarantees.md has the commands.
package faults

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/program"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

var (
	seed       = flag.Uint64("seed", 1, "seed of the random faults and policy changes")
	faultCount = flag.Int("faults", 30, "number of random faults, over all layouts")
	soakFor    = flag.Duration("soak", time.Minute, "length of the soak")
	keepDir    = flag.String("keep", "", "directory that gets the logs, events and Slack messages of each failed test")
)

// patience bounds every wait. It is no promise: those are checked by within.
const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == natsCommand {
		serveNATS(os.Args[2:])
		return
	}
	meterStalls()
	pgtest.Main(m)
}

// blindspot is the path of the program, built once. The file is deleted and kept
// open, so that nothing is left of it however this process ends.
var blindspot = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "blindspot-faults-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	path, err := program.Build(context.Background(), dir)
	if err != nil {
		return "", err
	}
	file, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file), err
})

// spawn starts a process that ends with the test, or with this process.
func spawn(t *testing.T, path string, args ...string) *program.Process {
	t.Helper()
	cmd := exec.Command(path, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	process, err := program.Start(cmd)
	must(t, err)
	t.Cleanup(process.Kill)
	return process
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually reports whether cond came true before ctx or patience ended.
func eventually(ctx context.Context, cond func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for wait := 10 * time.Millisecond; !cond(); wait = min(2*wait, 100*time.Millisecond) {
		if !timeutil.Sleep(ctx, wait) {
			return false
		}
	}
	return true
}

// stalled sums the time for which the machine kept this process from running,
// or from writing to its disk.
var stalled atomic.Int64

func meterStalls() {
	const nap = 20 * time.Millisecond
	file, err := os.CreateTemp("", "blindspot-stalls-")
	if err != nil {
		panic(err)
	}
	_ = os.Remove(file.Name())
	go meter(nap, nap/4, func() { time.Sleep(nap) })
	go meter(5*nap, nap, func() {
		time.Sleep(5 * nap)
		_, _ = file.Write([]byte{0})
		_ = file.Sync()
	})
}

// meter repeats a step, and counts its lateness where that is more than usual.
func meter(takes, usual time.Duration, step func()) {
	for {
		start := time.Now()
		step()
		if late := time.Since(start) - takes; late > usual {
			stalled.Add(int64(late))
		}
	}
}

// within holds do to a promised time, to which it adds what a busy machine took away.
func within(t *testing.T, promised time.Duration, what string, do func()) {
	t.Helper()
	start, before := time.Now(), stalled.Load()
	do()
	// The work passes through several processes, each kept waiting as this one was.
	const processes = 4
	took, stall := time.Since(start), processes*time.Duration(stalled.Load()-before)
	verdict := fmt.Sprintf("%s took %s (limit %s, machine stalled %s)", what, took.Round(time.Millisecond), promised, stall.Round(time.Millisecond))
	if took > promised+stall {
		t.Error(verdict)
	} else {
		t.Log(verdict)
	}
}
