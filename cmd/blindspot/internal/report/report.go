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

// page collects lines. Whatever goes through it is harmless on a terminal.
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
	if state.Cause != nil && checked.Mistake == nil {
		p.line(1, "%s", state.Cause.Summary)
		p.cause(1, state.Cause)
	}
	for _, command := range state.Untested {
		p.line(1, "Not tested: %s, which cannot be tried safely here.", strings.ToUpper(string(command)))
	}
	if checked.CanaryRowMissing {
		p.line(1, "canary_row matches no row, so it proves nothing.")
	}
	if _, err := io.WriteString(w, p.String()); err != nil {
		return err
	}
	return Keys(w, checked)
}

func headline(state event.State) string {
	who := fmt.Sprintf("%s in %s", state.Role, state.Table)
	switch {
	case state.Pending == nil:
		return "cannot tell what is hidden from " + who
	case *state.Hidden > 0:
		return fmt.Sprintf("%s of %s hidden from %s", humanize.Jobs(state.Hidden, state.Complete), humanize.Count(*state.Pending, "pending job"), who)
	case *state.Pending > 0:
		return fmt.Sprintf("%s, none hidden from %s", humanize.Count(*state.Pending, "pending job"), who)
	case state.Canary == event.Failed:
		return "no job is pending, but the next will be hidden from " + who
	case state.Canary == event.Unproven:
		return "no job is pending, so there is none to try the rules on for " + who
	default:
		return "no job is pending, and nothing would hide one from " + who
	}
}

func (p *page) cause(indent int, c *event.Cause) {
	for _, policy := range c.Policies {
		p.line(indent, "Policy %s: USING (%s)", policy.Name, humanize.Line(policy.Using))
	}
	reads := slices.Concat(c.Functions, c.Tables)
	for _, setting := range slices.Backward(c.Settings) {
		if setting.Unset {
			setting.Name += " (unset)"
		}
		reads = slices.Insert(reads, 0, setting.Name)
	}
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
	if more := *checked.State.Hidden - int64(len(checked.HiddenKeys)); more > 0 {
		p.line(3, "and %s more", humanize.Number(more))
	}
	_, err := io.WriteString(w, p.String())
	return err
}

var severityColour = map[detector.Severity]event.Status{detector.Critical: event.Blind, detector.Warning: event.Stalled}

// Audit prints a queue's audit.
func Audit(w io.Writer, colour humanize.Colour, r *detector.Report) error {
	p := page{colour: colour}
	state, verdict := event.Working, "nothing locks the worker out"
	switch {
	case r.LockedOut():
		state, verdict = event.Blind, "the worker is locked out"
	case len(r.Findings) > 0 && r.Findings[0].Severity == detector.Warning:
		state, verdict = event.Stalled, "jobs can be hidden from the worker"
	}
	p.heading(0, state, r.Queue+": "+verdict, "(%s on %s)", r.Role, r.Table)
	if r.RLSApplies {
		p.line(1, "Row-level security applies: %s", r.Reason)
	} else {
		p.line(1, "Row-level security does not apply: %s", r.Reason)
	}
	for _, command := range r.Commands {
		p.line(1, "%-6s  %s", strings.ToUpper(string(command.Command)), meets(command, r.RLSApplies))
	}
	for _, finding := range r.Findings {
		p.heading(1, severityColour[finding.Severity], string(finding.Severity)+":", "%s", finding.Summary)
		p.cause(2, &finding.Cause)
	}
	_, err := io.WriteString(w, p.String())
	return err
}

func meets(command detector.CommandReport, bound bool) string {
	text := map[string]string{"all": "every row passes", "some": "depends on the row", "none": "no row passes"}[command.Passes]
	if !command.Privileged {
		text = "privilege missing"
	}
	var names []string
	for _, policy := range command.Policies {
		if policy.Restrictive {
			policy.Name += " (restrictive)"
		}
		names = append(names, policy.Name)
	}
	switch {
	case len(names) > 0:
		return text + "; meets " + humanize.List(names)
	case bound:
		return text + "; meets no policy"
	}
	return text
}
