package main

import (
	"context"
	"fmt"
	"time"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// steady measures processes once the work of starting is over.
func (d *database) steady(ctx context.Context, window time.Duration, pids ...int) (footprint, error) {
	d.note("Memory is the highest resident size seen, shared pages of the programs included.")
	timeutil.Sleep(ctx, d.span(5*time.Second, time.Second))
	return d.observe(ctx, d.span(window, 4*time.Second), pids...)
}

func quietQueue(ctx context.Context, l *lab) error {
	d, err := l.startDatabase(ctx, nil)
	if err != nil {
		return err
	}
	if err := d.createQueues(ctx, shape{}, "jobs"); err != nil {
		return err
	}
	p, err := d.startPipeline(ctx, "", "jobs")
	if err != nil {
		return err
	}
	cost, err := d.steady(ctx, time.Minute, p.process.PID())
	if err != nil {
		return err
	}
	p.stop()
	l.atMost("one quiet queue: memory", cost.rss, 45)
	l.atMost("one quiet queue: CPU", cost.cpu, 0.3)
	l.show("one quiet queue: database CPU", cost.databaseCPU)
	if !l.hasBaseline() {
		return nil
	}

	for _, interval := range []time.Duration{time.Second, baselineAtBest} {
		baseline, err := d.startBaseline(ctx, interval)
		if err != nil {
			return err
		}
		if cost, err = d.steady(ctx, 10*time.Second, baseline.pids()...); err != nil {
			return err
		}
		baseline.stop()
		name := fmt.Sprintf("the baseline at %s intervals", interval)
		l.show(name+": memory", cost.rss)
		l.show(name+": CPU", cost.cpu)
		l.show(name+": database CPU", cost.databaseCPU)
	}
	return nil
}

// fleet is a database with some queues. The first is empty, and is where jobs are hidden.
type fleet struct {
	name            string
	queues, holding int
	cost            *footprint
}

func manyQueues(ctx context.Context, l *lab) error {
	const jobsHeld = 20
	queues := l.size(500, 50)
	fleets := []*fleet{
		{name: "one queue", queues: 1},
		{name: count(queues, "empty queue"), queues: queues},
		{name: fmt.Sprintf("%d queues, %d holding %d jobs", queues, queues/5, jobsHeld), queues: queues, holding: queues / 5},
	}
	var contenders []contender
	for _, f := range fleets {
		d, err := l.startDatabase(ctx, nil)
		if err != nil {
			return err
		}
		names, empty := queueNames(f.queues), f.queues-f.holding
		if err := d.createQueues(ctx, shape{}, names[:empty]...); err != nil {
			return err
		}
		if err := d.createQueues(ctx, shape{Pending: jobsHeld}, names[empty:]...); err != nil {
			return err
		}
		contenders = append(contenders, f.detections(ctx, d, names))
	}
	toSlack, err := alternate(l.size(2, 1), contenders...)
	if err != nil {
		return err
	}

	l.note(latencyMethod)
	for i, f := range fleets[1:] {
		l.atMost(f.name+": CPU", f.cost.cpu, 5)
		l.atMost(f.name+": memory", f.cost.rss, 100)
		l.atMost(f.name+": connections of one login", f.cost.connections, 10)
		l.show(f.name+": database CPU", f.cost.databaseCPU)
		l.atMost(f.name+": COMMIT to Slack against one queue, `settle: 0s`", ratio(toSlack[i+1], toSlack[0], ms), 2)
	}
	return nil
}

// detections also measures the footprint of many queues, in the first round.
func (f *fleet) detections(ctx context.Context, d *database, names []string) contender {
	return func() (samples, error) {
		p, err := d.startPipeline(ctx, noSettle+promptRecovery, names...)
		if err != nil {
			return nil, err
		}
		defer p.stop()
		if f.cost == nil && f.queues > 1 {
			cost, err := d.steady(ctx, 20*time.Second, p.process.PID())
			if err != nil {
				return nil, err
			}
			f.cost = &cost
		}
		return p.detectRepeatedly(ctx, d.size(5, 2), names[0], d.insertHidden)
	}
}
