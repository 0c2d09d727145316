package access

import (
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// step is one thing that the worker does to a row.
type step struct {
	stage event.Stage
	// commands are those whose conditions the row must pass, and newRow says that it is the row as written.
	commands []event.Command
	newRow   bool
	// fresh is true when the row is not the one of the step before.
	fresh bool
	// changes says which columns differ from the step before, and given what is known of the row.
	changes func(column string, goal *expr.Cond) bool
	given   *expr.Cond
}

func everyColumn(string, *expr.Cond) bool { return true }

// steps lists what the worker does to the rows of a table. jobs says whether those are the queue's jobs.
func (c *comparison) steps(table *Relation, target Target, jobs bool) []step {
	if jobs {
		return c.jobSteps(table, target.Commands)
	}
	stage := map[string]event.Stage{"claim": event.StageClaim, "needs": event.StageNeeds}[target.Use]
	var steps []step
	for _, command := range target.Commands {
		one := step{stage: stage, commands: []event.Command{command}, fresh: true, given: expr.All()}
		one.newRow = command == rules.Insert
		steps = append(steps, one)
		if command == event.Update {
			steps = append(steps, step{stage: stage, commands: one.commands, newRow: true, changes: everyColumn, given: expr.All()})
		}
	}
	return steps
}

func (c *comparison) jobSteps(table *Relation, claim []event.Command) []step {
	text := c.is.Config["pending"]
	scope := c.is.scope(table, "", text)
	pending := scope.Condition(text.seq())
	reading := []event.Command{event.Select, event.Update}
	steps := []step{{stage: event.StageClaim, commands: claim, given: pending}}
	if len(c.queue.Writes) == 0 && slices.Contains(claim, event.Update) {
		// The worker changes what makes a job pending, but does not move it to another tenant.
		changes := func(column string, goal *expr.Cond) bool {
			return text.seq().Names(column) && !c.tiedToSession(column, goal)
		}
		return append(steps, step{stage: event.StageWrite, commands: reading[1:], newRow: true, changes: changes, given: expr.All()})
	}
	for _, write := range c.queue.Writes {
		var given []*expr.Cond
		for _, a := range write.Assignments {
			// Only a constant says anything about the new row, since any column in it means the old one.
			if value := expr.Words(a.Expr); len(value) == 1 && (!value[0].IsName() || value[0].Is("true", "false")) {
				sql := pg.Ident(a.Column) + " = " + a.Expr
				given = append(given, scope.Condition(expr.Parse(stamp(sql), sql)))
			}
		}
		changes := func(column string, _ *expr.Cond) bool {
			return slices.ContainsFunc(write.Assignments, func(a config.Assignment) bool { return a.Column == column }) || table.generated(column)
		}
		steps = append(steps, step{stage: event.StageWrite, commands: reading, given: expr.All()},
			step{stage: event.StageWrite, commands: reading, newRow: true, changes: changes, given: expr.All(given...)})
	}
	if len(c.queue.Writes) > 0 && slices.Contains(claim, event.Delete) {
		steps[0].commands = slices.DeleteFunc(slices.Clone(claim), func(command event.Command) bool { return command == event.Delete })
		steps = append(steps, step{stage: event.StageWrite, commands: []event.Command{event.Select, event.Delete}, given: expr.All()})
	}
	return steps
}

func (r *Relation) generated(name string) bool {
	return slices.ContainsFunc(r.Columns, func(column rules.NumberedColumn) bool { return column.Name == name && column.Generated })
}

// tiedToSession reports whether a condition compares a column with a setting.
func (c *comparison) tiedToSession(column string, cond *expr.Cond) bool {
	return slices.ContainsFunc(cond.Atoms(), func(atom *expr.Cond) bool {
		read, _ := c.constant(atom.Right, atom.Scope, 0)
		return atom.Operator == "=" && atom.Scope.Column(atom.Left) == column && len(read) > 0
	})
}

// follow takes a row that passed every step before through the same steps now.
func (c *comparison) follow(was, is *Relation, steps []step) []loss {
	var found []loss
	before, now := c.sideOf(was), c.sideOf(is)
	known := expr.All()
	for _, step := range steps {
		var earlier, goals []*expr.Cond
		for _, command := range step.commands {
			newRow := step.newRow && command != event.Select
			earlier, goals = append(earlier, before.condition(was, command, newRow)), append(goals, now.condition(is, command, newRow))
		}
		if step.fresh {
			known = expr.All()
		}
		if step.changes != nil {
			goal := expr.All(goals...)
			known = known.Forget(func(atom *expr.Cond) bool {
				return atom.Seq.Any(func(s expr.Seq, i int) bool {
					wholeRow := s[i].Text == atom.Scope.Table && (!s.At(i+1).Is(".") || s.At(i+2).Is("*"))
					return s[i].IsName() && (wholeRow || atom.Scope.Types[s[i].Text] != "" && step.changes(s[i].Text, goal))
				})
			})
		}
		known = expr.All(expr.All(earlier...).Forget(readsReplaced), known, step.given)
		for i, command := range step.commands {
			l := loss{stage: step.stage, command: command, was: was, is: is}
			switch {
			case known.Op == expr.Or && len(known.Parts) == 0:
				continue // it had no row to lose
			case !c.implies(known, goals[i]):
				l.code = c.whyFiltered(known, is, command, step.newRow)
			case now.recurses(is, []event.Command{command}, nil) && !before.recurses(was, []event.Command{command}, nil):
				l.code, l.after = event.PolicyError, "an error, because the policies lead back to their own table"
			case c.risky(goals[i], append(earlier, before.condition(was, command, false))...) != nil:
				l.code = event.PolicyError
			default:
				continue
			}
			found = append(found, l)
		}
	}
	return found
}

func (c *comparison) whyFiltered(known *expr.Cond, is *Relation, command event.Command, newRow bool) event.Code {
	permissive := is.without(isRestrictive)
	switch {
	case newRow:
		return event.CheckFailed
	case is.View != nil:
		return event.ViewFilter
	case len(permissive.policies(command)) == 0:
		return event.NoPolicy
	case c.implies(known, c.sideOf(is).condition(permissive, command, false)):
		return event.RestrictivePolicy
	default:
		return event.PolicyFilter
	}
}
