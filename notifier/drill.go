package notifier

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// drillPoll is the time between a drill's requests to the leader.
const drillPoll = 100 * time.Millisecond

// Drill is a test incident.
type Drill struct {
	// Like names the queue whose alert settings to use. It may be empty.
	Like string
	// Timeout is how long the receiver may take over the alert, and again over its end.
	Timeout time.Duration
	// Progress is told of each step that has succeeded.
	Progress func(step string)
}

// DrillResult says how far a drill got.
type DrillResult struct {
	Alerted, Recovered bool // the receiver has taken the alert, and its end
	// Alone is true if no notifier was running, so that the drill did the sending itself.
	Alone    bool
	Problems []string // of the notifier that did the sending
}

// Run publishes the incident, waits for the receiver to have it, and ends it.
// If ctx ends first, it still ends the incident, and returns ctx's error.
func (d Drill) Run(ctx context.Context, cfg *config.Config, conn *stream.Conn, receiver Receiver) (DrillResult, error) {
	return d.run(ctx, New(cfg, conn, slog.New(slog.DiscardHandler), receiver))
}

func (d Drill) run(ctx context.Context, n *Notifier) (result DrillResult, err error) {
	queue, err := d.freeName(ctx, n.cfg, n.conn)
	if err != nil {
		return result, err
	}
	// The drill's own notifier stands by if another is running, and otherwise sends nothing but drills.
	n.onlyDrills = true
	standing, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = n.Run(standing) })
	defer running.Wait()
	defer stop()

	state := drillState(queue, time.Now())
	if err := n.conn.Publish(ctx, event.NewState(drillSource, state.Since, state)); err != nil {
		return result, cmp.Or(ctx.Err(), err)
	}
	d.Progress("NATS took the test incident on " + n.conn.Subjects.State(queue) + ".")
	answer := d.await(ctx, n, state.Incident, func(p progress) bool { return p.Opened })
	result.Alerted = answer.Opened
	if result.Alerted {
		d.Progress(n.receiver.Name() + " took the alert.")
	}

	state.State, state.Previous, state.Phase, state.Since = event.Working, event.Blind, event.Resolved, event.Timestamp(time.Now())
	state.Hidden, state.Canary, state.Cause = new(int64(0)), event.Passed, nil
	if err := n.conn.Publish(context.WithoutCancel(ctx), event.NewState(drillSource, state.Since, state)); err != nil {
		return result, fmt.Errorf("end the test incident: %w", err)
	}
	if result.Alerted {
		answer = d.await(ctx, n, state.Incident, func(p progress) bool { return p.Ended })
	}
	result.Recovered = answer.Ended
	if result.Recovered {
		d.Progress(n.receiver.Name() + " took the recovery.")
	}
	own := n.Health()
	result.Alone, result.Problems = own.Leading, slices.Compact(slices.Sorted(slices.Values(append(own.Problems, answer.Problems...))))
	return result, ctx.Err()
}

// await asks the leader about an incident until done or the timeout, and returns its last answer.
func (d Drill) await(ctx context.Context, n *Notifier, incident string, done func(progress) bool) (last progress) {
	deadline, lease := time.Now().Add(d.Timeout), n.newLease()
	// The last request begins after the deadline, so that one slow request is never the only one.
	for late := false; !late && !done(last) && timeutil.Sleep(ctx, drillPoll); {
		late = time.Now().After(deadline)
		leader, _, _ := lease.Read(ctx) // the drill's notifier reports a failure of NATS
		if answer, err := n.ask(ctx, leader, incident); err == nil {
			last = answer
		}
	}
	return last
}

var drillSource = event.Source("drill")

func drillState(queue string, now time.Time) event.State {
	now = event.Timestamp(now)
	return event.State{
		Queue: queue, Table: "drill.jobs", Role: "drill_worker", Drill: true,
		State: event.Blind, Previous: event.Idle, Since: now, FoundBy: event.BySweep,
		Incident: "drill-" + rand.Text()[:8], Phase: event.Opened, OpenedAt: now,
		Pending: new(int64(3)), Hidden: new(int64(3)), Complete: true, Canary: event.Failed,
		Cause: &event.Cause{
			Code: event.PolicyFilter, Command: event.Select,
			Summary: "Somebody ran blindspot drill to test this alert; no job is hidden.",
			Fixes:   []event.Fix{{Summary: "Nothing to do: the drill ends by itself."}},
		},
	}
}

// freeName returns a name that no real queue has, or has had.
func (d Drill) freeName(ctx context.Context, cfg *config.Config, conn *stream.Conn) (string, error) {
	events, err := conn.Stream(ctx)
	if err != nil {
		return "", err
	}
	for n := 0; ; n++ {
		queue := ledger.DrillQueue(d.Like, n)
		if slices.ContainsFunc(cfg.Queues, func(q config.Queue) bool { return q.Name == queue }) {
			continue
		}
		last, err := events.GetLastMsgForSubject(ctx, conn.Subjects.State(queue))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return queue, nil
		}
		if err != nil {
			return "", conn.Explain(err)
		}
		if e, err := event.Parse(last.Data); err == nil && e.State != nil && e.State.Drill {
			return queue, nil
		}
	}
}
