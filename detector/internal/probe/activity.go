package probe

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

//go:embed activity.sql
var activitySQL string

const (
	// sampleSize is how many jobs at the head of a backlog are followed by key.
	sampleSize = 500
	// A backlog is counted in this many buckets, by the hash of each job's key. A
	// retry leaves the counts as they are, and a new job raises only one of them.
	buckets = 8192
	// maxCensus is the longest backlog that is counted. A longer one would hold up
	// the queue's probes for seconds, so any write to the table counts as progress.
	maxCensus = 3_000_000
)

// Activity is what may explain why the same jobs stay pending.
type Activity struct {
	// Held is true when a consumer's open transaction has a pending job locked.
	Held bool
	// Paused is true when every pending job waits on purpose.
	Paused bool
	// Taken is true when a job has left a queue that is too long to list, since the previous call.
	Taken bool
}

// activityBaseline is what the previous call of Activity saw.
type activityBaseline struct {
	sample []Key
	counts map[int]int64 // by bucket
	writes string
	at     time.Time
	// heldSince is when each holder's transaction was first seen.
	heldSince map[string]time.Time
}

// holder is an open transaction that may have a pending job locked.
type holder struct {
	Transaction string
	// Exclusive is true if the lock is known to keep others from the job. Usually its mode cannot be read.
	Exclusive bool
	// Referring is true if the lock may be only that of a foreign key's check.
	Referring bool
	ByWorker  bool
}

// workerSessions selects the process IDs of the sessions that may be the worker's. A
// role without LOGIN is reached through its members, as which superusers do not count.
func workerSessions(login pg.OID) string {
	return fmt.Sprintf(`SELECT pid FROM pg_catalog.pg_stat_activity JOIN pg_catalog.pg_roles login ON login.oid = usesysid, pg_catalog.pg_roles worker
WHERE worker.oid = %s::oid AND datname = pg_catalog.current_database() AND application_name <> 'blindspot' AND (login.oid = worker.oid
  OR NOT worker.rolcanlogin AND NOT login.rolsuper AND login.rolname <> session_user AND pg_catalog.pg_has_role(login.oid, worker.oid, 'MEMBER'))`,
		pg.Literal(login.String()))
}

// census is what activity.sql says of some or all pending jobs.
type census struct {
	counts   map[int]int64
	unpaused bool
	holders  []holder
}

// Activity asks what is being done with the jobs of a complete scan.
func (p *Prober) Activity(ctx context.Context, of Result) (Activity, error) {
	before := p.activity
	var now activityBaseline
	var found census
	var taken bool
	var err error
	if int64(len(of.Keys)) == of.Pending {
		err = p.addToCensus(ctx, &found, p.pending().among(of.Keys))
	} else {
		taken, err = p.examineBacklog(ctx, of.Pending, &now, &found)
	}
	if err != nil {
		return Activity{}, err
	}
	now.at, now.heldSince = time.Now(), map[string]time.Time{}
	for _, h := range found.holders {
		now.heldSince[h.Transaction] = cmp.Or(before.heldSince[h.Transaction], now.at)
	}
	p.activity = now

	// Producers lock pending jobs too, with an upsert or a foreign key, but briefly. A consumer that
	// is as brief shows by the jobs that it takes. So a lock counts only if one transaction keeps it:
	// from one call to the next if nothing else is in doubt, and otherwise for a long time.
	long := p.queue.StalledAfter / 2
	consumes := func(h holder) bool {
		held := now.at.Sub(now.heldSince[h.Transaction])
		if h.ByWorker && (h.Exclusive || !h.Referring) {
			return held > 0 || now.at.Sub(before.at) > long
		}
		return (h.ByWorker || h.Exclusive) && held >= long
	}
	return Activity{Held: slices.ContainsFunc(found.holders, consumes), Paused: len(found.counts) > 0 && !found.unpaused, Taken: taken}, nil
}

// examineBacklog reports whether a job has left the backlog. It counts the whole
// backlog only if the jobs at its head are all still there.
func (p *Prober) examineBacklog(ctx context.Context, pending int64, now *activityBaseline, found *census) (taken bool, err error) {
	before := p.activity
	head := p.head()
	err = p.attempt(ctx, func() error {
		before.sample = p.plan.fitting(before.sample)
		rows, err := p.asWatcher(ctx, "pending", p.plan.listStatement(head.among(before.sample)), p.plan.listStatement(head),
			pg.Fixed(writesSQL, p.plan.Table.OID.String()))
		if err != nil {
			return err
		}
		left, leftErr := p.plan.readListing(rows[0], head)
		sample, sampleErr := p.plan.readListing(rows[1], head)
		taken, now.sample, now.writes = len(left.keys) < len(before.sample), sample.keys, rows[2].Text(0)
		return cmp.Or(leftErr, sampleErr)
	})
	if err != nil || taken {
		return taken, err
	}
	if pending > maxCensus {
		return before.writes != "" && now.writes != before.writes, p.addToCensus(ctx, found, head)
	}

	for from, blocks := int64(0), max(p.pace.checksumBlocks/4, 1); from != tableEnd; {
		within := p.pace.blockRange(from, blocks)
		head.within = span{blockRange: within}.condition
		cost := p.Stopwatch()
		if err := p.addToCensus(ctx, found, head); err != nil {
			return false, err
		}
		from, blocks = within.to, resize(blocks, timeFactor(cost()))
	}
	now.counts = found.counts
	for bucket, jobs := range before.counts {
		if found.counts[bucket] < jobs {
			return true, nil
		}
	}
	return false, nil
}

const writesSQL = `WITH RECURSIVE family (oid) AS (
	SELECT $1::oid UNION ALL SELECT inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = family.oid)
SELECT sum(pg_catalog.pg_stat_get_tuples_updated(oid) + pg_catalog.pg_stat_get_tuples_deleted(oid)) FROM family`

func (p *Prober) addToCensus(ctx context.Context, found *census, sc scope) error {
	var row pg.Row
	err := p.attempt(ctx, func() error {
		rows, err := p.asWatcher(ctx, "paused", p.activityStatement(sc))
		if err == nil {
			row = rows[0]
		}
		return err
	})
	if err != nil || row[1] == nil {
		return err
	}

	var counts map[int]int64
	var holders []holder
	err = json.Unmarshal(row[1], &counts)
	if err == nil && row[2] != nil {
		err = json.Unmarshal(row[2], &holders)
	}
	if found.counts == nil {
		found.counts = map[int]int64{}
	}
	for bucket, jobs := range counts {
		found.counts[bucket] += jobs
	}
	found.unpaused = found.unpaused || !row.Bool(0)
	found.holders = append(found.holders, holders...)
	return err
}

func (p *Prober) activityStatement(sc scope) pg.Statement {
	pl := p.plan
	xmax, bucket := "NULL::pg_catalog.xid", "0::int"
	if pl.watcherMayRead("xmax") {
		xmax = "xmax"
	}
	if sc.keys == nil {
		bucket = fmt.Sprintf("pg_catalog.hashtext(%s::text) & %d", pl.keyRow(), buckets-1)
	}
	sql := strings.NewReplacer(
		"{xmax}", xmax, "{bucket}", bucket, "{paused}", pg.Condition(cmp.Or(p.queue.Paused, "false")),
		"{table}", pl.Table.Name, "{condition}", sc.condition+" AND "+sc.within(pl),
		"{table_oid}", pg.Literal(pl.Table.OID.String()), "{worker_sessions}", workerSessions(pl.Login.OID),
	).Replace(activitySQL)
	if sc.keys != nil {
		return pl.withKeys(sql, sc.keys)
	}
	return pg.SQL(sql)
}
