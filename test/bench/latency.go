package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// atOnce is the most, in milliseconds, that an alert may take under load with default settings.
var atOnce = millis(defaultSettle) + 150

const latencyMethod = "Detection is timed from just before the hidden job's COMMIT is sent, at random moments, and at least a second after the channel's last post."

// firstAlerts times the first incident of each of some queues, in a new process for each round.
type firstAlerts struct {
	settings    string
	queues      int
	freshPolicy bool // it lands just before the insert
	toNATS      samples
}

func (f *firstAlerts) toSlack(ctx context.Context, d *database) contender {
	hide := d.insertHidden
	if f.freshPolicy {
		hide = func(ctx context.Context, table string) (hiddenJob, error) {
			if err := d.addPolicy(ctx, table); err != nil {
				return hiddenJob{}, err
			}
			return d.insertHidden(ctx, table)
		}
	}
	return func() (samples, error) {
		queues := queueNames(f.queues)
		if err := d.createQueues(ctx, shape{NoPolicy: f.freshPolicy}, queues...); err != nil {
			return nil, err
		}
		p, err := d.startPipeline(ctx, f.settings, queues...)
		if err != nil {
			return nil, err
		}
		defer p.stop()
		timeutil.Sleep(ctx, time.Second) // for what it has to say at the start
		return repeat(len(queues), func(i int) (float64, error) {
			found, err := p.detect(ctx, queues[i], hide, 250*time.Millisecond)
			f.toNATS = append(f.toNATS, found.toNATS)
			return found.toSlack, err
		})
	}
}

// race alternates blindspot, under an earlier and a fresh policy, with the baseline.
type race struct {
	settings               string
	baselineInterval       time.Duration
	rounds                 int
	alerts, baselineAlerts int // in each round
}

func (r race) run(ctx context.Context, l *lab, judge func(policy string, toNATS, toSlack, baselines samples)) error {
	d, err := l.startDatabase(ctx, nil)
	if err != nil {
		return err
	}
	l.note(latencyMethod)
	earlier, fresh := &firstAlerts{settings: r.settings, queues: r.alerts}, &firstAlerts{settings: r.settings, queues: r.alerts, freshPolicy: true}
	all, err := alternate(r.rounds, earlier.toSlack(ctx, d), d.baselineAlerts(ctx, r.baselineInterval, r.baselineAlerts), fresh.toSlack(ctx, d))
	if err != nil {
		return err
	}
	judge("policy landed earlier", earlier.toNATS, all[0], all[1])
	judge("policy lands just before", fresh.toNATS, all[2], all[1])
	return nil
}

func latencyAtBest(ctx context.Context, l *lab) error {
	r := race{settings: noSettle, baselineInterval: baselineAtBest, rounds: l.size(4, 2), alerts: l.size(25, 4), baselineAlerts: l.size(6, 2)}
	return r.run(ctx, l, func(policy string, toNATS, toSlack, baselines samples) {
		l.atMost("COMMIT to NATS, `settle: 0s`, "+policy, p99(toNATS), 25)
		l.atMost("COMMIT to Slack, `settle: 0s`, "+policy, p99(toSlack), 25)
		l.fasterThanBaseline("the baseline at 10 ms intervals against that", toSlack, baselines, 4)
	})
}

func latencyByDefault(ctx context.Context, l *lab) error {
	// The phases of the baseline's timers are fixed at its start and move its time by
	// a second either way, so it needs many starts rather than many alerts.
	r := race{baselineInterval: time.Second, rounds: l.size(8, 1), alerts: 2, baselineAlerts: 1}
	return r.run(ctx, l, func(policy string, _, toSlack, baselines samples) {
		l.show("COMMIT to Slack, default settings, "+policy, median(toSlack, ms))
		l.fasterThanBaseline("the baseline at 1 s intervals against that", toSlack, baselines, 5)
	})
}

func busyQueue(ctx context.Context, l *lab) error {
	const jobsPerSecond = 2000
	d, err := l.startDatabase(ctx, map[string]string{"autovacuum": "on", "autovacuum_naptime": "10s"})
	if err != nil {
		return err
	}
	if err := d.createQueues(ctx, shape{}, "jobs"); err != nil {
		return err
	}
	p, err := d.startPipeline(ctx, promptRecovery, "jobs")
	if err != nil {
		return err
	}

	var taken atomic.Int64
	var toSlack samples
	done := errors.New("done")
	start := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	pace := rate.NewLimiter(jobsPerSecond, jobsPerSecond/20)
	for range 4 {
		group.Go(func() (err error) {
			for err == nil {
				if err = pace.Wait(ctx); err == nil {
					err = d.exec(ctx, "INSERT INTO jobs DEFAULT VALUES")
				}
			}
			return err
		})
	}
	group.Go(func() error { return d.consume(ctx, &taken) })
	group.Go(func() (err error) {
		if toSlack, err = p.detectRepeatedly(ctx, l.size(40, 3), "jobs", d.insertHidden); err != nil {
			return err
		}
		return done
	})
	if err := group.Wait(); !errors.Is(err, done) {
		return err
	}

	l.note(latencyMethod)
	l.atLeast("visible jobs, each inserted by itself and taken by a worker", plainly(float64(taken.Load())/time.Since(start).Seconds(), perSecond), 0.95*jobsPerSecond)
	l.atMost(fmt.Sprintf("one hidden job among them, COMMIT to Slack, `settle: %s`", defaultSettle), p99(toSlack), atOnce)
	return nil
}

// consume works off the table jobs until ctx ends.
func (d *database) consume(ctx context.Context, taken *atomic.Int64) error {
	worker, err := d.connect(ctx, "worker")
	if err != nil {
		return err
	}
	for {
		tag, err := worker.Exec(ctx, "DELETE FROM jobs WHERE id = ANY (ARRAY(SELECT id FROM jobs WHERE "+pending+" ORDER BY id LIMIT 500 FOR UPDATE SKIP LOCKED))")
		if err != nil {
			return err
		}
		taken.Add(tag.RowsAffected())
		timeutil.Sleep(ctx, 10*time.Millisecond)
	}
}
