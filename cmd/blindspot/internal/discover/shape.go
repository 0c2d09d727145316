package discover

import (
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// oneOf matches a whole name in snake case.
func oneOf(pattern string) *regexp.Regexp { return regexp.MustCompile(`(?s)^(?:` + pattern + `)$`) }

var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)

func snake(name string) string {
	if strings.ToLower(name) != name {
		name = strings.ToLower(wordStart.ReplaceAllString(name, "${1}_$2"))
	}
	return strings.ReplaceAll(name, "-", "_")
}

// purpose is what a column's name and type suggest that it is for.
type purpose int

const (
	unknownColumn  purpose = iota
	statusColumn           // the job's state
	doneColumn             // set when the job is finished
	leaseColumn            // until when a worker has the job
	dueColumn              // from when it may be taken
	heldColumn             // set while a worker has it
	droppedColumn          // set when it is given up, cancelled or paused
	enabledColumn          // a schedule's switch
	expiryColumn           // from when the row is of no use
	activityColumn         // when something last happened to it
	attemptsColumn
	limitColumn // of attempts
	payloadColumn
	errorColumn
	cronColumn
	humanColumn // suggests work for people, as on a job board
)

const (
	when  = `(_at|_on|_time|_date|_timestamp)`
	tries = `(attempts?|retries|retry|tries|try|failures?|fail|errors?|deliveries|receive)`
)

// purposes is in order of precedence. A kind is Boolean, Enum, Number, String, Time or User-defined.
var purposes = []struct {
	purpose purpose
	kinds   string
	name    *regexp.Regexp
}{
	{unknownColumn, "ENS", oneOf(`(.*_)?(http|response|last|prev|previous|old|new|from|to|provider|remote|billing|shipping|address)_(status|state)`)},
	{statusColumn, "ENS", oneOf(`(.*_)?(status|state)`)},
	{doneColumn, "BT", oneOf(`(is_|was_|date_)?(done|processed|finished|completed?|succeeded|sent|published|delivered|dispatched|handled|consumed|executed|relayed|synced|acked|acknowledged)` + when + `?`)},
	{leaseColumn, "T", oneOf(`(.*_)?(lock(ed)?|claim(ed)?|reserved|reservation|leased?|processing|invisible|visibility)_(until|till|expires?|expiry|expiration|deadline|timeout)` + when + `?`)},
	{dueColumn, "T", oneOf(`(run|retry|schedule|scheduled|due|available|visible|eligible|execute|execution|process|perform|send|deliver|dispatch|publish|fire|trigger|remind|wake)_(at|after|for|time)|` +
		`(next|scheduled)_(run|attempt|retry|try|execution|fire|poll|check|sync|send|delivery|visible)` + when + `?|` +
		`(delay|delayed|defer|deferred|backoff)_until|(.*_)?not_before|start_after|scheduled|vt|eta`)},
	{heldColumn, "BNSTU", oneOf(`(is_)?(locked|claimed|reserved|leased|picked|picked_up|dequeued|taken|acquired)(_at|_on|_by.*)?|worker(_id)?|(lock|lease|claim)_(token|id|owner)`)},
	{heldColumn, "B", oneOf(`(is_)?(in_flight|in_progress|running|processing)`)},
	{droppedColumn, "BT", oneOf(`(is_|permanently_)?(failed|discarded|cancell?ed|dead|dead_?letter(ed)?|dlq|abandoned|exhausted|gave_up|given_up|poisoned|quarantined|parked|skipped|deleted|archived|paused|disabled)` + when + `?`)},
	{enabledColumn, "B", oneOf(`(is_)?(enabled|active)`)},
	{expiryColumn, "T", oneOf(`(expires?|expiry|expiration)` + when + `?|valid_until`)},
	{activityColumn, "T", oneOf(`(.*_)?(created|inserted|updated|modified|started|heartbeat|occurred|enqueued|queued|received|submitted|requested)` + when + `?|last_.*|timestamp`)},
	{limitColumn, "N", oneOf(`max(imum)?_` + tries + `(_count)?|` + tries + `_limit`)},
	{attemptsColumn, "N", oneOf(`(.*_)?(attempts?|retries|tries)(_made|_left|_remaining)?|(.*_)?` + tries + `_(count|number|no)`)},
	{payloadColumn, "SU", oneOf(`(.*_)?payload(_json)?|args|arguments|handler|(job|task)_(type|class|data)|queue(_name)?`)},
	{errorColumn, "SU", oneOf(`last_error(_.*)?|error(_message|_msg)?`)},
	{cronColumn, "S", oneOf(`(.*_)?cron(_.*)?|rrule`)},
	{humanColumn, "ENSTU", oneOf(`(.*_)?(salary|employer|employment|recruiter|assignee|technician|reviewer|moderator)(_.*)?|(reviewed|approved|moderated)_(by|at)|assigned_to|location|address`)},
}

var (
	unitSuffix = regexp.MustCompile(`_(utc|ms|millis|epoch|unix|epoch_ms|unix_ms)$`)
	// A number called retry_after or run_time is more often a duration than a time.
	epochName = oneOf(`.*_(at|on|for|until|timestamp)|(next_.*|scheduled?|send|due|create|update)_time|(.*_)?not_before|(run|available|visible|process|execute)_after|next_(run|attempt|retry)|scheduled`)
)

func purposeOf(c column) purpose {
	name, kinds := unitSuffix.ReplaceAllString(snake(c.Raw), ""), c.Category
	switch {
	case c.Type == pgtype.TimestamptzOID || c.Type == pgtype.TimestampOID:
		kinds = "T"
	case c.Category == "N" && epochName.MatchString(name):
		kinds = "NT"
	case c.Category == "T": // an interval
		return unknownColumn
	}
	for _, p := range purposes {
		if strings.ContainsAny(p.kinds, kinds) && p.name.MatchString(name) {
			return p.purpose
		}
	}
	return unknownColumn
}

// shape is a table, and what is known of it as a queue.
type shape struct {
	*table
	purposes map[column]purpose // shared between tables, most of whose columns are alike
	weight   int                // of its names
	details
	states states
	claims []claim
}

func (s *shape) purpose(c *column) purpose {
	p, known := s.purposes[*c]
	if !known {
		p = purposeOf(*c)
		s.purposes[*c] = p
	}
	return p
}

// all returns the columns that have one of some purposes.
func (s *shape) all(purposes ...purpose) (columns []*column) {
	for i := range s.Columns {
		if c := &s.Columns[i]; slices.Contains(purposes, s.purpose(c)) {
			columns = append(columns, c)
		}
	}
	return columns
}

func (s *shape) has(purposes ...purpose) bool { return len(s.all(purposes...)) > 0 }

// marks is all without the columns that cannot say "not yet", because they are never null.
func (s *shape) marks(p purpose) []*column {
	return slices.DeleteFunc(s.all(p), func(c *column) bool { return c.NotNull && c.Category != "B" })
}

var jobStatus = oneOf(`((job|task|queue|outbox|processing|delivery|dispatch|send|sync)_)?(status|state)`)

// status returns the column that holds a job's state, or nil.
func (s *shape) status() *column {
	all := s.all(statusColumn)
	if len(all) == 0 {
		return nil
	}
	return all[max(0, slices.IndexFunc(all, func(c *column) bool { return jobStatus.MatchString(snake(c.Raw)) }))]
}

func (t *table) column(raw string) *column {
	if i := slices.IndexFunc(t.Columns, func(c column) bool { return c.Raw == raw }); i >= 0 {
		return &t.Columns[i]
	}
	return nil
}

// notYet is the condition that a mark is not set.
func notYet(c *column) string {
	switch {
	case c.Category != "B":
		return c.Name + " is null"
	case c.NotNull:
		return "not " + c.Name
	}
	return c.Name + " is not true"
}

// now spells the present so that it can be compared with a column. It takes a time
// without a zone to be UTC, so that it means the same in every session.
func (s *shape) now(c *column) (sql, doubt string) {
	const seconds, milliseconds = "extract(epoch from now())::bigint", "(extract(epoch from now()) * 1000)::bigint"
	switch {
	case c.Type == pgtype.TimestampOID:
		return "(now() at time zone 'utc')", ""
	case c.Category != "N":
		return "now()", ""
	case c.Type == pgtype.Int4OID:
		return seconds, ""
	case strings.HasSuffix(snake(c.Raw), "_ms") || strings.HasSuffix(snake(c.Raw), "_millis"):
		return milliseconds, ""
	}
	// A table's times all have one unit, so another's will do.
	for _, other := range append([]*column{c}, s.epochs()...) {
		switch values := s.Values[other.Raw]; {
		case values.Digits == 10, values.Digits == 0 && epochInSeconds.MatchString(values.Default):
			return seconds, ""
		case values.Digits == 13, values.Digits == 0 && epochInMilliseconds.MatchString(values.Default):
			return milliseconds, ""
		}
	}
	return seconds, "nothing shows whether " + c.Name + " counts seconds or milliseconds"
}

var (
	epochInSeconds      = regexp.MustCompile(`^[^*]*(?i:epoch)[^*]*$`)
	epochInMilliseconds = regexp.MustCompile(`^[^*]*(?i:epoch)[^*]*\* \(*1000\b[^*]*$`)
)

// epochs returns the columns that hold a time as a number.
func (s *shape) epochs() []*column {
	return slices.DeleteFunc(s.all(dueColumn, leaseColumn, expiryColumn, activityColumn, doneColumn), func(c *column) bool { return c.Category != "N" })
}
