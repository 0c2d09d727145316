package sql

import (
	"fmt"
	"slices"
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

// WantedTriggers is a query for each trigger's name, function and relation. A partition does
// not inherit a statement trigger, and a statement may name it, so each gets its own. It may
// be a queue's table as well, so the triggers that reach partitions have the ID in their names.
func (s script) WantedTriggers() string {
	query := fmt.Sprintf("SELECT name, 'inserted_' || id AS function, job_table::regclass AS relation FROM unnest(%s, %s, %s) inserts (name, id, job_table)",
		textArray(each(s.Triggers, trigger.name)),
		textArray(each(s.Triggers, func(t trigger) string { return t.ID })),
		textArray(each(s.Triggers, func(t trigger) string { return t.Table })))
	// An uninstall, which wants no trigger, may find no blindspot.family().
	if bulk := slices.DeleteFunc(slices.Clone(s.Triggers), func(t trigger) bool { return !t.Partitioned || len(t.Columns) > 1 }); len(bulk) > 0 {
		query += fmt.Sprintf(statementTriggers,
			textArray(each(bulk, func(t trigger) string { return t.ID })),
			textArray(each(bulk, func(t trigger) string { return t.Table })),
			textArray(each(bulk, func(t trigger) string { return strings.Join(t.Columns, "") })))
	}
	if len(s.PollTriggers) > 0 {
		query += fmt.Sprintf(" UNION ALL SELECT 'blindspot_poll_' || id, 'polled_' || id, blindspot.family(job_table) FROM unnest(%s, %s) polls (id, job_table)",
			textArray(each(s.PollTriggers, func(t pollTrigger) string { return t.ID })),
			textArray(each(s.PollTriggers, func(t pollTrigger) string { return t.Table })))
	}
	return query
}

// name is that of the trigger on the table itself. On a partitioned table it is a row trigger, which new partitions inherit.
func (t trigger) name() string {
	if t.Partitioned {
		return "blindspot_row_" + t.ID
	}
	return "blindspot_notice"
}

// statementTriggers take over from a row trigger, which halves the rate of bulk inserts, where
// nothing is lost by it: a sequence tells the keys, if there are any, and no insert comes through
// a parent. On PostgreSQL 14, only a superuser can disable a partition's row trigger.
const statementTriggers = `
    UNION ALL SELECT 'blindspot_insert_' || id, 'inserted_' || id, blindspot.family(job_table) FROM unnest(%s, %s, %s) bulk (id, job_table, key)
    WHERE pg_partition_root(job_table::regclass) = job_table::regclass AND (key = '' OR pg_get_serial_sequence(job_table, nullif(key, '')) IS NOT NULL)
        AND (current_setting('server_version_num')::int >= 150000 OR current_setting('is_superuser')::bool)`

// Redundant is the condition that t, in pg_trigger, is a partition's row trigger, and that
// a statement trigger fires whichever table an insert into that partition names.
func (script) Redundant() string {
	return `(t.tgparentid <> 0 AND (SELECT relkind = 'r' FROM pg_class WHERE oid = t.tgrelid) AND (
        SELECT bool_and((relid::oid, t.tgfoid) IN (SELECT tgrelid, tgfoid FROM pg_trigger WHERE tgname ^@ 'blindspot_insert_'))
        FROM pg_partition_ancestors(t.tgrelid)))`
}
