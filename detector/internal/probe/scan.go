package probe

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// errOverflow says that a span must be probed again, in smaller parts or by key.
var errOverflow = errors.New("too many pending jobs for one probe")

// Scan covers all pending jobs. A small or well-indexed queue takes one probe. A
// large one is covered one span at a time, each in a transaction of its
// own, so that no lock is held for long and memory stays flat.
type Scan struct {
	// Result is what has been found so far. It is Complete at the end.
	Result Result

	prober  *Prober
	started bool
	next    int64 // the first block not yet covered, or its like in key order
	// order is nil until the scan has chosen how to cover a backlog.
	order   *keyOrder
	lastKey *string // that has been covered, in key order
	// After a checksum has differed, its range is summed again in small parts up to
	// suspectUntil, and a part that differs is probed by key up to byKeyUntil.
	suspectUntil, byKeyUntil int64
	// pollWork is what the poll check has cost since all jobs were covered.
	pollWork time.Duration
}

// NewScan starts a scan.
func (p *Prober) NewScan() *Scan {
	p.load.slowInScan = false
	return &Scan{prober: p}
}

// ScanAll makes a scan without pauses. It ends early if goOn, which is asked between
// probes and may be nil, returns false.
func (p *Prober) ScanAll(ctx context.Context, goOn func(*Scan) bool) (Result, error) {
	scan := p.NewScan()
	for {
		if err := scan.Step(ctx); err != nil {
			return Result{}, err
		}
		if scan.Result.Complete || goOn != nil && !goOn(scan) {
			return scan.Result, nil
		}
	}
}

// Progress returns the share of the table that has been covered.
func (s *Scan) Progress() float64 {
	return float64(max(s.next, 1)) / float64(max(s.prober.pace.blocks, s.next, 1))
}

// Step takes the scan one probe further, and runs the poll check if that is due.
func (s *Scan) Step(ctx context.Context) error {
	p := s.prober
	p.empty = emptyQueue{}
	if s.next != tableEnd {
		if err := s.probeNextRange(ctx); err != nil || s.Result.Complete {
			return err
		}
	}
	if s.next == tableEnd {
		p.pace.crowded, p.poll.pending = s.Result.Pending > pageSize, s.Result.Pending
	}

	// Under new rules the scan waits for the poll check to cover the table. Later
	// the check goes round at its own pace.
	due := p.poll.covered && s.Result.Rules != nil && !time.Now().Before(p.poll.restUntil)
	if p.needsPollCheck() && !s.Result.Fault.total() && (due || s.waitsForPollCheck()) {
		if err := s.checkPoll(ctx); err != nil || s.Result.Complete {
			return err
		}
	}
	if s.next != tableEnd || s.waitsForPollCheck() && s.Result.Fault == nil {
		return nil
	}
	return s.finish(ctx)
}

func (s *Scan) waitsForPollCheck() bool {
	return s.next == tableEnd && s.prober.needsPollCheck() && !s.prober.poll.covered
}

func (s *Scan) checkPoll(ctx context.Context) error {
	p := s.prober
	cost := p.Stopwatch()
	part, err := p.checkPoll(ctx)
	if err != nil {
		return err
	}
	s.pollWork += cost()
	if s.pollWork > p.timeout {
		p.poll.covered = true // the rest of a very large table is left to later scans
	}
	if s.add(part) && part.Fault != nil && len(s.Result.HiddenKeys) == 0 {
		s.Result.HiddenKeys = slices.Clone(s.Result.Keys[:min(len(s.Result.Keys), p.KeepHidden)])
	}
	return nil
}

// add merges in a probe's result. It returns false if that ended or restarted the scan instead.
func (s *Scan) add(part Result) bool {
	switch {
	case part.Uncounted:
		s.Result, s.next = part, tableEnd
		return false
	case s.Result.Rules != nil && s.Result.Rules.Fingerprint != part.Rules.Fingerprint:
		*s = Scan{prober: s.prober}
		return false
	}
	s.Result.add(part, s.prober.KeepHidden)
	return true
}

func (s *Scan) probeNextRange(ctx context.Context) error {
	p := s.prober
	if !s.started && !p.pace.wholeAtOnce {
		if err := p.measure(ctx); err != nil {
			return err
		}
	}
	s.started = true
	if p.pace.crowded && s.order == nil {
		if err := s.chooseOrder(ctx); err != nil {
			return err
		}
	}

	probe := s.probeNextByKey
	onlyCounting := s.Result.Fault.total() && len(s.Result.HiddenKeys) > 0
	if p.pace.crowded && s.next >= s.byKeyUntil && (p.canChecksum(s.inKeyOrder()) || onlyCounting) {
		probe = s.probeNextByChecksum
	}
	part, covered, err := probe(ctx)
	if errors.Is(err, errOverflow) {
		return nil
	}
	if err != nil || !s.add(part) {
		return err
	}
	if part.Pending > 0 {
		p.pace.lastBusy = covered
		if part.Pending == s.Result.Pending {
			p.pace.firstBusy = covered
		}
	}
	s.next, s.lastKey = covered.to, covered.until
	return nil
}

func (s *Scan) probeNextByKey(ctx context.Context) (Result, span, error) {
	p, pace := s.prober, &s.prober.pace
	next, err := s.nextSpan(ctx, pace.keyBlocks)
	if err != nil {
		return Result{}, next, err
	}
	sc := p.pending()
	sc.within, sc.span, sc.all = next.condition, &next, true
	if !next.last() && pace.keyBlocks == 1 || next.last() && pace.blocks-next.from <= 1 {
		sc.limit *= 100 // this is one block of each of very many partitions
	}

	cost := p.Stopwatch()
	part, err := p.probeByKey(ctx, sc, s.Result.Fault)
	took := p.withoutTenants(cost())
	switch {
	case errors.Is(err, errOverflow) && sc.limit > pageSize && !next.last():
		return part, next, cannotTell(event.QueryFailed, "%s has too many partitions with pending jobs to be watched as one queue.", p.queue.Table)
	case errors.Is(err, errOverflow):
		pace.crowded = true
	case !tooSlow(err) && (err != nil || part.Uncounted):
		return part, next, err
	case err == nil && next.whole() && took < slowAfter:
		pace.wholeAtOnce = true
		return part, next, nil
	case err == nil:
		factor := timeFactor(took)
		if len(p.tenants) > maxTurns && part.Pending > 0 && part.Pending <= pageSize/5 {
			factor = max(factor, 1) // the time went on the tenants, and a smaller range would take as long
		}
		pace.keyBlocks = resize(pace.size(next), min(pageFactor(part.Pending), factor))
		pace.wholeAtOnce = false
		return part, next, nil
	}
	// The table may have grown since it was measured.
	if err := p.measure(ctx); err != nil {
		return part, next, err
	}
	pace.keyBlocks, pace.wholeAtOnce = resize(pace.size(next), 1.0/8), false
	return part, next, err
}

func (s *Scan) finish(ctx context.Context) error {
	p, r := s.prober, &s.Result
	empty := r.Pending == 0 && r.Fault == nil
	if empty && p.queue.CanaryRow != "" {
		if err := s.tryCanaryRow(ctx); err != nil {
			return err
		}
	}
	r.Complete = true
	if !p.load.slowInScan {
		p.load.limiter = nil
	}
	if empty && p.queue.CanaryRow == "" && p.pace.wholeAtOnce {
		p.rememberEmpty(*r)
	}
	return nil
}

func (s *Scan) tryCanaryRow(ctx context.Context) error {
	p, r := s.prober, &s.Result
	sc := matching(p.queue.CanaryRow, "canary_row", []event.Command{event.Select})
	sc.limit = 1
	row, err := p.probeByKey(ctx, sc, nil)
	if err != nil {
		return err
	}
	if row.Uncounted {
		*r = row
		return nil
	}
	r.Rules, r.CanaryRowMissing = row.Rules, row.Pending == 0
	if row.Fault != nil {
		r.Fault, r.HiddenKeys, r.Unset = row.Fault, row.HiddenKeys, row.Unset
		r.Fault.OnCanaryRow = true
		return nil
	}
	// The row is only read, which proves a claim whose policies ask no more than SELECT's.
	r.proven = r.proven || row.Pending > 0 && p.plan != nil && p.plan.onlyClaim() && !anyAsksMore(row.Rules.Base(), p.queue.Claim)
	return nil
}
