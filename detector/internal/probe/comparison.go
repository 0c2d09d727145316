package probe

import (
	"context"
	"errors"
	"slices"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// comparison is the two sessions of one probe.
type comparison struct {
	prober  *Prober
	plan    *plan
	watcher *pg.Conn
	worker  *session
	result  *Result
	// configKey names the setting that the watcher's statements are built from.
	configKey string
	server    string // the watcher's serverID
}

// compare runs a probe, and repeats it if need be. If known is a fault that hides
// every job, the worker gets no session and the probe only counts the jobs.
func (p *Prober) compare(ctx context.Context, sc scope, known *Fault, probe func(context.Context, *comparison) error) (result Result, err error) {
	err = p.attempt(ctx, func() error {
		result = Result{Rules: p.plan.Rules, claim: sc.claim}
		filtered, err := p.filteredForWatcher(ctx)
		if err != nil {
			return err
		}
		if filtered != nil {
			return p.proveLockOut(ctx, filtered, &result)
		}
		if known.total() {
			result.Fault = known
		}
		err = p.withSessions(ctx, sc.configKey, &result, probe)
		if failure, ok := errors.AsType[*Error](err); ok && failure.mayStopWorker {
			result = Result{Rules: p.plan.Rules, claim: sc.claim}
			return p.proveWorkerStopped(ctx, failure, &result)
		}
		return err
	})
	return result, err
}

func (p *Prober) withSessions(ctx context.Context, configKey string, result *Result, probe func(context.Context, *comparison) error) error {
	if err := p.canRunRules(); err != nil {
		return err
	}
	// Both connections are open before either takes a lock.
	watcher, err := p.watcher.Acquire(ctx, p.plan.watcherSession.history)
	if err != nil {
		return p.watcherError(err, configKey)
	}
	defer p.watcher.Release(watcher)
	worker, err := p.openSession(ctx, watcher, result)
	if err != nil {
		return err
	}
	defer worker.release()
	defer pg.Rollback(watcher, worker.conn)

	ctx, done := p.work(ctx)
	defer done()
	err = probe(ctx, &comparison{prober: p, plan: p.plan, watcher: watcher, worker: worker, result: result, configKey: configKey})
	if result.Fault.total() {
		result.Hidden = result.Pending
	}
	if worker.spoiled {
		worker.conn.Hangup()
	}
	if err == nil && result.Fault == nil {
		return worker.supplied.err
	}
	return err
}

// serverSQL also says whether the database, or the role $1, has a CONNECTION LIMIT,
// and gives the role's expiry.
const serverSQL = `SELECT ` + serverID + `, pg_catalog.pg_is_in_recovery(),
	EXISTS (SELECT FROM pg_catalog.pg_roles WHERE oid = $1::oid AND rolconnlimit >= 0 AND NOT rolsuper) OR
	EXISTS (SELECT FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database() AND datconnlimit >= 0),
	(SELECT pg_catalog.concat(oid, ' ', pg_catalog.date_part('epoch', rolvaliduntil)) FROM pg_catalog.pg_roles WHERE oid = $1::oid)`

// beginWatcher starts the watcher's transaction with a statement that reads the job
// table, and returns its row. The lock which that takes keeps the policies as
// they are, from the check of the rules until the worker is done.
func (c *comparison) beginWatcher(ctx context.Context, statement pg.Statement) (pg.Row, error) {
	p := c.prober
	opening := p.beginAsWatcher()
	server := pg.Fixed(serverSQL, p.actor.loginRole(c.plan.Rules).String())
	rows, err := c.watcher.Run(ctx, slices.Concat(opening, []pg.Statement{statement, c.plan.FingerprintQuery, server})...)
	if err != nil {
		return nil, c.watcherFailed(ctx, err)
	}
	row, fingerprint, about := rows[len(opening)], rows[len(opening)+1].Text(0), rows[len(opening)+2]
	if about.Bool(1) {
		e := cannotTell(event.Unreachable, "The watcher's connection leads to a standby.")
		e.linkLost = true
		return nil, e
	}
	if fingerprint != c.plan.Fingerprint {
		return nil, errStale
	}
	p.Snapshot, c.server = rows[len(opening)+1].Text(1), about.Text(0)
	p.worker.headroom.unlimited.Store(!about.Bool(2))
	if about[3] != nil {
		// An expired role looks like a wrong password, which is tried again only when this changes.
		p.worker.Login.NoteRoleState(about.Text(3))
	}

	if err := c.listTenants(ctx); err != nil {
		return nil, err
	}
	return row, c.learnWatcherReads(ctx)
}

// watcherFailed words an error of the watcher's first statement. The condition
// may be valid only in the worker's date style, so that is looked up first.
func (c *comparison) watcherFailed(ctx context.Context, err error) error {
	p := c.prober
	if pg.Rejected(err) && c.worker.server == "" {
		formats := p.workerFormats
		_ = c.worker.begin(ctx) // if this fails too, the watcher's error is the one to report
		if p.workerFormats != formats {
			return errRetry
		}
	}
	return p.watcherError(err, c.configKey)
}

// askWorker runs ask once both transactions have begun, unless the worker already has a fault.
func (c *comparison) askWorker(ctx context.Context, ask func() error) error {
	if c.worker.server != "" && c.worker.server != c.server {
		e := cannotTell(event.QueryFailed, "The worker's session is not in the same database, on the same server, as the watcher's.")
		e.linkLost = true // after a failover, a pooled connection may lead to the old primary
		return e.withFix("Point worker.url and database at the same database on the same primary server.", "")
	}
	if c.result.Fault != nil {
		return nil
	}
	if err := c.repeatPollFault(ctx); err != nil || c.result.Fault != nil {
		return err
	}
	if err := ask(); err != nil || c.result.Pending == 0 || c.result.Fault.total() {
		return err
	}
	return c.worker.checkHarmless(ctx, c.plan.Table.OID)
}
