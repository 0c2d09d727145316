package cause

import (
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// recursion returns the cause when a table's policies lead back to that table. PostgreSQL
// expands every policy before it evaluates any, so no added policy or exception helps.
func (s situation) recursion() *event.Cause {
	c := culprit{code: event.PolicyError, relation: s.Base(), command: s.fault.Command}
	for _, rel := range s.Used(rules.OnPath, rules.InPending, rules.InPolicy) {
		if !rel.Bound || !strings.Contains(s.fault.Err.Error(), `"`+strings.Trim(rel.Bare, `"`)+`"`) {
			continue
		}
		looping := slices.DeleteFunc(slices.Clone(rel.Policies), func(p rules.Policy) bool {
			return !p.ForActor || !rules.Mentions(s.Inputs([]rules.Policy{p}, nil).Text, rel.Name)
		})
		if len(looping) > 0 {
			c.relation, c.policies = rel, looping
			break
		}
	}
	cause, _, _ := s.describeFilter(c)
	cause.Summary = s.headline(c) + humanize.If(s.uncounted, "; the watcher meets it too, so the jobs cannot be counted") + "."

	// Here even a new permissive policy takes something away.
	s.recent = slices.Clone(s.recent)
	for i, change := range s.recent {
		s.recent[i].Narrows = change.Narrows || change.Kind == event.KindPolicy
	}
	cause.Fixes = s.undo(func(change Change) bool {
		addsSubquery := change.Kind == event.KindPolicy && strings.Contains(change.After, "( SELECT")
		return addsSubquery || change.Kind == event.KindRowSecurity || change.Kind == event.KindView ||
			changesWhoTheWorkerIs(change) || change.attribute() == "BYPASSRLS"
	})
	cause.Fixes = append(cause.Fixes, event.Fix{Summary: fmt.Sprintf("Rewrite the policies of %s so that they do not lead back to it, "+
		"for example by moving the subquery into a SECURITY DEFINER function of the table's owner. Adding a policy does not help.", c.relation.Name)})
	return cause
}
