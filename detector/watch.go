package detector

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/blindspot-pg/blindspot/detector/journal"
	"github.com/blindspot-pg/blindspot/detector/probe"
	"github.com/blindspot-pg/blindspot/event"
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

func (w *watch) run(ctx context.Context, j *journal.Journal) error {
	if mistake := w.mistake(sight(probe.Result{}, w.probe.Verify(ctx))); mistake != nil {
		return mistake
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

func countAttrs(pending, hidden *int64) []any {
	if pending == nil || hidden == nil {
		return nil
	}
	return []any{"pending", *pending, "hidden", *hidden}
}
