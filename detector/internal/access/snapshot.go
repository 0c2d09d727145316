// Package access records which rows a worker can reach, in a form that can be kept in
// a file, and proves that a later state of the database has taken none of them away.
package access

import (
	"cmp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/finding"
)

// format is the format of a Snapshot.
const format = 1

// Snapshot is everything that decides what a worker can reach. It holds no OID, and
// its secrets are replaced by stamps. Names are quoted, except those of columns.
type Snapshot struct {
	Format int `json:"format,omitempty"`
	// Config has the settings that say what the worker does, by key.
	Config map[string]*Text `json:"config,omitempty"`
	// Tables counts the lines that follow the first in the audit of a role.
	Tables    int         `json:"tables,omitempty"`
	Worker    *Worker     `json:"worker,omitempty"`
	Targets   []Target    `json:"targets,omitempty"`
	Roles     []Role      `json:"roles,omitempty"`
	Relations []*Relation `json:"relations,omitempty"`
	Functions []*Function `json:"functions,omitempty"`

	relations map[string]*Relation // by ID
	functions map[string]*Function
	// live is set only in a snapshot of the database as it is now.
	live *live
}

// live is what is known of the database beyond what is stored.
type live struct {
	*rules.Rules
	exists map[[2]string]bool // the raw schema and name of every relation and function
}

// Worker is the worker's session.
type Worker struct {
	Login    string `json:"login"`
	Role     string `json:"role"`
	Connects bool   `json:"connects"`
	// Defaults are the login's, for the settings that matter.
	Defaults map[string]Default `json:"defaults,omitempty"`
	// ClaimFunction is the ID of a function.
	ClaimFunction string `json:"claim_function,omitempty"`
}

// Default is a setting's default. Value is a stamp, unless it cannot be a secret.
type Default struct {
	Value  string        `json:"value"`
	Levels []rules.Level `json:"levels"`
}

// Target is a relation on which the worker runs commands.
type Target struct {
	// Use is "claim", "library" or "needs" for a queue, and empty for a role.
	Use      string          `json:"use,omitempty"`
	Relation string          `json:"relation"` // an ID
	Commands []event.Command `json:"commands"`
	// Jobs is the name of the table of whose rows `pending` is true.
	Jobs string `json:"jobs,omitempty"`
	// OnPath is true when its name alone means this relation to the worker.
	OnPath bool `json:"on_search_path,omitempty"`
}

// Role is a role that the worker is, acts as or belongs to.
type Role struct {
	Name       string   `json:"name"`
	Attributes []string `json:"attributes,omitempty"`
	Inherits   []string `json:"inherits,omitempty"`
	MemberOf   []string `json:"member_of,omitempty"` // without inheriting
}

// Relation is a table or view as one role meets it.
type Relation struct {
	Name string `json:"name"`
	// As is the role whose privileges and policies count, and User is current_user. Each is empty if it is the worker.
	As          string                 `json:"as,omitempty"`
	User        string                 `json:"user,omitempty"`
	Owner       string                 `json:"owner"`
	Owned       bool                   `json:"owned,omitempty"` // by As
	RowSecurity bool                   `json:"row_security,omitempty"`
	Forced      bool                   `json:"forced,omitempty"`
	Bound       bool                   `json:"bound,omitempty"`
	NoUsage     bool                   `json:"no_schema_usage,omitempty"`
	Columns     []rules.NumberedColumn `json:"columns"`
	// Privileges lists the columns for each command that is granted, or wholeTable.
	Privileges map[event.Command][]string `json:"privileges"`
	Policies   []*Policy                  `json:"policies,omitempty"`
	View       *Text                      `json:"view,omitempty"`
	Options    []string                   `json:"options,omitempty"`
	Rewritten  bool                       `json:"rewritten,omitempty"`

	live  *rules.Relation
	types map[string]string
	// renamed is true if it once had another name.
	renamed bool
	// notes say what has become of an earlier relation's columns, where no rule shows it.
	notes []note
}

// note is a change that is in no rule's text.
type note struct {
	text   string
	object finding.Object
}

const wholeTable = "*"

// Policy is a row-level security policy.
type Policy struct {
	Name        string   `json:"name"`
	Command     string   `json:"command"`
	Restrictive bool     `json:"restrictive,omitempty"`
	Roles       []string `json:"roles"`
	ForOthers   bool     `json:"for_others,omitempty"`
	Using       *Text    `json:"using,omitempty"`
	Check       *Text    `json:"check,omitempty"`
}

// Function is a function as one role calls it.
type Function struct {
	Signature string `json:"signature"`
	// Caller calls it, and User is current_user in it. Each is empty if it is the worker.
	Caller     string `json:"caller,omitempty"`
	User       string `json:"user,omitempty"`
	Procedure  bool   `json:"procedure,omitempty"`
	Executable bool   `json:"executable"`
	// SearchPath is where the names in its body are looked up, unless that was done when it was created.
	SearchPath string `json:"search_path,omitempty"`
	Definition *Text  `json:"definition"`

	parsed *functionParts
	// stale is true if an earlier function is unchanged, though something that it names was renamed. notes say what.
	stale bool
	notes []note
}

// Text is masked SQL, and what its names mean.
type Text struct {
	SQL string `json:"sql"`
	// Uses has the IDs of the relations and functions that it names.
	Uses []string `json:"uses,omitempty"`
	// Unusable lists the schemas that it names and its role may not use.
	Unusable []string `json:"unusable,omitempty"`

	unmasked string
	parsed   expr.Seq
}

func (t *Text) seq() expr.Seq {
	if t.parsed == nil {
		t.parsed = expr.Parse(t.SQL, t.unmasked)
	}
	return t.parsed
}

func (t *Text) String() string {
	if t == nil {
		return ""
	}
	return t.SQL
}

// id tells apart the ways in which one relation or function is met.
func id(name, as, user string) string {
	if as != "" {
		name += " as " + as
	}
	if user != "" {
		name += " for " + user
	}
	return name
}

// index makes IDs work. They stay as they are when names are later replaced.
func (s *Snapshot) index() {
	s.relations, s.functions = map[string]*Relation{}, map[string]*Function{}
	for _, rel := range s.Relations {
		s.relations[id(rel.Name, rel.As, rel.User)] = rel
	}
	for _, f := range s.Functions {
		s.functions[id(f.Signature, "", f.Caller)] = f
	}
}

// texts lists the SQL of a relation.
func (r *Relation) texts() []*Text {
	texts := []*Text{r.View}
	for _, policy := range r.Policies {
		texts = append(texts, policy.Using, policy.Check)
	}
	return slices.DeleteFunc(texts, func(t *Text) bool { return t == nil })
}

// policies returns those that a command meets.
func (r *Relation) policies(command event.Command) []*Policy {
	return slices.DeleteFunc(slices.Clone(r.Policies), func(p *Policy) bool {
		return !r.Bound || p.ForOthers || p.Command != "all" && p.Command != string(command)
	})
}

// clause returns what the policy asks of a row that exists, or else of a new one.
func (p *Policy) clause(newRow bool) *Text {
	if newRow {
		return cmp.Or(p.Check, p.Using)
	}
	return p.Using
}

func (r *Relation) columnTypes() map[string]string {
	if r.types == nil {
		r.types = map[string]string{}
		for _, column := range r.Columns {
			r.types[column.Name] = column.Type
		}
	}
	return r.types
}

func (r *Relation) grants(command event.Command, column string) bool {
	return slices.Contains(r.Privileges[command], wholeTable) || slices.Contains(r.Privileges[command], column)
}

// splitName returns the raw schema and name of a relation or function.
func splitName(name string) (parts [2]string) {
	if schema, bare, plain := strings.Cut(name, "."); plain && !strings.Contains(name, `"`) {
		bare, _, _ = strings.Cut(bare, "(")
		return [2]string{schema, bare}
	}
	words := expr.Words(name)
	return [2]string{words.At(0).Text, words.At(2).Text}
}

func bareName(name string) string { return splitName(name)[1] }

// rawName returns a name without its quotes.
func rawName(name string) string {
	if !strings.HasPrefix(name, `"`) {
		return name
	}
	return expr.Words(name).At(0).Text
}

// reach lists the relations and functions that some IDs lead to, with their own.
func (s *Snapshot) reach(ids ...string) (relations []*Relation, functions []*Function) {
	seen := map[string]bool{}
	for ids = slices.Clone(ids); len(ids) > 0; ids = ids[1:] {
		switch rel, f := s.relations[ids[0]], s.functions[ids[0]]; {
		case seen[ids[0]]:
		case rel != nil:
			relations = append(relations, rel)
			for _, text := range rel.texts() {
				ids = append(ids, text.Uses...)
			}
		case f != nil:
			functions, ids = append(functions, f), append(ids, f.Definition.Uses...)
		}
		seen[ids[0]] = true
	}
	return relations, functions
}

// settingsRead lists the settings that some relations and functions read.
func settingsRead(relations []*Relation, functions []*Function) []string {
	var names []string
	for _, rel := range relations {
		for _, text := range rel.texts() {
			if strings.Contains(text.SQL, "current_setting") {
				names = append(names, text.seq().Settings()...)
			}
		}
	}
	for _, f := range functions {
		names = append(names, f.parts().all().Settings()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
