package probe

import (
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
)

// Result is what a probe or a scan found.
type Result struct {
	Rules   *rules.Rules
	Pending int64
	Hidden  int64
	// Complete is true when the counts cover the whole table.
	Complete bool
	// Uncounted is true when the worker is certainly locked out but the watcher
	// cannot see the jobs either. Fault is then set, and Pending and Hidden mean nothing.
	Uncounted bool
	// Keys are pending jobs: all of them, unless there are more than a probe takes.
	Keys []Key
	// HiddenKeys are some of the hidden jobs, where a policy or view filtered them.
	HiddenKeys []Key
	Fault      *Fault // nil when the canary did not fail
	Untested   []event.Command
	// ByText is true when the claim was judged by the catalog and the policies' text, and not by running it.
	ByText bool
	// Unset lists the settings that the rules read and the worker's session lacks.
	Unset []string
	// CanaryRowMissing is true when canary_row matched nothing.
	CanaryRowMissing bool

	proven bool // jobs passed, or the rules pass any job
	claim  []event.Command
}

// FaultKind is the way in which the worker failed to obtain jobs.
type FaultKind int

// The kinds of fault. In the claim, all but Filtered keep every job from the worker.
const (
	Filtered    FaultKind = iota // its statement succeeds and leaves rows out
	Raised                       // its statement raises an error
	Denied                       // it lacks a privilege
	Refused                      // it cannot log in
	Misdirected                  // the name that it reads means something else
	Standby                      // its URL leads to a standby server
)

// Fault is how the canary failed.
type Fault struct {
	Kind    FaultKind
	Command event.Command // the first that fails; empty for Refused, Misdirected and Standby
	Err     error         // from the server, if it raised one
	// OnCanaryRow is true when the row in question is canary_row, not a job.
	OnCanaryRow bool
	// OnOtherRow is true when a policy raises its error on a row that is not
	// pending but that the worker's poll reads, such as a finished job.
	OnOtherRow bool

	// Stage is empty for the claim. Item is the place of the write or the need in the queue's list.
	Stage event.Stage
	Item  int
	// NewRow is true when it is the row which a write leaves that fails the policies of Command.
	NewRow bool
	// Policies are the ones that the jobs fail, where they were tried by their text.
	// Further lists the later steps that jobs fail too.
	Policies []rules.Policy
	Further  []Fault
	// Columns are those of the writes on which a privilege is missing.
	Columns map[event.Command][]string

	someJobs bool   // it spares the other jobs, whatever its kind
	rank     int    // orders the faults that follow those of the worker's own statements
	example  *group // one whose needed row was missed
}

// Statement returns the command of the worker's statement that fails.
func (f *Fault) Statement() event.Command {
	if f.NewRow {
		return event.Update
	}
	return f.Command
}

// Status returns the verdict: working, idle, blind or partial.
func (r *Result) Status() event.Status {
	switch {
	case r.Fault != nil && r.Hidden < r.Pending:
		return event.Partial
	case r.Fault != nil:
		return event.Blind
	case r.Pending > 0:
		return event.Working
	default:
		return event.Idle
	}
}

// Canary returns the canary's outcome.
func (r *Result) Canary() event.Canary {
	switch {
	case r.Fault != nil:
		return event.Failed
	case r.proven && len(r.Untested) == 0:
		return event.Passed
	default:
		return event.Unproven
	}
}

// add merges in a probe of another part of the table.
func (r *Result) add(part Result, keepHidden int) {
	r.Rules, r.ByText, r.claim = part.Rules, part.ByText, part.claim
	r.Pending += part.Pending
	r.Hidden += part.Hidden
	r.proven = r.proven || part.proven
	r.Keys = append(r.Keys, part.Keys[:min(len(part.Keys), pageSize-len(r.Keys))]...)
	for _, command := range part.Untested {
		if !slices.Contains(r.Untested, command) {
			r.Untested = append(r.Untested, command)
		}
	}
	if part.Fault.outranks(r.Fault, r.claim) {
		// The keys that explain the fault come first.
		r.Fault, r.Unset, r.HiddenKeys = part.Fault, part.Unset, slices.Concat(part.HiddenKeys, r.HiddenKeys)
	} else {
		r.HiddenKeys = append(r.HiddenKeys, part.HiddenKeys...)
	}
	r.HiddenKeys = r.HiddenKeys[:min(len(r.HiddenKeys), keepHidden)]
	if r.Fault.total() {
		r.Hidden = r.Pending
	}
}

// total reports whether the fault hides every job, whatever the job holds.
func (f *Fault) total() bool { return f != nil && f.Kind != Filtered && !f.someJobs }

func (f *Fault) outranks(other *Fault, claim []event.Command) bool {
	switch {
	case f == nil || other == nil:
		return f != nil
	case f.total() != other.total():
		return f.total()
	case f.rank != other.rank:
		return f.rank < other.rank
	default:
		return slices.Index(claim, f.Command) < slices.Index(claim, other.Command)
	}
}
