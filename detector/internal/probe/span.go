package probe

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// A worker that reads through a view or column grants cannot name blocks. A scan then
// covers a backlog by ranges of the key, which that worker can sum up just as well.

const (
	// sampleBlocks is how much of a table is read to choose between the two.
	sampleBlocks = 100
	// rowsPerJob is the most rows for each pending job at which walking the key's
	// whole index costs less than looking up the jobs.
	rowsPerJob = 6
	// keyRangeAllowance is how many times probeTime the checksum of a key range may take.
	// Its rows can lie all over the table, and a larger range finds more of them in each block.
	keyRangeAllowance = 2.5
	// maxRowsPerBlock keeps the smallest key range within one probe.
	maxRowsPerBlock = pageSize / 5
)

// span is the part of the table that one probe of a scan covers.
type span struct {
	// For a range of keys, this only says how far the scan has come, in blocks' worth of rows.
	blockRange
	// If key is set, the rows are those after one of its values and up to another. A nil end is open.
	key          rules.Column
	after, until *string
	size         int64 // in blocks' worth of rows
}

func (r span) ofKeys() bool { return r.key.Name != "" }

// fits reports whether the span means the same as when it was made.
func (r span) fits(pl *plan) bool { return !r.ofKeys() || slices.Equal(pl.key, []rules.Column{r.key}) }

// condition returns the span as SQL for the watcher.
func (r span) condition(pl *plan) string {
	return r.conditionWith(pl, func(value string, _ pg.OID) string { return pg.Literal(value) })
}

// conditionWith is given the way to write a value.
func (r span) conditionWith(pl *plan, write func(value string, t pg.OID) string) string {
	if r.whole() || !r.fits(pl) {
		return "true"
	}
	if !r.ofKeys() {
		from, to := r.bounds()
		return "ctid >= " + write(from, pgtype.TIDOID) + " AND ctid < " + write(to, pgtype.TIDOID)
	}
	condition := "true"
	if r.after != nil {
		condition += " AND " + pl.keyRow() + " > " + write(*r.after, r.key.Type)
	}
	if r.until != nil {
		condition += " AND " + pl.keyRow() + " <= " + write(*r.until, r.key.Type)
	}
	return condition
}

// keyIsPlain reports whether each key has one text in any session, and a hash and an order that a policy cannot hold up.
func (pl *plan) keyIsPlain() bool {
	plain := []pg.OID{pgtype.Int4OID, pgtype.Int8OID, pgtype.UUIDOID, pgtype.TextOID, pgtype.VarcharOID}
	return !slices.ContainsFunc(pl.key, func(column rules.Column) bool { return !slices.Contains(plain, column.Type) })
}

// keyOrder says how to cut a table into ranges of its key. The zero value stands for ranges of blocks.
type keyOrder struct {
	key          rules.Column
	rowsPerBlock int64
}

func (s *Scan) inKeyOrder() bool { return s.order != nil && s.order.rowsPerBlock > 0 }

// chooseOrder starts the scan again in key order, if that is the quicker way through a backlog.
func (s *Scan) chooseOrder(ctx context.Context) error {
	p := s.prober
	return p.attempt(ctx, func() error {
		pl := p.plan
		s.order = &keyOrder{}
		if pl.workerMayNameBlocks() || len(pl.key) > 1 || !pl.keyProven || !pl.keyIsPlain() {
			return nil
		}
		blocks := max(p.pace.blocks, sampleBlocks)
		rows, err := p.asWatcher(ctx, "pending", pg.SQL(
			fmt.Sprintf("SELECT pg_catalog.count(*), pg_catalog.count(*) FILTER (WHERE %s) FROM %s TABLESAMPLE pg_catalog.system ($1)", pg.Condition(p.queue.Pending), pl.Table.Name),
			strconv.FormatFloat(100*sampleBlocks/float64(blocks), 'g', -1, 32)))
		// The probe that follows meets any error again, and knows better what it means.
		if err == nil && rows[0].Int(1)*rowsPerJob > rows[0].Int(0) {
			order := keyOrder{pl.key[0], min(rows[0].Int(0)/sampleBlocks+1, maxRowsPerBlock)}
			*s = Scan{prober: p, started: true, order: &order}
		}
		return nil
	})
}

// nextSpan returns the next part of the table, of about the given number of blocks.
func (s *Scan) nextSpan(ctx context.Context, blocks int64) (span, error) {
	p := s.prober
	if !s.inKeyOrder() {
		return span{blockRange: p.pace.blockRange(s.next, blocks)}, nil
	}
	next := span{blockRange: blockRange{s.next, tableEnd}, key: s.order.key, after: s.lastKey, size: blocks}
	err := p.attempt(ctx, func() error {
		pl := p.plan
		if !next.fits(pl) {
			return errOverflow
		}
		// Finished rows count too, so that the index alone answers and the work is bounded.
		rows, err := p.asWatcher(ctx, "key", pg.SQL(fmt.Sprintf("SELECT blindspot_key::text FROM (SELECT %s FROM %s WHERE %s ORDER BY 1 OFFSET %d LIMIT 1) blindspot_last (blindspot_key)",
			pl.keyRow(), pl.Table.Name, next.condition(pl), blocks*s.order.rowsPerBlock)))
		if err == nil && rows[0] != nil {
			next.to, next.until = s.next+blocks, new(rows[0].Text(0))
		}
		return err
	})
	if err != nil {
		// The scan starts again by blocks. Its probes meet any error again.
		*s = Scan{prober: p, order: &keyOrder{}}
		return next, errOverflow
	}
	return next, nil
}
