package discover

import (
	"context"
	_ "embed"
	"regexp"
	"slices"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

//go:embed granted.sql
var grantedSQL string

// grant is a table that the watcher reads.
type grant struct {
	*table
	columns []string // as written in SQL; none for the whole table
	history bool     // of a migration tool, which needs no policy
	has     granted
}

// granted is what the watcher has on a table already.
type granted struct {
	Columns      []string
	Policy       bool   // one that shows it every row
	FreeName     string // for such a policy
	RestrictsAll bool   // a restrictive policy binds every role's SELECT
}

// planGrants works out what the watcher must read, and how much of that it can.
func (s *Survey) planGrants(ctx context.Context, conn *pg.Conn) (err error) {
	if s.cfg, err = s.plannedConfig(); err != nil {
		return err
	}
	s.grants = s.queueGrants()
	histories, err := s.historyGrants(ctx, conn)
	if err != nil {
		return err
	}
	s.grants = append(s.grants, histories...)

	var oids []pg.OID
	for _, g := range s.grants {
		oids = append(oids, g.OID)
	}
	has, err := read[map[pg.OID]granted](ctx, conn, grantedSQL, pg.OIDs(oids), s.watcher.Raw, watcherPolicy)
	for i, g := range s.grants {
		s.grants[i].has = has[g.OID]
	}
	return err
}

var readsTable = regexp.MustCompile(`(?i)\b(?:from|join)\s+((?:"(?:[^"]|"")*"|[\w$.])+)`)

func (s *Survey) queueGrants() (grants []grant) {
	for _, q := range s.cfg.Queues {
		names, conditions := []string{q.Table}, q.Pending+"\n"+q.Paused+"\n"+q.CanaryRow
		if q.Worker.Tenants != nil {
			conditions += "\n" + q.Worker.Tenants.Query
		}
		for _, need := range q.Needs {
			names = append(names, need.Table)
		}
		for _, match := range readsTable.FindAllStringSubmatch(conditions, -1) {
			names = append(names, match[1])
		}
		for _, name := range names {
			if t, err := s.tableNamed(name); err == nil && !slices.ContainsFunc(grants, func(g grant) bool { return g.table == t }) {
				grants = append(grants, grant{table: t})
			}
		}
	}
	return grants
}
