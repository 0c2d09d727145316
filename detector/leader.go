package detector

import (
	"context"
	"errors"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/checker"
	"github.com/blindspot-pg/blindspot/detector/internal/outbox"
	"github.com/blindspot-pg/blindspot/detector/internal/recorder"
	"github.com/blindspot-pg/blindspot/detector/internal/scheduler"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/sql"
)

// leader is the loop that runs for one term in which this instance leads a queue.
type leader struct {
	monitor   *monitor
	scheduler *scheduler.Scheduler
	checker   *checker.Checker
	recorder  *recorder.Recorder
	outbox    *outbox.Outbox
	term      *outbox.Term

	migrations        migrationFinder
	warnedOfCanaryRow bool
}

func newLeader(m *monitor, box *outbox.Outbox, term *outbox.Term) *leader {
	now := time.Now()
	l := &leader{monitor: m, checker: m.checker, outbox: box, term: term}
	l.scheduler = scheduler.New(scheduler.Settings{Interval: m.cfg.Interval, ProbeTimeout: m.cfg.ProbeTimeout, Throttle: sql.Throttle})
	l.recorder = recorder.Resume(
		recorder.Settings{
			Queue: m.queue, Source: m.database.source, Digest: m.settingsDigest(),
			RecoverAfter: m.cfg.RecoverAfter, UnknownAfter: m.cfg.UnknownAfter,
		},
		recorder.Past{Last: term.Last, Checkpoint: term.Checkpoint, WatchedUntil: term.WatchedUntil}, now, m.log)
	l.checker.Reset(l.recorder.Incident().Current())

	m.inbox.take() // the first sweep covers whatever came while standing by
	m.inbox.takePolls()
	m.nextTaskAt.Store(&now)
	m.latest.Store(&event.Heartbeat{
		Queue: m.queue.Name, Table: m.queue.Table, Role: l.checker.Role(),
		State: event.Unknown, Since: event.Timestamp(now), Canary: event.Unproven,
	})
	return l
}

// run does one task at a time until the term or ctx ends.
func (l *leader) run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-l.term.Done():
			cancel()
		case <-ctx.Done():
		}
	}()

	inbox := l.monitor.inbox
	for ctx.Err() == nil {
		now := time.Now()
		work := scheduler.Work{Notices: !inbox.peek().empty(), Scanning: l.checker.Scanning(), Urgent: l.checker.Urgent()}
		sources := l.monitor.sources()
		work.ObserveAt = l.checker.ObserveAt(sources, inbox.hasPolls())
		task, at := l.scheduler.Next(now, work)
		l.monitor.nextTaskAt.Store(&at)
		switch {
		case at.After(now):
			inbox.sleep(ctx, at.Sub(now))
		case task == scheduler.Notices:
			l.answer(ctx, inbox.take())
		case task == scheduler.FollowUp:
			l.followUp(ctx)
		case task == scheduler.Observe:
			// The verdict comes from a sweep, which shows whether jobs have been taken meanwhile.
			if l.checker.Observe(ctx, sources, inbox.takePolls()) {
				l.scheduler.SweepBy(time.Now())
			}
		default:
			l.sweep(ctx, work)
		}
	}
}

func (l *leader) sweep(ctx context.Context, work scheduler.Work) {
	start := time.Now()
	seen, cost := l.checker.Sweep(ctx)
	l.scheduler.Swept(start.Add(cost), cost, work)
	if seen != nil && seen.Result.Fault != nil && !work.Scanning && l.monitor.inbox.peek().inserted {
		seen.FoundBy = event.ByNotice // the sweep only just beat the notice to the same probe
	}
	l.conclude(ctx, seen)
}

// answer deals with the notices that have come. While the queue is unhealthy it
// is swept every second, and more probes would add nothing.
func (l *leader) answer(ctx context.Context, news notices) {
	start, cost := time.Now(), l.checker.Stopwatch()
	if news.sweep {
		l.scheduler.SweepBy(start)
	}
	if news.inserted && !l.checker.Unhealthy() {
		l.scheduler.Inserted(start, news.firstKey(), l.checker.Small())
		l.conclude(ctx, l.checker.Inserted(ctx, news.columns, news.keys))
	}
	if news.miss != nil && !l.checker.Unhealthy() {
		l.conclude(ctx, l.checker.Missed(ctx, *news.miss, news.missedAt))
	}
	if news.inserted || news.miss != nil {
		l.scheduler.Answered(time.Now(), cost(), l.checker.Small())
	}
}

func (l *leader) followUp(ctx context.Context) {
	cost, scanned := l.checker.Stopwatch(), l.checker.Small()
	if !l.checker.Unhealthy() {
		l.conclude(ctx, l.checker.FollowUp(ctx, l.scheduler.FollowFrom()))
	}
	l.scheduler.FollowedUp(time.Now(), cost(), scanned)
}

// conclude records a confirmed observation, if there is one, and plans the next sweep.
func (l *leader) conclude(ctx context.Context, seen *checker.Observation) {
	if seen == nil {
		return
	}
	// Some jobs being obtainable, or gone, says nothing of the rest.
	if seen.Final() || !seen.Healthy() {
		l.record(ctx, *seen)
	}
	if !seen.Final() {
		l.scheduler.SweepBy(time.Now())
		return
	}
	incident := l.recorder.Incident()
	outlook := scheduler.Outlook{
		Unhealthy: !seen.Healthy() || incident.Open(), TimedOut: seen.TimedOut(), Raised: seen.Raised(),
		Deadlines: []time.Time{incident.Due(), l.checker.StallCheckAt()},
	}
	if incident.Recovering() {
		outlook.RecoveredAt = incident.Due()
	}
	l.scheduler.PlanSweep(time.Now(), outlook)
}

func (l *leader) record(ctx context.Context, seen checker.Observation) {
	m := l.monitor
	m.learn()
	if seen.Result.CanaryRowMissing && !l.warnedOfCanaryRow {
		l.warnedOfCanaryRow = true
		m.log.Warn("canary_row matches no row, so the policies are not tested while the queue is empty; insert that row or correct the condition")
	}

	l.recorder.NoteDatabase(m.database.id(), seen.At)
	// The cause names the recent changes, so the recorder must have the rules first.
	l.recorder.NoteRules(l.checker.Rules(), seen.Result.Canary(), seen.At)
	l.migrations.follow(ctx, l, seen)
	verdict := l.checker.Judge(ctx, seen, l.recorder.History())
	if ctx.Err() != nil {
		return // the verdict may be incomplete; the next leader finds the same changes again
	}
	now := time.Now()
	batch := l.recorder.Record(now, verdict)

	switch err := l.term.Append(batch.Checkpoint, batch.Events...); {
	case errors.Is(err, outbox.ErrTermOver):
		return
	case err != nil:
		m.log.Error("cannot record an event", "error", err)
	}
	for _, e := range batch.Events {
		logEvent(m.log, e)
	}
	// The term's first heartbeat goes out at once.
	if before := m.latest.Swap(new(l.recorder.Heartbeat(now))); before.LookedAt.IsZero() {
		if heartbeat, duty := m.heartbeat(now); duty == leads {
			l.outbox.Heartbeat(event.NewHeartbeat(m.database.source, now, heartbeat))
		}
	}
}
