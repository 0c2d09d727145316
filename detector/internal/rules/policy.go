package rules

import (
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

// PolicySet returns the policies that the actor meets for a command.
func (r *Relation) PolicySet(command event.Command) PolicySet {
	gate := PolicySet{Bound: r.Bound}
	for _, policy := range r.Policies {
		switch {
		case !r.Bound || !policy.ForActor || policy.Command != "all" && policy.Command != string(command):
		case policy.Restrictive:
			gate.Restrictive = append(gate.Restrictive, policy)
		default:
			gate.Permissive = append(gate.Permissive, policy)
		}
	}
	return gate
}

// PassesAll reports whether the policy is USING (true).
func (p Policy) PassesAll() bool { return p.Using == "true" }

// PassesNone reports whether the policy is USING (false).
func (p Policy) PassesNone() bool { return p.Using == "false" }

// Policies returns the permissive policies and then the restrictive ones.
func (g PolicySet) Policies() []Policy { return slices.Concat(g.Permissive, g.Restrictive) }

// Deciding returns the policies that can turn a row down.
func (g PolicySet) Deciding() []Policy {
	deciding := g.Policies()
	if g.Admits() {
		deciding = slices.Clone(g.Restrictive)
	}
	return slices.DeleteFunc(deciding, Policy.PassesAll)
}

// Admits reports whether every row gets past the permissive policies.
func (g PolicySet) Admits() bool {
	return !g.Bound || slices.ContainsFunc(g.Permissive, Policy.PassesAll)
}

// Open reports whether every possible row passes.
func (g PolicySet) Open() bool { return g.Admits() && len(g.Deciding()) == 0 }

// Shut reports whether no possible row passes.
func (g PolicySet) Shut() bool {
	mayAdmit := slices.ContainsFunc(g.Permissive, func(p Policy) bool { return !p.PassesNone() })
	return g.Bound && (!mayAdmit || slices.ContainsFunc(g.Restrictive, Policy.PassesNone))
}

// Condition returns the gate as SQL over a row of its table.
func (g PolicySet) Condition() string {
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
	if g.Admits() {
		return join(g.Restrictive, " AND ", "true")
	}
	return join(g.Permissive, " OR ", "false") + " AND " + join(g.Restrictive, " AND ", "true")
}

// Follows reports whether every row that passes another gate passes this one too.
func (g PolicySet) Follows(other PolicySet) bool {
	return g.Open() || g.Condition() == other.Condition()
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

// Deciding returns the policies that can turn a job down for any of the commands.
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

// FreePolicyName returns a name for a new policy, from lower-case ASCII words
// joined by underscores, that the relation does not use yet.
func (r *Relation) FreePolicyName(wanted string) string {
	name := wanted
	for n := 2; slices.Contains(r.PolicyNames, name); n++ {
		name = wanted + "_" + strconv.Itoa(n)
	}
	return name
}
