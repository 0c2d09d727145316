package rules

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/blindspot-pg/blindspot/event"
)

// PolicySet is the policies that a row must pass for one command: any of the
// permissive ones, and all of the restrictive ones.
type PolicySet struct {
	Bound       bool
	Permissive  []Policy
	Restrictive []Policy
}

// PolicySet returns the policies that apply to the actor for a command.
func (r *Relation) PolicySet(command event.Command) PolicySet {
	set := PolicySet{Bound: r.Bound}
	for _, policy := range r.Policies {
		switch {
		case !r.Bound || !policy.appliesTo(command):
		case policy.Restrictive:
			set.Restrictive = append(set.Restrictive, policy)
		default:
			set.Permissive = append(set.Permissive, policy)
		}
	}
	return set
}

// Policies returns the permissive policies and then the restrictive ones.
func (s PolicySet) Policies() []Policy { return slices.Concat(s.Permissive, s.Restrictive) }

// Deciding returns the policies that can reject a row.
func (s PolicySet) Deciding() []Policy {
	deciding := s.Policies()
	if s.Admits() {
		deciding = slices.Clone(s.Restrictive)
	}
	return slices.DeleteFunc(deciding, Policy.PassesAll)
}

// Admits reports whether every row gets past the permissive policies.
func (s PolicySet) Admits() bool {
	return !s.Bound || slices.ContainsFunc(s.Permissive, Policy.PassesAll)
}

// Open reports whether every possible row passes.
func (s PolicySet) Open() bool { return s.Admits() && len(s.Deciding()) == 0 }

// Shut reports whether no possible row passes.
func (s PolicySet) Shut() bool {
	mayAdmit := slices.ContainsFunc(s.Permissive, func(p Policy) bool { return !p.PassesNone() })
	return s.Bound && (!mayAdmit || slices.ContainsFunc(s.Restrictive, Policy.PassesNone))
}

// Condition returns the set as SQL over a row of its table.
func (s PolicySet) Condition() string {
	join := func(policies []Policy, operator, none string) string {
		if len(policies) == 0 {
			return none
		}
		clauses := make([]string, len(policies))
		for i, policy := range policies {
			clauses[i] = "(" + policy.Using + ")"
		}
		return "(" + strings.Join(clauses, operator) + ")"
	}
	if s.Admits() {
		return join(s.Restrictive, " AND ", "true")
	}
	return join(s.Permissive, " OR ", "false") + " AND " + join(s.Restrictive, " AND ", "true")
}

// Follows reports whether every row that passes another set passes this one too.
func (s PolicySet) Follows(other PolicySet) bool {
	return s.Open() || s.Condition() == other.Condition()
}

// Open reports whether nothing can keep a job from the worker, whatever the job holds.
func (r *Rules) Open(claim []event.Command) bool {
	base := r.Base()
	if base == nil || len(r.Views()) > 0 {
		return false
	}
	return !slices.ContainsFunc(claim, func(c event.Command) bool { return !base.PolicySet(c).Open() }) &&
		r.Filtering(InPending) == nil
}

// Filtering returns a relation of the given use whose policies can keep rows
// from a SELECT, or nil if there is none.
func (r *Rules) Filtering(use Use) *Relation {
	for _, rel := range r.Used(use) {
		if !rel.PolicySet(event.Select).Open() {
			return rel
		}
	}
	return nil
}

// Deciding returns the policies that can reject a job for any of the commands.
func (r *Relation) Deciding(claim []event.Command) []Policy {
	var deciding []Policy
	for _, command := range claim {
		for _, policy := range r.PolicySet(command).Deciding() {
			if !slices.ContainsFunc(deciding, func(p Policy) bool { return p.Raw == policy.Raw }) {
				deciding = append(deciding, policy)
			}
		}
	}
	return deciding
}

// CheckOnlyFor returns the permissive policies without USING that name the actor and a command.
func (r *Relation) CheckOnlyFor(command event.Command) []Policy {
	return slices.DeleteFunc(slices.Clone(r.CheckOnly), func(p Policy) bool { return p.Restrictive || !p.appliesTo(command) })
}

// HasPermissive reports whether any permissive policy can let the actor run a command.
func (r *Relation) HasPermissive(command event.Command) bool {
	return len(r.PolicySet(command).Permissive) > 0 || command == Insert && len(r.CheckOnlyFor(Insert)) > 0
}

// Admits reports whether the permissive policies let the actor run a command on any row.
func (r *Relation) Admits(command event.Command) bool {
	if command != Insert {
		return r.PolicySet(command).Admits()
	}
	return !r.Bound || slices.ContainsFunc(slices.Concat(r.Policies, r.CheckOnly), func(p Policy) bool {
		return !p.Restrictive && p.appliesTo(Insert) && cmp.Or(p.Check, p.Using) == "true"
	})
}

// FreePolicyName returns a name for a new policy, from lower-case ASCII words
// joined by underscores, that the relation does not use yet.
func (r *Relation) FreePolicyName(wanted string) string {
	name := wanted
	taken := func(p Policy) bool { return p.Raw == name }
	for n := 2; slices.ContainsFunc(r.Policies, taken) || slices.ContainsFunc(r.CheckOnly, taken); n++ {
		name = wanted + "_" + strconv.Itoa(n)
	}
	return name
}
