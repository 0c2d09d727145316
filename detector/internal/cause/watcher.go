package cause

import (
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
)

// WatcherFiltered completes the cause of an unknown state in which policies can hide rows
// from the watcher. It adds the recent changes and, first among the fixes, their undo.
// The rules may be nil.
func WatcherFiltered(why event.Cause, r *rules.Rules, recent []Change) *event.Cause {
	why.Changes = Published(recent)
	if r == nil {
		return &why
	}
	table := r.Filtering(rules.ForWatcher)
	if table == nil {
		return &why
	}
	s := situation{Rules: r, recent: recent}
	set := table.PolicySet(event.Select)
	deciding := set.Deciding()
	restrictive := pick(deciding, func(i int) bool { return deciding[i].Restrictive })

	fixes := s.undo(func(change Change) bool {
		blamed := slices.ContainsFunc(restrictive, func(p rules.Policy) bool { return policyObject(table, p) == change.Object })
		narrowedPermissive := !set.Admits() && strings.HasSuffix(change.Object, " on "+table.Name) && strings.Contains(change.Before, " TO PUBLIC ")
		return change.Kind == event.KindPolicy && (blamed || narrowedPermissive)
	})
	if len(restrictive) > 0 && set.Admits() {
		fixes = append(fixes, s.exceptWatcher(table, restrictive))
	}
	why.Fixes = append(fixes, why.Fixes...)
	return &why
}

// exceptWatcher lets the watcher see every row again, so that it can tell whether the worker does.
func (s situation) exceptWatcher(table *rules.Relation, policies []rules.Policy) event.Fix {
	var statements []string
	summary := fmt.Sprintf("Except the watcher %s from %s, so that blindspot can tell whether jobs are hidden from the worker.",
		s.Watcher.Name, named("policy", "policies", policyNames(policies)))
	for _, policy := range policies {
		if len(s.Mask(policy.Using).Hidden) > 0 {
			return event.Fix{Summary: sentences(summary, "The policy holds a masked value, so no SQL is given. Wrap its USING clause as "+
				rules.Exception("...", s.Watcher)+".")}
		}
		statements = append(statements, s.watcherGrants(policy)...)
		statements = append(statements, fmt.Sprintf("ALTER POLICY %s ON %s USING (%s);", policy.Name, table.Name, rules.Exception(policy.Using, s.Watcher)))
	}
	return event.Fix{Summary: summary, SQL: script(statements)}
}

// watcherGrants lets the watcher use what a policy names. PostgreSQL checks those
// privileges even if an exception means that the policy is never evaluated. Its functions
// do not run, so the watcher needs nothing that they read.
func (s situation) watcherGrants(policy rules.Policy) (statements []string) {
	inputs := s.Inputs([]rules.Policy{policy}, nil)
	for _, table := range inputs.Tables {
		if slices.Contains(policy.Reads, table.OID) {
			statements = append(statements, newGrant(s.Watcher, event.Select, selectFor(table, policy.Using)+" ON "+table.Name).sql)
		}
	}
	for _, function := range inputs.Functions {
		if slices.Contains(policy.Calls, function.OID) && function.Private {
			statements = append(statements, newGrant(s.Watcher, event.Select, "EXECUTE ON FUNCTION "+function.Signature).sql)
		}
	}
	return statements
}

// filtersWatcher reports whether a restrictive policy of a table applies to the watcher's SELECT.
func (s situation) filtersWatcher(table *rules.Relation, policy rules.Policy) bool {
	return s.Watcher.OID != s.Acting.OID && slices.ContainsFunc(s.Used(rules.ForWatcher), func(rel *rules.Relation) bool {
		return rel.OID == table.OID && slices.Contains(policyNames(rel.PolicySet(event.Select).Deciding()), policy.Name)
	})
}
