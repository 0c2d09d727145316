package checker

import (
	"errors"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/sql"
)

// Observation is the outcome of a probe or a scan.
type Observation struct {
	Result probe.Result
	// Failure is set when there is no result.
	Failure *probe.Error
	// Miss is set when a real worker's canary missed although the result is healthy.
	Miss    *sql.Notice
	At      time.Time
	FoundBy event.Finder
}

func observe(result probe.Result, err error) Observation {
	seen := Observation{At: time.Now(), FoundBy: event.BySweep}
	if err == nil {
		seen.Result = result
		return seen
	}
	var ok bool
	if seen.Failure, ok = errors.AsType[*probe.Error](err); !ok {
		seen.Failure = &probe.Error{Cause: event.Cause{Code: event.QueryFailed, Summary: "The probe failed: " + err.Error() + "."}}
	}
	return seen
}

// Healthy reports whether the configured worker obtained every job that was tried.
func (o Observation) Healthy() bool { return o.Failure == nil && o.Result.Fault == nil }

// Final reports whether a scan of the whole table would add nothing to the observation.
func (o Observation) Final() bool {
	return o.Failure != nil || o.Miss != nil || o.Result.Complete || o.Result.Uncounted
}

// TimedOut reports whether the probe kept the server busy until a time limit ran out.
func (o Observation) TimedOut() bool { return o.Failure != nil && o.Failure.Slow }

// Raised reports whether the server rejected one of the probe's statements, and so logged an error.
func (o Observation) Raised() bool {
	if o.Failure != nil {
		return o.Failure.Key != "" && o.Failure.Cause.Code == event.QueryFailed
	}
	fault := o.Result.Fault
	return fault != nil && fault.Err != nil && fault.Kind != probe.Refused
}

// busy reports whether the probe gave way to a migration's lock.
func (o Observation) busy() bool { return o.Failure != nil && o.Failure.Busy }

// like reports whether two unhealthy observations show the same problem.
func (o Observation) like(other Observation) bool {
	if o.Failure != nil || other.Failure != nil {
		return o.Failure != nil && other.Failure != nil
	}
	a, b := o.Result, other.Result
	return a.Fault != nil && b.Fault != nil && a.Rules.Fingerprint == b.Rules.Fingerprint &&
		a.Fault.Kind == b.Fault.Kind && a.Fault.Command == b.Fault.Command && a.Fault.Stage == b.Fault.Stage && a.Fault.Item == b.Fault.Item
}

// withoutKeys drops the list of pending jobs, which is too large to keep for each queue.
func (o Observation) withoutKeys() Observation {
	o.Result.Keys = nil
	return o
}
