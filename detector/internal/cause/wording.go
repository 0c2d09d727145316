package cause

import (
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

var verbs = map[event.Command]string{event.Select: "read", event.Update: "lock or update", event.Delete: "delete"}

// headline says what the culprit does to the worker.
func (s situation) headline(c culprit) string {
	jobs := "jobs"
	if s.fault.OnCanaryRow {
		jobs = "the canary row"
	}
	switch {
	case c.code == event.SessionDiffers:
		return fmt.Sprintf("The queue's pending condition holds for the watcher but not in the session of %s", s.Acting.Name)
	case c.code == event.ViewFilter:
		return fmt.Sprintf("The filter of %s hides %s from %s", named("view", "views", viewNames(c.views)), jobs, s.Acting.Name)
	case c.code == event.NoPolicy:
		return fmt.Sprintf("Row-level security is on for %s, and no policy lets %s %s its rows", s.where(c), s.who(c), verbs[c.command])
	case c.code == event.PolicyError && len(c.policies) == 0:
		return fmt.Sprintf("Reading %s raises an error for %s: %s", s.Named().Name, s.Acting.Name, pg.Describe(s.fault.Err))
	}

	subject, ending := c.subject(s.where(c))
	switch {
	case c.checkOnly():
		has := "has"
		if len(c.policies) > 1 {
			has = "have"
		}
		return fmt.Sprintf("%s %s no USING clause, so %s cannot %s any row", subject, has, s.who(c), verbs[c.command])
	case c.code == event.PolicyError && s.fault.OnOtherRow:
		return fmt.Sprintf("%s raise%s an error for %s on a row that is not pending, which its poll reads too: %s",
			subject, ending, s.who(c), pg.Describe(s.fault.Err))
	case c.code == event.PolicyError:
		return fmt.Sprintf("%s raise%s an error for %s: %s", subject, ending, s.who(c), pg.Describe(s.fault.Err))
	case c.command == event.Select:
		return fmt.Sprintf("%s hide%s %s from %s", subject, ending, jobs, s.who(c))
	default:
		return fmt.Sprintf("%s keep%s %s from claiming %s by %s", subject, ending, s.who(c), jobs, keyword(c.command))
	}
}

// subject is [policySubject] for a culprit, which may be only one of its policies.
func (c culprit) subject(table string) (subject, ending string) {
	subject, ending = policySubject(c.code == event.RestrictivePolicy, c.policies, table)
	if len(c.unread) > 0 {
		return "At least one of the " + lowerFirst(subject), "s"
	}
	return subject, ending
}

// policySubject returns some policies as the subject of a sentence, and the ending of its verb.
func policySubject(restrictive bool, policies []rules.Policy, table string) (subject, ending string) {
	kind, plural := "Policy", "Policies"
	if restrictive {
		kind, plural = "Restrictive policy", "Restrictive policies"
	}
	return named(kind, plural, policyNames(policies)) + " on " + table, humanize.If(len(policies) <= 1, "s")
}

func (s situation) who(c culprit) string {
	if s.AsOwner() && c.relation.Actor == s.Claimer.OID {
		return fmt.Sprintf("%s (as whom %s runs)", s.Claimer.Name, s.ClaimFunction.Signature)
	}
	if c.relation.Actor == s.Acting.OID {
		return s.Acting.Name
	}
	return fmt.Sprintf("%s (who owns the view that %s reads through)", s.Role(c.relation.Actor).Name, s.Acting.Name)
}

func (s situation) where(c culprit) string {
	if c.relation == s.Base() {
		return c.relation.Name
	}
	return c.relation.Name + " (which the worker's query also reads)"
}

// dependence names the likeliest reason among the things that the culprit reads.
func dependence(c culprit, inputs rules.Inputs, unset []string) string {
	it, reads, calls := "it", "reads", "calls"
	if len(c.policies)+len(c.views) > 1 {
		it, reads, calls = "they", "read", "call"
	}
	var names []string
	switch {
	case len(unset) > 0:
		return fmt.Sprintf("; %s %s %s, unset in the worker's session", it, reads, humanize.List(unset))
	case len(inputs.Tables) > 0:
		for _, table := range inputs.Tables {
			names = append(names, table.Name)
			if !table.PolicySet(event.Select).Open() {
				return fmt.Sprintf("; %s %s %s, where row-level security applies to the worker too", it, reads, table.Name)
			}
		}
		return fmt.Sprintf("; %s %s %s", it, reads, named("table", "tables", names))
	case len(inputs.Settings) > 0:
		return fmt.Sprintf("; %s %s %s", it, reads, named("the setting", "the settings", inputs.Settings))
	case len(inputs.Functions) > 0:
		return fmt.Sprintf("; %s %s %s", it, calls, inputs.Functions[0].Signature)
	}
	return ""
}

// named returns "policy a" or "policies a, b and c".
func named(singular, plural string, names []string) string {
	if len(names) == 1 {
		return singular + " " + names[0]
	}
	const maxNamed = 4
	if len(names) > maxNamed {
		names = append(slices.Clone(names[:maxNamed-1]), humanize.Count(int64(len(names)-maxNamed+1), "other"))
	}
	return plural + " " + humanize.List(names)
}

func policyNames(policies []rules.Policy) []string {
	names := make([]string, len(policies))
	for i, policy := range policies {
		names[i] = policy.Name
	}
	return names
}

func viewNames(views []*rules.Relation) []string {
	names := make([]string, len(views))
	for i, view := range views {
		names[i] = view.Name
	}
	return names
}

func lowerFirst(sentence string) string { return strings.ToLower(sentence[:1]) + sentence[1:] }

func keyword(command event.Command) string { return strings.ToUpper(string(command)) }
