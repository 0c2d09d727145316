package event

import "time"

// Code names the kind of a cause.
type Code string

// Causes of blind and partial.
const (
	NoPolicy          Code = "no_policy"
	PolicyFilter      Code = "policy_filter"
	RestrictivePolicy Code = "restrictive_policy"
	PolicyError       Code = "policy_error"
	PrivilegeMissing  Code = "privilege_missing"
	LoginFailed       Code = "login_failed"
	WrongRelation     Code = "wrong_relation"
	ViewFilter        Code = "view_filter"
	SessionDiffers    Code = "session_differs"
	CheckFailed       Code = "check_failed" // a row that the worker writes is rejected
)

// Causes of stalled.
const (
	NoWorker    Code = "no_worker"
	NotConsumed Code = "not_consumed"
)

// Causes of unknown.
const (
	Unreachable     Code = "unreachable"
	WatcherFiltered Code = "watcher_filtered"
	QueryFailed     Code = "query_failed"
)

// Stage is the part of a job at which the worker is stopped.
type Stage string

// Stages, in the order in which they are tested.
const (
	StageClaim Stage = "claim" // taking the job, directly or through the claim function
	StageWrite Stage = "write" // updating or deleting the job once it is taken
	StageNeeds Stage = "needs" // reaching the rows that the job's handler needs
)

// Cause says why a queue is not healthy. It holds schema only: never a row's
// value, a setting's value or a secret.
type Cause struct {
	Code    Code    `json:"code"`
	Stage   Stage   `json:"stage,omitempty"`   // set when jobs are hidden
	Command Command `json:"command,omitempty"` // the first that fails
	Summary string  `json:"summary"`           // one sentence
	// StalledAfterSeconds is set for a stall: how long no job had been taken when it was declared.
	StalledAfterSeconds float64 `json:"stalled_after_seconds,omitempty"`

	Policies  []Policy  `json:"policies,omitempty"`
	Settings  []Setting `json:"settings,omitempty"`  // read by the policies
	Functions []string  `json:"functions,omitempty"` // called by the policies
	Tables    []string  `json:"tables,omitempty"`    // read by the policies

	// Changes are the recent changes that bear on the worker, oldest first.
	Changes []RecentChange `json:"changes,omitempty"`
	// Fixes are suggestions: the undo of a change first, and then the narrowest. blindspot never applies one.
	Fixes []Fix `json:"fixes,omitempty"`
}

// Policy is a row-level security policy.
type Policy struct {
	Name        string `json:"name"`
	Using       string `json:"using"`
	Check       string `json:"check,omitempty"` // WITH CHECK, given where it rejects a row
	Restrictive bool   `json:"restrictive,omitempty"`
}

// Setting is a run-time parameter that a policy reads.
type Setting struct {
	Name  string `json:"name"`
	Unset bool   `json:"unset,omitempty"` // missing or empty in the worker's session
}

// Fix is one way to repair a fault.
type Fix struct {
	Summary string `json:"summary"`
	SQL     string `json:"sql,omitempty"`
}

// RecentChange is a difference that preceded an incident.
type RecentChange struct {
	Difference
	Time time.Time `json:"time"` // when it was noticed
}

// ByRows reports whether the cause depends on what a job holds, so that other jobs may pass.
func (c Code) ByRows() bool {
	return c == PolicyFilter || c == RestrictivePolicy || c == ViewFilter || c == PolicyError || c == CheckFailed
}
