package probe

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// AlwaysFalse reports whether a policy passes no row in the worker's session,
// whatever the row and the other tables hold. False means only that there is no proof.
func (p *Prober) AlwaysFalse(ctx context.Context, policy rules.Policy) (proven bool) {
	_ = p.attempt(ctx, func() error {
		return p.asWorker(ctx, &Result{}, func(ctx context.Context, worker *session) (err error) {
			proven, err = worker.alwaysFalse(ctx, policy)
			return err
		})
	})
	return proven
}

// LockedOut reports whether some command of the claim passes no row in the
// worker's session. False means only that there is no proof.
func (p *Prober) LockedOut(ctx context.Context) bool {
	var fault *Fault
	_ = p.attempt(ctx, func() error {
		return p.asWorker(ctx, &Result{}, func(ctx context.Context, worker *session) (err error) {
			fault, err = p.plan.lockOut(p.queue.Claim, func(policy rules.Policy) (bool, error) { return worker.alwaysFalse(ctx, policy) })
			return err
		})
	})
	return fault != nil
}

// lockOut returns the fault of the first command whose policies pass no row, or nil.
func (pl *plan) lockOut(claim []event.Command, alwaysFalse func(rules.Policy) (bool, error)) (*Fault, error) {
	for _, command := range claim {
		if pl.rewritten(command) {
			continue
		}
		policies := pl.Base().PolicySet(command)
		admitted, rejected := policies.Admits(), false
		for _, policy := range policies.Deciding() {
			never, err := alwaysFalse(policy)
			if err != nil {
				return nil, err
			}
			admitted = admitted || !never && !policy.Restrictive
			rejected = rejected || never && policy.Restrictive
		}
		if rejected || !admitted {
			return &Fault{Kind: Filtered, Command: command}, nil
		}
	}
	return nil, nil
}

// alwaysFalse has the planner do the proof. The planner leaves settings, most
// functions and subqueries for run time, so those that depend on nothing but the
// session are replaced first.
func (s *session) alwaysFalse(ctx context.Context, policy rules.Policy) (bool, error) {
	if proven, known := s.plan.alwaysFalse[policy.Using]; known {
		return proven, nil
	}
	inputs := s.plan.Inputs([]rules.Policy{policy}, nil)
	changesSettings := slices.ContainsFunc(s.plan.inputs.Functions, func(f rules.Function) bool { return rules.Mentions(f.Definition, "set_config") })
	using := tokenize(policy.Using)
	f := folder{session: s, helpers: newHelpers(inputs.Functions, s.prober.queue.Worker.Tenants), columns: policy.Columns}
	// Beneath a view, a policy reads other tables with the rights of the view's owner.
	dependsOnRole := len(policy.Reads) > 0 && s.plan.Base().Actor != s.plan.Acting.OID
	if f.standsIn = s.plan.AsOwner() || s.plan.actsAs != ""; f.standsIn {
		using = s.plan.withoutTables(s.plan.withClaimersName(using))
		dependsOnRole = asksAboutRole.MatchString(policy.Using) || !s.plan.usesAlike(policy.Calls, nil, 0)
	}
	if changesSettings || dependsOnRole || rules.Mentions(policy.Using, "set_config") {
		return policy.PassesNone(), nil
	}

	condition, err := f.fold(ctx, using, 0)
	if err != nil {
		return false, s.prober.outage(err, "worker")
	}
	from := s.plan.rowOfParameters(&f.statement, policy.Columns, make([]*string, len(policy.Columns)))
	f.statement.SQL = "EXPLAIN (FORMAT JSON) SELECT FROM " + from + " WHERE " + condition.String()
	rows, err := s.try(ctx, setLocal("plan_cache_mode", "force_custom_plan"), f.statement)
	if err != nil && !pg.Rejected(err) {
		return false, s.prober.outage(err, "worker")
	}
	proven := false
	if err == nil {
		explained, err := parsePlan(rows[1][0])
		proven = err == nil && (explained.OneTimeFilter == "false" || explained.OneTimeFilter == "NULL::boolean")
	}
	s.plan.alwaysFalse[policy.Using] = proven
	return proven, nil
}

// withoutTables replaces each table that a policy looks in by a row of which the planner knows
// nothing, or by none if the claimer sees none. The session then needs no right to the table.
func (pl *plan) withoutTables(sql tokens) tokens {
	var replaced tokens
	for i := 0; i < len(sql); i++ {
		tables := pl.Used(rules.InPolicy)
		found := slices.IndexFunc(tables, func(table *rules.Relation) bool {
			return table.Name == sql[i]+sql.at(i+1)+sql.at(i+2) && table.Actor == pl.Base().Actor
		})
		if found < 0 || sql.at(i-1) == "::" || sql.at(i+3) == "(" {
			replaced = append(replaced, sql[i])
			continue
		}
		table := tables[found]
		replaced = append(replaced, tokenize(fmt.Sprintf("(SELECT (NULL::%s).* WHERE %t OFFSET 0)", table.Name, !table.PolicySet(event.Select).Shut()))...)
		// PostgreSQL prints keywords in capitals, and quotes an alias that has any.
		if i += 2; identifier(sql.at(i+1)) == "" || sql[i+1] == strings.ToUpper(sql[i+1]) && sql[i+1][0] != '"' {
			replaced = append(replaced, table.Bare)
		}
	}
	return replaced
}

// maxInlineDepth bounds how many helper functions are expanded inside one another.
const maxInlineDepth = 8

// folder rewrites a condition into one that means the same in this session and
// that the planner can reduce further.
type folder struct {
	session *session
	helpers helpers
	columns []rules.Column
	// standsIn is true when the session is not that of the role whom the policy binds.
	standsIn bool
	// statement collects the values of what has been evaluated, as parameters.
	statement pg.Statement
}

func (f *folder) fold(ctx context.Context, sql tokens, depth int) (tokens, error) {
	var folded tokens
	for len(sql) > 0 {
		replacement, replaced, err := f.foldFirst(ctx, sql, folded.last(), depth)
		if err != nil {
			return nil, err
		}
		folded, sql = append(folded, replacement...), sql[replaced:]
	}
	return folded, nil
}

// foldFirst returns what replaces the start of sql, and how many tokens that covers.
func (f *folder) foldFirst(ctx context.Context, sql tokens, previous string, depth int) (replacement tokens, replaced int, err error) {
	if group, ok := sql.group(); ok && !isOneOf(previous, "exists", "array", "any", "all", "some") {
		if expression, ok := group.selectedExpression(); ok && f.helpers.dependOnSessionOnly(expression) {
			expression, err = f.fold(ctx, expression, depth)
			return parenthesize(expression), len(group) + 2, err
		} else if c, isCall := expression.call(); isCall && c.length == len(expression) {
			if empty, err := f.emptyLookup(ctx, c); empty != nil || err != nil {
				return parenthesize(empty), len(group) + 2, err
			}
		}
	}

	c, ok := sql.call()
	if !ok || previous == "." {
		return sql[:1], 1, nil
	}
	if c.isBuiltIn("any") && !isOneOf(c.arguments.at(0), "select") && f.isConstant(c.arguments) {
		// The planner does not reduce a comparison with ANY of a null array, but it does one with its element.
		array, isNull, err := f.evaluate(ctx, parenthesize(c.arguments))
		switch {
		case isNull:
			return append(parenthesize(array), "[", "1", "]"), c.length, nil
		case array != nil || err != nil:
			return append(tokens{"ANY"}, parenthesize(array)...), c.length, err
		}
	}
	whole := sql[:c.length]
	worthEvaluating := c.isCurrentSetting() || len(f.helpers.named(c)) > 0
	if worthEvaluating && f.isConstant(whole) {
		value, _, err := f.evaluate(ctx, whole)
		if value != nil || err != nil {
			return value, c.length, err
		}
	}
	if body, ok := f.helpers.inline(c); ok && depth < maxInlineDepth {
		body, err = f.fold(ctx, body, depth+1)
		return body, c.length, err
	}
	// A function that returns a set is replaced only with the subquery around it.
	if empty, err := f.emptyLookup(ctx, c); empty.at(0) == "(" || err != nil {
		return empty, c.length, err
	}
	return sql[:1], 1, nil
}

// isConstant reports whether an expression has one value for all rows in the worker's session.
func (f *folder) isConstant(sql tokens) bool {
	for i, token := range sql {
		isColumn := slices.ContainsFunc(f.columns, func(column rules.Column) bool { return column.Name == token })
		if isColumn && sql.at(i+1) != "(" && !isOneOf(sql.at(i-1), "::", "as") {
			return false
		}
	}
	return f.helpers.dependOnSessionOnly(sql)
}

// evaluate returns a constant with the value of an expression, or nil if the worker cannot evaluate it.
func (f *folder) evaluate(ctx context.Context, expression tokens) (constant tokens, isNull bool, err error) {
	rows, err := f.session.try(ctx, pg.SQL("SELECT value, pg_catalog.pg_typeof(value)::oid FROM (SELECT "+expression.String()+" OFFSET 0) evaluated (value)"))
	switch {
	case err == nil:
		var value *string
		if rows[0][0] != nil {
			value = new(rows[0].Text(0))
		}
		return tokens{addParameter(&f.statement, pg.OID(rows[0].Int(1)), value)}, value == nil, nil
	case !pg.Rejected(err):
		return nil, false, err
	case raisedByEvaluation(err) && (!f.standsIn || !outOfReach(err)):
		// A row that reaches the expression fails, and it cannot matter to a row that
		// does not. So any value will do, and this is a NULL of the right type.
		return slices.Concat(tokens{"CASE", "WHEN", "false", "THEN"}, expression, tokens{"END"}), true, nil
	default:
		return nil, false, nil
	}
}
