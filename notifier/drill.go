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
	// Timeout is how long the receivers may take over the alert, and again over its end.
	Timeout time.Duration
	// Progress is told the outcome of each step.
	Progress func(step string)
}

// DrillResult says how far a drill got.
type DrillResult struct {
	Alerted, Recovered bool // every receiver has taken the alert, and its end
	// Alone is true if some receiver had no notifier running, so that the drill did the sending itself.
	Alone    bool
	Problems []string // of the notifiers that did the sending
}

// Run publishes the incident, waits for the receivers to have it, and ends it.
// If ctx ends first, it still ends the incident, and returns ctx's error.
func (d Drill) Run(ctx context.Context, cfg *config.Config, conn *stream.Conn, receivers []Receiver) (DrillResult, error) {
	var notifiers []*Notifier
	for _, receiver := range receivers {
		notifiers = append(notifiers, New(cfg, conn, slog.New(slog.DiscardHandler), receiver))
	}
	return d.run(ctx, notifiers...)
}

func (d Drill) run(ctx context.Context, notifiers ...*Notifier) (result DrillResult, err error) {
	conn := notifiers[0].conn
	queue, err := d.freeName(ctx, notifiers[0].cfg, conn)
	if err != nil {
		return result, err
	}
	// The drill's own notifiers stand by where another is running, and otherwise send nothing but drills.
	standing, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	for _, n := range notifiers {
		n.onlyDrills = true
		running.Go(func() { _ = n.Run(standing) })
	}

	state := drillState(queue, time.Now())
	if err := conn.Publish(ctx, event.NewState(drillSource, state.Since, state)); err != nil {
		return result, cmp.Or(ctx.Err(), err)
	}
	d.Progress("NATS took the test incident on " + conn.Subjects.State(queue) + ".")
	answers := map[*Notifier]progress{}
	alerted := d.await(ctx, notifiers, answers, state.Incident, "alert", func(p progress) bool { return p.Opened })

	state.State, state.Previous, state.Phase, state.Since = event.Working, event.Blind, event.Resolved, event.Timestamp(time.Now())
	state.Hidden, state.Canary, state.Cause = new(int64(0)), event.Passed, nil
	if err := conn.Publish(context.WithoutCancel(ctx), event.NewState(drillSource, state.Since, state)); err != nil {
		return result, fmt.Errorf("end the test incident: %w", err)
	}
	recovered := d.await(ctx, alerted, answers, state.Incident, "recovery", func(p progress) bool { return p.Ended })

	result.Alerted, result.Recovered = len(alerted) == len(notifiers), len(recovered) == len(notifiers)
	for _, n := range notifiers {
		own := n.Health()
		result.Alone, result.Problems = result.Alone || own.Leading, slices.Concat(result.Problems, own.Problems, answers[n].Problems)
	}
	result.Problems = slices.Compact(slices.Sorted(slices.Values(result.Problems)))
	return result, ctx.Err()
}

// await asks each notifier's leader about an incident until it is done or the time is up.
// It records the last answers, and returns the notifiers that are done.
func (d Drill) await(ctx context.Context, notifiers []*Notifier, answers map[*Notifier]progress, incident, what string, isDone func(progress) bool) (done []*Notifier) {
	deadline, waiting := time.Now().Add(d.Timeout), slices.Clone(notifiers)
	// The last request begins after the deadline, so that one slow request is never the only one.
	for late := false; !late && len(waiting) > 0; {
		if !timeutil.Sleep(ctx, drillPoll) {
			return done
		}
		late = time.Now().After(deadline)
		waiting = slices.DeleteFunc(waiting, func(n *Notifier) bool {
			leader, _, _ := n.newLease().Read(ctx) // the drill's notifier reports a failure of NATS
			if answer, err := n.ask(ctx, leader, incident); err == nil {
				answers[n] = answer
			}
			if !isDone(answers[n]) {
				return false
			}
			done = append(done, n)
			d.Progress(fmt.Sprintf("%s took the %s.", n.receiver.Name(), what))
			return true
		})
	}
	for _, n := range waiting {
		d.Progress(fmt.Sprintf("%s did not take the %s within %s.", n.receiver.Name(), what, d.Timeout))
	}
	return done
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
