package access

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Counts only illustrate an audit, so they are left out where they fail or take long.
const (
	countingTime = time.Second
	// smallSQL returns those of some tables that have rows, take at most 16 MB, and may be read by the watcher.
	// It goes by the planner's figure first, since asking for a table's size takes a lock.
	smallSQL = `SELECT pg_catalog.json_agg(c.oid::int8) FROM pg_catalog.pg_class c
		WHERE c.oid = ANY ($1::oid[]) AND c.relkind IN ('r', 'p', 'm') AND CASE WHEN c.relpages <= 2048 AND pg_catalog.has_any_column_privilege(c.oid, 'SELECT')
		THEN coalesce((SELECT sum(pg_catalog.pg_relation_size(relid)) FROM pg_catalog.pg_partition_tree(c.oid)), pg_catalog.pg_relation_size(c.oid)) BETWEEN 1 AND 16 << 20 END`
	sizesAtOnce = 250
)

func countJobs(ctx context.Context, p *probe.Prober) *Counts {
	start := time.Now()
	result, err := p.ScanAll(ctx, func(*probe.Scan) bool { return time.Since(start) < countingTime })
	if err != nil || !result.Complete || result.Uncounted || result.Pending == 0 {
		return nil
	}
	return &Counts{Rows: result.Pending, Obtainable: result.Pending - result.Hidden}
}

// countRows counts the small tables that the role may read, starting with those that have findings.
func countRows(ctx context.Context, session *probe.Session, tables []*Report) {
	tables = slices.DeleteFunc(slices.Clone(tables), func(t *Report) bool { return t.Commands[0].Command != event.Select })
	slices.SortStableFunc(tables, func(a, b *Report) int { return min(len(b.Findings), 1) - min(len(a.Findings), 1) })
	deadline := time.Now().Add(countingTime)
	for part := range slices.Chunk(tables, sizesAtOnce) {
		byOID := map[pg.OID]*Report{}
		var oids, small []pg.OID
		for _, table := range part {
			oid := table.Access.Relations[0].live.OID
			byOID[oid], oids = table, append(oids, oid)
		}
		row, err := session.AskWatcher(ctx, smallSQL, pg.OIDs(oids))
		if err != nil || row[0] == nil || json.Unmarshal(row[0], &small) != nil {
			continue
		}
		for _, oid := range small {
			if time.Now().After(deadline) {
				return
			}
			byOID[oid].Counts = countTable(ctx, session, byOID[oid])
		}
	}
}

func countTable(ctx context.Context, session *probe.Session, table *Report) *Counts {
	query := "SELECT pg_catalog.count(*) FROM " + table.Table
	total, err := session.AskWatcher(ctx, query)
	if err != nil || total.Int(0) == 0 {
		return nil
	}
	counts := &Counts{Rows: total.Int(0)}
	switch table.Commands[0].Passes {
	case all:
		counts.Obtainable = counts.Rows
	case some:
		seen, err := session.Ask(ctx, query)
		if err != nil {
			return nil
		}
		counts.Obtainable = min(seen.Int(0), counts.Rows) // rows may have come in between
	}
	return counts
}
