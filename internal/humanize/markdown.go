package humanize

import (
	"regexp"
	"strings"
)

var (
	// Renderers make links, mentions and emoji of these even when they are escaped.
	autolink = regexp.MustCompile(`(?i)@|://|www\.|#\d|:[a-z_+-][\w+-]*:`)
	// An underscore within a word is no markup, and names are full of them.
	markup    = regexp.MustCompile("[\\\\`*\\[\\]<>|&~#$]|\\b_+|_+\\b")
	backticks = regexp.MustCompile("`+")
)

// MarkdownText keeps text as text in the middle of a line, also in a table.
func MarkdownText(text string) string {
	words := strings.Fields(Line(text))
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

// MarkdownBlock fences text with more backticks than any run that it holds.
func MarkdownBlock(language, text string) string {
	fence := "```"
	for _, run := range backticks.FindAllString(text, -1) {
		if len(run) >= len(fence) {
			fence = run + "`"
		}
	}
	return fence + language + "\n" + Lines(strings.TrimRight(text, "\n")) + "\n" + fence
}
