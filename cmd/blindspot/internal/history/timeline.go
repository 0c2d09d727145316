package history

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

const (
	clockLayout = "15:04:05.000"
	labelWidth  = len("working")
)

// Timeline prints events for people: a line each, with details below it.
type Timeline struct {
	out    io.Writer
	colour humanize.Colour
	text   []byte // of the event being printed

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
	t.text = t.text[:0]
	if day := r.Time.UTC().Truncate(24 * time.Hour); !day.Equal(t.day) {
		if !t.day.IsZero() {
			t.text = append(t.text, '\n')
		}
		t.day = day
		t.text = day.AppendFormat(t.text, "2006-01-02 (Monday), UTC\n")
	}
	switch {
	case r.State != nil:
		t.state(r.Event)
	case r.Change != nil:
		t.change(r.Event)
	default:
		t.line(r.Event, "", "other", r.Type)
	}
	_, err := t.out.Write(t.text)
	return err
}

func (t *Timeline) state(e event.Event) {
	state := e.State
	if state.Gap != nil {
		t.line(e, event.Unknown, "gap", humanize.Unwatched(state.Gap))
	}
	facts := make([]string, 0, 4)
	if state.Drill {
		facts = append(facts, "DRILL")
	}
	if counts := humanize.Counts(state); counts != "" && !state.Removed {
		facts = append(facts, counts)
	}
	if state.Canary == event.Unproven && state.State.Healthy() {
		facts = append(facts, "canary unproven")
	}
	switch {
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

func (t *Timeline) change(e event.Event) {
	t.line(e, "", "change", e.Change.Summary)
	for _, difference := range e.Change.Changes {
		if len(e.Change.Changes) > 1 || !strings.HasPrefix(e.Change.Summary, difference.Summary) {
			t.detail("", difference.Summary)
		}
		t.detail("before", cmp.Or(difference.Before, "(none)"))
		t.detail("after", cmp.Or(difference.After, "(none)"))
	}
}

func (t *Timeline) line(e event.Event, tint event.Status, label, text string) {
	queue, label := oneLine(e.Queue), oneLine(label)
	t.queueWidth = max(t.queueWidth, min(len(queue), 32))
	t.text = e.Time.UTC().AppendFormat(t.text, clockLayout)
	t.pad(2, queue)
	t.pad(max(t.queueWidth-len(queue), 0)+2, t.colour.Paint(tint, label))
	if text != "" {
		t.pad(max(labelWidth-len(label), 0)+2, oneLine(text))
	}
	t.text = append(t.text, '\n')
}

func (t *Timeline) detail(label, text string) {
	t.pad(len(clockLayout)+t.queueWidth+labelWidth+6, "")
	if label != "" {
		t.text = append(append(t.text, label...), ':')
		t.pad(len("before")-len(label)+1, "")
	}
	t.text = append(append(t.text, oneLine(text)...), '\n')
}

func (t *Timeline) pad(spaces int, text string) {
	for range spaces {
		t.text = append(t.text, ' ')
	}
	t.text = append(t.text, text...)
}

// oneLine is humanize.Line, skipped for the printable ASCII that nearly all text is.
func oneLine(text string) string {
	for i := range len(text) {
		if text[i] < ' ' || text[i] > '~' {
			return humanize.Line(text)
		}
	}
	return text
}

// JSONLines returns a visitor that prints each whole event on a line.
func JSONLines(out io.Writer) func(Record) error {
	var line bytes.Buffer
	return func(r Record) error {
		line.Reset()
		if bytes.HasPrefix(r.JSON, []byte(ownStart)) && bytes.IndexByte(r.JSON, '\n') < 0 {
			line.Write(r.JSON) // as blindspot wrote it
		} else if err := json.Compact(&line, r.JSON); err != nil {
			return err
		}
		line.WriteByte('\n')
		_, err := line.WriteTo(out)
		return err
	}
}
