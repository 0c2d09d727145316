package probe

import (
	"context"
	"slices"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

const (
	// pageSize is the most keys that one probe takes. It keeps a probe short, and its
	// answer within the socket's buffers, so that the server never waits on a frozen client.
	pageSize = 5000
	// maxRounds is how often a job must be missing for the worker, and pending for
	// the watcher, where a single round does not prove that it is hidden.
	maxRounds = 12
)

// scope is the rows that one probe covers.
type scope struct {
	// condition is what the watcher asks of a row, and configKey the setting that it comes from.
	condition, configKey string
	// workerCondition is what the worker asks. It holds wherever condition does, unless rows are hidden.
	workerCondition string
	claim           []event.Command
	// wholeJob is true when the writes and the needs are tried as well.
	wholeJob bool

	// within narrows the watcher's search. It may use amongKeys to refer to keys.
	within func(*plan) string
	keys   []Key
	limit  int
	// order, if set, says which rows come within the limit.
	order string
	// all makes the probe fail with errOverflow if there are more rows than limit.
	all bool
	// span is the part of the table that within stands for, in a scan.
	span *span
}

// pending is the scope of the pending jobs.
func (p *Prober) pending() scope {
	sc := matching(p.queue.Pending, "pending", p.queue.Claim)
	sc.wholeJob = true
	if requires := p.queue.Library.Requires; requires != "" {
		sc.workerCondition += " AND " + requires
	}
	return sc
}

func matching(condition, configKey string, claim []event.Command) scope {
	condition = pg.Condition(condition)
	return scope{condition: condition, workerCondition: condition, configKey: configKey, claim: claim, limit: pageSize}
}

// among narrows the scope to the rows with these keys.
func (sc scope) among(keys []Key) scope {
	if keys == nil {
		keys = []Key{}
	}
	sc.within, sc.keys, sc.order, sc.span = (*plan).amongKeys, keys, "", nil
	return sc
}

// LookUp probes those of the given jobs that are still pending.
func (p *Prober) LookUp(ctx context.Context, keys []Key) (Result, error) {
	return p.probeByKey(ctx, p.pending().among(keys), nil)
}

// Recheck probes those of the given rows that still exist, pending or not.
func (p *Prober) Recheck(ctx context.Context, keys []Key) (Result, error) {
	sc := matching("true", "pending", p.queue.Claim)
	sc.wholeJob = true
	return p.probeByKey(ctx, sc.among(keys), nil)
}

// Sample probes some jobs from the part of the table in which the latest scan last found any.
func (p *Prober) Sample(ctx context.Context) (Result, error) {
	sc := p.pending()
	sc.within, sc.limit = p.pace.lastBusy.condition, pageSize/10
	return p.probeByKey(ctx, sc, nil)
}

// probeByKey has the watcher list the rows of a scope, and the worker try each of them.
func (p *Prober) probeByKey(ctx context.Context, sc scope, known *Fault) (Result, error) {
	return p.compare(ctx, sc, known, func(ctx context.Context, c *comparison) error {
		if len(sc.keys) > 0 && len(sc.keys[0]) != len(c.plan.key) {
			sc.keys = []Key{} // the table has been given another key since
		}
		row, err := c.beginWatcher(ctx, c.plan.listStatement(sc))
		if err != nil {
			return err
		}
		listed, err := c.plan.readListing(row, sc)
		if err != nil {
			return err
		}
		// This comes before the worker's snapshot, so that a needed row which is still there afterwards was in it.
		if err := c.supply(ctx, sc, append([]Key{}, listed.keys...)); err != nil {
			return err
		}
		if rows := c.worker.supplied.rows; c.plan.byText && rows != nil && !c.worker.supplied.unnamed {
			// No lookup by the worker will show which jobs have been taken since.
			listed.keys = slices.DeleteFunc(listed.keys, func(key Key) bool { return rows[key.Joined()] == nil })
		}
		result := c.result
		result.Keys, result.Pending = listed.keys, int64(len(listed.keys))

		if err := c.worker.begin(ctx); err != nil {
			return err
		}
		err = c.askWorker(ctx, func() error { return c.obtain(ctx, sc, listed) })
		if result.Fault.total() {
			result.HiddenKeys = slices.Clone(result.Keys[:min(len(result.Keys), p.KeepHidden)])
		}
		return err
	})
}

// obtain tries the listed jobs as the worker, and records those that are hidden from it.
func (c *comparison) obtain(ctx context.Context, sc scope, listed listing) error {
	lost, err := c.worker.tryJobs(ctx, sc, listed.keys)
	if err != nil {
		return err
	}
	unseen := lost.keys[event.Select]
	if len(unseen) > 0 && !lost.fault.total() && listed.snapshot != c.worker.snapshot {
		hidden, err := c.confirmUnseen(ctx, sc, listed, unseen)
		if err != nil {
			return err
		}
		// The others were taken or changed during the probe, so they are not counted at all.
		c.result.Keys = without(listed.keys, without(unseen, hidden))
		c.result.Pending = int64(len(c.result.Keys))
		lost.narrowUnseen(hidden, sc.claim)
		if c.result.Pending == 0 {
			return c.obtain(ctx, sc, listing{})
		}
	}
	c.worker.record(lost, sc)
	return nil
}

// confirmUnseen returns those of the jobs that the worker did not see which were
// pending at the time. A row version that the watcher finds both before and after
// was there in between. That settles it unless the watcher may not read versions,
// or another table can have made the job briefly not pending. The two sessions
// then take turns until they share a snapshot or chance is ruled out.
func (c *comparison) confirmUnseen(ctx context.Context, sc scope, before listing, unseen []Key) ([]Key, error) {
	sc.claim, sc.wholeJob = []event.Command{event.Select}, false
	for round := 1; ; round++ {
		row, err := c.watcher.Row(ctx, c.plan.listStatement(sc.among(unseen)))
		if err != nil {
			return nil, c.prober.watcherError(err, c.configKey)
		}
		after, err := c.plan.readListing(row, sc)
		if err != nil {
			return nil, err
		}
		unseen = after.unchangedSince(before)
		if len(unseen) == 0 || after.snapshot == c.worker.snapshot || round == maxRounds {
			return unseen, nil
		}
		if round == 1 {
			if settled, err := c.versionsSettle(ctx, sc, unseen); err != nil || settled {
				return unseen, err
			}
		}

		if err := c.worker.restart(ctx); err != nil {
			return nil, err
		}
		if c.result.Fault != nil {
			return nil, errRetry
		}
		if unseen, err = c.worker.unseen(ctx, sc, unseen); err != nil || len(unseen) == 0 {
			return nil, err
		}
	}
}

// versionsSettle reports whether jobs with unchanged row versions are certainly hidden.
func (c *comparison) versionsSettle(ctx context.Context, sc scope, unseen []Key) (bool, error) {
	switch {
	case !c.plan.watcherMayRead("xmin"):
		return false, nil
	case !mayReadTables(sc.condition):
		return true, nil
	case len(c.plan.Views()) > 0:
		return false, nil // the view may hold the same condition
	}
	sc.workerCondition = ""
	invisible, err := c.worker.unseen(ctx, sc, unseen)
	return len(invisible) == len(unseen), err
}
