package rules

import (
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Policy is a row-level security policy.
type Policy struct {
	Raw         string
	Name        string
	Command     string // "all" or an event.Command
	Restrictive bool
	Roles       []string // quoted, or PUBLIC
	Using       string
	Check       string
	ForActor    bool // its roles include the relation's actor
	ForEndUsers bool
	Columns     []Column // of its own table
	Calls       []pg.OID
	Reads       []pg.OID // other tables and views

	// exemptsActor is true when Using is an [Exception] for the actor, who is the watcher.
	exemptsActor bool
}

func (p Policy) appliesTo(command event.Command) bool {
	return p.ForActor && (p.Command == "all" || p.Command == string(command))
}

// PassesAll reports whether the policy passes every row for the relation's actor.
func (p Policy) PassesAll() bool { return p.Using == "true" || p.exemptsActor }

// PassesNone reports whether the policy is USING (false).
func (p Policy) PassesNone() bool { return p.Using == "false" }

// Exception returns a condition that is true for the given roles, and is the given
// condition for all others. It uses CASE because OR may still evaluate the
// condition, which may raise an error.
func Exception(condition string, roles ...Role) string {
	var branches strings.Builder
	for _, role := range roles {
		branches.WriteString(" WHEN current_user = " + pg.Literal(role.Raw) + " THEN true")
	}
	return "CASE" + branches.String() + " ELSE " + condition + " END"
}

// Alternative returns a condition that is the alternative for a role, and the given condition for all others.
func Alternative(condition string, role Role, alternative string) string {
	return "CASE WHEN current_user = " + pg.Literal(role.Raw) + " THEN " + alternative + " ELSE " + condition + " END"
}

// exceptionHead matches the start of an Exception as PostgreSQL prints it back.
// Anything around the CASE would put a parenthesis first.
var exceptionHead = regexp.MustCompile(`^\s*CASE(?:\s+WHEN \(CURRENT_USER = '(?:[^']|'')+'::name\) THEN true\n)+`)

// excepts reports whether the policy's USING clause is an Exception for a role.
func (p Policy) excepts(role Role) bool {
	return strings.Contains(exceptionHead.FindString(p.Using), "(CURRENT_USER = "+pg.Literal(role.Raw)+"::name)")
}

// ColumnsOf returns the columns of their table that some policies read.
func ColumnsOf(policies []Policy) []Column {
	var columns []Column
	for _, policy := range policies {
		for _, column := range policy.Columns {
			if !slices.Contains(columns, column) {
				columns = append(columns, column)
			}
		}
	}
	return columns
}
