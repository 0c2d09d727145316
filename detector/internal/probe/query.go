package probe

import (
	"fmt"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/sql"
)

// query is the rows that one of the worker's statements reads.
type query struct {
	condition string // one of the queue's; empty for any row
	policies  string // a condition made of the table's policies, if any
	byKey     bool
	span      *span
}

// among narrows the query to the keys that its statement is given.
func (q query) among() query {
	q.byKey = true
	return q
}

// within narrows the query to a part of the table.
func (q query) within(part span) query {
	if !part.whole() {
		q.span = &part
	}
	return q
}

// statement returns the worker's statement for an action. sql/probe.sql builds the same ones
// inside a probe function. Keys and bounds are parameters, because pg_stat_statements does
// not normalize the constants of an EXPLAIN.
func (pl *plan) statement(action sql.Action, q query, keys []Key) pg.Statement {
	if pl.function != "" {
		request, arrays := pl.request(action, q, keys)
		return request.Call(pl.function, arrays)
	}
	conditions := []string{"true"}
	if q.condition != "" {
		conditions[0] = q.condition
	}
	if q.byKey && action != sql.Unseen {
		conditions = append(conditions, pl.amongKeys())
	}
	var statement pg.Statement
	switch {
	case q.byKey:
		statement = pl.withKeys("", keys)
	case q.span != nil:
		conditions = append(conditions, q.span.conditionWith(pl, func(value string, t pg.OID) string { return addParameter(&statement, t, &value) }))
	}
	if q.policies != "" {
		conditions = append(conditions, q.policies)
	}
	statement.SQL = pl.queryText(action, strings.Join(conditions, " AND "))
	return statement
}

func (pl *plan) queryText(action sql.Action, where string) string {
	switch action {
	case sql.Unseen:
		columns := make([]string, len(pl.key))
		for i := range columns {
			columns[i] = fmt.Sprintf("blindspot_%d", i)
		}
		names := strings.Join(columns, ", ")
		unseen := fmt.Sprintf("NOT EXISTS (SELECT FROM %s WHERE %s = (%s) AND %s)", pl.reads, pl.keyRow(), names, where)
		if len(columns) == 1 {
			// If the statistics say that nothing is pending, a join would read all pending jobs for each key.
			unseen = fmt.Sprintf("(%s IN (SELECT %s FROM %s WHERE %s AND %s)) IS NOT TRUE", names, pl.keyRow(), pl.reads, where, pl.amongKeys())
		}
		return fmt.Sprintf("SELECT pg_catalog.json_agg(blindspot_place - 1) FROM %s WITH ORDINALITY blindspot_key (%s, blindspot_place)\nWHERE %s", pl.keyList(), names, unseen)
	case sql.Checksum, sql.KeyChecksum:
		return "SELECT " + pl.checksum(action) + " FROM " + pl.reads + " WHERE " + where
	case sql.Keys:
		return "SELECT pg_catalog.json_agg(" + pl.textArray(pl.key) + ") FROM " + pl.reads + " WHERE " + where
	case sql.PlanSelect:
		return "EXPLAIN (FORMAT JSON) SELECT FROM " + pl.reads + " WHERE " + where
	case sql.PlanClaim:
		return "EXPLAIN (FORMAT JSON) " + lockFreeClaim(pl.reads, where)
	case sql.CountClaim:
		return "EXPLAIN (ANALYZE, TIMING OFF, COSTS OFF, FORMAT JSON) " + lockFreeClaim(pl.reads, where)
	default:
		return "SELECT pg_catalog.count(*) FROM " + pl.reads + " WHERE " + where
	}
}
