package cause

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
)

// culprit is what filters the jobs out or raises the error.
type culprit struct {
	code     event.Code
	relation *rules.Relation
	command  event.Command
	policies []rules.Policy
	views    []*rules.Relation

	// What else would keep the same jobs from the worker once that is mended:
	// restrictive policies, and commands whose permissive ones do not pass them.
	alsoRejecting []rules.Policy
	alsoClosed    []event.Command
}

// blame finds the culprit. It calls try only where the rules leave a choice.
func (s situation) blame(try func([]rules.Policy) []probe.PolicyResult) culprit {
	base := s.Base()
	gate := base.PolicySet(s.fault.Command)
	deciding := gate.Deciding()
	c := byRulesAlone(base, s.fault.Command)
	other, haveOther := s.blameElsewhere()

	if s.fault.Kind == probe.Raised {
		if len(deciding) == 0 {
			c = other
		} else if c.policies = deciding; len(deciding) > 1 {
			trials := try(deciding)
			c.policies = orElse(pick(deciding, func(i int) bool { return trials[i].Raises }), deciding)
		}
		c.code = event.PolicyError
		return c
	}

	restrictive := pick(deciding, func(i int) bool { return deciding[i].Restrictive })
	switch {
	case gate.Open():
		return other
	case gate.Shut(), !haveOther && (len(restrictive) == 0 || len(deciding) == 1):
		return c
	}

	trials := try(deciding)
	untried := func(i int) bool { return trials[i].Passes == nil }
	admitted, certain := admitsAll(deciding, trials)
	rejecting := pick(deciding, func(i int) bool { return deciding[i].Restrictive && slices.Contains(trials[i].Passes, false) })
	suspects := pick(deciding, func(i int) bool { return deciding[i].Restrictive && untried(i) })
	switch {
	case !admitted && certain:
	case len(rejecting) > 0:
		c.code, c.policies = event.RestrictivePolicy, rejecting
	case !admitted:
	case len(suspects) > 0:
		c.code, c.policies = event.RestrictivePolicy, suspects
	case haveOther:
		return other
	}
	return c
}

// withFurtherObstacles adds to a culprit on the job table what lies behind it.
func (s situation) withFurtherObstacles(c culprit, try func([]rules.Policy) []probe.PolicyResult) culprit {
	all := s.Base().Deciding(s.queue.Claim)
	restrictive := slices.ContainsFunc(all, func(p rules.Policy) bool { return p.Restrictive })
	if c.relation != s.Base() || !restrictive || len(all) == len(c.policies) {
		return c // a fix for permissive policies opens every command anyway
	}
	trials := try(all)
	c.alsoRejecting = pick(all, func(i int) bool {
		return all[i].Restrictive && (all[i].PassesNone() || trials[i].Raises || slices.Contains(trials[i].Passes, false))
	})
	for _, command := range s.queue.Claim {
		gate := s.Base().PolicySet(command)
		inGate := func(i int) bool {
			return slices.ContainsFunc(gate.Deciding(), func(p rules.Policy) bool { return p.Raw == all[i].Raw })
		}
		if admitted, certain := admitsAll(pick(all, inGate), pick(trials, inGate)); !admitted && certain {
			c.alsoClosed = append(c.alsoClosed, command)
		}
	}
	return c
}

// admitsAll reports whether some permissive policy passed each row that was
// tried, and whether all of them could be tried.
func admitsAll(policies []rules.Policy, trials []probe.PolicyResult) (admitted, certain bool) {
	var passed []bool
	admitted, certain = true, true
	for i, policy := range policies {
		if policy.Restrictive {
			continue
		}
		admitted = false
		certain = certain && trials[i].Passes != nil
		for row, passes := range trials[i].Passes {
			if row == len(passed) {
				passed = append(passed, false)
			}
			passed[row] = passed[row] || passes
		}
	}
	return admitted || len(passed) > 0 && !slices.Contains(passed, false), certain
}

// byRulesAlone is the best guess at what in a gate that is not open turns rows down.
func byRulesAlone(rel *rules.Relation, command event.Command) culprit {
	gate := rel.PolicySet(command)
	c := culprit{code: event.PolicyFilter, relation: rel, command: command, policies: gate.Permissive}
	denying := pick(gate.Restrictive, func(i int) bool { return gate.Restrictive[i].PassesNone() })
	switch {
	case len(gate.Permissive) == 0:
		c.code = event.NoPolicy
	case len(denying) > 0 || gate.Admits():
		c.code, c.policies = event.RestrictivePolicy, orElse(denying, gate.Deciding())
	}
	return c
}

var narrowingClause = regexp.MustCompile(`\b(WHERE|JOIN|LIMIT|HAVING|EXCEPT|INTERSECT|DISTINCT)\b`)

// blameElsewhere finds what else than the job table's policies can drop rows
// from a SELECT. If nothing can, the queue's condition depends on the session.
func (s situation) blameElsewhere() (c culprit, found bool) {
	c = culprit{code: event.SessionDiffers, relation: s.Base(), command: event.Select}
	if s.fault.Command != event.Select {
		return c, false
	}
	for _, rel := range s.Used(rules.OnPath, rules.InPending) {
		if rel != s.Base() && !rel.PolicySet(event.Select).Open() {
			return byRulesAlone(rel, event.Select), true
		}
	}
	views := s.Views()
	if c.views = pick(views, func(i int) bool { return narrowingClause.MatchString(views[i].Definition) }); len(c.views) > 0 {
		c.code = event.ViewFilter
	}
	return c, len(c.views) > 0
}

func pick[T any](from []T, wanted func(i int) bool) []T {
	var picked []T
	for i, item := range from {
		if wanted(i) {
			picked = append(picked, item)
		}
	}
	return picked
}

func orElse[T any](first, second []T) []T {
	if len(first) > 0 {
		return first
	}
	return second
}

// Digest identifies what decides which rows pass for the worker, leaving out
// rules that are for others. While it stays the same, a job like one that was
// hidden would be hidden again.
func Digest(r *rules.Rules, queue config.Queue) string {
	digest := sha256.New()
	note := func(parts ...any) { _, _ = fmt.Fprintln(digest, parts...) }
	note(r.Acting.Raw, queue.Pending, queue.CanaryRow, queue.Worker.Tenants)
	for _, rel := range r.Used(rules.OnPath, rules.InPending, rules.InPolicy) {
		note(rel.Name, rel.Definition)
		for _, command := range queue.Claim {
			note(rel.PolicySet(command).Condition())
		}
	}
	inputs := r.ClaimInputs(queue.Claim)
	for _, function := range inputs.Functions {
		note(function.Definition)
	}
	for _, name := range inputs.Settings {
		note(r.Login.Defaults[name], queue.Worker.Settings[name])
	}
	return fmt.Sprintf("%x", digest.Sum(nil)[:8])
}
