package probe

import (
	"context"
	"errors"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// tallyColumns sums up a set of rows. The hash tells apart sets of equal size,
// as when jobs fall due between the watcher's now() and the worker's.
const tallyColumns = "pg_catalog.count(*), pg_catalog.sum(pg_catalog.hashtid(ctid))"

// canTally reports whether the worker can sum up a stretch by itself, which
// spares a backlog's keys the trip through this process.
func (p *Prober) canTally() bool {
	pl := p.plan
	if pl == nil || p.queue.Worker.Tenants != nil || pl.Reads != pl.Table.OID {
		return false
	}
	reading := pl.Named().Privileges[event.Select]
	return reading.Whole || !reading.Any()
}

// tallyNext covers the next stretch if the worker gets all of its jobs, or none
// in a way that is already explained. Otherwise it leaves the stretch to looks by key.
func (s *Scan) tallyNext(ctx context.Context) (Result, stretch, error) {
	p := s.probe
	suspect := s.next < s.suspectUntil
	next := p.pace.stretch(s.next, p.pace.tallyBlocks)
	if suspect {
		next = p.pace.stretch(s.next, p.pace.lookBlocks)
	}
	cost := p.Stopwatch()
	part, err := p.tally(ctx, next)
	factor := timeFactor(cost())
	if tooSlow(err) {
		factor = 1.0 / 8
	}
	if factor < 1 || !suspect && !next.last() {
		p.pace.tallyBlocks = resize(p.pace.tallyBlocks, factor)
	}

	explained := len(s.Result.HiddenKeys) >= p.KeepHidden || s.Result.Fault.total()
	if err == nil && part.Fault != nil && part.Pending > 0 && (part.Hidden < part.Pending || !explained) {
		err = errOverflow
	}
	if errors.Is(err, errOverflow) {
		p.pace.lookBlocks = resize(p.pace.size(next), pageFactor(part.Pending))
		switch {
		case part.Hidden == part.Pending:
			s.exactUntil = s.next + 1 // one look by key will explain it
		case suspect || part.Pending <= pageSize:
			s.exactUntil = next.to
		default:
			s.suspectUntil = next.to
		}
	}
	return part, next, err
}

func (p *Prober) tally(ctx context.Context, within stretch) (result Result, err error) {
	where := pg.Condition(p.queue.Pending) + " AND " + within.condition()
	err = p.attempt(ctx, func() error {
		result = Result{Rules: p.plan.Rules, claim: p.queue.Claim}
		if !p.canTally() {
			return errOverflow
		}
		var sum string
		statement := pg.SQL("SELECT pg_catalog.pg_export_snapshot(), " + tallyColumns + " FROM " + p.plan.Table.Name + " WHERE " + where)
		return p.inOneSnapshot(ctx, statement, "pending", &result,
			func(row pg.Row) error {
				result.Pending, sum = row.Int(1), row.Text(2)
				return nil
			},
			func(ctx context.Context, worker *session) error {
				if result.Pending == 0 {
					return worker.obtain(ctx, p.pending())
				}
				return worker.tally(ctx, where, sum)
			})
	})
	return result, err
}

// tally compares the worker's sum of a stretch with the watcher's. It stops at the
// first command that loses jobs, so only "none hidden" and "all hidden" are exact.
func (s *session) tally(ctx context.Context, where, sum string) error {
	r := s.result
	row, err := s.conn.Row(ctx, pg.SQL("SELECT "+tallyColumns+" FROM "+s.plan.reads+" WHERE "+where))
	if err != nil {
		r.Fault, err = s.faultOf(event.Select, err)
		return err
	}
	passing := int(row.Int(0))
	if passing > 0 && (int64(passing) != r.Pending || row.Text(1) != sum) {
		return errOverflow
	}

	test := claimTest{session: s, where: where, statement: func(sql string, _ []Key) pg.Statement { return pg.SQL(sql) }}
	for _, command := range r.claim {
		if command != event.Select {
			if passing, err = test.add(ctx, command, nil, passing); err != nil {
				r.Fault, err = s.faultOf(command, err)
				return err
			}
		}
		if test.denied {
			r.Fault = &Fault{Kind: Denied, Command: command}
			return nil
		}
		if r.Hidden = r.Pending - int64(passing); r.Hidden > 0 {
			r.Fault = &Fault{Kind: Filtered, Command: command}
			return nil
		}
	}
	r.proven = true
	return nil
}
