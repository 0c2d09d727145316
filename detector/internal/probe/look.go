package probe

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

const (
	// pageSize is the most keys that one look takes. It keeps a look short, and
	// its answer within the socket's buffers, where no server waits on a frozen client.
	pageSize = 5000
	// maxTenants bounds the values of a setting that come from a query.
	maxTenants = 5000
)

// scope is the rows that one look covers.
type scope struct {
	// condition is what both the watcher and the worker ask of a row, and key
	// the setting that it comes from.
	condition, key string
	// within narrows the watcher's search, and may use amongKeys for keys.
	within func(*plan) string
	keys   []Key
	claim  []event.Command
	limit  int
	// order, if set, says which rows come within the limit.
	order string
	// whole asks for no result, only errOverflow, if there are more rows than limit.
	whole bool
}

func (p *Prober) pending() scope {
	return scope{condition: pg.Condition(p.queue.Pending), key: "pending", claim: p.queue.Claim, limit: pageSize}
}

// LookUp tries those of the given jobs that are still pending.
func (p *Prober) LookUp(ctx context.Context, keys []Key) (Result, error) {
	s := p.pending()
	s.within, s.keys = (*plan).amongKeys, keys
	return p.look(ctx, s)
}

// Recheck tries those of the given rows that still exist, pending or not.
func (p *Prober) Recheck(ctx context.Context, keys []Key) (Result, error) {
	s := p.pending()
	s.condition, s.within, s.keys = "true", (*plan).amongKeys, keys
	return p.look(ctx, s)
}

func (p *Prober) look(ctx context.Context, s scope) (result Result, err error) {
	err = p.attempt(ctx, func() error {
		if len(s.keys) > 0 && len(s.keys[0]) != len(p.plan.key) {
			s.keys = []Key{} // the table's key has been changed since
		}
		result = Result{Rules: p.plan.Rules, claim: s.claim}
		return p.inOneSnapshot(ctx, p.listKeys(s), s.key, &result,
			func(listed pg.Row) error { return p.takeKeys(listed, s, &result) },
			func(ctx context.Context, worker *session) error { return worker.obtain(ctx, s) })
	})
	return result, err
}

// listKeys returns the exported snapshot, if there are rows, and their keys.
func (p *Prober) listKeys(s scope) pg.Statement {
	where := s.condition
	if s.within != nil {
		where += " AND " + s.within(p.plan)
	}
	if s.order != "" {
		where += " ORDER BY " + s.order
	}
	sql := fmt.Sprintf(`SELECT CASE WHEN count(*) > 0 THEN pg_catalog.pg_export_snapshot() END, pg_catalog.json_agg(%s)
FROM (SELECT %s FROM %s WHERE %s LIMIT %d) %s`,
		p.plan.textArray(p.plan.key), columnList(p.plan.key), p.plan.Table.Name, where, s.limit+1, p.plan.Table.Bare)
	if s.keys != nil {
		return p.plan.withKeys(sql, s.keys)
	}
	return pg.SQL(sql)
}

func (p *Prober) takeKeys(listed pg.Row, s scope, result *Result) error {
	if listed[1] == nil {
		return nil
	}
	if err := json.Unmarshal(listed[1], &result.Keys); err != nil {
		return err
	}
	if len(result.Keys) > s.limit {
		if s.whole {
			return errOverflow
		}
		result.Keys = result.Keys[:s.limit]
	}
	result.Pending = int64(len(result.Keys))
	if p.plan.keyProven {
		return nil
	}

	var nullable [][]*string
	if err := json.Unmarshal(listed[1], &nullable); err != nil {
		return err
	}
	seen := make(map[string]bool, len(result.Keys))
	for i, key := range result.Keys {
		joined := key.Joined()
		if seen[joined] || slices.Contains(nullable[i], nil) {
			return misconfigured("key", "The key (%s) is null or repeats among the pending jobs of %s.",
				strings.Join(p.plan.keyColumns(), ", "), p.plan.Table.Name).
				mend("Set `key` to columns that identify a job, or leave it out.", "")
		}
		seen[joined] = true
	}
	return nil
}

// inOneSnapshot runs the watcher's statement, whose first column is an exported
// snapshot or NULL, passes its row to take, and then runs ask as the worker in
// that snapshot. It fills in the result's fault if the worker cannot get that far.
func (p *Prober) inOneSnapshot(ctx context.Context, statement pg.Statement, key string, result *Result,
	take func(pg.Row) error, ask func(context.Context, *session) error,
) error {
	if err := p.canTell(); err != nil {
		return err
	}
	// Both connections are in hand before either takes a lock.
	watcher, err := p.watcher.Acquire(ctx, "")
	if err != nil {
		return p.watcherError(err, key)
	}
	defer p.watcher.Release(watcher)
	worker, err := p.openSession(ctx, result)
	if err != nil {
		return err
	}
	defer worker.close()
	defer pg.Rollback(watcher, worker.conn)

	ctx, done := p.work(ctx)
	defer done()
	// READ COMMITTED, so that the snapshot is taken after the table's lock: one
	// taken before a rewrite would show the table empty. That lock also keeps
	// the policies as they are from the check of the rules until the worker is done.
	rows, err := watcher.Run(ctx, beginAsWatcher, p.watcherLimits(p.plan.watcherBound), statement, p.plan.FingerprintQuery)
	if err != nil {
		return p.watcherError(err, key)
	}
	if rows[3].Text(0) != p.plan.Fingerprint {
		return errStale
	}
	if err := take(rows[2]); err != nil {
		return err
	}
	if p.tenants, err = p.listTenants(ctx, watcher); err != nil {
		return err
	}
	if err := p.learnWatcherReads(ctx, watcher); err != nil {
		return err
	}

	err = worker.begin(ctx, rows[2].Text(0))
	if err == nil && result.Fault == nil {
		err = ask(ctx, worker)
	}
	if err == nil && result.Pending > 0 && !result.Fault.total() {
		err = worker.checkHarmless(ctx)
	}
	if result.Fault.total() {
		result.Hidden = result.Pending
	}
	return err
}

// canTell says what in the rules keeps any look from being trusted.
func (p *Prober) canTell() error {
	if rel := p.plan.Filtering(rules.ForWatcher); rel != nil {
		return p.watcherFiltered(rel)
	}
	if p.harmfulRules == p.plan.Fingerprint {
		return p.harmful()
	}
	return p.canImitate()
}

func (p *Prober) listTenants(ctx context.Context, watcher *pg.Conn) ([]string, error) {
	tenants := p.queue.Worker.Tenants
	if tenants == nil {
		return nil, nil
	}
	row, err := watcher.Row(ctx, pg.SQL(fmt.Sprintf(`SELECT coalesce(pg_catalog.json_agg(value), '[]')
FROM (SELECT DISTINCT value::text FROM %s tenant (value) WHERE value IS NOT NULL LIMIT %d) tenants`,
		pg.Condition(tenants.Query), maxTenants+1)))
	if err != nil {
		return nil, p.watcherError(err, "worker.settings")
	}
	var values []string
	if err := json.Unmarshal(row[0], &values); err != nil {
		return nil, err
	}
	if len(values) > maxTenants {
		return nil, misconfigured("worker.settings", "The query for %s returns more than %d values.", tenants.Setting, maxTenants).
			mend("Narrow it, for instance to the tenants that have pending jobs.", "")
	}
	return values, nil
}
