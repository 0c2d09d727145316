package checker

import (
	"context"
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/recorder"
	"github.com/blindspot-pg/blindspot/event"
)

// judgeEmptiedQueue decides about an incident whose hidden jobs have left the
// queue. Somebody may have purged them, or corrected them for the worker to take,
// so the fault remains only where there is evidence that the next job will be hidden too.
func (c *Checker) judgeEmptiedQueue(ctx context.Context, history recorder.History) (canary event.Canary, faultRemains bool) {
	if len(c.hiddenKeys) > 0 {
		rows, err := c.prober.Recheck(ctx, c.hiddenKeys)
		switch {
		case err != nil:
			return event.Unproven, true // not knowing does not end an incident
		case rows.Fault != nil && rows.Fault.Stage != "":
			return event.Unproven, true // the worker takes such jobs and cannot carry them through
		case rows.Pending == 0:
			c.hiddenKeys = nil
		case rows.Canary() == event.Passed:
			return event.Passed, false
		}
	}

	narrowed := slices.ContainsFunc(history.Changes, func(change cause.Change) bool { return change.Narrows })
	noJobSinceChange := narrowed && history.Proven != history.Digest
	// No rule changes when a table that the policy reads loses a row.
	dataStillHides := len(c.hiddenKeys) > 0 && len(history.Blame.Cause.Tables) > 0
	sameRules := history.Blame.Rules == history.Digest
	return event.Unproven, sameRules && (noJobSinceChange || dataStillHides) || c.prober.LockedOut(ctx)
}
