package detector

import (
	"context"
	"log/slog"

	"github.com/blindspot-pg/blindspot/event"
)

func logHeartbeat(log *slog.Logger, level slog.Level, heartbeat event.Heartbeat) {
	attrs := append([]any{"state", heartbeat.State}, countAttrs(heartbeat.Pending, heartbeat.Hidden)...)
	log.Log(context.Background(), level, "heartbeat", append(attrs, "canary", heartbeat.Canary, "notices", heartbeat.Notices)...)
}

func logEvent(log *slog.Logger, e event.Event) {
	if e.Change != nil {
		log.Info("the rules changed", "change", e.Change.Summary, "id", e.ID)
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
	log.Log(context.Background(), level, "state", append(attrs, "id", e.ID)...)
}

func countAttrs(pending, hidden *int64) []any {
	if pending == nil || hidden == nil {
		return nil
	}
	return []any{"pending", *pending, "hidden", *hidden}
}
