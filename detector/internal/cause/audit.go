package cause

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/finding"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Report is the audit of one queue, or of one table that a role was granted.
type Report struct {
	Queue      string            `json:"queue,omitempty"`
	Table      string            `json:"table"`
	Role       string            `json:"role"`
	RLSApplies bool              `json:"rls_applies"`
	Reason     string            `json:"reason"`
	Commands   []CommandReport   `json:"commands"`
	Findings   []finding.Finding `json:"findings"`
}

// CommandReport gives the privilege and the policies of one command of the claim.
type CommandReport struct {
	Command    event.Command  `json:"command"`
	Privileged bool           `json:"privileged"`
	Passes     string         `json:"passes"` // "all", "some" or "none" of the possible rows
	Policies   []event.Policy `json:"policies"`
	Reason     string         `json:"reason,omitempty"` // in the audit of a role, why not all rows pass
}

// LockedOut reports whether the worker is certain to get no job.
func (r *Report) LockedOut() bool {
	return slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return f.Severity == finding.Critical })
}

// Audit examines a queue's rules. It reads no job, and its report is masked.
func Audit(ctx context.Context, p *probe.Prober, queue config.Queue) (*Report, error) {
	result, err := p.Rehearse(ctx)
	failure, _ := errors.AsType[*probe.Error](err)
	cannotImitate := failure != nil && failure.CannotImitate
	if cannotImitate {
		result.Rules, err = p.Rules(ctx)
	}
	if err != nil {
		return nil, err
	}

	a := auditor{s: situation{Rules: result.Rules, queue: queue, unset: result.Unset}}
	a.report = &Report{Queue: queue.Name, Table: a.s.Table.Name, Role: a.s.Acting.Raw, Commands: []CommandReport{}, Findings: []finding.Finding{}}
	a.alwaysFalse = func(policy rules.Policy) bool { return p.AlwaysFalse(ctx, policy) }
	if result.Fault == nil && cannotImitate {
		result.Fault = a.faultInCatalog()
	}
	// The policies come below, where each command gets a finding of its own.
	if result.Fault != nil && result.Fault.Kind != probe.Filtered {
		a.find(finding.Critical, Explain(ctx, p, queue, result, nil))
	}
	if cannotImitate {
		failure.Cause.Summary = "The worker's claim was not tried, so this audit can miss an error that a policy raises. " + failure.Cause.Summary
		a.find(finding.Info, &failure.Cause)
	}
	if a.s.Base() == nil {
		a.report.Reason = "The worker's query does not reach the table."
		return a.report, nil
	}
	a.report.RLSApplies, a.report.Reason = a.s.Base().Bound, a.reason()
	a.auditCommands()
	if result.Fault != nil && pg.Recursive(result.Fault.Err) {
		// The warnings suggest new policies, and none cures a recursion.
		a.report.Findings = slices.DeleteFunc(a.report.Findings, func(f finding.Finding) bool { return f.Severity == finding.Warning })
	}
	a.auditJob(ctx, p, result)
	a.auditOtherRelations()
	a.auditExemption()
	if err := a.auditTriggers(ctx, p); err != nil {
		return nil, err
	}
	a.auditUnnamedFunction(ctx, p)
	finding.Sort(a.report.Findings)
	return a.report, nil
}

// auditor builds a report.
type auditor struct {
	s           situation
	report      *Report
	alwaysFalse func(rules.Policy) bool
}

func (a *auditor) find(severity finding.Severity, cause *event.Cause) {
	a.report.Findings = append(a.report.Findings, finding.Finding{Severity: severity, Cause: *cause, Subject: a.report.Queue, Objects: a.objects(cause)})
}

func (a *auditor) faultInCatalog() *probe.Fault {
	if a.s.Login.Barred() {
		return &probe.Fault{Kind: probe.Refused}
	}
	if missing := a.s.missingGrants(); len(missing) > 0 {
		return &probe.Fault{Kind: probe.Denied, Command: missing[0].command}
	}
	return nil
}

// objects lists what a migration would name to bring a cause about.
func (a *auditor) objects(cause *event.Cause) []finding.Object {
	if cause.Code == event.LoginFailed {
		return []finding.Object{{Kind: event.KindRoleAttribute, Name: a.s.Login.Raw}}
	}
	var objects []finding.Object
	for _, rel := range a.s.Used(rules.OnPath, rules.InPending) {
		for _, policy := range slices.Concat(rel.Policies, rel.CheckOnly) {
			if slices.ContainsFunc(cause.Policies, func(p event.Policy) bool { return p.Name == policy.Raw }) {
				objects = append(objects, ObjectOf(event.KindPolicy, policyObject(rel, policy)))
			}
		}
	}
	switch named := a.s.Named(); {
	case cause.Code == event.ViewFilter && named != nil:
		return append(objects, ObjectOf(event.KindView, named.Name))
	case cause.Code == event.PrivilegeMissing:
		return append(objects, ObjectOf(event.KindGrant, a.s.Acting.Name+" on "+a.s.Table.Name))
	default:
		return append(objects, ObjectOf(event.KindRowSecurity, a.s.Table.Name))
	}
}

func (a *auditor) reason() string {
	base := a.s.Base()
	return WhyBound(base, a.s.Role(base.Actor), a.s.who(culprit{relation: base}))
}

// WhyBound says why row-level security on a table does or does not apply to its actor, whom it calls who.
func WhyBound(base *rules.Relation, actor rules.Role, who string) string {
	switch {
	case !base.RowSecurity:
		return "Row-level security is off for " + base.Name + "."
	case actor.Superuser:
		return who + " is a superuser."
	case actor.BypassRLS:
		return who + " has BYPASSRLS."
	case !base.Bound:
		return fmt.Sprintf("%s owns %s, and FORCE ROW LEVEL SECURITY is off.", who, base.Name)
	case base.OwnedByActor:
		return fmt.Sprintf("%s owns %s, but FORCE ROW LEVEL SECURITY is on and it has no BYPASSRLS.", who, base.Name)
	default:
		return fmt.Sprintf("%s has no BYPASSRLS and is not the owner of %s (%s is).", who, base.Name, base.Owner)
	}
}

func (a *auditor) auditCommands() {
	base, missing := a.s.Base(), a.s.missingGrants()
	var reported []string
	for _, command := range a.s.queue.Claim {
		a.s.fault = probe.Fault{Command: command}
		set := base.PolicySet(command)
		entry := CommandReport{Command: command, Passes: "some", Policies: append([]event.Policy{}, a.s.published(append(set.Policies(), base.CheckOnlyFor(command)...))...)}
		entry.Privileged = !slices.ContainsFunc(missing, func(g grant) bool { return g.command == command })

		c, severity := byRulesAlone(base, command), finding.Warning
		blocking := pick(set.Restrictive, func(i int) bool { return a.alwaysFalse(set.Restrictive[i]) })
		mayAdmit := func(p rules.Policy) bool { return !a.alwaysFalse(p) }
		switch {
		case set.Open():
			entry.Passes = "all"
		case set.Shut() || !set.Admits() && !slices.ContainsFunc(set.Permissive, mayAdmit):
			entry.Passes, severity = "none", finding.Critical
		case len(blocking) > 0:
			entry.Passes, severity = "none", finding.Critical
			c.code, c.policies = event.RestrictivePolicy, blocking
		}
		if command != event.Select && a.s.Named().Rewritten {
			severity = finding.Warning // the view's trigger may not be subject to these policies at all
		}
		a.report.Commands = append(a.report.Commands, entry)

		culprits := []culprit{c}
		restrictive := pick(set.Restrictive, func(i int) bool { return !set.Restrictive[i].PassesAll() })
		if severity == finding.Warning && c.code == event.PolicyFilter && len(restrictive) > 0 {
			culprits = append(culprits, culprit{code: event.RestrictivePolicy, relation: base, command: command, policies: restrictive})
		}
		for _, c := range culprits {
			// A policy for all commands is reported under the first.
			same := fmt.Sprint(c.code, policyNames(c.policies))
			if !set.Open() && !slices.Contains(reported, same) {
				reported = append(reported, same)
				a.findFilter(severity, c)
			}
		}
	}
}

// mayInstead turns the headline of a fault into that of a risk.
var mayInstead = strings.NewReplacer(" hides jobs from ", " can hide jobs from ", " hide jobs from ", " can hide jobs from ",
	" keeps ", " can keep ", " keep ", " can keep ")

func (a *auditor) findFilter(severity finding.Severity, c culprit) {
	cause := a.s.filtered(c)
	if severity != finding.Critical {
		cause.Summary = mayInstead.Replace(cause.Summary)
	}
	a.find(severity, cause)
}

// auditOtherRelations covers the views and other tables that the worker's poll reads.
func (a *auditor) auditOtherRelations() {
	a.s.fault = probe.Fault{Command: event.Select}
	other, found := a.s.blameElsewhere()
	if !found {
		return
	}
	severity := finding.Warning
	if slices.Contains(a.s.queue.Library.Required, other.relation.Bare) && other.relation.PolicySet(event.Select).Shut() {
		severity = finding.Critical // every job needs a row of that table
	}
	a.findFilter(severity, other)
}

// auditExemption names the change that would lock out a worker to which row-level security does not apply.
func (a *auditor) auditExemption() {
	if a.s.Base().Bound {
		return
	}

	bound := *a.s.Base()
	bound.Bound = true
	var exposed []string
	first := event.Select
	for _, command := range slices.Backward(a.s.queue.Claim) {
		if !bound.PolicySet(command).Open() {
			exposed, first = slices.Insert(exposed, 0, keyword(command)), command
		}
	}
	actor := a.s.Role(bound.Actor)
	var change string
	switch {
	case len(exposed) == 0 || actor.Superuser:
		return
	case actor.BypassRLS:
		change = "if " + actor.Name + " loses BYPASSRLS"
		if !bound.RowSecurity {
			change += " and row-level security is turned on"
		}
	case bound.OwnedByActor:
		change = "if row-level security is forced on " + bound.Name + " or the table changes owner"
	default:
		change = "if row-level security is turned on for " + bound.Name
	}

	c := byRulesAlone(&bound, first)
	cause := &event.Cause{Code: c.code, Command: first, Policies: a.s.published(c.policies),
		Summary: fmt.Sprintf("No policy passes every job to %s for %s, which starts to matter %s.", actor.Name, humanize.List(exposed), change)}
	cause.Fixes = []event.Fix{a.s.policyFix(c)}
	a.find(finding.Info, cause)
}
