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
	return s.explain(ctx, p, result.HiddenKeys)
}

// ExplainUnmasked is Explain with the policies' whole text, which may hold secrets.
// Its result is for a terminal only.
func ExplainUnmasked(ctx context.Context, p *probe.Prober, queue config.Queue, result probe.Result) *event.Cause {
	s := situationOf(queue, result)
	s.unmasked = true
	return s.explain(ctx, p, result.HiddenKeys)
}

func situationOf(queue config.Queue, result probe.Result) situation {
	return situation{Rules: result.Rules, queue: queue, fault: *result.Fault, unset: result.Unset, uncounted: result.Uncounted}
}

func (s situation) explain(ctx context.Context, p *probe.Prober, hidden []probe.Key) *event.Cause {
	var cause *event.Cause
	switch s.fault.Kind {
	case probe.Refused:
		cause = s.loginFailed()
	case probe.Misdirected:
		cause = s.wrongRelation()
	case probe.Standby:
		cause = s.onStandby()
	case probe.Denied:
		cause = s.privilegeMissing()
	case probe.Raised, probe.Filtered:
		try := func(policies []rules.Policy) []probe.PolicyResult { return p.Try(ctx, policies, hidden) }
		cause = s.filtered(s.withFurtherObstacles(s.blame(try), try))
	}
	cause.Changes = Published(s.recent)
	return cause
}

// filtered returns the cause when policies or views hide jobs or raise an error.
func (s situation) filtered(c culprit) *event.Cause {
	inputs := s.Inputs(c.policies, c.views)
	cause := &event.Cause{Code: c.code, Command: s.fault.Command, Policies: s.published(c.policies)}
	var unset []string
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
	cause.Summary = s.headline(c) + dependence(c, inputs, unset)
	if s.uncounted {
		cause.Summary += "; the watcher is filtered too, so the jobs cannot be counted"
	}
	cause.Summary += "."
	cause.Fixes = s.filterFixes(c, inputs, unset)
	return cause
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
