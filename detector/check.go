package detector

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
)

// atOnce is how many queues a one-off command has under way. The pools bound
// the load; this lets their waits for settle overlap.
const atOnce = 64

// CheckOptions are the options of Check.
type CheckOptions struct {
	// Keys is how many hidden jobs' keys to list for each queue.
	Keys int
	// Progress, if set, is told the share of a large table that has been covered.
	Progress func(queue string, share float64)
}

// Checked is one confirmed look at a queue.
type Checked struct {
	State event.State
	// Mistake is set, and the state is unknown, when the queue's settings are wrong.
	Mistake error
	// KeyColumns names the parts of each of HiddenKeys.
	KeyColumns []string
	HiddenKeys []probe.Key
	// MissingIndex is the CREATE INDEX that the pending condition lacks, if any.
	MissingIndex     string
	CanaryRowMissing bool
}

// Check makes one confirmed look at each queue. It needs nothing installed.
func Check(ctx context.Context, cfg *config.Config, options CheckOptions) ([]Checked, error) {
	return forEachQueue(ctx, cfg, func(e *examiner) Checked { return e.check(ctx, options) })
}

func (e *examiner) check(ctx context.Context, options CheckOptions) Checked {
	e.probe.KeepHidden = max(e.probe.KeepHidden, options.Keys)
	seen := sight(probe.Result{}, e.probe.Verify(ctx))
	if mistake := e.mistake(seen); mistake != nil {
		return Checked{State: e.finalState(ctx, seen), Mistake: mistake}
	}
	// Only a whole pass shows health, so a large table is covered again if its
	// first hidden jobs turn out to have gone.
	for range maxLooks {
		if seen = e.confirm(ctx, e.wholePass(ctx, options)); seen.Complete || seen.failure != nil {
			break
		}
	}

	checked := Checked{State: e.finalState(ctx, seen), Mistake: e.mistake(seen), CanaryRowMissing: seen.CanaryRowMissing}
	if seen.failure == nil {
		checked.MissingIndex, _ = e.probe.MissingIndex(ctx) // advice is not worth a verdict
	}
	if seen.Fault != nil && !seen.Fault.OnCanaryRow {
		checked.KeyColumns, checked.HiddenKeys = e.probe.KeyColumns(), seen.HiddenKeys[:min(len(seen.HiddenKeys), options.Keys)]
	}
	return checked
}

func (e *examiner) finalState(ctx context.Context, seen sighting) event.State {
	state := e.verdict(ctx, seen, event.BySweep, nil)
	state.Since = event.Timestamp(state.Since)
	return state
}

func (e *examiner) wholePass(ctx context.Context, options CheckOptions) sighting {
	cost := e.probe.Stopwatch()
	defer func() { e.passCost = cost() }()
	return sight(e.probe.ScanAll(ctx, func(pass *probe.Scan) bool {
		if options.Progress != nil {
			options.Progress(e.queue.Name, pass.Progress())
		}
		return true
	}))
}

// mistake returns the sighting's failure, with its file and line, if a setting is at fault.
func (e *examiner) mistake(seen sighting) error {
	if seen.failure == nil || seen.failure.Key == "" {
		return nil
	}
	return e.queue.Errorf(seen.failure.Key, "%w", seen.failure)
}

// The parts of an audit.
type (
	// Report is the audit of one queue.
	Report = cause.Report
	// CommandReport is what one command of the claim meets.
	CommandReport = cause.CommandReport
	// Finding is one thing that locks the worker out, or could.
	Finding = cause.Finding
	// Severity ranks a finding.
	Severity = cause.Severity
)

// The severities, worst first.
const (
	Critical = cause.Critical
	Warning  = cause.Warning
	Info     = cause.Info
)

// Audited is the audit of a queue, or why there is none.
type Audited struct {
	Report *cause.Report
	Err    error
}

// Audit examines each queue's rules. It needs no jobs and nothing installed.
func Audit(ctx context.Context, cfg *config.Config) ([]Audited, error) {
	return forEachQueue(ctx, cfg, func(e *examiner) Audited {
		report, err := cause.Audit(ctx, e.probe, e.queue)
		return Audited{Report: report, Err: e.located(err)}
	})
}

// located puts the queue's place in the config before an error.
func (e *examiner) located(err error) error {
	if err == nil {
		return nil
	}
	if mistake := e.mistake(sight(probe.Result{}, err)); mistake != nil {
		return mistake
	}
	return e.queue.Errorf("database", "%w", err)
}

func forEachQueue[T any](ctx context.Context, cfg *config.Config, do func(*examiner) T) ([]T, error) {
	var connections probe.Connections
	defer connections.Close()
	examiners, err := newExaminers(&connections, cfg)
	if err != nil {
		return nil, err
	}
	outcomes := make([]T, len(examiners))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, e := range examiners {
		group.Go(func() error {
			outcomes[i] = do(e)
			return ctx.Err()
		})
	}
	return outcomes, group.Wait()
}
