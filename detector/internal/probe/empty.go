package probe

import (
	"context"
	"time"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

const (
	// emptyFor is how long an empty queue goes without a session as the worker. Only
	// what the catalog does not show, such as a changed password, waits that long.
	emptyFor = 30 * time.Second
	// emptyForIfMayRaise takes its place where a finished row can break the poll.
	emptyForIfMayRaise = 5 * time.Second
)

// emptyQueue is the latest scan's result, if that found no job and no fault.
type emptyQueue struct {
	result Result
	until  time.Time
}

func (p *Prober) rememberEmpty(result Result) {
	lasts := emptyFor
	if p.needsPollCheck() {
		lasts = emptyForIfMayRaise
	}
	p.empty = emptyQueue{result: result, until: time.Now().Add(lasts)}
}

// StillEmpty returns the latest scan's result if that found the queue empty, it still
// is, and the rules are the same. It costs one round trip.
func (p *Prober) StillEmpty(ctx context.Context) (Result, bool) {
	if p.plan == nil || time.Now().After(p.empty.until) || p.empty.result.Rules != p.plan.Rules {
		return Result{}, false
	}
	anyPending := pg.SQL("SELECT EXISTS (SELECT FROM " + p.plan.Table.Name + " WHERE " + pg.Condition(p.queue.Pending) + ")")
	cost := p.Stopwatch()
	rows, err := p.asWatcher(ctx, "pending", anyPending, p.plan.FingerprintQuery)
	// The scan that follows meets any error again, and adapts to a table that has grown slow.
	same := err == nil && !rows[0].Bool(0) && rows[1].Text(0) == p.plan.Fingerprint
	if same {
		p.Snapshot = rows[1].Text(1)
	}
	return p.empty.result, same && cost() < slowAfter
}
