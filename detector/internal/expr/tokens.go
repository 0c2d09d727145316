// Package expr reads the SQL of policies, views and functions just far enough to
// prove that one condition follows from another. What it does not understand, it
// compares token by token, so a failure to parse costs a proof and never gives a wrong one.
package expr

import (
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// Token is a token, or a group of them.
type Token struct {
	Kind sqltoken.Kind
	// Text is a name as the catalog has it, a group's opening, and otherwise SQL.
	Text string
	// SQL is the token as written, and Unmasked the same with its secrets, where those are known.
	SQL, Unmasked string
	Inner         Seq
}

// Seq is a run of tokens.
type Seq []Token

// Group is the kind of what is in parentheses or brackets, or between CASE and END.
const Group sqltoken.Kind = -1

var plainName = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)

// Words returns the tokens of some SQL without its spaces and comments, and makes no groups.
func Words(sql string) Seq {
	var words Seq
	for _, t := range sqltoken.Code(sql) {
		word := Token{Kind: t.Kind, Text: t.Text, SQL: t.Text}
		if t.IsName() {
			word.Text = t.Value
		}
		words = append(words, word)
	}
	return words
}

// Parse groups the tokens of masked SQL, and evens out what has no meaning. unmasked may be empty.
func Parse(masked, unmasked string) Seq {
	tokens := Words(masked)
	whole := tokens
	if unmasked != masked {
		whole = Words(unmasked)
	}
	if len(whole) == len(tokens) {
		for i := range tokens {
			tokens[i].Unmasked = whole[i].SQL
		}
	}
	seq, _ := group(tokens, "")
	return seq
}

var closing = map[string]string{"(": ")", "[": "]", "case": "end"}

func group(tokens Seq, until string) (seq, rest Seq) {
	for len(tokens) > 0 {
		t := tokens[0]
		tokens = tokens[1:]
		switch {
		case t.Is(until):
			return seq, tokens
		case t.Is("as") && len(tokens) > 0 && tokens[0].Text == "?column?":
			tokens = tokens[1:] // only some versions print it
			continue
		case t.Is("(", "[", "case"):
			t.Kind = Group
			t.Inner, tokens = group(tokens, closing[t.Text])
		}
		seq = append(seq, t)
	}
	return seq, nil
}

// Is reports whether the token is one of the given keywords or symbols.
func (t Token) Is(texts ...string) bool {
	return (t.Kind == sqltoken.Word || t.Kind == sqltoken.Symbol) && slices.Contains(texts, t.Text)
}

// IsName reports whether the token can be a name.
func (t Token) IsName() bool { return t.Kind == sqltoken.Word || t.Kind == sqltoken.Quoted }

// Opens reports whether the token is a group with the given opening.
func (t Token) Opens(text string) bool { return t.Kind == Group && t.Text == text }

// Value returns the content of a literal.
func (t Token) Value() string { return unquote(t.Text) }

// unquote leaves a literal with a prefix, such as E'\n', as it is, so that it equals only itself.
func unquote(text string) string {
	if !strings.HasPrefix(text, "'") && !strings.HasPrefix(text, "$") {
		return text
	}
	return sqltoken.Split(text)[0].Value
}

// At returns the token at an index, or one that matches nothing.
func (s Seq) At(i int) Token {
	if i < 0 || i >= len(s) {
		return Token{Kind: sqltoken.Space}
	}
	return s[i]
}

// Index returns where the first of some keywords or symbols is, outside any group, or -1.
func (s Seq) Index(texts ...string) int {
	return slices.IndexFunc(s, func(t Token) bool { return t.Is(texts...) })
}

// Split cuts the run at a keyword or symbol outside any group.
func (s Seq) Split(at string) []Seq {
	var parts []Seq
	for i := s.Index(at); i >= 0; i = s.Index(at) {
		parts, s = append(parts, s[:i]), s[i+1:]
	}
	return append(parts, s)
}

// Any reports whether a test holds at some index of the run, or of a run in one of its groups.
func (s Seq) Any(test func(s Seq, i int) bool) bool {
	for i, t := range s {
		if test(s, i) || t.Inner.Any(test) {
			return true
		}
	}
	return false
}

// Has reports whether one of the keywords or symbols is anywhere in the run.
func (s Seq) Has(texts ...string) bool {
	return s.Any(func(s Seq, i int) bool { return s[i].Is(texts...) })
}

// Names reports whether a name is anywhere in the run.
func (s Seq) Names(name string) bool {
	return s.Any(func(s Seq, i int) bool { return s[i].IsName() && s[i].Text == name })
}

// Unwrap removes the parentheses around a run, and a SELECT that has no FROM.
func (s Seq) Unwrap() Seq {
	for len(s) == 1 && s[0].Opens("(") {
		inner := s[0].Inner
		switch {
		case !inner.At(0).Is("select", "with", "values"):
			s = inner
		case inner[0].Is("select") && inner.Index("from", "where", "union", "except", "intersect", "limit", "offset", "having", ",") < 0:
			s = inner[1:].withoutAlias()
		default:
			return s
		}
	}
	return s
}

func (s Seq) withoutAlias() Seq {
	if s.At(len(s) - 2).Is("as") {
		return s[:len(s)-2]
	}
	return s
}

// valueWords are the keywords that stand for a value, and so differ from a column of the same name.
var valueWords = []string{"true", "false", "null", "user", "current_user", "current_role", "session_user"}

// Key is the same for two runs that differ only in spacing, case, quoting, or a SELECT around one value.
func (s Seq) Key() string {
	var key strings.Builder
	s.writeKey(&key)
	return key.String()
}

func (s Seq) writeKey(key *strings.Builder) {
	for i, t := range s {
		switch {
		case t.Opens("(") && t.Inner.At(0).Is("select") && !s.At(i-1).Is("exists", "in", "any", "all", "array") && isCall(s[i:i+1].Unwrap()):
			s[i : i+1].Unwrap().writeKey(key)
			continue
		case t.Kind == Group:
			key.WriteString(t.Text + " ")
			t.Inner.writeKey(key)
			key.WriteString(closing[t.Text])
		case t.Kind == sqltoken.Quoted && (!plainName.MatchString(t.Text) || slices.Contains(valueWords, t.Text)):
			key.WriteString(t.SQL)
		default:
			key.WriteString(t.Text)
		}
		key.WriteByte(' ')
	}
}

// isCall reports whether a run is one call of a function.
func isCall(s Seq) bool {
	return (len(s) == 2 || len(s) == 4 && s[1].Is(".")) && s[0].IsName() && !s[0].Is("not") && s[len(s)-1].Opens("(")
}

// Runnable returns the run as SQL, or false if a part of it is known only in masked form.
func (s Seq) Runnable() (string, bool) {
	var sql strings.Builder
	for _, t := range s {
		if t.Unmasked == "" {
			return "", false
		}
		sql.WriteString(" " + t.Unmasked)
		if t.Kind == Group {
			inner, ok := t.Inner.Runnable()
			if !ok {
				return "", false
			}
			sql.WriteString(inner + " " + closing[t.Text])
		}
	}
	return sql.String(), true
}

// Settings returns the names of the settings that the run reads. A name that is computed gives "*".
func (s Seq) Settings() []string {
	var names []string
	s.Any(func(s Seq, i int) bool {
		if s[i].Is("current_setting") && s.At(i+1).Opens("(") {
			name := "*"
			if argument := uncast(s[i+1].Inner.Split(",")[0]); len(argument) == 1 && argument[0].Kind == sqltoken.Literal {
				name = strings.ToLower(argument[0].Value())
			}
			names = append(names, name)
		}
		return false
	})
	return names
}
