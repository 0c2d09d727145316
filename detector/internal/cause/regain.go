package cause

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/mask"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/finding"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// This file has the changes and fixes of the audits that compare with an earlier one or cover a whole role.

// Stamp stands for a secret in an audit that is kept. It is the same on every server.
func Stamp(secret string) string { return slowHash("audit", []string{secret}) }

// Narrowings lists the changes between two readings that may have taken something from the worker.
// Unlike [FactsOf] it covers all of their relations, functions and roles, and the given settings.
func Narrowings(before, after *rules.Rules, commands []event.Command, settings []string) []Change {
	facts := func(r *rules.Rules) Facts {
		l := factLister{rules: r, queue: config.Queue{Claim: commands}}
		for i := range r.Relations {
			l.addRelation(&r.Relations[i])
		}
		for _, function := range r.Functions {
			l.addFunction(function)
		}
		for _, role := range r.Roles {
			l.addAttributes(role)
			l.addGroups(role)
		}
		for _, name := range settings {
			l.addDefault(name)
		}
		return l.facts
	}
	changes := slices.DeleteFunc(Compare(facts(before), facts(after), time.Time{}), func(c Change) bool { return !c.Narrows })
	for i, change := range changes {
		changes[i].Note = cmp.Or(change.Note, humanize.If(change.Undo == "", "No SQL is given, because that can affect other roles."))
	}
	return changes
}

// Undo returns a fix that reverses some changes, if there is one. Privileges are left to a [Remedy].
func Undo(changes []Change) []event.Fix {
	return situation{recent: changes}.undo(func(c Change) bool { return c.Kind != event.KindGrant })
}

// Remedy is what a role lacks.
type Remedy struct {
	Role rules.Role
	// Grants are privileges as GRANT names them, such as "SELECT ON public.jobs".
	Grants []string

	Table *rules.Relation
	// Policies are those to add to Table, with only Command, Using and Check set.
	Policies []rules.Policy
	// Restrictive are the policies of Table that the role was not subject to before.
	Restrictive []rules.Policy
	// Settings are those that the table's policies read.
	Settings []string
}

// Fixes returns a fix that gives what the remedy lists, if no other role would gain by it.
func (m Remedy) Fixes(r *rules.Rules, queue config.Queue) []event.Fix {
	s := situation{Rules: r, queue: queue}
	if len(m.Grants)+len(m.Policies)+len(m.Restrictive) == 0 {
		return nil
	}
	if !s.mayGiveMore(m.Role) {
		return []event.Fix{s.separateRole()}
	}
	scope := s.tenantScope()
	for _, name := range m.Settings {
		if _, set := r.Login.Defaults[name]; set && strings.Contains(name, ".") && !slices.Contains(scope, name) {
			scope = append(scope, name)
		}
	}
	unbounded := func(p rules.Policy) bool { return cmp.Or(p.Using, p.Check) == "true" }
	if len(scope) > 0 && (len(m.Restrictive) > 0 || slices.ContainsFunc(m.Policies, unbounded)) {
		return []event.Fix{{Summary: fmt.Sprintf("Make the policies of %s pass the rows that go with the worker's %s. "+
			"No SQL is given, because a policy for all rows would let it reach other tenants' rows.", m.Table.Name, named("setting", "settings", scope))}}
	}

	var steps, commands []string
	statements, quoted := s.exceptions(m.Table, m.Restrictive)
	for _, p := range m.Policies {
		command := event.Command(p.Command)
		name := m.Table.FreePolicyName("worker_" + policyVerbs[command] + cmp.Or(humanize.If(unbounded(p), "_all"), "_own"))
		statements = append(statements, fmt.Sprintf("CREATE POLICY %s ON %s FOR %s TO %s%s%s;", name, m.Table.Name, keyword(command), m.Role.Name,
			humanize.If(p.Using != "", " USING ("+p.Using+")"), humanize.If(p.Check != "" && p.Check != p.Using, " WITH CHECK ("+p.Check+")")))
		commands, quoted = append(commands, keyword(command)), append(quoted, p.Using, p.Check)
	}
	if len(commands) > 0 {
		steps = append(steps, "give "+m.Role.Name+" its own policy for "+humanize.List(commands)+" on "+m.Table.Name)
	}
	if len(m.Restrictive) > 0 {
		steps = append(steps, "except "+s.Acting.Name+" from "+named("policy", "policies", policyNames(m.Restrictive)))
	}
	for _, what := range m.Grants {
		statements = append(statements, newGrant(m.Role, "", what).sql)
	}
	if len(m.Grants) > 0 {
		steps = append(steps, "grant "+m.Role.Name+" what it has lost")
	}
	summary := strings.Join(steps, ", and ")
	fix := event.Fix{Summary: strings.ToUpper(summary[:1]) + summary[1:] + ", provided that no end user's request runs as that role.", SQL: script(statements)}
	if slices.ContainsFunc(quoted, func(sql string) bool { return strings.Contains(sql, strings.TrimSuffix(mask.Placeholder, "]")) }) {
		fix = event.Fix{Summary: sentences(fix.Summary, "The condition holds a masked value, so take it from your migrations.")}
	}
	return []event.Fix{fix}
}

// ObjectOf takes apart the object of a difference.
func ObjectOf(kind event.Kind, object string) finding.Object {
	var names []string
	for _, t := range sqltoken.Code(object) {
		if t.Is("(") {
			break
		}
		if t.IsName() {
			names = append(names, t.Value)
		}
	}
	last := func(n int) string {
		if n > len(names) {
			return ""
		}
		return names[len(names)-n]
	}
	o := finding.Object{Kind: kind, Schema: last(2), Name: last(1)}
	switch kind {
	case event.KindPolicy:
		o.Name, o.Table = last(len(names)), last(1)
	case event.KindGrant:
		o.Role, o.Schema = last(len(names)), humanize.If(!strings.Contains(object, " on database "), o.Schema)
	case event.KindMembership:
		o.Role, o.Schema = last(len(names)), ""
	case event.KindRoleSetting:
		o.Name, _, _ = strings.Cut(object, " for ")
		o.Role, o.Schema = last(1), ""
	case event.KindOwner:
		o.Schema = humanize.If(!strings.HasPrefix(object, schemaPrefix), o.Schema)
	default:
	}
	return o
}
