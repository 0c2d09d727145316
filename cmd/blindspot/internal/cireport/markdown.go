package cireport

import (
	"bytes"
	"fmt"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/locate"
	"github.com/blindspot-pg/blindspot/internal/finding"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// maxMarkdown, in bytes, leaves room in a GitHub comment, which holds 65,536 characters.
const maxMarkdown = 60_000

// writeMarkdown prints a report for a comment or a job summary. No line begins with a
// name, where it could start a list, a quote or a GitLab quick action.
func writeMarkdown(out *bytes.Buffer, findings []finding.Finding, migrations locate.Migrations) {
	text := humanize.MarkdownText
	fmt.Fprintf(out, "## blindspot audit: %s\n", tally(findings))
	for i, f := range findings {
		before := out.Len()
		fmt.Fprintf(out, "\n### %s: %s\n\n**%s.** %s\n", f.Severity, text(f.Subject), text(string(f.Code)), text(f.Summary))
		if at, found := migrations.Find(f); found {
			fmt.Fprintf(out, "\n**In:** %s\n", text(at.String()))
		}
		for _, part := range explain(f) {
			fmt.Fprintf(out, "\n**%s:** %s\n", part.label, text(part.text))
			if part.sql != "" {
				fmt.Fprintf(out, "\n%s\n", humanize.MarkdownBlock("sql", part.sql))
			}
		}
		if out.Len() > maxMarkdown {
			out.Truncate(before)
			fmt.Fprintf(out, "\nLeft out for length: %s. `blindspot audit --format text` lists all.\n", tally(findings[i:]))
			return
		}
	}
}
