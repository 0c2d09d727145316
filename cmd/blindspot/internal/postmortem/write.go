package postmortem

import (
	_ "embed"
	htmltemplate "html/template"
	"io"
	"text/template"
	"time"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

var (
	//go:embed report.md.tmpl
	markdownTemplate string
	//go:embed report.html.tmpl
	pageTemplate string
	//go:embed report.css
	pageStyle string
)

func clock(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05.000") }

// WriteMarkdown writes the report to paste into a document or a ticket.
func WriteMarkdown(w io.Writer, incident *history.IncidentEvents) error {
	functions := template.FuncMap{"stamp": stamp, "clock": clock, "sentence": sentence, "migration": humanize.WithMigration, "text": humanize.MarkdownText, "fence": humanize.MarkdownBlock}
	return template.Must(template.New("").Funcs(functions).Parse(markdownTemplate)).Execute(w, newReport(incident))
}

// WriteHTML writes the report as one page that loads nothing and runs no script.
func WriteHTML(w io.Writer, incident *history.IncidentEvents) error {
	functions := template.FuncMap{
		"stamp": stamp, "clock": clock, "sentence": sentence, "migration": humanize.WithMigration, "text": humanize.Line, "lines": humanize.Lines,
		"style": func() htmltemplate.CSS { return htmltemplate.CSS(pageStyle) }, //nolint:gosec // our own file
	}
	return htmltemplate.Must(htmltemplate.New("").Funcs(functions).Parse(pageTemplate)).Execute(w, newReport(incident))
}
