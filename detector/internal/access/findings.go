package access

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/finding"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// findings words some losses, with one finding for those that differ only in their command.
// was and is are the IDs from which their causes can be reached.
func (c *comparison) findings(subject string, losses []loss, was, is []string) []finding.Finding {
	if len(losses) == 0 {
		return nil
	}
	r := c.readings(was, is, losses)
	var groups [][]loss
	for _, l := range losses {
		l.before, l.after = cmp.Or(l.before, rowsOf(l.was, l)), cmp.Or(l.after, rowsOf(l.is, l))
		if l.before == l.after {
			l.after = "the same condition, but something that it reads has changed"
		}
		alike := func(group []loss) bool {
			first := group[0]
			// A policy without WITH CHECK tests new rows by its USING, and that is said once.
			sameCode := first.code == l.code || l.code == event.CheckFailed
			return sameCode && first.is == l.is && first.before == l.before && first.after == l.after
		}
		if i := slices.IndexFunc(groups, alike); i >= 0 {
			groups[i] = append(groups[i], l)
		} else {
			groups = append(groups, []loss{l})
		}
	}
	found := make([]finding.Finding, len(groups))
	for i, group := range groups {
		found[i] = c.finding(subject, group, r, remedy(losses, group[0].is, r))
	}
	return found
}

func (c *comparison) finding(subject string, group []loss, r readings, m cause.Remedy) finding.Finding {
	l := group[0]
	f := finding.Finding{Severity: finding.Critical, Subject: subject, Before: l.before, After: l.after,
		Cause: event.Cause{Code: l.code, Stage: l.stage, Command: l.command}}
	var commands, changed []string
	for _, l := range group {
		if l.command != "" && !slices.Contains(commands, keyword(l.command)) {
			commands = append(commands, keyword(l.command))
		}
	}
	for _, change := range r.changes {
		f.Differences, f.Objects = append(f.Differences, change.Difference), append(f.Objects, cause.ObjectOf(change.Kind, change.Object))
		changed = append(changed, strings.ToLower(change.Summary[:1])+change.Summary[1:])
	}
	table := subject
	if rel := cmp.Or(l.is, l.was); rel != nil {
		table = rel.Name
		f.Policies = published(cmp.Or(l.is, &Relation{}), l.command, l.code == event.CheckFailed)
		// A policy that rejects rows says more about where to look than the ENABLE that came with it.
		slices.SortStableFunc(f.Objects, func(a, b finding.Object) int { return blame(b, l, f.Policies) - blame(a, l, f.Policies) })
		f.Objects = append(f.Objects, cause.ObjectOf(event.Kind(cmp.Or(when(rel.View != nil, "view"), "row_security")), rel.Name))
	}
	f.Summary = c.is.Worker.Role + " " + headline(l, humanize.List(commands), table) + when(len(changed) > 0, ": "+humanize.ListFirst(3, changed)) + "."

	f.Fixes = m.Fixes(r.now, c.queue)
	if len(f.Fixes) == 0 {
		f.Fixes = []event.Fix{{Summary: "Undo the change, if it was not meant to reach the worker."}}
	}
	return f
}

func blame(object finding.Object, l loss, policies []event.Policy) int {
	rejects := slices.ContainsFunc(policies, func(p event.Policy) bool { return p.Name == object.Name })
	if l.code == event.PrivilegeMissing && object.Kind == event.KindGrant || l.code != event.PrivilegeMissing && object.Kind == event.KindPolicy && rejects {
		return 1
	}
	return 0
}

func headline(l loss, commands, table string) string {
	switch l.code {
	case event.LoginFailed:
		return "can no longer log in"
	case event.PrivilegeMissing:
		return "has lost " + l.before
	case event.WrongRelation:
		return "no longer reaches " + table
	case event.NoPolicy:
		return fmt.Sprintf("can no longer %s any row of %s", commands, table)
	case event.PolicyError:
		return fmt.Sprintf("may now get an error from %s on %s", commands, table)
	case event.CheckFailed:
		return fmt.Sprintf("may now have the rows that it writes by %s rejected in %s", commands, table)
	default:
		return "may have lost rows of " + table + when(commands != "", " for "+commands)
	}
}

func published(rel *Relation, command event.Command, newRow bool) []event.Policy {
	var list []event.Policy
	for _, p := range rel.policies(command) {
		list = append(list, event.Policy{Name: raw(p.Name), Using: p.Using.String(), Restrictive: p.Restrictive,
			Check: when(newRow || p.Using == nil, p.Check.String())})
	}
	return list
}

// rowsOf describes the rows that a relation passes for the command of a loss.
func rowsOf(rel *Relation, l loss) string {
	if rel == nil {
		return ""
	}
	if rel.View != nil {
		return "the rows of " + strings.Join(strings.Fields(rel.View.SQL), " ")
	}
	switch condition := conditionSQL(rel, l.command, l.code == event.CheckFailed && l.command != event.Select); condition {
	case "true":
		return "all rows"
	case "false":
		return "no rows"
	default:
		return "the rows where " + strings.Join(strings.Fields(condition), " ")
	}
}

// conditionSQL returns what a table asks of a row that exists, or else of a new one.
func conditionSQL(rel *Relation, command event.Command, newRow bool) string {
	set := rules.PolicySet{Bound: rel.Bound}
	for _, p := range rel.policies(command) {
		switch policy := (rules.Policy{Using: p.clause(newRow).String()}); {
		case policy.Using == "":
		case p.Restrictive:
			set.Restrictive = append(set.Restrictive, policy)
		default:
			set.Permissive = append(set.Permissive, policy)
		}
	}
	switch deciding := set.Deciding(); {
	case set.Shut():
		return "false"
	case len(deciding) == 0:
		return "true"
	case len(deciding) == 1:
		return deciding[0].Using
	default:
		return strings.TrimSuffix(set.Condition(), " AND true")
	}
}

// remedy lists what would give the worker back all that it lost on one relation, and nothing that it did not have.
func remedy(losses []loss, rel *Relation, r readings) cause.Remedy {
	m := cause.Remedy{Role: r.now.Acting, Changes: r.changes, Settings: r.settings}
	if rel != nil {
		m.Role, m.Table = r.now.Role(rel.live.Actor), rel.live
	}
	complete := true
	for _, l := range losses {
		switch {
		case l.is != rel:
		case l.grant != "":
			m.Grants = append(m.Grants, l.grant)
		case rel == nil || rel.View != nil || l.command == "" || l.code == event.PolicyError || l.code == event.ViewFilter || l.code == event.PrivilegeMissing:
			complete = false
		default:
			complete = addPolicies(&m, l, r) && complete
		}
	}
	if !complete {
		m.Grants, m.Policies, m.Restrictive = nil, nil, nil
	}
	return m
}

// addPolicies adds to a remedy what restores the rows of one command. It reports false if no policy can.
func addPolicies(m *cause.Remedy, l loss, r readings) bool {
	earlier := l.was.policies(l.command)
	for _, p := range l.is.policies(l.command) {
		i := slices.IndexFunc(earlier, func(other *Policy) bool { return other.Name == p.Name && other.Restrictive })
		switch live := m.Table.Policies[slices.Index(l.is.Policies, p)]; {
		case !p.Restrictive || i >= 0 && earlier[i].Using.String() == p.Using.String() && earlier[i].Check.String() == p.Check.String():
		case i >= 0 || p.Using == nil || strings.Contains(p.Using.SQL+p.Check.String(), stamped) || slices.ContainsFunc(earlier, isRestrictive) && !stillHas(l, earlier):
			return false // an exception would also lift what held before
		case !slices.ContainsFunc(m.Restrictive, func(other rules.Policy) bool { return other.Name == p.Name }):
			m.Restrictive = append(m.Restrictive, live)
		}
	}
	policy := rules.Policy{Command: string(l.command)}
	if l.command != rules.Insert {
		policy.Using = conditionSQL(l.was, l.command, false)
	}
	if l.command == rules.Insert || l.command == event.Update {
		policy.Check = conditionSQL(l.was, l.command, true)
	}
	// The earlier condition is no help where what it reads has changed too.
	indirect := slices.ContainsFunc(earlier, func(p *Policy) bool {
		return slices.ContainsFunc([]*Text{p.Using, p.Check}, func(t *Text) bool { return t != nil && !r.stillMeans(t, l) })
	})
	if indirect && cmp.Or(policy.Check, "true")+cmp.Or(policy.Using, "true") != "truetrue" {
		return false
	}
	if l.code != event.RestrictivePolicy && !slices.ContainsFunc(m.Policies, func(p rules.Policy) bool { return p.Command == policy.Command }) &&
		!samePermissive(l) {
		m.Policies = append(m.Policies, policy)
	}
	return true
}

func isRestrictive(p *Policy) bool { return p.Restrictive }

// stillHas reports whether the earlier restrictive policies are all still there.
func stillHas(l loss, earlier []*Policy) bool {
	return !slices.ContainsFunc(earlier, func(p *Policy) bool {
		return p.Restrictive && !slices.ContainsFunc(l.is.policies(l.command), func(now *Policy) bool { return now.Name == p.Name })
	})
}

// samePermissive reports whether only restrictive policies can be why a command passes fewer rows.
func samePermissive(l loss) bool {
	permissive := func(rel *Relation) string {
		only := *rel
		only.Policies = slices.DeleteFunc(rel.policies(l.command), isRestrictive)
		return conditionSQL(&only, l.command, false) + " " + conditionSQL(&only, l.command, true)
	}
	return permissive(l.was) == permissive(l.is)
}
