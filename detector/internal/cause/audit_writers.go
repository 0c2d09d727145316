package cause

import (
	"context"
	"fmt"
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/detector/internal/writers"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/finding"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// auditUnnamedFunction says if the config seems to lack claim_function. It comes last, since it revises the other findings' fixes.
func (a *auditor) auditUnnamedFunction(ctx context.Context, p *probe.Prober) {
	function := a.s.unnamedFunction(ctx, p)
	if function == nil {
		return
	}
	causes := make([]*event.Cause, len(a.report.Findings))
	for i := range causes {
		causes[i] = &a.report.Findings[i].Cause
	}
	a.s.withholdTable(ctx, p, causes...)
	a.find(finding.Info, &event.Cause{Code: unnamedFunction, Summary: a.s.describeUnnamed(function), Fixes: []event.Fix{nameIt(function)}})
}

// auditTriggers warns of triggers that can make the worker's own statements fail.
// No probe can find that, since none fires a trigger.
func (a *auditor) auditTriggers(ctx context.Context, p *probe.Prober) error {
	// A view lends its owner's rights to a query, but not to the triggers that it fires.
	role := a.s.Role(a.s.Named().Actor)
	commands := slices.Concat(a.s.queue.Claim, a.s.queue.Library.Commands)
	if len(a.s.queue.Writes) > 0 {
		commands = append(commands, event.Update)
	}
	barred, err := writers.BarredWrites(ctx, writers.OnPool(p.Watcher()), a.s.Base().OID, role.OID, commands)
	if err != nil {
		return fmt.Errorf("queue %s: cannot read the triggers of %s: %s", a.s.queue.Name, a.s.Base().Name, pg.Describe(err))
	}
	for _, write := range barred[:min(len(barred), maxListed)] {
		code, lacks := event.PrivilegeMissing, "the privilege"
		if write.Privileged {
			code, lacks = event.NoPolicy, "a policy"
		}
		a.find(finding.Warning, &event.Cause{
			Code: code, Stage: event.StageWrite, Functions: []string{write.Function}, Tables: []string{write.Table},
			Summary: fmt.Sprintf("Trigger %s on %s runs with the rights of %s, which lacks %s for its %s on %s.",
				write.Trigger, a.s.Base().Name, role.Name, lacks, keyword(write.Command), write.Table),
			Fixes: []event.Fix{{Summary: fmt.Sprintf(
				"Make %s SECURITY DEFINER, with a fixed search_path and an owner that may write %s. Or give %s %s, if no end user's request runs as that role.",
				write.Function, write.Table, role.Name, lacks)}},
		})
	}
	return nil
}
