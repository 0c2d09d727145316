package probe

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// unindexable matches what a partial index's own condition may not hold.
var unindexable = regexp.MustCompile(`(?i)\b(now|\w+_timestamp|current_\w+|localtime\w*|select|random)\b`)

// MissingIndex returns the CREATE INDEX that would let the pending jobs be found
// without reading the whole table, or "" if some index already does.
func (p *Prober) MissingIndex(ctx context.Context) (sql string, err error) {
	err = p.attempt(ctx, func() error {
		table := p.plan.Table
		columns := table.ColumnsIn(p.queue.Pending)
		if len(columns) == 0 {
			return nil
		}
		rows, err := p.asWatcher(ctx, "pending", pg.SQL("SET LOCAL enable_seqscan = off"),
			pg.SQL("EXPLAIN (FORMAT JSON) SELECT FROM "+table.Name+" WHERE "+pg.Condition(p.queue.Pending)))
		if err != nil {
			return err
		}
		plan, err := parsePlan(rows[1][0])
		if err != nil || !plan.scansWholeTable() {
			return err
		}

		sql = "CREATE INDEX CONCURRENTLY ON "
		if table.Kind == "p" {
			sql = "CREATE INDEX ON "
		}
		if unindexable.MatchString(p.queue.Pending) || strings.Contains(p.queue.Pending, "--") {
			// Equality first: a range, such as one on a time, ends the use of an index's columns.
			slices.SortStableFunc(columns, func(a, b rules.Column) int { return isTime(a) - isTime(b) })
			sql += fmt.Sprintf("%s (%s);", table.Name, columnList(columns))
			return nil
		}
		if len(p.KeyColumns()) > 0 {
			columns = p.plan.key
		}
		sql += fmt.Sprintf("%s (%s) WHERE %s;", table.Name, columnList(columns), strings.TrimSpace(p.queue.Pending))
		return nil
	})
	return sql, err
}

func isTime(column rules.Column) int {
	if column.Type == pgtype.TimestampOID || column.Type == pgtype.TimestamptzOID {
		return 1
	}
	return 0
}

func columnList(columns []rules.Column) string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = column.Name
	}
	return strings.Join(names, ", ")
}

// scansWholeTable reports whether the outermost relation is read with a filter and no index condition.
func (n planNode) scansWholeTable() bool {
	if n.Type == "Seq Scan" {
		return n.Filter != ""
	}
	return slices.ContainsFunc(n.Children, func(child planNode) bool {
		return (child.Relationship == "Outer" || child.Relationship == "Member") && child.scansWholeTable()
	})
}

// onlySequential reports whether the outermost relation, or each of its partitions, is read by a sequential scan.
func (n planNode) onlySequential() bool {
	if strings.HasSuffix(n.Type, " Scan") && n.Type != "Subquery Scan" {
		return n.Type == "Seq Scan"
	}
	return !slices.ContainsFunc(n.Children, func(child planNode) bool {
		return slices.Contains([]string{"Outer", "Member", "Subquery"}, child.Relationship) && !child.onlySequential()
	})
}
