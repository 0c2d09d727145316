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
)

// PolicyResult is how one policy, by itself, treats some rows in the worker's session.
type PolicyResult struct {
	// Passes has an entry for each row. It is nil where the policy raised an
	// error or its text cannot be run by the worker.
	Passes []bool
	Raises bool
}

// Try runs each policy's text as the worker on the rows with the given keys. The
// worker cannot read those rows, so the watcher lends it the columns that the
// policies use. It only serves to explain a verdict, so it gives what it can.
func (p *Prober) Try(ctx context.Context, policies []rules.Policy, keys []Key) []PolicyResult {
	trials := make([]PolicyResult, len(policies))
	_ = p.attempt(ctx, func() error {
		columns := columnsOf(policies)
		values, err := p.borrow(ctx, columns, keys)
		if err != nil {
			return err
		}
		return p.asWorker(ctx, &Result{}, func(ctx context.Context, worker *session) error {
			if len(p.tenants) == 0 {
				return worker.tryPolicies(ctx, trials, policies, columns, values)
			}
			for _, tenant := range p.tenants {
				if _, err := worker.conn.Run(ctx, setLocal(p.queue.Worker.Tenants.Setting, tenant)); err != nil {
					return err
				}
				if err := worker.tryPolicies(ctx, trials, policies, columns, values); err != nil {
					return err
				}
			}
			return nil
		})
	})
	return trials
}

// tryPolicies adds to the trials the rows that pass in this session.
func (s *session) tryPolicies(ctx context.Context, trials []PolicyResult, policies []rules.Policy, columns []rules.Column, values [][]*string) error {
	for i, policy := range policies {
		row, err := s.try(ctx, s.plan.overRows("pg_catalog.json_agg(("+policy.Using+") IS TRUE)", columns, values))
		if pg.Rejected(err) {
			trials[i].Raises = pg.RaisedByFunction(err) || !pg.InOwnText(err) && pg.Code(err) != pg.InsufficientPrivilege
			continue
		}
		if err != nil {
			return err
		}
		var passes []bool
		if err := json.Unmarshal(row[0], &passes); err != nil {
			return err
		}
		for r, passed := range trials[i].Passes[:min(len(passes), len(trials[i].Passes))] {
			passes[r] = passes[r] || passed
		}
		trials[i].Passes = passes
	}
	return nil
}

func columnsOf(policies []rules.Policy) []rules.Column {
	var columns []rules.Column
	for _, policy := range policies {
		for _, column := range policy.Columns {
			if !slices.Contains(columns, column) {
				columns = append(columns, column)
			}
		}
	}
	return columns
}

// borrow reads columns as the watcher. With no column to read, any one row will do.
func (p *Prober) borrow(ctx context.Context, columns []rules.Column, keys []Key) ([][]*string, error) {
	if len(columns) == 0 {
		return [][]*string{nil}, nil
	}
	const maxRows = 16
	sql := fmt.Sprintf("SELECT pg_catalog.json_agg(%s) FROM %s WHERE %s", p.plan.textArray(columns), p.plan.Table.Name, p.plan.amongKeys())
	rows, err := p.asWatcher(ctx, "", p.plan.withKeys(sql, keys[:min(len(keys), maxRows)]))
	if err != nil {
		return nil, err
	}
	var values [][]*string
	return values, json.Unmarshal(rows[0][0], &values)
}

// overRows selects from made-up rows that go by the job table's name.
func (pl *plan) overRows(selected string, columns []rules.Column, values [][]*string) pg.Statement {
	var statement pg.Statement
	tuples := make([]string, len(values))
	for i, row := range values {
		tuple := []string{"0"}
		for c, value := range row {
			statement.Args = append(statement.Args, *cmp.Or(value, new("")))
			statement.Nulls = append(statement.Nulls, value == nil)
			statement.Types = append(statement.Types, uint32(columns[c].Type))
			tuple = append(tuple, fmt.Sprintf("$%d", len(statement.Args)))
		}
		tuples[i] = "(" + strings.Join(tuple, ", ") + ")"
	}
	names := []string{"blindspot_row"}
	for _, column := range columns {
		names = append(names, column.Name)
	}
	// OFFSET 0 keeps the planner from folding the values into what is selected.
	statement.SQL = fmt.Sprintf("SELECT %s FROM (VALUES %s OFFSET 0) %s (%s)",
		selected, strings.Join(tuples, ", "), pl.Base().Bare, strings.Join(names, ", "))
	return statement
}

// asWorker runs ask as the worker, with no watcher beside it, unless it cannot
// get that far; the result's fault then says why.
func (p *Prober) asWorker(ctx context.Context, result *Result, ask func(context.Context, *session) error) error {
	if err := p.canImitate(); err != nil {
		return err
	}
	worker, err := p.openSession(ctx, result)
	if err != nil {
		return err
	}
	defer worker.close()
	ctx, done := p.work(ctx)
	defer done()
	if err := worker.begin(ctx, ""); err != nil || result.Fault != nil {
		return err
	}
	return ask(ctx, worker)
}

// Rehearse takes the worker through its claim with no job. It needs no right
// to the job table for the watcher.
func (p *Prober) Rehearse(ctx context.Context) (result Result, err error) {
	err = p.attempt(ctx, func() error {
		result = Result{Rules: p.plan.Rules, claim: p.queue.Claim}
		return p.asWorker(ctx, &result, func(ctx context.Context, worker *session) error {
			if p.queue.Worker.Tenants != nil {
				return nil // without a tenant the policies may raise, and rightly
			}
			return worker.obtain(ctx, p.pending())
		})
	})
	return result, err
}

var optionalSetting = regexp.MustCompile(`current_setting\('([^']+)'::text, true\)`)

// AlwaysFalse reports whether a policy passes no row in the worker's session,
// whatever the row holds. It has the planner prove that, by giving it the
// settings as constants. False means only that there is no proof.
func (p *Prober) AlwaysFalse(ctx context.Context, policy rules.Policy) (hopeless bool) {
	if p.queue.Worker.Tenants != nil {
		return false
	}
	_ = p.attempt(ctx, func() error {
		return p.asWorker(ctx, &Result{}, func(ctx context.Context, worker *session) error {
			using := optionalSetting.ReplaceAllStringFunc(policy.Using, func(call string) string {
				row, err := worker.try(ctx, pg.SQL("SELECT pg_catalog.quote_nullable("+call+")"))
				if err != nil {
					return call
				}
				return row.Text(0) + "::text"
			})
			statement := p.plan.overRows("", policy.Columns, [][]*string{make([]*string, len(policy.Columns))})
			statement.SQL = "EXPLAIN (FORMAT JSON) " + statement.SQL + " WHERE " + using
			row, err := worker.try(ctx, statement)
			if err != nil {
				return err
			}
			plan, err := parsePlan(row[0])
			hopeless = plan.OneTimeFilter == "false" || plan.OneTimeFilter == "NULL::boolean"
			return err
		})
	})
	return hopeless
}
