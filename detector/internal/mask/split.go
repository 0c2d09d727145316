package mask

import "strings"

// Split cuts SQL into its tokens, which add up to it. A comment becomes a space.
func Split(text string) []string {
	const operator, number = "+-*/<>=~!@#%^&|`?", "0123456789"
	var parts []string
	var last token
	for _, t := range lex(text) {
		both := func(chars string) bool {
			return t.kind == symbol && last.kind == symbol && last.text != "" && strings.Contains(chars, t.text[:1]) && strings.Contains(chars, last.text[:1])
		}
		switch {
		case t.kind == comment:
			parts = append(parts, " ")
		case both(operator), both(number), t.kind == quotedName && last.kind == quotedName:
			parts[len(parts)-1] += t.text
		default:
			parts = append(parts, t.text)
		}
		last = t
	}
	return parts
}
