package cause

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// grant is a privilege that a role lacks.
type grant struct {
	role    rules.Role
	command event.Command
	what    string
	sql     string
}

func newGrant(role rules.Role, command event.Command, what string) grant {
	return grant{role: role, command: command, what: what, sql: fmt.Sprintf("GRANT %s TO %s;", what, role.Name)}
}

var inProse = strings.NewReplacer(" ON SCHEMA ", " on schema ", " ON FUNCTION ", " on function ", " ON PROCEDURE ", " on procedure ", " ON ", " on ")

func (s situation) privilegeMissing() *event.Cause {
	missing := s.missingGrants()
	if cause := cmp.Or(s.functionRefusesFiltering(), s.forbiddenBySetting()); cause != nil && len(missing) == 0 {
		return cause
	}
	cause := &event.Cause{Code: event.PrivilegeMissing, Command: s.fault.Command, Fixes: s.undo(changesWhoTheWorkerIs)}
	statement := "poll of"
	if s.fault.Stage == event.StageWrite {
		cause.Command, statement = s.fault.Statement(), "write to"
	}
	if len(missing) == 0 {
		cause.Summary = fmt.Sprintf("%s lacks a privilege that its %s %s needs", s.Claimer.Name, statement, s.Named().Name)
		if s.fault.Err != nil {
			cause.Summary += ": " + pg.Describe(s.fault.Err)
		}
		cause.Summary += "."
		return cause
	}

	first := missing[0]
	who := first.role.Name
	if s.AsOwner() && first.role.OID == s.Claimer.OID {
		who = s.who(culprit{relation: s.Named()})
	}
	cause.Summary = fmt.Sprintf("The worker's %s %s fails because %s lacks %s.", statement, s.Named().Name, who, describeGrants(missing))
	if first.what == s.Acting.Name {
		cause.Summary = fmt.Sprintf("%s may not switch to role %s, so the worker cannot poll %s.", first.role.Name, s.Acting.Name, s.Named().Name)
	}
	// A function that ran as its owner was there to keep the table from the worker.
	if !slices.ContainsFunc(s.toUndo(changesWhoTheWorkerIs), func(c Change) bool { return c.After == securityInvoker }) {
		cause.Fixes = append(cause.Fixes, s.grantFix(missing))
	}
	return cause
}

// describeGrants lists in prose what the role of the first grant lacks.
func describeGrants(missing []grant) string {
	var lacks []string
	for _, g := range missing {
		if g.role.OID == missing[0].role.OID {
			lacks = append(lacks, inProse.Replace(g.what))
		}
	}
	return humanize.List(lacks)
}

func (s situation) grantFix(missing []grant) event.Fix {
	statements, all := s.grantStatements(append(missing, s.libraryGrants()...))
	if !all {
		return s.separateRole()
	}
	summary := "Grant what is missing"
	revoked := slices.ContainsFunc(s.recent, func(c Change) bool { return c.Kind == event.KindGrant })
	if revoked && len(s.toUndo(changesWhoTheWorkerIs)) == 0 {
		summary = "Undo the change by granting what is missing"
	}

	// A worker that was the owner has lost its exemption from row-level security as well.
	if base := s.Base(); base != nil && len(s.tenantScope()) == 0 {
		closed := s.closedAccess(culprit{code: event.PrivilegeMissing, relation: base})
		closed = slices.DeleteFunc(closed, func(a tableAccess) bool { return !s.mayGiveMore(s.Role(a.table.Actor)) })
		statements = append(statements, s.newPolicies(closed, "true")...)
		summary += humanize.If(len(closed) > 0, ", and add the policies that "+s.Claimer.Name+" lacks, provided that no end user's request runs as that role")
	}
	return event.Fix{Summary: summary + ".", SQL: script(statements)}
}

// grantStatements returns the SQL of the grants that only the worker gains by, and whether that is all of them.
func (s situation) grantStatements(grants []grant) (statements []string, all bool) {
	all = true
	for _, g := range grants {
		switch {
		case !s.mayGiveMore(g.role):
			all = false
		case !slices.Contains(statements, g.sql):
			statements = append(statements, g.sql)
		}
	}
	return statements, all
}

// libraryGrants lists what the worker lacks of the privileges that its preset says it needs.
func (s situation) libraryGrants() []grant {
	if s.Base() == nil || len(s.queue.Library.Commands) == 0 || len(s.Views()) > 0 {
		return nil
	}
	var missing []grant
	for _, access := range s.neededAccess() {
		for _, command := range access.commands {
			if what := s.lacking(access.table, command); what != "" {
				missing = append(missing, newGrant(s.Role(access.table.Actor), command, what+" ON "+access.table.Name))
			}
		}
	}
	return missing
}

// missingGrants lists what the claim needs and the catalog shows to be missing.
func (s situation) missingGrants() []grant {
	var missing []grant
	need := func(g grant) {
		if !slices.ContainsFunc(missing, func(other grant) bool { return other.sql == g.sql }) {
			missing = append(missing, g)
		}
	}
	if !s.Login.CanAssume(s.Acting) {
		need(newGrant(s.Login, event.Select, s.Acting.Name))
	}
	for _, g := range slices.Concat(s.functionGrants(), s.columnGrants()) {
		need(g)
	}
	for _, rel := range s.Used(rules.OnPath, rules.InPending) {
		actor := s.Role(rel.Actor)
		// The names in a view or a policy were resolved when it was created, and need no USAGE.
		if !rel.SchemaUsage && (rel == s.Named() || rel.Use == rules.InPending) {
			need(newGrant(actor, event.Select, "USAGE ON SCHEMA "+rel.Schema))
		}
		for _, command := range s.queue.Claim {
			claimed := rel.Use == rules.OnPath && (rel.IsView() || rel == s.Base()) && (rel == s.Named() || !s.Named().Rewritten)
			if what := s.lacking(rel, command); what != "" && (command == event.Select || claimed) {
				need(newGrant(actor, command, what+" ON "+rel.Name))
			}
		}
	}
	for _, g := range s.missingForPolicies() {
		need(g)
	}
	return missing
}

// lacking returns the privilege for a command that the relation's actor lacks, as written in GRANT.
func (s situation) lacking(rel *rules.Relation, command event.Command) string {
	held := rel.Privileges[command]
	if !held.Any() {
		if columns := s.formerColumns(rel, command); len(columns) > 0 {
			return onColumns(command, columns)
		}
		return keyword(command)
	}
	if held.Whole || command != event.Select || rel != s.Named() {
		return ""
	}
	key := s.queue.Key
	if len(key) == 0 && len(s.Table.Keys) > 0 {
		key = s.Table.Keys[0]
	}
	tested := s.Table.ColumnsIn(s.queue.Pending)
	var columns []string
	for _, column := range s.Table.Columns {
		if (slices.Contains(key, column.Raw) || slices.Contains(tested, column)) && !slices.Contains(held.Columns, column.Name) {
			columns = append(columns, column.Name)
		}
	}
	if len(columns) == 0 {
		return ""
	}
	return onColumns(command, columns)
}

// formerColumns returns the columns to which a recently revoked privilege was limited, if it was.
func (s situation) formerColumns(rel *rules.Relation, command event.Command) []string {
	for _, change := range slices.Backward(s.recent) {
		if change.Kind != event.KindGrant || change.Object != s.Role(rel.Actor).Name+" on "+rel.Name {
			continue
		}
		_, list, limited := strings.Cut(change.Before, keyword(command)+" (")
		if limited {
			list, _, _ = strings.Cut(list, ")")
			names := strings.Split(list, ", ")
			return columnNames(pick(rel.Columns, func(i int) bool { return slices.Contains(names, rel.Columns[i].Name) }))
		}
	}
	return nil
}

// missingForPolicies lists what the policies use and the worker may not. Whether that
// matters depends on which functions run with their owner's rights, so it lists only
// what the server's error names.
func (s situation) missingForPolicies() []grant {
	if s.fault.Err == nil || s.Base() == nil {
		return nil
	}
	blamed := func(name string) bool { return rules.Mentions(s.fault.Err.Error(), strings.Trim(name, `"`)) }
	var missing []grant
	inputs := s.ClaimInputs(s.queue.Claim)
	if len(s.fault.Policies) > 0 {
		inputs = s.Inputs(s.fault.Policies, nil)
	}
	for _, table := range inputs.Tables {
		actor := s.Role(table.Actor)
		inSchema := !table.SchemaUsage && blamed(table.Schema)
		if inSchema {
			missing = append(missing, newGrant(actor, event.Select, "USAGE ON SCHEMA "+table.Schema))
		}
		if !table.Privileges[event.Select].Whole && (inSchema || blamed(table.Bare)) {
			missing = append(missing, newGrant(actor, event.Select, selectFor(table, inputs.Text)+" ON "+table.Name))
		}
	}
	for _, function := range inputs.Functions {
		if !function.Executable && blamed(function.Bare) {
			missing = append(missing, newGrant(s.Claimer, event.Select, "EXECUTE ON FUNCTION "+function.Signature))
		}
	}
	return missing
}

// selectFor returns the SELECT privilege on just those columns of a table that some
// policies and functions name, since it may be a table of users or keys.
func selectFor(table *rules.Relation, definitions string) string {
	columns, star := table.ColumnsRead(definitions)
	if star || len(table.Columns) == 0 {
		return "SELECT"
	}
	// A query that names no column still needs the privilege on one.
	return onColumns(event.Select, columnNames(orElse(columns, table.Columns[:1])))
}

func columnNames(columns []rules.Column) []string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = column.Name
	}
	return names
}
