package checker

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/observer"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/sql"
)

// This file says what each source's polls mean for the queue.

// Worker is a queue's configured worker.
type Worker struct {
	Role string // that it queries as
	config.Worker
}

// Worker returns the queue's worker, as far as it is known.
func (c *Checker) Worker() Worker { return Worker{Role: c.Role(), Worker: c.queue.Worker} }

func (w Worker) same(other Worker) bool {
	return w.Role == other.Role && maps.Equal(w.Settings, other.Settings) && (w.Tenants == nil) == (other.Tenants == nil)
}

// mayBe reports whether a session has the worker's role and settings. Their values are not known.
func (w Worker) mayBe(session observer.Session) bool {
	unset := func(name string) bool {
		return slices.Contains(session.Unset, name) && (w.Settings[name] != "" || w.Tenants != nil)
	}
	return (w.Role == session.Role || w.Role == session.Acting) && !slices.ContainsFunc(sql.SettingNames(w.Worker), unset)
}

func sessionOf(notice sql.Notice) observer.Session {
	return observer.Session{
		Role: notice.Role, Acting: cmp.Or(notice.Acting, notice.Role), Application: notice.Application, Table: notice.Table, Unset: notice.Unset,
	}
}

// interpret turns a notice into a poll, unless it is that of another queue's worker.
func (c *Checker) interpret(ctx context.Context, notice sql.Notice, neighbours []Worker) (poll observer.Poll, relevant bool) {
	own := c.Worker()
	poll = observer.Poll{Session: sessionOf(notice), Count: 1, Took: notice.Took}
	switch notice.Outcome {
	case sql.Obtained:
		poll.Outcome = observer.Obtained
	case sql.Others:
		poll.Outcome = observer.OtherJobs
	case sql.Missed:
		poll.Outcome = observer.Missed
	}
	if slices.ContainsFunc(neighbours, func(w Worker) bool { return !w.same(own) && w.mayBe(poll.Session) }) {
		// If it may also be this queue's worker, it counts in its favour only.
		if poll.Outcome != observer.Obtained {
			poll.Outcome = observer.Inconclusive
		}
		return poll, own.mayBe(poll.Session)
	}
	if tenants := own.Tenants; tenants != nil && poll.Outcome > observer.Obtained &&
		!slices.Contains(notice.Unset, tenants.Setting) && !c.shutOut(ctx, poll.Session) {
		poll.Outcome = observer.OtherTenant
	}
	if poll.Outcome == observer.Missed && c.hasOwnJobs(ctx, poll.Session) {
		poll.Outcome = observer.Doubtful
	}
	return poll, true
}

// hasOwnJobs reports whether the rules seem meant to give a session other jobs than the configured
// one's, as they would another tenant or pool. One that lacks a setting or a policy is simply at fault.
func (c *Checker) hasOwnJobs(ctx context.Context, session observer.Session) bool {
	r := c.rulesFor(ctx, session)
	if r == nil || c.shutOut(ctx, session) {
		return false
	}
	own, readsSettings := c.Worker(), len(r.ClaimInputs(c.queue.Claim).Settings) > 0
	if session.Acting == own.Role {
		// Only the values of its settings can differ.
		return readsSettings && !session.FromStatistics && own.mayBe(session) && (len(session.Unset) == 0 || len(sql.SettingNames(own.Worker)) > 0)
	}
	return !readsSettings && slices.ContainsFunc(r.Base().Deciding(c.queue.Claim), func(p rules.Policy) bool {
		return !p.Restrictive && !p.ForEndUsers
	})
}

// shutOut reports whether no policy lets the session's role obtain any job.
func (c *Checker) shutOut(ctx context.Context, session observer.Session) bool {
	r := c.rulesFor(ctx, session)
	return r != nil && slices.ContainsFunc(c.queue.Claim, func(command event.Command) bool { return r.Base().PolicySet(command).Shut() })
}

const (
	// pg_stat_statements is read this often at first, and less often as a question stays open.
	statisticsEvery, statisticsAtLeastEvery = 2 * time.Second, 30 * time.Second
	// statisticsRest keeps that within 1% of a database core. The first readings for a question
	// decide how soon a blind worker is found, so for statisticsHurryFor they may take 5%.
	statisticsRest, statisticsHurriedRest = 100, 20
	statisticsHurryFor                    = 15 * time.Second
)

// statisticsInterval returns the time between two readings that each take cost, for a question that has been open so long.
func statisticsInterval(open, cost, stalledAfter time.Duration) time.Duration {
	if open < statisticsHurryFor {
		return max(statisticsEvery, statisticsHurriedRest*cost)
	}
	return max(statisticsEvery, statisticsRest*cost, min(open/30, statisticsAtLeastEvery, stalledAfter/10))
}

// statistics is the last reading of pg_stat_statements.
type statistics struct {
	counts map[string]sql.PollCount // nil if there has been none for this question
	nextAt time.Time
}

// readStatistics gives the observer the polls that were only a SELECT, since the last reading.
func (c *Checker) readStatistics(ctx context.Context, sources Sources) {
	w, start := &c.worker, time.Now()
	if sources.Statistics.Schema == "" || start.Before(w.statistics.nextAt) || start.Sub(w.TakenAt()) < statisticsEvery {
		return
	}
	counts, err := sources.Statistics.Polls(ctx, c.Watcher(), c.polledTable())
	w.statistics.nextAt = start.Add(statisticsInterval(start.Sub(w.question.openedAt), time.Since(start), c.queue.StalledAfter))
	if err != nil {
		return
	}
	before := w.statistics.counts
	w.statistics.counts = map[string]sql.PollCount{}
	for _, count := range counts {
		w.statistics.counts[count.ID] = count
		calls, rows := count.Calls-before[count.ID].Calls, count.Rows-before[count.ID].Rows
		if before == nil || calls <= 0 || rows < 0 {
			continue // there is nothing to compare with, no poll, or the counts were reset
		}
		poll := observer.Poll{Count: int(calls), Session: observer.Session{Role: count.Role, Acting: count.Role, Table: c.Rules().Table.Name, FromStatistics: true}}
		switch neighbour := slices.ContainsFunc(sources.Neighbours(), func(w Worker) bool { return w.Role == count.Role }); {
		case neighbour && count.Role != c.Role():
			continue
		case rows > 0:
			poll.Outcome = observer.Obtained // which jobs they were is not known
		case neighbour:
		case c.shutOut(ctx, poll.Session) || !count.Narrow && c.queue.Worker.Tenants == nil && c.mayDiffer(ctx, poll.Session):
			poll.Outcome = observer.Missed
			// Of two different SELECTs that lock nothing, either may be a page that lists jobs.
			rival := slices.ContainsFunc(counts, func(other sql.PollCount) bool { return other.Role == c.Role() && other.Search != count.Search })
			if rival || c.hasOwnJobs(ctx, poll.Session) {
				poll.Outcome = observer.Doubtful
			}
		}
		w.Poll(time.Now(), w.question.key, poll)
	}
}

// mayDiffer reports whether the rules can give a session less than they give the configured one.
func (c *Checker) mayDiffer(ctx context.Context, session observer.Session) bool {
	r := c.rulesFor(ctx, session)
	return r != nil && !r.Open(c.queue.Claim) && (session.Role != c.Role() || len(r.ClaimInputs(c.queue.Claim).Settings) > 0)
}

func (c *Checker) polledTable() sql.PolledTable {
	table := c.Rules().Table
	polled := sql.PolledTable{OID: table.OID, Key: c.prober.KeyColumns()}
	pending := table.ColumnsIn(c.queue.Pending)
	for _, column := range table.Columns {
		if slices.ContainsFunc(pending, func(p rules.Column) bool { return p.Raw == column.Raw }) {
			polled.Pending = append(polled.Pending, column.Raw)
		} else {
			polled.Others = append(polled.Others, column.Raw)
		}
	}
	return polled
}
