package sql

import (
	"context"
	"encoding/json"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Status is what is installed in a database. The zero value means nothing is.
type Status struct {
	Version              int                    `json:"version"`
	Installation         string                 `json:"installation"` // changes with each install
	PreparedTransactions bool                   `json:"prepared_transactions"`
	Queues               map[string]QueueStatus `json:"queues"`
}

// QueueStatus is what is installed for one queue.
type QueueStatus struct {
	Digest   string `json:"digest"`
	Trigger  string `json:"trigger"` // "enabled", "disabled" or "missing"
	Throttle int64  `json:"gate"`
	// PollTrigger says whether install chose to observe the queue. Relations counts its
	// table and partitions, and those of them on which that trigger is enabled.
	PollTrigger bool                        `json:"poll_trigger"`
	Relations   struct{ All, Observed int } `json:"relations"`
	// CanaryError is the SQLSTATE with which the canary fails. Only an Inspector sets it.
	CanaryError string `json:"-"`
}

// ReadStatus asks what is installed, without testing the canaries.
func ReadStatus(ctx context.Context, watcher *pg.Pool) (Status, error) {
	var status Status
	row, err := watcher.Row(ctx, callTimeout, Usable)
	if err != nil || !row.Bool(0) {
		return status, err
	}
	row, err = watcher.Row(ctx, callTimeout, pg.Fixed(limits), pg.SQL("SELECT blindspot.status()"))
	if err != nil {
		return status, err
	}
	err = json.Unmarshal(row[0], &status)
	return status, err
}

// Notifies reports whether inserts into a queue send notices.
func (s Status) Notifies(q config.Queue) bool {
	return s.Queues[q.Name].Trigger == "enabled" && !s.PreparedTransactions
}

// Observes reports whether the trigger can observe a queue's polls, and what would
// let it observe them all.
func (s Status) Observes(q config.Queue) (observes bool, enable string) {
	const install = "run `blindspot install`"
	installed := s.Queues[q.Name]
	switch {
	case !q.Observe:
		return false, "remove `observe: false` and " + install
	case !q.Notify:
		return false, "remove `notify: false` and " + install
	case s.PreparedTransactions:
		return false, "set max_prepared_transactions to 0 and " + install
	case s.Version != Version || installed.Digest != installedDigest(q):
		return false, install
	case !installed.PollTrigger:
		return false, "have the worker claim from the table, and not through a view"
	case installed.Relations.Observed == 0:
		return false, install
	case installed.Relations.Observed < installed.Relations.All:
		return true, install + " to cover the new partitions"
	}
	return true, ""
}

const runInstall = "; run `blindspot install`"

// Broken says why a queue's canary is installed but does not work, and how to
// fix it. It is empty if the canary works or is not installed.
func (s Status) Broken(q config.Queue) string {
	switch code := s.Queues[q.Name].CanaryError; code {
	case "":
		return ""
	case canaryOwnerFiltered:
		return "the canary can tell a blind worker that it is idle, because row-level security hides jobs from the role that installed it; " +
			"grant the watcher's role to that role and run `blindspot install`"
	default:
		return "the canary is broken (SQLSTATE " + code + "), probably by a migration, and can tell a blind worker that it is idle" + runInstall
	}
}

// Lacks says what is missing, broken or out of date for a queue, and how to fix
// it. It is empty when all is in order.
func (s Status) Lacks(q config.Queue) string {
	installed, known := s.Queues[q.Name]
	switch {
	case s.Version == 0:
		return "the trigger and canary are not installed for this watcher" + runInstall
	case s.Version > Version:
		return "a later release of blindspot installed the trigger and canary; upgrade this one"
	case s.Version < Version:
		return "the trigger and canary are from an earlier release" + runInstall
	case !known:
		return "the trigger and canary of this queue are not installed" + runInstall
	case installed.CanaryError != "":
		return s.Broken(q)
	case installed.Digest != installedDigest(q):
		return "the trigger and canary are out of date, as the queue's settings have changed" + runInstall
	case !q.Notify:
		return ""
	case s.PreparedTransactions:
		return "no notices are sent while max_prepared_transactions is above 0; set `notify: false` to accept that"
	case installed.Trigger != "enabled":
		return "the trigger is " + installed.Trigger + runInstall
	case installed.PollTrigger && installed.Relations.Observed < installed.Relations.All:
		return "the trigger that observes polls is missing or disabled on the table or on a partition" + runInstall
	}
	return ""
}
