package event

import "time"

// Status is the verdict on a queue.
type Status string

// The verdicts.
const (
	Working Status = "working" // jobs are pending and the worker can obtain them all
	Idle    Status = "idle"    // none is pending and the canary did not fail
	Blind   Status = "blind"   // it can obtain none, or the canary fails on an empty queue
	Partial Status = "partial" // it can obtain some, not all
	Stalled Status = "stalled" // it can obtain them, yet none is being taken
	Unknown Status = "unknown" // blindspot cannot tell
)

// Healthy reports whether the status is working or idle.
func (s Status) Healthy() bool { return s == Working || s == Idle }

// Hiding reports whether the status is blind or partial.
func (s Status) Hiding() bool { return s == Blind || s == Partial }

// Phase is an event's place in its incident.
type Phase string

// The phases.
const (
	Opened   Phase = "opened"
	Updated  Phase = "updated"
	Resolved Phase = "resolved"
)

// Finder is what led to a verdict.
type Finder string

// The finders.
const (
	ByNotice Finder = "notice" // the insert trigger
	BySweep  Finder = "sweep"
	ByWorker Finder = "worker" // the real worker's polls, or its own canary
)

// Canary is the outcome of looking up, as the worker, rows known to exist.
type Canary string

// The canary's outcomes.
const (
	Passed   Canary = "passed"
	Failed   Canary = "failed"
	Unproven Canary = "unproven" // no row to try the policies on, or a command is untested
)

// Command is a SQL command by which a worker obtains jobs.
type Command string

// The commands, in the order in which they are tested.
const (
	Select Command = "select"
	Update Command = "update"
	Delete Command = "delete"
)

// State is the data of a blindspot.state.v1 event, and a line of `check --json`.
type State struct {
	Queue string `json:"queue"`
	Table string `json:"table"`
	Role  string `json:"role"`
	// Seq counts the queue's state events from 1, without gaps. It is absent
	// from drills and from `check`.
	Seq      uint64    `json:"seq,omitempty"`
	State    Status    `json:"state"`
	Previous Status    `json:"previous,omitempty"`
	Since    time.Time `json:"since"` // when State was first observed
	FoundBy  Finder    `json:"found_by"`

	// Incident, Phase and OpenedAt are set only on an incident's events.
	Incident string    `json:"incident,omitempty"`
	Phase    Phase     `json:"phase,omitempty"`
	OpenedAt time.Time `json:"opened_at,omitzero"` // when the incident's fault was first observed

	Pending  *int64    `json:"pending"`  // nil when not known
	Hidden   *int64    `json:"hidden"`   // nil when not known
	Complete bool      `json:"complete"` // false when the counts are lower bounds
	Canary   Canary    `json:"canary"`
	Untested []Command `json:"untested,omitempty"`
	Cause    *Cause    `json:"cause,omitempty"`
	// OldestWaitSeconds is how long blindspot has seen one job stay pending, so the
	// real wait may be longer. It is 0 if none is pending, and nil when not known.
	OldestWaitSeconds *int64 `json:"oldest_wait_seconds,omitempty"`

	// Gap is set on the first event after a time in which nobody watched the queue.
	Gap *Gap `json:"gap,omitempty"`
	// Removed marks the last event of a queue that was taken out of the config.
	Removed bool `json:"removed,omitempty"`
	Drill   bool `json:"drill,omitempty"`
}

// Open reports whether the event leaves an incident open.
func (s *State) Open() bool { return s.Incident != "" && s.Phase != Resolved }

// StalledAfter returns how long no job had been taken when the queue became stalled, or 0 in another state.
func (s *State) StalledAfter() time.Duration {
	if s.Cause == nil {
		return 0
	}
	return time.Duration(s.Cause.StalledAfterSeconds * float64(time.Second))
}

// Gap is a time in which no detector watched a queue.
type Gap struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}
