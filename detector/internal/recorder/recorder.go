// Package recorder turns one queue's verdicts and rule changes into events and a
// checkpoint. It talks to no server and reads no clock.
package recorder

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/incident"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// Settings say which queue is recorded, and how.
type Settings struct {
	Queue  config.Queue
	Source string // of the events
	// Digest identifies the queue's settings; see WorkedBefore.
	Digest                     string
	RecoverAfter, UnknownAfter time.Duration
}

// Past is what the queue's previous leader left behind.
type Past struct {
	Last         *event.Event // the last state event; nil if there is none
	Checkpoint   []byte
	WatchedUntil time.Time
}

// Batch is what must be stored together after a verdict.
type Batch struct {
	Events     []event.Event
	Checkpoint []byte // nil if it has not changed
}

// History is what is remembered that bears on the next verdict.
type History struct {
	// Changes are the recent changes to the rules, oldest first.
	Changes []cause.Change
	// Blame is the open incident's fault, if it took a job to show it.
	Blame *incident.Blame
	// Proven is the digest of the last rules under which the worker was seen to obtain a job.
	Proven string
	// Digest identifies the present rules.
	Digest string
}

// Recorder records one queue for as long as this instance leads it.
type Recorder struct {
	settings Settings
	tracker  *incident.Tracker
	log      *slog.Logger
	// pastSource is the source of the previous leader's last event.
	pastSource string

	checkpoint checkpoint
	unsaved    bool          // the checkpoint has changed
	events     []event.Event // wait for the next batch
	// fingerprint and digest are those of the rules behind checkpoint.Facts.
	fingerprint, digest string
}

// Resume returns a recorder that carries on from the past.
func Resume(settings Settings, past Past, now time.Time, log *slog.Logger) *Recorder {
	r := &Recorder{settings: settings, log: log, pastSource: settings.Source}
	var readable bool
	r.checkpoint, readable = readCheckpoint(past.Checkpoint)
	if !readable {
		log.Warn("cannot read the queue's checkpoint, which a later release may have written; starting a new one")
	}
	var last *event.State
	if past.Last != nil {
		last, r.pastSource = maskedState(*past.Last), past.Last.Source
	}
	r.unsaved = r.checkpoint.upgrade()
	r.track(last, past.WatchedUntil)
	// A pooler can give one database several names, so the name decides only if there is no identity.
	if r.checkpoint.Database == "" && r.pastSource != settings.Source {
		r.leaveOtherDatabase(now)
	}
	return r
}

func (r *Recorder) track(last *event.State, watchedUntil time.Time) {
	lifeCycle := incident.Settings{RecoverAfter: r.settings.RecoverAfter, UnknownAfter: r.settings.UnknownAfter, NewID: newIncidentID}
	r.tracker = incident.Resume(lifeCycle, last, r.checkpoint.Memory, watchedUntil)
}

// NoteDatabase takes a text that identifies the queue's database through restarts
// and failovers, or "" if that is not known.
func (r *Recorder) NoteDatabase(id string, now time.Time) {
	if id == "" {
		return
	}
	if r.checkpoint.Database != "" && r.checkpoint.Database != id {
		r.leaveOtherDatabase(now)
	}
	update(r, &r.checkpoint.Database, id)
}

// leaveOtherDatabase removes the queue that had this name in another database, so
// that neither its rules nor its incident are taken for this one's.
func (r *Recorder) leaveOtherDatabase(now time.Time) {
	r.log.Warn("this queue's name was last used for another database, so its history starts again; "+
		"if both are still in use, give each configuration its own data_dir, nats.prefix and nats.stream", "was", r.pastSource)
	r.checkpoint, r.unsaved, r.fingerprint = checkpoint{Version: checkpointVersion}, true, ""
	last := r.tracker.Last()
	if last.Seq > 0 && !last.Removed {
		last = incident.Removal(&last, now)
		r.events = append(r.events, event.NewState(r.pastSource, now, last))
	}
	r.track(new(last), time.Time{})
}

func newIncidentID(at time.Time) string {
	return at.UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:6])
}

// Incident returns the tracker of the queue's incidents, to be read and not changed.
func (r *Recorder) Incident() *incident.Tracker { return r.tracker }

// History returns the queue's history as it stands.
func (r *Recorder) History() History {
	history := History{Changes: r.checkpoint.Recent, Proven: r.checkpoint.Proven, Digest: r.digest}
	if !r.tracker.Recovering() {
		history.Blame = r.tracker.Blame
	}
	return history
}

// NoteRules takes the rules that were read last, which may be nil, and the
// canary's outcome under them. If they changed, the next batch has a change event.
func (r *Recorder) NoteRules(known *rules.Rules, canary event.Canary, at time.Time) {
	if known == nil || known.Fingerprint == r.fingerprint {
		return
	}
	before, facts := r.checkpoint.Facts, cause.FactsOf(known, r.settings.Queue)
	r.fingerprint, r.digest, r.checkpoint.Facts = known.Fingerprint, cause.Digest(known, r.settings.Queue), &facts
	if blame := r.tracker.Blame; blame != nil {
		blame.Rules = cause.UpgradeDigest(blame.Rules, known, r.settings.Queue)
	}
	if before == nil || !facts.SameHolders(*before) {
		r.unsaved = true
	}
	if before == nil {
		return
	}
	changes := cause.Compare(*before, facts, at)
	if len(changes) == 0 {
		return
	}
	r.checkpoint.remember(changes)
	r.unsaved = true

	change := event.Change{
		Queue: r.settings.Queue.Name, Table: known.Table.Name, Role: known.Acting.Raw,
		Summary: changes[0].Summary + ".", RLSStarted: facts.Bound && !before.Bound, Canary: canary,
	}
	if len(changes) > 1 {
		change.Summary = fmt.Sprintf("%s, with %s.", changes[0].Summary, humanize.Count(int64(len(changes)-1), "other change"))
	}
	for _, c := range changes[:min(len(changes), cause.MaxChanges)] {
		change.Changes = append(change.Changes, c.Difference)
	}
	r.events = append(r.events, event.NewChange(r.settings.Source, at, change))
}

// Record takes a verdict and returns what there is to store.
func (r *Recorder) Record(now time.Time, verdict incident.Verdict) Batch {
	if state, isNews := r.tracker.Observe(now, verdict); isNews {
		r.events = append(r.events, event.NewState(r.settings.Source, now, state))
		if state.Phase == event.Resolved {
			r.forgetChanges(state.Since)
		}
	}
	state := verdict.State
	if !r.tracker.Open() && state.Canary == event.Passed {
		r.forgetChanges(now.Add(-recentFor))
	}
	if state.State != event.Unknown {
		update(r, &r.checkpoint.Worked, r.settings.Digest)
	}
	if state.Pending != nil && *state.Pending > *state.Hidden {
		update(r, &r.checkpoint.Proven, verdict.Rules)
	}
	update(r, &r.checkpoint.Memory, r.tracker.Memory)

	batch := Batch{Events: r.events}
	if r.unsaved {
		batch.Checkpoint = r.checkpoint.encode()
	}
	r.events, r.unsaved = nil, false
	return batch
}

// update sets a field of the checkpoint.
func update[T comparable](r *Recorder, field *T, value T) {
	if *field != value {
		*field, r.unsaved = value, true
	}
}

func (r *Recorder) forgetChanges(until time.Time) {
	if r.checkpoint.forgetUntil(until) {
		r.unsaved = true
	}
}

// Heartbeat returns the latest verdict, reached at the given time, as heartbeats carry it.
func (r *Recorder) Heartbeat(at time.Time) event.Heartbeat {
	current := r.tracker.Current()
	heartbeat := event.Heartbeat{
		Queue: current.Queue, Table: current.Table, Role: current.Role, State: current.State, Since: current.Since,
		Pending: current.Pending, Hidden: current.Hidden, Complete: current.Complete, Canary: current.Canary,
		LookedAt: event.Timestamp(at), OldestWaitSeconds: current.OldestWaitSeconds,
	}
	if r.tracker.Open() {
		heartbeat.Incident = current.Incident
	}
	return heartbeat
}
