package probe

import (
	"context"
	_ "embed"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// This file makes sure that the watcher sees every row. A watcher that is exempt
// from row-level security runs with row_security off, so the server does that.
// One that relies on an allow-all policy needs the checks here.

//go:embed sources.sql
var sourcesSQL string

// sourcesLast is how long the text of the functions in the watcher's queries is
// reused. The rules' fingerprint does not cover them.
const sourcesLast = 30 * time.Second

// sources is the text of the watcher's queries and of all that they call.
type sources struct {
	sql   string
	until time.Time
}

// filteredForWatcher returns a table that the watcher reads and whose policies can hide rows from it, or nil.
func (p *Prober) filteredForWatcher(ctx context.Context) (*rules.Relation, error) {
	var other *rules.Relation
	for _, rel := range p.plan.Used(rules.ForWatcher) {
		if rel.PolicySet(event.Select).Open() {
			continue
		}
		if rel.OID == p.plan.Table.OID {
			return rel, nil
		}
		if err := p.refreshSources(ctx); err != nil {
			return nil, err
		}
		if other == nil && p.plan.watcherSources.mayRead(rel) {
			other = rel
		}
	}
	return other, nil
}

func (p *Prober) refreshSources(ctx context.Context) error {
	if time.Now().Before(p.plan.watcherSources.until) {
		return nil
	}
	text := p.queue.Pending + "\n" + p.queue.CanaryRow
	if tenants := p.queue.Worker.Tenants; tenants != nil {
		text += "\n" + tenants.Query
	}
	rows, err := p.asWatcher(ctx, "pending", pg.SQL(sourcesSQL, text))
	if err != nil {
		return err
	}
	p.plan.watcherSources = sources{sql: rows[0].Text(0), until: time.Now().Add(sourcesLast)}
	return nil
}

// mayRead reports whether the watcher's queries can read a table that they lock.
// They also lock each table that a policy for PUBLIC names, although an allow-all
// policy beside it means that the table is never read.
func (s sources) mayRead(rel *rules.Relation) bool {
	name := rel.Bare
	if inner, quoted := strings.CutPrefix(name, `"`); quoted {
		name = strings.TrimSuffix(inner, `"`)
	}
	return rules.Mentions(s.sql, name) || rules.Mentions(s.sql, "execute")
}

const filteredReadsSQL = `SELECT pg_catalog.json_agg(DISTINCT c.oid::int8)
FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_class c ON c.oid = l.relation
WHERE l.pid = pg_catalog.pg_backend_pid() AND c.relrowsecurity AND pg_catalog.row_security_active(c.oid)
  AND NOT EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhrelid = c.oid)`

// learnWatcherReads has the rules read again if a function or the tenants query
// led the watcher to a table with policies that they do not cover. The catalog does
// not say what a function reads, but the locks that it leaves in the transaction do.
func (c *comparison) learnWatcherReads(ctx context.Context) error {
	p := c.prober
	if !c.plan.watcherBound || p.queue.Worker.Tenants == nil && !mayReadTables(p.queue.Pending) {
		return nil
	}
	row, err := c.watcher.Row(ctx, pg.Fixed(filteredReadsSQL))
	if err != nil {
		return p.watcherError(err, "pending")
	}
	var locked []pg.OID
	if row[0] != nil {
		err = json.Unmarshal(row[0], &locked)
	}
	for _, oid := range locked {
		if !slices.ContainsFunc(c.plan.Used(rules.ForWatcher), func(rel *rules.Relation) bool { return rel.OID == oid }) {
			p.subject.WatcherAlsoReads, err = append(p.subject.WatcherAlsoReads, oid), errStale
		}
	}
	return err
}

// proveLockOut is all that can be done for a watcher that is filtered. A restrictive
// policy on the job table often binds the worker too. If that certainly keeps every
// job from the worker, the result says so without counts. Otherwise there is no verdict.
func (p *Prober) proveLockOut(ctx context.Context, filtered *rules.Relation, result *Result) error {
	if filtered.OID != p.plan.Table.OID || len(restrictivePolicies(filtered)) == 0 {
		return p.watcherFiltered(filtered)
	}
	err := p.asWorker(ctx, result, func(ctx context.Context, worker *session) error {
		if err := worker.rehearse(ctx); err != nil || result.Fault != nil {
			return err
		}
		var err error
		result.Fault, err = p.plan.lockOut(p.queue.Claim, func(policy rules.Policy) (bool, error) { return worker.alwaysFalse(ctx, policy) })
		return err
	})
	if cannotImitate(err) && p.plan.Base() != nil {
		result.Fault, err = p.plan.lockOut(p.queue.Claim, func(policy rules.Policy) (bool, error) { return policy.PassesNone(), nil })
	}
	if err != nil {
		return err
	}
	if result.Fault == nil {
		return p.watcherFiltered(filtered)
	}
	return p.uncounted(ctx, result)
}

// proveWorkerStopped gives a verdict without counts if the worker, like the watcher, meets a recursive policy or lacks a privilege.
func (p *Prober) proveWorkerStopped(ctx context.Context, watchers *Error, result *Result) error {
	err := p.asWorker(ctx, result, func(ctx context.Context, worker *session) error { return worker.tryWithoutJobs(ctx) })
	if err != nil && !cannotImitate(err) {
		return err
	}
	if result.Fault == nil || !pg.Recursive(result.Fault.Err) && result.Fault.Kind != Denied {
		return watchers
	}
	return p.uncounted(ctx, result)
}

// uncounted completes the result of a certain lock-out, if the rules still hold.
func (p *Prober) uncounted(ctx context.Context, result *Result) error {
	rows, err := p.asWatcher(ctx, "table", p.plan.FingerprintQuery)
	if err != nil {
		return err
	}
	if rows[0].Text(0) != p.plan.Fingerprint {
		return errStale
	}
	result.Uncounted, result.Complete = true, true
	return nil
}

// restrictivePolicies returns the restrictive policies that can keep rows from a SELECT.
func restrictivePolicies(rel *rules.Relation) []rules.Policy {
	return slices.DeleteFunc(rel.PolicySet(event.Select).Deciding(), func(policy rules.Policy) bool { return !policy.Restrictive })
}
