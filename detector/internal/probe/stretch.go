package probe

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

const (
	// lookTime is how long a look at a stretch should take, and so how long a
	// notice or a migration waits for one.
	lookTime = 40 * time.Millisecond
	// firstBlocks is the stretch tried on a table that nothing is known of.
	firstBlocks = 2048
	tableEnd    = math.MaxInt64
)

// stretch is a range of disk blocks, of the table and of each of its partitions.
// Unlike a range of keys it bounds the work whatever indexes there are.
type stretch struct{ from, to int64 }

func (s stretch) last() bool  { return s.to == tableEnd }
func (s stretch) whole() bool { return s.from == 0 && s.last() }

func (s stretch) condition() string {
	switch {
	case s.whole():
		return "true"
	case s.last():
		// The planner takes an open range to be a third of the table.
		return stretch{s.from, math.MaxUint32 - 1}.condition()
	default:
		return fmt.Sprintf("ctid >= '(%d,0)' AND ctid < '(%d,0)'", s.from, s.to)
	}
}

// pace is what earlier passes learnt about how to cover the table.
type pace struct {
	blocks      int64 // of the largest partition, when last measured
	lookBlocks  int64
	tallyBlocks int64
	wholeAtOnce bool    // one look covered it quickly
	crowded     bool    // it holds more pending jobs than a look takes
	busy        stretch // the last in which jobs were pending
}

func (p *pace) stretch(from, blocks int64) stretch {
	if p.wholeAtOnce || from+blocks >= p.blocks {
		return stretch{from, tableEnd}
	}
	return stretch{from, from + blocks}
}

// size is the number of blocks to go by in sizing the next stretch.
func (p *pace) size(s stretch) int64 {
	switch {
	case s.whole():
		return p.blocks
	case s.last():
		return max(p.blocks-s.from, min(p.lookBlocks, p.blocks))
	default:
		return s.to - s.from
	}
}

func timeFactor(took time.Duration) float64 { return float64(lookTime) / float64(max(took, 1)) }

// pageFactor scales a stretch that held so many jobs to fit one look, with room to spare.
func pageFactor(jobs int64) float64 { return 0.7 * pageSize / float64(max(jobs, 1)) }

func resize(blocks int64, factor float64) int64 {
	return max(1, int64(math.Round(float64(blocks)*min(factor, 4))))
}

const blocksSQL = `WITH RECURSIVE family (oid) AS (
	SELECT $1::oid UNION ALL SELECT inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = family.oid)
SELECT max(pg_catalog.pg_relation_size(oid)) / pg_catalog.current_setting('block_size')::int FROM family`

// measure reads the table's size.
func (p *Prober) measure(ctx context.Context) error {
	return p.attempt(ctx, func() error {
		rows, err := p.asWatcher(ctx, "table", pg.Fixed(blocksSQL, p.plan.Table.OID.String()))
		if err != nil {
			return err
		}
		p.pace.blocks = rows[0].Int(0)
		if p.pace.lookBlocks == 0 {
			p.pace.lookBlocks, p.pace.tallyBlocks = firstBlocks, firstBlocks/4
		}
		// A watcher with column grants may not name blocks, so it tries the whole for as long as that fits.
		if !p.pace.crowded && !p.plan.watcherMayRead("ctid") {
			p.pace.lookBlocks = max(p.pace.blocks, firstBlocks)
		}
		return nil
	})
}

// Sample tries some jobs from where the last pass found any.
func (p *Prober) Sample(ctx context.Context) (Result, error) {
	s := p.pending()
	s.within, s.limit = func(*plan) string { return p.pace.busy.condition() }, pageSize/10
	return p.look(ctx, s)
}
