package detector

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/checker"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/sql"
)

// maxConcurrentQueues is how many queues a one-off command works on at once. The
// connection pools bound the load; this lets the queues' waits for settle overlap.
const maxConcurrentQueues = 64

// What Check and AuditQueues take and return.
type (
	// CheckOptions are the options of Check.
	CheckOptions = checker.Options
	// Checked is the confirmed verdict on a queue.
	Checked = checker.Checked
	// Read is the columns of one table that the watcher reads.
	Read = probe.Read
	// Report is the audit of one queue.
	Report = cause.Report
	// CommandReport is what one command of the claim meets.
	CommandReport = cause.CommandReport
)

// Check returns one confirmed verdict for each queue.
func Check(ctx context.Context, cfg *config.Config, options CheckOptions) ([]Checked, error) {
	return forEachQueue(ctx, cfg, func(c *checker.Checker) Checked { return c.Check(ctx, options) })
}

// Installable looks up what the installer needs to know of each queue, apart
// from the watcher's search path.
func Installable(ctx context.Context, cfg *config.Config) ([]sql.Queue, error) {
	return ofEachQueue(ctx, cfg, (*checker.Checker).Installable)
}

// WatcherReads returns, for each queue, the columns that the watcher must be granted. Any
// login that may read them can stand in for a watcher that does not exist yet.
func WatcherReads(ctx context.Context, cfg *config.Config) ([][]Read, error) {
	return ofEachQueue(ctx, cfg, (*checker.Checker).WatcherReads)
}

// ofEachQueue is forEachQueue for work that can fail. It returns the first queue's error.
func ofEachQueue[T any](ctx context.Context, cfg *config.Config, do func(*checker.Checker, context.Context) (T, error)) ([]T, error) {
	type outcome struct {
		value T
		err   error
	}
	outcomes, err := forEachQueue(ctx, cfg, func(c *checker.Checker) outcome {
		value, err := do(c, ctx)
		return outcome{value, err}
	})
	values := make([]T, len(outcomes))
	for i, o := range outcomes {
		values[i], err = o.value, cmp.Or(err, o.err)
	}
	return values, err
}

// MissingIndexes returns, for each queue, the CREATE INDEX that its pending
// condition lacks, or "". It calls done, from any goroutine, after each queue.
func MissingIndexes(ctx context.Context, cfg *config.Config, done func()) ([]string, error) {
	return forEachQueue(ctx, cfg, func(c *checker.Checker) string {
		defer done()
		return c.MissingIndex(ctx)
	})
}

func forEachQueue[T any](ctx context.Context, cfg *config.Config, do func(*checker.Checker) T) ([]T, error) {
	var connections probe.Connections
	defer connections.Close()
	checkers, err := newCheckers(&connections, cfg)
	if err != nil {
		return nil, err
	}
	outcomes := make([]T, len(checkers))
	var group errgroup.Group
	group.SetLimit(maxConcurrentQueues)
	for i, c := range checkers {
		group.Go(func() error {
			outcomes[i] = do(c)
			return ctx.Err()
		})
	}
	return outcomes, group.Wait()
}

func newCheckers(connections *probe.Connections, cfg *config.Config) ([]*checker.Checker, error) {
	if len(cfg.Queues) == 0 {
		return nil, errors.New("the configuration lists no queues; `blindspot init URL` finds them and writes one")
	}
	checkers := make([]*checker.Checker, len(cfg.Queues))
	for i, queue := range cfg.Queues {
		var err error
		if checkers[i], err = checker.New(connections, cfg, queue); err != nil {
			return nil, err
		}
	}
	return checkers, nil
}
