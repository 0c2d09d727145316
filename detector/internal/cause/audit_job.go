package cause

import (
	"context"
	"fmt"
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/finding"
)

// auditJob covers the writes and the needs, given the result of a rehearsal.
func (a *auditor) auditJob(ctx context.Context, p *probe.Prober, result probe.Result) {
	fault := result.Fault
	// The other kinds of fault are reported whatever their stage.
	if fault != nil && fault.Kind == probe.Filtered && fault.Stage != "" {
		a.find(finding.Critical, Explain(ctx, p, a.s.queue, result, nil))
	}
	if fault == nil {
		a.auditWrites(ctx, p)
	}
	for i, need := range a.s.Needs {
		if fault == nil || fault.Stage != event.StageNeeds || fault.Item != i {
			a.auditNeed(a.s.ofNeed(need))
		}
	}
}

// auditWrites warns of policies that pass a job's claim and may still stop a write.
func (a *auditor) auditWrites(ctx context.Context, p *probe.Prober) {
	var reported []string
	for _, fault := range p.WritesAtRisk(ctx) {
		s := a.s
		s.fault = fault
		cause := s.writeFailed()
		cause.Stage = event.StageWrite
		subject, _ := policySubject(isRestrictive(fault), fault.Policies, s.Base().Name)
		cause.Summary = fmt.Sprintf("%s can keep %s from finishing a job that it has claimed, depending on what the job holds.", subject, s.Claimer.Name)
		if !slices.Contains(reported, subject) {
			reported = append(reported, subject)
			a.find(finding.Warning, cause)
		}
	}
}

func (a *auditor) auditNeed(n needSituation) {
	var cause *event.Cause
	if missing := n.missingGrants(); len(missing) > 0 {
		n.fault = probe.Fault{Kind: probe.Denied, Command: missing[0].command}
		cause = n.denied()
	} else if i := slices.IndexFunc(n.queue.Claim, func(c event.Command) bool { return !n.Base().PolicySet(c).Open() }); i >= 0 {
		n.fault = probe.Fault{Command: n.queue.Claim[i]}
		cause = n.filtered(byRulesAlone(n.Base(), n.fault.Command), "can ")
	} else {
		return
	}
	cause.Stage = event.StageNeeds
	a.find(finding.Warning, cause)
}
