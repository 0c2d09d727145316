package discover

import (
	"context"
	"fmt"
	"slices"

	"github.com/blindspot-pg/blindspot/internal/migration"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// historyGrants returns the grants with which the watcher can name a migration.
// It leaves out those that would be an extra step for somebody else.
func (s *Survey) historyGrants(ctx context.Context, conn *pg.Conn) (grants []grant, err error) {
	var schemas []string
	for _, g := range s.grants {
		schemas = append(schemas, s.Schemas[g.Schema].Name)
	}
	histories, err := migration.Tables(ctx, conn, limits, schemas)
	if err != nil {
		return nil, fmt.Errorf("cannot read the catalog: %s", pg.Describe(err))
	}
	actsFor := func(owner string) bool {
		ownsQueue := slices.ContainsFunc(s.grants, func(g grant) bool { return g.Owner == owner })
		return ownsQueue || s.Roles[owner] != nil && (s.Roles[owner].Inherited || s.Roles[owner].Assumable)
	}
	for _, history := range histories {
		t, err := s.tableNamed(history.Name)
		if schema := s.Schemas[history.Schema]; err == nil && actsFor(t.Owner) && (schema.Open || actsFor(schema.Owner)) {
			grants = append(grants, grant{oid: t.OID, columns: history.Columns(), history: true})
		}
	}
	return grants, nil
}
