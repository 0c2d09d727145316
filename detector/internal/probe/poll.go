package probe

import (
	"context"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/sql"
)

// A policy runs on every row that a poll reads, pending or not, and one error fails
// the whole poll. Probes by key never meet such a row. So this file runs the
// worker's query with the plan that the real poll would get.

const (
	// pollRestFactor keeps the poll check within 1% of a core.
	pollRestFactor  = 100
	firstPollBlocks = 64
	// maxPollTime bounds one poll check. A table that needs more is checked ever
	// less often, since the server logs each timeout.
	maxPollTime                    = time.Second
	minPollBackoff, maxPollBackoff = 5 * time.Second, time.Hour
	// fewJobs is the most pending jobs at which a poll's ORDER BY and LIMIT, which
	// blindspot does not know, are taken not to change the choice of an index.
	fewJobs = 100
)

// pollCheck is the progress of the poll check through the table.
type pollCheck struct {
	next, blocks int64 // where the next block range starts, and its size
	// covered is true once the whole table has been checked under the current rules.
	covered   bool
	restUntil time.Time
	backoff   time.Duration
	// raising is the block range in which a policy raised an error, for as long as it does.
	raising *blockRange
	// pending is the number of pending jobs that the latest scan found.
	pending int64
	tenants tenantRotation
}

// restart has the whole table checked again before the next scan is complete.
func (c *pollCheck) restart() {
	c.next, c.covered, c.restUntil, c.backoff = 0, false, time.Time{}, 0
}

// advance plans the check that follows one of the given range.
func (c *pollCheck) advance(checked blockRange, took time.Duration, now time.Time) {
	c.next, c.backoff = checked.to, 0
	if factor := timeFactor(took); factor < 1 || !checked.last() {
		c.blocks = resize(c.blocks, factor)
	}
	if checked.last() {
		c.next, c.covered = 0, true
	}
	c.restUntil = now.Add(min(pollRestFactor*took, time.Minute))
}

// giveUp plans the check that follows one which ran out of time.
func (c *pollCheck) giveUp(now time.Time) {
	c.blocks, c.covered = resize(c.blocks, 1.0/8), true
	c.backoff = min(max(2*c.backoff, minPollBackoff), maxPollBackoff)
	c.restUntil = now.Add(c.backoff)
}

// needsPollCheck reports whether a row that is not pending could make the worker's poll fail.
func (p *Prober) needsPollCheck() bool {
	// A checksum runs the policies on every row of its block range anyway.
	return p.plan != nil && p.plan.mayRaise && (!p.pace.crowded || !p.canChecksum(false))
}

// policiesMayRaise reports whether a policy of the claim can raise an error on some row.
func (pl *plan) policiesMayRaise(claim []event.Command) bool {
	base := pl.Base()
	return base != nil && slices.ContainsFunc(base.Deciding(claim), func(policy rules.Policy) bool { return mayRaise(policy.Using) })
}

// checkPoll runs the poll check on the next part of the table. The result has no counts.
func (p *Prober) checkPoll(ctx context.Context) (Result, error) {
	if p.poll.next == 0 {
		if err := p.measure(ctx); err != nil {
			return Result{}, err
		}
	}
	if p.poll.blocks == 0 {
		p.poll.blocks = firstPollBlocks
	}
	return p.compare(ctx, p.pending(), nil, func(ctx context.Context, c *comparison) error {
		if _, err := c.beginWatcher(ctx, pg.SQL("SELECT FROM "+c.plan.Table.Name+" WHERE false")); err != nil {
			return err
		}
		if err := c.worker.begin(ctx); err != nil {
			return err
		}
		return c.askWorker(ctx, func() error { return c.checkNextPollRange(ctx) })
	})
}

func (c *comparison) checkNextPollRange(ctx context.Context) error {
	check := &c.prober.poll
	next := blockRange{check.next, check.next + check.blocks}
	if next.to >= c.prober.pace.blocks {
		next.to = tableEnd
	}
	start := time.Now()
	checked, fault, err := c.worker.poll(ctx, next)
	switch {
	case tooSlow(err):
		check.giveUp(time.Now())
		return nil
	case err != nil:
		return err
	case fault != nil:
		c.result.Fault, check.raising = fault, &checked
		return nil
	}
	check.advance(checked, time.Since(start), time.Now())
	return nil
}

// repeatPollFault checks the block range in which a policy last raised an error,
// so that every probe reports the fault for as long as it lasts.
func (c *comparison) repeatPollFault(ctx context.Context) error {
	check := &c.prober.poll
	if check.raising == nil {
		return nil
	}
	_, fault, err := c.worker.poll(ctx, *check.raising)
	if fault != nil || err != nil && !tooSlow(err) {
		c.result.Fault = fault
		return err
	}
	check.raising = nil
	check.restart() // another row may raise too
	return errRetry
}

// poll reads the rows that the worker's poll would. It returns the block range that
// it covered, which is the whole table unless the poll is a sequential scan.
// It leaves the transaction unfit for anything else.
func (s *session) poll(ctx context.Context, within blockRange) (checked blockRange, fault *Fault, err error) {
	p := s.prober
	try := func() (*Fault, error) {
		var cause error
		if checked, cause = s.runPoll(ctx, within); cause == nil {
			return nil, s.checkHarmless(ctx, s.plan.Table.OID)
		}
		return s.faultOf(event.Select, cause)
	}
	if len(p.tenants) > 0 {
		fault, err = s.asAnyTenant(ctx, &p.poll.tenants, try)
	} else {
		fault, err = try()
	}
	if fault != nil && fault.Kind == Raised {
		fault.Command, fault.OnOtherRow = s.plan.firstThatMayRaise(p.queue.Claim), true
	}
	return checked, fault, err
}

func (pl *plan) firstThatMayRaise(claim []event.Command) event.Command {
	for _, command := range claim {
		if pl.policiesMayRaise([]event.Command{command}) {
			return command
		}
	}
	return event.Select
}

func (s *session) runPoll(ctx context.Context, within blockRange) (blockRange, error) {
	p := s.prober
	test := claimTest{session: s, query: query{condition: p.pending().workerCondition}}
	rows, err := s.try(ctx, setLocal("enable_seqscan", "off"), s.plan.statement(sql.PlanSelect, test.query, nil))
	if err != nil {
		return wholeTable, err
	}
	explained, err := parsePlan(rows[1][0])
	if err != nil {
		return wholeTable, err
	}

	settings := []pg.Statement{setLocal("statement_timeout", milliseconds(min(maxPollTime, p.timeout/2)))}
	checked := wholeTable
	switch indexless := explained.onlySequential(); {
	case indexless && s.plan.workerMayNameBlocks():
		checked, test.query = within, test.query.within(span{blockRange: within})
	case !indexless && p.pace.crowded:
		return wholeTable, nil // the poll finds its jobs by index, long before the end of the backlog
	case !indexless && p.poll.pending > fewJobs:
		settings = append(settings, setLocal("enable_seqscan", "off"))
	}
	if _, err := s.conn.Run(ctx, settings...); err != nil {
		return checked, err
	}
	// A DELETE meets only the rows that the poll has chosen, so its policies are left out.
	if slices.Contains(p.queue.Claim, event.Update) {
		if _, err := test.addUpdate(ctx, nil); err != nil {
			return checked, err
		}
	}
	_, err = test.count(ctx, nil)
	return checked, err
}
