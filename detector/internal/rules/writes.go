package rules

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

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

// statementStart keeps `IF NEW.status = ...` from counting as an assignment.
const statementStart = `(?is)(?:;|\b(?:begin|then|else|loop)\b)(?:\s|--[^\n]*|/\*.*?\*/)*`

var replacesRow = regexp.MustCompile(statementStart + `new\s*:?=|\binto\s+(strict\s+)?new\b[^.]`)
var returned = regexp.MustCompile(`(?i)\breturn\s+(\w+)`)

// MaySet reports whether the trigger may give a column another value.
func (t Trigger) MaySet(column Column) bool {
	switch t.Language {
	case "c", "internal":
		return Mentions(t.Call, column.Raw)
	case "plpgsql":
	default:
		return true
	}
	for _, match := range returned.FindAllStringSubmatch(t.Source, -1) {
		if !slices.Contains([]string{"new", "null"}, strings.ToLower(match[1])) {
			return true
		}
	}
	field := `new\."?` + regexp.QuoteMeta(column.Raw) + `"?`
	assigns := regexp.MustCompile(statementStart + field + `\s*(:?=|[.\[])|\binto\s+(strict\s+)?([\w."]+\s*,\s*)*` + field + `\W`)
	return replacesRow.MatchString(t.Source) || assigns.MatchString(t.Source)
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

var calledName = regexp.MustCompile(`(?:"((?:[^"]|"")+)"|([\pL_][\pL\pN_$]*))(?:\s|--[^\n]*|/\*(?s:.*?)\*/)*\(`)

func calledNames(sql string) []string {
	var names []string
	for _, match := range calledName.FindAllStringSubmatch(sql, -1) {
		names = append(names, strings.ReplaceAll(match[1], `""`, `"`)+strings.ToLower(match[2]))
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
	return query(ctx, l.conn, &l.Volatile, pg.Fixed(volatileSQL, pg.Array(names)))
}
