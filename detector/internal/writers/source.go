// Package writers finds the functions and triggers that lock or write tables.
// PostgreSQL records nothing of what a function's body uses, so it goes by the
// source text. What it finds is advice, and never decides a verdict.
package writers

import (
	"context"
	"encoding/json"
	"regexp"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// Insert is the one command that writes a table and is no part of a claim.
const Insert event.Command = "insert"

const namePattern = `(?:"(?:[^"]|"")+"|[\pL_][\pL\pN_$]*)`

var (
	// The first alternative takes the uses of "update" that are not followed by a table.
	tableUse = regexp.MustCompile(`(?i)\b(?:(?:for|key|do|then|on)\s+update\s+(?:set|of|skip|nowait|limit)\b|for\s+(?:no\s+key\s+)?update\b|` +
		`(insert\s+into|update|delete\s+from|from|join)\s+(?:only\s+)?(?:(` + namePattern + `)\s*\.\s*)?(` + namePattern + `))`)
	lockClause = regexp.MustCompile(`(?i)\bfor\s+(?:no\s+key\s+)?update\b|\bpg_try_advisory`)
)

// use is a statement that locks or writes a table.
type use struct {
	command       event.Command // Select for a lock
	schema, table string        // raw; schema is empty if the statement gives none
	statement     string
}

// uses lists what a function's source locks or writes. SQL in strings is left
// out, since a message can read like it.
func uses(source string) (found []use) {
	for statement := range strings.SplitSeq(withoutStrings(source), ";") {
		locks := lockClause.MatchString(statement)
		for _, match := range tableUse.FindAllStringSubmatch(statement, -1) {
			u := use{schema: unquote(match[2]), table: unquote(match[3]), statement: statement}
			switch verb := strings.ToLower(match[1]); {
			case verb == "from" || verb == "join":
				u.command = event.Select
			case verb != "":
				u.command = event.Command(strings.Fields(verb)[0])
			}
			if u.command != "" && (u.command != event.Select || locks) {
				found = append(found, u)
			}
		}
	}
	return found
}

// withoutStrings drops comments and strings, but keeps what is in dollar quotes, which is usually SQL for EXECUTE.
func withoutStrings(source string) string {
	tokens := sqltoken.Split(source)
	for i, t := range tokens {
		if t.Kind == sqltoken.Comment || t.Kind == sqltoken.Literal && t.DollarTag() == "" {
			tokens[i].Text = " ? "
		}
	}
	return sqltoken.Join(tokens)
}

func unquote(name string) string {
	if name == "" {
		return ""
	}
	return sqltoken.Split(name)[0].Value
}

// Querier returns the first row of the last statement. The statements share a transaction.
type Querier func(context.Context, ...pg.Statement) (pg.Row, error)

// OnPool returns a Querier that borrows a connection for each query.
func OnPool(pool *pg.Pool) Querier {
	return func(ctx context.Context, statements ...pg.Statement) (pg.Row, error) {
		return pool.Row(ctx, 10*time.Second, statements...)
	}
}

// With only pg_catalog on the path, every other name comes with its schema.
var limits = pg.SQL(`SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true),
	pg_catalog.set_config('statement_timeout', '10s', true), pg_catalog.set_config('lock_timeout', '1s', true),
	pg_catalog.set_config('jit', 'off', true)`)

// read runs a query whose result is one JSON value, or NULL.
func read[T any](ctx context.Context, query Querier, sql string, args ...string) (result T, err error) {
	row, err := query(ctx, limits, pg.SQL(sql, args...))
	if err != nil || row[0] == nil {
		return result, err
	}
	return result, json.Unmarshal(row[0], &result)
}
