// Package describe puts an alert in plain terms, for the receivers other than Slack.
package describe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// Runbook returns the link that the config has for an alert's queue, or "".
func Runbook(cfg *config.Config, a *ledger.Alert) string {
	if i := slices.IndexFunc(cfg.Queues, func(q config.Queue) bool { return q.Name == a.SettingsQueue() }); i >= 0 {
		return cfg.Queues[i].Slack.Runbook
	}
	return cfg.Slack.Runbook
}

// IsNews reports whether an opening or a reply opens, changes or ends its incident.
func IsNews(r ledger.Reply) bool {
	return r.Kind == ledger.Opened || r.Kind == ledger.NewState || r.Kind == ledger.NewCause || r.Kind == ledger.Ended
}

// ID identifies an alert from its opening to its end.
func ID(a *ledger.Alert) string { return cmp.Or(a.Incident, a.Key) }

// Summary is the line that a page shows or reads out.
func Summary(f ledger.Facts) string {
	text := "Queue " + f.Queue
	if f.Database != "" && !f.Drill {
		text += " in database " + f.Database
	}
	if f.State == ledger.Unwatched {
		text += " is not watched: no heartbeat from its detector"
	} else {
		text += " is " + string(f.State)
	}
	if counts := humanize.Counts(State(f)); counts != "" {
		text += ": " + counts
	}
	if f.Drill {
		text = "DRILL, not a real incident. " + text
	}
	if f.Environment != "" {
		text = "[" + f.Environment + "] " + text
	}
	return text
}

// Details returns the facts that are known, by name.
func Details(f ledger.Facts) map[string]string {
	details := map[string]string{
		"environment": f.Environment, "database": f.Database, "queue": f.Queue, "table": f.Table, "role": f.Role,
		"incident": f.Incident, "state": string(f.State), "code": string(f.Code), "cause": f.Cause,
		"changes": strings.Join(f.Changes, "; "), "fix": f.Fix, "sql": f.SQL,
	}
	if f.Or != "" {
		details["fix"] = fmt.Sprintf("%s Or, with the SQL: %s", f.Fix, f.Or)
	}
	if f.State == ledger.Unwatched {
		details["fix"] = "Check that `blindspot run` is running for this queue, and can reach NATS."
	}
	for name, count := range map[string]*int64{"pending": f.Pending, "hidden": f.Hidden} {
		if count != nil {
			details[name] = humanize.Jobs(count, !f.AtLeast)
		}
	}
	maps.DeleteFunc(details, func(_, value string) bool { return value == "" })
	return details
}

// State returns as much of a state event as the facts hold.
func State(f ledger.Facts) *event.State {
	s := &event.State{
		Queue: f.Queue, Table: f.Table, Role: f.Role, State: f.State, Since: f.Since, FoundBy: event.BySweep,
		Incident: f.Incident, OpenedAt: f.Opened, Pending: f.Pending, Hidden: f.Hidden, Complete: !f.AtLeast,
		Canary: event.Unproven, Removed: f.Removed, Drill: f.Drill,
	}
	if f.Code != "" {
		s.Cause = &event.Cause{Code: f.Code, Stage: f.Stage, Summary: f.Cause}
	}
	return s
}
