// Package cireport writes audit's findings in the formats that CI systems show. Names
// from the database and from files stay text in each.
package cireport

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/locate"
	"github.com/blindspot-pg/blindspot/internal/finding"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// Formats are the names that Write takes.
var Formats = []string{"github", "sarif", "markdown"}

// Write prints the findings, worst first.
func Write(w io.Writer, format string, findings []finding.Finding, migrations locate.Migrations) error {
	findings = slices.Clone(findings)
	finding.Sort(findings)
	var out bytes.Buffer
	switch format {
	case "github":
		writeGitHub(&out, findings, migrations)
	case "sarif":
		writeSARIF(&out, findings, migrations)
	case "markdown":
		writeMarkdown(&out, findings, migrations)
	default:
		return fmt.Errorf("%q is not a format for CI; those are %s", format, humanize.List(Formats))
	}
	_, err := out.WriteTo(w)
	return err
}

// tally spells how many findings there are of each severity.
func tally(findings []finding.Finding) string {
	counts := map[finding.Severity]int64{}
	for _, f := range findings {
		counts[f.Severity]++
	}
	var parts []string
	for _, kind := range []struct {
		severity finding.Severity
		noun     string
	}{{finding.Critical, "critical finding"}, {finding.Warning, "warning"}, {finding.Info, "note"}} {
		if n := counts[kind.severity]; n > 0 {
			parts = append(parts, humanize.Count(n, kind.noun))
		}
	}
	if len(parts) == 0 {
		return "no findings"
	}
	return humanize.List(parts)
}

// paragraph is one part of a finding's explanation.
type paragraph struct{ label, text, sql string }

// explain lists what follows a finding's summary.
func explain(f finding.Finding) (parts []paragraph) {
	if f.Before != "" {
		parts = append(parts, paragraph{label: "Before", text: f.Before})
	}
	if f.After != "" {
		parts = append(parts, paragraph{label: "Now", text: f.After})
	}
	for _, difference := range f.Differences {
		parts = append(parts, paragraph{label: "Change", text: difference.Summary})
	}
	for i, fix := range f.Fixes {
		label := "Or"
		if i == 0 {
			label = "Fix"
		}
		parts = append(parts, paragraph{label, fix.Summary, fix.SQL})
	}
	return parts
}

// plainText is a finding on several lines.
func plainText(f finding.Finding, withSQL bool) string {
	lines := []string{humanize.Line(f.Summary)}
	for _, part := range explain(f) {
		lines = append(lines, part.label+": "+humanize.Line(part.text))
		if withSQL && part.sql != "" {
			lines = append(lines, humanize.Lines(strings.TrimSpace(part.sql)))
		}
	}
	return strings.Join(lines, "\n")
}
