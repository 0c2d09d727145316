package probe

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

const (
	// probeTime is how long a probe of a block range should take, and so how long a
	// notice or a migration waits for one.
	probeTime = 40 * time.Millisecond
	// tenantTime is what a probe may take besides, for each tenant.
	tenantTime = time.Millisecond
	// firstBlocks is the size of the first range of a table that nothing is known of.
	firstBlocks = 2048
	tableEnd    = math.MaxInt64
)

// blockRange is a range of disk blocks, of the table and of each of its partitions.
// Unlike a range of keys, it bounds the work whatever indexes there are.
type blockRange struct{ from, to int64 }

var wholeTable = blockRange{0, tableEnd}

func (r blockRange) last() bool  { return r.to == tableEnd }
func (r blockRange) whole() bool { return r == wholeTable }

// bounds returns the range as two row addresses. The last range has an upper
// bound too, because the planner takes an open range to be a third of the table.
func (r blockRange) bounds() (from, to string) {
	return fmt.Sprintf("(%d,0)", r.from), fmt.Sprintf("(%d,0)", min(r.to, math.MaxUint32-1))
}

// pace is what earlier scans learned about how to cover the table.
type pace struct {
	blocks         int64 // of the largest partition, when last measured
	keyBlocks      int64 // the size of a range that is probed by key
	checksumBlocks int64 // the size of a range that is probed by checksum
	wholeAtOnce    bool  // one probe covered the table quickly
	crowded        bool  // it holds more pending jobs than a probe takes
	// firstBusy and lastBusy are the first and the last part in which jobs were pending.
	firstBusy, lastBusy span
}

func (p *pace) blockRange(from, blocks int64) blockRange {
	if p.wholeAtOnce || from+blocks >= p.blocks {
		return blockRange{from, tableEnd}
	}
	return blockRange{from, from + blocks}
}

// size is the number of blocks from which to work out the size of the next range.
func (p *pace) size(r span) int64 {
	switch {
	case r.ofKeys():
		return r.size
	case r.whole():
		return p.blocks
	case r.last():
		return max(p.blocks-r.from, min(p.keyBlocks, p.blocks))
	default:
		return r.to - r.from
	}
}

// timeFactor scales a range that took so long to one that takes probeTime.
func timeFactor(took time.Duration) float64 { return float64(probeTime) / float64(max(took, 1)) }

// withoutTenants scales down a probe's time to allow for what it spends on each tenant, which no smaller range would save.
func (p *Prober) withoutTenants(took time.Duration) time.Duration {
	return took / (1 + min(time.Duration(len(p.tenants))*tenantTime, p.timeout/3)/probeTime)
}

// pageFactor scales a range that held so many jobs to fit one probe, with room to spare.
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
		pace := &p.pace
		pace.blocks = rows[0].Int(0)
		if pace.keyBlocks == 0 {
			pace.keyBlocks, pace.checksumBlocks = firstBlocks, firstBlocks/4
		}
		// A watcher with column grants may not name blocks, so it probes the whole table for as long as that fits.
		if !pace.crowded && !p.plan.watcherMayRead("ctid") {
			pace.keyBlocks = max(pace.blocks, firstBlocks)
		}
		return nil
	})
}
