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

// needSituation is a situation whose table is a needed one, and whose claim is the need's commands.
type needSituation struct {
	situation
	need rules.Need
	jobs *rules.Rules
}

func (s situation) ofNeed(need rules.Need) needSituation {
	n := needSituation{situation: s, need: need, jobs: s.Rules}
	n.Rules, n.queue = need.Rules, queueOfNeed(s.queue, need)
	n.unset = slices.DeleteFunc(slices.Clone(s.unset), n.handlerSets)
	return n
}

func queueOfNeed(queue config.Queue, need rules.Need) config.Queue {
	return config.Queue{Pending: "true", Claim: need.Config.Commands, Worker: queue.Worker}
}

func (n needSituation) handlerSets(name string) bool {
	return slices.ContainsFunc(n.need.Config.Settings, func(setting config.NeedSetting) bool { return setting.Name == name })
}

// needMissed returns the cause when the worker cannot reach a row that a job needs.
func (s situation) needMissed(ctx context.Context, p *probe.Prober, result probe.Result) *event.Cause {
	n := s.ofNeed(s.Needs[s.fault.Item])
	if s.fault.Kind == probe.Denied {
		return n.denied()
	}
	try := func(policies []rules.Policy) []probe.PolicyResult { return p.TryNeeded(ctx, result, policies) }
	return n.filtered(n.withFurtherObstacles(n.blame(try), try), "")
}

func (n needSituation) denied() *event.Cause {
	cause := &event.Cause{Code: event.PrivilegeMissing, Command: n.fault.Command, Tables: []string{n.Table.Name}, Fixes: n.undo(changesWhoTheWorkerIs)}
	lacks := "a privilege"
	if missing := n.missingGrants(); len(missing) > 0 {
		lacks = describeGrants(missing)
		cause.Fixes = append(cause.Fixes, n.fix(culprit{code: event.PrivilegeMissing, relation: n.Base()}))
	} else if n.fault.Err != nil {
		lacks += " (" + pg.Describe(n.fault.Err) + ")"
	}
	cause.Summary = fmt.Sprintf("%s cannot %s the rows of %s that its jobs need, because it lacks %s.", n.Acting.Name, verbs[n.fault.Command], n.Table.Name, lacks)
	return cause
}

// filtered returns the cause when policies hide needed rows. may is "can " where that is only a risk.
func (n needSituation) filtered(c culprit, may string) *event.Cause {
	cause, inputs, unset := n.describeFilter(c)
	cause.Tables = slices.Insert(cause.Tables, 0, n.Table.Name)
	subject, ending := c.subject(n.Table.Name)
	ending = humanize.If(may == "", ending)
	switch {
	case len(c.policies) == 0 || c.code == event.PolicyError || c.checkOnly():
		cause.Summary = fmt.Sprintf("The jobs of %s need rows of %s. %s", n.jobs.Table.Name, n.Table.Name, n.headline(c))
	case c.command == event.Select:
		cause.Summary = fmt.Sprintf("%s %shide%s rows that the jobs need from %s", subject, may, ending, n.Acting.Name)
	default:
		cause.Summary = fmt.Sprintf("%s %skeep%s %s from running %s on rows that the jobs need", subject, may, ending, n.Acting.Name, keyword(c.command))
	}
	cause.Summary += dependence(c, inputs, unset) + "."

	cause.Fixes = n.undo(func(change Change) bool { return n.explainsFilter(change, c, inputs) })
	if len(unset) > 0 {
		cause.Fixes = append(cause.Fixes, event.Fix{Summary: fmt.Sprintf(
			"Have the job's handler set %s before it uses %s. If it already does, say so in that need's `settings`.", humanize.List(unset), n.Table.Name)})
	}
	cause.Fixes = append(cause.Fixes, n.fix(c))
	return cause
}

// fix gives the worker the rows that its jobs refer to, and no others.
func (n needSituation) fix(c culprit) event.Fix {
	if !n.mayGiveMore(n.Acting) {
		return n.separateRole()
	}
	statements, _ := n.grantStatements(n.missingGrants())
	summary := "Grant what is missing"
	if !n.Base().Bound && len(statements) > 0 {
		summary = fmt.Sprintf("Grant what is missing, provided that %s may have every row of %s: no policy limits it to those that its jobs refer to", n.Acting.Name, n.Table.Name)
	}
	closed := n.closedAccess(c)
	if c.command != event.Select && c.code != event.PrivilegeMissing {
		closed = withoutSelect(closed, c.relation)
	}
	restrictive := slices.ContainsFunc(slices.Concat(c.policies, c.alsoRejecting), func(p rules.Policy) bool { return p.Restrictive })
	condition := n.referredTo()
	advice := fmt.Sprintf("Make the policies of %s pass, for %s, the rows that its jobs refer to. No SQL is given, because ", n.Table.Name, n.Acting.Name)
	if restrictive || len(closed) > 0 && condition == "" || c.code == event.PolicyError {
		return event.Fix{Summary: advice + "an exception for all rows would give it more than it needs."}
	}
	// The policy would read finished jobs too, and any that is added later.
	if len(closed) > 0 && n.need.CastMayFail() {
		return event.Fix{Summary: advice + "with the cast in `where` one malformed job would make its queries of that table fail. " +
			"To get SQL, guard the cast, as in " + rules.GuardedCast + "."}
	}
	if len(closed) > 0 {
		for _, command := range closed[0].commands {
			statements = append(statements, fmt.Sprintf("CREATE POLICY %s ON %s FOR %s TO %s USING (%s);",
				n.Base().FreePolicyName("worker_"+policyVerbs[command]+"_needed"), n.Table.Name, keyword(command), n.Acting.Name, condition))
		}
		summary = fmt.Sprintf("Give %s the rows of %s that the jobs which it sees refer to, provided that no end user's request runs as that role", n.Acting.Name, n.Table.Name)
	}
	return n.fixQuoting(summary+".", statements, []string{condition})
}

// referredTo returns the condition that a job which the worker sees needs a row. It
// returns "" if a policy with that condition would raise an error.
func (n needSituation) referredTo() string {
	jobs := n.jobs.Base()
	recursive := slices.ContainsFunc(n.jobs.Used(rules.InPolicy), func(rel *rules.Relation) bool { return rel.OID == n.Table.OID })
	if jobs == nil || jobs.OID != n.jobs.Table.OID || jobs.Actor != n.Acting.OID || !jobs.Privileges[event.Select].Whole || recursive || n.need.Alias != n.Table.Bare {
		return ""
	}
	join := n.need.Join
	if strings.Contains(join, "--") {
		join += "\n"
	}
	return fmt.Sprintf("EXISTS (SELECT FROM %s WHERE %s)", jobs.Name, join)
}
