package access

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/finding"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// Shares are how many of the possible rows a command gets, worst first.
var Shares = []string{none, some, all}

const (
	none = "none"
	some = "some"
	all  = "all"
)

// share is how many rows a command gets, and why.
type share struct {
	passes, reason string
	code           event.Code
	rel            *Relation // whose rules decide
	settings       []event.Setting
}

func worse(a, b share) share {
	if slices.Index(Shares, b.passes) < slices.Index(Shares, a.passes) {
		return b
	}
	return a
}

// survey audits one table or view that the role was granted.
func (c *comparison) survey(target Target) cause.Report {
	rel := c.is.relations[target.Relation]
	actor := c.is.live.Acting
	report := cause.Report{Table: rel.Name, Role: actor.Raw, RLSApplies: rel.Bound, Commands: []cause.CommandReport{}, Findings: []finding.Finding{},
		Reason: cause.WhyBound(rel.live, actor, actor.Name)}
	if rel.live.IsView() {
		relations, _ := c.is.reach(target.Relation)
		report.RLSApplies = slices.ContainsFunc(relations, func(rel *Relation) bool { return rel.Bound })
		report.Reason = rel.Name + " is a view, so the tables beneath it decide."
	}
	shares := map[event.Command]share{}
	for _, command := range target.Commands {
		got := c.shareOf(rel, command)
		if reading, granted := shares[event.Select]; granted && command != rules.Insert {
			got = worse(got, reading) // a WHERE clause reads the rows first
		}
		if rel.NoUsage {
			got = share{passes: none, code: event.PrivilegeMissing, rel: rel, reason: "no USAGE on schema " + rel.live.Schema}
		}
		shares[command] = got
		report.Commands = append(report.Commands, cause.CommandReport{Command: command, Privileged: got.code != event.PrivilegeMissing,
			Passes: got.passes, Reason: got.reason, Policies: append([]event.Policy{}, published(cmp.Or(got.rel, rel), command, false)...)})
	}
	for commands := slices.Clone(target.Commands); len(commands) > 0; {
		got := shares[commands[0]]
		alike := func(command event.Command) bool {
			return shares[command].passes == got.passes && shares[command].reason == got.reason
		}
		if got.passes != all {
			report.Findings = append(report.Findings, c.surveyFinding(rel, slices.DeleteFunc(slices.Clone(commands), func(c event.Command) bool { return !alike(c) }), got))
		}
		commands = slices.DeleteFunc(commands, alike)
	}
	finding.Sort(report.Findings)
	return report
}

func (c *comparison) shareOf(rel *Relation, command event.Command) share {
	if len(rel.Privileges[command]) == 0 {
		return share{passes: none, code: event.PrivilegeMissing, rel: rel, reason: fmt.Sprintf("%s lacks %s on %s", cmp.Or(rel.As, c.is.Worker.Role), keyword(command), rel.Name)}
	}
	if !rel.live.IsView() { // a materialized view has its rows, whatever is beneath it
		got := c.shareOfPolicies(rel, command, command == rules.Insert)
		if command == event.Update {
			got = worse(got, c.shareOfPolicies(rel, command, true))
		}
		return got
	}

	got := share{passes: all}
	if below := c.is.beneath(rel); below != nil && (command == event.Select || !rel.Rewritten) {
		got = c.shareOf(below, command)
	} else {
		for _, used := range rel.View.Uses {
			if below := c.is.relations[used]; below != nil {
				one := c.shareOf(below, event.Select)
				if one.passes == none && one.code != event.PrivilegeMissing {
					one.passes = some // an outer join or a UNION may still give rows
				}
				got = worse(got, one)
			}
		}
	}
	if got.rel != nil && got.rel.View == nil && !strings.Contains(got.reason, got.rel.Name) {
		got.reason = got.rel.Name + humanize.If(got.rel.As != "", " as "+got.rel.As) + ": " + got.reason
	}
	// A view's own filter is what it is for, unless it goes by the session.
	if read := c.settingsOf(rel.View); len(read) > 0 && command != rules.Insert {
		own := share{passes: some, code: event.ViewFilter, rel: rel, settings: read, reason: "its query" + describeSettings(read)}
		if never, _ := c.never(c.is.condition(rel, command, false)); never {
			own.passes = none
		}
		got = worse(got, own)
	}
	return got
}

func (c *comparison) shareOfPolicies(rel *Relation, command event.Command, newRow bool) share {
	cond := c.is.condition(rel, command, newRow)
	got := share{passes: some, code: event.PolicyFilter, rel: rel}
	var names []string
	var texts []*Text
	admits := slices.ContainsFunc(rel.policies(command), func(p *Policy) bool { return !p.Restrictive && p.clause(newRow).String() == "true" })
	for _, p := range rel.policies(command) {
		if text := p.clause(newRow); text != nil && text.SQL != "true" && (p.Restrictive || !admits) {
			names, texts = append(names, p.Name), append(texts, text)
		}
	}
	never, raises := c.never(cond)
	switch {
	case c.refusesFiltering(c.is, rel):
		return share{passes: none, code: event.PolicyError, rel: rel, reason: "row_security is off for the role, so the query fails"}
	case c.is.recurses(rel, []event.Command{command}, nil):
		return share{passes: none, code: event.PolicyError, rel: rel, reason: "the policies lead back to their own table, so the query fails"}
	case !raises && c.implies(expr.All(), cond):
		return share{passes: all}
	case !slices.ContainsFunc(rel.policies(command), func(p *Policy) bool { return !p.Restrictive && p.clause(newRow) != nil }):
		return share{passes: none, code: event.NoPolicy, rel: rel, reason: "no policy"}
	case raises:
		got.passes, got.code = none, event.PolicyError
	case never:
		got.passes = none
	case admits:
		got.code = event.RestrictivePolicy
	}
	got.settings = c.settingsOf(texts...)
	got.reason = cmp.Or(humanize.If(len(names) > 1, "policies "), "policy ") + humanize.ListFirst(3, names) + describeSettings(got.settings) + humanize.If(raises, ", and raises an error")
	if len(got.settings) == 0 && !raises {
		got.reason += cmp.Or(humanize.If(never, " passes no row"), " goes by the row")
	}
	return got
}

func (c *comparison) settingsOf(texts ...*Text) []event.Setting {
	var names []string
	for _, text := range texts {
		names = slices.Concat(names, text.seq().Settings(), settingsRead(c.is.reach(text.Uses...)))
	}
	slices.Sort(names)
	var read []event.Setting
	for _, name := range slices.Compact(names) {
		if name != "*" {
			read = append(read, event.Setting{Name: name, Unset: !c.isSet(name) && strings.Contains(name, ".")})
		}
	}
	return read
}

func describeSettings(read []event.Setting) string {
	var names []string
	for _, setting := range read {
		names = append(names, setting.Name+humanize.If(setting.Unset, " (unset)"))
	}
	return humanize.If(len(names) > 0, " reads "+humanize.ListFirst(3, names))
}

// never reports whether a condition passes no row in the worker's session, and whether that is because it raises an error.
func (c *comparison) never(cond *expr.Cond) (never, raises bool) {
	switch cond.Op {
	case expr.Exempt:
		return false, false
	case expr.And, expr.Or:
		never = cond.Op == expr.Or
		for _, part := range cond.Parts {
			partNever, partRaises := c.never(part)
			raises = raises || partRaises
			if cond.Op == expr.Or {
				never = never && partNever
			} else {
				never = never || partNever
			}
		}
		return never, never && raises
	}
	if found := c.evaluate(cond.Seq, cond.Scope); found != nil {
		return found.value != "t", found.raises
	}
	if slices.Contains([]string{"=", "<>", "<", "<=", ">", ">="}, cond.Operator) && cond.Right.Any(isGroup) {
		if found := c.evaluate(cond.Right, cond.Scope); found != nil {
			return found.null || found.raises, found.raises
		}
	}
	if expr.Monotone(cond.Seq) {
		query, _ := expr.AsQuery(cond.Seq[len(cond.Seq)-1].Inner)
		inner := *cond.Scope
		inner.Types = nil
		return c.never(inner.Condition(query.Where))
	}
	return false, false
}

func (c *comparison) surveyFinding(granted *Relation, commands []event.Command, got share) finding.Finding {
	var words, unset []string
	for _, command := range commands {
		words = append(words, keyword(command))
	}
	role := c.is.Worker.Role
	f := finding.Finding{Severity: finding.Warning, Subject: granted.Name, Cause: event.Cause{Code: got.code, Command: commands[0], Settings: got.settings,
		Summary: fmt.Sprintf("%s may get only some rows of %s for %s: %s.", role, granted.Name, humanize.List(words), got.reason), Policies: published(got.rel, commands[0], false)}}
	for _, p := range got.rel.policies(commands[0]) {
		f.Objects = append(f.Objects, cause.ObjectOf(event.KindPolicy, p.Name+" on "+got.rel.Name))
	}
	f.Objects = append(f.Objects, objectOf(got.rel))
	if got.passes != none {
		return f
	}

	f.Severity, f.Summary = finding.Critical, fmt.Sprintf("%s gets no row of %s for %s: %s.", role, granted.Name, humanize.List(words), got.reason)
	for _, setting := range got.settings {
		if setting.Unset {
			unset = append(unset, setting.Name)
		}
	}
	if len(unset) > 0 {
		f.Fixes = append(f.Fixes, event.Fix{Summary: "Have the worker set " + humanize.List(unset) + " with SET LOCAL. If it already does, say so with --setting."})
	}
	// Which rows the role needs is not known, so it gets no more than those that it can already read.
	reading := conditionSQL(got.rel, event.Select, false)
	if got.code == event.NoPolicy && got.rel == granted && reading != "false" {
		m := cause.Remedy{Role: c.is.live.Acting, Table: granted.live}
		for _, command := range commands {
			m.Policies = append(m.Policies, rules.Policy{Command: string(command), Using: humanize.If(command != rules.Insert, reading), Check: humanize.If(command == rules.Insert, reading)})
		}
		f.Fixes = append(f.Fixes, m.Fixes(c.is.live.Rules, c.queue)...)
	} else if got.code == event.NoPolicy {
		f.Fixes = append(f.Fixes, event.Fix{Summary: fmt.Sprintf("Give %s a policy on %s for the rows that it needs, and for no other role.", cmp.Or(got.rel.As, role), got.rel.Name)})
	}
	f.Fixes = append(f.Fixes, event.Fix{Summary: fmt.Sprintf("If %s never runs %s on %s, revoke that privilege.", role, humanize.List(words), granted.Name)})
	return f
}
