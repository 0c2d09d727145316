package probe

import (
	"context"
	"time"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

// quietFor is how long an empty queue goes without a look as the worker. Only
// what the catalog does not show, such as a changed password, waits that long.
const quietFor = 30 * time.Second

// quiet is the last result, if it found the queue empty and nothing amiss.
type quiet struct {
	result Result
	until  time.Time
}

// StillEmpty returns the last pass's result if that found the queue empty, it still
// is, and the rules are the same. It costs one round trip.
func (p *Prober) StillEmpty(ctx context.Context) (Result, bool) {
	if p.plan == nil || time.Now().After(p.quiet.until) || p.quiet.result.Rules != p.plan.Rules {
		return Result{}, false
	}
	anyPending := pg.SQL("SELECT EXISTS (SELECT FROM " + p.plan.Table.Name + " WHERE " + pg.Condition(p.queue.Pending) + ")")
	cost := p.Stopwatch()
	rows, err := p.asWatcher(ctx, "pending", anyPending, p.plan.FingerprintQuery)
	// The pass that follows meets any error again, and learns of a table that has grown slow.
	same := err == nil && !rows[0].Bool(0) && rows[1].Text(0) == p.plan.Fingerprint
	return p.quiet.result, same && cost() < troubledAfter
}
