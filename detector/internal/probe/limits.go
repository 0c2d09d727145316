package probe

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

// lockTimeout, in milliseconds, is short because a migration that queues between
// the watcher's lock and the worker's holds up the application until one gives way.
const lockTimeout = "50"

// limitsSQL has the server enforce the time limits, so that they hold while this
// process is frozen. One statement and one idle wait add up to the probe timeout.
// The settings are local to the transaction, because a pooler passes the session on.
const limitsSQL = `SELECT
	pg_catalog.set_config('statement_timeout', $1, true),
	pg_catalog.set_config('idle_in_transaction_session_timeout', $2, true),
	pg_catalog.set_config('lock_timeout', '` + lockTimeout + `', true),
	pg_catalog.set_config('max_parallel_workers_per_gather', '0', true),
	pg_catalog.set_config('jit', 'off', true)`

// watcherLimitsSQL also resets the role, in case a pooler's other client left one behind.
const watcherLimitsSQL = limitsSQL + `,
	pg_catalog.set_config('role', NULL, true),
	pg_catalog.set_config('row_security', $3, true),
	pg_catalog.set_config('datestyle', 'ISO', true),
	pg_catalog.set_config('extra_float_digits', '3', true),
	pg_catalog.set_config('plan_cache_mode', 'force_generic_plan', true)`

func milliseconds(d time.Duration) string { return strconv.FormatInt(max(d.Milliseconds(), 1), 10) }

func (p *Prober) statementTimeout() time.Duration {
	if p.load.brief {
		return briefTimeout
	}
	return p.timeout / 2
}

// watcherLimits with rowSecurity off makes any query that a policy would filter fail instead.
func (p *Prober) watcherLimits(rowSecurity bool) pg.Statement {
	return pg.Fixed(watcherLimitsSQL, milliseconds(p.statementTimeout()), milliseconds(p.timeout/2), strconv.FormatBool(rowSecurity))
}

func (p *Prober) workerLimits() pg.Statement {
	return pg.Fixed(limitsSQL, milliseconds(p.statementTimeout()), milliseconds(p.timeout/2))
}

// beginAsWatcher returns the statements that start a transaction of the watcher.
// It is READ COMMITTED so that each snapshot is taken after the table's lock. One
// taken before a rewrite of the table would show it empty.
func (p *Prober) beginAsWatcher() []pg.Statement {
	return append([]pg.Statement{
		pg.Fixed("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY"), p.watcherLimits(p.plan.watcherBound), p.copyFormats(),
	}, p.plan.watcherSession.statements()...)
}

// asWatcher runs statements in a read-only transaction of one round trip. key
// is the config key that they were built from.
func (p *Prober) asWatcher(ctx context.Context, key string, statements ...pg.Statement) ([]pg.Row, error) {
	conn, err := p.watcher.Acquire(ctx, p.plan.watcherSession.history)
	if err != nil {
		return nil, p.watcherError(err, key)
	}
	defer p.watcher.Release(conn)
	ctx, done := p.work(ctx)
	defer done()
	opening := p.beginAsWatcher()
	rows, err := conn.Run(ctx, slices.Concat(opening, statements, []pg.Statement{pg.Fixed("ROLLBACK")})...)
	if err != nil {
		return nil, p.watcherError(err, key)
	}
	return rows[len(opening):], nil
}
