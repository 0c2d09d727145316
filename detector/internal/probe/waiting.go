package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/sql"
)

// This file has what the watcher asks in order to observe the real worker.

// Follow returns those of the given jobs that are still pending. If they are few, it
// adds some from the head of the backlog. It is for a queue that is too long to list.
func (p *Prober) Follow(ctx context.Context, keys []Key) ([]Key, error) {
	var pending []Key
	err := p.attempt(ctx, func() error {
		rows, err := p.asWatcher(ctx, "pending", p.plan.listStatement(p.pending().among(p.plan.fitting(keys))), p.plan.listStatement(p.head()))
		if err != nil {
			return err
		}
		left, leftErr := p.plan.readListing(rows[0], p.pending())
		head, headErr := p.plan.readListing(rows[1], p.head())
		if pending = left.keys; len(pending) < sampleSize {
			pending = append(pending, without(head.keys, pending)...)
		}
		return cmp.Or(leftErr, headErr)
	})
	return pending, err
}

// head is the scope of the first jobs of the backlog.
func (p *Prober) head() scope {
	head := p.pending()
	head.within, head.limit = p.pace.firstBusy.condition, sampleSize
	return head
}

// fitting drops keys that are from before the table was given another key.
func (pl *plan) fitting(keys []Key) []Key {
	if len(keys) > 0 && len(keys[0]) != len(pl.key) {
		return nil
	}
	return keys
}

// MayLocate reports whether the watcher may read where a job is on disk.
func (p *Prober) MayLocate() bool {
	return p.plan == nil || p.plan.watcherMayRead("ctid") && p.plan.watcherMayRead("tableoid")
}

// Locate returns, by joined key, those of the jobs that are pending and not paused.
// Their places are zero unless MayLocate.
func (p *Prober) Locate(ctx context.Context, keys []Key) (map[string]sql.Place, error) {
	var jobs []struct {
		Key Key
		sql.Place
	}
	err := p.attempt(ctx, func() error {
		pl, place := p.plan, "0 AS job_table, 0 AS job"
		if p.MayLocate() {
			place = "tableoid::int8 AS job_table, (ctid::text::point)[0]::int8 * 65536 + (ctid::text::point)[1]::int8 AS job"
		}
		query := fmt.Sprintf("SELECT pg_catalog.json_agg(blindspot_place) FROM (SELECT %s AS key, %s FROM %s WHERE %s AND %s AND %s IS NOT TRUE) blindspot_place",
			pl.textArray(pl.key), place, pl.Table.Name, pl.amongKeys(), pg.Condition(p.queue.Pending), pg.Condition(cmp.Or(p.queue.Paused, "false")))
		rows, err := p.asWatcher(ctx, "paused", pl.withKeys(query, pl.fitting(keys)))
		if err != nil || rows[0][0] == nil {
			return err
		}
		return json.Unmarshal(rows[0][0], &jobs)
	})
	places := make(map[string]sql.Place, len(jobs))
	for _, job := range jobs {
		places[job.Key.Joined()] = job.Place
	}
	return places, err
}

// Locked reports whether a transaction that may be a worker's has one of the jobs locked.
func (p *Prober) Locked(ctx context.Context, keys []Key) (bool, error) {
	var found census
	err := p.addToCensus(ctx, &found, p.pending().among(keys))
	return slices.ContainsFunc(found.holders, func(h holder) bool { return h.ByWorker || h.Exclusive || !h.Referring }), err
}

// Connected reports whether any session other than blindspot's may be the worker's.
func (p *Prober) Connected(ctx context.Context) (bool, error) {
	row, err := p.watcher.Row(ctx, p.timeout, pg.SQL("SELECT EXISTS ("+workerSessions(p.lastRules.Login.OID)+" AND pid <> pg_catalog.pg_backend_pid())"))
	return err == nil && row.Bool(0), err
}

var constant = regexp.MustCompile(`^'[^']*'$`)

// Running reports whether some job is as the first of the worker's writes leaves it,
// where a later write finishes it. It is false if the config does not say how to tell.
func (p *Prober) Running(ctx context.Context) bool {
	var running bool
	return p.runningCondition() != "" && p.attempt(ctx, func() error {
		rows, err := p.asWatcher(ctx, "writes", pg.SQL("SELECT EXISTS (SELECT FROM "+p.plan.Table.Name+" WHERE "+p.runningCondition()+")"))
		running = err == nil && rows[0].Bool(0)
		return err
	}) == nil && running
}

func (p *Prober) runningCondition() string {
	if len(p.queue.Writes) < 2 {
		return ""
	}
	var conditions []string
	for _, set := range p.queue.Writes[0].Assignments {
		if constant.MatchString(set.Expr) {
			conditions = append(conditions, pg.Ident(set.Column)+" = "+set.Expr)
		}
	}
	return strings.Join(conditions, " AND ")
}

// RulesFor reads the rules for another role, on the job table or one of its partitions.
func (p *Prober) RulesFor(ctx context.Context, role, table string) (*rules.Rules, error) {
	conn, err := p.watcher.Acquire(ctx, "")
	if err != nil {
		return nil, err
	}
	defer p.watcher.Release(conn)
	ctx, done := p.work(ctx)
	defer done()
	return rules.Load(ctx, conn, p.watcherLimits(true), rules.Subject{Table: table, Pending: "true", Login: role, Acting: role})
}
