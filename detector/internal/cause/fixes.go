package cause

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

const (
	superuserOnly = "Only a superuser can run this."
	maskedSQL     = "The SQL holds a masked value, so it is left out; `blindspot check` on a terminal shows it."
)

// filterFixes lists the ways to get past a culprit: the undo first, then the narrowest.
func (s situation) filterFixes(c culprit, inputs rules.Inputs, unset []string) []event.Fix {
	if c.code == event.SessionDiffers {
		return []event.Fix{{Summary: "Write `pending` so that it does not depend on the time zone, the role or a setting."}}
	}
	fixes := s.undo(func(change Change) bool { return s.explainsFilter(change, c, inputs) })
	advise := func(format string, args ...any) {
		fixes = append(fixes, event.Fix{Summary: fmt.Sprintf(format, args...)})
	}
	if s.fault.OnOtherRow {
		advise("Correct or delete the row that makes the policy raise, or index the pending condition so that the poll does not read that row.")
	}
	if len(unset) > 0 {
		advise("Have the worker set %s with SET LOCAL in the transaction of its poll. If it already does, say so in worker.settings.", humanize.List(unset))
	}
	fixes = append(fixes, s.lookupFix(c, inputs)...)
	if len(inputs.Tables) > 0 {
		advise("Check that %s still holds the rows that let the worker through, and that the worker can read them.", inputs.Tables[0].Name)
	}
	if c.code == event.ViewFilter || c.code == event.PolicyError && len(c.policies) == 0 {
		advise("Give the worker a view of its own without that filter, and name it in `reads`.")
		return fixes
	}

	if len(c.unread) > 0 {
		// Opening all of the policies could give the worker more than it needs.
		advise("To learn which policy it is and get SQL for it, run `blindspot check` once with an administrator's login in `database`. "+
			"The watcher cannot tell, because it may not read %s.", named("column", "columns", c.unread))
		return fixes
	}
	if c.relation.Actor != s.Claimer.OID {
		fixes = append(fixes, s.asInvoker()...)
	}
	fixes = append(fixes, s.policyFix(c))
	if other, found := s.blameElsewhere(); found && other.code == event.ViewFilter {
		advise("If jobs stay hidden, check the filter of %s too.", named("view", "views", viewNames(other.views)))
	}
	return fixes
}

// lookupFix lets the worker read the tables that the culprit looks in, where row-level
// security has just been turned on or no policy is for the worker.
func (s situation) lookupFix(c culprit, inputs rules.Inputs) []event.Fix {
	var closed []tableAccess
	summary := "Give"
	for _, table := range inputs.Tables {
		set := table.PolicySet(event.Select)
		turnedOn := slices.ContainsFunc(s.recent, func(change Change) bool { return change.Object == table.Name && turnsRowSecurityOn(change) })
		// A SECURITY DEFINER function does not read it as the worker.
		asWorker := slices.ContainsFunc(c.policies, func(p rules.Policy) bool { return slices.Contains(p.Reads, table.OID) }) ||
			!strings.Contains(inputs.Text, securityDefiner)
		if !set.Admits() && len(set.Restrictive) == 0 && (turnedOn || set.Shut()) && asWorker && s.mayGiveMore(s.Role(table.Actor)) {
			closed = append(closed, tableAccess{table, []event.Command{event.Select}})
			summary = cmp.Or(humanize.If(turnedOn, "Undo the change for the worker alone: give"), summary)
		}
	}
	if len(closed) == 0 || len(s.tenantScope()) > 0 {
		return nil
	}
	summary += strings.TrimPrefix(s.policyFixSummary(s.Role(closed[0].table.Actor), nil, closed, false), "Give")
	return []event.Fix{{Summary: summary, SQL: script(s.newPolicies(closed, "true"))}}
}

// servesEndUsers reports whether end users may have a role's rights: directly,
// through a view that it owns, or through a role that inherits from it.
func servesEndUsers(role rules.Role) bool { return role.EndUsers || role.Lends || len(role.Heirs) > 0 }

// mayGiveMore reports whether a fix may give a role more rights, which is so when only the worker gains by it.
func (s situation) mayGiveMore(role rules.Role) bool {
	if role.OID == s.Acting.OID || role.OID == s.Login.OID {
		return !servesEndUsers(role)
	}
	workerOnly := !servesEndUsers(role) && !s.Acting.EndUsers && !role.CanLogin && !role.HasMembers
	if role.OID == s.Claimer.OID {
		return workerOnly && !s.ClaimFunction.OwnerLends
	}
	// It owns a view that the worker reads through.
	return workerOnly && !slices.ContainsFunc(s.Views(), func(view *rules.Relation) bool { return view.Public || view.Shared })
}

// separateRole is the fix when more rights for a role would reach others than the worker.
func (s situation) separateRole() event.Fix {
	switch {
	case s.Acting.EndUsers:
		return event.Fix{Summary: fmt.Sprintf(
			"Run the worker under a role of its own, or with the service key. End users share %s, so it must not be given more.", s.Acting.Name)}
	case s.AsOwner() && s.ClaimFunction.Public:
		return event.Fix{Summary: fmt.Sprintf("Let only the worker execute %s, and then give %s the rights that it lacks. "+
			"As it is, PUBLIC or end users may call it, and would gain them too.", s.ClaimFunction.Signature, s.Claimer.Name)}
	case s.AsOwner() && !s.Acting.Lends:
		return event.Fix{Summary: fmt.Sprintf("Give %s an owner of its own, without LOGIN, that has the privileges and policies for the jobs. "+
			"More rights for %s would reach others than the worker.", s.ClaimFunction.Signature, s.Claimer.Name)}
	case s.Acting.Lends:
		return event.Fix{Summary: fmt.Sprintf(
			"Run the worker under a role of its own. End users read a view that %s owns, so it must not be given more.", s.Acting.Name)}
	case len(s.Acting.Heirs) > 0:
		return event.Fix{Summary: fmt.Sprintf("Run the worker under a role of its own, or revoke %s from %s. No SQL is given, "+
			"because whatever %[1]s gains is inherited.", s.Acting.Name, named("role", "roles", s.Acting.Heirs))}
	default:
		return event.Fix{Summary: "Give the worker a view of its own, owned by a role that nobody else uses. More rights for the present owner would reach other roles too."}
	}
}

// asInvoker makes a view apply its reader's policies, if the worker's own let every job through.
func (s situation) asInvoker() []event.Fix {
	direct := s.Used(rules.Directly)
	if s.ServerVersion < 150000 || len(s.Views()) != 1 || len(direct) == 0 || s.Named().Public || s.Named().Shared {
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
