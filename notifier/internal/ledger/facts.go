package ledger

import (
	"cmp"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// Conditions that the notifier reports beside the detector's verdicts.
const (
	Unwatched event.Status = "unwatched" // the queue's heartbeats have stopped
	Unproven  event.Status = "unproven"  // row-level security began to apply, with no row to try it on
)

// Bounds on what is kept of an event, in bytes. They keep the ledger small, and
// one queue's whole alert short enough for a chat message.
const (
	maxName    = 130
	maxCause   = 700
	maxChange  = 250
	maxChanges = 3
	maxFix     = 400
	maxSQL     = 1500
)

// minGap is the shortest break in watching that an alert tells of. A reload of the config makes a shorter one.
const minGap = 5 * time.Second

// Facts is what an alert says about one queue at one time. Its text is on one
// line and bounded, but comes from the database, so a receiver must escape it.
type Facts struct {
	Queue string       `json:"queue"`
	Role  string       `json:"role,omitempty"`
	State event.Status `json:"state"`
	Drill bool         `json:"drill,omitempty"`
	Origin
	// Event is the state event that gave these facts. For an end it is the one that ended the incident.
	Event EventRef `json:"event,omitzero"`

	Pending *int64 `json:"pending,omitempty"`
	Hidden  *int64 `json:"hidden,omitempty"`
	AtLeast bool   `json:"at_least,omitempty"`

	Opened time.Time  `json:"opened,omitzero"`
	Since  time.Time  `json:"since,omitzero"` // of State
	Gap    *event.Gap `json:"gap,omitempty"`

	Ended   time.Time `json:"ended,omitzero"`
	Removed bool      `json:"removed,omitempty"`
	Peak    Peak      `json:"peak,omitzero"`

	// Flaps numbers an incident that came within ten minutes of the last. Recovered
	// is set while a flapping alert's queue is healthy, and the rest is then of its last incident.
	Flaps     int       `json:"flaps,omitempty"`
	Recovered time.Time `json:"recovered,omitzero"`
	// Quiet marks news that would call people, had they not been called often enough.
	Quiet bool `json:"quiet,omitempty"`

	Detail `json:"detail,omitzero"`
}

// Origin says which deployment an alert is about.
type Origin struct {
	Environment string `json:"environment,omitempty"`
	Database    string `json:"database,omitempty"`
}

// or fills in what is not known from another origin.
func (o Origin) or(other Origin) Origin {
	return Origin{cmp.Or(o.Environment, other.Environment), cmp.Or(o.Database, other.Database)}
}

func originOf(e event.Event) Origin {
	return Origin{clean(e.Environment, maxName), clean(e.Database(), maxName)}
}

// EventRef locates an event in the stream.
type EventRef struct {
	ID       string `json:"id"`
	Sequence uint64 `json:"sequence"`
}

// Peak is the most jobs that were hidden, or stalled, at once.
type Peak struct {
	Hidden  int64 `json:"hidden,omitempty"`
	Waiting int64 `json:"waiting,omitempty"`
	AtLeast bool  `json:"at_least,omitempty"`
	// State, Code and Stage are those of the event that had these counts.
	State event.Status `json:"state,omitempty"`
	Code  event.Code   `json:"code,omitempty"`
	Stage event.Stage  `json:"stage,omitempty"`
}

// Detail holds the cause and the fix.
type Detail struct {
	Table    string      `json:"table,omitempty"`
	Incident string      `json:"incident,omitempty"`
	Code     event.Code  `json:"code,omitempty"`
	Stage    event.Stage `json:"stage,omitempty"`  // empty for the claim
	Blamed   string      `json:"blamed,omitempty"` // the command and policies, to tell a new cause from a reworded one
	Cause    string      `json:"cause,omitempty"`
	Changes  []string    `json:"changes,omitempty"`
	Fix      string      `json:"fix,omitempty"`
	Or       string      `json:"or,omitempty"`  // the first fix with SQL, if Fix has none
	SQL      string      `json:"sql,omitempty"` // of Or, or else of Fix
}

// Over reports whether the incident has ended.
func (f Facts) Over() bool { return !f.Ended.IsZero() }

// NoWorker reports whether jobs wait with no worker to take them.
func (f Facts) NoWorker() bool { return f.State == event.Stalled && f.Code == event.NoWorker }

// NeedsPeople reports whether the fault is one that people are called for.
func (f Facts) NeedsPeople() bool { return f.State.Hiding() || f.NoWorker() }

// OfState returns the facts of a state event.
func OfState(e event.Event) Facts {
	s := e.State
	since := cmp.Or(s.Since, e.Time)
	f := Facts{
		Queue: clean(e.Queue, maxName), Role: clean(s.Role, maxName), Drill: s.Drill, Origin: originOf(e),
		State:   event.Status(clean(string(s.State), maxName)),
		Pending: s.Pending, Hidden: s.Hidden, AtLeast: !s.Complete,
		Opened: cmp.Or(s.OpenedAt, since), Since: since,
		Detail: Detail{Table: clean(s.Table, 2*maxName), Incident: clean(s.Incident, maxName)},
	}
	if s.Gap != nil && s.Gap.To.Sub(s.Gap.From) >= minGap {
		f.Gap = s.Gap
	}
	if s.Cause == nil {
		return f
	}
	f.Code, f.Cause = event.Code(clean(string(s.Cause.Code), maxName)), clean(s.Cause.Summary, maxCause)
	if stage := s.Cause.Stage; humanize.Unable(stage) != "" {
		f.Stage = stage
	}
	blamed := []string{string(s.Cause.Command)}
	for _, policy := range s.Cause.Policies {
		blamed = append(blamed, policy.Name)
	}
	f.Blamed = clean(strings.Join(blamed, " "), maxChange)
	var changes []string
	for _, change := range s.Cause.Changes {
		changes = append(changes, humanize.WithMigration(change.Summary, change.Migration))
	}
	f.Changes = latestChanges(changes)
	// The first release's fixes can hold a key, and its errors a row's value.
	if e.Masked {
		f.setFixes(s.Cause.Fixes)
	} else if f.Code == event.PolicyError {
		f.Cause = ""
	}
	return f
}

// setFixes keeps the first fix, and the first that has SQL to paste. A fix whose
// SQL was withheld is only its summary.
func (d *Detail) setFixes(fixes []event.Fix) {
	for i, fix := range fixes {
		summary, sql := clean(fix.Summary, maxFix), strings.TrimSpace(fix.SQL)
		// People paste this SQL, so it is shown exactly or not at all.
		if len(sql) > maxSQL || humanize.Lines(sql) != sql {
			summary += " (blindspot check prints the SQL)"
		} else {
			d.SQL = sql
		}
		if i == 0 {
			d.Fix = summary
		} else if sql != "" {
			d.Or = summary
		}
		if sql != "" {
			return
		}
	}
}

func ofChange(e event.Event) Facts {
	var changes []string
	for _, change := range e.Change.Changes {
		changes = append(changes, humanize.WithMigration(change.Summary, change.Migration))
	}
	if len(changes) == 0 {
		changes = []string{e.Change.Summary}
	}
	return Facts{
		Queue: clean(e.Queue, maxName), Role: clean(e.Change.Role, maxName), State: Unproven, Opened: e.Time, Since: e.Time,
		Origin: originOf(e),
		Detail: Detail{Table: clean(e.Change.Table, 2*maxName), Changes: latestChanges(changes)},
	}
}

func latestChanges(changes []string) (kept []string) {
	earlier := max(len(changes)-maxChanges, 0)
	for _, change := range changes[earlier:] {
		kept = append(kept, strings.TrimSuffix(clean(change, maxChange), "."))
	}
	if earlier > 0 {
		kept = append(kept, "and "+humanize.Count(int64(earlier), "other change"))
	}
	return kept
}

func clean(text string, limit int) string { return Clip(humanize.Line(text), limit) }

// Clip shortens text to at most limit bytes, between characters.
func Clip(text string, limit int) string {
	const mark = "…"
	switch {
	case len(text) <= limit:
		return text
	case limit < len(mark):
		return ""
	}
	return strings.ToValidUTF8(text[:limit-len(mark)], "") + mark
}
