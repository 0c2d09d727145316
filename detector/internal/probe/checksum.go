package probe

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/sql"
)

// checksum sums up a set of rows, as their number and a hash of their places or their keys. The hash tells
// apart sets of equal size, as when jobs fall due or are taken between the two sessions' snapshots.
func (pl *plan) checksum(action sql.Action) string {
	hash := "hashtid(ctid)"
	if action == sql.KeyChecksum {
		hash = "hash_array(ARRAY[" + pl.keyRow() + "])"
	}
	return "pg_catalog.concat_ws(' ', pg_catalog.count(*), pg_catalog.sum(pg_catalog." + hash + "))"
}

func (r span) checksum() sql.Action {
	if r.ofKeys() {
		return sql.KeyChecksum
	}
	return sql.Checksum
}

// rowsIn returns the number of rows that a checksum covers.
func rowsIn(checksum string) int64 {
	count, _, _ := strings.Cut(checksum, " ")
	rows, _ := strconv.ParseInt(count, 10, 64)
	return rows
}

// canChecksum reports whether the worker can sum up a range of keys or else of blocks
// by itself, so that a backlog's keys need not pass through this process.
func (p *Prober) canChecksum(ofKeys bool) bool {
	return p.plan != nil && p.queue.Worker.Tenants == nil && (ofKeys || p.plan.workerMayNameBlocks()) && !p.plan.raisedLately()
}

// probeNextByChecksum covers the next range if the worker gets all of its jobs,
// or none for a reason that is already known. Otherwise it arranges for the range
// to be probed in smaller parts or by key, and returns errOverflow.
func (s *Scan) probeNextByChecksum(ctx context.Context) (Result, span, error) {
	p, pace := s.prober, &s.prober.pace
	suspect := s.next < s.suspectUntil
	size := pace.checksumBlocks
	if suspect {
		size = pace.keyBlocks
	}
	cost := p.Stopwatch()
	next, err := s.nextSpan(ctx, size)
	if err != nil {
		return Result{}, next, err
	}
	part, err := p.probeByChecksum(ctx, next, s.Result.Fault)
	factor := timeFactor(cost())
	if next.ofKeys() {
		factor *= keyRangeAllowance
	}
	if tooSlow(err) {
		factor = 1.0 / 8
	}
	if factor < 1 || !suspect && !next.last() {
		pace.checksumBlocks = resize(pace.checksumBlocks, factor)
	}

	explained := len(s.Result.HiddenKeys) >= p.KeepHidden || s.Result.Fault.total()
	if err == nil && part.Fault != nil && part.Pending > 0 && (part.Hidden < part.Pending || !explained) {
		err = errOverflow
	}
	if errors.Is(err, errOverflow) {
		pace.keyBlocks = resize(pace.size(next), pageFactor(part.Pending))
		switch {
		case part.Hidden == part.Pending:
			s.byKeyUntil = s.next + 1 // one probe by key will explain it
		case suspect || part.Pending <= pageSize:
			s.byKeyUntil = next.to
		default:
			s.suspectUntil = next.to
		}
	}
	return part, next, err
}

// probeByChecksum compares the two sessions' checksums of a range. Equal sums
// prove that the worker sees every job. A difference proves nothing, since a job
// may have been taken in between.
func (p *Prober) probeByChecksum(ctx context.Context, within span, known *Fault) (Result, error) {
	sc := p.pending()
	return p.compare(ctx, sc, known, func(ctx context.Context, c *comparison) error {
		if !known.total() && !p.canChecksum(within.ofKeys()) || !within.fits(c.plan) {
			return errOverflow
		}
		// The worker takes its snapshot first, so that the two are one round trip apart
		// however long the sums take. A rewrite of the table in between changes the rules.
		if err := c.worker.begin(ctx); err != nil {
			return err
		}
		sum, err := c.beginWatcher(ctx, pg.SQL("SELECT "+c.plan.checksum(within.checksum())+" FROM "+c.plan.Table.Name+" WHERE "+sc.condition+" AND "+within.condition(c.plan)))
		if err != nil {
			return err
		}
		c.result.Pending = rowsIn(sum.Text(0))
		return c.askWorker(ctx, func() error {
			if c.plan.byText && c.result.Pending == 0 {
				return c.worker.tryWithoutJobs(ctx)
			}
			if !c.plan.byText {
				if err := c.worker.compareChecksum(ctx, sc, within, sum.Text(0)); err != nil || c.result.Fault != nil || c.result.Pending == 0 {
					return err
				}
			}
			return c.tryRestOfRange(ctx, sc, within)
		})
	})
}

// tryRestOfRange takes the jobs of a range through the steps and the needs without
// their keys. As with a checksum, only "none hidden" and "all hidden" are exact.
func (c *comparison) tryRestOfRange(ctx context.Context, sc scope, within span) error {
	sc.within = within.condition
	if err := c.supply(ctx, sc, nil); err != nil {
		return err
	}
	jobs, err := c.worker.tryRest(ctx, sc, []Key{anyJob})
	switch {
	case errors.Is(err, errNeedsNames):
		c.plan.lostAt = time.Now()
		return errOverflow
	case err != nil:
		return err
	case jobs.fault() != nil:
		c.result.Fault, c.result.Hidden = jobs.fault(), c.result.Pending
	default:
		c.result.proven = true
	}
	return nil
}

// compareChecksum stops at the first command that loses jobs, so only "none
// hidden" and "all hidden" are exact.
func (s *session) compareChecksum(ctx context.Context, sc scope, within span, watchersSum string) error {
	r := s.result
	if r.Pending == 0 && !s.plan.mayRaise {
		return s.tryWithoutJobs(ctx)
	}
	test := claimTest{session: s, query: query{condition: sc.workerCondition}.within(within)}
	row, err := s.conn.Row(ctx, s.plan.statement(within.checksum(), test.query, nil))
	if err != nil {
		r.Fault, err = s.faultOfJobs(event.Select, err)
		return err
	}
	if r.Pending == 0 {
		return s.tryWithoutJobs(ctx)
	}
	passing := int(rowsIn(row.Text(0)))
	if passing > 0 && row.Text(0) != watchersSum {
		return errOverflow
	}

	for _, command := range sc.claim {
		if command != event.Select {
			if passing, err = test.add(ctx, command, nil, passing); err != nil {
				r.Fault, err = s.faultOfJobs(command, err)
				return err
			}
		}
		if test.denied {
			r.Fault = &Fault{Kind: Denied, Command: command}
			return nil
		}
		r.Hidden = r.Pending - int64(passing)
		if r.Hidden > 0 {
			r.Fault = &Fault{Kind: Filtered, Command: command}
			return nil
		}
	}
	return nil
}
