// Package humanize words text for people: it keeps names from a database from
// acting on a terminal, and spells counts and durations one way everywhere.
package humanize

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Line returns text on one line, with control characters spelt as escapes.
func Line(text string) string {
	return Lines(strings.Join(strings.Fields(text), " "))
}

// Lines returns text with control characters, other than newline and tab, spelt as escapes.
func Lines(text string) string {
	if !strings.ContainsFunc(text, actsOnTerminal) {
		return text
	}
	var safe strings.Builder
	for _, r := range text {
		if actsOnTerminal(r) {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

func actsOnTerminal(r rune) bool {
	return r != '\n' && r != '\t' && (unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.Is(unicode.Bidi_Control, r))
}

// Number spells n with thousands separators.
func Number(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Count spells "1 job" or "1,200 jobs".
func Count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}

// Duration spells d in at most two units: "250 ms", "42 s", "3 min 5 s", "2 h 10 min", "3 d 4 h".
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	two := func(big time.Duration, bigName string, small time.Duration, smallName string) string {
		if d%big < small {
			return fmt.Sprintf("%d %s", d/big, bigName)
		}
		return fmt.Sprintf("%d %s %d %s", d/big, bigName, d%big/small, smallName)
	}
	switch {
	case d < time.Second:
		return fmt.Sprintf("%d ms", max(d, 0).Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		return two(time.Minute, "min", time.Second, "s")
	case d < day:
		return two(time.Hour, "h", time.Minute, "min")
	default:
		return two(day, "d", time.Hour, "h")
	}
}

// If returns text if a condition holds, and otherwise "".
func If(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// ListFirst is List of at most n items: "a, b and 3 more".
func ListFirst(n int, items []string) string {
	if len(items) > n {
		items = append(items[:n:n], Number(int64(len(items)-n))+" more")
	}
	return List(items)
}

// List spells "a", "a and b" or "a, b and c".
func List(items []string) string {
	if len(items) < 2 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:len(items)-1], ", ") + " and " + items[len(items)-1]
}
