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
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// Severity ranks a finding.
type Severity string

// The severities, worst first.
const (
	Critical Severity = "critical" // the worker is locked out, whatever the jobs hold
	Warning  Severity = "warning"  // some or all jobs may be hidden as things stand
	Info     Severity = "info"     // one ordinary change would lock it out
)

// Report is the audit of one queue.
type Report struct {
	Queue      string          `json:"queue"`
	Table      string          `json:"table"`
	Role       string          `json:"role"`
	RLSApplies bool            `json:"rls_applies"`
	Reason     string          `json:"reason"`
	Commands   []CommandReport `json:"commands"`
	Findings   []Finding       `json:"findings"`
}

// CommandReport is what one command of the claim meets.
type CommandReport struct {
	Command    event.Command  `json:"command"`
	Privileged bool           `json:"privileged"`
	Passes     string         `json:"passes"` // "all", "some" or "none" of the possible rows
	Policies   []event.Policy `json:"policies"`
}

// Finding is one thing that locks the worker out, or could.
type Finding struct {
	Severity Severity `json:"severity"`
	event.Cause
}

// LockedOut reports whether the worker is certain to get no job.
func (r *Report) LockedOut() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity == Critical })
}

// Audit examines a queue's rules. It reads no job.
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

	a := auditor{situation: situation{Rules: result.Rules, queue: queue, unset: result.Unset}}
	a.report = &Report{Queue: queue.Name, Table: a.Table.Name, Role: a.Acting.Raw, Commands: []CommandReport{}, Findings: []Finding{}}
	a.hopeless = func(policy rules.Policy) bool { return !cannotImitate && p.AlwaysFalse(ctx, policy) }
	if result.Fault == nil && cannotImitate {
		result.Fault = a.faultInCatalog()
	}
	// The policies come below, where each command gets a finding of its own.
	if result.Fault != nil && result.Fault.Kind != probe.Filtered {
		a.find(Critical, Explain(ctx, p, queue, result, nil))
	}
	if cannotImitate {
		failure.Cause.Summary = "Only the catalog was read: " + lowerFirst(failure.Cause.Summary)
		a.find(Info, &failure.Cause)
	}
	if a.Base() == nil {
		a.report.Reason = "The worker's query does not reach the table."
		return a.report, nil
	}
	a.report.RLSApplies, a.report.Reason = a.Base().Bound, a.reason()
	a.auditCommands()
	a.auditSurroundings()
	order := []Severity{Critical, Warning, Info}
	slices.SortStableFunc(a.report.Findings, func(x, y Finding) int { return slices.Index(order, x.Severity) - slices.Index(order, y.Severity) })
	return a.report, nil
}

type auditor struct {
	situation
	report   *Report
	hopeless func(rules.Policy) bool
}

func (a *auditor) find(severity Severity, cause *event.Cause) {
	a.report.Findings = append(a.report.Findings, Finding{severity, *cause})
}

func (a *auditor) faultInCatalog() *probe.Fault {
	if a.Login.Barred() {
		return &probe.Fault{Kind: probe.Refused}
	}
	if missing := a.missingGrants(); len(missing) > 0 {
		return &probe.Fault{Kind: probe.Denied, Command: missing[0].command}
	}
	return nil
}

func (a *auditor) reason() string {
	base := a.Base()
	actor, who := a.Role(base.Actor), a.who(culprit{relation: base})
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
	base, missing := a.Base(), a.missingGrants()
	var reported []string
	for _, command := range a.queue.Claim {
		a.fault = probe.Fault{Command: command}
		gate := base.PolicySet(command)
		entry := CommandReport{Command: command, Passes: "some", Policies: append([]event.Policy{}, published(gate.Policies())...)}
		entry.Privileged = !slices.ContainsFunc(missing, func(g grant) bool { return g.command == command })

		c, severity := byRulesAlone(base, command), Warning
		blocking := pick(gate.Restrictive, func(i int) bool { return a.hopeless(gate.Restrictive[i]) })
		mayAdmit := func(p rules.Policy) bool { return !a.hopeless(p) }
		switch {
		case gate.Open():
			entry.Passes = "all"
		case gate.Shut() || !gate.Admits() && !slices.ContainsFunc(gate.Permissive, mayAdmit):
			entry.Passes, severity = "none", Critical
		case len(blocking) > 0:
			entry.Passes, severity = "none", Critical
			c.code, c.policies = event.RestrictivePolicy, blocking
		}
		if command != event.Select && a.Named().Rewritten {
			severity = Warning // the view's trigger may not meet these policies at all
		}
		a.report.Commands = append(a.report.Commands, entry)

		culprits := []culprit{c}
		if restrictive := pick(gate.Restrictive, func(i int) bool { return !gate.Restrictive[i].PassesAll() }); severity == Warning && c.code == event.PolicyFilter && len(restrictive) > 0 {
			culprits = append(culprits, culprit{code: event.RestrictivePolicy, relation: base, command: command, policies: restrictive})
		}
		for _, c := range culprits {
			// A policy for all commands is reported under the first.
			if same := fmt.Sprint(c.code, policyNames(c.policies)); !gate.Open() && !slices.Contains(reported, same) {
				reported = append(reported, same)
				a.findFilter(severity, c)
			}
		}
	}
}

// mayInstead turns the headline of a fault into that of a risk.
var mayInstead = strings.NewReplacer(" hides jobs from ", " can hide jobs from ", " hide jobs from ", " can hide jobs from ",
	" keeps ", " can keep ", " keep ", " can keep ")

func (a *auditor) findFilter(severity Severity, c culprit) {
	cause := a.filtered(c)
	if severity != Critical {
		cause.Summary = mayInstead.Replace(cause.Summary)
	}
	a.find(severity, cause)
}

// auditSurroundings covers views and other tables, and the one change that
// would end the worker's exemption.
func (a *auditor) auditSurroundings() {
	a.fault = probe.Fault{Command: event.Select}
	if other, found := a.blameElsewhere(); found {
		a.findFilter(Warning, other)
	}
	if a.Base().Bound {
		return
	}

	bound := *a.Base()
	bound.Bound = true
	var exposed []string
	first := event.Select
	for _, command := range slices.Backward(a.queue.Claim) {
		if !bound.PolicySet(command).Open() {
			exposed, first = slices.Insert(exposed, 0, strings.ToUpper(string(command))), command
		}
	}
	actor := a.Role(bound.Actor)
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
	cause := &event.Cause{Code: c.code, Command: first, Policies: published(c.policies),
		Summary: fmt.Sprintf("No policy passes every job to %s for %s, which starts to matter %s.", actor.Name, humanize.List(exposed), change)}
	cause.Fixes = []event.Fix{ownRole(a.Acting)}
	if !a.sharedWithEndUsers(actor) {
		cause.Fixes = []event.Fix{a.policyFix(c, actor)}
	}
	a.find(Info, cause)
}
