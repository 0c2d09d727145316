package sql

import (
	"fmt"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Throttle is the least time between two notices from one table.
const Throttle = 50 * time.Millisecond

// maxNoticeKeys is the most jobs that a notice names.
const maxNoticeKeys = 20

// trigger is the trigger on one table's inserts.
type trigger struct {
	quotes
	ID, Table   string
	Partitioned bool
	Columns     []string
}

func (trigger) ThrottleMillis() int64 { return Throttle.Milliseconds() }
func (trigger) MaxKeys() int          { return maxNoticeKeys }
func (t trigger) ColumnNames() string { return textArray(t.Columns) }

func (t trigger) NewKeyTexts() string {
	return strings.Join(each(t.Columns, func(column string) string { return "pg_catalog.concat(NEW." + pg.Ident(column) + ")" }), ", ")
}

// WantedTriggers is a query for each trigger's function and relation. A partition does
// not inherit a statement trigger, and a poll may name it, so each gets its own.
func (s script) WantedTriggers() string {
	query := fmt.Sprintf("SELECT function, job_table::regclass AS relation FROM unnest(%s, %s) inserts (function, job_table)",
		textArray(each(s.Triggers, func(t trigger) string { return "inserted_" + t.ID })),
		textArray(each(s.Triggers, func(t trigger) string { return t.Table })))
	if len(s.PollTriggers) == 0 {
		return query // an uninstall may find no blindspot.family()
	}
	return query + fmt.Sprintf(" UNION ALL SELECT function, blindspot.family(job_table) FROM unnest(%s, %s) polls (function, job_table)",
		textArray(each(s.PollTriggers, func(t pollTrigger) string { return "polled_" + t.ID })),
		textArray(each(s.PollTriggers, func(t pollTrigger) string { return t.Table })))
}
