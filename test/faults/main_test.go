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

// meterStalls measures, until stop is called, for how long the machine keeps this
// process from running or from writing to its disk.
func meterStalls(t *testing.T) (stop func() time.Duration) {
	const nap = 20 * time.Millisecond
	file, err := os.CreateTemp(t.TempDir(), "stalls")
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var meters sync.WaitGroup
	var running, writing time.Duration
	meters.Go(func() { running = lateness(ctx, nap, nap/4, nothing) })
	meters.Go(func() {
		defer file.Close()
		writing = lateness(ctx, 5*nap, nap, func() {
			_, _ = file.Write([]byte{0})
			_ = file.Sync()
		})
	})
	return func() time.Duration {
		cancel()
		meters.Wait()
		return max(running, writing) // a pause of the machine shows in both
	}
}

// lateness repeats a nap and a step, and sums how late they end where that is more than usual.
func lateness(ctx context.Context, nap, usual time.Duration, step func()) (sum time.Duration) {
	for ctx.Err() == nil {
		start := time.Now()
		timeutil.Sleep(ctx, nap)
		step()
		if late := time.Since(start) - nap; late > usual {
			sum += late
		}
	}
	return sum
}

// within holds do to a promised time. A busy machine may add to that by at most half.
func within(t *testing.T, promised time.Duration, what string, do func()) {
	t.Helper()
	stopMeter, start := meterStalls(t), time.Now()
	do()
	took := time.Since(start)
	// The work passes through several processes, each kept waiting as this one was.
	const processes = 4
	allowance := min(processes*stopMeter(), promised/2)
	verdict := fmt.Sprintf("%s took %s (limit %s, and %s for stalls)", what, took.Round(time.Millisecond), promised, allowance.Round(time.Millisecond))
	if took > promised+allowance {
		t.Error(verdict)
	} else {
		t.Log(verdict)
	}
}
