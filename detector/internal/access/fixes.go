package access

import (
	"cmp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// fixes lists the ways to give the worker back what it lost on one relation, which may be nil, and nothing that it did not have.
func (c *comparison) fixes(losses []loss, rel *Relation, r readings) []event.Fix {
	fixes := cause.Undo(r.changes)
	direct := c.remedy(losses, rel, r).Fixes(r.now, c.queue)
	if len(direct) == 0 {
		direct = c.indirectFixes(losses, r)
	}
	if fixes = append(fixes, direct...); len(fixes) == 0 {
		return []event.Fix{{Summary: "Undo the change, if it was not meant to reach the worker."}}
	}
	return fixes
}

// indirectFixes restores what the worker lost of the tables and functions that the rules read.
func (c *comparison) indirectFixes(losses []loss, r readings) []event.Fix {
	var fixes []event.Fix
	for _, was := range r.relations[0] {
		for _, is := range r.relations[1] {
			if was.Name == is.Name && was.As == is.As && !slices.ContainsFunc(losses, func(l loss) bool { return l.is == is }) && !c.isTarget(is) {
				fixes = append(fixes, c.remedy(c.losses(was, is, Target{Commands: []event.Command{event.Select}}, true), is, r).Fixes(r.now, c.queue)...)
			}
		}
	}
	m := cause.Remedy{Role: r.now.Acting}
	for _, is := range r.functions[1] {
		had := func(was *Function) bool { return was.Signature == is.Signature && was.Caller == "" && was.Executable }
		if is.Caller == "" && !is.Executable && slices.ContainsFunc(r.functions[0], had) {
			m.Grants = append(m.Grants, "EXECUTE ON "+is.object())
		}
	}
	return append(fixes, m.Fixes(r.now, c.queue)...)
}

// isTarget reports whether the worker runs its claim on a relation.
func (c *comparison) isTarget(rel *Relation) bool {
	return slices.ContainsFunc(c.is.Targets, func(t Target) bool { return t.Jobs == rel.Name })
}

func (f *Function) object() string {
	return cmp.Or(humanize.If(f.Procedure, "PROCEDURE "), "FUNCTION ") + f.Signature
}

// remedy is empty unless grants and policies can make up for all the losses on the relation.
func (c *comparison) remedy(losses []loss, rel *Relation, r readings) cause.Remedy {
	m := cause.Remedy{Role: r.now.Acting, Settings: r.settings}
	if rel != nil {
		m.Role, m.Table = r.now.Role(rel.live.Actor), rel.live
	}
	byPolicy := []event.Code{event.NoPolicy, event.PolicyFilter, event.RestrictivePolicy, event.CheckFailed}
	for _, l := range losses {
		switch {
		case l.is != rel:
		case rel != nil && l.was.As != rel.As:
			return cause.Remedy{} // the new owner of a view or function never had those rows
		case l.grant != "":
			m.Grants = append(m.Grants, l.grant)
		case rel == nil || rel.View != nil || !slices.Contains(byPolicy, l.code) || !c.addPolicies(&m, l):
			return cause.Remedy{}
		}
	}
	return m
}

// addPolicies adds to a remedy what restores the rows of one command. It reports false if no policy can.
func (c *comparison) addPolicies(m *cause.Remedy, l loss) bool {
	if c.is.recurses(l.is, []event.Command{l.command}, nil) {
		return false
	}
	earlier := l.was.policies(l.command)
	hadAll := conditionSQL(l.was, l.command, false) == "true" && conditionSQL(l.was, l.command, true) == "true"
	for _, p := range earlier {
		if !hadAll && (!c.stillMeans(p.Using, l) || !c.stillMeans(p.Check, l)) {
			return false
		}
	}
	for _, p := range l.is.policies(l.command) {
		unchanged := func(was *Policy) bool {
			return was.Restrictive && spelledAs(was.Using, p.Using) == p.Using.String() && spelledAs(was.Check, p.Check) == p.Check.String()
		}
		if !p.Restrictive || slices.ContainsFunc(earlier, unchanged) || slices.ContainsFunc(m.Restrictive, func(other rules.Policy) bool { return other.Name == p.Name }) {
			continue
		}
		if p.Using == nil || strings.Contains(p.Using.SQL+p.Check.String(), stamped) {
			return false
		}
		m.Restrictive = append(m.Restrictive, m.Table.Policies[slices.Index(l.is.Policies, p)])
	}
	if len(m.Restrictive) > 0 && !c.noMoreThanBefore(l, m.Restrictive) {
		return false
	}

	permissive := l.is.without(isRestrictive)
	policy, needed := rules.Policy{Command: string(l.command)}, false
	for _, newRow := range rowsMet(l.command) {
		needed = needed || !c.implies(c.was.condition(l.was, l.command, newRow), c.is.condition(permissive, l.command, newRow))
		if newRow {
			policy.Check = conditionSQL(l.was, l.command, true)
		} else {
			policy.Using = conditionSQL(l.was, l.command, false)
		}
	}
	if needed && !slices.ContainsFunc(m.Policies, func(p rules.Policy) bool { return p.Command == policy.Command }) {
		m.Policies = append(m.Policies, policy)
	}
	return true
}

// rowsMet says whether a command meets a row that exists (false), a new one (true), or both.
func rowsMet(command event.Command) []bool {
	switch command {
	case rules.Insert:
		return []bool{true}
	case event.Update:
		return []bool{false, true}
	default:
		return []bool{false}
	}
}

// noMoreThanBefore reports whether the worker, if it is excepted from some policies, gets no row that it did not have.
func (c *comparison) noMoreThanBefore(l loss, excepted []rules.Policy) bool {
	rest := l.is.without(func(p *Policy) bool {
		return slices.ContainsFunc(excepted, func(other rules.Policy) bool { return other.Name == p.Name })
	})
	for _, command := range allCommands {
		for _, newRow := range rowsMet(command) {
			affected := len(rest.policies(command)) < len(l.is.policies(command)) && len(l.is.Privileges[command]) > 0
			if affected && !c.implies(c.is.condition(rest, command, newRow), c.was.condition(l.was, command, newRow)) {
				return false
			}
		}
	}
	return true
}

func isRestrictive(p *Policy) bool { return p.Restrictive }

// without returns a copy of the relation that lacks some policies.
func (r *Relation) without(unwanted func(*Policy) bool) *Relation {
	rest := *r
	rest.Policies = slices.DeleteFunc(slices.Clone(r.Policies), unwanted)
	return &rest
}

// stillMeans reports whether an earlier policy's text, which may be nil, would pass the same rows today.
func (c *comparison) stillMeans(text *Text, l loss) bool {
	if text == nil {
		return true
	}
	gone := text.seq().Any(func(s expr.Seq, i int) bool {
		return s[i].IsName() && l.was.columnTypes()[s[i].Text] != "" && l.was.columnTypes()[s[i].Text] != l.is.columnTypes()[s[i].Text]
	})
	return !gone && c.same(text.seq(), c.was.scope(l.was, l.was.User, text), c.is.scope(l.is, l.is.User, text), false)
}
