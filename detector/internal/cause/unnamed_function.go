package cause

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/detector/internal/writers"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// unnamedFunction is the code of the audit's finding that the config may lack claim_function.
const unnamedFunction event.Code = "claim_function_not_named"

// UnnamedFunctionNote returns advice for a queue whose config names no claim function
// though one seems to exist, and otherwise "".
func UnnamedFunctionNote(ctx context.Context, p *probe.Prober, queue config.Queue) string {
	s := situation{Rules: p.LastRules(), queue: queue}
	function := s.unnamedFunction(ctx, p)
	if function == nil {
		return ""
	}
	return sentences(s.describeUnnamed(function), nameIt(function).Summary)
}

// unnamedFunction returns the function through which the worker seems to claim,
// unless the config says how it claims.
func (s situation) unnamedFunction(ctx context.Context, p *probe.Prober) *writers.ClaimFunction {
	if s.Rules == nil || s.queue.SetsClaimFunction() || s.Base() == nil {
		return nil
	}
	found, _ := writers.ClaimFunctions(ctx, writers.OnPool(p.Watcher()), []pg.OID{s.Table.OID}) // an error only means no advice
	functions := found[s.Table.OID]
	if s.queue.HasPreset() {
		functions = slices.DeleteFunc(functions, writers.ClaimFunction.MayBeALibrarys)
	}
	if i := slices.IndexFunc(functions, func(f writers.ClaimFunction) bool { return slices.Contains(f.Callers, s.Acting.Raw) }); i >= 0 {
		return &functions[i]
	}
	// A worker that can reach neither the table nor the function may have lost either.
	if len(functions) > 0 && !s.mayClaimDirectly(s.Named()) {
		return &functions[0]
	}
	return nil
}

func (s situation) mayClaimDirectly(table *rules.Relation) bool {
	return !slices.ContainsFunc(s.queue.Claim, func(c event.Command) bool { return !table.Privileges[c].Any() || table.PolicySet(c).Shut() })
}

func (s situation) describeUnnamed(function *writers.ClaimFunction) string {
	return fmt.Sprintf("The function %s seems to claim jobs from %s%s, but the config does not name it, so only %s's own access to the table is tested.",
		function.Name, s.Table.Name, humanize.If(function.Definer, " with its owner's rights"), s.Acting.Name)
}

func nameIt(function *writers.ClaimFunction) event.Fix {
	return event.Fix{Summary: fmt.Sprintf(
		"If the worker calls it, add `claim_function: %s` to the queue. If it does not, add `claim_function: false`.", function.Name)}
}

var givesAccess = regexp.MustCompile(`(?m)^(GRANT|CREATE POLICY) `)

// withholdTable takes out of a cause the fixes that would give the worker the job
// table, where it may be meant to reach the table only through a function.
func (s situation) withholdTable(ctx context.Context, p *probe.Prober, causes ...*event.Cause) {
	opens := func(fix event.Fix) bool { return givesAccess.MatchString(fix.SQL) && strings.Contains(fix.SQL, " ON ") }
	causes = slices.DeleteFunc(causes, func(c *event.Cause) bool {
		return cmp.Or(c.Stage, event.StageClaim) != event.StageClaim || !slices.ContainsFunc(c.Fixes, opens)
	})
	// An alert may be waiting, so the search is made only if it can find something.
	if len(causes) == 0 || !writers.AnyDefiner(ctx, writers.OnPool(p.Watcher())) {
		return
	}
	function := s.unnamedFunction(ctx, p)
	if function == nil || !function.Definer {
		return
	}
	first := event.Fix{Summary: sentences(
		fmt.Sprintf("The function %s seems to claim these jobs with its owner's rights, so the table may be withheld on purpose.", function.Name),
		nameIt(function).Summary)}
	for _, cause := range causes {
		cause.Fixes = slices.Insert(slices.DeleteFunc(cause.Fixes, opens), 0, first)
	}
}
