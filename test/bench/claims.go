package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// nextJob passes over job 1, so that a job can be left waiting.
const nextJob = "SELECT id FROM %[1]s WHERE " + pending + " AND id > 1 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED"

const claimJob = "UPDATE %[1]s SET status = 'done' WHERE id = (" + nextJob + ")"

func claimRates(ctx context.Context, l *lab) error {
	d, err := l.startDatabase(ctx, durable)
	if err != nil {
		return err
	}
	workers := make([]*pgx.Conn, 8)
	for i := range workers {
		if workers[i], err = d.connect(ctx, "worker"); err != nil {
			return err
		}
	}
	rounds, turn := l.size(32, 2), l.span(400*time.Millisecond, 200*time.Millisecond)
	l.note("Claim rates are ratios of medians over %d alternating rounds of %s, under the settings of the insert rates. "+
		"Each claim takes one job. One job waits untaken throughout, so blindspot is asking to observe the polls.", rounds, turn)

	for _, table := range []struct {
		name string
		shape
	}{{"plain table", shape{Pending: 1}}, {"4 partitions", shape{Pending: 1, Partitions: 4}}} {
		if err := d.createQueues(ctx, table.shape, "watched", "unwatched"); err != nil {
			return err
		}
		p, err := d.startPipeline(ctx, "", "watched")
		if err != nil {
			return err
		}
		for _, load := range []struct {
			name             string
			workers, backlog int
		}{{"1 worker", 1, 10_000}, {"8 workers", 8, 10_000}, {"1 worker that finds nothing", 1, 0}} {
			claiming := func(table string) contender {
				return d.claiming(ctx, workers[:load.workers], table, load.backlog, turn)
			}
			rates, err := alternate(rounds, claiming("watched"), claiming("unwatched"))
			if err != nil {
				return err
			}
			what, share := fmt.Sprintf("claim rate against no trigger: %s, %s", load.name, table.name), ratio(rates[0], rates[1], perSecond)
			if load.backlog == 0 {
				l.show(what, share)
			} else {
				l.atLeast(what, share, 0.95)
			}
		}
		if err := p.ready(ctx); err != nil {
			return p.explain(err)
		}
		p.stop()
	}
	return nil
}

// claiming measures claims a second on a fresh backlog, and leaves only job 1.
func (d *database) claiming(ctx context.Context, workers []*pgx.Conn, table string, backlog int, turn time.Duration) contender {
	return func() (samples, error) {
		if err := d.exec(ctx, "INSERT INTO %s (tenant) SELECT 'a' FROM generate_series(1, %d); ANALYZE %[1]s", table, backlog); err != nil {
			return nil, err
		}
		var claims atomic.Int64
		var group errgroup.Group
		claim, start := fmt.Sprintf(claimJob, table), time.Now()
		for _, conn := range workers {
			group.Go(func() error {
				for time.Since(start) < turn {
					tag, err := conn.Exec(ctx, claim)
					if err != nil || backlog > 0 && tag.RowsAffected() == 0 {
						return err
					}
					claims.Add(1)
				}
				return nil
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		rate := float64(claims.Load()) / time.Since(start).Seconds()
		if err := d.exec(ctx, "DELETE FROM %s WHERE id > 1", table); err != nil {
			return nil, err
		}
		return samples{rate}, d.exec(ctx, "VACUUM %s", table)
	}
}

func badDeploys(ctx context.Context, l *lab) error {
	const pollEvery = 2 * time.Second
	d, err := l.startDatabase(ctx, map[string]string{"shared_preload_libraries": "pg_stat_statements"})
	if err != nil {
		return err
	}
	if err := d.exec(ctx, "CREATE EXTENSION pg_stat_statements; GRANT pg_read_all_stats TO watcher; ALTER ROLE worker SET app.tenant = 'a'"); err != nil {
		return err
	}
	l.note("A bad deploy is a worker without its tenant setting that polls every %s. It is timed from the next job's COMMIT, with default settings.", pollEvery)

	for _, worker := range []struct {
		name, poll string
		target     time.Duration
	}{{"claims by UPDATE", claimJob, 10 * time.Second}, {"polls with a bare SELECT", nextJob, 20 * time.Second}} {
		queues := queueNames(l.size(10, 1))
		if err := d.createQueues(ctx, shape{Finished: 1}, queues...); err != nil {
			return err
		}
		for _, queue := range queues {
			if err := d.exec(ctx, "ALTER POLICY own_jobs ON %s USING (tenant = current_setting('app.tenant', true))", queue); err != nil {
				return err
			}
		}
		p, err := d.startPipeline(ctx, "", queues...)
		if err != nil {
			return err
		}
		toSlack, err := repeat(len(queues), func(i int) (float64, error) {
			return p.deployBadly(ctx, queues[i], fmt.Sprintf(worker.poll, queues[i]), pollEvery)
		})
		if err != nil {
			return err
		}
		p.stop()
		l.atMost("a bad deploy to Slack, for a worker that "+worker.name, p99(toSlack), millis(worker.target))
	}
	return nil
}

// deployBadly returns the milliseconds to the alert.
func (p *pipeline) deployBadly(ctx context.Context, queue, poll string, every time.Duration) (float64, error) {
	conn, err := pgx.Connect(ctx, p.url("worker")+"&app.tenant=")
	if err != nil {
		return 0, err
	}
	defer conn.Close(ctx)
	group, ctx := errgroup.WithContext(ctx)
	polling, stop := context.WithCancel(ctx)
	group.Go(func() (err error) {
		for err == nil && timeutil.Sleep(polling, every) {
			_, err = conn.Exec(ctx, poll)
		}
		return err
	})
	var found detection
	group.Go(func() (err error) {
		defer stop()
		found, err = p.detect(ctx, queue, func(ctx context.Context, table string) (hiddenJob, error) {
			return p.hide(ctx, table, "INSERT INTO "+table+" DEFAULT VALUES")
		}, every)
		return err
	})
	err = group.Wait()
	return found.toSlack, err
}
