package mask

import (
	"encoding/json"
	"regexp"
	"strings"
)

const doubleQuoted = `"(?:[^"\\]|\\.)*"`

var (
	arrayLiteral = regexp.MustCompile(`(?s)^\{(?:[^"\\]|` + doubleQuoted + `)*\}$`)
	arrayElement = regexp.MustCompile(`(?s)` + doubleQuoted + `|[^{},"\s][^{},"]*`)
	// A key is matched with its colon.
	jsonElement = regexp.MustCompile(doubleQuoted + `(?:\s*:)?|\d[\d.]*`)
)

func isJSON(value string) bool {
	return strings.ContainsAny(value[:1], "{[") && json.Valid([]byte(value))
}

// elements masks the long elements of an array or JSON literal.
func (m *masker) elements(value string, element *regexp.Regexp) string {
	return element.ReplaceAllStringFunc(value, func(text string) string {
		isKey := element == jsonElement && strings.HasSuffix(text, ":")
		if isKey || !m.mayBeSecret(strings.TrimSuffix(strings.TrimPrefix(text, `"`), `"`)) {
			return text
		}
		return `"` + m.hide(text) + `"`
	})
}
