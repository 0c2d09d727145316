package access

import (
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
)

// lostOn lists what the worker may have lost of one earlier target. now is nil if there is no such target any more.
func (c *comparison) lostOn(target Target, now *Target) []loss {
	was := c.was.relations[target.Relation]
	if now == nil {
		l := loss{code: event.WrongRelation, was: was, before: was.Name, after: "no such table or view"}
		if c.is.live.exists[splitName(was.Name)] {
			l.after = "that name means another relation to the worker"
		}
		return []loss{l}
	}
	is := c.is.relations[now.Relation]
	if was.NoUsage && c.was.Worker.ClaimFunction == "" {
		return nil
	}
	found := c.losses(was, is, target, true)
	switch schema := expr.Words(is.Name)[0].SQL; {
	case is.NoUsage && !was.NoUsage:
		found = append(found, loss{code: event.PrivilegeMissing, was: was, is: is,
			before: "USAGE on schema " + schema, after: "no such privilege", grant: "USAGE ON SCHEMA " + schema})
	case target.OnPath && !now.OnPath:
		found = append(found, loss{code: event.WrongRelation, was: was, is: is,
			before: "the name " + bareName(is.Name) + " meant this relation", after: "without its schema, that name means another or none"})
	}
	if c.readOnly(c.is) && !c.readOnly(c.was) {
		for _, command := range target.Commands {
			if command != event.Select {
				found = append(found, loss{code: event.PrivilegeMissing, command: command, was: was, is: is, before: "transactions that can write", after: "read-only transactions"})
			}
		}
	}
	return found
}

func (c *comparison) readOnly(s *Snapshot) bool {
	r := rules.Rules{Login: rules.Role{Defaults: map[string]string{rules.ReadOnlySetting: s.Worker.Defaults[rules.ReadOnlySetting].Value}}}
	return r.ReadOnly(c.queue.Worker.Settings)
}

// successorOf returns the target that stands where an earlier one did, or nil.
func (c *comparison) successorOf(target Target, byName map[[2]string][]*Target) *Target {
	candidates := byName[[2]string{target.Use, c.was.relations[target.Relation].Name}]
	for _, now := range candidates {
		if target.Use != "needs" || slices.Equal(now.Commands, target.Commands) {
			return now
		}
	}
	return nil
}

// lostLogin returns the loss of the worker's session, if it had one.
func (c *comparison) lostLogin() []loss {
	if c.was.Worker.Connects && !c.is.Worker.Connects {
		return []loss{{code: event.LoginFailed, before: "a session as " + c.is.Worker.Role, after: "none"}}
	}
	return nil
}

// lostInCondition reports whether what the queue's `pending` reads may pass fewer jobs.
func (c *comparison) lostInCondition() []loss {
	was, is := c.was.Config["pending"], c.is.Config["pending"]
	from := c.was.scope(nil, "", was)
	for _, atom := range c.is.scope(nil, "", is).Condition(is.seq()).Atoms() {
		if !c.same(atom.Seq, from, atom.Scope, expr.Monotone(atom.Seq)) {
			return []loss{{code: event.SessionDiffers, stage: event.StageClaim, before: "the jobs of which `pending` was true for it",
				after: "a table, function or setting that `pending` reads gives it something else"}}
		}
	}
	return nil
}

// lostInFunction compares the claim function, apart from what it meets on the job table.
func (c *comparison) lostInFunction(claimed string) []loss {
	was, is := c.was.functions[c.was.Worker.ClaimFunction], c.is.functions[c.is.Worker.ClaimFunction]
	if was == nil || is == nil {
		return nil
	}
	var found []loss
	other := func(a, b *Relation) bool {
		if b.Name != claimed {
			found = append(found, c.losses(a, b, Target{Commands: allCommands}, true)...)
		}
		// A query of another table may look for rows that are not there.
		return b.Name == claimed || len(found) > 0 || c.shows(b, a, nil)
	}
	switch {
	case was.Executable && !is.Executable:
		return []loss{{code: event.PrivilegeMissing, stage: event.StageClaim, before: "EXECUTE on " + is.Signature, after: "no such privilege", grant: "EXECUTE ON " + is.object()}}
	case !c.sameCode(was, is) || !c.sameApartFromTables(is.parts().all(), c.bodyScope(was), c.bodyScope(is), other):
		return []loss{{code: event.PolicyFilter, stage: event.StageClaim, before: "the jobs that " + is.Signature + " took",
			after: "the function, or something that it reads, is no longer the same"}}
	}
	return found
}

func keyword(command event.Command) string { return strings.ToUpper(string(command)) }
