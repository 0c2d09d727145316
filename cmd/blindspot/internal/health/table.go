package health

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// maxNamed is the most queues that a note about the usual case lists by name.
const maxNamed = 8

// WriteTable prints the queues, then the causes, sources, processes and problems.
func (s *Status) WriteTable(w io.Writer, colour humanize.Colour) error {
	var page bytes.Buffer
	table := tabwriter.NewWriter(&page, 0, 0, 2, ' ', 0)
	// The heading is painted too, since tabwriter counts a colour's bytes as width.
	heading := "QUEUE\t" + colour.Paint("", "STATE") + "\tFOR\tPENDING\tHIDDEN\tOLDEST WAIT\tNOTICES\tLAST HEARTBEAT"
	anySilenced := slices.ContainsFunc(s.Queues, func(q Queue) bool { return !q.SilencedUntil.IsZero() })
	if anySilenced {
		heading += "\tSILENCED"
	}
	fmt.Fprintln(table, heading)
	for _, queue := range s.Queues {
		cells := queue.cells(colour)
		if anySilenced {
			cells = append(cells, queue.silence())
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // into a buffer
	page.WriteByte('\n')
	for _, note := range s.notes() {
		page.WriteString(humanize.Line(note) + "\n")
	}
	for _, problem := range s.Problems {
		fmt.Fprintln(&page, colour.Paint(event.Blind, "Problem:"), humanize.Line(problem))
	}
	_, err := page.WriteTo(w)
	return err
}

func (q Queue) cells(colour humanize.Colour) []string {
	heartbeat := "none"
	if !q.LookedAt.IsZero() {
		heartbeat = "probed " + ago(q.LookedAt)
	} else if !q.LastHeartbeat.IsZero() {
		heartbeat = "no verdict yet"
	}
	if q.Watched {
		return []string{
			q.Queue, colour.Paint(q.State, humanize.Line(string(q.State))), humanize.Duration(time.Since(q.Since)),
			humanize.Jobs(q.Pending, q.Complete), humanize.Jobs(q.Hidden, q.Complete), q.oldestWait(),
			humanize.Line(strings.ReplaceAll(string(q.Notices), "_", " ")), heartbeat,
		}
	}
	if last := q.LastStored; last != nil {
		heartbeat += fmt.Sprintf("; last stored as %s %s", humanize.Line(string(last.State.State)), ago(last.Time))
	}
	return []string{q.Queue, colour.Paint(event.Unknown, "not watched"), "-", "-", "-", "-", "-", heartbeat}
}

func (q Queue) oldestWait() string {
	switch {
	case q.OldestWaitSeconds == nil:
		return "?"
	case q.Pending != nil && *q.Pending == 0:
		return "-"
	case *q.OldestWaitSeconds == 0:
		return "0 s"
	}
	return humanize.Duration(time.Duration(*q.OldestWaitSeconds) * time.Second)
}

func (q Queue) silence() string {
	if q.SilencedUntil.IsZero() {
		return "-"
	}
	return humanize.Duration(time.Until(q.SilencedUntil)) + " left"
}

func ago(t time.Time) string { return humanize.Duration(time.Since(t)) + " ago" }

func (s *Status) notes() []string {
	var notes []string
	for _, queue := range s.Queues {
		// The stream can trail the detector, and an older state's cause would mislead.
		if last := queue.LastStored; queue.Watched && last != nil && last.State.State == queue.State && last.State.Incident == queue.Incident && last.State.Cause != nil {
			note := queue.Queue + ": " + last.State.Cause.Summary
			if queue.Incident != "" {
				note += " (incident " + queue.Incident + ")"
			}
			notes = append(notes, note)
		}
	}
	notes = append(notes, s.sourceNotes()...)
	for _, process := range s.Processes {
		notes = append(notes, process.Name+": "+process.duties())
	}
	if len(s.Processes) == 0 {
		notes = append(notes, "No process answers, so nothing is being watched. Start `blindspot run`, or probe once with `blindspot check`.")
	}
	return notes
}

// sourceNotes says how the real workers are observed, once for all queues that are alike.
func (s *Status) sourceNotes() []string {
	var notes []string
	queues := map[string][]string{}
	for _, queue := range s.Queues {
		if len(queue.Sources) == 0 {
			continue
		}
		note := describeSources(queue.Sources)
		if queues[note] == nil {
			notes = append(notes, note)
		}
		queues[note] = append(queues[note], queue.Queue)
	}
	// The largest group needs no list of its own.
	slices.SortStableFunc(notes, func(a, b string) int { return len(queues[a]) - len(queues[b]) })
	for i, note := range notes {
		names := strings.Join(queues[note], ", ")
		if i == len(notes)-1 && len(queues[note]) > maxNamed {
			names = humanize.Count(int64(len(queues[note])), "queue")
		}
		notes[i] = names + ": " + note
	}
	return notes
}

func describeSources(sources []event.WorkerSource) string {
	var inUse []string
	var advice strings.Builder
	for _, source := range sources {
		name := string(source.Name)
		if source.Name == event.PollTrigger {
			name = "the trigger"
		}
		if source.InUse {
			inUse = append(inUse, name)
		} else if source.Enable != "" {
			fmt.Fprintf(&advice, " To add %s, %s.", name, source.Enable)
		}
	}
	if len(inUse) == 0 {
		return "The real worker is not observed." + advice.String()
	}
	return "The real worker is observed through " + humanize.List(inUse) + "." + advice.String()
}

func (p Process) duties() string {
	duties := []string{"leads " + humanize.Count(int64(p.Leads), "queue")}
	if p.StandsBy > 0 {
		duties = append(duties, "stands by for "+humanize.Number(int64(p.StandsBy)))
	}
	if p.Unstored > 0 {
		duties = append(duties, "holds "+humanize.Count(int64(p.Unstored), "event")+" for NATS")
	}
	for _, r := range p.Receivers {
		duties = append(duties, fmt.Sprintf("posts to %s (%d posted, %d waiting)", humanize.Line(cmp.Or(receiverTitles[r.Name], r.Name)), r.Delivered, r.Waiting))
	}
	if p.ReloadRefused {
		duties = append(duties, "keeps its old config (its log says why the last reload was refused)")
	}
	return strings.Join(duties, ", ")
}
