package config

import (
	"cmp"
	_ "embed"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/blindspot-pg/blindspot/event"
)

//go:embed presets.yaml
var presetsYAML []byte

// Preset is what blindspot knows of one queue library. In what Presets returns,
// Pending and Paused are templates: For fills them in.
type Preset struct {
	Name         string          `yaml:"name"`
	Table        string          `yaml:"table"`         // empty where each queue has its own
	TableExample string          `yaml:"table_example"` // set where Table is empty
	Claim        []event.Command `yaml:"claim"`
	Key          []string        `yaml:"key"`
	Writes       []string        `yaml:"writes"`
	Conditions   `yaml:",inline"`
	Signature    Signature `yaml:"signature"`
	Variants     []Variant `yaml:"variants"`

	// These make a queue's Library. presets.yaml describes them.
	Requires string                     `yaml:"requires"`
	Required []string                   `yaml:"required"`
	Access   map[string][]event.Command `yaml:"access"`
}

// Library is what a preset says of a queue's worker, beyond the keys that a user can write.
// Its other tables are in the job table's schema, and their names are unquoted.
type Library struct {
	// Requires is a SQL condition in parentheses, or empty. It is true of every job
	// unless rows of the Required tables are hidden. Only the worker evaluates it.
	Requires string
	Required []string
	// Commands are all that the worker runs on the job table.
	Commands []event.Command
	// Tables are the library's other tables, with the commands that the worker
	// runs on each. Some exist only in some versions.
	Tables map[string][]event.Command
}

// Conditions say which of a library's jobs are ready, and which wait on purpose.
type Conditions struct {
	Pending string `yaml:"pending"`
	Paused  string `yaml:"paused"`
}

// Signature tells a library's job table from any other.
type Signature struct {
	Table    string   `yaml:"table"`    // a regular expression for the whole name, without the schema
	Columns  []string `yaml:"columns"`  // some of its columns
	Integers []string `yaml:"integers"` // those of them that must be integers
	Siblings []string `yaml:"siblings"` // tables in the same schema
	Family   string   `yaml:"family"`   // a regular expression for more of the library's tables; see Owns

	// A library with a partitioned Parent names that alone, unless the schema has
	// the table PartitionsNamedWith: then it names only the partitions.
	Parent              string `yaml:"parent"`
	PartitionsNamedWith string `yaml:"partitions_named_with"`
}

// Variant replaces a preset's conditions on a table of a certain name, or on
// one that lacks a column.
type Variant struct {
	Table      string `yaml:"table"`
	Lacks      string `yaml:"lacks"`
	Conditions `yaml:",inline"`
}

var presets = sync.OnceValue(func() (all []Preset) {
	if err := yaml.Unmarshal(presetsYAML, &all); err != nil {
		panic(err)
	}
	return all
})

// Presets returns every preset.
func Presets() []Preset { return slices.Clone(presets()) }

// Recognises reports whether a table is one that the library takes jobs from,
// given its name without the schema, its columns, those of them that are integers,
// and the tables in its schema, all unquoted and partitions included.
func (p Preset) Recognises(table string, columns, integers, siblings []string) bool {
	s := p.Signature
	if !containsAll(columns, s.Columns) || !containsAll(integers, s.Integers) {
		return false
	}
	if s.Parent != "" && (table == s.Parent) == slices.Contains(siblings, s.PartitionsNamedWith) {
		return false
	}
	return containsAll(siblings, s.Siblings) && matchesWhole(s.Table, table)
}

// Owns reports whether a table in the schema of the library's job table is one of
// the library's own, such as its archive. Both names are unquoted.
func (p Preset) Owns(schema, table string) bool {
	usualSchema, _, qualified := strings.Cut(cmp.Or(p.Table, p.TableExample), ".")
	hasOwnSchema := qualified && usualSchema != "public" && schema != "public"
	return hasOwnSchema || p.Access[table] != nil || strings.HasPrefix(table, p.Name+"_") ||
		p.Signature.Family != "" && matchesWhole(p.Signature.Family, table)
}

func matchesWhole(pattern, name string) bool {
	return regexp.MustCompile(`^(?:` + pattern + `)$`).MatchString(name)
}

func containsAll(have, want []string) bool {
	return !slices.ContainsFunc(want, func(name string) bool { return !slices.Contains(have, name) })
}

// For returns the conditions for a table, named as in SQL. With no columns they
// are what a configuration file gets; if the table's columns give others, a file
// has to spell those out.
func (p Preset) For(table string, columns []string) Conditions {
	r, _ := parseRelation(table)
	return p.conditions(r, columns)
}

func (p Preset) conditions(table relation, columns []string) Conditions {
	c := p.Conditions
	if i := slices.IndexFunc(p.Variants, func(v Variant) bool {
		return v.Table != "" && v.Table == table.catalogName() || v.Lacks != "" && columns != nil && !slices.Contains(columns, v.Lacks)
	}); i >= 0 {
		c = p.Variants[i].Conditions
	}
	fill := strings.NewReplacer("{schema}", table.qualifier(), "{table}", table.name).Replace
	return Conditions{Pending: fill(c.Pending), Paused: fill(c.Paused)}
}

// library returns what the preset says of the worker of a queue with the given pending condition.
func (p Preset) library(table relation, pending string) Library {
	l := Library{Commands: p.Access["{table}"], Tables: maps.Clone(p.Access)}
	delete(l.Tables, "{table}")
	delete(l.Tables, table.catalogName())
	// A user who writes `pending` decides alone which tables it reads.
	if p.Requires != "" && pending == p.conditions(table, nil).Pending {
		l.Requires = "(" + strings.ReplaceAll(p.Requires, "{schema}", table.qualifier()) + ")"
		l.Required = p.Required
	}
	return l
}

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

// readPreset returns the zero Preset if none is named.
func readPreset(v value) Preset {
	if !v.set() {
		return Preset{}
	}
	name := v.text()
	var names []string
	for _, p := range presets() {
		if strings.EqualFold(separators.Replace(name), separators.Replace(p.Name)) {
			return p
		}
		names = append(names, p.Name)
	}
	v.failf("is not a known library; %s", suggest(name, names))
	return Preset{}
}
