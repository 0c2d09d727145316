// Package checker does all of the detector's database work for one queue. It
// probes, confirms what it finds, and turns that into a verdict with a cause.
package checker

import (
	"context"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/incident"
	"github.com/blindspot-pg/blindspot/detector/internal/observer"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Checker checks one queue. It is not safe for concurrent use.
type Checker struct {
	cfg    *config.Config
	queue  config.Queue
	prober *probe.Prober

	sweep sweep
	// scanCost is the database time of the last whole scan, and usualScanCost a
	// running figure that one slow scan does not upset.
	scanCost, usualScanCost time.Duration
	// fleetingScans counts the whole scans in a row whose hidden jobs were gone
	// before they could be confirmed.
	fleetingScans int

	// problem is the last confirmed observation, if that was not healthy.
	problem *Observation
	// unhealthyUntil is the last time at which the queue may have been unhealthy.
	unhealthyUntil time.Time
	missAnsweredAt time.Time

	explained explanation
	progress  *incident.Progress
	worker    observing
	stalled   bool // at the last verdict that was not unknown
	// hiddenKeys are some of the jobs that were last found hidden.
	hiddenKeys []probe.Key
	// onOtherRow is true if the last fault needed no pending job to show, so that its absence proves recovery.
	onOtherRow bool
}

// New returns a checker. It connects when it is first used.
func New(connections *probe.Connections, cfg *config.Config, queue config.Queue) (*Checker, error) {
	prober, err := probe.New(connections, queue, cfg.ProbeTimeout)
	if err != nil {
		return nil, err
	}
	c := &Checker{cfg: cfg, queue: queue, prober: prober}
	c.Reset(event.State{})
	return c, nil
}

// Reset forgets what was observed, for when another instance may have watched the
// queue since. last is the queue's last stored state.
func (c *Checker) Reset(last event.State) {
	stalled := last.State == event.Stalled
	var stalledAt time.Time
	if stalled {
		stalledAt = time.Now()
	}
	*c = Checker{
		cfg: c.cfg, queue: c.queue, prober: c.prober, scanCost: c.scanCost, sweep: sweep{urgent: true},
		progress: incident.NewProgress(c.queue.StalledAfter, stalledAt), stalled: stalled,
		worker: observing{Observer: observer.New(c.queue.StalledAfter)},
	}
	if last.Open() && last.State.Hiding() && last.FoundBy == event.ByWorker {
		c.worker.Resume(time.Now(), last.State)
		c.worker.causes.resumed, c.worker.finding = last.Cause, c.worker.Finding(time.Now())
	}
}

// Queue returns the queue's settings.
func (c *Checker) Queue() config.Queue { return c.queue }

// Watcher returns the watcher's connections, which all queues of its login share.
func (c *Checker) Watcher() *pg.Pool { return c.prober.Watcher() }

// Role returns the role that the worker queries as, as far as it is known.
func (c *Checker) Role() string { return c.prober.Role() }

// Rules returns the rules that were read last; nil before any.
func (c *Checker) Rules() *rules.Rules { return c.prober.LastRules() }

// Stopwatch returns a function that tells how much database time the checker has used since now.
func (c *Checker) Stopwatch() func() time.Duration { return c.prober.Stopwatch() }

// Verify tries each of the queue's settings on the database. It reads no job.
func (c *Checker) Verify(ctx context.Context) Observation {
	return observe(probe.Result{}, c.prober.Verify(ctx))
}

// ConfigError returns the observation's failure, with its file and line, if a setting is at fault.
func (c *Checker) ConfigError(seen Observation) error {
	if seen.Failure == nil || seen.Failure.Key == "" {
		return nil
	}
	return c.queue.Errorf(seen.Failure.Key, "%w", seen.Failure)
}

// located puts the queue's place in the config before an error.
func (c *Checker) located(err error) error {
	if err == nil {
		return nil
	}
	if configErr := c.ConfigError(observe(probe.Result{}, err)); configErr != nil {
		return configErr
	}
	return c.queue.Errorf("database", "%w", err)
}

// blank returns the state of a queue that nothing is known about.
func (c *Checker) blank(seen Observation) event.State {
	state := event.State{
		Queue: c.queue.Name, Table: c.queue.Table, Role: c.Role(),
		State: event.Unknown, Since: seen.At, FoundBy: seen.FoundBy, Canary: event.Unproven,
	}
	if known := c.Rules(); known != nil {
		state.Table = known.Table.Name
	}
	return state
}
