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
		found[i] = c.finding(subject, group, r, c.fixes(losses, group[0].is, r))
	}
	return found
}

func (c *comparison) finding(subject string, group []loss, r readings, fixes []event.Fix) finding.Finding {
	l := group[0]
	f := finding.Finding{Severity: finding.Critical, Subject: subject, Before: l.before, After: l.after,
		Cause: event.Cause{Code: l.code, Stage: l.stage, Command: l.command, Fixes: fixes}}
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
	for _, n := range r.notes() {
		if !slices.Contains(changed, n.text) {
			changed, f.Objects = append(changed, n.text), append(f.Objects, n.object)
		}
	}
	for i, object := range f.Objects {
		if object.Kind == event.KindGrant {
			for _, group := range c.was.groups(object.Role) {
				f.Objects[i].Groups = append(f.Objects[i].Groups, rawName(group.Name))
			}
		}
	}
	table := c.is.Config["table"].String()
	if rel := cmp.Or(l.is, l.was); rel != nil {
		table = rel.Name
		if l.is != nil && l.code != event.PrivilegeMissing {
			f.Policies = published(l.is, l.command, l.code == event.CheckFailed)
		}
		// A policy that rejects rows says more about where to look than the ENABLE that came with it.
		slices.SortStableFunc(f.Objects, func(a, b finding.Object) int { return blame(b, l, f.Policies) - blame(a, l, f.Policies) })
		f.Objects = append(f.Objects, objectOf(rel))
	}
	f.Summary = c.is.Worker.Role + " " + headline(l, humanize.List(commands), table) + humanize.If(len(changed) > 0, ": "+humanize.ListFirst(3, changed)) + "."
	return f
}

func objectOf(rel *Relation) finding.Object {
	if rel.View != nil {
		return cause.ObjectOf(event.KindView, rel.Name)
	}
	return cause.ObjectOf(event.KindRowSecurity, rel.Name)
}

// blame is 1 for an object that is likely to be the cause of a loss, and otherwise 0.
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
		return "may have lost rows of " + table + humanize.If(commands != "", " for "+commands)
	}
}

func published(rel *Relation, command event.Command, newRow bool) []event.Policy {
	var list []event.Policy
	for _, p := range rel.policies(command) {
		list = append(list, event.Policy{Name: rawName(p.Name), Using: p.Using.String(), Restrictive: p.Restrictive,
			Check: humanize.If(newRow || p.Using == nil, p.Check.String())})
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
		return joined(deciding, len(deciding)-len(slices.DeleteFunc(slices.Clone(set.Restrictive), rules.Policy.PassesAll)))
	}
}

// joined joins the conditions of some policies, of which the first few are permissive.
func joined(policies []rules.Policy, permissive int) string {
	var parts []string
	for _, policy := range policies {
		parts = append(parts, policy.Using)
	}
	if permissive > 1 {
		parts = append([]string{"(" + strings.Join(parts[:permissive], " OR ") + ")"}, parts[permissive:]...)
	}
	return strings.Join(parts, " AND ") // the server prints each with parentheses around any operator
}
