package incident

import (
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// Removal returns the last state of a queue that is no longer to be watched. It
// ends the incident that is open, without saying that the queue recovered.
func Removal(last *event.State, now time.Time) event.State {
	state := event.State{
		Queue: last.Queue, Table: last.Table, Role: last.Role, Seq: last.Seq + 1,
		State: event.Unknown, Previous: last.State, Since: event.Timestamp(now),
		FoundBy: event.BySweep, Canary: event.Unproven, Removed: true,
	}
	if last.Open() {
		state.Incident, state.Phase, state.OpenedAt = last.Incident, event.Resolved, last.OpenedAt
	}
	return state
}
