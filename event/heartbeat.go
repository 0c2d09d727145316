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
}
