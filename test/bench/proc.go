package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"time"

	"github.com/prometheus/procfs"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

const (
	mebibyte       = 1 << 20
	ticksPerSecond = 100 // of the times in /proc, on every architecture
)

func describeMachine() (string, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	load, err := proc.LoadAvg()
	if err != nil {
		return "", err
	}
	model := runtime.GOARCH
	cpus, _ := os.ReadFile("/proc/cpuinfo") // procfs parses it only in Linux builds
	if name := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(cpus); name != nil {
		model = string(name[1]) + ", " + model
	}
	return fmt.Sprintf("%s (%s); load average %.2f at the start.", count(runtime.NumCPU(), "core"), model, load.Load1), nil
}

// usage is what some processes have used so far.
type usage struct {
	cpu       float64 // seconds
	reapedCPU float64 // seconds, of their children that have ended
	rss, peak float64 // MiB
}

// usageOf leaves out, and reports, processes that have ended.
func usageOf(pids ...int) (sum usage, err error) {
	for _, pid := range pids {
		err = errors.Join(err, sum.add(pid))
	}
	return sum, err
}

func (u *usage) add(pid int) error {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return err
	}
	stat, statErr := proc.Stat()
	status, statusErr := proc.NewStatus()
	if err := errors.Join(statErr, statusErr); err != nil {
		return err
	}
	u.cpu += stat.CPUTime()
	u.reapedCPU += float64(stat.CUTime+stat.CSTime) / ticksPerSecond
	u.rss += float64(status.VmRSS) / mebibyte
	u.peak += float64(status.VmHWM) / mebibyte
	return nil
}

// footprint is the cost of watching, over a time.
type footprint struct {
	cpu, databaseCPU figure
	rss              figure // the most seen
	connections      figure // the most seen of one login
}

// observe measures some processes, and the backends that serve them.
func (d *database) observe(ctx context.Context, window time.Duration, pids ...int) (footprint, error) {
	start := time.Now()
	first, err := d.read(ctx, pids)
	last, most := first, first
	for err == nil && time.Since(start) < window {
		timeutil.Sleep(ctx, 250*time.Millisecond)
		last, err = d.read(ctx, pids)
		most.rss, most.connections = max(most.rss, last.rss), max(most.connections, last.connections)
	}
	took := time.Since(start)
	share := func(seconds float64) figure {
		return figure{100 * seconds / took.Seconds(), ofCore, "over " + window.String()}
	}
	return footprint{
		cpu: share(last.cpu - first.cpu), databaseCPU: share(last.databaseCPU - first.databaseCPU),
		rss: plainly(most.rss, mib), connections: plainly(float64(most.connections), bare),
	}, err
}

type reading struct {
	usage
	databaseCPU float64
	connections int
}

// read counts the CPU of live backends and of those that have ended, which the
// postmaster inherits: connections are recycled, and parallel workers come and go.
func (d *database) read(ctx context.Context, pids []int) (r reading, err error) {
	for range 100 {
		before, _ := usageOf(d.server.PID()) // the query fails if it is gone
		var backends []int
		if err := d.admin.QueryRow(ctx, `
			WITH backends AS (SELECT pid, usename, backend_type FROM pg_stat_activity WHERE usename IN ('watcher', 'worker'))
			SELECT ARRAY(SELECT pid FROM backends), coalesce(max(n), 0)
			FROM (SELECT count(*) n FROM backends WHERE backend_type = 'client backend' GROUP BY usename) logins`,
		).Scan(&backends, &r.connections); err != nil {
			return r, err
		}
		live, gone := usageOf(backends...)
		if after, _ := usageOf(d.server.PID()); gone == nil && after.reapedCPU == before.reapedCPU {
			r.databaseCPU = live.cpu + after.reapedCPU
			r.usage, err = usageOf(pids...)
			return r, err
		}
	}
	return r, errors.New("backends end too often for their CPU time to be read")
}
