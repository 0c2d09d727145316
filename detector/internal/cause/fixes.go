package cause

import (
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// filterFixes lists the ways to get past a culprit, narrowest first.
func (s situation) filterFixes(c culprit, inputs rules.Inputs, unset []string) []event.Fix {
	if c.code == event.SessionDiffers {
		return []event.Fix{{Summary: "Write `pending` so that it does not depend on the time zone, the role or a setting."}}
	}
	var fixes []event.Fix
	if len(unset) > 0 {
		fixes = append(fixes, event.Fix{Summary: fmt.Sprintf(
			"Have the worker set %s (SET LOCAL before its poll, or ALTER ROLE %s SET); if it already does, say so in worker.settings.",
			humanize.List(unset), s.Login.Name)})
	}
	fixes = append(fixes, s.restore(event.KindPolicy, event.KindRowSecurity, event.KindFunction, event.KindView,
		event.KindOwner, event.KindMembership, event.KindRoleAttribute, event.KindRoleSetting)...)
	if len(inputs.Tables) > 0 {
		fixes = append(fixes, event.Fix{Summary: fmt.Sprintf(
			"Check that %s still holds the rows that let the worker through, and that it can read them.", inputs.Tables[0].Name)})
	}
	if c.code == event.ViewFilter || c.code == event.PolicyError && len(c.policies) == 0 {
		return append(fixes, event.Fix{Summary: "Give the worker a view of its own without that filter, and name it in `reads`."})
	}

	actor := s.Role(c.relation.Actor)
	if actor.OID != s.Acting.OID {
		fixes = append(fixes, s.asInvoker()...)
	}
	if s.sharedWithEndUsers(actor) {
		return append(fixes, ownRole(s.Acting))
	}
	fixes = append(fixes, s.policyFix(c, actor))
	if other, found := s.blameElsewhere(); found && other.code == event.ViewFilter {
		fixes = append(fixes, event.Fix{Summary: "If jobs stay hidden, look at the filter of " + named("view", "views", viewNames(other.views)) + " too."})
	}
	bypass := event.Fix{
		Summary: fmt.Sprintf("As a last resort, exempt %s from row-level security; that holds for every table it can reach, in every database.", actor.Name),
		SQL:     fmt.Sprintf("ALTER ROLE %s BYPASSRLS;", actor.Name),
	}
	if !slices.ContainsFunc(fixes, func(fix event.Fix) bool { return fix.SQL == bypass.SQL }) {
		fixes = append(fixes, bypass)
	}
	return fixes
}

// sharedWithEndUsers reports whether more rights for a role would be more for
// end users too, directly or through a view that it owns.
func (s situation) sharedWithEndUsers(actor rules.Role) bool {
	public := slices.ContainsFunc(s.Views(), func(view *rules.Relation) bool { return view.Public })
	return actor.EndUsers || actor.Lends || actor.OID != s.Acting.OID && (s.Acting.EndUsers || public)
}

func ownRole(worker rules.Role) event.Fix {
	if worker.EndUsers {
		return event.Fix{Summary: fmt.Sprintf(
			"Run the worker under a role of its own, or with the service key: end users share %s, so it must not be given more.", worker.Name)}
	}
	return event.Fix{Summary: "Give the worker a role, or a view with an owner, of its own: end users read a view with the present one's rights, so it must not be given more."}
}

// asInvoker has a view judged by the worker's own policies, where those pass it.
func (s situation) asInvoker() []event.Fix {
	direct := s.Used(rules.Directly)
	if s.ServerVersion < 150000 || len(s.Views()) != 1 || len(direct) == 0 || s.Named().Public {
		return nil
	}
	for _, command := range s.queue.Claim {
		if !direct[0].PolicySet(command).Open() || !direct[0].Privileges[command].Whole {
			return nil
		}
	}
	return []event.Fix{{
		Summary: fmt.Sprintf("Have %s apply each reader's own privileges and policies, which let %s through.", s.Named().Name, s.Acting.Name),
		SQL:     fmt.Sprintf("ALTER VIEW %s SET (security_invoker = true);", s.Named().Name),
	}}
}

const anyCommand event.Command = "all"

var policyFor = map[event.Command]string{
	event.Select: "worker_reads_all", event.Update: "worker_updates_all", event.Delete: "worker_deletes_all", anyCommand: "worker_uses_all",
}

func allowAll(rel *rules.Relation, command event.Command, role rules.Role) string {
	return fmt.Sprintf("CREATE POLICY %s ON %s FOR %s TO %s USING (true);",
		rel.FreePolicyName(policyFor[command]), rel.Name, strings.ToUpper(string(command)), role.Name)
}

// openUp lets a role use a table beside the job table. A queue library writes
// to its own, which shows in the worker's privileges.
func openUp(rel *rules.Relation, role rules.Role) string {
	if rel.Privileges[event.Update].Any() {
		return allowAll(rel, anyCommand, role)
	}
	return allowAll(rel, event.Select, role)
}

// policyFix lets one role past the culprit, and past the rest of its claim.
func (s situation) policyFix(c culprit, actor rules.Role) event.Fix {
	rel := c.relation
	commands := []event.Command{event.Select}
	if rel.OID == s.Base().OID {
		commands = s.queue.Claim
	}
	var statements, excepted []string
	for _, policy := range slices.Concat(c.policies, c.alsoRejecting) {
		if policy.Restrictive && !slices.Contains(excepted, policy.Name) {
			// Under a view current_user is still the reader. CASE, unlike OR, is sure to skip an error.
			excepted = append(excepted, policy.Name)
			statements = append(statements, fmt.Sprintf("ALTER POLICY %s ON %s USING (CASE WHEN current_user = %s THEN true ELSE %s END);",
				policy.Name, rel.Name, pg.Literal(s.Acting.Raw), policy.Using))
		}
	}
	var opened []string
	for _, command := range commands {
		switch gate := rel.PolicySet(command); {
		case gate.Admits() || c.code == event.RestrictivePolicy && len(gate.Permissive) > 0 && !slices.Contains(c.alsoClosed, command):
		case rel.Use == rules.InPending:
			statements = append(statements, openUp(rel, actor))
		default:
			opened, statements = append(opened, strings.ToUpper(string(command))), append(statements, allowAll(rel, command, actor))
		}
	}
	var others []string
	for _, other := range s.Used(rules.InPending) {
		if other != rel && !other.PolicySet(event.Select).Admits() {
			others, statements = append(others, other.Name), append(statements, openUp(other, s.Acting))
		}
	}
	for _, grant := range s.missingGrants() {
		statements = append(statements, grant.sql)
	}

	summary := fmt.Sprintf("Give %s its own policy for %s on %s", actor.Name, humanize.List(opened), rel.Name)
	if rel.Use == rules.InPending {
		summary = fmt.Sprintf("Give %s its own policy on %s", actor.Name, rel.Name)
	}
	if except := named("policy", "policies", excepted); len(excepted) > 0 && len(opened) > 0 {
		summary += " and except it from " + except
	} else if len(excepted) > 0 {
		summary = fmt.Sprintf("Except %s from %s", s.Acting.Name, except)
	}
	if len(others) > 0 {
		summary += " (and one on " + humanize.List(others) + ", which its query also reads)"
	}
	return event.Fix{Summary: summary + ", provided that no end user's request runs as that role.", SQL: strings.Join(statements, "\n")}
}

// restore undoes the recent changes of the given kinds that took something from the worker.
func (s situation) restore(kinds ...event.Kind) []event.Fix {
	var undo, objects []string
	complete := true
	for i, change := range slices.Backward(s.recent) {
		// One thing may have changed several times. What counts is where it ended up.
		same := pick(s.recent, func(j int) bool { return s.recent[j].Kind == change.Kind && s.recent[j].Object == change.Object })
		narrowed := slices.ContainsFunc(s.recent[:i+1], func(c Change) bool { return c.Narrows && slices.Contains(same, c) })
		backAgain := len(same) > 1 && same[0].Before == same[len(same)-1].After
		switch {
		case !narrowed || backAgain || !slices.Contains(kinds, change.Kind):
			continue
		case change.Kind == event.KindRowSecurity && change.Undo == "":
			return nil // turning it off again would open the table to everyone
		case change.Kind == event.KindRoleAttribute && !change.Narrows:
			continue
		}
		complete = complete && change.Undo != ""
		undo = append(undo, change.Undo)
		objects = append(objects, lowerFirst(change.Summary))
	}
	switch {
	case len(undo) == 0:
		return nil
	case !complete:
		return []event.Fix{{Summary: "Ask whether this was meant to reach the worker: " + humanize.List(objects) +
			". The change event has what it was before, but putting that back can affect other roles."}}
	default:
		return []event.Fix{{Summary: "Undo the change: " + humanize.List(objects) + ".", SQL: strings.Join(undo, "\n")}}
	}
}

func lowerFirst(sentence string) string { return strings.ToLower(sentence[:1]) + sentence[1:] }
