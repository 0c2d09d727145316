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

// maxCountRows limits the rows that only update the counts.
const maxCountRows = 20

type row struct {
	Time   time.Time
	Label  string // a state, or a word such as "change" or "gap"
	Change int    // its number in the chart
	Text   string

	countsOnly bool
}

func (r *report) timeline() (rows []row, leftOut int) {
	var previous *event.State
	changes, countRows := 0, 0
	for _, record := range r.Records {
		if record.Change != nil {
			changes++
			rows = append(rows, row{Time: record.Time, Label: "change", Change: changes, Text: sentence(humanize.WithMigration(record.Change.Summary, record.Change.Migration))})
			continue
		}
		state := record.State
		if gap := state.Gap; gap != nil {
			text := fmt.Sprintf("Not watched for %s, until %s.", humanize.Duration(gap.To.Sub(gap.From)), stamp(gap.To))
			rows = insertByTime(rows, row{Time: gap.From, Label: "gap", Text: text})
		}
		if state.Phase == event.Resolved && !state.Removed && r.EndedAt.Before(record.Time) {
			rows = insertByTime(rows, row{Time: r.EndedAt, Label: "healthy", Text: "Health began."})
		}
		if previous == nil && r.waited > 0 {
			rows = insertByTime(rows, row{Time: r.start(), Label: "waiting", Text: "Jobs were pending from this time on, and none was taken."})
		}
		next := stateRow(record, previous)
		if next.countsOnly {
			countRows++
		}
		rows, previous = append(rows, next), state
	}

	kept := thin(rows, countRows)
	return kept, len(rows) - len(kept)
}

// thin keeps an even spread of the rows that only update the counts, including the last.
func thin(rows []row, countRows int) (kept []row) {
	keepEvery := (countRows + maxCountRows - 1) / maxCountRows
	for _, r := range rows {
		if r.countsOnly {
			countRows--
		}
		if !r.countsOnly || countRows%keepEvery == 0 {
			kept = append(kept, r)
		}
	}
	return kept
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
	if counts := history.Counts(state); counts != "" {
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
