package rules

import (
	"slices"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Use is why a relation matters.
type Use string

// The uses.
const (
	OnPath     Use = "path"      // what the worker names, and all beneath it if that is a view
	InPending  Use = "predicate" // read by the queue's pending condition
	InPolicy   Use = "policy"    // read by a policy or by a function that one calls
	Directly   Use = "direct"    // the job table as the worker would read it without its view
	ForWatcher Use = "watcher"   // the job table and those of the condition, as the watcher
	InLibrary  Use = "library"   // another table that the worker's queue library uses
)

// Insert is a command that some queue libraries need, though it never claims a job.
const Insert event.Command = "insert"

// Relation is a table or view, with the privileges and policies of one role.
type Relation struct {
	OID       pg.OID
	Name      string // with its schema
	Bare      string
	Schema    string
	Kind      string // pg_class.relkind
	Owner     string
	Ownership Ownership
	Columns   []Column  // only where Use is OnPath or InPolicy
	Parents   []pg.OID  // of a partition
	Triggers  []Trigger // only where Use is OnPath
	Use       Use
	// Actor is the role whose privileges and policies count here: beneath a
	// view that is the view's owner, unless it is a security_invoker one.
	Actor pg.OID

	RowSecurity  bool
	Forced       bool
	OwnedByActor bool // itself, or through a group whose rights it inherits
	// Bound is true when row-level security applies to the actor.
	Bound bool
	// Policies are all that have a USING clause, whichever roles they are for.
	Policies []Policy
	// CheckOnly are the policies without one. They let no existing row through.
	CheckOnly []Policy

	SchemaUsage bool
	Privileges  map[event.Command]Privilege
	Grantees    []string // quoted; the roles that hold a privilege on it or on a column
	// Shared is true when a role other than the actor, the worker and the watcher
	// may use it, so that a change to its policies or definition can affect that role.
	Shared bool

	Definition string   // of a view
	Options    []string // of a view
	Rewritten  bool     // a view whose writes are done by a trigger or rule
	Public     bool     // end users may read it
	Calls      []pg.OID // the functions that a view calls
}

// Ownership is what decides who can give a relation and its schema back to their owners.
type Ownership struct {
	BySuperuser bool
	// MayCreate is true when the owner has CREATE on the schema, which ALTER ... OWNER TO requires.
	MayCreate         bool
	SchemaOwner       string // quoted
	SchemaBySuperuser bool
	SchemaByActor     bool // itself, or through a group whose rights it inherits
}

// Privilege is what a role holds on a relation for one command.
type Privilege struct {
	Whole   bool
	Columns []string // quoted; where it does not hold the whole
}

// Any reports whether the privilege is held on anything at all.
func (p Privilege) Any() bool { return p.Whole || len(p.Columns) > 0 }

// Lacks returns the quoted names of the columns that the privilege does not cover.
func (p Privilege) Lacks(columns []Column) []string {
	var names []string
	for _, column := range columns {
		if !p.Whole && !slices.Contains(p.Columns, column.Name) && !slices.Contains(names, column.Name) {
			names = append(names, column.Name)
		}
	}
	return names
}

// IsView reports whether the relation is an ordinary view.
func (r *Relation) IsView() bool { return r.Kind == "v" }
