package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// These change a table that createQueues has made. Each takes its name.
const (
	uuidKey = `ALTER TABLE %[1]s ADD uid uuid NOT NULL DEFAULT gen_random_uuid(), DROP CONSTRAINT %[1]s_pkey, ADD PRIMARY KEY (uid);
		GRANT SELECT (uid) ON %[1]s TO watcher;`
	workerColumns = `REVOKE ALL ON %[1]s FROM worker; GRANT SELECT (id, status, payload), UPDATE (status) ON %[1]s TO worker;`
	workerUUID    = `GRANT SELECT (uid) ON %[1]s TO worker;`
	throughView   = `CREATE VIEW next_%[1]s AS SELECT * FROM %[1]s; ALTER VIEW next_%[1]s OWNER TO worker;`
)

// reshape makes a queue and applies a change.
func (d *database) reshape(ctx context.Context, table string, jobs int, change string) error {
	if err := d.createQueues(ctx, shape{Pending: jobs}, table); err != nil {
		return err
	}
	if err := d.exec(ctx, change, table); err != nil {
		return err
	}
	return d.exec(ctx, "VACUUM ANALYZE %s", table)
}

// installQueue writes a config with one queue, whose keys follow its table and pending, and installs it.
func (d *database) installQueue(ctx context.Context, url, table, keys string) (home, error) {
	h, err := d.newHome(fmt.Sprintf("database: %q\nqueues: [{table: %s, pending: %q, %s}]\n", url, table, pending, keys))
	if err == nil {
		_, err = d.install(ctx, h)
	}
	return h, err
}

func checkShapes(ctx context.Context, l *lab) error {
	d, err := l.startDatabase(ctx, nil)
	if err != nil {
		return err
	}
	watcher, err := d.connect(ctx, "watcher")
	if err != nil {
		return err
	}
	jobs := l.size(1_000_000, 30_000)
	for _, s := range []struct{ name, table, change, keys string }{
		{"a view", "viewed", throughView, "reads: next_viewed"},
		{"column grants", "granted", workerColumns, ""},
		{"a uuid key", "keyed", uuidKey, ""},
		{"a view and a uuid key", "mixed", uuidKey + throughView, "reads: next_mixed"},
	} {
		c := &checked{table: s.table, jobs: jobs}
		if err := d.reshape(ctx, c.table, jobs, s.change); err != nil {
			return err
		}
		if _, err := d.hideOld(ctx, c.table, jobs/2); err != nil {
			return err
		}
		if c.home, err = d.installQueue(ctx, d.url("watcher"), c.table, "worker: {role: worker}, "+s.keys); err != nil {
			return err
		}
		plainCounts := func() (samples, error) {
			return repeat(3, func(int) (float64, error) {
				return timed(func() error {
					return watcher.QueryRow(ctx, "SELECT count(*) FROM "+c.table+" WHERE "+pending).Scan(new(int64))
				})
			})
		}
		all, err := alternate(l.size(3, 1), plainCounts, c.timing(ctx))
		if err != nil {
			return err
		}
		l.atMost("`check`, one hidden among "+count(jobs, "pending job")+", with "+s.name+", against a plain count", ratio(all[1], all[0], ms), 30)
		if err := d.exec(ctx, "DROP TABLE %s CASCADE", c.table); err != nil {
			return err
		}
	}
	return nil
}

// runInKeyOrder has the slowest shape: the worker cannot name blocks, and the key's order is not that on disk.
func runInKeyOrder(ctx context.Context, l *lab) error {
	d, err := l.startDatabase(ctx, nil)
	if err != nil {
		return err
	}
	jobs := l.size(1_000_000, 30_000)
	if err := d.reshape(ctx, "jobs", jobs, uuidKey+workerColumns+workerUUID); err != nil {
		return err
	}
	p, err := d.startPipeline(ctx, promptRecovery, "jobs")
	if err != nil {
		return err
	}
	name := count(jobs, "pending job") + ", uuid key, column grants"
	timeutil.Sleep(ctx, l.span(7*time.Second, time.Second)) // a rested queue may work faster at first
	cost, err := d.observe(ctx, l.span(10*time.Second, 2*time.Second), p.process.PID())
	if err != nil {
		return err
	}
	l.atMost(name+": database CPU of the sweeps", cost.databaseCPU, 5)

	// The trigger is silent just after a visible job, so no notice names the hidden one.
	inserted, err := p.detectRepeatedly(ctx, l.size(2, 1), "jobs", func(ctx context.Context, table string) (hiddenJob, error) {
		if err := d.exec(ctx, "INSERT INTO %s DEFAULT VALUES", table); err != nil {
			return hiddenJob{}, err
		}
		return d.insertHidden(ctx, table)
	})
	if err != nil {
		return err
	}
	l.atMost(name+": a new hidden job just after a visible one, to Slack", p99(inserted), millis(time.Second))

	// A sweep has just ended, and this job is among the last that the next one reaches.
	var last int
	if err := d.admin.QueryRow(ctx, "SELECT id FROM jobs ORDER BY uid DESC OFFSET $1 LIMIT 1", rand.IntN(100)).Scan(&last); err != nil {
		return err
	}
	old, err := p.detect(ctx, "jobs", func(ctx context.Context, table string) (hiddenJob, error) { return d.hideOld(ctx, table, last) }, time.Second)
	if err != nil {
		return err
	}
	l.note(latencyMethod)
	l.atMost(name+": an old job hidden by UPDATE, at the end of the sweep, to Slack", plainly(old.toSlack, ms), millis(30*time.Second))
	return nil
}
