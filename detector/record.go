package detector

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/maphash"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/incident"
	"github.com/blindspot-pg/blindspot/detector/internal/outbox"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// record turns a queue's confirmed sightings into events, for one term of leadership.
type record struct {
	w        *watch
	journal  *outbox.Outbox
	term     *outbox.Term
	tracker  *incident.Tracker
	progress *incident.Progress

	memo      memo
	memoDirty bool
	settings  string       // their digest
	rules     *rules.Rules // that memo.Facts came from
	digest    string       // of those rules
	// hidden are jobs that the open incident found hidden.
	hidden          []probe.Key
	warnedCanaryRow bool
}

func openRecord(w *watch, j *outbox.Outbox, term *outbox.Term) *record {
	r := &record{w: w, journal: j, term: term, settings: w.settingsDigest()}
	var readable bool
	if r.memo, readable = readMemo(term.Checkpoint); !readable {
		w.log.Warn("cannot read the notes on this queue's rules, which a later release wrote; starting them afresh")
	}
	var last *event.State
	var stalledAt time.Time
	watchedUntil := term.WatchedUntil
	switch {
	case term.Last == nil:
	case term.Last.Source != w.site.source:
		last, watchedUntil = r.leaveOtherDatabase(*term.Last), time.Time{}
	default:
		last, watchedUntil = term.Last.State, later(watchedUntil, term.Last.Time)
		if last.State == event.Stalled {
			stalledAt = time.Now()
		}
	}
	settings := incident.Settings{RecoverAfter: w.cfg.RecoverAfter, UnknownAfter: w.cfg.UnknownAfter, NewID: newIncidentID}
	r.tracker = incident.Resume(settings, last, r.memo.Memory, watchedUntil)
	r.progress = incident.NewProgress(w.queue.StalledAfter, stalledAt)
	w.latest.Store(&event.Heartbeat{
		Queue: w.queue.Name, Table: w.queue.Table, Role: w.probe.Role(),
		State: event.Unknown, Since: event.Timestamp(time.Now()), Canary: event.Unproven,
	})
	return r
}

// leaveOtherDatabase ends the story of a queue that had this name in another
// database, so that neither its rules nor its incident are taken for this one's.
func (r *record) leaveOtherDatabase(last event.Event) *event.State {
	r.w.log.Warn("this queue's name was last used for another database; give each configuration its own data_dir or nats.stream", "was", last.Source)
	r.memo = memo{Version: memoVersion}
	if last.State.Removed {
		return last.State
	}
	now := time.Now()
	removal := event.NewState(last.Source, now, incident.Removal(last.State, now))
	if r.term.Append(r.memo.bytes(), removal) == nil {
		r.w.logEvent(removal)
	}
	return removal.State
}

func newIncidentID(at time.Time) string {
	return at.UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:6])
}

// note records a confirmed sighting.
func (r *record) note(ctx context.Context, seen sighting, foundBy event.Finder) {
	changes := r.noteRules(seen)
	if seen.failure == nil && r.memo.Worked != r.settings {
		r.memo.Worked, r.memoDirty = r.settings, true
	}
	state := r.w.verdict(ctx, seen, foundBy, r.memo.Recent)
	switch {
	case !seen.healthy():
		if len(seen.HiddenKeys) > 0 {
			r.hidden = seen.HiddenKeys
		}
		// An outage is not the worker's progress, so a stall goes on through one.
		if seen.failure == nil || r.tracker.Current().State != event.Stalled && !r.progress.Stalled() {
			r.progress.Reset()
		}
	case r.stalled(ctx, seen):
		state.State, state.Cause = event.Stalled, cause.NotConsumed(seen.Rules, r.w.queue.StalledAfter)
	case state.Canary == event.Unproven && r.formerlyHiddenPass(ctx):
		state.Canary = event.Passed
	}
	if seen.CanaryRowMissing && !r.warnedCanaryRow {
		r.w.log.Warn("canary_row matches no row, so it proves nothing; insert that row or mend the condition")
	}
	r.warnedCanaryRow = r.warnedCanaryRow || seen.CanaryRowMissing
	if ctx.Err() == nil || len(changes) > 0 {
		r.publish(state, changes)
	}
}

func (r *record) rulesChanged() bool {
	known := r.w.probe.LastRules()
	return known != nil && r.rules != nil && known.Fingerprint != r.rules.Fingerprint
}

// noteRules returns the change event, if any, for the rules that were last read.
func (r *record) noteRules(seen sighting) []event.Event {
	known := r.w.probe.LastRules()
	if known == nil || known == r.rules || r.rules != nil && !r.rulesChanged() {
		return nil
	}
	r.w.learnTable()
	before, facts := r.memo.Facts, cause.FactsOf(known, r.w.queue)
	r.rules, r.digest, r.memo.Facts = known, cause.Digest(known, r.w.queue), &facts
	if before == nil {
		r.memoDirty = true
		return nil
	}
	changes := cause.Compare(*before, facts, seen.at)
	if r.memoDirty = r.memoDirty || len(changes) > 0 || !facts.SameHolders(*before); len(changes) == 0 {
		return nil
	}
	r.memo.remember(changes)

	change := event.Change{
		Queue: r.w.queue.Name, Table: known.Table.Name, Role: known.Acting.Raw,
		Summary: changes[0].Summary + ".", RLSStarted: facts.Bound && !before.Bound, Canary: seen.Canary(),
	}
	if len(changes) > 1 {
		change.Summary = fmt.Sprintf("%s, with %s.", changes[0].Summary, humanize.Count(int64(len(changes)-1), "other change"))
	}
	for _, c := range changes[:min(len(changes), cause.MaxChanges)] {
		change.Changes = append(change.Changes, c.Difference)
	}
	return []event.Event{event.NewChange(r.w.site.source, seen.at, change)}
}

var keySeed = maphash.MakeSeed()

func (r *record) stalled(ctx context.Context, seen sighting) bool {
	if r.w.queue.StalledAfter == 0 {
		return false
	}
	jobs := make([]uint64, len(seen.Keys))
	for i, key := range seen.Keys {
		jobs[i] = maphash.String(keySeed, key.Joined())
	}
	now := time.Now()
	r.progress.See(now, jobs, int64(len(jobs)) < seen.Pending)
	if due := r.progress.Due(); !due.IsZero() && !now.Before(due) {
		// If this fails, the next look tries again or meets the same trouble.
		if activity, err := r.w.probe.Activity(ctx, seen.Result); err == nil {
			r.progress.Learn(now, activity.Held || activity.Paused, activity.Writes)
		}
	}
	return r.progress.Stalled()
}

// formerlyHiddenPass reports whether the worker can now obtain rows that were
// hidden. When data that a policy reads is mended no rule changes, and a fast
// worker empties the queue before any look sees a job pass.
func (r *record) formerlyHiddenPass(ctx context.Context) bool {
	blame := r.tracker.Blame
	if blame == nil || r.tracker.Recovering() || len(r.hidden) == 0 || len(blame.Cause.Tables)+len(blame.Cause.Functions) == 0 {
		return false
	}
	result, err := r.w.probe.Recheck(ctx, r.hidden)
	if err == nil && result.Pending == 0 {
		r.hidden = nil
	}
	return err == nil && result.Pending > 0 && result.Canary() == event.Passed
}

// publish hands a verdict to the tracker, and whatever comes of it to the journal.
func (r *record) publish(state event.State, events []event.Event) {
	now := time.Now()
	next, isNews := r.tracker.Observe(now, incident.Verdict{State: state, Rules: r.digest})
	if isNews {
		events = append(events, event.NewState(r.w.site.source, now, next))
	}
	switch {
	case next.Phase == event.Resolved:
		r.hidden, r.memoDirty = nil, r.memo.forgetBefore(next.Since) || r.memoDirty
	case !r.tracker.Open() && state.Canary == event.Passed:
		r.memoDirty = r.memo.forgetBefore(now.Add(-recentFor)) || r.memoDirty
	}

	var memo []byte
	if r.memoDirty || r.memo.Memory != r.tracker.Memory {
		r.memo.Memory, r.memoDirty = r.tracker.Memory, false
		memo = r.memo.bytes()
	}
	if memo != nil || len(events) > 0 {
		switch err := r.term.Append(memo, events...); {
		case errors.Is(err, outbox.ErrTermOver):
			return
		case err != nil:
			r.w.log.Error("cannot record an event", "error", err)
		}
	}
	for _, e := range events {
		r.w.logEvent(e)
	}
	r.show(now)
}

// show makes the latest verdict what heartbeats carry. The first goes out at once.
func (r *record) show(now time.Time) {
	current := r.tracker.Current()
	beat := &event.Heartbeat{
		Queue: current.Queue, Table: current.Table, Role: current.Role, State: current.State, Since: current.Since,
		Pending: current.Pending, Hidden: current.Hidden, Complete: current.Complete, Canary: current.Canary,
		LookedAt: event.Timestamp(now),
	}
	if r.tracker.Open() {
		beat.Incident = current.Incident
	}
	if before := r.w.latest.Swap(beat); before.LookedAt.IsZero() {
		first, _ := r.w.heartbeat()
		r.journal.Heartbeat(event.NewHeartbeat(r.w.site.source, now, first))
	}
}
