// Package rules reads from PostgreSQL's catalog everything that decides which
// jobs a worker can obtain, and says what follows from it without any row.
package rules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Rules is one reading of the catalog. It is not changed once loaded.
//
// Fields called Name are quoted where SQL needs it, and so can be both shown and
// run; fields called Raw are not.
type Rules struct {
	ServerVersion int
	Database      string // quoted
	Table         Table
	Reads         pg.OID // what the worker's query names

	Login   Role // whom the worker logs in as
	Acting  Role // whom it queries as: Login, unless it switches role
	Watcher Role
	Roles   []Role // those, the owners of views on the way, and all their groups

	Relations []Relation
	Functions []Function

	// Fingerprint is what FingerprintQuery returns for as long as these rules hold.
	Fingerprint      string
	FingerprintQuery pg.Statement
}

// Table is the shape of the job table.
type Table struct {
	OID    pg.OID
	Name   string // with its schema
	Bare   string // without
	Schema string
	Kind   string
	// Inherited is true when other tables inherit from it, which its keys do not span.
	Inherited bool
	Columns   []Column
	// Keys are the sets of raw column names that identify a row, best first.
	Keys [][]string
	// Ancestors are the tables that it is a partition or child of.
	Ancestors []pg.OID
}

// Column is a column of a table.
type Column struct {
	Raw       string
	Name      string
	Type      pg.OID
	ArrayType pg.OID // 0 if it cannot be part of a key
}

// Use is why a relation matters.
type Use string

// The uses.
const (
	OnPath     Use = "path"      // what the worker names, and all beneath it if that is a view
	InPending  Use = "predicate" // read by the queue's pending condition
	InPolicy   Use = "policy"    // read by a policy or by a function that one calls
	Directly   Use = "direct"    // the job table as the worker would meet it without its view
	ForWatcher Use = "watcher"   // the job table and those of the condition, as the watcher
)

// Relation is a table or view as one role meets it.
type Relation struct {
	OID     pg.OID
	Name    string // with its schema
	Bare    string
	Schema  string
	Kind    string // pg_class.relkind
	Owner   string
	Parents []pg.OID // of a partition
	Use     Use
	// Actor is the role whose privileges and policies count here: beneath a
	// view that is the view's owner, unless it is a security_invoker one.
	Actor pg.OID

	RowSecurity  bool
	Forced       bool
	OwnedByActor bool // itself, or through a group whose rights it inherits
	// Bound is true when row-level security applies to the actor.
	Bound bool
	// Policies are all that have a USING clause for reading, updating or
	// deleting, whomever they are for.
	Policies    []Policy
	PolicyNames []string // raw, of those and the rest

	SchemaUsage bool
	Privileges  map[event.Command]Privilege

	Definition string   // of a view
	Options    []string // of a view
	Rewritten  bool     // a view whose writes are done by a trigger or rule
	Public     bool     // end users may read it
	Calls      []pg.OID // the functions that a view calls
}

// Privilege is what a role holds on a relation for one command.
type Privilege struct {
	Whole   bool
	Columns []string // quoted; where it does not hold the whole
}

// Any reports whether the privilege is held on anything at all.
func (p Privilege) Any() bool { return p.Whole || len(p.Columns) > 0 }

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
}

// Function is a function that a policy or view reaches.
type Function struct {
	OID        pg.OID
	Bare       string
	Signature  string // with its schema
	Definition string
	Executable bool     // by the worker
	Calls      []pg.OID // from the catalog, and from the names in its body
	Reads      []pg.OID
}

// Role is a database role.
type Role struct {
	OID       pg.OID
	Raw       string
	Name      string
	CanLogin  bool
	Superuser bool
	BypassRLS bool
	Inherit   bool
	Connect   bool // to this database
	// EndUsers is true of anon and authenticated, and of any group of theirs.
	EndUsers bool
	// Lends is true when end users read a view of its, and so with its rights.
	Lends bool
	// Assumed is true when some ordinary login, not the watcher, can switch to it.
	Assumed bool
	// Assumable lists, of the roles in Rules.Roles, those that it can switch to.
	Assumable []pg.OID
	Groups    []Membership
	// Defaults are the settings, by lower-case name, that a login as this role
	// starts with in this database. They may be secret.
	Defaults map[string]string
}

// Membership is a role's direct membership of a group.
type Membership struct {
	Group   string // quoted
	Inherit bool
}

// Barred reports whether the catalog shows that no session can be this role. One
// without LOGIN is fine as long as some login can switch to it.
func (r Role) Barred() bool { return r.CanLogin && !r.Connect || !r.CanLogin && !r.Assumed }

// CanAssume reports whether the role may SET ROLE to another.
func (r Role) CanAssume(other Role) bool { return slices.Contains(r.Assumable, other.OID) }

// ReadOnly reports whether the worker's transactions start read-only, given what it sets for itself.
func (r *Rules) ReadOnly(settings map[string]string) bool {
	return isOn(cmp.Or(settings[ReadOnlySetting], r.Login.Defaults[ReadOnlySetting]))
}

// ReadOnlySetting makes a session's transactions start read-only.
const ReadOnlySetting = "default_transaction_read_only"

func isOn(value string) bool {
	return slices.Contains([]string{"on", "true", "t", "yes", "1"}, strings.ToLower(value))
}

// IsView reports whether the relation is an ordinary view.
func (r *Relation) IsView() bool { return r.Kind == "v" }

// Used returns the relations that matter for the given reasons.
func (r *Rules) Used(uses ...Use) []*Relation {
	var found []*Relation
	for i := range r.Relations {
		if slices.Contains(uses, r.Relations[i].Use) {
			found = append(found, &r.Relations[i])
		}
	}
	return found
}

// Named returns the relation that the worker's query names, or nil if there is none.
func (r *Rules) Named() *Relation {
	return r.onPath(func(rel *Relation) bool { return rel.OID == r.Reads })
}

// Base returns the table whose policies stand between the worker and the jobs,
// or nil if what the worker names does not lead to the job table.
func (r *Rules) Base() *Relation {
	return r.onPath(func(rel *Relation) bool {
		return rel.OID == r.Table.OID || slices.Contains(r.Table.Ancestors, rel.OID)
	})
}

// Views returns the views between the worker and the job table.
func (r *Rules) Views() []*Relation {
	return slices.DeleteFunc(r.Used(OnPath), func(rel *Relation) bool { return !rel.IsView() })
}

func (r *Rules) onPath(match func(*Relation) bool) *Relation {
	for i := range r.Relations {
		if rel := &r.Relations[i]; rel.Use == OnPath && match(rel) {
			return rel
		}
	}
	return nil
}

// Role returns the role with the given OID, which must be a relation's actor.
func (r *Rules) Role(oid pg.OID) Role {
	role, _ := r.findRole(func(role Role) bool { return role.OID == oid })
	return role
}

func (r *Rules) findRole(match func(Role) bool) (Role, bool) {
	if i := slices.IndexFunc(r.Roles, match); i >= 0 {
		return r.Roles[i], true
	}
	return Role{}, false
}
