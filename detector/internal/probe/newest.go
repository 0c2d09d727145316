package probe

import (
	"context"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

const (
	// tailBlocks is the end of a table, where new rows land once it has no free space.
	tailBlocks = 32
	// Free space is handed out in order, so rows land mostly after the one before.
	blocksBefore, blocksAfter = 32, 256
	// Sessions draw their keys and their transaction IDs a little before they insert.
	keysDrawnEarlier, transactionsBegunEarlier = 100, 1000
)

// Newest probes the jobs most likely to have been inserted since the one
// with the given key, which may be nil, without covering the table: those with
// the next keys, or else those beside it on disk and at the table's end.
func (p *Prober) Newest(ctx context.Context, since Key) (Result, error) {
	s := p.pending()
	if p.queue.Worker.Tenants != nil {
		s.limit = pageSize / 10 // each tenant is sent the keys
	}
	if p.plan != nil && len(since) == 1 && len(p.plan.key) == 1 && integer(p.plan.key[0].Type) {
		if first, err := strconv.ParseInt(since[0], 10, 64); err == nil {
			s.within = func(pl *plan) string {
				return fmt.Sprintf("%s BETWEEN %d AND %d", pl.keyRow(), first-keysDrawnEarlier, first+pageSize-keysDrawnEarlier)
			}
			return p.probeByKey(ctx, s, nil)
		}
	}
	if err := p.measure(ctx); err != nil {
		return Result{}, err
	}
	if !p.plan.watcherMayRead("ctid") {
		return p.probeByKey(ctx, s, nil)
	}

	ranges, recent := []blockRange{{max(p.pace.blocks-tailBlocks, 0), tableEnd}}, ""
	if block, xmin, found := p.place(ctx, since); found {
		// A range of blocks spans every partition, so most of its rows may be old.
		recent = fmt.Sprintf(" AND pg_catalog.age(xmin) <= pg_catalog.age(%s::pg_catalog.xid)::int8 + %d", pg.Literal(xmin), transactionsBegunEarlier)
		s.order = "pg_catalog.age(xmin)"
		beside := blockRange{max(block-blocksBefore, 0), block + blocksAfter}
		if tail := &ranges[0]; beside.to >= tail.from {
			tail.from = min(tail.from, beside.from)
		} else {
			ranges = []blockRange{beside, *tail}
		}
	}
	var result Result
	for _, within := range ranges {
		s.within = func(pl *plan) string { return span{blockRange: within}.condition(pl) + recent }
		var err error
		if result, err = p.probeByKey(ctx, s, nil); err != nil || result.Fault != nil {
			return result, err
		}
	}
	return result, nil
}

// place returns a row's block and the transaction that wrote it, if the row is
// still there and the watcher may read them. The probe that follows meets any error again.
func (p *Prober) place(ctx context.Context, key Key) (block int64, xmin string, found bool) {
	_ = p.attempt(ctx, func() error {
		if len(key) != len(p.plan.key) || !p.plan.watcherMayRead("xmin") {
			return nil
		}
		sql := "SELECT (ctid::text::point)[0]::int8, xmin FROM " + p.plan.Table.Name + " WHERE " + p.plan.amongKeys() + " LIMIT 1"
		rows, err := p.asWatcher(ctx, "key", p.plan.withKeys(sql, []Key{key}))
		found = err == nil && rows[0] != nil
		if found {
			block, xmin = rows[0].Int(0), rows[0].Text(1)
		}
		return err
	})
	return block, xmin, found
}

func integer(t pg.OID) bool { return t == pgtype.Int8OID || t == pgtype.Int4OID }
