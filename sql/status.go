package sql

import (
	"context"
	"encoding/json"
	"time"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// The installed functions that the watcher calls.
var (
	// Usable returns whether something is installed that this login may use.
	// A restore without data leaves the channel empty. Unlike a call, this leaves
	// no error in the server's log.
	Usable = pg.Fixed(`SELECT EXISTS (SELECT FROM pg_catalog.pg_namespace n
		JOIN pg_catalog.pg_proc p ON p.pronamespace = n.oid AND p.proname = 'listen'
		JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = 'channel' AND c.relispopulated
		WHERE n.nspname = 'blindspot'
		  AND pg_catalog.has_schema_privilege(n.oid, 'USAGE') AND pg_catalog.has_function_privilege(p.oid, 'EXECUTE'))`)
	// Listen starts listening, and returns text that changes if the channel does.
	Listen = pg.SQL("SELECT blindspot.listen()")
)

const (
	callTimeout = 2 * time.Second
	// limits keeps a call from waiting long behind an install.
	limits = "SELECT pg_catalog.set_config('statement_timeout', '1s', true)"
)

// SendTest sends a Test notice.
func SendTest(ctx context.Context, watcher *pg.Pool, token string) error {
	// There is nothing in this commit worth waiting for a disk or a standby.
	_, err := watcher.Row(ctx, callTimeout, pg.Fixed(limits+", pg_catalog.set_config('synchronous_commit', 'off', true)"),
		pg.SQL("SELECT blindspot.send_test($1)", token))
	return err
}

// Stamp returns what the Stamp of a queue's Miss would be now.
func Stamp(ctx context.Context, watcher *pg.Pool, queue string) (string, error) {
	row, err := watcher.Row(ctx, callTimeout, pg.Fixed(limits), pg.SQL("SELECT blindspot.rules_stamp($1)", queue))
	if err != nil {
		return "", err
	}
	return row.Text(0), nil
}

// Status is what is installed in a database. The zero value is nothing.
type Status struct {
	Version              int                    `json:"version"`
	PreparedTransactions bool                   `json:"prepared_transactions"`
	Queues               map[string]QueueStatus `json:"queues"`
}

// QueueStatus is what is installed for one queue.
type QueueStatus struct {
	Digest   string `json:"digest"`
	Trigger  string `json:"trigger"` // "enabled", "disabled" or "missing"
	Throttle int64  `json:"gate"`
}

// ReadStatus asks what is installed.
func ReadStatus(ctx context.Context, watcher *pg.Pool) (Status, error) {
	var status Status
	row, err := watcher.Row(ctx, callTimeout, Usable)
	if err != nil || !row.Bool(0) {
		return status, err
	}
	if row, err = watcher.Row(ctx, callTimeout, pg.Fixed(limits), pg.SQL("SELECT blindspot.status()")); err != nil {
		return status, err
	}
	return status, json.Unmarshal(row[0], &status)
}

// Notifies reports whether inserts into a queue send notices.
func (s Status) Notifies(q config.Queue) bool {
	return s.Queues[q.Name].Trigger == "enabled" && !s.PreparedTransactions
}

// Lacks says what is missing or out of date for a queue, and how to mend it. It
// is empty when all is in order.
func (s Status) Lacks(q config.Queue) string {
	installed, known := s.Queues[q.Name]
	const install = "; run `blindspot install`"
	switch {
	case s.Version == 0:
		return "the trigger and canary are not installed for this watcher" + install
	case s.Version > Version:
		return "a later release of blindspot installed the trigger and canary; upgrade this one"
	case s.Version < Version:
		return "the trigger and canary are from an earlier release" + install
	case !known:
		return "the trigger and canary of this queue are not installed" + install
	case installed.Digest != Digest(q):
		return "the trigger and canary are out of date, as the queue's settings have changed" + install
	case !q.Notify:
		return ""
	case s.PreparedTransactions:
		return "no notices are sent while max_prepared_transactions is above 0; set `notify: false` to accept that"
	case installed.Trigger != "enabled":
		return "the trigger is " + installed.Trigger + install
	}
	return ""
}
