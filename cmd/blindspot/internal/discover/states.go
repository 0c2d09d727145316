package discover

import (
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// The usual names of a job's states.
var (
	waitingState = oneOf(`pending|queued|enqueued|new|ready|waiting|todo|to_do|available|created|scheduled|received|unprocessed|unsent|not_started`)
	retryState   = oneOf(`retry|retrying|retryable|requeued|(retry|retryable)_(scheduled|wait|waiting|pending|failed|failure|error)|(pending|failed|awaiting|waiting)_(retry|retryable)`)
	failedState  = oneOf(`failed|failure|error|errored`)
	deadState    = oneOf(`dead(_.*)?|deadletter(ed)?|dlq|abandoned|exhausted|discarded|poison(ed)?|gave_up|given_up|.*(permanent|terminal|final).*`)
	doneState    = oneOf(`done|completed?|finished|succeeded|success|sent|delivered|processed|published|cancell?ed|expired|skipped`)
	busyState    = oneOf(`.*ing|in_progress|in_?flight|started|claimed|locked|leased|reserved`)

	// Only values of one plain word go into a condition.
	plainValue     = regexp.MustCompile(`^[A-Za-z][A-Za-z_.-]{0,31}$`)
	literal        = regexp.MustCompile(`'([\w-]+)'`)
	defaultLiteral = regexp.MustCompile(`^\(*(?:'([\w-]+)'|(\d+))`)
)

// stateIs reports whether a state, as written in SQL, has one of some names.
func stateIs(names ...*regexp.Regexp) func(string) bool {
	return func(state string) bool {
		return slices.ContainsFunc(names, func(name *regexp.Regexp) bool { return name.MatchString(snake(strings.Trim(state, "'"))) })
	}
}

func isRunning(state string) bool {
	return stateIs(busyState)(state) && !stateIs(waitingState, retryState)(state) && !strings.Contains(snake(state), "waiting")
}

// only returns the states that pass a test, each once.
func only(states []string, test func(string) bool) (passed []string) {
	for _, state := range states {
		if test(state) && !slices.Contains(passed, state) {
			passed = append(passed, state)
		}
	}
	return passed
}

// states is what the catalog says of the values of a status column. They are written as SQL.
type states struct {
	known    []string
	complete bool     // an enum or a check allows no others
	ready    []string // those in which a worker takes a job
	basis    string
	doubt    string
}

func (s states) any(names ...*regexp.Regexp) bool {
	return slices.ContainsFunc(s.known, stateIs(names...))
}

func (s *shape) readStates() states {
	status := s.status()
	if status == nil {
		return states{}
	}
	values := s.Values[status.Raw]
	spell := func(values ...string) (states []string) {
		for _, value := range values {
			if status.Category == "N" && strings.Trim(value, "0123456789") == "" {
				states = append(states, value)
			} else if plainValue.MatchString(value) {
				states = append(states, "'"+value+"'")
			}
		}
		return states
	}
	allowed, basis := spell(values.Labels...), "the labels of "
	for _, match := range literal.FindAllStringSubmatch(values.Checks, -1) {
		allowed, basis = append(allowed, spell(match[1])...), "the check on "
	}
	var start []string
	if match := defaultLiteral.FindStringSubmatch(values.Default); match != nil {
		start = spell(match[1] + match[2])
	}
	// Statistics are row values, so only the usual names are taken from them.
	common := only(spell(values.Common...), stateIs(waitingState, retryState, failedState, deadState, doneState))
	if len(allowed) == 0 {
		basis = "the common values of "
		if len(start) > 0 {
			basis = "the default of "
		}
	}
	st := states{known: slices.Concat(allowed, start, common), complete: len(allowed) > 1, basis: basis + status.Name}
	if indexed := s.indexedStates(status, start); len(indexed) > 0 {
		st.known, st.ready, st.basis = append(st.known, indexed...), only(indexed, func(state string) bool { return !isRunning(state) }), "a partial index on "+status.Name
		odd := only(st.ready, func(state string) bool {
			return !stateIs(waitingState, retryState, failedState)(state) && !slices.Contains(start, state)
		})
		if len(st.ready) == 0 {
			st.doubt = "a job starts as " + start[0] + ", so no state seems to be one of waiting"
		} else if len(odd) > 0 {
			st.doubt = "a partial index has " + humanize.List(odd) + ", in which the worker may not take a job"
		}
		return st
	}
	s.chooseByName(&st, status, start)
	return st
}

// indexedStates returns the states of the partial indexes that could serve a poll.
func (s *shape) indexedStates(status *column, start []string) (states []string) {
	var retries []string
	for _, t := range slices.Concat(s.indexTerms()...) {
		switch {
		case t.column != status:
		case slices.ContainsFunc(t.states, stateIs(doneState, deadState)):
		case slices.ContainsFunc(t.states, func(state string) bool { return stateIs(waitingState)(state) || slices.Contains(start, state) }):
			states = append(states, t.states...)
		case s.retriesLater():
			retries = append(retries, only(t.states, stateIs(retryState, failedState))...)
		}
	}
	if len(states) == 0 {
		return nil
	}
	return append(states, retries...)
}

// indexTerms returns the terms of each partial index.
func (s *shape) indexTerms() (indexes [][]term) {
	r := reader{shape: s}
	for _, predicate := range s.Predicates {
		var terms []term
		for _, part := range conjuncts(r.plain(detector.ParseSQL(predicate)).Unwrap()) {
			terms = append(terms, r.condition(part))
		}
		indexes = append(indexes, terms)
	}
	return indexes
}

// retriesLater reports whether the table has a time that is set only after a failure.
func (s *shape) retriesLater() bool {
	return slices.ContainsFunc(s.marks(dueColumn), func(c *column) bool { return retryTime.MatchString(snake(c.Raw)) })
}

var retryTime = regexp.MustCompile(`retry|attempt|backoff`)

func (s *shape) chooseByName(st *states, status *column, start []string) {
	// After a running state, "ready" speaks of the result.
	before := st.known
	if i := slices.IndexFunc(before, isRunning); i > 0 && st.complete {
		before = before[:i]
	}
	first := only(st.known, func(state string) bool {
		return stateIs(waitingState)(state) && (!stateIs(readyWord)(state) || slices.Contains(before, state))
	})
	retries, failed := only(st.known, stateIs(retryState)), only(st.known, stateIs(failedState))
	switch {
	case len(first) == 0 && len(start) == 0:
		st.doubt = "the catalog does not show which value of " + status.Name + " a waiting job has"
		return
	case len(first) == 0:
		first = start
		if status.Category != "N" || start[0] != "0" {
			st.doubt = "a job starts as " + start[0] + ", which may not mean that it is ready"
		}
	case slices.ContainsFunc(retries, stateIs(busyState)) && !slices.ContainsFunc(st.known, isRunning):
		st.doubt = humanize.List(retries) + " may be the state of a job that is running"
	case len(first) > 1:
		st.doubt = "the worker may not take jobs in all of " + humanize.List(first)
	}
	st.ready = slices.Concat(first, retries)
	if st.doubt == "" && len(retries) == 0 && (st.any(deadState) && len(failed) > 0 || s.retriesLater() && (len(failed) > 0 || !st.complete)) {
		st.ready, st.doubt = append(st.ready, failed...), "a job that failed may wait for its retry in another state than "+first[0]
	}
}

var readyWord = oneOf(`ready|available`)

// in is the condition that a column has one of some values.
func in(c *column, values []string) string {
	if len(values) == 1 {
		return c.Name + " = " + values[0]
	}
	return c.Name + " in (" + strings.Join(values, ", ") + ")"
}
