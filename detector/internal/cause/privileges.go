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

var inProse = strings.NewReplacer(" ON SCHEMA ", " on schema ", " ON FUNCTION ", " on function ", " ON ", " on ")

func (s situation) privilegeMissing() *event.Cause {
	cause := &event.Cause{Code: event.PrivilegeMissing, Command: s.fault.Command}
	missing := s.missingGrants()
	cause.Fixes = s.restore(event.KindOwner, event.KindMembership, event.KindRoleAttribute)
	if setting, value := s.forbiddingSetting(); len(missing) == 0 && setting != "" {
		cause.Summary = fmt.Sprintf("The worker's claim on %s fails because of %s in the session of %s.", s.Named().Name, setting, s.Login.Name)
		cause.Settings = []event.Setting{{Name: setting}}
		cause.Fixes = []event.Fix{{
			Summary: "Change it for this role and have the worker reconnect; if the worker overrides it itself, say so in worker.settings.",
			SQL:     unless(s.Login.EndUsers, "ALTER ROLE %s IN DATABASE %s SET %s = %s;", s.Login.Name, s.Database, setting, value),
		}}
		return cause
	}
	if len(missing) == 0 {
		cause.Summary = fmt.Sprintf("%s lacks a privilege that its poll of %s needs", s.Acting.Name, s.Named().Name)
		if s.fault.Err != nil {
			cause.Summary += ": " + pg.Describe(s.fault.Err)
		}
		cause.Summary += "."
		return cause
	}

	first := missing[0]
	var lacks, statements []string
	for _, g := range missing {
		if g.role.OID == first.role.OID {
			lacks = append(lacks, inProse.Replace(g.what))
		}
		if s.sharedWithEndUsers(g.role) {
			statements = nil
			break
		}
		statements = append(statements, g.sql)
	}
	cause.Summary = fmt.Sprintf("The worker's poll of %s fails because %s lacks %s.", s.Named().Name, first.role.Name, humanize.List(lacks))
	if first.what == s.Acting.Name {
		cause.Summary = fmt.Sprintf("%s may not switch to role %s, so the worker cannot poll %s.", first.role.Name, s.Acting.Name, s.Named().Name)
	}
	if statements == nil {
		cause.Fixes = append(cause.Fixes, ownRole(s.Acting))
		return cause
	}
	cause.Fixes = append(cause.Fixes, event.Fix{Summary: "Grant what is missing.", SQL: strings.Join(statements, "\n")})
	return cause
}

// forbiddingSetting returns a setting that forbids the claim, and the value that would not.
func (s situation) forbiddingSetting() (name, value string) {
	switch {
	case pg.RefusedFiltering(s.fault.Err):
		return "row_security", "on"
	case s.fault.Err == nil && s.ReadOnly(s.queue.Worker.Settings):
		return rules.ReadOnlySetting, "off"
	}
	return "", ""
}

// missingGrants lists what the claim needs and the catalog shows not to be held.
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
	for _, rel := range s.Used(rules.OnPath, rules.InPending) {
		actor := s.Role(rel.Actor)
		// What a view or a policy names was resolved when it was made.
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

// lacking spells the privilege for a command that the relation's actor is without.
func (s situation) lacking(rel *rules.Relation, command event.Command) string {
	held, privilege := rel.Privileges[command], strings.ToUpper(string(command))
	if !held.Any() {
		return privilege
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
	return privilege + " (" + strings.Join(columns, ", ") + ")"
}

// missingForPolicies lists what the policies use and the worker may not. Whether
// that matters depends on which functions run with their owner's rights, so it
// goes by what the server's error names.
func (s situation) missingForPolicies() []grant {
	if s.fault.Err == nil {
		return nil
	}
	blamed := func(name string) bool { return rules.Mentions(pg.Describe(s.fault.Err), strings.Trim(name, `"`)) }
	var missing []grant
	inputs := s.ClaimInputs(s.queue.Claim)
	for _, table := range inputs.Tables {
		actor := s.Role(table.Actor)
		inSchema := !table.SchemaUsage && blamed(table.Schema)
		if inSchema {
			missing = append(missing, newGrant(actor, event.Select, "USAGE ON SCHEMA "+table.Schema))
		}
		if !table.Privileges[event.Select].Whole && (inSchema || blamed(table.Bare)) {
			missing = append(missing, newGrant(actor, event.Select, "SELECT ON "+table.Name))
		}
	}
	for _, function := range inputs.Functions {
		if !function.Executable && blamed(function.Bare) {
			missing = append(missing, newGrant(s.Acting, event.Select, "EXECUTE ON FUNCTION "+function.Signature))
		}
	}
	return missing
}
