// Package rules reads from PostgreSQL's catalog everything that decides which
// jobs a worker can obtain, and answers the questions about it that need no row.
package rules

import (
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/mask"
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
	Claimer Role // whom the job table is judged as: Acting, or the owner of a SECURITY DEFINER claim function
	Watcher Role
	Roles   []Role // those, the owners of views on the way, and all their groups

	Relations []Relation
	Functions []Function
	// ClaimFunction is nil if the worker claims by itself.
	ClaimFunction *ClaimFunction
	Needs         []Need
	// Installed holds those of the subject's probe functions that exist, by name.
	Installed map[string]Installed
	// Volatile holds the raw names of the functions in the worker's writes that may have effects.
	Volatile []string
	// Names are the long string literals in the rules that only name something, and so need no masking.
	Names mask.Names

	// Fingerprint is what FingerprintQuery returns for as long as these rules hold.
	Fingerprint      string
	FingerprintQuery pg.Statement
}

// Table describes the job table's columns and keys.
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

	// These are set in the Columns of a Relation.
	TypeName  string
	Collation string // empty if it is the type's
	Default   string // or, if it is Generated, its expression
	Generated bool
}

// Function is a function that a policy or view reaches.
type Function struct {
	OID        pg.OID
	Bare       string
	Signature  string // with its schema
	Definition string
	Executable bool     // by the claimer
	Private    bool     // PUBLIC may not execute it
	Calls      []pg.OID // from the catalog, and from the names in its body
	Reads      []pg.OID
}

// Installed is a probe function as it is now.
type Installed struct {
	Source string
	Owner  pg.OID
	// Unaltered is true when it runs as install made it to, and the watcher may call it.
	Unaltered bool
}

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

// WatcherPrivilege is the watcher's SELECT on the job table.
func (r *Rules) WatcherPrivilege() Privilege {
	for _, rel := range r.Used(ForWatcher) {
		if rel.OID == r.Table.OID {
			return rel.Privileges[event.Select]
		}
	}
	return Privilege{}
}

// UnreadByWatcher returns the quoted names of the job's columns that some policies read and the watcher may not.
func (r *Rules) UnreadByWatcher(policies []Policy) []string {
	return r.WatcherPrivilege().Lacks(ColumnsOf(policies))
}

// Role returns the role with the given OID, which must be a relation's actor.
func (r *Rules) Role(oid pg.OID) Role {
	if i := slices.IndexFunc(r.Roles, func(role Role) bool { return role.OID == oid }); i >= 0 {
		return r.Roles[i]
	}
	return Role{}
}

// Mask takes possible secrets out of SQL that is part of these rules.
func (r *Rules) Mask(sql string) mask.Text { return mask.SQL(sql, r.Names) }
