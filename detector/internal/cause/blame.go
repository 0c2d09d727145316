package cause

import (
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// culprit is what filters the jobs out or raises the error.
type culprit struct {
	code     event.Code
	relation *rules.Relation
	command  event.Command
	policies []rules.Policy
	views    []*rules.Relation

	// unread are the columns that the watcher would have to read to tell which of the policies it is.
	unread []string

	// These would still keep the same jobs from the worker once the culprit is fixed.
	alsoRejecting []rules.Policy  // restrictive policies
	alsoClosed    []event.Command // commands whose permissive policies do not pass the jobs
}

// checkOnly reports whether the policies to blame are ones without a USING clause.
func (c culprit) checkOnly() bool { return len(c.policies) > 0 && c.policies[0].Using == "" }

// blame finds the culprit. It calls try only where the rules leave a choice.
func (s situation) blame(try func([]rules.Policy) []probe.PolicyResult) culprit {
	base := s.Base()
	set := base.PolicySet(s.fault.Command)
	deciding := set.Deciding()
	c := byRulesAlone(base, s.fault.Command)
	other, haveOther := s.blameElsewhere()

	if s.fault.Kind == probe.Raised {
		c.policies = deciding
		if len(deciding) == 0 {
			c = other
		}
		if len(deciding) > 1 {
			results := try(deciding)
			suspects := orElse(pick(deciding, func(i int) bool { return results[i].MayRaise(deciding[i]) }), deciding)
			c.policies = orElse(pick(deciding, func(i int) bool { return results[i].Raises }), suspects)
		}
		c.code = event.PolicyError
		return c
	}

	restrictive := pick(deciding, func(i int) bool { return deciding[i].Restrictive })
	switch {
	case set.Open():
		return other
	case set.Shut(), !haveOther && (len(restrictive) == 0 || len(deciding) == 1):
		return c
	}

	results := try(deciding)
	untried := func(i int) bool { return results[i].Passes == nil }
	admitted, certain := admitsAll(deciding, results)
	rejecting := pick(deciding, func(i int) bool { return deciding[i].Restrictive && slices.Contains(results[i].Passes, false) })
	suspects := pick(deciding, func(i int) bool { return deciding[i].Restrictive && untried(i) })
	switch {
	case !admitted && certain: // no permissive policy passes the jobs, as c already says
	case len(rejecting) > 0:
		c.code, c.policies = event.RestrictivePolicy, rejecting
	case len(suspects) > 1 || len(suspects) == 1 && !admitted:
		return s.undecided(c, pick(deciding, func(i int) bool { return untried(i) && (deciding[i].Restrictive || !admitted) }))
	case !admitted: // they could not all be tried, but nothing else can be to blame
	case len(suspects) > 0:
		c.code, c.policies = event.RestrictivePolicy, suspects
	case haveOther:
		return other
	}
	return c
}

// undecided blames policies that could not be tried, usually because the watcher may not read
// their columns. If some of them have just changed, it blames only those.
func (s situation) undecided(c culprit, suspects []rules.Policy) culprit {
	changed := pick(suspects, func(i int) bool {
		return slices.ContainsFunc(s.recent, func(change Change) bool {
			return change.Narrows && change.Object == policyObject(c.relation, suspects[i])
		})
	})
	c.code, c.policies = event.RestrictivePolicy, orElse(changed, suspects)
	restrictive := pick(c.policies, func(i int) bool { return c.policies[i].Restrictive })
	if len(restrictive) < len(c.policies) {
		c.code = event.PolicyFilter
	}
	if len(restrictive) > 0 && len(c.policies) > 1 {
		c.unread = s.UnreadByWatcher(c.policies)
	}
	return c
}

// withFurtherObstacles finds what else on the job table would hide the same jobs.
func (s situation) withFurtherObstacles(c culprit, try func([]rules.Policy) []probe.PolicyResult) culprit {
	all := s.Base().Deciding(s.queue.Claim)
	restrictive := slices.ContainsFunc(all, func(p rules.Policy) bool { return p.Restrictive })
	if c.relation != s.Base() || !restrictive || len(all) == len(c.policies) && !c.checkOnly() {
		return c // a fix for permissive policies opens every command anyway
	}
	results := try(all)
	c.alsoRejecting = pick(all, func(i int) bool {
		return all[i].Restrictive && (all[i].PassesNone() || results[i].Raises || slices.Contains(results[i].Passes, false))
	})
	for _, command := range s.queue.Claim {
		set := s.Base().PolicySet(command)
		inSet := func(i int) bool {
			return slices.ContainsFunc(set.Deciding(), func(p rules.Policy) bool { return p.Raw == all[i].Raw })
		}
		if admitted, certain := admitsAll(pick(all, inSet), pick(results, inSet)); !admitted && certain {
			c.alsoClosed = append(c.alsoClosed, command)
		}
	}
	return c
}

// admitsAll reports whether some permissive policy passed each row that was
// tried, and whether all of them could be tried.
func admitsAll(policies []rules.Policy, results []probe.PolicyResult) (admitted, certain bool) {
	var passed []bool
	admitted, certain = true, true
	for i, policy := range policies {
		if policy.Restrictive {
			continue
		}
		admitted = false
		certain = certain && results[i].Passes != nil
		for row, passes := range results[i].Passes {
			if row == len(passed) {
				passed = append(passed, false)
			}
			passed[row] = passed[row] || passes
		}
	}
	return admitted || len(passed) > 0 && !slices.Contains(passed, false), certain
}

// byRulesAlone guesses, without trying a row, which policies of a set that is not open reject rows.
func byRulesAlone(rel *rules.Relation, command event.Command) culprit {
	set := rel.PolicySet(command)
	c := culprit{code: event.PolicyFilter, relation: rel, command: command, policies: set.Permissive}
	denying := pick(set.Restrictive, func(i int) bool { return set.Restrictive[i].PassesNone() })
	switch {
	case len(set.Permissive) == 0 && len(rel.CheckOnlyFor(command)) > 0:
		c.policies = rel.CheckOnlyFor(command)
	case len(set.Permissive) == 0:
		c.code = event.NoPolicy
	case len(denying) > 0 || set.Admits():
		c.code, c.policies = event.RestrictivePolicy, orElse(denying, set.Deciding())
	}
	return c
}

func mayDropRows(view *rules.Relation) bool {
	return slices.ContainsFunc(sqltoken.Code(view.Definition), func(t sqltoken.Token) bool {
		return t.Is("where", "join", "limit", "having", "except", "intersect", "distinct")
	})
}

// blameElsewhere finds a view or another table's policy that can drop rows from a
// SELECT. If there is none, the queue's pending condition must depend on the session.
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
	if c.views = pick(views, func(i int) bool { return mayDropRows(views[i]) }); len(c.views) > 0 {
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
