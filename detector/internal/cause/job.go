package cause

import (
	"fmt"
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// This file holds the causes that lie in a claim function or in the worker's writes.

// stage returns the part of a job that the fault stops.
func (s situation) stage() event.Stage {
	switch {
	case s.fault.Stage != "":
		return s.fault.Stage
	case s.fault.Command == event.Delete && len(s.queue.Writes) > 0:
		return event.StageWrite
	default:
		return event.StageClaim
	}
}

// culpritOfStep is the culprit of a fault that was found by evaluating policies one at a time. Such a fault lists its policies.
func (s situation) culpritOfStep() culprit {
	c := byRulesAlone(s.Base(), s.fault.Command)
	if policies := s.fault.Policies; len(policies) > 0 {
		c.code, c.policies = event.PolicyFilter, policies
		if policies[0].Restrictive {
			c.code = event.RestrictivePolicy
		}
	}
	switch {
	case s.fault.Kind == probe.Raised:
		c.code = event.PolicyError
	case s.fault.NewRow && len(s.fault.Policies) > 0:
		c.code = event.CheckFailed
	}
	for _, further := range s.fault.Further {
		if isRestrictive(further) {
			c.alsoRejecting = append(c.alsoRejecting, s.asWritten(further.Policies[0]))
		} else {
			c.alsoClosed = append(c.alsoClosed, further.Command)
		}
	}
	return c
}

func isRestrictive(fault probe.Fault) bool {
	return len(fault.Policies) > 0 && fault.Policies[0].Restrictive
}

// asWritten returns a policy of the job table as the catalog has it. In a fault, Using may hold its WITH CHECK clause instead.
func (s situation) asWritten(policy rules.Policy) rules.Policy {
	all := slices.Concat(s.Base().Policies, s.Base().CheckOnly)
	return all[slices.IndexFunc(all, func(p rules.Policy) bool { return p.Raw == policy.Raw })]
}

// writeFailed returns the cause when policies stop one of the worker's writes.
func (s situation) writeFailed() *event.Cause {
	c := s.culpritOfStep()
	cause, inputs, unset := s.describeFilter(c)
	cause.Command = s.fault.Statement()
	for i, policy := range c.policies[:len(cause.Policies)] {
		if written := s.asWritten(policy); s.fault.NewRow && s.fault.Command == event.Update && written.Check != "" {
			cause.Policies[i].Check, cause.Policies[i].Using = cause.Policies[i].Using, s.published([]rules.Policy{written})[0].Using
		}
	}
	cause.Summary = s.writeHeadline(c) + dependence(c, inputs, unset) + "."
	cause.Fixes = s.undo(func(change Change) bool { return s.explainsFilter(change, c, inputs) })
	if len(unset) > 0 {
		cause.Fixes = append(cause.Fixes, event.Fix{Summary: fmt.Sprintf(
			"If the worker sets %s before it writes, say so in worker.settings.", humanize.List(unset))})
	}
	cause.Fixes = append(cause.Fixes, s.writeFix())
	return cause
}

func (s situation) writeHeadline(c culprit) string {
	if len(c.policies) == 0 || c.code == event.PolicyError || c.checkOnly() {
		return s.headline(c)
	}
	subject, ending := policySubject(c.policies[0].Restrictive, c.policies, c.relation.Name)
	who, write := s.who(c), "its claim"
	if len(s.queue.Writes) > 0 {
		write = s.nameWrite(min(s.fault.Item, len(s.queue.Writes)-1))
	}
	switch {
	case s.fault.NewRow && s.fault.Command == event.Select:
		return fmt.Sprintf("%s hide%s from %s the row that %s leaves, so that UPDATE raises an error", subject, ending, who, write)
	case s.fault.NewRow:
		return fmt.Sprintf("%s reject%s the row that %s writes in %s, so that UPDATE raises an error", subject, ending, who, write)
	case s.fault.Command == event.Delete:
		return fmt.Sprintf("%s keep%s %s from deleting jobs after %s, so its DELETE silently removes no row", subject, ending, who, write)
	default:
		return fmt.Sprintf("%s keep%s %s from finishing jobs: %s silently changes no row", subject, ending, who, write)
	}
}

// nameWrite names a write by its place and columns, since its values may be secret.
func (s situation) nameWrite(item int) string {
	var columns []string
	for _, assignment := range s.queue.Writes[item].Assignments {
		if slices.ContainsFunc(s.Table.Columns, func(column rules.Column) bool { return column.Raw == assignment.Column }) {
			columns = append(columns, assignment.Column)
		}
	}
	return fmt.Sprintf("write %d of %d (to %s)", item+1, len(s.queue.Writes), named("column", "columns", columns))
}

// columnGrants lists what the worker lacks on the columns of its writes.
func (s situation) columnGrants() []grant {
	var missing []grant
	for _, command := range []event.Command{event.Select, event.Update} {
		if columns := s.fault.Columns[command]; len(columns) > 0 {
			missing = append(missing, newGrant(s.Claimer, command, onColumns(command, columns)+" ON "+s.Named().Name))
		}
	}
	return missing
}

// functionGrants lists what the worker lacks to call its claim function.
func (s situation) functionGrants() []grant {
	var missing []grant
	f := s.ClaimFunction
	if f != nil && !f.SchemaUsage {
		missing = append(missing, newGrant(s.Acting, "", "USAGE ON SCHEMA "+f.Schema))
	}
	if f != nil && !f.Executable {
		missing = append(missing, newGrant(s.Acting, "", "EXECUTE ON "+f.Object()))
	}
	return missing
}

// functionRefusesFiltering returns the cause when the claim function turns row_security off although policies apply to it, and otherwise nil.
func (s situation) functionRefusesFiltering() *event.Cause {
	f := s.ClaimFunction
	if f == nil || f.Settings["row_security"] == "" || s.Base() == nil || !s.Base().Bound || !s.RefusesFiltering(nil) {
		return nil
	}
	fixes := s.undo(func(c Change) bool {
		return changesWhoTheWorkerIs(c) || c.attribute() == "BYPASSRLS" || c.Kind == event.KindRowSecurity || c.Object == f.Signature
	})
	return &event.Cause{
		Code: event.PrivilegeMissing, Command: event.Select, Settings: []event.Setting{{Name: "row_security"}},
		Summary: fmt.Sprintf("%s raises an error, because it turns row_security off while the policies of %s apply to %s.", f.Signature, s.Base().Name, s.Claimer.Name),
		Fixes: append(fixes, event.Fix{Summary: fmt.Sprintf(
			"Give %s policies that pass the jobs, and run ALTER %s RESET row_security.", s.Claimer.Name, f.Object())}),
	}
}
