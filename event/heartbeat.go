package event

import "time"

// HeartbeatEvery is the time between a queue's heartbeats.
const HeartbeatEvery = 10 * time.Second

// Notices says whether the insert trigger's notices reach the detector.
type Notices string

// The states of the notice path. In all but Arriving, sweeps do the watching.
const (
	Arriving     Notices = "arriving"      // the trigger is in place and a test notice was heard
	Silent       Notices = "silent"        // the listener is down, or hears no test notice
	NotInstalled Notices = "not_installed" // the trigger is missing or disabled
	Off          Notices = "off"           // notify: false
)

// SourceName names a way in which blindspot observes the real worker.
type SourceName string

// The sources, in the order in which a heartbeat lists them.
const (
	PollTrigger    SourceName = "trigger" // on UPDATE and DELETE
	StatStatements SourceName = "pg_stat_statements"
	StatActivity   SourceName = "pg_stat_activity"
)

// WorkerSource says whether a source is in use for a queue.
type WorkerSource struct {
	Name  SourceName `json:"name"`
	InUse bool       `json:"in_use"`
	// Enable says what would put the source to use, as a phrase such as "run `blindspot install`".
	Enable string `json:"enable,omitempty"`
}

// Heartbeat is the data of a blindspot.heartbeat.v1 event. It carries the latest
// probe, which the last stored state event may trail.
type Heartbeat struct {
	Queue    string    `json:"queue"`
	Table    string    `json:"table"`
	Role     string    `json:"role"`
	State    Status    `json:"state"`
	Since    time.Time `json:"since"`
	Incident string    `json:"incident,omitempty"` // the open incident, if any
	Pending  *int64    `json:"pending"`
	Hidden   *int64    `json:"hidden"`
	Complete bool      `json:"complete"`
	Canary   Canary    `json:"canary"`
	Notices  Notices   `json:"notices"`
	LookedAt time.Time `json:"looked_at,omitzero"` // the last probe that reached a verdict
	// OldestWaitSeconds is as in [State].
	OldestWaitSeconds *int64 `json:"oldest_wait_seconds,omitempty"`
	// Sources is empty until the database has been reached.
	Sources []WorkerSource `json:"sources,omitempty"`
}
