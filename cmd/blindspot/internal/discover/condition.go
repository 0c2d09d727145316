package discover

import (
	"cmp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// placeholder stands in a suggestion for what the user has to supply. It is no SQL, so it cannot be left in.
const placeholder = "???"

// reader turns the WHERE of a claim or an index into a condition that stands on its own.
type reader struct {
	*shape
	alias     string
	variables map[string]detector.Tokens
	// statement is true for pg_stat_statements, where a constant is $1 or else may be a secret.
	statement bool
}

// term is a condition, or a part of one.
type term struct {
	sql     string // empty if it does not narrow the rows
	joint   string // the AND or OR between its parts, if it has several
	doubt   string
	leftOut []string // the columns of conditions that differ from worker to worker
	filled  int      // how many lists of states came from the catalog

	never   bool // it is left out as false, since it matches only jobs that were abandoned
	taken   bool // it matches only jobs that are running or finished
	lookup  bool // it asks for the rows of one owner
	limited bool // it has a limit on attempts, of unknown value, which was left out
	expired bool // it wants a lease that has run out

	// These describe a single comparison.
	column *column
	states []string // the values that it allows
	unset  bool     // it says that the column is null or false
}

func (r reader) claim(from, where detector.Tokens) term {
	if size(where) > 1000 {
		return term{sql: placeholder, doubt: "the claim's condition has more than 1,000 tokens"}
	}
	t := r.condition(r.plain(where))
	retriesFailed := slices.ContainsFunc(literal.FindAllString(t.sql, -1), stateIs(failedState))
	joins := from.Index("join", ",") >= 0
	switch {
	case t.doubt != "":
	case t.filled > 1:
		t.doubt = "pg_stat_statements does not show which states the claim's branches are for"
	case joins && (from.Has("and", "select") || t.sql == ""):
		t.doubt = "the claim joins another table"
	case t.sql == "" && r.has(statusColumn, doneColumn):
		t.doubt = "the claim's condition is not in its WHERE"
	// The limit does not matter where a job that reaches it moves to a state of its own.
	case t.limited && !r.states.any(deadState) && (retriesFailed || !r.states.any(failedState)):
		t.doubt = "the claim has a limit on attempts, whose value is not in the database"
		t.sql = strings.TrimPrefix(t.operand("and")+" and "+r.all(attemptsColumn)[0].Name+" < "+placeholder, " and ")
	}
	return t
}

func (t term) operand(joint string) string {
	if t.joint != "" && t.joint != joint {
		return "(" + t.sql + ")"
	}
	return t.sql
}

// conjuncts splits a condition at each AND that is not BETWEEN's.
func conjuncts(s detector.Tokens) (parts []detector.Tokens) {
	if s.Index("or") >= 0 {
		return []detector.Tokens{s}
	}
	start, between := 0, false
	for i, t := range s {
		if t.Is("and") && !between {
			parts, start = append(parts, s[start:i]), i+1
		}
		between = t.Is("between") || between && !t.Is("and")
	}
	return append(parts, s[start:])
}

func (r reader) condition(s detector.Tokens) term {
	s = s.Unwrap()
	parts, isOr := s.Split("or"), s.Index("or") >= 0
	if !isOr {
		if parts = conjuncts(s); len(parts) == 1 {
			return r.comparison(s)
		}
	}
	var terms []term
	for _, part := range parts {
		// A test of the arguments alone says nothing of a row.
		if len(r.columnsIn(part)) > 0 || part.Has("select", ".") || part.Any(isCall) {
			terms = append(terms, r.condition(part))
		}
	}
	if isOr && len(terms) > 0 {
		return either(terms)
	}
	return both(terms)
}

func isCall(s detector.Tokens, i int) bool {
	return s[i].IsName() && s.At(i+1).Opens("(") && !s[i].Is("and", "or", "not", "in", "any", "coalesce", "cardinality", "array_length", "cast")
}

func both(terms []term) term {
	t := join(terms, "and")
	for _, part := range terms {
		t.never, t.taken, t.expired, t.lookup = t.never || part.never, t.taken || part.taken, t.expired || part.expired, t.lookup || part.lookup
	}
	// An unknown state beside a lease that has run out is the running state.
	t.never = t.never || t.expired && t.filled > 0
	return t
}

func either(terms []term) term {
	terms = slices.DeleteFunc(terms, func(t term) bool { return t.never })
	if len(terms) == 0 {
		return term{never: true}
	}
	t := join(terms, "or")
	t.taken = !slices.ContainsFunc(terms, func(t term) bool { return !t.taken })
	if slices.ContainsFunc(terms, func(t term) bool { return t.sql == "" }) {
		t.sql, t.joint = "", ""
	}
	if !slices.ContainsFunc(terms, func(part term) bool { return part.column != terms[0].column || part.states == nil }) {
		for _, part := range terms {
			t.column, t.states = part.column, append(t.states, part.states...)
		}
	}
	return t
}

func join(terms []term, joint string) (t term) {
	var narrowing []term
	var operands []string
	for _, part := range terms {
		t.doubt, t.limited, t.filled = cmp.Or(t.doubt, part.doubt), t.limited || part.limited, t.filled+part.filled
		t.leftOut = append(t.leftOut, part.leftOut...)
		if part.sql != "" && !slices.Contains(operands, part.operand(joint)) {
			narrowing, operands = append(narrowing, part), append(operands, part.operand(joint))
		}
	}
	if len(narrowing) == 1 {
		t.sql, t.joint = narrowing[0].sql, narrowing[0].joint
	} else if len(narrowing) > 1 {
		t.sql, t.joint = strings.Join(operands, " "+joint+" "), joint
	}
	return t
}

var (
	comparators = []string{"=", "<>", "!=", "<", "<=", ">", ">=", "in", "is", "not"}
	mirrored    = map[string]string{"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
	// A column such as queue or tenant_id shares the jobs out among workers.
	routing = oneOf(`(.*_)?(id|queue|type|kind|name|topic|channel|tenant|shard|partition|key|lane|pool|region|priority|provider|tag)s?`)
)

// comparison copies a condition that has all its values, and else works out what was meant.
func (r reader) comparison(s detector.Tokens) term {
	columns := r.columnsIn(s)
	switch {
	case len(s) == 0, strings.HasPrefix(s[0].Text, "pg_try_advisory"):
		return term{}
	case s.Has("select", ".") || len(columns) == 0:
		return term{doubt: "the claim also looks at other rows, tables or functions"}
	}
	at := s.Index(comparators...)
	if at == len(s)-2 && mirrored[s.At(at).Text] != "" && len(r.columnsIn(s[:at])) == 0 {
		operator := detector.ParseSQL(mirrored[s[at].Text])
		s, at = slices.Concat(s[at+1:], operator, s[:at]), 1
	}
	c, operator, right := columns[0], s.At(at), s[at+1:]
	simple := at == 1 && len(columns) == 1 && s[0].IsName()
	before := operator.Is("<", "<=")
	if before || operator.Is(">", ">=") {
		// An argument's default is a fair guess at a limit or a timeout, but not at a queue's name.
		right = r.expand(right, 2)
		s = slices.Concat(s[:at+1], right)
	}
	t := term{column: c, expired: simple && before && r.purpose(c) == leaseColumn && !c.NotNull}
	t.taken = simple && before && slices.Contains([]purpose{doneColumn, expiryColumn, heldColumn}, r.purpose(c))

	sql, whole := r.spell(s)
	if whole {
		t.sql = sql
		rest := strings.TrimPrefix(strings.Replace(sql, c.Name, "", 1), " ")
		t.unset = slices.Contains([]string{"is null", "not ", "= false", "is false", "is not true"}, rest)
		t.taken = t.taken || slices.Contains([]string{"is not null", "", "= true"}, rest) && (r.purpose(c) == doneColumn || r.purpose(c) == heldColumn)
		if simple && operator.Is("=", "in") && c == r.status() {
			t.states = strings.Split(strings.Trim(strings.TrimPrefix(rest, operator.Text), " ()"), ", ")
			t.taken = !slices.ContainsFunc(t.states, func(state string) bool { return !isRunning(state) && !stateIs(doneState, deadState)(state) })
		}
		return t
	}

	equals, isTime := simple && operator.Is("=", "in"), c.Category == "D" || slices.Contains(r.epochs(), c)
	stale := slices.Contains([]purpose{heldColumn, activityColumn, doneColumn}, r.purpose(c))
	switch p := r.purpose(c); {
	case equals && c == r.status():
		return r.fillStates(c, operator, right)
	case equals && c.Category == "B" && (p == doneColumn || p == heldColumn || p == droppedColumn):
		t.sql = "not " + c.Name
	case equals && c.Category == "B" && p == enabledColumn:
		t.sql = c.Name
	case equals && p == heldColumn, before && stale && !slices.ContainsFunc(columns, func(c *column) bool { return r.purpose(c) == attemptsColumn }):
		t.never = true
	case simple && isTime && mirrored[operator.Text] != "" && !equals && !right.Has("-", "+") && !stale:
		t.sql, t.doubt = r.now(c)
		t.sql = c.Name + " " + operator.Text + " " + t.sql
	case simple && before && p == leaseColumn:
		t.never = true
	case simple && before && p == attemptsColumn:
		t.limited, t.leftOut = true, []string{c.Name}
	case equals && (routing.MatchString(snake(c.Raw)) || !r.statement && !right.Any(isLiteral)):
		t.leftOut, t.lookup = []string{c.Name}, strings.HasSuffix(snake(c.Raw), "id")
		t.never = c.Raw == "id" && operator.Is("=") && !right.At(0).Is("any") // the worker found the job some other way
	default:
		t.sql, t.doubt = placeholder, "the claim has a condition on "+c.Name+" that init cannot copy"
	}
	return t
}

func isLiteral(s detector.Tokens, i int) bool { return s[i].Kind == sqltoken.Literal }

// fillStates takes the states that a claim has as parameters from the catalog, if their number fits.
func (r reader) fillStates(status *column, operator detector.Token, right detector.Tokens) term {
	st := r.states
	t := term{sql: status.Name + " = " + placeholder, filled: 1, doubt: st.doubt}
	if len(st.ready) == 0 {
		return t
	}
	ready, count := st.ready, len(right.At(0).Inner.Split(","))
	first := only(ready, func(state string) bool { return !stateIs(retryState, failedState)(state) })
	switch {
	case operator.Is("=") && !right.At(0).Is("any"):
		if ready = first; len(first) == 1 && stateIs(waitingState)(first[0]) {
			t.doubt = ""
		} else if len(first) > 1 {
			t.doubt = "the claim takes one of the states " + strings.Join(first, " and ")
		}
	case count == len(ready) && count > 1 && !r.has(leaseColumn): // with a lease, one may be the running state
		t.doubt = ""
	case count > 1 && count != len(ready), count == 1 && len(ready) == 1: // an array, or a list that the server shortened
		t.doubt = "pg_stat_statements does not show which states the claim takes"
	}
	t.sql = in(status, ready)
	return t
}
