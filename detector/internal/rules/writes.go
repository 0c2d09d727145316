package rules

import (
	"cmp"
	"context"
	"slices"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Trigger is a BEFORE UPDATE row trigger, which can change a new row before the policies check it.
type Trigger struct {
	Function pg.OID
	Language string
	Source   string // its function's
	Call     string // its CREATE TRIGGER, from the function's name on
}

// MaySet reports whether the trigger may give a column another value.
func (t Trigger) MaySet(column Column) bool {
	switch t.Language {
	case "c", "internal":
		return Mentions(t.Call, column.Raw)
	case "plpgsql":
	default:
		return true
	}
	body := codeOf(t.Source)
	afterInto := false // among the targets of an INTO
	for i, token := range body {
		before, next, end := body.at(i-1), body.at(i+1), i+1
		afterInto = before.Is("into") || afterInto && (before.Is("strict", ".", ",") || token.Is(".", ","))
		if token.Is("return") && (!next.Is("new", "null") || !body.at(i+2).Is(";")) {
			return true
		}
		if !token.IsName() || token.Value != "new" || next.Is(".") && body.at(i+2).Value != column.Raw {
			continue
		}
		if next.Is(".") {
			end += 2
		}
		// Only the start of a statement counts, so that `IF NEW.status = ...` is no assignment.
		if afterInto || before.Is(";", "begin", "then", "else", "loop") && body.at(end).Is(":=", "=", ".", "[") {
			return true
		}
	}
	return false
}

// CheckSet returns the UPDATE policies that a new row must pass. Each has its WITH
// CHECK clause, if it has one, in place of Using.
func (r *Relation) CheckSet() PolicySet {
	checks := Relation{Bound: r.Bound}
	for _, policy := range slices.Concat(r.Policies, r.CheckOnly) {
		policy.Using = cmp.Or(policy.Check, policy.Using)
		if policy.Using != "" {
			checks.Policies = append(checks.Policies, policy)
		}
	}
	return checks.PolicySet(event.Update)
}

func calledNames(sql string) []string {
	var names []string
	code := codeOf(sql)
	for i, t := range code {
		if t.IsName() && code.at(i+1).Is("(") {
			names = append(names, t.Value)
		}
	}
	return names
}

// MayHaveEffects reports whether an expression of `writes`, or a column's default,
// calls a volatile function that could do more than return a value.
func (r *Rules) MayHaveEffects(expression string) bool {
	return slices.ContainsFunc(calledNames(expression), func(name string) bool { return slices.Contains(r.Volatile, name) })
}

const volatileSQL = `SELECT json_agg(DISTINCT proname) FROM pg_proc WHERE proname = ANY ($1::name[]) AND provolatile = 'v'
	AND NOT (pronamespace = 'pg_catalog'::regnamespace AND proname IN ('clock_timestamp', 'gen_random_uuid'))`

func (l *loader) loadVolatile(ctx context.Context, writes []config.Write) error {
	base := l.Base()
	if len(writes) == 0 || base == nil || !base.Bound {
		return nil
	}
	var names []string
	for _, write := range writes {
		for _, assignment := range write.Assignments {
			names = append(names, calledNames(assignment.Expr)...)
		}
	}
	for _, column := range base.Columns {
		names = append(names, calledNames(column.Default)...)
	}
	return l.conn.JSON(ctx, &l.Volatile, pg.Fixed(volatileSQL, pg.Array(names)))
}
