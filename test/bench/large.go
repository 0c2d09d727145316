package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// sameMemory is the growth that still counts as none, at ten times the size.
const sameMemory = 1.25

func checkBacklog(ctx context.Context, l *lab) error {
	d, err := l.startDatabase(ctx, nil)
	if err != nil {
		return err
	}
	jobs := l.size(1_000_000, 30_000)
	small, large := &checked{table: "small", jobs: jobs}, &checked{table: "large", jobs: 10 * jobs}
	for _, c := range []*checked{small, large} {
		if err := c.prepare(ctx, d); err != nil {
			return err
		}
	}
	both, err := d.configure("", small.table, large.table)
	if err != nil {
		return err
	}
	if _, err := d.install(ctx, both); err != nil {
		return err
	}
	watcher, err := d.connect(ctx, "watcher")
	if err != nil {
		return err
	}
	plainCounts := func() (samples, error) {
		return repeat(3, func(int) (float64, error) {
			return timed(func() error {
				return watcher.QueryRow(ctx, "SELECT count(*) FROM small WHERE "+pending).Scan(new(int64))
			})
		})
	}
	all, err := alternate(l.size(3, 2), plainCounts, small.timing(ctx), large.timing(ctx))
	if err != nil {
		return err
	}

	l.note("`check` is timed from start to exit, `settle` included. The plain count may use parallel workers.")
	l.atMost("`check`, one hidden among "+count(jobs, "pending job")+", against a plain count", ratio(all[1], all[0], ms), 20)
	l.atMost("its peak memory", median(small.peaks, mib), 64)
	l.atMost("ten times the rows: time", ratio(all[2], all[1], ms), 10)
	l.atMost("ten times the rows: peak memory", ratio(large.peaks, small.peaks, mib), sameMemory)
	return nil
}

// checked is a backlog with one hidden job in its middle.
type checked struct {
	table string
	jobs  int
	home  home
	peaks samples
}

func (c *checked) prepare(ctx context.Context, d *database) (err error) {
	if err := d.createQueues(ctx, shape{Pending: c.jobs}, c.table); err != nil {
		return err
	}
	if _, err := d.hideOld(ctx, c.table, c.jobs/2); err != nil {
		return err
	}
	c.home, err = d.configure("", c.table)
	return err
}

func (c *checked) timing(ctx context.Context) contender {
	return func() (samples, error) {
		printed, err := c.home.invoke(ctx, 1, "check", "--json")
		if err != nil {
			return nil, err
		}
		var state event.State
		if json.Unmarshal(printed.head, &state) != nil || !state.Complete || *state.Hidden != 1 || *state.Pending != int64(c.jobs) {
			return nil, fmt.Errorf("check did not find 1 hidden job among %d: %s", c.jobs, printed.head)
		}
		c.peaks = append(c.peaks, printed.peak)
		return samples{printed.millis}, nil
	}
}

func runOnBacklog(ctx context.Context, l *lab) error {
	jobs := l.size(1_000_000, 100_000)
	return runOnLargeTable(ctx, l, count(jobs, "pending job"), shape{Pending: jobs})
}

func runOnFinishedRows(ctx context.Context, l *lab) error {
	rows := l.size(10_000_000, 300_000)
	return runOnLargeTable(ctx, l, count(rows, "finished row")+", no index", shape{Finished: rows, NoIndex: true})
}

func runOnLargeTable(ctx context.Context, l *lab, name string, table shape) error {
	d, err := l.startDatabase(ctx, nil)
	if err != nil {
		return err
	}
	if err := d.createQueues(ctx, table, "jobs"); err != nil {
		return err
	}
	p, err := d.startPipeline(ctx, promptRecovery, "jobs")
	if err != nil {
		return err
	}

	timeutil.Sleep(ctx, l.span(10*time.Second, time.Second)) // a rested queue may work faster at first
	cost, err := d.observe(ctx, l.span(40*time.Second, 5*time.Second), p.process.PID())
	if err != nil {
		return err
	}
	l.atMost(name+": database CPU of the sweeps", cost.databaseCPU, 5)
	l.show(name+": memory", cost.rss)

	rows := table.Pending + table.Finished
	old, err := p.detectRepeatedly(ctx, l.size(2, 1), "jobs", func(ctx context.Context, table string) (hiddenJob, error) {
		return d.hideOld(ctx, table, 1+rand.IntN(rows))
	})
	if err != nil {
		return err
	}
	inserted, err := p.detectRepeatedly(ctx, l.size(5, 2), "jobs", d.insertHidden)
	if err != nil {
		return err
	}
	l.note(latencyMethod)
	l.atMost(name+": a new hidden job, to Slack", p99(inserted), atOnce)
	l.atMost(name+": an old job hidden by UPDATE, to Slack", p99(old), millis(time.Minute))
	return nil
}
