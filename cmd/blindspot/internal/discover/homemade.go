package discover

import (
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// oneOf matches a whole name in snake case.
func oneOf(pattern string) *regexp.Regexp { return regexp.MustCompile(`(?s)^(?:` + pattern + `)$`) }

// The usual names for the parts of a queue.
var (
	queueTable  = oneOf(`(.*_)?(jobs?|queues?|outbox(es)?)|(.*_)?(queue|outbox)_(items?|entries|entry|messages?|events?|tasks?)`)
	workTable   = oneOf(`(.*_)?(tasks?|inbox|deliver(y|ies)|work_items?)|(pending|queued|scheduled|outgoing|outbound)_.*`)
	recordTable = oneOf(`(.*_)?(logs?|history|histories|archived?|audits?|results?|attempts|errors|dlq|old|backup|bak)|(failed|dead|archived|completed|finished)_.*`)
	outboxTable = regexp.MustCompile(`outbox`)

	statusColumn   = oneOf(`((job|task|queue|processing|delivery|send|sync)_)?(status|state)`)
	doneColumn     = oneOf(`(is_)?(done|processed|finished|completed?|sent|published|delivered|dispatched|handled|consumed|executed|relayed)(_at|_on|_time|_date)?`)
	dueColumn      = oneOf(`(run|next_run|next_attempt|next_retry|next_try|retry|scheduled?|available|visible|execute|process|perform|send|deliver)_(at|after|for|time)|not_before`)
	heldColumn     = oneOf(`(locked|claimed|reserved|leased|picked|dequeued)_(at|by)|worker_id`)
	leaseColumn    = oneOf(`(locked|claimed|reserved|leased?)_until|(lock|lease)_expires_at`)
	givenUpColumn  = oneOf(`(failed|discarded|cancell?ed|dead)_at`)
	attemptsColumn = oneOf(`(num_)?(attempts?|retries|tries)(_made)?|(attempt|retry|try)_count`)
	limitColumn    = oneOf(`max_(attempts|retries|tries)`)
	payloadColumn  = oneOf(`payload|args|arguments|handler|(job|task)_(type|class|data)|queue(_name)?`)
	errorColumn    = oneOf(`last_error|error(_message)?`)

	waitingState = oneOf(`pending|queued|enqueued|new|ready|waiting|todo|to_do|available|created|scheduled|unprocessed|unsent|not_started|retry|retrying|retryable`)
	runningState = oneOf(`running|processing|in_progress|started|executing|claimed|locked|working|sending|failed|errored|dead`)
)

var (
	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	// Only values of one plain word go into a condition.
	plainValue     = regexp.MustCompile(`^[\w-]+$`)
	literal        = regexp.MustCompile(`'([\w-]+)'`)
	defaultLiteral = regexp.MustCompile(`^\(*('[\w-]+'|\d+)`)
)

func snake(name string) string {
	if strings.ToLower(name) != name {
		name = strings.ToLower(wordStart.ReplaceAllString(name, "${1}_$2"))
	}
	return strings.ReplaceAll(name, "-", "_")
}

// shape is the parts of a queue that a table seems to have. Any may be nil.
type shape struct {
	*table
	status, done, due, held, lease, givenUp, attempts, limit, payload, lastError *column
}

func shapeOf(t *table) shape {
	names := t.columnNames()
	for i := range names {
		names[i] = snake(names[i])
	}
	// categories are those of pg_type: Boolean, Date or time, Enum, Number, String, User-defined.
	find := func(name *regexp.Regexp, categories string) *column {
		for i, c := range t.Columns {
			if strings.Contains(categories, c.Category) && name.MatchString(names[i]) {
				return &t.Columns[i]
			}
		}
		return nil
	}
	moment := func(c *column) *column {
		if c == nil || c.Type != pgtype.TimestamptzOID && c.Type != pgtype.TimestampOID {
			return nil
		}
		return c
	}
	// A column that is never null cannot say "not yet".
	optional := func(c *column) *column {
		if c == nil || c.NotNull && c.Category != "B" {
			return nil
		}
		return c
	}
	return shape{
		table: t, status: find(statusColumn, "ENS"), done: optional(find(doneColumn, "BD")), due: moment(find(dueColumn, "D")),
		held: optional(find(heldColumn, "DNSU")), lease: moment(find(leaseColumn, "D")), givenUp: optional(find(givenUpColumn, "D")),
		attempts: find(attemptsColumn, "N"), limit: find(limitColumn, "N"), payload: find(payloadColumn, "SU"), lastError: find(errorColumn, "SU"),
	}
}

// queueColumns returns the columns that ordinary tables seldom need.
func (s shape) queueColumns() (names []string) {
	for _, c := range []*column{s.due, s.held, s.lease, s.attempts, s.payload, s.lastError} {
		if c != nil {
			names = append(names, c.Name)
		}
	}
	return names
}

// likelyFrom is the weight of evidence from which a table is taken for a queue.
const likelyFrom = 3

// evidence weighs the names of the table and its columns. A status counts for
// nothing, since orders and users have one too.
func (s shape) evidence() int {
	weight := len(s.queueColumns())
	switch name := snake(s.Raw); {
	case recordTable.MatchString(name):
		return 0
	case queueTable.MatchString(name):
		weight += likelyFrom
	case workTable.MatchString(name):
		weight++
	}
	return weight
}

// guess is what a home-made table's shape suggests.
type guess struct {
	likely, possible bool
	signs            string // why it looks like a queue
	pending, basis   string
	doubt            string // why pending is only a suggestion
	deleted          bool   // a job's row goes when it is done
}

func (s shape) guess(values states) guess {
	var g guess
	var terms []string
	weight := s.evidence()
	waiting, basis, known := waitingValues(values)
	if weight > 0 && slices.ContainsFunc(known, func(value string) bool { return runningState.MatchString(snake(value)) }) {
		weight++
	}
	marked := true
	switch {
	case len(waiting) == 1 && (basis != byDefault || s.done == nil):
		terms, g.basis = []string{s.status.Name + " = " + waiting[0]}, basis+s.status.Name
		// A default alone is weak evidence: a job board's "jobs" start as 'draft'.
		marked = basis != byDefault || len(s.queueColumns()) > 0 || s.status.Category == "N"
	case len(waiting) > 1:
		terms, g.basis = []string{s.status.Name + " in (" + strings.Join(waiting, ", ") + ")"}, basis+s.status.Name
	case s.done != nil:
		terms, g.basis = append([]string{notYet(s.done)}, s.untaken()...), "the column "+s.done.Name
		// "published" alone is weak evidence: a job board's "jobs" are published too.
		marked = len(s.queueColumns()) > 0 || !strings.Contains(snake(s.done.Raw), "published") || outboxTable.MatchString(snake(s.Raw))
	case s.status != nil && s.status.Category == "S" && len(known) == 0:
		terms, g.basis = []string{s.status.Name + " = 'pending'"}, "convention alone, as the catalog does not show the values of "+s.status.Name
	default:
		terms, g.basis, g.deleted = s.untaken(), "the lack of a column that marks finished jobs, which suggests that they are deleted", true
		marked = s.status == nil && (len(s.queueColumns()) > 0 || outboxTable.MatchString(snake(s.Raw)))
	}
	for _, c := range []*column{s.due, s.lease} {
		if c != nil {
			terms = append(terms, passed(c))
		}
	}
	g.pending = strings.Join(terms, " and ")
	if g.pending == "" {
		g.pending = "true"
	}
	g.likely, g.possible = marked && weight >= likelyFrom, marked && weight > 0 && !g.deleted || weight >= likelyFrom

	signs := s.queueColumns()
	if s.evidence() > len(signs) {
		signs = slices.Insert(signs, 0, "its name")
	}
	g.signs = humanize.List(signs)
	return g
}

const byDefault = "the default of "

// waitingValues returns, as SQL, the values that mean "not yet taken", where they
// were found, and all of the column's known values.
func waitingValues(values states) (waiting []string, basis string, known []string) {
	var checked, initial []string
	for _, match := range literal.FindAllStringSubmatch(values.Checks, -1) {
		checked = append(checked, match[1])
	}
	start := defaultLiteral.FindStringSubmatch(values.Default)
	if start != nil {
		initial = []string{strings.Trim(start[1], "'")}
	}
	known = slices.Concat(values.Labels, checked, initial, values.Common)
	for _, source := range []struct {
		basis  string
		values []string
	}{{"the labels of ", values.Labels}, {"the check on ", checked}, {"the first value of ", initial}, {"the common values of ", values.Common}} {
		for _, value := range source.values {
			if plainValue.MatchString(value) && waitingState.MatchString(snake(value)) && !slices.Contains(waiting, "'"+value+"'") {
				waiting = append(waiting, "'"+value+"'")
			}
		}
		if len(waiting) > 0 {
			return waiting, source.basis, known
		}
	}
	if start != nil {
		waiting = start[1:]
	}
	return waiting, byDefault, known
}

// untaken returns, for a table without a status, the conditions that a job is neither running nor given up.
func (s shape) untaken() (terms []string) {
	if s.held != nil && s.lease == nil {
		terms = append(terms, notYet(s.held))
	}
	if s.givenUp != nil {
		terms = append(terms, notYet(s.givenUp))
	}
	if s.attempts != nil && s.limit != nil && s.attempts.NotNull && s.limit.NotNull {
		terms = append(terms, s.attempts.Name+" < "+s.limit.Name)
	}
	return terms
}

func notYet(c *column) string {
	switch {
	case c.Category != "B":
		return c.Name + " is null"
	case c.NotNull:
		return "not " + c.Name
	}
	return c.Name + " is not true"
}

// passed takes a time without a zone to be UTC, so that it means the same in every session.
func passed(c *column) string {
	term := c.Name + " <= now()"
	if c.Type == pgtype.TimestampOID {
		term = c.Name + " <= (now() at time zone 'utc')"
	}
	if !c.NotNull {
		term = "(" + c.Name + " is null or " + term + ")"
	}
	return term
}
