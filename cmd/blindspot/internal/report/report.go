// Package report prints what `check` and `audit` found, for a terminal.
package report

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// page collects lines, escaping any control characters in them.
type page struct {
	strings.Builder
	colour humanize.Colour
}

func (p *page) line(indent int, format string, args ...any) {
	for text := range strings.Lines(humanize.Lines(fmt.Sprintf(format, args...))) {
		p.WriteString(strings.Repeat("  ", indent) + strings.TrimSuffix(text, "\n") + "\n")
	}
}

// heading starts a line with a word in the colour of a state.
func (p *page) heading(indent int, state event.Status, word, format string, args ...any) {
	p.WriteString(strings.Repeat("  ", indent) + p.colour.Paint(state, word) + " " + humanize.Line(fmt.Sprintf(format, args...)) + "\n")
}

// Check prints a queue's verdict.
func Check(w io.Writer, colour humanize.Colour, checked detector.Checked) error {
	p := page{colour: colour}
	state := checked.State
	p.heading(0, state.State, state.Queue+": "+string(state.State), "- %s", headline(state))
	if state.Cause != nil && checked.ConfigError == nil {
		p.line(1, "%s", state.Cause.Summary)
		p.cause(1, state.Cause)
	}
	for _, command := range state.Untested {
		p.line(1, "Not tested: %s, which cannot be tried safely here.", strings.ToUpper(string(command)))
	}
	if slices.Contains(state.Untested, event.Update) {
		p.line(1, "If that is because a policy reads what the worker sets, list those values in `writes`.")
	}
	if checked.CanaryRowMissing {
		p.line(1, "canary_row matches no row, so it tests nothing. Insert that row, or correct the condition.")
	}
	if _, err := io.WriteString(w, p.String()); err != nil {
		return err
	}
	return Keys(w, checked)
}

func headline(state event.State) string {
	who := fmt.Sprintf("%s in %s", state.Role, state.Table)
	uncounted := state.Pending == nil || state.Hidden == nil
	if state.Cause != nil && state.State.Hiding() {
		if unable := humanize.Unable(state.Cause.Stage); unable != "" {
			return fmt.Sprintf("%s cannot %s %s in %s", state.Role, unable, affected(state), state.Table)
		}
	}
	switch {
	case uncounted && state.State == event.Blind:
		return "every job is hidden from " + who + "; the jobs could not be counted"
	case uncounted && state.State == event.Partial:
		return "some jobs are hidden from " + who + "; they could not be counted"
	case uncounted:
		return "cannot tell what is hidden from " + who
	case *state.Hidden > 0:
		return fmt.Sprintf("%s of %s hidden from %s", humanize.Jobs(state.Hidden, state.Complete), humanize.Count(*state.Pending, "pending job"), who)
	case *state.Pending > 0 && state.State.Hiding():
		return fmt.Sprintf("%s, and the canary fails for %s", humanize.Count(*state.Pending, "pending job"), who)
	case *state.Pending > 0:
		return fmt.Sprintf("%s, none hidden from %s", humanize.Count(*state.Pending, "pending job"), who)
	case state.State.Hiding():
		return "no job is pending, but the next will be hidden from " + who
	case state.Canary == event.Unproven:
		return "no job is pending, so the policies could not be tested for " + who
	default:
		return "no job is pending, and nothing would hide one from " + who
	}
}

// affected says which jobs a worker cannot carry through.
func affected(state event.State) string {
	switch {
	case state.Pending != nil && state.Hidden != nil && *state.Hidden > 0:
		return humanize.Jobs(state.Hidden, state.Complete) + " of " + humanize.Count(*state.Pending, "pending job")
	case state.State == event.Partial:
		return "some jobs"
	}
	return "any job"
}

func (p *page) cause(indent int, c *event.Cause) {
	for _, policy := range c.Policies {
		switch {
		case policy.Check != "":
			p.line(indent, "Policy %s: WITH CHECK (%s)", policy.Name, humanize.Line(policy.Check))
		case policy.Using == "":
			p.line(indent, "Policy %s: no USING clause", policy.Name)
		default:
			p.line(indent, "Policy %s: USING (%s)", policy.Name, humanize.Line(policy.Using))
		}
	}
	var reads []string
	for _, setting := range c.Settings {
		if setting.Unset {
			setting.Name += " (unset)"
		}
		reads = append(reads, setting.Name)
	}
	reads = slices.Concat(reads, c.Functions, c.Tables)
	if len(reads) > 0 {
		p.line(indent, "Reads: %s", strings.Join(reads, ", "))
	}
	for i, fix := range c.Fixes {
		p.line(indent, "Fix %d: %s", i+1, fix.Summary)
		p.line(indent+2, "%s", fix.SQL)
	}
}

// Keys prints the hidden jobs' keys, if any were asked for.
func Keys(w io.Writer, checked detector.Checked) error {
	if len(checked.HiddenKeys) == 0 {
		return nil
	}
	var p page
	columns := strings.Join(checked.KeyColumns, ", ")
	if columns == "" {
		columns = "tableoid, ctid"
	}
	p.line(1, "Hidden jobs of %s (%s):", checked.State.Queue, humanize.Line(columns))
	for _, key := range checked.HiddenKeys {
		p.line(3, "%s", humanize.Line(strings.Join(key, ", ")))
	}
	if hidden, listed := checked.State.Hidden, int64(len(checked.HiddenKeys)); hidden != nil && *hidden > listed {
		p.line(3, "and %s more", humanize.Number(*hidden-listed))
	}
	_, err := io.WriteString(w, p.String())
	return err
}
