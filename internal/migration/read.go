package migration

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

//go:embed catalog.sql
var catalogSQL string

const (
	maxName = 100 // characters
	// With more than maxEntries new rows in a history table, none is named.
	maxEntries = 1000
)

// limitsSQL is local to one round trip, because a pooler passes the session on.
const limitsSQL = `SELECT
	pg_catalog.set_config('role', NULL, true),
	pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true),
	pg_catalog.set_config('transaction_read_only', 'on', true),
	pg_catalog.set_config('statement_timeout', $1, true),
	pg_catalog.set_config('lock_timeout', '50', true),
	pg_catalog.set_config('max_parallel_workers_per_gather', '0', true),
	pg_catalog.set_config('jit', 'off', true)`

// entriesSQL lists a history table's rows from transaction $1 on. A frozen row keeps
// its xmin, whose age can then be negative.
const entriesSQL = `SELECT json_agg(entry) FROM (
	SELECT left((%s)::text, %d) AS name, (%s) IS TRUE AS applied, xmin::text::int8 AS xid, cmin::text::int8 AS command
	FROM ONLY %s WHERE age(xmin) BETWEEN 0 AND age($1::xid) LIMIT %d) entry`

// Scope lists the objects behind a queue's rules.
type Scope struct {
	Schemas                     []string // as written in SQL
	Relations, Functions, Roles []pg.OID
}

// Window is the time in which some changes were made.
type Window struct {
	// Since is a pg_snapshot from before them, and Length how long ago that was.
	// Since is empty if there is none, as after a restart.
	Since  string
	Length time.Duration
}

// Name gives each of the changes its migration, where the evidence singles one out.
// It makes at most three round trips, each limited to timeout by the server, and only
// one if no history table is readable. After an error it has named none.
func Name(ctx context.Context, conn *pg.Conn, timeout time.Duration, scope Scope, window Window, changes []event.Difference) error {
	limits := pg.Fixed(limitsSQL, strconv.FormatInt(max(timeout.Milliseconds(), 1), 10))
	tables, err := Tables(ctx, conn, limits, scope.Schemas)
	tables = slices.DeleteFunc(tables, func(t Table) bool { return !t.readable })
	if err != nil || len(tables) == 0 {
		return err
	}
	e := evidence{since: parseSnapshot(window.Since)}
	e.brief = e.since != nil && window.Length <= briefWindow
	err = conn.JSON(ctx, &e.catalog, limits, pg.Fixed(catalogSQL, pg.OIDs(scope.Relations), pg.OIDs(scope.Functions), pg.OIDs(scope.Roles)))
	if err != nil {
		return err
	}
	oldest, ok := e.oldestOfInterest(changes)
	if !ok {
		return nil
	}
	if e.entries, err = readEntries(ctx, conn, limits, tables, oldest); err != nil {
		return err
	}
	for i, change := range changes {
		changes[i].Migration = e.migrationOf(change)
	}
	return nil
}

// readEntries returns the tables' rows from a transaction on, in the order in which they were written.
func readEntries(ctx context.Context, conn *pg.Conn, limits pg.Statement, tables []Table, oldest xid) ([]entry, error) {
	statements := []pg.Statement{limits}
	for _, t := range tables {
		sql := fmt.Sprintf(entriesSQL, t.tool.Name, maxName, cmp.Or(t.tool.Applied, "true"), t.Name, maxEntries+1)
		statements = append(statements, pg.SQL(sql, fmt.Sprint(oldest)))
	}
	rows, err := conn.Run(ctx, statements...)
	if err != nil {
		return nil, err
	}
	var entries []entry
	for i, t := range tables {
		var found []entry
		if err := rows[i+1].JSON(&found); err != nil {
			return nil, err
		}
		if len(found) > maxEntries {
			return nil, fmt.Errorf("%s has more than %d new rows", t.Name, maxEntries)
		}
		for _, e := range found {
			if e.Name != "" {
				e.tool = &t.tool
				entries = append(entries, e)
			}
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(a.XID.compare(b.XID), cmp.Compare(a.Command, b.Command)) })
	return entries, nil
}
