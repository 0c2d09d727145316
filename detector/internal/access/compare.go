package access

import (
	"cmp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// comparison proves that the worker still has what it had.
type comparison struct {
	was, is *Snapshot
	queue   config.Queue
	worker  string // raw
	// ask runs a query in the worker's session.
	ask func(query string, settings ...string) (pg.Row, error)
	// varying lists the settings to which the worker gives values that are not known here.
	varying []string
	// unsetIsKnown is true if a setting that the config does not give is known to be unset.
	unsetIsKnown bool

	results map[string]*result // of evaluate, by SQL
	answers map[[2]any]answer  // of once, by pair of relations or functions
	assumed bool               // once has taken an open question to be true
	reading map[any]bool       // the relations and functions that safe is inside
}

// loss is something that the worker had, and that it cannot be proved to have still.
type loss struct {
	code    event.Code
	stage   event.Stage
	command event.Command
	was, is *Relation
	// before and after describe it, where it is not the rows that a relation passes.
	before, after string
	// grant is the missing privilege, as GRANT names it.
	grant string
}

// condition returns what a relation itself asks of a row that exists, or else of a new one.
func (s *Snapshot) condition(rel *Relation, command event.Command, newRow bool) *expr.Cond {
	if query, simple := rel.query(); simple {
		if newRow && !slices.ContainsFunc(rel.Options, func(option string) bool { return strings.HasPrefix(option, "check_option") }) {
			return expr.All()
		}
		return s.scope(s.beneath(rel), rel.User, rel.View).Condition(query.Where)
	}
	if !rel.Bound {
		return expr.All()
	}
	var permissive, restrictive []*expr.Cond
	for _, policy := range rel.policies(command) {
		switch text := policy.clause(newRow); {
		case text == nil:
		case policy.Restrictive:
			restrictive = append(restrictive, s.scope(rel, rel.User, text).Condition(text.seq()))
		default:
			permissive = append(permissive, s.scope(rel, rel.User, text).Condition(text.seq()))
		}
	}
	return expr.All(append(restrictive, expr.Either(permissive...))...)
}

// query takes a view apart, if it is a simple one.
func (r *Relation) query() (expr.Query, bool) {
	if r.View == nil {
		return expr.Query{}, false
	}
	return expr.AsQuery(expr.Unqualify(r.View.seq()))
}

// beneath returns the one relation that a simple view selects from, or nil.
func (s *Snapshot) beneath(view *Relation) *Relation {
	query, simple := view.query()
	if !simple || len(query.From) > 4 {
		return nil
	}
	for _, used := range view.View.Uses {
		if rel := s.relations[used]; rel != nil && splitName(rel.Name) == [2]string{query.From.At(0).Text, query.From.At(2).Text} {
			return rel
		}
	}
	return nil
}

func (c *comparison) sideOf(rel *Relation) *Snapshot {
	if rel.live != nil {
		return c.is
	}
	return c.was
}

func (c *comparison) implies(premise, goal *expr.Cond) bool {
	return expr.Prover{Kept: c.kept, Value: c.value}.Implies(premise, goal)
}

// losses compares a relation, and whatever is beneath it if it is a view. withGrants says whether its own privileges count.
func (c *comparison) losses(was, is *Relation, target Target, withGrants bool) []loss {
	var found []loss
	before, now := c.sideOf(was), c.sideOf(is)
	if withGrants {
		target.Commands = slices.DeleteFunc(slices.Clone(target.Commands), func(command event.Command) bool { return len(was.Privileges[command]) == 0 })
		found = c.lostGrants(was, is, target)
	}
	each := func(l loss) []loss {
		for _, l.command = range target.Commands {
			l.was, l.is = was, is
			found = append(found, l)
		}
		return found
	}
	switch {
	case c.refusesFiltering(now, is) && !c.refusesFiltering(before, was):
		return each(loss{code: event.PolicyError, after: "an error, because row_security is off and a policy applies"})
	case (was.View == nil) != (is.View == nil) || was.View != nil && !c.sameQuery(was, is):
		return each(loss{code: event.ViewFilter})
	}

	below, belowNow := before.beneath(was), now.beneath(is)
	jobs := is.Name == target.Jobs || belowNow != nil && belowNow.Name == target.Jobs
	steps := c.steps(cmp.Or(belowNow, is), target, jobs)
	for _, l := range c.follow(was, is, steps) {
		if !slices.ContainsFunc(found, func(other loss) bool { return other.command == l.command && other.grant == "" }) {
			found = append(found, l)
		}
	}
	if below == nil || belowNow == nil {
		return found
	}
	if is.Rewritten { // its trigger or rule does the writing
		target.Commands = slices.DeleteFunc(slices.Clone(target.Commands), func(command event.Command) bool { return command != event.Select })
	}
	return append(found, c.losses(below, belowNow, target, is.live != nil)...)
}

// sameQuery compares two views, apart from the WHERE of a simple one and the one table beneath it.
func (c *comparison) sameQuery(was, is *Relation) bool {
	from, to := c.sideOf(was).scope(nil, was.User, was.View), c.sideOf(is).scope(nil, is.User, is.View)
	a, simpleA := was.query()
	b, simpleB := is.query()
	if was.Rewritten && !is.Rewritten {
		return false
	}
	if !simpleA || !simpleB {
		seq := expr.Unqualify(is.View.seq())
		return withoutLabels(expr.Unqualify(was.View.seq())).Key() == withoutLabels(seq).Key() && c.same(seq, from, to, false)
	}
	if a.From.Key() != b.From.Key() || len(a.Items) != len(was.Columns) || len(b.Items) != len(is.Columns) {
		return false
	}
	for i, item := range b.Items {
		earlier := slices.IndexFunc(was.Columns, func(column rules.NumberedColumn) bool { return column.Name == is.Columns[i].Name })
		// A new column is not computed for a query that does not name it.
		if earlier >= 0 && (a.Items[earlier].Key() != item.Key() || item.Any(isGroup) && !c.same(item, from, to, false)) {
			return false
		}
	}
	return c.sideOf(is).beneath(is) != nil && c.sideOf(was).beneath(was) != nil || c.sameApartFromTables(b.From, from, to, func(x, y *Relation) bool { return c.shows(x, y, is.View.seq()) })
}

// withoutLabels drops the names that a query gives to its columns, which the server adds when a table's column is renamed.
func withoutLabels(seq expr.Seq) expr.Seq {
	var out expr.Seq
	for i, end := 0, seq.Index("from"); i < len(seq); i++ {
		if seq[i].Is("as") && i < end && seq.At(i+1).IsName() {
			i++
		} else {
			out = append(out, seq[i])
		}
	}
	return out
}

// lostGrants lists the privileges that are gone from the columns that are still there.
func (c *comparison) lostGrants(was, is *Relation, target Target) []loss {
	var found []loss
	for _, command := range target.Commands {
		needed := func(name string) bool { return was.grants(command, name) }
		if written := c.writtenColumns(); command == event.Update && target.Use == "claim" && len(written) > 0 {
			needed = func(name string) bool { return was.grants(command, name) && slices.Contains(written, name) }
		}
		var lost []string
		for _, column := range was.Columns {
			if needed(column.Name) && is.columnTypes()[column.Name] != "" && !is.grants(command, column.Name) {
				lost = append(lost, pg.Ident(column.Name))
			}
		}
		what := keyword(command)
		switch {
		case len(lost) == 0 && len(is.Privileges[command]) > 0:
			continue
		case len(lost) > 0 && (len(is.Privileges[command]) > 0 || !was.grants(command, wholeTable)):
			what += " (" + strings.Join(lost, ", ") + ")"
		}
		l := loss{code: event.PrivilegeMissing, command: command, was: was, is: is, before: what + " on " + is.Name, after: "no such privilege"}
		if len(lost) > 0 || was.grants(command, wholeTable) {
			l.grant = what + " ON " + is.Name
		}
		found = append(found, l)
	}
	return found
}

// writtenColumns lists the columns that the worker updates, if its config lists them all.
func (c *comparison) writtenColumns() []string {
	var columns []string
	for _, write := range c.queue.Writes {
		for _, assignment := range write.Assignments {
			if !write.Preset {
				columns = append(columns, assignment.Column)
			}
		}
	}
	return columns
}

func isGroup(seq expr.Seq, i int) bool { return seq[i].Kind == expr.Group }
