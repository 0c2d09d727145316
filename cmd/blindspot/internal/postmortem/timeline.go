package postmortem

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// mostCountRows bounds the rows that bring nothing but new counts.
const mostCountRows = 20

type row struct {
	Time   time.Time
	Label  string // a state, "change" or "gap"
	Change int    // its number in the chart
	Text   string

	countsOnly bool
}

func timeline(story *history.Story) (rows []row, leftOut int) {
	var previous *event.State
	changes, countRows := 0, 0
	for _, record := range story.Records {
		if record.Change != nil {
			changes++
			rows = append(rows, row{Time: record.Time, Label: "change", Change: changes, Text: sentence(record.Change.Summary)})
			continue
		}
		state := record.State
		if gap := state.Gap; gap != nil {
			text := fmt.Sprintf("Not watched for %s, until %s.", humanize.Duration(gap.To.Sub(gap.From)), stamp(gap.To))
			rows = insertByTime(rows, row{Time: gap.From, Label: "gap", Text: text})
		}
		if state.Phase == event.Resolved && !state.Removed && story.EndedAt.Before(record.Time) {
			rows = insertByTime(rows, row{Time: story.EndedAt, Label: "healthy", Text: "Health began."})
		}
		next := stateRow(record, previous)
		if next.countsOnly {
			countRows++
		}
		rows, previous = append(rows, next), state
	}

	all, keepEvery, n := len(rows), (countRows+mostCountRows-1)/mostCountRows, 0
	rows = slices.DeleteFunc(rows, func(r row) bool {
		if r.countsOnly {
			n++
		}
		return r.countsOnly && (countRows-n)%keepEvery != 0
	})
	return rows, all - len(rows)
}

func insertByTime(rows []row, r row) []row {
	at := len(rows)
	for at > 0 && rows[at-1].Time.After(r.Time) {
		at--
	}
	return slices.Insert(rows, at, r)
}

func stateRow(record history.Record, previous *event.State) row {
	state := record.State
	var text []string
	switch {
	case state.Removed:
		return row{Time: record.Time, Label: "removed", Text: "The queue was taken out of the config, which ended the incident."}
	case state.Phase == event.Opened:
		text = append(text, "Incident opened.")
	case state.Phase == event.Resolved:
		text = append(text, "Incident resolved.")
	}
	if counts := humanize.Counts(state); counts != "" {
		text = append(text, sentence(strings.ToUpper(counts[:1])+counts[1:]))
	}
	newCause := state.Cause != nil && (previous == nil || previous.Cause == nil || previous.Cause.Summary != state.Cause.Summary)
	if newCause {
		text = append(text, sentence(state.Cause.Summary))
	}
	return row{
		Time: record.Time, Label: string(state.State), Text: strings.Join(text, " "),
		countsOnly: state.Phase == event.Updated && !newCause && previous != nil && previous.State == state.State,
	}
}
