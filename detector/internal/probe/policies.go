package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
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

// MayRaise reports whether a policy that was not tried could be the one that raises an error.
func (r PolicyResult) MayRaise(policy rules.Policy) bool {
	return r.Passes == nil && mayRaise(policy.Using)
}

// Try runs each policy's text as the worker on the rows with the given keys. The
// worker cannot read those rows, so the watcher reads the columns that the policies
// use and supplies them. If it may not, or there is no such row, a policy that
// [Prober.AlwaysFalse] holds for is reported as failing one.
//
// Try only serves to explain a verdict, so after an error it returns what it has.
func (p *Prober) Try(ctx context.Context, policies []rules.Policy, keys []Key) []PolicyResult {
	results := make([]PolicyResult, len(policies))
	_ = p.attempt(ctx, func() error {
		pl := p.plan
		computed := newComputedRows(pl, func(column rules.Column) bool { return pl.watcherMayRead(column.Name) })
		tests := make([]rowTest, len(policies))
		for i, policy := range policies {
			if columns := pl.columnsIn(tokenize(policy.Using)); !pl.byText && computed.known(columns) && (len(keys) > 0 || len(columns) == 0) {
				tests[i] = computed.test(policy.Using)
			}
		}
		rows, err := p.readColumns(ctx, computed.supplied, keys)
		if err != nil {
			return err
		}
		return p.asWorker(ctx, &Result{}, func(ctx context.Context, worker *session) error {
			if err := worker.tryPolicies(ctx, results, tests, rows); err != nil {
				return err
			}
			return worker.proveUntried(ctx, results, policies)
		})
	})
	return results
}

// tryPolicies adds to the results the rows that pass in this session, as any tenant.
func (s *session) tryPolicies(ctx context.Context, results []PolicyResult, tests []rowTest, rows [][]*string) error {
	for i, test := range tests {
		if test.sql == "" || len(rows) == 0 {
			continue
		}
		answers, err := s.failingAsAnyTenant(ctx, test, rows)
		if pg.Rejected(err) {
			results[i].Raises = raisedByEvaluation(err)
			continue
		}
		if err != nil {
			return s.prober.outage(err, "worker")
		}
		results[i].Passes = make([]bool, len(rows))
		for _, answer := range answers {
			var failing []int
			if answer != nil {
				if err := json.Unmarshal(answer, &failing); err != nil {
					return err
				}
			}
			for r := range rows {
				results[i].Passes[r] = results[i].Passes[r] || !slices.Contains(failing, r)
			}
		}
	}
	return nil
}

// failingAsAnyTenant returns the places of the rows that fail a test, for each tenant or else for the session as it is.
func (s *session) failingAsAnyTenant(ctx context.Context, test rowTest, rows [][]*string) (answers [][]byte, err error) {
	if len(s.prober.tenants) == 0 {
		answered, err := s.try(ctx, s.plan.failing(test, rows))
		if err != nil {
			return nil, err
		}
		return answered[0], nil
	}
	for tenants := range slices.Chunk(s.prober.tenants, maxTurns) {
		more, err := s.failingInTurn(ctx, nil, test, turnsOf(tenants, rows))
		if err != nil {
			return nil, err
		}
		answers = append(answers, more...)
	}
	return answers, nil
}

func (s *session) proveUntried(ctx context.Context, results []PolicyResult, policies []rules.Policy) error {
	for i, policy := range policies {
		if results[i].Passes != nil || results[i].Raises {
			continue
		}
		never, err := s.alwaysFalse(ctx, policy)
		if err != nil {
			return err
		}
		if never {
			results[i].Passes = []bool{false}
		}
	}
	return nil
}

// raisedByEvaluation reports whether a policy's text would raise the same error as
// a real policy, which needs no right to the schemas that it names.
func raisedByEvaluation(err error) bool {
	return pg.RaisedByFunction(err) || !pg.InOwnText(err) && pg.Code(err) != pg.InsufficientPrivilege
}

// readColumns reads some rows as the watcher. With no column to read, it returns one empty row.
func (p *Prober) readColumns(ctx context.Context, columns []rules.Column, keys []Key) ([][]*string, error) {
	if len(columns) == 0 {
		return [][]*string{nil}, nil
	}
	const maxRows = 16
	sql := fmt.Sprintf("SELECT coalesce(pg_catalog.json_agg(%s), '[]') FROM %s WHERE %s", p.plan.textArray(columns), p.plan.Table.Name, p.plan.amongKeys())
	rows, err := p.asWatcher(ctx, "", p.plan.withKeys(sql, keys[:min(len(keys), maxRows)]))
	if err != nil {
		return nil, err
	}
	var values [][]*string
	err = json.Unmarshal(rows[0][0], &values)
	return values, err
}

// rowOfParameters adds values to a statement, and returns a FROM item that has them
// as one row under the job table's name.
func (pl *plan) rowOfParameters(statement *pg.Statement, columns []rules.Column, values []*string) string {
	selected := make([]string, len(columns))
	for i, column := range columns {
		selected[i] = addParameter(statement, column.Type, values[i]) + " AS " + column.Name
	}
	// OFFSET 0 keeps the planner from folding the values into the query around them.
	return "(SELECT " + strings.Join(selected, ", ") + " OFFSET 0) " + pl.Base().Bare
}

// addParameter adds a value, which is NULL if nil, to a statement and returns its placeholder.
func addParameter(statement *pg.Statement, typeOID pg.OID, value *string) string {
	statement.Args = append(statement.Args, *cmp.Or(value, new("")))
	statement.Nulls = append(statement.Nulls, value == nil)
	statement.Types = append(statement.Types, uint32(typeOID))
	return fmt.Sprintf("$%d", len(statement.Args))
}

// Rehearse takes the worker through its claim with no job. The watcher needs no
// right to the job table for it.
func (p *Prober) Rehearse(ctx context.Context) (result Result, err error) {
	err = p.attempt(ctx, func() error {
		result = Result{Rules: p.plan.Rules, claim: p.queue.Claim}
		return p.asWorker(ctx, &result, func(ctx context.Context, worker *session) error { return worker.rehearse(ctx) })
	})
	return result, err
}

func (s *session) rehearse(ctx context.Context) error {
	if s.prober.queue.Worker.Tenants != nil {
		return nil // the policies may rightly raise an error while no tenant is set
	}
	return s.tryWithoutJobs(ctx)
}
