package probe

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

const (
	// poolSize keeps a login within ten connections: the watcher's, as many
	// again where it imitates the worker, and the listener's.
	poolSize = 4
	// Queues whose looks are slow share two of them, and those whose looks keep
	// failing quickly one, which leaves one that only the healthy can use.
	slowLanes, failingLanes = 2, 1
	troubledAfter           = 250 * time.Millisecond

	// lockTimeout is short because a migration that queues between the
	// watcher's lock and the worker's holds up the application until one gives way.
	lockTimeout = "50"
)

// Connections holds the pools that probes share. The zero value is ready; make
// all probes before using any.
type Connections struct {
	watchers map[config.Secret]*watcherPool
	workers  map[config.Secret]*pg.Pool
}

type watcherPool struct {
	*pg.Pool
	slow, failing lane
}

func (c *Connections) watcher(url config.Secret) (*watcherPool, error) {
	return shared(&c.watchers, url, func(pool *pg.Pool) *watcherPool {
		return &watcherPool{Pool: pool, slow: make(lane, slowLanes), failing: make(lane, failingLanes)}
	})
}

func (c *Connections) worker(url config.Secret) (*pg.Pool, error) {
	return shared(&c.workers, url, func(pool *pg.Pool) *pg.Pool { return pool })
}

func shared[Pool any](pools *map[config.Secret]*Pool, url config.Secret, wrap func(*pg.Pool) *Pool) (*Pool, error) {
	if *pools == nil {
		*pools = map[config.Secret]*Pool{}
	}
	if (*pools)[url] == nil {
		login, err := pg.ParseLogin(url)
		if err != nil {
			return nil, err
		}
		(*pools)[url] = wrap(pg.NewPool(login, poolSize))
	}
	return (*pools)[url], nil
}

// Close closes the connections, once no probe is in use.
func (c *Connections) Close() {
	for _, pool := range c.watchers {
		pool.CloseIdle()
	}
	for _, pool := range c.workers {
		pool.CloseIdle()
	}
}

// lane limits how many queues look at once. The nil lane has no limit.
type lane chan struct{}

func (l lane) enter(ctx context.Context) (leave func(), err error) {
	if l == nil {
		return func() {}, nil
	}
	select {
	case l <- struct{}{}:
		return func() { <-l }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// limitsSQL has the server enforce the time limits, so that they hold while this
// process is frozen: one statement and one wait make a probe timeout. All are
// local to the transaction, as a pooler passes the session on.
const limitsSQL = `SELECT
	pg_catalog.set_config('statement_timeout', $1, true),
	pg_catalog.set_config('idle_in_transaction_session_timeout', $1, true),
	pg_catalog.set_config('lock_timeout', '` + lockTimeout + `', true),
	pg_catalog.set_config('max_parallel_workers_per_gather', '0', true),
	pg_catalog.set_config('jit', 'off', true)`

func (p *Prober) halfTimeout() string {
	return strconv.FormatInt(max(p.timeout.Milliseconds()/2, 1), 10)
}

// watcherLimits with rowSecurity off makes any query that a policy would filter fail instead.
func (p *Prober) watcherLimits(rowSecurity bool) pg.Statement {
	return pg.Fixed(limitsSQL+`,
		pg_catalog.set_config('row_security', $2, true),
		pg_catalog.set_config('datestyle', 'ISO', true),
		pg_catalog.set_config('extra_float_digits', '3', true),
		pg_catalog.set_config('plan_cache_mode', 'force_generic_plan', true)`,
		p.halfTimeout(), strconv.FormatBool(rowSecurity))
}

func (p *Prober) workerLimits() pg.Statement { return pg.Fixed(limitsSQL, p.halfTimeout()) }

// work bounds a use of the connections in hand by the probe timeout, and counts
// the time until done is called.
func (p *Prober) work(ctx context.Context) (_ context.Context, done func()) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	return ctx, func() {
		cancel()
		// Anything longer means that this process was not running.
		p.worked += min(time.Since(start), p.timeout)
	}
}

// Stopwatch returns a function that tells how long the probe has kept the
// database at work since now. Waiting for a connection does not count.
func (p *Prober) Stopwatch() func() time.Duration {
	start := p.worked
	return func() time.Duration { return p.worked - start }
}

var beginAsWatcher = pg.Fixed("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY")

// asWatcher runs statements in a read-only transaction of one round trip. key
// is the setting that they were built from.
func (p *Prober) asWatcher(ctx context.Context, key string, statements ...pg.Statement) ([]pg.Row, error) {
	conn, err := p.watcher.Acquire(ctx, "")
	if err != nil {
		return nil, p.watcherError(err, key)
	}
	defer p.watcher.Release(conn)
	ctx, done := p.work(ctx)
	defer done()
	opening := []pg.Statement{beginAsWatcher, p.watcherLimits(p.plan.watcherBound)}
	rows, err := conn.Run(ctx, slices.Concat(opening, statements, []pg.Statement{pg.Fixed("ROLLBACK")})...)
	if err != nil {
		return nil, p.watcherError(err, key)
	}
	return rows[len(opening):], nil
}
