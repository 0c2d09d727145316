package history

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// Incident summarises the events of one incident.
type Incident struct {
	ID    string `json:"incident"`
	Queue string `json:"queue"`
	Table string `json:"table"`
	Role  string `json:"role"`
	// State is the worst state that it reached. Code and Summary are that state's first cause.
	State    event.Status `json:"state"`
	Code     event.Code   `json:"code,omitempty"`
	Summary  string       `json:"summary,omitempty"`
	Open     bool         `json:"open"` // its end is not among the events
	OpenedAt time.Time    `json:"opened_at"`
	// EndedAt is when health began, or when the queue was taken out of the config.
	EndedAt     time.Time `json:"ended_at,omitzero"`
	LastEventAt time.Time `json:"last_event_at"`
	PeakHidden  *int64    `json:"peak_hidden"`  // nil when never known
	PeakPending *int64    `json:"peak_pending"` // nil when never known
	Complete    bool      `json:"complete"`     // false when the peaks are lower bounds
	Removed     bool      `json:"removed,omitempty"`
	Drill       bool      `json:"drill,omitempty"`

	causeAt time.Time
}

var worstLast = []event.Status{event.Unknown, event.Stalled, event.Partial, event.Blind}

// add takes in the incident's events, in any order.
func (i *Incident) add(r Record) {
	state := r.State
	if i.ID == "" {
		*i = Incident{
			ID: state.Incident, Queue: r.Queue, Table: state.Table, Role: state.Role, Drill: state.Drill,
			OpenedAt: openedAt(r), Open: true, Complete: true,
		}
	}
	if r.Time.After(i.LastEventAt) {
		i.LastEventAt = r.Time
	}
	if opened := openedAt(r); opened.Before(i.OpenedAt) {
		i.OpenedAt = opened
	}
	if state.Phase == event.Resolved {
		i.Open, i.Removed, i.EndedAt = false, state.Removed, r.Time
		if !state.Removed {
			i.EndedAt = cmp.Or(state.Since, r.Time)
		}
		i.State = cmp.Or(i.State, state.Previous, event.Unknown) // in case the earlier events have expired
		return
	}
	worse := slices.Index(worstLast, state.State) - slices.Index(worstLast, i.State)
	if worse > 0 || i.causeAt.IsZero() || worse == 0 && r.Time.Before(i.causeAt) {
		i.State, i.causeAt, i.Code, i.Summary = state.State, r.Time, "", ""
		if state.Cause != nil {
			i.Code, i.Summary = state.Cause.Code, state.Cause.Summary
		}
	}
	i.PeakHidden, i.PeakPending = greater(i.PeakHidden, state.Hidden), greater(i.PeakPending, state.Pending)
	// If jobs were hidden and not counted, the true peak may be higher.
	if !state.Complete && state.Pending != nil || state.State.Hiding() && state.Hidden == nil {
		i.Complete = false
	}
}

func greater(a, b *int64) *int64 {
	if a == nil || b != nil && *b > *a {
		return b
	}
	return a
}

// within reports whether the incident is on one of the filter's queues and was
// open at any moment of its period.
func (i *Incident) within(filter Filter) bool {
	if i.Open {
		filter.Since = time.Time{}
	}
	return filter.overlaps(i.Queue, i.OpenedAt, i.LastEventAt)
}

// Incidents lists, oldest first, the incidents within a filter.
func Incidents(ctx context.Context, source Source, filter Filter) ([]*Incident, error) {
	// An incident can be open for the filter's whole period with no event in it.
	events := ofIncident("")
	events.Queues = filter.Queues
	byID := map[string]*Incident{}
	var incidents []*Incident
	err := source.Read(ctx, events, func(r Record) error {
		if id := r.incident(); id != "" {
			if byID[id] == nil {
				byID[id] = &Incident{}
				incidents = append(incidents, byID[id])
			}
			byID[id].add(r)
		}
		return nil
	})
	incidents = slices.DeleteFunc(incidents, func(i *Incident) bool { return !i.within(filter) })
	slices.SortStableFunc(incidents, func(a, b *Incident) int { return a.OpenedAt.Compare(b.OpenedAt) })
	return incidents, err
}

func (i *Incident) mostHidden() string {
	if i.HiddenUnknown() {
		return "?"
	}
	return humanize.Jobs(i.PeakHidden, i.Complete)
}

// HiddenUnknown reports whether the events say nothing of how many jobs were hidden.
func (i *Incident) HiddenUnknown() bool {
	return i.PeakHidden == nil || i.State.Hiding() && *i.PeakHidden == 0 && !i.Complete
}

// WriteIncidents prints incidents as a table.
func WriteIncidents(w io.Writer, incidents []*Incident, colour humanize.Colour) error {
	out := bufio.NewWriter(w)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "INCIDENT\tQUEUE\t%s\tOPENED (UTC)\tLASTED\tMOST HIDDEN\tCAUSE\n", colour.Paint("", "STATE"))
	for _, i := range incidents {
		lasted := humanize.Duration(i.EndedAt.Sub(i.OpenedAt))
		if i.Open {
			lasted = "open"
		}
		cause := cmp.Or(string(i.Code), "?")
		if i.Drill {
			cause += " (drill)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", humanize.Line(i.ID), humanize.Line(i.Queue),
			colour.Paint(i.State, humanize.Line(string(i.State))), i.OpenedAt.UTC().Format(time.DateTime),
			lasted, i.mostHidden(), humanize.Line(cause))
	}
	_ = table.Flush() // out keeps the error
	return out.Flush()
}
