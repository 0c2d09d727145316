// Package cause says why a worker cannot obtain its jobs, what changed, and how
// to mend it; and, as an audit, what could lock it out before any job is hidden.
package cause

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// situation is a fault and all that is known around it.
type situation struct {
	*rules.Rules
	queue  config.Queue
	fault  probe.Fault
	unset  []string
	recent []Change
}

// Explain words the fault of a result. It may try single policies through the
// probe, where more than one could be to blame.
func Explain(ctx context.Context, p *probe.Prober, queue config.Queue, result probe.Result, recent []Change) *event.Cause {
	s := situation{Rules: result.Rules, queue: queue, fault: *result.Fault, unset: result.Unset, recent: recent}
	var cause *event.Cause
	switch s.fault.Kind {
	case probe.Refused:
		cause = s.loginFailed()
	case probe.Misdirected:
		cause = s.wrongRelation()
	case probe.Denied:
		cause = s.privilegeMissing()
	case probe.Raised, probe.Filtered:
		try := func(policies []rules.Policy) []probe.PolicyResult { return p.Try(ctx, policies, result.HiddenKeys) }
		cause = s.filtered(s.withFurtherObstacles(s.blame(try), try))
	}
	cause.Changes = Published(recent)
	for i, fix := range cause.Fixes {
		cause.Fixes[i].SQL = wholeOrNone(fix.SQL)
	}
	return cause
}

func (s situation) loginFailed() *event.Cause {
	login := s.Login
	cause := &event.Cause{Code: event.LoginFailed}
	refused := "The server refuses the login of " + login.Name
	switch {
	case !login.CanLogin:
		cause.Summary = refused + ": the role is NOLOGIN."
		if !login.EndUsers {
			cause.Fixes = []event.Fix{{Summary: "Let " + login.Name + " log in.", SQL: "ALTER ROLE " + login.Name + " LOGIN;"}}
		}
		if s.queue.Worker.Role != "" {
			cause.Fixes = append(cause.Fixes, event.Fix{Summary: fmt.Sprintf(
				"If the worker logs in as another role and switches, name that one in worker.role and add `settings: {role: %s}`.", login.Raw)})
		}
	case !login.Connect:
		cause.Summary = fmt.Sprintf("%s: it may not connect to database %s.", refused, s.Database)
		cause.Fixes = []event.Fix{{Summary: "Let " + login.Name + " connect.",
			SQL: fmt.Sprintf("GRANT CONNECT ON DATABASE %s TO %s;", s.Database, login.Name)}}
	default:
		cause.Summary = fmt.Sprintf("%s: %s.", refused, pg.Describe(s.fault.Err))
		cause.Fixes = []event.Fix{{Summary: "Check the role's password, its VALID UNTIL and pg_hba.conf; after a change of password, update worker.url too."}}
	}
	return cause
}

func (s situation) wrongRelation() *event.Cause {
	meaning := "means " + s.Named().Name + " in its session"
	if s.Base() != nil {
		meaning = "is not on its search path"
	}
	cause := &event.Cause{
		Code: event.WrongRelation,
		Summary: fmt.Sprintf("%s reads %s, which %s, so it never gets to the jobs in %s.",
			s.Acting.Name, s.queue.Reads, meaning, s.Table.Name),
		Fixes: []event.Fix{{Summary: fmt.Sprintf("Name the schema in the worker's query, as in %s, and likewise in `reads`.", s.Table.Name)}},
	}
	_, ownPath := s.queue.Worker.Settings["search_path"]
	if _, hasDefault := s.Login.Defaults["search_path"]; !ownPath && !hasDefault && s.Named().Bare == s.Table.Bare && !strings.Contains(s.queue.Reads, ".") {
		path := slices.Compact([]string{s.Table.Schema, "public", `"$user"`})
		cause.Fixes = append(cause.Fixes, event.Fix{
			Summary: fmt.Sprintf("Put %s first on the search path of %s, and have the worker reconnect.", s.Table.Schema, s.Login.Name),
			SQL:     fmt.Sprintf("ALTER ROLE %s IN DATABASE %s SET search_path = %s;", s.Login.Name, s.Database, strings.Join(path, ", ")),
		})
	}
	return cause
}

// filtered words the fault of policies or views.
func (s situation) filtered(c culprit) *event.Cause {
	inputs := s.Inputs(c.policies, c.views)
	cause := &event.Cause{Code: c.code, Command: s.fault.Command, Policies: published(c.policies)}
	var unset []string
	for _, name := range inputs.Settings {
		cause.Settings = append(cause.Settings, event.Setting{Name: name, Unset: slices.Contains(s.unset, name)})
		if slices.Contains(s.unset, name) {
			unset = append(unset, name)
		}
	}
	for _, function := range inputs.Functions {
		cause.Functions = append(cause.Functions, function.Signature)
	}
	for _, table := range inputs.Tables {
		cause.Tables = append(cause.Tables, table.Name)
	}
	cause.Summary = s.headline(c) + dependence(c, inputs, unset) + "."
	cause.Fixes = s.filterFixes(c, inputs, unset)
	return cause
}

func published(policies []rules.Policy) []event.Policy {
	var list []event.Policy
	for _, policy := range policies[:min(len(policies), maxListed)] {
		list = append(list, event.Policy{Name: policy.Raw, Using: clip(policy.Using), Restrictive: policy.Restrictive})
	}
	return list
}

var verbs = map[event.Command]string{event.Select: "read", event.Update: "lock or update", event.Delete: "delete"}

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

	kind, plural := "Policy", "Policies"
	if c.code == event.RestrictivePolicy {
		kind, plural = "Restrictive policy", "Restrictive policies"
	}
	subject := named(kind, plural, policyNames(c.policies)) + " on " + s.where(c)
	ending := "s"
	if len(c.policies) > 1 {
		ending = ""
	}
	switch {
	case c.code == event.PolicyError:
		return fmt.Sprintf("%s raise%s an error for %s: %s", subject, ending, s.who(c), pg.Describe(s.fault.Err))
	case c.command == event.Select:
		return fmt.Sprintf("%s hide%s %s from %s", subject, ending, jobs, s.who(c))
	default:
		return fmt.Sprintf("%s keep%s %s from claiming %s by %s", subject, ending, s.who(c), jobs, strings.ToUpper(string(c.command)))
	}
}

func (s situation) who(c culprit) string {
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
				return fmt.Sprintf("; %s %s %s, where row-level security binds the worker too", it, reads, table.Name)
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
