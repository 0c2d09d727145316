package cause

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// NotConsumed is the cause of a stalled queue. The postmortem reads the duration from its summary.
func NotConsumed(r *rules.Rules, after time.Duration, recent ...Change) *event.Cause {
	return &event.Cause{
		Code: event.NotConsumed,
		Summary: fmt.Sprintf("%s can obtain the pending jobs in %s, but none has been taken for %s.",
			r.Acting.Name, r.Table.Name, humanize.Duration(after)),
		Changes: Published(recent),
		Fixes: []event.Fix{
			{Summary: "Check that the worker is running, is not paused, and serves this queue."},
			{Summary: "If it polls and finds nothing, its session differs from the configured one. To find out how, have it read blindspot.canary after each empty poll."},
		},
	}
}

// SessionDiffers is the cause when the canary failed in a real worker's session, which
// has the given role and application_name, while the configured session is healthy.
func SessionDiffers(r *rules.Rules, queue config.Queue, role, application string) *event.Cause {
	session := fmt.Sprintf("A worker session (role %s, application %s)", pg.Ident(role), pg.Ident(cmp.Or(application, "unnamed")))
	cause := &event.Cause{Code: event.SessionDiffers}
	if role != r.Acting.Raw {
		cause.Summary = fmt.Sprintf("%s cannot get the jobs in %s: it should be running as %s, which can.", session, r.Table.Name, r.Acting.Name)
		cause.Fixes = []event.Fix{{Summary: fmt.Sprintf("Give that worker the credentials or key of %s.", r.Acting.Name)}}
		return cause
	}

	cause.Summary = fmt.Sprintf("%s cannot get the jobs in %s although the configured session can", session, r.Table.Name)
	cause.Policies = situation{Rules: r}.published(r.Base().Deciding(queue.Claim))
	settings := r.ClaimInputs(queue.Claim).Settings
	for _, name := range settings {
		cause.Settings = append(cause.Settings, event.Setting{Name: name})
	}
	if len(settings) > 0 {
		cause.Summary += "; it has probably not set " + humanize.List(settings)
	}
	cause.Summary += "."
	cause.Fixes = []event.Fix{{Summary: fmt.Sprintf("Compare that session's %s with worker.settings; SET LOCAL lasts only for its transaction.",
		humanize.List(slices.Concat(settings, []string{"search_path"})))}}
	return cause
}
