package probe

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// This file deals with a policy's function that locks or writes jobs. Where its
// text shows that, it runs in a read-only transaction, and the server stops it.
// Where it does not, as with dynamic SQL, the locks that it leaves show it afterwards.

const readOnlyTransaction = "25006"

var rowLock = regexp.MustCompile(`(?i)\bfor\s+(no\s+key\s+|key\s+)?(update|share)\b`)

// touchesJobs reports whether the text of one of some functions locks or writes the job table.
func (pl *plan) touchesJobs(functions []rules.Function) bool {
	if len(functions) == 0 {
		return false
	}
	table := strings.Trim(pl.Table.Bare, `"`)
	write := regexp.MustCompile(`(?i)\b(update|delete\s+from|(insert|merge)\s+into)\s+(only\s+)?(\S+\.)?"?` + regexp.QuoteMeta(table) + `\b`)
	return slices.ContainsFunc(functions, func(f rules.Function) bool {
		return write.MatchString(f.Definition) || rowLock.MatchString(f.Definition) && rules.Mentions(f.Definition, table)
	})
}

// touchedJobsSQL says what the transaction has written to. It has an ID once it has written or locked a row.
const touchedJobsSQL = `SELECT CASE WHEN pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL THEN (
	SELECT CASE bool_or(relation = $1::oid) WHEN true THEN 'jobs' WHEN false THEN 'other' ELSE 'nothing' END FROM pg_catalog.pg_locks
	WHERE pid = pg_catalog.pg_backend_pid() AND mode = 'RowExclusiveLock') END`

// touchedJobs returns the statement that asks that, unless the rules call no function
// or a probe function does the asking.
func (pl *plan) touchedJobs(jobs pg.OID) []pg.Statement {
	if len(pl.inputs.Functions) == 0 || pl.function != "" {
		return nil
	}
	return []pg.Statement{pg.Fixed(touchedJobsSQL, jobs.String())}
}

// checkHarmless returns an error if a function has locked or written a job in this session.
func (s *session) checkHarmless(ctx context.Context, jobs pg.OID) error {
	ask := s.plan.touchedJobs(jobs)
	if len(ask) == 0 || s.conn.TxStatus() != 'T' {
		return nil
	}
	row, err := s.conn.Row(ctx, ask...)
	if err != nil {
		return s.prober.outage(err, "worker")
	}
	return s.judgeWrites(row)
}

// judgeWrites takes the row of touchedJobs. A transaction that has an ID and has written
// to nothing has locked a row, unless a write elsewhere was rolled back.
func (s *session) judgeWrites(row pg.Row) error {
	written, pl := row.Text(0), s.prober.plan
	pl.writesElsewhere = pl.writesElsewhere || written == "other"
	if written == "jobs" || written == "nothing" && !pl.writesElsewhere {
		return s.stopRunningRules()
	}
	return nil
}

// stopRunningRules ends all sessions as the worker until the rules change.
func (s *session) stopRunningRules() error {
	s.prober.harmfulRules = s.plan.Fingerprint
	return s.prober.canRunRules()
}

// canRunRules returns an error if a session as the worker would do harm or prove nothing.
func (p *Prober) canRunRules() error {
	if p.harmfulRules != p.plan.Fingerprint {
		return p.actor.check(p.plan)
	}
	e := cannotTell(event.QueryFailed, "A function that the rules of %s call locks or writes rows, so blindspot has stopped running them, and the queue is unwatched until they change.", p.plan.Table.Name)
	e.fromRules = true
	return e.withFix("Change the policies' functions so that they only read.", "")
}
