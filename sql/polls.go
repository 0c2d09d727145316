package sql

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

const (
	// AskFor is how long a question lasts unless it is asked again.
	AskFor = 10 * time.Second
	// pollThrottle is the least time between two polls of a table that the trigger examines.
	pollThrottle = 100 * time.Millisecond
	// maxPollText is how many characters of a statement or function are read to tell whether it is a poll.
	maxPollText = 16384
)

// Place is where a version of a job is on disk. The zero value is no job.
type Place struct {
	Table pg.OID `json:"job_table"` // the partition, if there is one
	Tuple int64  `json:"job"`       // the block number, and then 16 bits of offset
}

// Ask has the trigger report whether polls can obtain the job at a place, for the
// next AskFor. The zero place withdraws the question. table is quoted, with its schema.
// cost is how long the policies may take on one job; a poll with less time to spare is left alone.
func Ask(ctx context.Context, watcher *pg.Pool, table, queue string, job Place, cost time.Duration) error {
	_, err := watcher.Row(ctx, callTimeout, pg.Fixed(limits+asynchronous),
		pg.SQL("SELECT blindspot.ask_"+pollTriggerID(table)+"($1, $2, $3, $4)", questionID(queue),
			job.Table.String(), strconv.FormatInt(job.Tuple, 10), strconv.FormatInt(cost.Milliseconds(), 10)))
	return err
}

// The objects that observe polls have IDs of their own, so that `observe: false` removes them.
func pollTriggerID(table string) string { return id("polls " + table) }
func questionID(queue string) string    { return id("question " + queue) }

// observed reports whether the queue gets a poll trigger. Beneath a view, the rights
// that count are the view owner's, which a trigger in the worker's session lacks.
func (q Queue) observed() bool { return q.Config.Notify && q.Config.Observe && !q.View }

// SettingNames returns the custom settings that the config gives a worker.
func SettingNames(worker config.Worker) []string {
	names := slices.Collect(maps.Keys(worker.Settings))
	if worker.Tenants != nil {
		names = append(names, worker.Tenants.Setting)
	}
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return !strings.Contains(name, ".") })
}

// pollTrigger is the trigger on one table's UPDATE and DELETE statements.
type pollTrigger struct {
	quotes
	ID, Table string
	Queues    []Queue
}

func (pollTrigger) AskMillis() int64      { return AskFor.Milliseconds() }
func (pollTrigger) ThrottleMillis() int64 { return pollThrottle.Milliseconds() }
func (pollTrigger) MaxText() int          { return maxPollText }

func (t pollTrigger) names() []string {
	return each(t.Queues, func(q Queue) string { return q.Config.Name })
}

func (t pollTrigger) QueueNames() string { return textArray(t.names()) }
func (t pollTrigger) QueueIDs() string   { return textArray(each(t.names(), questionID)) }

func (t pollTrigger) Sequences() string {
	names := []string{"asked_until_" + t.ID, "asked_cost_" + t.ID, "polled_at_" + t.ID, "claimed_at_" + t.ID}
	for _, id := range each(t.names(), questionID) {
		names = append(names, "asked_table_"+id, "asked_job_"+id)
	}
	return textArray(names)
}

// Settings covers all of the table's queues, so that their workers can be told apart.
func (t pollTrigger) Settings() string {
	return textArray(slices.Concat(each(t.Queues, func(q Queue) []string { return SettingNames(q.Config.Worker) })...))
}

// Lookup is a format for the claim of the row at $1, given the relation, the partition and its bounds.
func (pollTrigger) Lookup() string {
	return lockFreeClaim("%s", "ctid OPERATOR(pg_catalog.=) $1 AND tableoid OPERATOR(pg_catalog.=) %L::pg_catalog.oid AND %s")
}

// Conditions is an array of each queue's pending condition.
func (t pollTrigger) Conditions() string {
	return textArray(each(t.Queues, func(q Queue) string { return strings.ToLower(q.Config.Pending) }))
}

// Search is the pattern for the part of a claim that looks for jobs.
func (pollTrigger) Search() string { return pg.Literal("^.*" + locking) }

func (pollTrigger) Code(text string) string { return code(text) }

func (t pollTrigger) IsClaim(statement string) string { return isClaim(statement, t.Queues[0].Key) }

// The patterns that tell a poll from other statements, in PostgreSQL's syntax and lower case.
const (
	locking    = `\mfor\s+(?:no\s+key\s+)?update\M`
	limited    = `\m(limit|fetch)\M`
	skipLocked = `\mskip\s+locked\M`
	writing    = `\mupdate\s.*\mset\M|\mdelete\s+from\M`
	// toValue compares with a parameter, a variable or a constant, and not with a subquery or another table's column.
	toValue = `"?\s*(=|in\M)\s*(any\s*)?\(?\s*(?!(select|with|any|array)\M)[$\w]+\M(?!"?\.)`
)

// code returns SQL for the text of an expression with a 0 for each comment and string literal.
func code(text string) string {
	return fmt.Sprintf("pg_catalog.regexp_replace(%s, %s, ' 0 ', 'g')", text, pg.Literal(`'[^']*'|--[^\n]*|/\*([^*]|\*+[^*/])*\*+/`))
}

func matches(text, pattern string) string { return text + " ~ " + pg.Literal(pattern) }

// isClaim returns the SQL condition that a statement, as code returns it, locks jobs
// which it has searched for. A request names its job by key, or locks it in another statement.
func isClaim(statement string, key []string) string {
	return fmt.Sprintf("%s AND (%s OR %s AND %s) AND NOT %s", matches(statement, locking),
		matches(statement, skipLocked), matches(statement, limited), matches(statement, writing),
		matches(statement, word(idColumn(key))+toValue+".*"+locking))
}

// word returns the pattern for a name as a whole word.
func word(name string) string { return `(?<!\w)` + regexp.QuoteMeta(strings.ToLower(name)) + `(?!\w)` }

// idColumn guesses which column of a key names the job, and not its tenant or queue.
func idColumn(key []string) string {
	if len(key) == 0 || slices.Contains(key, "id") {
		return "id"
	}
	return key[len(key)-1]
}
