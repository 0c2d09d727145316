package postmortem

import (
	_ "embed"
	htmltemplate "html/template"
	"io"
	"regexp"
	"strings"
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
	functions := template.FuncMap{"stamp": stamp, "clock": clock, "sentence": sentence, "migration": humanize.WithMigration, "text": markdownText, "fence": markdownBlock}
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

var (
	// Renderers make links, mentions and emoji of these even when they are escaped.
	autolink = regexp.MustCompile(`(?i)@|://|www\.|#\d|:[a-z_+-][\w+-]*:`)
	// An underscore within a word is no markup, and names are full of them.
	markup    = regexp.MustCompile("[\\\\`*\\[\\]<>|&~#$]|\\b_+|_+\\b")
	backticks = regexp.MustCompile("`+")
)

// markdownText keeps text as text in the middle of a line, also in a table.
func markdownText(text string) string {
	words := strings.Fields(humanize.Line(text))
	for i, word := range words {
		if autolink.MatchString(word) && !strings.ContainsAny(word, "`|<>") {
			words[i] = "`" + word + "`"
			continue
		}
		word = markup.ReplaceAllStringFunc(word, func(marks string) string { return `\` + strings.Join(strings.Split(marks, ""), `\`) })
		// A word that cannot go in a code span is split with an invisible word joiner.
		words[i] = autolink.ReplaceAllStringFunc(word, func(link string) string { return link[:1] + "&#8288;" + link[1:] })
	}
	return strings.Join(words, " ")
}

// markdownBlock fences text with more backticks than any run that it holds.
func markdownBlock(language, text string) string {
	fence := "```"
	for _, run := range backticks.FindAllString(text, -1) {
		if len(run) >= len(fence) {
			fence = run + "`"
		}
	}
	return fence + language + "\n" + humanize.Lines(strings.TrimRight(text, "\n")) + "\n" + fence
}
