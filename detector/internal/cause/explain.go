// Package cause says why a worker cannot obtain its jobs, what changed, and how to
// fix it. Its audit says what could lock the worker out before any job is hidden.
//
// Everything that it returns is safe to publish and store, because possible secrets
// in policies, views and functions are masked. The one exception is [ExplainUnmasked].
package cause

import (
	"context"
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// situation is a fault and what is known about the queue that has it.
type situation struct {
	*rules.Rules
	queue  config.Queue
	fault  probe.Fault
	unset  []string // the settings that the rules read and the worker's session lacks
	recent []Change
	// uncounted is true when the policies hide the jobs from the watcher too.
	uncounted bool
	unmasked  bool
}

// Explain returns the cause of a result's fault. Where more than one policy could
// be to blame, it uses the prober to try each by itself.
func Explain(ctx context.Context, p *probe.Prober, queue config.Queue, result probe.Result, recent []Change) *event.Cause {
	s := situationOf(queue, result)
	s.recent = recent
	return s.explain(ctx, p, result)
}

// ExplainUnmasked is Explain with the policies' whole text, which may hold secrets.
// Its result is for a terminal only.
func ExplainUnmasked(ctx context.Context, p *probe.Prober, queue config.Queue, result probe.Result) *event.Cause {
	s := situationOf(queue, result)
	s.unmasked = true
	return s.explain(ctx, p, result)
}

func situationOf(queue config.Queue, result probe.Result) situation {
	return situation{Rules: result.Rules, queue: queue, fault: *result.Fault, unset: result.Unset, uncounted: result.Uncounted}
}

func (s situation) explain(ctx context.Context, p *probe.Prober, result probe.Result) *event.Cause {
	var cause *event.Cause
	switch kind := s.fault.Kind; {
	case pg.Recursive(s.fault.Err) && s.fault.Stage != event.StageNeeds:
		cause = s.recursion()
	case s.fault.Stage == event.StageNeeds:
		cause = s.needMissed(ctx, p, result)
	case kind == probe.Refused:
		cause = s.loginFailed()
	case kind == probe.Misdirected:
		cause = s.wrongRelation()
	case kind == probe.Standby:
		cause = s.onStandby()
	case kind == probe.Denied:
		cause = s.privilegeMissing()
	case s.fault.Stage == event.StageWrite:
		cause = s.writeFailed()
	case result.ByText:
		cause = s.filtered(s.culpritOfStep())
	default:
		try := func(policies []rules.Policy) []probe.PolicyResult { return p.Try(ctx, policies, result.HiddenKeys) }
		cause = s.filtered(s.withFurtherObstacles(s.blame(try), try))
	}
	cause.Stage, cause.Changes = s.stage(), Published(s.recent)
	s.withholdTable(ctx, p, cause)
	return cause
}

// filtered returns the cause when policies or views hide jobs or raise an error.
func (s situation) filtered(c culprit) *event.Cause {
	cause, inputs, unset := s.describeFilter(c)
	cause.Summary = s.headline(c) + dependence(c, inputs, unset)
	if s.uncounted {
		cause.Summary += "; the watcher is filtered too, so the jobs cannot be counted"
	}
	cause.Summary += "."
	cause.Fixes = s.filterFixes(c, inputs, unset)
	return cause
}

// describeFilter returns a cause without its summary and fixes, what the culprit reads, and which of that is unset.
func (s situation) describeFilter(c culprit) (cause *event.Cause, inputs rules.Inputs, unset []string) {
	inputs = s.Inputs(c.policies, c.views)
	cause = &event.Cause{Code: c.code, Command: s.fault.Command, Policies: s.published(c.policies)}
	for _, name := range inputs.Settings {
		cause.Settings = append(cause.Settings, event.Setting{Name: name, Unset: slices.Contains(s.unset, name)})
		if slices.Contains(s.unset, name) {
			unset = append(unset, name)
		}
	}
	for _, function := range inputs.Functions {
		cause.Functions = append(cause.Functions, function.Signature)
	}
	for _, table := range inputs.Tables {
		cause.Tables = append(cause.Tables, table.Name)
	}
	return cause, inputs, unset
}

// published returns policies as an event carries them.
func (s situation) published(policies []rules.Policy) []event.Policy {
	var list []event.Policy
	for _, policy := range policies[:min(len(policies), maxListed)] {
		using := policy.Using
		if !s.unmasked {
			using = s.Mask(using).Shown
		}
		list = append(list, event.Policy{Name: policy.Raw, Using: clip(using), Restrictive: policy.Restrictive})
	}
	return list
}
