package discover

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/blindspot-pg/blindspot/internal/humanize"
)

var (
	quotedName = regexp.MustCompile(`"(?:[^"]|"")*"`)
	plainYAML  = regexp.MustCompile(`^[A-Za-z_(][\w .,'"()<=-]*$`)
	yamlWord   = regexp.MustCompile(`(?i)^(?:true|false|null)$`)
	plainShell = regexp.MustCompile(`^[\w./-]+$`)
)

func unprintable(r rune) bool { return !unicode.IsPrint(r) }

// printable respells each quoted name that could act on a terminal, or end a
// comment, in SQL's U& form, where it is still the same name.
func printable(text string) string {
	return quotedName.ReplaceAllStringFunc(text, func(name string) string {
		if !strings.ContainsFunc(name, unprintable) {
			return name
		}
		var escaped strings.Builder
		for _, r := range name {
			if unprintable(r) || r == '\\' {
				fmt.Fprintf(&escaped, `\+%06X`, r)
			} else {
				escaped.WriteRune(r)
			}
		}
		return "U&" + escaped.String()
	})
}

// scalar spells text as a value of the configuration, on one line.
func scalar(text string) string {
	text = strings.ReplaceAll(text, "${", `\${`)
	switch {
	case plainYAML.MatchString(text) && !yamlWord.MatchString(text):
		return text
	case !strings.ContainsFunc(text, unprintable):
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	}
	return strconv.Quote(text) // YAML has all of Go's escapes
}

func shellWord(text string) string {
	if plainShell.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(humanize.Lines(text), "'", `'\''`) + "'"
}

// some lists the first few names.
func some(names []string) string { return humanize.ListFirst(6, names) }

// page collects lines that hold names as they are written in SQL.
type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) {
	p.WriteString(printable(fmt.Sprintf(format, args...)) + "\n")
}
