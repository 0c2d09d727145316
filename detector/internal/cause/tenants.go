package cause

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
)

// This file keeps fixes from letting a worker that serves one tenant at a time reach the others.

// tenantScope lists the settings that may tie the worker's session to a tenant.
func (s situation) tenantScope() []string {
	var scope []string
	if tenants := s.queue.Worker.Tenants; tenants != nil {
		scope = append(scope, tenants.Setting)
	}
	for name, value := range s.queue.Worker.Settings {
		if strings.Contains(name, ".") && !namesOnlyARole(name, value) {
			scope = append(scope, name)
		}
	}
	if f := s.ClaimFunction; f != nil {
		for name := range f.Settings {
			if strings.Contains(name, ".") {
				scope = append(scope, name)
			}
		}
	}
	for _, name := range s.ClaimInputs(s.queue.Claim).Settings {
		_, hasDefault := s.Login.Defaults[name]
		hadDefault := slices.ContainsFunc(s.recent, func(c Change) bool { return c.setting() == name })
		if strings.Contains(name, ".") && (hasDefault || hadDefault) {
			scope = append(scope, name)
		}
	}
	slices.Sort(scope)
	return slices.Compact(scope)
}

// namesOnlyARole reports whether a setting holds the claims of a service key, which name no user or tenant.
func namesOnlyARole(setting, value string) bool {
	if setting != "request.jwt.claims" {
		return setting == "request.jwt.claim.role"
	}
	var claims map[string]any
	err := json.Unmarshal([]byte(value), &claims)
	for _, name := range []string{"role", "iss", "aud", "ref", "iat", "exp"} {
		delete(claims, name)
	}
	return err == nil && len(claims) == 0
}

// scopedCondition returns the condition for new policies that keep the worker to its
// tenant: that of its SELECT policies. It returns "" if there is no safe one.
func (s situation) scopedCondition(c culprit, scope []string, excepted []rules.Policy, closed []tableAccess) string {
	reading := c.relation.PolicySet(event.Select)
	if s.readsAny(excepted, scope) || !s.readsAny(reading.Deciding(), scope) {
		return ""
	}
	for _, access := range closed {
		if access.table.OID != c.relation.OID || slices.Contains(access.commands, event.Select) {
			return ""
		}
	}
	return reading.Condition()
}

// readsAny reports whether some policies read any of the settings.
func (s situation) readsAny(policies []rules.Policy, settings []string) bool {
	return slices.ContainsFunc(s.Inputs(policies, nil).Settings, func(name string) bool { return slices.Contains(settings, name) })
}

// withoutSelect leaves out SELECT on a table whose rows the worker can already read.
func withoutSelect(closed []tableAccess, table *rules.Relation) []tableAccess {
	for i, access := range closed {
		if access.table.OID == table.OID {
			closed[i].commands = slices.DeleteFunc(access.commands, func(c event.Command) bool { return c == event.Select })
		}
	}
	return closed
}

func (s situation) scopedAdvice(c culprit, scope []string) event.Fix {
	return event.Fix{Summary: fmt.Sprintf(
		"Make the policies of %s pass the jobs that go with the worker's %s, or narrow `pending` to the jobs that it serves. "+
			"No SQL is given, because a policy for all rows would let it reach other tenants' rows.",
		c.relation.Name, named("setting", "settings", scope))}
}
