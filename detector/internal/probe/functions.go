package probe

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// The catalog does not say what a function does, but the locks that it leaves in
// the transaction do. This file holds the two checks that rest on them.

const filteredReadsSQL = `SELECT pg_catalog.json_agg(DISTINCT c.oid::int8)
FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_class c ON c.oid = l.relation
WHERE l.pid = pg_catalog.pg_backend_pid() AND c.relrowsecurity AND pg_catalog.row_security_active(c.oid)
  AND NOT EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhrelid = c.oid)`

// learnWatcherReads has the rules read again if a function or the tenants' query
// led the watcher to a table with policies that they do not cover. A watcher that
// is exempt on the job table needs no such check: row_security is off for it.
func (p *Prober) learnWatcherReads(ctx context.Context, watcher *pg.Conn) error {
	if !p.plan.watcherBound || p.queue.Worker.Tenants == nil && !strings.Contains(p.queue.Pending, "(") {
		return nil
	}
	row, err := watcher.Row(ctx, pg.Fixed(filteredReadsSQL))
	if err != nil {
		return p.watcherError(err, "pending")
	}
	var read []pg.OID
	if row[0] != nil {
		err = json.Unmarshal(row[0], &read)
	}
	for _, oid := range read {
		if !slices.ContainsFunc(p.plan.Used(rules.ForWatcher), func(rel *rules.Relation) bool { return rel.OID == oid }) {
			p.subject.WatcherAlsoReads, err = append(p.subject.WatcherAlsoReads, oid), errStale
		}
	}
	return err
}

// A transaction has an ID once it has written or locked a row. If it has
// written to no table, it has locked one.
const touchedJobsSQL = `SELECT CASE WHEN pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL THEN (
	SELECT coalesce(bool_or(relation = $1::oid), true) FROM pg_catalog.pg_locks
	WHERE pid = pg_catalog.pg_backend_pid() AND mode = 'RowExclusiveLock') END`

// checkHarmless stops the looks, until the rules change, if a policy's function
// has locked or written a job on this one's behalf.
func (s *session) checkHarmless(ctx context.Context) error {
	if len(s.plan.inputs.Functions) == 0 || s.conn.TxStatus() != 'T' {
		return nil
	}
	row, err := s.conn.Row(ctx, pg.Fixed(touchedJobsSQL, s.plan.Table.OID.String()))
	if err != nil {
		return s.probe.outage(err, "worker")
	}
	if !row.Bool(0) {
		return nil
	}
	s.probe.harmfulRules = s.plan.Fingerprint
	return s.probe.harmful()
}

func (p *Prober) harmful() error {
	e := cannotTell(event.QueryFailed, "A function that the rules of %s call locks or writes rows, so blindspot has stopped running them.", p.plan.Table.Name)
	e.fromRules = true
	return e.mend("Have the policies' functions only read.", "")
}
