package cause

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// tableAccess is the commands that the worker must be able to run on one table.
type tableAccess struct {
	table    *rules.Relation
	commands []event.Command
}

// neededAccess lists what the worker needs: its claim on the job table, SELECT on what
// its poll reads, and whatever else its preset says that the library runs.
func (s situation) neededAccess() []tableAccess {
	base := tableAccess{s.Base(), s.queue.Claim}
	if len(s.Views()) == 0 {
		base.commands = inOrder(s.queue.Claim, s.queue.Library.Commands)
	}
	needed := []tableAccess{base}
	for _, rel := range slices.Concat(s.Used(rules.OnPath, rules.InPending), s.Used(rules.InLibrary)) {
		if slices.ContainsFunc(needed, func(a tableAccess) bool { return a.table.OID == rel.OID }) || rel.IsView() {
			continue
		}
		access := tableAccess{table: rel}
		if rel.Use != rules.InLibrary {
			access.commands = []event.Command{event.Select}
		}
		if rel.Schema == s.Table.Schema && rel.Actor == s.Claimer.OID {
			access.commands = inOrder(access.commands, s.queue.Library.Tables[rel.Bare])
		}
		needed = append(needed, access)
	}
	return needed
}

// inOrder merges lists of commands.
func inOrder(lists ...[]event.Command) []event.Command {
	return slices.DeleteFunc([]event.Command{event.Select, rules.Insert, event.Update, event.Delete}, func(command event.Command) bool {
		return !slices.Contains(slices.Concat(lists...), command)
	})
}

// closedAccess returns the part of the needed access for which the worker lacks a permissive policy.
func (s situation) closedAccess(c culprit) []tableAccess {
	var closed []tableAccess
	for i, access := range s.neededAccess() {
		isBase, isCulprit := i == 0, access.table.OID == c.relation.OID
		if isCulprit {
			access.table = c.relation
		}
		// Policies that depend on the row are left alone unless they may be what hides the jobs.
		suspect := c.code != event.RestrictivePolicy && c.code != event.PrivilegeMissing && (isCulprit || !isBase)
		access.commands = slices.DeleteFunc(slices.Clone(access.commands), func(command event.Command) bool {
			rejectsJobs := isBase && slices.Contains(c.alsoClosed, command)
			passesJobs := !suspect && !rejectsJobs && access.table.HasPermissive(command)
			return access.table.Admits(command) || passesJobs
		})
		if len(access.commands) > 0 {
			closed = append(closed, access)
		}
	}
	return closed
}

// policyFix lets the worker, and no other role, past the culprit and past the rest of what it needs.
func (s situation) policyFix(c culprit) event.Fix {
	actor, closed := s.Role(c.relation.Actor), s.closedAccess(c)
	if !s.mayGiveMore(actor) || slices.ContainsFunc(closed, func(a tableAccess) bool { return !s.mayGiveMore(s.Role(a.table.Actor)) }) {
		return s.separateRole()
	}
	var restrictive []rules.Policy
	for _, policy := range slices.Concat(c.policies, c.alsoRejecting) {
		if policy.Restrictive && !slices.Contains(policyNames(restrictive), policy.Name) {
			restrictive = append(restrictive, policy)
		}
	}
	condition := "true"
	if scope := s.tenantScope(); len(scope) > 0 {
		if c.command != event.Select {
			closed = withoutSelect(closed, c.relation)
		}
		condition = s.scopedCondition(c, scope, restrictive, closed)
		if condition == "" {
			return s.scopedAdvice(c, scope)
		}
	}

	statements, quoted := s.exceptions(c.relation, restrictive)
	statements = slices.Concat(s.restated(c.relation, restrictive), statements, s.newPolicies(closed, condition))
	grants, _ := s.grantStatements(append(s.missingGrants(), s.libraryGrants()...))
	summary := s.policyFixSummary(actor, restrictive, closed, condition != "true")
	return s.fixQuoting(summary, append(statements, grants...), append(quoted, condition))
}

func (s situation) policyFixSummary(actor rules.Role, restrictive []rules.Policy, closed []tableAccess, scoped bool) string {
	var steps, opened []string
	for _, access := range closed {
		var commands []string
		for _, command := range access.commands {
			commands = append(commands, keyword(command))
		}
		opened = append(opened, humanize.List(commands)+" on "+access.table.Name)
	}
	if len(opened) > 0 {
		steps = append(steps, "Give "+actor.Name+" its own policy for "+strings.Join(opened, ", and for ")+humanize.If(scoped, ", for the rows that it can already read"))
	}
	if len(restrictive) > 0 {
		steps = append(steps, "Except "+s.Claimer.Name+" from "+named("policy", "policies", policyNames(restrictive)))
	}
	for i := 1; i < len(steps); i++ {
		steps[i] = lowerFirst(steps[i])
	}
	return cmp.Or(strings.Join(steps, ", and "), "Grant "+actor.Name+" what is missing") + ", provided that no end user's request runs as that role."
}

var policyVerbs = map[event.Command]string{event.Select: "reads", rules.Insert: "inserts", event.Update: "updates", event.Delete: "deletes"}

// newPolicies returns a CREATE POLICY for each command, since FOR ALL would allow more.
func (s situation) newPolicies(closed []tableAccess, condition string) []string {
	rows := "all"
	if condition != "true" {
		rows = "own"
	}
	var statements []string
	for _, access := range closed {
		for _, command := range access.commands {
			clause := "USING"
			if command == rules.Insert {
				clause = "WITH CHECK"
			}
			statements = append(statements, fmt.Sprintf("CREATE POLICY %s ON %s FOR %s TO %s %s (%s);",
				access.table.FreePolicyName("worker_"+policyVerbs[command]+"_"+rows), access.table.Name,
				keyword(command), s.Role(access.table.Actor).Name, clause, condition))
		}
	}
	return statements
}

// exceptions returns statements that except the worker from restrictive policies, and
// the policies' text that they quote. A policy that filters the watcher excepts that too.
func (s situation) exceptions(table *rules.Relation, policies []rules.Policy) (statements, quoted []string) {
	for _, policy := range policies {
		// Beneath a view, current_user is still the role that reads the view.
		roles := []rules.Role{s.Claimer}
		if s.filtersWatcher(table, policy) {
			roles, statements = append(roles, s.Watcher), append(statements, s.watcherGrants(policy)...)
		}
		check := humanize.If(policy.Check != "", " WITH CHECK ("+rules.Exception(policy.Check, s.Claimer)+")")
		using := humanize.If(policy.Using != "", " USING ("+rules.Exception(policy.Using, roles...)+")")
		statements = append(statements, fmt.Sprintf("ALTER POLICY %s ON %s%s%s;", policy.Name, table.Name, using, check))
		quoted = append(quoted, policy.Using, policy.Check)
	}
	return statements, quoted
}

// restated returns policies that keep the FOR ALL ones among some restrictive policies
// in force for the commands that the worker does not need. An exception would lift those too.
func (s situation) restated(table *rules.Relation, policies []rules.Policy) (statements []string) {
	needed := s.queue.Claim
	for _, access := range s.neededAccess() {
		if access.table.OID == table.OID {
			needed = access.commands
		}
	}
	if len(s.queue.Writes) > 0 && table.OID == s.Base().OID {
		needed = inOrder(needed, []event.Command{event.Update})
	}
	for _, command := range []event.Command{rules.Insert, event.Update, event.Delete} {
		var using, check []string
		for _, policy := range policies {
			if policy.Command != "all" || slices.Contains(needed, command) {
				continue
			}
			if command != rules.Insert && policy.Using != "" {
				using = append(using, policy.Using)
			}
			if command != event.Delete {
				check = append(check, cmp.Or(policy.Check, policy.Using))
			}
		}
		clause := func(name string, conditions []string) string {
			all := strings.Join(conditions, ") AND (")
			return humanize.If(len(conditions) == 1, " "+name+" ("+all+")") + humanize.If(len(conditions) > 1, " "+name+" (("+all+"))")
		}
		if len(using)+len(check) > 0 {
			// The exception goes by current_user, so beneath a view it also holds for the worker's own statements.
			roles := s.Claimer.Name + humanize.If(table.Actor != s.Claimer.OID, ", "+s.Role(table.Actor).Name)
			statements = append(statements, fmt.Sprintf("CREATE POLICY %s ON %s AS RESTRICTIVE FOR %s TO %s%s%s;",
				table.FreePolicyName("worker_"+policyVerbs[command]+"_as_before"), table.Name, keyword(command), roles,
				clause("USING", using), clause("WITH CHECK", check)))
		}
	}
	return statements
}

// fixQuoting returns a fix whose statements quote text from the rules. If any of that
// text must be masked the SQL is left out, since running it would store the mask.
func (s situation) fixQuoting(summary string, statements, quoted []string) event.Fix {
	if !s.unmasked && slices.ContainsFunc(quoted, func(sql string) bool { return len(s.Mask(sql).Hidden) > 0 }) {
		return event.Fix{Summary: sentences(summary, maskedSQL)}
	}
	return event.Fix{Summary: summary, SQL: script(statements)}
}
