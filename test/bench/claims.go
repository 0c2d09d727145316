package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// pollSQL finds the next job that meets a further condition.
func pollSQL(table, condition string) string {
	return "SELECT id FROM " + table + " WHERE " + pending + condition + " ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED"
}

func claimSQL(table, condition string) string {
	return "UPDATE " + table + " SET status = 'done' WHERE id = (" + pollSQL(table, condition) + ")"
}

// claimLoad is a way in which workers claim jobs. Job 1 waits throughout. A session that
// sets app.pool cannot obtain it, and so blindspot never stops trying polls on it.
type claimLoad struct {
	name             string
	workers, backlog int
	session          string // URL parameters
	target           float64
}

const observed = "&app.pool=other"

// The observed loads come first, since blindspot leaves a job alone once a poll could obtain it.
var claimLoads = []claimLoad{
	{"1 worker, observed throughout", 1, 10_000, observed, 0.95},
	{"8 workers, observed throughout", 8, 10_000, observed, 0.95},
	{"1 worker, observed throughout, `synchronous_commit = off`", 1, 10_000, observed + "&synchronous_commit=off", 0},
	{"1 worker", 1, 10_000, "", 0.95},
	{"1 worker that finds nothing", 1, 0, "", 0},
}

func claimRates(ctx context.Context, l *lab) error {
	d, err := l.startDatabase(ctx, durable)
	if err != nil {
		return err
	}
	rounds, turn := l.size(14, 2), 250*time.Millisecond
	l.note("Claim rates are ratios of medians over %d alternating rounds of %s, with `fsync = on` and `synchronous_commit = on`. "+
		"Each claim takes one job from a backlog, and the workers do nothing else.", rounds, turn)

	for _, table := range []struct {
		name string
		shape
	}{{"plain table", shape{Pending: 1}}, {"4 partitions", shape{Pending: 1, Partitions: 4}}} {
		if err := d.createQueues(ctx, table.shape, "watched", "unwatched"); err != nil {
			return err
		}
		const pools = "ALTER POLICY own_jobs ON %s USING (id > 1 OR coalesce(current_setting('app.pool', true), '') = '')"
		if err := errors.Join(d.exec(ctx, pools, "watched"), d.exec(ctx, pools, "unwatched")); err != nil {
			return err
		}
		p, err := d.startPipeline(ctx, "", "watched")
		if err != nil {
			return err
		}
		for _, load := range claimLoads {
			share, err := d.claimShare(ctx, load, rounds, turn)
			if err != nil {
				return p.explain(err)
			}
			if what := fmt.Sprintf("claim rate against no trigger: %s, %s", load.name, table.name); load.target == 0 {
				l.show(what, share)
			} else {
				l.atLeast(what, share, load.target)
			}
		}
		if err := p.ready(ctx); err != nil {
			return p.explain(err)
		}
		p.stop()
	}
	return nil
}

func (d *database) claimShare(ctx context.Context, load claimLoad, rounds int, turn time.Duration) (share figure, err error) {
	workers := make([]*pgx.Conn, load.workers)
	for i := range workers {
		if workers[i], err = pgx.Connect(ctx, d.url("worker")+load.session); err != nil {
			return share, err
		}
		defer workers[i].Close(ctx)
	}
	rates, err := alternate(rounds, d.claiming(ctx, workers, "watched", load.backlog, turn), d.claiming(ctx, workers, "unwatched", load.backlog, turn))
	if err != nil {
		return share, err
	}
	var asked bool
	err = d.admin.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_sequences WHERE sequencename LIKE 'asked_job%' AND last_value > 0)").Scan(&asked)
	if err == nil && load.session != "" && !asked {
		err = errors.New("blindspot is not observing the polls")
	}
	return ratio(rates[0], rates[1], perSecond), err
}

// claiming measures claims a second on a fresh backlog, and leaves only job 1.
func (d *database) claiming(ctx context.Context, workers []*pgx.Conn, table string, backlog int, turn time.Duration) contender {
	return func() (samples, error) {
		if err := d.exec(ctx, "INSERT INTO %s (tenant) SELECT 'a' FROM generate_series(1, %d); ANALYZE %[1]s", table, backlog); err != nil {
			return nil, err
		}
		var claims atomic.Int64
		var group errgroup.Group
		claim, start := claimSQL(table, " AND id > 1"), time.Now()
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
		name   string
		poll   func(table, condition string) string
		target time.Duration
	}{{"claims by UPDATE", claimSQL, 10 * time.Second}, {"polls with a bare SELECT", pollSQL, 20 * time.Second}} {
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
			return p.deployBadly(ctx, queues[i], worker.poll(queues[i], ""), pollEvery)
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
