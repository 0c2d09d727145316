package detector

import (
	"context"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/sql"
)

// Installable looks up what the installer needs to know of each queue, apart
// from the watcher's search path.
func Installable(ctx context.Context, cfg *config.Config) ([]sql.Queue, error) {
	type outcome struct {
		queue sql.Queue
		err   error
	}
	outcomes, err := forEachQueue(ctx, cfg, func(e *examiner) outcome {
		// A watcher that is filtered or lacks a grant is no reason not to install.
		if seen := sight(e.probe.Rehearse(ctx)); seen.failure != nil && !seen.failure.CannotImitate && e.mistake(seen) != nil {
			return outcome{err: e.mistake(seen)}
		}
		r, err := e.probe.Rules(ctx)
		if err != nil {
			return outcome{err: e.located(err)}
		}
		return outcome{queue: sql.Queue{
			Config: e.queue, Table: r.Table.Name, Bare: r.Table.Bare, Partitioned: r.Table.Kind == "p", View: r.Named().IsView(),
			Key: e.probe.KeyColumns(), Worker: r.Acting.Raw, Watcher: r.Watcher.Raw,
		}}
	})
	queues := make([]sql.Queue, len(outcomes))
	for i, o := range outcomes {
		if queues[i] = o.queue; err == nil {
			err = o.err
		}
	}
	return queues, err
}

// MissingIndexes returns, for each queue, the CREATE INDEX that its pending
// condition lacks, or "". It calls done, from any goroutine, after each queue.
func MissingIndexes(ctx context.Context, cfg *config.Config, done func()) ([]string, error) {
	return forEachQueue(ctx, cfg, func(e *examiner) string {
		defer done()
		index, _ := e.probe.MissingIndex(ctx) // advice is not worth failing for
		return index
	})
}
