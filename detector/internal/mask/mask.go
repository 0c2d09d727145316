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

	"github.com/blindspot-pg/blindspot/internal/sqltoken"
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
	shown := m.tokens(sqltoken.Split(text))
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
func (m *masker) tokens(tokens []sqltoken.Token) string {
	var shown strings.Builder
	var at position
	for i := 0; i < len(tokens); i++ {
		t := tokens[i]
		switch setting := at.settingSetTo(t); {
		case setting != "":
			values := tokens[i : i+setValueLength(tokens[i:])]
			shown.WriteString(m.setValues(setting, values))
			i += len(values) - 1
		case t.Kind == sqltoken.Comment && m.mayBeSecret(t.Value):
			shown.WriteString("/* " + m.hide(t.Text) + " */")
		case at.startsBody(t):
			shown.WriteString(m.body(t, at.language()))
		case t.Unclosed:
			shown.WriteString("'" + m.hide(t.Text) + "'")
		case t.Kind == sqltoken.Literal:
			shown.WriteString(m.literal(t, &at, castAfter(tokens[i+1:])))
		default:
			shown.WriteString(t.Text)
		}
		at.advance(t)
	}
	return shown.String()
}

func (m *masker) setValues(setting string, values []sqltoken.Token) string {
	if setting == "search_path" {
		return sqltoken.Join(values)
	}
	return "'" + m.hide(sqltoken.Join(values)) + "'"
}

// setValueLength counts the tokens of a SET clause's list of values.
func setValueLength(tokens []sqltoken.Token) int {
	last := 0
	for i, t := range tokens {
		switch {
		case t.IsBlank():
		case t.Is(";"), i > last+1 && !t.Is(",") && !tokens[last].Is(","):
			return last + 1
		default:
			last = i
		}
	}
	return last + 1
}

// body masks a function's body. One that cannot be read as SQL is masked whole.
func (m *masker) body(t sqltoken.Token, language string) string {
	tag := t.DollarTag()
	tokens := sqltoken.Split(t.Value)
	if language != "sql" && language != "plpgsql" {
		return tag + m.hide(t.Value) + tag
	}
	if t.Unclosed {
		return tag + m.tokens(tokens)
	}
	if slices.ContainsFunc(tokens, func(t sqltoken.Token) bool { return t.Unclosed }) {
		return tag + m.hide(t.Value) + tag
	}
	return tag + m.tokens(tokens) + tag
}

var leadingCast = regexp.MustCompile(`^::(?:[\w.]|"[^"]*"| varying| precision| with(?:out)? time zone|\(\d+\))+(?:\[\])?`)

// castAfter returns the cast, such as ::text[], that the tokens start with.
func castAfter(tokens []sqltoken.Token) string {
	const longestCast = 12
	return leadingCast.FindString(sqltoken.Join(tokens[:min(len(tokens), longestCast)]))
}

func (m *masker) literal(t sqltoken.Token, at *position, cast string) string {
	if !m.mayBeSecret(t.Value) || at.takesName() || cast == "::regclass" || cast == "::regrole" {
		return t.Text
	}
	var element *regexp.Regexp
	switch {
	case arrayLiteral.MatchString(t.Value) && (strings.HasSuffix(cast, "[]") || at.takesArray()):
		element = arrayElement
	case isJSON(t.Value):
		element = jsonElement
	default:
		return "'" + m.hide(t.Text) + "'"
	}
	masked := m.elements(t.Value, element)
	if masked == t.Value {
		return t.Text
	}
	return "'" + strings.ReplaceAll(masked, "'", "''") + "'"
}
