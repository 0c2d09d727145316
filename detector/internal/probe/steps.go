package probe

import (
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
)

// This file plans the tests that no real statement can make: the worker's writes, and
// the claim of a function's owner. Each evaluates the text of some policies on a
// computed row, whose values the watcher supplies.

// step is a condition that one version of a job must meet.
type step struct {
	// fault is that of a job which does not meet it.
	fault Fault
	// test is empty if all rows fail.
	test rowTest
	// inconclusive is true when failing shows only that the job could not be tested.
	inconclusive bool
	// untestable is the server's reason for rejecting the test, once it has.
	untestable error
	passed     passed
}

// stepPlanner turns the policies into steps, leaving out those whose outcome is known.
type stepPlanner struct {
	*plan
	prober *Prober
	rows   *computedRows
	// withoutJobs plans only what fails whatever the job holds.
	withoutJobs bool

	steps []*step
	// met holds the latest requirement of each condition so far.
	met map[string]requirement
}

// requirement says which version of the row had to meet a condition, and by which step.
type requirement struct {
	version int
	step    *step
}

// planSteps plans for jobs of which the given columns are known. If known is nil, it plans for no job.
func (p *Prober) planSteps(pl *plan, known func(rules.Column) bool) ([]*step, *computedRows) {
	base, claim, writes := pl.Base(), p.queue.Claim, pl.writes
	s := stepPlanner{plan: pl, prober: p, withoutJobs: known == nil, met: map[string]requirement{}}
	s.rows = newComputedRows(pl, func(column rules.Column) bool { return known != nil && known(column) })
	if len(writes) > 0 && slices.Contains(claim, event.Delete) {
		pl.deletesLast = pl.writesChange(base.PolicySet(event.Delete))
	}
	for _, command := range claim {
		if command != event.Delete || !pl.deletesLast {
			s.require(base.PolicySet(command), Fault{Command: command})
		}
	}
	if !pl.byText {
		s.steps, s.rows.supplied = nil, nil // the worker's session tests these for real
	}
	if pl.writesHidden() {
		return s.steps, s.rows
	}

	for i, write := range writes {
		fault := Fault{Stage: event.StageWrite, Command: event.Update, Item: i}
		s.require(base.PolicySet(event.Update), fault)
		s.rows.apply(write.Assignments)
		fault.NewRow = true
		s.require(base.CheckSet(), fault)
		fault.Command = event.Select
		s.require(base.PolicySet(event.Select), fault)
	}
	if pl.deletesLast {
		s.require(base.PolicySet(event.Delete), Fault{Stage: event.StageWrite, Command: event.Delete, Item: len(writes)})
	}
	// A worker that deletes its jobs may need UPDATE only to lock them.
	onlyLocks := slices.Contains(claim, event.Delete) && (len(p.queue.Library.Commands) > 0 || base.CheckSet().Shut())
	if len(p.queue.Writes) == 0 && slices.Contains(claim, event.Update) && !onlyLocks {
		s.rows.applyUnknown(pl.likelyWritten(p.queue.Pending))
		s.require(base.CheckSet(), Fault{Stage: event.StageWrite, Command: event.Update, NewRow: true})
	}
	return s.steps, s.rows
}

// require adds steps for the permissive policies together, and for each restrictive one.
func (s *stepPlanner) require(set rules.PolicySet, fault Fault) {
	if !set.Admits() {
		s.requireAny(set.Permissive, fault)
	}
	for _, policy := range set.Restrictive {
		s.requireAny([]rules.Policy{policy}, fault)
	}
}

// requireAny adds the step that the latest version of the row passes one of some policies.
func (s *stepPlanner) requireAny(policies []rules.Policy, fault Fault) {
	whole := s.anyOf(policies, func(rules.Policy, tokens) string { return "" })
	fault.Policies = policies
	if earlier, met := s.met[whole]; met && !s.rows.changedSince(earlier.version, s.columnsIn(tokenize(whole))) {
		earlier.step.fault.Further = append(earlier.step.fault.Further, fault)
		if s.rows.writeUnknown && !s.withoutJobs && s.readsStatus(whole, s.prober.queue.Pending) {
			// A claim takes the job out of `pending`, and so perhaps out of this condition.
			s.add("false", &step{fault: fault, inconclusive: true})
		}
		return
	}
	certain := &step{fault: fault}
	s.met[whole] = requirement{s.rows.latest(), certain}

	// A part that cannot be evaluated is given the benefit of the doubt, so a job that fails certainly does.
	assuming := func(outcome string) string {
		return s.anyOf(policies, func(policy rules.Policy, part tokens) string {
			columns := s.columnsIn(part)
			switch {
			case !s.mayEvaluate(policy), !s.rows.known(columns), s.withoutJobs && len(columns) == 0:
				return outcome
			case outcome == "true" && s.rows.mayBeFilledIn(columns) != "":
				return "(" + s.rows.mayBeFilledIn(columns) + " OR " + part.String() + ")"
			default:
				return ""
			}
		})
	}
	atBest, atWorst := assuming("true"), assuming("false")
	s.add(atBest, certain)
	if atWorst != atBest && !s.withoutJobs {
		s.add(atWorst, &step{fault: fault, inconclusive: true})
	}
}

func (s *stepPlanner) add(condition string, st *step) {
	if condition == "true" {
		return
	}
	s.rows.evaluated = nil
	if condition != "false" {
		st.test = s.rows.test(condition)
	}
	st.passed = s.prober.newPassed(s.Rules, st.fault.Policies, s.rows.evaluated...)
	st.fault.rank = len(s.steps) + 1
	s.steps = append(s.steps, st)
}

// anyOf returns the condition that one of some policies passes, with parts replaced as in replaceParts.
func (pl *plan) anyOf(policies []rules.Policy, replace func(rules.Policy, tokens) string) string {
	conditions := make([]string, len(policies))
	for i, policy := range policies {
		conditions[i] = replaceParts(pl.asClaimer(tokenize(policy.Using)), func(part tokens) string { return replace(policy, part) })
	}
	return combine(conditions, "OR")
}

// replaceParts takes a condition, as PostgreSQL prints it, apart at each AND and OR. It
// replaces each part for which replace returns anything.
func replaceParts(condition tokens, replace func(part tokens) string) string {
	if inner := condition.bare(); len(inner) < len(condition) && !isOneOf(inner.at(0), "select", "with") {
		for _, operator := range []string{"OR", "AND"} {
			if operands := inner.split(operator); len(operands) > 1 {
				parts := make([]string, len(operands))
				for i, operand := range operands {
					parts[i] = replaceParts(operand, replace)
				}
				return combine(parts, operator)
			}
		}
	}
	text := condition.String()
	if constant := condition.bare().String(); constant == "true" || constant == "false" {
		return constant
	}
	if replacement := replace(condition); replacement != "" {
		return replacement
	}
	if inner, ok := condition.group(); ok && len(inner)+2 == len(condition) {
		return text
	}
	return "(" + text + ")"
}

// combine joins conditions by AND or OR, and folds the constants.
func combine(conditions []string, operator string) string {
	deciding, neutral := "false", "true"
	if operator == "OR" {
		deciding, neutral = neutral, deciding
	}
	conditions = slices.DeleteFunc(conditions, func(condition string) bool { return condition == neutral })
	switch {
	case slices.Contains(conditions, deciding):
		return deciding
	case len(conditions) == 0:
		return neutral
	case len(conditions) == 1:
		return conditions[0]
	default:
		return "(" + strings.Join(conditions, " "+operator+" ") + ")"
	}
}

// columnsIn returns the job's columns that some SQL reads.
func (pl *plan) columnsIn(sql tokens) []rules.Column {
	table := identifier(pl.Base().Bare)
	read := map[string]bool{}
	for i, token := range sql {
		qualified := sql.at(i-1) == "."
		switch {
		case qualified && identifier(sql.at(i-2)) != table:
		case qualified && strings.HasPrefix(token, "*"):
			return pl.Base().Columns
		case sql.at(i-1) != "::" && !isOneOf(sql.at(i+1), "(", "."):
			read[identifier(token)] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(pl.Base().Columns), func(column rules.Column) bool { return !read[column.Raw] })
}

// WhateverIsWritten returns the condition that one of some policies passes, less its parts
// about columns which the worker's writes change. A job that passes the policies as it
// stands meets this condition until it is finished.
func WhateverIsWritten(r *rules.Rules, queue config.Queue, policies []rules.Policy) string {
	pl := &plan{Rules: r}
	_ = pl.fitWrites(queue.Writes) // the probe has reported any error
	rows := pl.afterWrites()
	if len(queue.Writes) == 0 {
		rows.applyUnknown(pl.columnsIn(tokenize(queue.Pending)))
	}
	condition := pl.anyOf(policies, func(_ rules.Policy, part tokens) string {
		if columns := pl.columnsIn(part); rows.changedSince(0, columns) || !rows.known(columns) {
			return "true"
		}
		return ""
	})
	sql := tokenize(condition)
	if inner, ok := sql.group(); ok && !isOneOf(inner.at(0), "select", "with") {
		sql = inner
	}
	return sql.tidy()
}
