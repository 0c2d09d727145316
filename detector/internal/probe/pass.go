package probe

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// errOverflow says that a stretch of the table holds more jobs than a look takes.
var errOverflow = errors.New("too many pending jobs for one look")

// Scan covers all pending jobs. A small or well-indexed queue takes one look. A
// large one is covered a stretch of disk blocks at a time, each in a transaction
// of its own, so that no lock is held for long and memory stays flat.
type Scan struct {
	// Result is what has been found so far; it is Complete at the end.
	Result Result

	probe   *Prober
	started bool
	next    int64 // the first block not yet covered
	// After a tally has disagreed, its stretch is tallied again in small parts up
	// to suspectUntil, and a part that disagrees is looked at by key up to exactUntil.
	suspectUntil, exactUntil int64
}

// NewScan starts a pass.
func (p *Prober) NewScan() *Scan {
	p.slowInPass = false
	return &Scan{probe: p}
}

// ScanAll makes a pass without rests. It ends early if goOn, which is asked between
// looks and may be nil, says no.
func (p *Prober) ScanAll(ctx context.Context, goOn func(*Scan) bool) (Result, error) {
	pass := p.NewScan()
	for {
		if err := pass.Step(ctx); err != nil {
			return Result{}, err
		}
		if pass.Result.Complete || goOn != nil && !goOn(pass) {
			return pass.Result, nil
		}
	}
}

// Progress returns the share of the table that has been covered.
func (s *Scan) Progress() float64 {
	return float64(max(s.next, 1)) / float64(max(s.probe.pace.blocks, s.next, 1))
}

// Step makes one look.
func (s *Scan) Step(ctx context.Context) error {
	p := s.probe
	p.quiet = quiet{}
	if !s.started && !p.pace.wholeAtOnce {
		if err := p.measure(ctx); err != nil {
			return err
		}
	}
	s.started = true

	var part Result
	var covered stretch
	var err error
	if p.pace.crowded && s.next >= s.exactUntil && p.canTally() {
		part, covered, err = s.tallyNext(ctx)
	} else {
		part, covered, err = s.lookNext(ctx)
	}
	if errors.Is(err, errOverflow) {
		return nil
	}
	if err != nil {
		return err
	}
	if s.Result.Rules != nil && s.Result.Rules.Fingerprint != part.Rules.Fingerprint {
		*s = Scan{probe: p}
		return nil
	}

	s.Result.add(part, p.KeepHidden)
	if part.Pending > 0 {
		p.pace.busy = covered
	}
	if s.next = covered.to; covered.last() {
		return s.finish(ctx)
	}
	return nil
}

func (s *Scan) lookNext(ctx context.Context) (Result, stretch, error) {
	p := s.probe
	next := p.pace.stretch(s.next, p.pace.lookBlocks)
	sc := p.pending()
	sc.within, sc.whole = func(*plan) string { return next.condition() }, true
	if !next.last() && p.pace.lookBlocks == 1 || next.last() && p.pace.blocks-next.from <= 1 {
		sc.limit *= 100 // one block of each of very many partitions
	}

	cost := p.Stopwatch()
	part, err := p.look(ctx, sc)
	took := cost()
	switch {
	case errors.Is(err, errOverflow) && sc.limit > pageSize && !next.last():
		return part, next, cannotTell(event.QueryFailed, "%s has too many partitions with pending jobs to be watched as one queue.", p.queue.Table)
	case errors.Is(err, errOverflow):
		p.pace.crowded = true
	case !tooSlow(err) && (err != nil || next.whole() && took < troubledAfter):
		p.pace.wholeAtOnce = p.pace.wholeAtOnce || err == nil
		return part, next, err
	case err == nil:
		p.pace.lookBlocks = resize(p.pace.size(next), min(pageFactor(part.Pending), timeFactor(took)))
		p.pace.wholeAtOnce = false
		return part, next, nil
	}
	// The table may have grown since it was measured.
	if err := p.measure(ctx); err != nil {
		return part, next, err
	}
	p.pace.lookBlocks, p.pace.wholeAtOnce = resize(p.pace.size(next), 1.0/8), false
	return part, next, err
}

func tooSlow(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.Slow
}

func (s *Scan) finish(ctx context.Context) error {
	p, r := s.probe, &s.Result
	p.pace.crowded = r.Pending > pageSize
	if r.Pending == 0 && r.Fault == nil && p.queue.CanaryRow != "" {
		if err := s.tryCanaryRow(ctx); err != nil {
			return err
		}
	}
	r.Complete = true
	if !p.slowInPass {
		p.lane = nil
	}
	if r.Pending == 0 && r.Fault == nil && p.queue.CanaryRow == "" && p.pace.wholeAtOnce {
		p.quiet = quiet{result: *r, until: time.Now().Add(quietFor)}
	}
	return nil
}

func (s *Scan) tryCanaryRow(ctx context.Context) error {
	p, r := s.probe, &s.Result
	row, err := p.look(ctx, scope{condition: pg.Condition(p.queue.CanaryRow), key: "canary_row", claim: []event.Command{event.Select}, limit: 1})
	if err != nil {
		return err
	}
	r.Rules, r.CanaryRowMissing = row.Rules, row.Pending == 0
	if row.Fault != nil {
		r.Fault, r.HiddenKeys, r.Unset = row.Fault, row.HiddenKeys, row.Unset
		r.Fault.OnCanaryRow = true
		return nil
	}
	// The row is only read, which proves a claim whose policies ask no more.
	base := row.Rules.Base()
	asksMore := func(command event.Command) bool {
		return !base.PolicySet(command).Follows(base.PolicySet(event.Select))
	}
	r.proven = r.proven || row.Pending > 0 && !slices.ContainsFunc(p.queue.Claim, asksMore)
	return nil
}
