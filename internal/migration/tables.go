// Package migration reads the history tables of migration tools, to tell which
// migration made a change.
package migration

import (
	"cmp"
	"context"
	_ "embed"
	"slices"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

var (
	//go:embed tools.yaml
	toolsYAML []byte
	//go:embed tables.sql
	tablesSQL string
)

// tool is an entry of tools.yaml, which describes the fields.
type tool struct {
	Tool, Table, Schema string
	Reads               []string
	AlsoHas             []string `yaml:"also_has"`
	Name, Applied       string
	OwnTransaction      bool `yaml:"own_transaction"`
	Target              bool
}

var tools = sync.OnceValue(func() (list []tool) {
	if err := yaml.Unmarshal(toolsYAML, &list); err != nil {
		panic(err)
	}
	return list
})

// Table is a migration tool's history table.
type Table struct {
	Name          string // with its schema, as written in SQL
	Schema, Owner string // raw

	tool     tool
	readable bool // by the role that found it
}

// Columns returns the columns that the watcher must be able to read.
func (t Table) Columns() []string { return slices.Concat(t.tool.Reads, []string{"xmin", "cmin"}) }

// Tables finds the history tables that go with the given schemas, which are spelt
// as in SQL. limits must put pg_catalog first on the search path.
func Tables(ctx context.Context, conn *pg.Conn, limits pg.Statement, schemas []string) ([]Table, error) {
	var names []string
	schemas = slices.Clone(schemas)
	for _, t := range tools() {
		names, schemas = append(names, t.Table), append(schemas, cmp.Or(t.Schema, "public"))
	}
	var candidates []struct {
		Table
		Raw              string
		Columns, Granted []string
	}
	if err := conn.JSON(ctx, &candidates, limits, pg.Fixed(tablesSQL, pg.Array(names), pg.Array(schemas))); err != nil {
		return nil, err
	}
	var tables []Table
	for _, c := range candidates {
		i := slices.IndexFunc(tools(), func(t tool) bool {
			return t.Table == c.Raw && containsAll(c.Columns, t.Reads) && containsAll(c.Columns, t.AlsoHas)
		})
		if i >= 0 {
			c.tool = tools()[i]
			c.readable = containsAll(c.Granted, c.Table.Columns())
			tables = append(tables, c.Table)
		}
	}
	return tables, nil
}

func containsAll(list, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(list, name) })
}
