package discover

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/migration"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// findHistories returns the migration tools' history tables that go with the queues.
// It leaves out those whose grant would be an extra step for somebody else.
func (s *Survey) findHistories(ctx context.Context, conn *pg.Conn) ([]migration.Table, error) {
	var schemas []string
	for _, t := range s.watched() {
		schemas = append(schemas, s.Schemas[t.Schema].Name)
	}
	tables, err := migration.Tables(ctx, conn, limits, schemas)
	if err != nil {
		return nil, fmt.Errorf("cannot read the catalog: %s", pg.Describe(err))
	}
	actsFor := func(owner string) bool {
		ownsQueue := slices.ContainsFunc(s.queues, func(q *queue) bool { return q.Owner == owner })
		return ownsQueue || s.Roles[owner] != nil && (s.Roles[owner].Inherited || s.Roles[owner].Assumable)
	}
	return slices.DeleteFunc(tables, func(t migration.Table) bool {
		schema := s.Schemas[t.Schema]
		return !actsFor(t.Owner) || !schema.Open && !actsFor(schema.Owner)
	}), nil
}

// grantHistories adds the grants with which the watcher can name a migration.
// entered holds the schemas that it has been let into.
func (s *Survey) grantHistories(tables []migration.Table, entered map[string]bool, add func(owner, format string, args ...any)) {
	for _, t := range tables {
		if schema := s.Schemas[t.Schema]; !schema.Open && !entered[t.Schema] {
			entered[t.Schema] = true
			add(schema.Owner, "GRANT USAGE ON SCHEMA %s TO %s;", schema.Name, Watcher)
		}
		add(t.Owner, "GRANT SELECT (%s) ON %s TO %s;", strings.Join(t.Columns(), ", "), t.Name, Watcher)
	}
}
