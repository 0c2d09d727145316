package history

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

const (
	clockLayout   = "15:04:05.000"
	maxQueueWidth = 32
	labelWidth    = len("working")
)

// Timeline prints events for people: a line each, with details below it.
type Timeline struct {
	out    io.Writer
	colour humanize.Colour
	text   bytes.Buffer // of the event being printed

	day        time.Time
	queueWidth int
	causes     map[string]string // the last one printed, by queue
}

// NewTimeline returns a timeline that makes one write for each event.
func NewTimeline(out io.Writer, colour humanize.Colour) *Timeline {
	return &Timeline{out: out, colour: colour, causes: map[string]string{}}
}

// Write prints one event.
func (t *Timeline) Write(r Record) error {
	t.text.Reset()
	if day := r.Time.UTC().Truncate(24 * time.Hour); !day.Equal(t.day) {
		if !t.day.IsZero() {
			t.text.WriteByte('\n')
		}
		t.day = day
		t.text.WriteString(day.Format("2006-01-02 (Monday), UTC\n"))
	}
	switch {
	case r.State != nil:
		t.state(r.Event)
	case r.Change != nil:
		t.change(r.Event)
	default:
		t.line(r.Event, "", "other", r.Type)
	}
	_, err := t.text.WriteTo(t.out)
	return err
}

func (t *Timeline) state(e event.Event) {
	state := e.State
	if state.Gap != nil {
		t.line(e, event.Unknown, "gap", humanize.Unwatched(state.Gap))
	}
	var facts []string
	if state.Drill {
		facts = append(facts, "DRILL")
	}
	if counts := Counts(state); counts != "" && !state.Removed {
		facts = append(facts, counts)
	}
	if state.Canary == event.Unproven && state.State.Healthy() {
		facts = append(facts, "canary unproven")
	}
	switch {
	case state.Phase == event.Opened && state.Cause != nil && state.Cause.Code == event.SessionDiffers:
		facts = append(facts, "incident "+state.Incident+" opened for the running worker")
	case state.Phase == event.Opened:
		facts = append(facts, "incident "+state.Incident+" opened for role "+state.Role+", found by "+string(state.FoundBy))
	case state.Removed && state.Incident != "":
		facts = append(facts, "queue taken out of the config, which ends incident "+state.Incident)
	case state.Removed:
		facts = append(facts, "queue taken out of the config")
	case state.Phase == event.Resolved && state.OpenedAt.IsZero():
		facts = append(facts, "incident "+state.Incident+" resolved")
	case state.Phase == event.Resolved:
		facts = append(facts, "incident "+state.Incident+" resolved after "+humanize.Duration(state.Since.Sub(state.OpenedAt)))
	}
	t.line(e, state.State, string(state.State), strings.Join(facts, "; "))

	if state.Cause == nil {
		delete(t.causes, e.Queue)
	} else if cause := state.Cause; state.Phase == event.Opened || t.causes[e.Queue] != cause.Summary {
		t.causes[e.Queue] = cause.Summary
		t.detail("cause", cause.Summary)
		if len(cause.Fixes) > 0 {
			t.detail("fix", cmp.Or(cause.Fixes[0].SQL, cause.Fixes[0].Summary))
		}
	}
}

// Fate is the word for the jobs that a state counts as hidden.
func Fate(state *event.State) string {
	if humanize.StageOf(state) != event.StageClaim {
		return "affected"
	}
	return "hidden"
}

// Counts describes the jobs of a state event. It is empty if the state already
// implies that they could not be counted.
func Counts(state *event.State) string {
	fate := Fate(state)
	switch {
	case state.State.Hiding() && state.Pending == nil:
		return "the number of " + fate + " jobs is not known"
	case state.State.Hiding() && state.Hidden == nil && *state.Pending > 0:
		return humanize.Counts(state) + ", of which an unknown number are " + fate
	default:
		return humanize.Counts(state)
	}
}

func (t *Timeline) change(e event.Event) {
	t.line(e, "", "change", humanize.WithMigration(e.Change.Summary, e.Change.Migration))
	for _, difference := range e.Change.Changes {
		if len(e.Change.Changes) > 1 || !strings.HasPrefix(e.Change.Summary, difference.Summary) {
			t.detail("", humanize.WithMigration(difference.Summary, difference.Migration))
		}
		t.detail("before", cmp.Or(difference.Before, "(none)"))
		t.detail("after", cmp.Or(difference.After, "(none)"))
	}
}

func (t *Timeline) line(e event.Event, colour event.Status, label, text string) {
	queue := humanize.Line(e.Queue)
	t.queueWidth = max(t.queueWidth, min(len(queue), maxQueueWidth))
	if text != "" {
		text = strings.Repeat(" ", max(labelWidth-len(label), 0)+2) + humanize.Line(text)
	}
	fmt.Fprintf(&t.text, "%s  %-*s  %s%s\n", e.Time.UTC().Format(clockLayout), t.queueWidth, queue, t.colour.Paint(colour, humanize.Line(label)), text)
}

// detail prints text below an event's line. It keeps line breaks, which end comments in SQL.
func (t *Timeline) detail(label, text string) {
	if label != "" {
		label = fmt.Sprintf("%-8s", label+":")
	}
	indent := strings.Repeat(" ", len(clockLayout)+t.queueWidth+labelWidth+6)
	text = strings.ReplaceAll(humanize.Lines(strings.TrimSpace(text)), "\n", "\n"+indent+strings.Repeat(" ", len(label)))
	fmt.Fprintf(&t.text, "%s%s%s\n", indent, label, text)
}

// JSONLines returns a visitor that prints each whole event on a line.
func JSONLines(out io.Writer) func(Record) error {
	var line bytes.Buffer
	return func(r Record) error {
		line.Reset()
		if !bytes.ContainsAny(r.JSON, "\r\n") {
			line.Write(r.JSON)
		} else if err := json.Compact(&line, r.JSON); err != nil {
			return err
		}
		line.WriteByte('\n')
		_, err := line.WriteTo(out)
		return err
	}
}
