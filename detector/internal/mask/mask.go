// Package mask takes possible secrets out of the SQL of policies, views and
// functions, so that the rest can be published and stored.
//
// It masks the values of SET clauses other than search_path, and string literals
// and comments of MinLength or more characters. JSON keys and the names of
// settings, roles, relations and enum labels stay. In an array or JSON literal,
// each element counts by itself.
package mask

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// MinLength is the length in characters from which a literal may be a secret.
	MinLength = 12
	// Placeholder stands where a value was.
	Placeholder = "[masked]"
)

// Names are literals that are known to name a setting, role, relation or enum label.
type Names map[string]bool

// Text is SQL with its possible secrets taken out.
type Text struct {
	// Shown is safe to publish. It must not be run unless Hidden is empty.
	Shown string
	// Hidden holds what was taken out, in order.
	Hidden []string
}

// SQL masks an expression, a statement, or a function as pg_get_functiondef prints it.
// The text may be cut short.
func SQL(text string, names Names) Text {
	m := masker{names: names}
	shown := m.tokens(lex(text))
	return Text{Shown: shown, Hidden: m.hidden}
}

// gatewayRoles are Supabase's roles. Policies name them even on servers that lack them.
var gatewayRoles = Names{"service_role": true, "authenticated": true, "authenticator": true}

type masker struct {
	names  Names
	hidden []string
}

func (m *masker) hide(value string) string {
	m.hidden = append(m.hidden, value)
	return Placeholder
}

func (m *masker) mayBeSecret(value string) bool {
	return utf8.RuneCountInString(value) >= MinLength && !m.names[value] && !gatewayRoles[value]
}

// tokens returns the masked text of some tokens.
func (m *masker) tokens(tokens []token) string {
	var shown strings.Builder
	var at position
	for i := 0; i < len(tokens); i++ {
		t := tokens[i]
		switch setting := at.settingSetTo(t); {
		case setting != "":
			values := tokens[i : i+setValueLength(tokens[i:])]
			shown.WriteString(m.setValues(setting, values))
			i += len(values) - 1
		case t.kind == comment && m.mayBeSecret(t.value):
			shown.WriteString("/* " + m.hide(t.text) + " */")
		case at.startsBody(t):
			shown.WriteString(m.body(t, at.language()))
		case t.unclosed:
			shown.WriteString("'" + m.hide(t.text) + "'")
		case t.kind == literal:
			shown.WriteString(m.literal(t, &at, castAfter(tokens[i+1:])))
		default:
			shown.WriteString(t.text)
		}
		at.advance(t)
	}
	return shown.String()
}

func join(tokens []token) string {
	var text strings.Builder
	for _, t := range tokens {
		text.WriteString(t.text)
	}
	return text.String()
}

func (m *masker) setValues(setting string, values []token) string {
	if setting == "search_path" {
		return join(values)
	}
	return "'" + m.hide(join(values)) + "'"
}

// setValueLength counts the tokens of a SET clause's list of values.
func setValueLength(tokens []token) int {
	last := 0
	for i, t := range tokens {
		switch {
		case t.kind == space || t.kind == comment:
		case t.is(";"), i > last+1 && !t.is(",") && !tokens[last].is(","):
			return last + 1
		default:
			last = i
		}
	}
	return last + 1
}

// body masks a function's body. One that cannot be read as SQL is masked whole.
func (m *masker) body(t token, language string) string {
	tag := leadingTag.FindString(t.text)
	tokens := lex(t.value)
	if language != "sql" && language != "plpgsql" {
		return tag + m.hide(t.value) + tag
	}
	if t.unclosed {
		return tag + m.tokens(tokens)
	}
	if slices.ContainsFunc(tokens, func(t token) bool { return t.unclosed }) {
		return tag + m.hide(t.value) + tag
	}
	return tag + m.tokens(tokens) + tag
}

var leadingCast = regexp.MustCompile(`^::(?:[\w.]|"[^"]*"| varying| precision| with(?:out)? time zone|\(\d+\))+(?:\[\])?`)

// castAfter returns the cast, such as ::text[], that the tokens start with.
func castAfter(tokens []token) string {
	const longestCast = 12
	return leadingCast.FindString(join(tokens[:min(len(tokens), longestCast)]))
}

func (m *masker) literal(t token, at *position, cast string) string {
	if !m.mayBeSecret(t.value) || at.takesName() || cast == "::regclass" || cast == "::regrole" {
		return t.text
	}
	var element *regexp.Regexp
	switch {
	case arrayLiteral.MatchString(t.value) && (strings.HasSuffix(cast, "[]") || at.takesArray()):
		element = arrayElement
	case isJSON(t.value):
		element = jsonElement
	default:
		return "'" + m.hide(t.text) + "'"
	}
	masked := m.elements(t.value, element)
	if masked == t.value {
		return t.text
	}
	return "'" + strings.ReplaceAll(masked, "'", "''") + "'"
}
