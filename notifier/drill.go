package notifier

import (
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

// Drill is a test incident.
type Drill struct {
	// Like names the queue whose channel, mention and runbook to use. It may be empty.
	Like string
	// Patience is how long Slack may take over the alert, and again over its end.
	Patience time.Duration
	// Progress is told of each step that has succeeded.
	Progress func(step string)
}

// DrillResult says how far a drill got.
type DrillResult struct {
	Alerted, Recovered bool // Slack has taken the alert, and its end
	// Alone is true when no notifier was running, so the drill did the posting itself.
	Alone    bool
	Problems []string // the posting notifier's
}

// Run publishes the incident, waits for Slack to have it, and ends it.
func (d Drill) Run(ctx context.Context, cfg *config.Config, conn *stream.Conn) (DrillResult, error) {
	return d.run(ctx, New(cfg, conn, slog.New(slog.DiscardHandler)))
}

func (d Drill) run(ctx context.Context, standIn *Notifier) (result DrillResult, err error) {
	cfg, conn := standIn.cfg, standIn.conn
	queue, err := d.freeName(ctx, cfg, conn)
	if err != nil {
		return result, err
	}
	bucket, err := conn.Bucket(ctx, name)
	if err != nil {
		return result, err
	}
	// It stands by if a notifier is running, and otherwise posts nothing but drills.
	standIn.onlyDrills = true
	standing, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = standIn.Run(standing) })
	defer running.Wait()
	defer stop()

	state := drillState(queue, time.Now())
	await := func(end bool) (told bool) {
		deadline := time.Now().Add(d.Patience)
		// The last look begins after the deadline, so that a slow one never stands for all.
		for late := false; !late && timeutil.Sleep(ctx, saveDelay); {
			late = time.Now().After(deadline)
			if holder, _, err := readLeader(ctx, bucket); err == nil {
				if health, err := holder.ask(ctx, conn, "", standIn.timing.answer); err == nil {
					result.Problems = health.Problems
				}
			}
			if entry, err := bucket.Get(ctx, ledgerKey); err == nil {
				if book, err := ledger.Unpack(cfg, entry.Value()); err == nil {
					if opened, ended := book.Told(state.Incident); ended || opened && !end {
						return true
					}
				}
			}
		}
		return false
	}

	if err := conn.Publish(ctx, event.NewState(drillSource, state.Since, state)); err != nil {
		return result, err
	}
	d.Progress("NATS took the test incident on " + conn.Subjects.State(queue) + ".")
	if result.Alerted = await(false); result.Alerted {
		d.Progress("Slack took the alert.")
	}

	// The incident is ended whatever happened, also on Ctrl-C.
	state.State, state.Previous, state.Phase, state.Since = event.Working, event.Blind, event.Resolved, event.Timestamp(time.Now())
	state.Hidden, state.Canary, state.Cause = new(int64(0)), event.Passed, nil
	if err := conn.Publish(context.WithoutCancel(ctx), event.NewState(drillSource, state.Since, state)); err != nil {
		return result, fmt.Errorf("end the test incident: %w", err)
	}
	if result.Recovered = result.Alerted && await(true); result.Recovered {
		d.Progress("Slack took the recovery.")
	}
	own := standIn.Health()
	result.Alone, result.Problems = own.Leading, slices.Compact(slices.Sorted(slices.Values(append(own.Problems, result.Problems...))))
	return result, ctx.Err()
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
