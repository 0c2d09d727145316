// Package finding has the one type in which `audit` reports, whether it examines a
// queue, a role, or the difference from an earlier audit.
package finding

import (
	"slices"

	"github.com/blindspot-pg/blindspot/event"
)

// Severity ranks a finding.
type Severity string

// The severities, worst first.
const (
	Critical Severity = "critical" // the worker is locked out, or may have lost rows since the earlier audit
	Warning  Severity = "warning"  // some or all rows may be hidden as things stand
	Info     Severity = "info"     // one ordinary change would lock it out
)

// Rank is 0 for the worst severity, and higher for milder ones.
func (s Severity) Rank() int { return slices.Index([]Severity{Critical, Warning, Info}, s) }

// Finding is one thing that keeps rows from the worker, or could. Its text is masked.
type Finding struct {
	Severity Severity `json:"severity"`
	event.Cause

	// Subject is the queue or, in the audit of a role, the table with its schema.
	// JSON has it on the line that holds the finding.
	Subject string `json:"-"`
	// Before and After say what the worker had and has. They and Differences are
	// set only in a comparison with an earlier audit.
	Before      string             `json:"before,omitempty"`
	After       string             `json:"after,omitempty"`
	Differences []event.Difference `json:"differences,omitempty"`
	// Objects are what a migration would name to bring this about, likeliest first.
	Objects []Object `json:"objects,omitempty"`
}

// Object is something in the database. Its names are not quoted.
type Object struct {
	// Kind says what Name is: a policy, function or view for those kinds; a table, view,
	// function, schema or database for row_security, grant and owner; the group for
	// membership; the role for role_attribute; and the setting for role_setting.
	Kind   event.Kind `json:"kind"`
	Schema string     `json:"schema,omitempty"`
	Name   string     `json:"name"`
	Table  string     `json:"table,omitempty"` // of a policy; it is in Schema
	Role   string     `json:"role,omitempty"`  // that holds the grant, membership or default
	// Groups, if they are known, are all the roles through which Role can hold a grant.
	Groups []string `json:"-"`
}

// The kinds of object that are not rules, but can change what a rule means.
const (
	KindColumn event.Kind = "column" // of Table
	KindLabel  event.Kind = "label"  // of the enum that Table names
)

// Sort puts the worst findings first, and otherwise keeps their order.
func Sort(findings []Finding) {
	slices.SortStableFunc(findings, func(a, b Finding) int { return a.Severity.Rank() - b.Severity.Rank() })
}
