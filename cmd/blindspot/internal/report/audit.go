package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/locate"
	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/finding"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// These keep the audit of a role short. Its JSON has everything.
const (
	maxTables     = 30  // listed if the role gets every row of some
	maxRestricted = 200 // listed if it gets every row of none
	maxFindings   = 10
)

var severityColour = map[finding.Severity]event.Status{finding.Critical: event.Blind, finding.Warning: event.Stalled}

// Audits prints what `audit` found.
type Audits struct {
	Out        io.Writer
	Colour     humanize.Colour
	Migrations locate.Migrations
}

func (a Audits) print(write func(*page)) error {
	p := page{colour: a.Colour}
	write(&p)
	_, err := io.WriteString(a.Out, p.String())
	return err
}

// Queue prints a queue's audit.
func (a Audits) Queue(r *detector.Report) error {
	return a.print(func(p *page) {
		state, verdict := event.Working, "nothing locks the worker out"
		switch {
		case r.LockedOut():
			state, verdict = event.Blind, "the worker is locked out"
		case len(r.Findings) > 0 && r.Findings[0].Severity == finding.Warning:
			state, verdict = event.Stalled, "jobs can be hidden from the worker"
		}
		p.heading(0, state, r.Queue+": "+verdict, "(%s on %s)", r.Role, r.Table)
		if r.RLSApplies {
			p.line(1, "Row-level security applies: %s", r.Reason)
		} else {
			p.line(1, "Row-level security does not apply: %s", r.Reason)
		}
		for _, command := range r.Commands {
			p.line(1, "%-6s  %s", strings.ToUpper(string(command.Command)), describeCommand(command, r.RLSApplies))
		}
		a.findings(p, r.Findings)
	})
}

// Losses prints what a queue's worker or a role may have lost since an earlier audit, and any other findings that fail the audit.
func (a Audits) Losses(subject, file string, losses, others []finding.Finding) error {
	return a.print(func(p *page) {
		if len(losses) == 0 {
			p.heading(0, event.Working, subject+": nothing was lost", "since %s", file)
		} else {
			p.heading(0, event.Blind, subject+": the worker may have lost access", "since %s", file)
		}
		a.findings(p, slices.Concat(losses, others))
		if len(losses) > 0 {
			p.line(1, "If this is meant, accept it by making %s again with --json.", file)
		}
	})
}

func (a Audits) findings(p *page, findings []finding.Finding) {
	for i, f := range findings {
		if i+1 < len(findings) && slices.Equal(f.Fixes, findings[i+1].Fixes) && f.Before != "" {
			f.Fixes = nil // the next one has them
		}
		p.heading(1, severityColour[f.Severity], string(f.Severity)+":", "%s", f.Summary)
		if at, found := a.Migrations.Find(f); found {
			p.line(2, "At: %s", at)
		}
		if f.Before != "" {
			p.line(2, "Had: %s", f.Before)
			p.line(2, "Has: %s", f.After)
		}
		p.cause(2, &f.Cause)
	}
}

// Role prints a role's tables, worst first.
func (a Audits) Role(r *detector.RoleReport) error {
	worst := func(t *detector.TableReport) int {
		if len(t.Findings) == 0 {
			return finding.Info.Rank()
		}
		return t.Findings[0].Severity.Rank()
	}
	tables := slices.SortedStableFunc(slices.Values(r.Tables), func(x, y *detector.TableReport) int { return worst(x) - worst(y) })
	var count [3]int
	var critical []finding.Finding
	for _, t := range tables {
		count[worst(t)]++
		for _, f := range t.Findings {
			if f.Severity == finding.Critical {
				critical = append(critical, f)
			}
		}
	}
	shown := min(len(tables), max(maxTables, min(count[0]+count[1], maxRestricted)))
	return a.print(func(p *page) {
		state := event.Working
		if count[0] > 0 {
			state = event.Blind
		} else if count[1] > 0 {
			state = event.Stalled
		}
		p.heading(0, state, r.Role+":", "%s; locked out of %d, limited to some rows of %d", humanize.Count(int64(len(tables)), "table"), count[0], count[1])
		if shown > 0 {
			p.line(1, "%s", table(tables[:shown]))
		}
		if shown < len(tables) {
			p.line(1, "and %s more, which --json lists", humanize.Number(int64(len(tables)-shown)))
		}
		a.findings(p, slices.Concat(r.Findings, critical[:min(len(critical), maxFindings)]))
	})
}

func table(tables []*detector.TableReport) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "TABLE\tSELECT\tINSERT\tUPDATE\tDELETE\tVISIBLE\tWHY")
	for _, t := range tables {
		passes := map[event.Command]string{}
		var reasons []string
		for _, command := range t.Commands {
			passes[command.Command] = command.Passes
			if reason := humanize.Line(command.Reason); reason != "" && !slices.Contains(reasons, reason) {
				reasons = append(reasons, reason)
			}
		}
		visible := "-"
		if t.Counts != nil {
			visible = t.Counts.String()
		}
		fmt.Fprint(w, humanize.Line(t.Table))
		for _, command := range []event.Command{"select", "insert", "update", "delete"} {
			fmt.Fprint(w, "\t", cmp.Or(passes[command], "-"))
		}
		fmt.Fprintf(w, "\t%s\t%s\n", visible, cmp.Or(strings.Join(reasons, "; "), humanize.Line(t.Reason)))
	}
	_ = w.Flush() // it writes to memory
	return text.String()
}

func describeCommand(command detector.CommandReport, rlsApplies bool) string {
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
	case rlsApplies:
		return text + "; meets no policy"
	}
	return text
}
