package cause

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/observer"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/sql"
)

// This file holds the causes that lie with the worker that is really running.

// Activity is what has lately been seen of a stalled queue's worker.
type Activity struct {
	Pollers   []observer.Session
	Connected bool // it has a session
	Running   bool // a job that it claimed is not finished
}

// Stall is the cause of a stalled queue.
func Stall(r *rules.Rules, after time.Duration, seen Activity, recent ...Change) *event.Cause {
	var evidence string
	cause := &event.Cause{Code: event.NotConsumed, StalledAfterSeconds: after.Seconds(), Changes: Published(recent), Fixes: []event.Fix{
		{Summary: "Check whether the worker is busy with long jobs, paused or stuck, and that it serves this queue."},
		{Summary: "If it does poll, `blindspot status` says what would let blindspot observe that."},
	}}
	switch {
	case len(seen.Pollers) > 0:
		var names []string
		for _, session := range seen.Pollers {
			if name := nameSession(session); !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		evidence = "Polls come from " + humanize.ListFirst(3, names)
		cause.Fixes = []event.Fix{
			{Summary: "Check that a worker serves these jobs' queue, kind and tenant, and is neither paused nor at a concurrency limit."},
			{Summary: "If they wait on purpose, as dead letters do, describe them in `paused`."},
		}
	case seen.Connected:
		evidence = "A session of " + r.Login.Name + " is connected, and no poll has been seen"
	case seen.Running:
		evidence = "A job that was claimed earlier is not finished, and no poll has been seen"
	default:
		cause.Code, evidence = event.NoWorker, "No poll has been seen and no session of "+r.Login.Name+" is connected"
		cause.Fixes = []event.Fix{
			{Summary: "Start the worker, or check that it connects to this database."},
			{Summary: "If it disconnects between runs or during long jobs, set stalled_after above that time. If these jobs wait on purpose, describe them in `paused`."},
		}
	}
	cause.Summary = fmt.Sprintf("%s; %s can obtain the pending jobs in %s, but none has been taken for %s.", evidence, r.Acting.Name, r.Table.Name, humanize.Duration(after))
	return cause
}

func nameSession(session observer.Session) string {
	switch {
	case session.FromStatistics:
		return "role " + pg.Ident(session.Role)
	case session.Application == "":
		return "role " + pg.Ident(session.Role) + " (no application name)"
	default:
		return fmt.Sprintf("role %s (application %s)", pg.Ident(session.Role), pg.Ident(session.Application))
	}
}

// RealSession is the cause when a real worker's session cannot obtain jobs that the
// configured one can. actual are the rules as they apply to that session, or nil.
func RealSession(configured, actual *rules.Rules, queue config.Queue, finding observer.Finding, recent ...Change) *event.Cause {
	r, session := cmp.Or(actual, configured), finding.Session
	policies := r.Base().Deciding(queue.Claim)
	cause := &event.Cause{Code: event.SessionDiffers, Changes: Published(recent)}
	var settings, unset []string
	for _, name := range r.Inputs(policies, r.Views()).Settings {
		setting := event.Setting{Name: name, Unset: slices.Contains(session.Unset, name)}
		cause.Settings, settings = append(cause.Settings, setting), append(settings, name)
		if setting.Unset {
			unset = append(unset, name)
		}
	}

	var why string
	subject := named("policy", "policies", policyNames(policies))
	switch shut := slices.IndexFunc(queue.Claim, func(c event.Command) bool { return len(r.Base().PolicySet(c).Permissive) == 0 }); {
	case actual == nil && session.Acting != r.Claimer.Raw:
	case shut >= 0 && r.Base().Bound:
		policies = configured.Base().PolicySet(queue.Claim[shut]).Permissive
		why = fmt.Sprintf(": no policy lets %s %s them", r.Claimer.Name, verbs[queue.Claim[shut]])
		if len(policies) > 0 {
			why += fmt.Sprintf(" (the configured worker has %s)", named("policy", "policies", policyNames(policies)))
		}
	case len(policies) == 0:
	case len(unset) > 0:
		why = fmt.Sprintf(": %s, read by %s, %s unset in its session", humanize.List(unset), subject, isOrAre(unset))
	case len(settings) > 0 && session.FromStatistics:
		why = fmt.Sprintf(": %s, read by %s, %s probably unset or wrong in its session", humanize.List(settings), subject, isOrAre(settings))
	case len(settings) > 0:
		why = fmt.Sprintf(": they do not pass %s with its value of %s", subject, humanize.List(settings))
	default:
		why = ": they do not pass " + subject
	}
	cause.Policies = situation{Rules: r}.published(policies)

	who, jobs := nameSession(session), "the jobs"
	if session.Acting != session.Role {
		who += " through a function of " + pg.Ident(session.Acting)
	}
	if finding.Status == event.Partial {
		jobs = "some of the jobs"
	}
	cause.Summary = fmt.Sprintf("The worker that polls as %s cannot obtain %s in %s%s; the config expects %s.", who, jobs, r.Table.Name, why, expected(configured, queue))
	cause.Fixes = sessionFixes(configured, queue, finding, settings, unset)
	return cause
}

func isOrAre(names []string) string {
	if len(names) == 1 {
		return "is"
	}
	return "are"
}

// expected describes the configured session, without its settings' values.
func expected(r *rules.Rules, queue config.Queue) string {
	text := "role " + r.Acting.Name
	if names := sql.SettingNames(queue.Worker); len(names) > 0 {
		text += " with " + humanize.List(names) + " set"
	}
	if queue.Worker.Tenants != nil {
		text += " for each tenant"
	}
	return text
}

func sessionFixes(r *rules.Rules, queue config.Queue, finding observer.Finding, settings, unset []string) []event.Fix {
	var fixes []event.Fix
	suggest := func(format string, args ...any) {
		fixes = append(fixes, event.Fix{Summary: fmt.Sprintf(format, args...)})
	}
	if session := finding.Session; session.Role != r.Acting.Raw && session.Acting != r.Claimer.Raw {
		suggest("If that is the worker, give it the credentials or key of %s.", r.Acting.Name)
	}
	switch {
	case len(unset) > 0:
		suggest("Have the worker set %s on the connection that polls; SET LOCAL lasts only for its transaction.", humanize.List(unset))
	case finding.Status == event.Partial && queue.Worker.Tenants != nil:
		suggest("Check that every tenant has a running worker, or that the worker goes through all of them.")
	case len(fixes) == 0:
		suggest("Compare that session's %s with worker.settings.", humanize.List(append(settings, "search_path")))
	}
	suggest("If that session serves other jobs of this table, give it a queue of its own in the config.")
	return fixes
}
