package cause

import (
	"fmt"
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// writeFix lets the worker finish the jobs that it can already claim. Its conditions are the
// claim's, less what the writes change, so it reaches no other tenant's rows.
func (s situation) writeFix() event.Fix {
	base := s.Base()
	actor, scope := s.Role(base.Actor), s.tenantScope()
	if !s.mayGiveMore(actor) {
		return s.separateRole()
	}
	readsScope := func(policies []rules.Policy) bool { return s.readsAny(policies, scope) }
	unscoped := false
	loosen := func(policies ...rules.Policy) string {
		condition := probe.WhateverIsWritten(s.Rules, s.queue, policies)
		unscoped = unscoped || condition == "true" && readsScope(policies)
		return condition
	}
	claimed := func(command event.Command) string {
		if command != event.Select && slices.Contains(s.queue.Claim, event.Update) && !base.PolicySet(event.Update).Admits() {
			command = event.Update
		} else {
			command = event.Select
		}
		if base.PolicySet(command).Admits() {
			return "true"
		}
		return loosen(base.PolicySet(command).Permissive...)
	}

	var statements, quoted []string
	var excepted []rules.Policy
	add := func(statement string, quotes ...string) {
		if !slices.Contains(statements, statement) {
			statements, quoted = append(statements, statement), append(quoted, quotes...)
		}
	}
	faults := append([]probe.Fault{s.fault}, s.fault.Further...)
	updateFails := func(newRow bool) bool {
		return slices.ContainsFunc(faults, func(f probe.Fault) bool { return f.Command == event.Update && f.NewRow == newRow && !isRestrictive(f) })
	}
	for _, fault := range faults {
		if isRestrictive(fault) {
			policy, condition := s.asWritten(fault.Policies[0]), "true"
			if policy.Using != "" && policy.Command != string(event.Delete) {
				condition = loosen(policy)
			}
			unscoped = unscoped || condition == "true" && readsScope(fault.Policies)
			if !slices.Contains(policyNames(excepted), policy.Name) {
				excepted = append(excepted, policy)
			}
			except := func(clause, text string) string {
				return humanize.If(text != "", fmt.Sprintf(" %s (%s)", clause, rules.Alternative(text, s.Claimer, condition)))
			}
			add(fmt.Sprintf("ALTER POLICY %s ON %s%s%s;", policy.Name, base.Name, except("USING", policy.Using), except("WITH CHECK", policy.Check)), policy.Using, policy.Check)
			continue
		}
		condition := claimed(fault.Command)
		unscoped = unscoped || condition == "true" && readsScope(fault.Policies)
		clauses := "USING (" + condition + ")"
		switch {
		case fault.Command != event.Update:
		case !updateFails(false):
			clauses = "WITH CHECK (" + condition + ")"
		case !updateFails(true):
			clauses += " WITH CHECK (false)" // so that only the existing policies admit new rows
		}
		add(fmt.Sprintf("CREATE POLICY %s ON %s FOR %s TO %s %s;",
			base.FreePolicyName("worker_"+policyVerbs[fault.Command]+"_claimed"), base.Name, keyword(fault.Command), actor.Name, clauses), condition)
	}
	if unscoped {
		return s.scopedAdvice(culprit{relation: base}, scope)
	}
	statements = append(s.restated(base, excepted), statements...)
	return s.fixQuoting(fmt.Sprintf("Let %s finish the jobs that it can claim, provided that no end user's request runs as that role.", actor.Name), statements, quoted)
}
