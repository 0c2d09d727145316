package sql

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Statistics says whether the watcher can read pg_stat_statements.
type Statistics struct {
	Schema string // the extension's, quoted; empty if it cannot
	Enable string // what would let it
}

var statisticsQuery = pg.Fixed(`SELECT pg_catalog.current_setting('pg_stat_statements.max', true) IS NOT NULL, extnamespace::pg_catalog.regnamespace,
	pg_catalog.has_schema_privilege(extnamespace, 'USAGE'), pg_catalog.pg_has_role('pg_read_all_stats', 'USAGE'),
	pg_catalog.quote_ident(current_user), pg_catalog.current_setting('server_version_num')::int >= 160000
	FROM (SELECT) one LEFT JOIN pg_catalog.pg_extension ON extname = 'pg_stat_statements'`)

// FindStatistics asks whether the watcher can read pg_stat_statements.
func FindStatistics(ctx context.Context, watcher *pg.Pool) (Statistics, error) {
	row, err := watcher.Row(ctx, callTimeout, statisticsQuery)
	if err != nil {
		return Statistics{}, err
	}
	loaded, schema, usage, readsAll, role, inheritsByGrant := row.Bool(0), row.Text(1), row.Bool(2), row.Bool(3), row.Text(4), row.Bool(5)
	var steps []string
	if !loaded {
		steps = append(steps, "add pg_stat_statements to shared_preload_libraries")
	}
	if schema == "" {
		steps = append(steps, "run `CREATE EXTENSION pg_stat_statements`")
	} else if !usage {
		steps = append(steps, fmt.Sprintf("run `GRANT USAGE ON SCHEMA %s TO %s`", schema, role))
	}
	if !readsAll && inheritsByGrant {
		steps = append(steps, fmt.Sprintf("run `GRANT pg_read_all_stats TO %s WITH INHERIT TRUE`", role))
	} else if !readsAll {
		steps = append(steps, fmt.Sprintf("run `GRANT pg_read_all_stats TO %s`, which must be an INHERIT role", role))
	}
	if len(steps) > 0 {
		return Statistics{Enable: strings.Join(steps, ", then ")}, nil
	}
	return Statistics{Schema: schema}, nil
}

// PolledTable is what it takes to recognise the polls of a table. All names are raw.
type PolledTable struct {
	OID pg.OID
	Key []string
	// Pending are the columns that the pending condition reads, and Others the rest.
	Pending, Others []string
}

// PollCount is the totals of one role's runs of one poll.
type PollCount struct {
	ID          string
	Role        string
	Calls, Rows int64
	// Narrow is true if the poll has a condition on a column that `pending` does not
	// read. It may then find nothing because the waiting jobs are not its kind.
	Narrow bool
	// Search is the same for polls that lock, and for those that differ only in the columns that they return.
	Search int
}

//go:embed statistics.sql
var statisticsSQL string

// Polls returns the table's polls that are only a SELECT. Their text stays in the database.
func (s Statistics) Polls(ctx context.Context, watcher *pg.Pool, table PolledTable) ([]PollCount, error) {
	anyOf := func(columns []string) string {
		return "(" + strings.Join(append(each(columns, word), `(?!.)\w`), "|") + ")" // the last never matches
	}
	query := strings.NewReplacer(
		"{schema}", s.Schema, "{code}", code("pg_catalog.lower(query COLLATE \"C\")"),
		"{limited}", matches("statement", limited), "{writing}", matches("statement", writing),
		"{claim}", isClaim("statement", table.Key),
	).Replace(statisticsSQL)
	row, err := watcher.Row(ctx, callTimeout, pg.Fixed(limits), pg.SQL(query, table.OID.String(), anyOf(table.Pending), anyOf(table.Others)))
	if err != nil || row[0] == nil {
		return nil, err
	}
	var counts []PollCount
	err = json.Unmarshal(row[0], &counts)
	return counts, err
}
