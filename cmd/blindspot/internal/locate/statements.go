package locate

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// maxWords is how much of a statement is kept. Its names come first.
const maxWords = 200

// statement is SQL that creates, alters, drops, grants or revokes, or a call in a
// tool's own language that does the same, such as pgm.createPolicy or create_view.
type statement struct {
	Location
	file       int    // its place in the order of migrations
	verb, noun string // the noun is empty for GRANT, REVOKE and REASSIGN
	isCall     bool
	words      []string // those after the noun, in lower case
}

var (
	// Tools keep the way back in the same file, in a section or function of its own.
	downBegins = regexp.MustCompile(`(?i)^(--\s*(\+goose |\+migrate |migrate:)?down(\s+migration)?\s*$|--\s*migrate:down|<rollback>|rollback:|reverse_sql\s*=|` +
		`(def|func|exports\.|module\.exports\.|dir\.|(export |public |async |function |const )+)\s*(self\.)?down(grade|(?-i:[A-Z0-9]\w*))?\b|down\s*[:(])`)
	upBegins = regexp.MustCompile(`(?i)^(--\s*(\+goose |\+migrate |migrate:)?up\b|</rollback>|<changeSet|- changeSet:|migrations\.|reversible\b|` +
		`(def|func|exports\.|module\.exports\.|dir\.|(export |public |async |function |const )+)\s*(self\.)?up(grade|(?-i:[A-Z0-9]\w*))?\b|up\s*[:(])`)
	call = regexp.MustCompile(`^(?:(create|alter|drop|rename|update|replace)_?(policy|table|view|function|role)(?:orreplace)?|` +
		`(grant|revoke)(?:on[a-z]+|roles))$`)

	nouns = map[string]string{
		"policy": "policy", "table": "table", "view": "view", "function": "function", "procedure": "function", "routine": "function",
		"role": "role", "user": "role", "schema": "schema", "database": "database", "index": "index", "trigger": "trigger", "type": "type",
	}
	// fillers can stand between a verb and its noun, or between the noun and the name.
	fillers = strings.Fields("or replace unique materialized recursive unlogged if not exists only")
)

// wordsOf splits text into words, dots and semicolons. Quotes of any language fall away.
func wordsOf(text string) (words []string) {
	text = strings.ToLower(text)
	start := -1
	for i, r := range text + " " {
		inWord := r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r)
		switch {
		case inWord && start < 0:
			start = i
		case !inWord && start >= 0:
			words, start = append(words, text[start:i]), -1
		}
		if r == '.' || r == ';' {
			words = append(words, text[i:i+1])
		}
	}
	return words
}

// forwardWords returns a migration's words and their lines, without comments and the way back.
func forwardWords(text string) (words []string, lines []int32) {
	var down, inComment bool
	var number int32
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		number++
		line = strings.TrimSpace(line)
		if down {
			down = !upBegins.MatchString(line)
		} else if containsAny(strings.ToLower(line), "down", "rollback", "reverse_sql") { // much faster than the pattern
			down = downBegins.MatchString(line)
		}
		if inComment || strings.HasPrefix(line, "/*") {
			var ended bool
			_, line, ended = strings.Cut(line, "*/")
			inComment = !ended
		}
		if down || strings.HasPrefix(line, "--") || strings.HasPrefix(line, "//") || strings.HasPrefix(line, "# ") {
			continue
		}
		line, _, _ = strings.Cut(line, " -- ")
		for _, word := range wordsOf(strings.ReplaceAll(line, `\n`, " ")) {
			words, lines = append(words, word), append(lines, number)
		}
	}
	return words, lines
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

// statementsOf finds the statements in a migration. One ends at a semicolon or where the next begins.
func statementsOf(text string) (statements []statement) {
	words, lines := forwardWords(text)
	open := false
	for i := 0; i < len(words); i++ {
		s, length := opening(words[i:])
		switch {
		case length > 0:
			s.Line = int(lines[i])
			statements, open = append(statements, s), true
			i += length - 1
		case open:
			last := &statements[len(statements)-1]
			last.words = append(last.words, words[i])
			open = words[i] != ";" && len(last.words) < maxWords
		}
	}
	return statements
}

// opening returns the statement that the words begin, and how many of them that took; 0 if none.
func opening(words []string) (s statement, length int) {
	skipFillers := func(i int) int {
		for i < len(words) && slices.Contains(fillers, words[i]) {
			i++
		}
		return i
	}
	switch verb := words[0]; verb {
	case "grant", "revoke", "reassign":
		if len(words) > 1 && words[1] != "option" {
			return statement{verb: verb}, 1
		}
	case "create", "alter", "drop":
		if i := skipFillers(1); i < len(words) && nouns[words[i]] != "" {
			return statement{verb: verb, noun: nouns[words[i]]}, skipFillers(i + 1)
		}
	default:
		if len(verb) < len("dropview") {
			break
		}
		if m := call.FindStringSubmatch(verb); m != nil {
			return statement{verb: m[1] + m[3], noun: m[2], isCall: true}, 1
		}
	}
	return statement{}, 0
}
