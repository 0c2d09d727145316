package checker

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/sql"
)

// This file has the work of the commands that run once and exit.

// Options are the options of Check.
type Options struct {
	// Keys is how many hidden jobs' keys to list for each queue.
	Keys int
	// Unmasked shows long literals in policies whole. They may be secrets, so it is only for a terminal.
	Unmasked bool
	// Progress, if set, is told the share of a large table that has been scanned.
	Progress func(queue string, share float64)
}

// Checked is the confirmed verdict on a queue.
type Checked struct {
	State event.State
	// ConfigError is set, and the state is unknown, when the queue's settings are wrong.
	ConfigError error
	// KeyColumns names the parts of each of HiddenKeys.
	KeyColumns []string
	HiddenKeys []probe.Key
	// MissingIndex is the CREATE INDEX that the pending condition lacks, if any.
	MissingIndex     string
	CanaryRowMissing bool
	// Note is advice on the config, if there is any.
	Note string
}

// Check scans the queue and confirms what it finds.
func (c *Checker) Check(ctx context.Context, options Options) Checked {
	c.prober.KeepHidden = max(c.prober.KeepHidden, options.Keys)
	seen := c.Verify(ctx)
	if c.ConfigError(seen) == nil {
		seen = c.confirm(ctx, c.scanAll(ctx, options))
		// Only a whole scan shows health. confirm bounds how often this repeats.
		for seen.Healthy() && !seen.Final() {
			seen = c.confirm(ctx, c.scanAll(ctx, options))
		}
	}

	result := seen.Result
	checked := Checked{State: c.state(ctx, seen, nil), ConfigError: c.ConfigError(seen), CanaryRowMissing: result.CanaryRowMissing}
	checked.State.Since = event.Timestamp(checked.State.Since)
	if options.Unmasked && result.Fault != nil {
		checked.State.Cause = cause.ExplainUnmasked(ctx, c.prober, c.queue, result)
	}
	if seen.Failure == nil {
		checked.MissingIndex = c.MissingIndex(ctx)
		checked.Note = cause.UnnamedFunctionNote(ctx, c.prober, c.queue)
	}
	if result.Fault != nil && !result.Fault.OnCanaryRow {
		checked.KeyColumns, checked.HiddenKeys = c.prober.KeyColumns(), result.HiddenKeys[:min(len(result.HiddenKeys), options.Keys)]
	}
	return checked
}

func (c *Checker) scanAll(ctx context.Context, options Options) Observation {
	cost := c.Stopwatch()
	defer func() { c.scanCost = cost() }()
	return observe(c.prober.ScanAll(ctx, func(scan *probe.Scan) bool {
		if options.Progress != nil {
			options.Progress(c.queue.Name, scan.Progress())
		}
		return true
	}))
}

// MissingIndex returns the CREATE INDEX that the pending condition lacks, or "".
func (c *Checker) MissingIndex(ctx context.Context) string {
	index, _ := c.prober.MissingIndex(ctx) // advice is not worth failing for
	return index
}

// WatcherReads returns the columns that the watcher must be granted.
func (c *Checker) WatcherReads(ctx context.Context) ([]probe.Read, error) {
	reads, err := c.prober.WatcherReads(ctx)
	return reads, c.located(err)
}

// Installable looks up what the installer needs to know of the queue, apart from the watcher's search path.
// Like the installer, it tries again while a table is locked.
func (c *Checker) Installable(ctx context.Context) (sql.Queue, error) {
	return backoff.Retry(ctx, func() (sql.Queue, error) { return c.installable(ctx) },
		backoff.WithMaxElapsedTime(sql.KeepTrying), backoff.WithBackOff(backoff.NewConstantBackOff(500*time.Millisecond)))
}

func (c *Checker) installable(ctx context.Context) (sql.Queue, error) {
	r, key, err := c.prober.Installable(ctx)
	if failure, ok := errors.AsType[*probe.Error](err); ok && failure.Busy {
		return sql.Queue{}, c.located(err)
	} else if err != nil {
		return sql.Queue{}, backoff.Permanent(c.located(err))
	}
	queue := sql.Queue{
		Config: c.queue, Table: r.Table.Name, Bare: r.Table.Bare, Partitioned: r.Table.Kind == "p", View: r.Named().IsView(),
		Key: key, Worker: r.Acting.Raw, Watcher: r.Watcher.Raw, Probes: c.prober.ProbeFunctions(r),
	}
	if r.ClaimFunction != nil {
		queue.ClaimFunction = r.ClaimFunction.Identity
	}
	return queue, nil
}
