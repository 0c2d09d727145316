package probe

import (
	"hash/maphash"
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
)

// passed remembers which values have passed a test whose outcome depends on nothing
// else for as long as the rules last. A nil one remembers nothing.
type passed map[uint64]bool

// newPassed returns nil unless the policies and the SQL around them depend only on the row and the session.
func (p *Prober) newPassed(r *rules.Rules, policies []rules.Policy, more ...string) passed {
	helpers := newHelpers(r.Functions, nil)
	for _, policy := range policies {
		more = append(more, policy.Using)
	}
	varies := func(sql string) bool { return !helpers.dependOnSessionOnly(tokenize(sql)) }
	if p.queue.Worker.Tenants != nil || slices.ContainsFunc(more, varies) {
		return nil
	}
	return passed{}
}

// untried returns the groups that have not passed before.
func (p passed) untried(groups []*group) []*group {
	return slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return p[g.hash()] })
}

func (p passed) add(groups []*group) {
	if len(p) > maxGroups {
		clear(p)
	}
	for _, g := range groups {
		if p != nil {
			p[g.hash()] = true
		}
	}
}

var groupSeed = maphash.MakeSeed()

func (g *group) hash() uint64 {
	var h maphash.Hash
	h.SetSeed(groupSeed)
	for _, value := range slices.Concat(g.Values, g.Kind) {
		// PostgreSQL's text holds no NUL.
		if value != nil {
			_, _ = h.WriteString("=" + *value)
		}
		_ = h.WriteByte(0)
	}
	return h.Sum64()
}
