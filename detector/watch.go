package detector

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/blindspot-pg/blindspot/detector/internal/outbox"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/sql"
)

// watch is one queue, whether this copy leads it or stands by.
type watch struct {
	*examiner
	site  *site
	inbox *inbox
	log   *slog.Logger

	table  atomic.Pointer[string]          // as notices spell it
	latest atomic.Pointer[event.Heartbeat] // nil while standing by
}

func (w *watch) run(ctx context.Context, j *outbox.Outbox) error {
	seen := sight(probe.Result{}, w.probe.Verify(ctx))
	if mistake := w.mistake(seen); mistake != nil {
		// If these settings once worked, the database has changed under them. That
		// makes this queue unknown, and is no reason to leave the others unwatched.
		remembered, _ := readMemo(j.Checkpoint(w.queue.Name))
		onlyLoginRefused := seen.failure.Cause.Code == event.Unreachable && len(w.site.watches) == len(w.cfg.Queues)
		if onlyLoginRefused || remembered.Worked != w.settingsDigest() {
			return mistake
		}
		w.log.Error("the queue's settings no longer fit the database", "error", mistake)
	}
	w.learnTable()
	select {
	case <-w.site.ready:
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		if term, err := j.Lead(ctx, w.queue.Name); err == nil {
			newShift(w, j, term).run(ctx)
			w.latest.Store(nil)
		}
	}
	return nil
}

// settingsDigest identifies what the database judges of the queue's settings, apart from passwords.
func (w *watch) settingsDigest() string {
	q, watcher := w.queue, w.probe.Watcher().Login
	sum := sha256.Sum256(fmt.Appendln(nil, sql.Digest(q), q.CanaryRow, q.Paused, q.Worker.Tenants,
		slices.Sorted(maps.Keys(q.Worker.Settings)), watcher.User, watcher.Database))
	return fmt.Sprintf("%x", sum[:8])
}

func (w *watch) learnTable() {
	if known := w.probe.LastRules(); known != nil {
		w.table.Store(&known.Table.Name)
	}
}

func (w *watch) heartbeat() (beat event.Heartbeat, leads bool) {
	latest := w.latest.Load()
	if latest == nil {
		return beat, false
	}
	beat = *latest
	beat.Notices = w.site.notices(w.queue)
	return beat, true
}

func (w *watch) logHeartbeat(level slog.Level, beat event.Heartbeat) {
	attrs := append([]any{"state", beat.State}, countAttrs(beat.Pending, beat.Hidden)...)
	w.log.Log(context.Background(), level, "heartbeat", append(attrs, "canary", beat.Canary, "notices", beat.Notices)...)
}

func (w *watch) logEvent(e event.Event) {
	if e.Change != nil {
		w.log.Info("the rules changed", "change", e.Change.Summary, "id", e.ID)
		return
	}
	state, level := e.State, slog.LevelInfo
	attrs := append([]any{"state", state.State, "found_by", state.FoundBy}, countAttrs(state.Pending, state.Hidden)...)
	if state.Incident != "" {
		attrs = append(attrs, "incident", state.Incident, "phase", state.Phase)
	}
	if state.Cause != nil {
		level, attrs = slog.LevelWarn, append(attrs, "cause", state.Cause.Code, "why", state.Cause.Summary)
	}
	w.log.Log(context.Background(), level, "state", append(attrs, "id", e.ID)...)
}

func countAttrs(pending, hidden *int64) []any {
	if pending == nil || hidden == nil {
		return nil
	}
	return []any{"pending", *pending, "hidden", *hidden}
}
