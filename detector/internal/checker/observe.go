package checker

import (
	"context"
	"maps"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/observer"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/sql"
)

const (
	// observeEvery is the time between two steps of observing. It is observeSoon
	// when polls have come that may start or end an incident.
	observeEvery, observeSoon = time.Second, 250 * time.Millisecond
	// observeRest keeps the steps within 2% of a database core.
	observeRest = 50
	// partitionPatience is how long a job waits for a poll that names its partition, while polls name others.
	partitionPatience = 3 * time.Second
)

// Sources is what is available for observing the real worker.
type Sources struct {
	Trigger    bool
	Statistics sql.Statistics
	// Neighbours returns the workers of the other queues on the same table.
	Neighbours func() []Worker
}

// question is the job that polls are being tried on. The zero value is none.
type question struct {
	key      string
	place    sql.Place
	openedAt time.Time
	answered bool      // a poll has been tried on it
	askedAt  time.Time // when the trigger was last told; zero if it has no question
}

// observing is what is remembered of the real worker between two steps.
type observing struct {
	*observer.Observer
	question   question
	statistics statistics
	// steppedAt is when the last step ended, and restUntil when it will have rested.
	steppedAt, restUntil time.Time
	due                  time.Time // from the observer
	rules                string    // the fingerprint under which the polls were made
	rulesAt              time.Time // when that was first seen
	// policyCost bounds what trying a job adds to a poll, as measured at timedAt.
	policyCost time.Duration
	timedAt    time.Time
	// finding is what the last verdict had.
	finding *observer.Finding
	causes  causes
}

// ObserveAt returns when Observe should next be called; zero if it need not be.
// polled says that polls wait in the inbox.
func (c *Checker) ObserveAt(sources Sources, polled bool) time.Time {
	w := &c.worker
	due := w.due
	if !c.observable(sources) {
		due = time.Time{}
	}
	if !w.question.askedAt.IsZero() {
		due = w.steppedAt // the question is to be renewed or withdrawn
	}
	switch {
	case due.IsZero():
		return due
	case polled && w.finding == nil:
		return timeutil.Later(w.restUntil, w.steppedAt.Add(observeSoon))
	default:
		return timeutil.Later(due, timeutil.Later(w.restUntil, w.steppedAt.Add(observeEvery)))
	}
}

func (c *Checker) observable(sources Sources) bool {
	// Where jobs may wait for any time beside another queue's, as dead letters do, the polls are that queue's.
	deadLetters := c.queue.StalledAfter == 0 && len(sources.Neighbours()) > 0
	return c.queue.Observe && !c.Unhealthy() && !deadLetters && c.Rules() != nil &&
		(sources.Trigger && c.prober.MayLocate() || sources.Statistics.Schema != "")
}

// MayLocate reports whether the watcher may read what the trigger needs to be told.
func (c *Checker) MayLocate() bool { return c.prober.MayLocate() }

// Poll is a notice of a poll, and when it came.
type Poll struct {
	sql.Notice
	At time.Time
}

// Observe takes the polls that the trigger has reported, and has it try further
// ones on the right job. It returns true if the verdict should now be another.
func (c *Checker) Observe(ctx context.Context, sources Sources, polls []Poll) (changed bool) {
	w, cost := &c.worker, c.Stopwatch()
	defer func() {
		w.steppedAt, w.due = time.Now(), w.Due()
		w.restUntil = w.steppedAt.Add(min(observeRest*cost(), sql.AskFor/4))
	}()
	if !c.observable(sources) {
		c.ask(ctx, sources, "", sql.Place{})
		return false
	}

	located, err := c.takePolls(ctx, sources, polls)
	if err == nil {
		err = c.chooseQuestion(ctx, sources, located, len(polls) > 0)
	}
	if err != nil {
		return false // the sweeps report an outage
	}
	finding := w.Finding(time.Now())
	return (finding == nil) != (w.finding == nil) || finding != nil && finding.Status != w.finding.Status
}

// takePolls gives the observer the polls of both sources. It returns the place of
// the question's job by its key, if that job still waits.
func (c *Checker) takePolls(ctx context.Context, sources Sources, polls []Poll) (located map[string]sql.Place, err error) {
	w, key := &c.worker, c.worker.question.key
	if key != "" {
		if located, err = c.prober.Locate(ctx, splitKeys([]string{key})); err != nil {
			return nil, err
		}
	}
	place, waits := located[key]
	neighbours, trustedFrom := sources.Neighbours(), timeutil.Later(c.unhealthyUntil, w.rulesAt).Add(noticeTravel)
	for _, notice := range polls {
		poll, relevant := c.interpret(ctx, notice.Notice, neighbours)
		// A poll cannot see a version of a job that has been replaced, so the job must still be in the same place.
		if !waits || notice.Place != place || notice.At.Before(trustedFrom) {
			poll.Outcome = observer.Inconclusive
		}
		if relevant {
			w.Poll(notice.At, key, poll)
			w.question.answered = w.question.answered || poll.Outcome != observer.Inconclusive
		}
	}
	if waits {
		c.readStatistics(ctx, sources)
	}
	return located, nil
}

// chooseQuestion asks about the best of the observer's candidates that is not paused.
func (c *Checker) chooseQuestion(ctx context.Context, sources Sources, located map[string]sql.Place, polled bool) (err error) {
	w, now := &c.worker, time.Now()
	asked, candidates := w.question, w.Candidates(now)
	// Jobs in a partition that no poll names, such as dead letters, must not keep the others from being tried.
	unnamed := polled && !asked.answered && asked.place.Table != c.Rules().Table.OID && now.Sub(asked.openedAt) > partitionPatience
	if len(candidates) > 0 && (candidates[0] != asked.key || len(located) == 0 || unnamed) {
		if located, err = c.prober.Locate(ctx, splitKeys(candidates)); err != nil {
			return err
		}
	}
	if unnamed {
		elsewhere := maps.Clone(located)
		maps.DeleteFunc(elsewhere, func(_ string, place sql.Place) bool { return place.Table == asked.place.Table })
		if len(elsewhere) > 0 || len(candidates) == observer.MaxCandidates {
			located = elsewhere
		}
	}
	for _, key := range candidates {
		if place, waits := located[key]; waits {
			c.ask(ctx, sources, key, place)
			return nil
		}
		w.Skip(now, key)
	}
	c.ask(ctx, sources, "", sql.Place{})
	return nil
}

// ask makes a job the question, or with an empty key leaves none.
func (c *Checker) ask(ctx context.Context, sources Sources, key string, place sql.Place) {
	q, now := &c.worker.question, time.Now()
	if key != q.key {
		q.key, q.openedAt, q.answered, c.worker.statistics.counts = key, now, false, nil
	}
	if !sources.Trigger {
		q.place, q.askedAt = place, time.Time{}
		return
	}
	withdrawn := place == sql.Place{}
	if place == q.place && (withdrawn || now.Sub(q.askedAt) < sql.AskFor/2) {
		return
	}
	if !withdrawn && !c.timePolicies(ctx, key) {
		return
	}
	err := sql.Ask(ctx, c.Watcher(), c.Rules().Table.Name, c.queue.Name, place, c.worker.policyCost)
	switch {
	case withdrawn:
		q.place, q.askedAt = place, time.Time{} // if that failed, the question expires
	case err == nil:
		q.place, q.askedAt = place, now
	}
}

// timePolicies makes sure that it is known how long a probe of one job takes under the present rules.
func (c *Checker) timePolicies(ctx context.Context, key string) bool {
	w := &c.worker
	if time.Since(w.timedAt) < causeLasts && w.timedAt.After(w.rulesAt) {
		return true
	}
	cost := c.Stopwatch()
	result, err := c.prober.LookUp(ctx, splitKeys([]string{key}))
	if err != nil || result.Pending == 0 {
		return false
	}
	w.policyCost, w.timedAt = cost(), time.Now()
	return true
}

// follow gives the observer the jobs of a scan.
func (c *Checker) follow(ctx context.Context, result probe.Result) {
	w, keys := &c.worker, result.Keys
	if !result.Complete || result.Uncounted {
		return
	}
	if int64(len(keys)) < result.Pending {
		var err error
		if keys, err = c.prober.Follow(ctx, splitKeys(w.Keys())); err != nil {
			return
		}
	}
	joined := make([]string, len(keys))
	for i, key := range keys {
		joined[i] = key.Joined()
	}
	w.See(time.Now(), joined)
	if changed := w.rules != "" && w.rules != result.Rules.Fingerprint; changed || result.Fault != nil {
		w.Forget()
		w.rulesAt, w.statistics.counts = time.Now(), nil
	}
	w.rules, w.due = result.Rules.Fingerprint, w.Due()
}

func splitKeys(joined []string) []probe.Key {
	keys := make([]probe.Key, 0, len(joined))
	for _, key := range joined {
		keys = append(keys, strings.Split(key, "\x00"))
	}
	return keys
}
