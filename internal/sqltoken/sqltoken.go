// Package sqltoken splits SQL and PL/pgSQL into tokens, as PostgreSQL does with
// standard_conforming_strings on. It accepts any text, including text that is cut short.
package sqltoken

import (
	"regexp"
	"slices"
	"strings"
)

// Kind is the kind of a token.
type Kind int

// The kinds.
const (
	Symbol Kind = iota // an operator or punctuation
	Space
	Comment
	Word   // a keyword or an unquoted name
	Quoted // a name in double quotes
	Literal
	Number
	Parameter // such as $1
)

// Token is one lexical element.
type Token struct {
	Kind Kind
	// Text is the token as written.
	Text string
	// Value is a name as the catalog has it, the content of a literal or comment, and otherwise Text.
	// Of an escape such as \n it keeps what follows the backslash, so it is never shorter than the real value.
	Value string
	// Unclosed is true when the text ends before the token does.
	Unclosed bool
}

// Is reports whether the token is one of the given lower-case keywords or symbols.
func (t Token) Is(texts ...string) bool {
	return (t.Kind == Word || t.Kind == Symbol) && slices.Contains(texts, t.Value)
}

// IsName reports whether the token can be a name.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == Quoted }

// IsBlank reports whether the token is white space or a comment.
func (t Token) IsBlank() bool { return t.Kind == Space || t.Kind == Comment }

// DollarTag returns the $tag$ that opens a dollar-quoted literal, and "" for any other token.
func (t Token) DollarTag() string { return leadingTag.FindString(t.Text) }

// Split returns the tokens of some SQL. Their texts add up to it.
func Split(sql string) []Token {
	var tokens []Token
	for sql != "" {
		next := first(sql)
		tokens, sql = append(tokens, next), sql[len(next.Text):]
	}
	return tokens
}

// Code is Split without white space and comments.
func Code(sql string) []Token { return slices.DeleteFunc(Split(sql), Token.IsBlank) }

// Join returns the text of some tokens.
func Join(tokens []Token) string {
	var sql strings.Builder
	for _, t := range tokens {
		sql.WriteString(t.Text)
	}
	return sql.String()
}

// DollarTagPattern matches the delimiter of a dollar-quoted literal.
const DollarTagPattern = `\$(?:[A-Za-z_[:^ascii:]][\w[:^ascii:]]*)?\$`

const (
	spaces    = " \t\n\r\f\v"
	digits    = "0123456789"
	operators = "+-*/<>=~!@#%^&|`?"
)

var (
	leadingTag    = regexp.MustCompile(`^` + DollarTagPattern)
	leadingNumber = regexp.MustCompile(`^(?:\d+(?:\.\.|\.\d*)?|\.\d+)(?:[Ee][-+]?\d+)?`)
	// A literal continues in the next one if only a line break and comments separate them.
	continuation = regexp.MustCompile(`^[ \t\f\v]*(?:--[^\n\r]*)?[\n\r](?:[\s\v]|--[^\n\r]*[\n\r])*'`)
)

func first(sql string) Token {
	plain := func(kind Kind, length int) Token { return Token{Kind: kind, Text: sql[:length], Value: sql[:length]} }
	c, two := sql[0], sql[:min(2, len(sql))]
	switch {
	case span(sql[:1], spaces) > 0:
		return plain(Space, span(sql, spaces))
	case two == "--":
		if end := strings.IndexAny(sql, "\r\n"); end >= 0 {
			sql = sql[:end]
		}
		return Token{Kind: Comment, Text: sql, Value: strings.TrimSpace(sql[2:])}
	case two == "/*":
		return blockComment(sql)
	case c == '"':
		return quoted(Quoted, sql, 0)
	case literalPrefix(sql) >= 0:
		return quoted(Literal, sql, literalPrefix(sql))
	case isLetter(c):
		word := sql[:wordLength(sql)]
		return Token{Kind: Word, Text: word, Value: lowerASCII(word)}
	case two == "::" || two == ":=" || two == "..":
		return plain(Symbol, 2)
	case span(strings.TrimPrefix(two, "."), digits) > 0:
		return plain(Number, numberLength(sql))
	case c == '$' && span(two[1:], digits) > 0:
		return plain(Parameter, 1+span(sql[1:], digits))
	case c == '$' && leadingTag.MatchString(sql):
		tag := leadingTag.FindString(sql)
		value, rest, closed := strings.Cut(sql[len(tag):], tag)
		return Token{Kind: Literal, Text: sql[:len(sql)-len(rest)], Value: value, Unclosed: !closed}
	}
	return plain(Symbol, max(1, operatorLength(sql)))
}

// span counts the leading bytes of text that are in a set.
func span(text, set string) int { return len(text) - len(strings.TrimLeft(text, set)) }

// To PostgreSQL, every character outside ASCII is a letter, and has no case.
func isLetter(c byte) bool { return c == '_' || c >= 0x80 || 'a' <= c|0x20 && c|0x20 <= 'z' }

func lowerASCII(word string) string {
	lower := []byte(word)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] = c | 0x20
		}
	}
	return string(lower)
}

func wordLength(sql string) (n int) {
	for n < len(sql) && (isLetter(sql[n]) || sql[n] == '$' || '0' <= sql[n] && sql[n] <= '9') {
		n++
	}
	return n
}

func numberLength(sql string) int {
	number := leadingNumber.FindString(sql)
	if end := strings.Index(number, ".."); end >= 0 {
		return end // as in FOR i IN 1..10
	}
	if rest := sql[len(number):]; rest != "" && isLetter(rest[0]) && literalPrefix(rest) < 0 {
		return len(number) + wordLength(rest) // as in 0xFF and 1_000
	}
	return len(number)
}

// operatorLength follows the rule that makes two operators of a<-1, and one of a#-b.
func operatorLength(sql string) int {
	const longest = 63 // PostgreSQL's limit, which also keeps a long run from taking quadratic time
	operator := sql[:span(sql[:min(len(sql), longest)], operators)]
	for i := range len(operator) {
		if strings.HasPrefix(sql[i:], "--") || strings.HasPrefix(sql[i:], "/*") {
			operator = operator[:i]
			break
		}
	}
	if !strings.ContainsAny(operator, "~!@#%^&|`?") {
		operator = strings.TrimRight(operator, "+-")
	}
	return len(operator)
}

// literalPrefix returns the length of what stands before a literal's opening quote, or -1 if sql starts with no literal.
func literalPrefix(sql string) int {
	n := strings.IndexByte(sql[:min(3, len(sql))], '\'')
	if n == 1 && span(sql[:1], "EeBbXxNn") == 0 || n == 2 && sql[:2] != "U&" && sql[:2] != "u&" {
		return -1
	}
	return n
}

// quoted reads a name or a literal whose opening quote is at the given index.
func quoted(kind Kind, sql string, open int) Token {
	quote, escapes := sql[open], sql[0] == 'E' || sql[0] == 'e'
	var value strings.Builder
	for i := open + 1; i < len(sql); i++ {
		switch {
		case i+1 < len(sql) && (escapes && sql[i] == '\\' || sql[i] == quote && sql[i+1] == quote):
			i++
			value.WriteByte(sql[i])
		case sql[i] == quote:
			gap := continuation.FindString(sql[i+1:])
			if gap == "" || kind == Quoted {
				return Token{Kind: kind, Text: sql[:i+1], Value: value.String()}
			}
			if strings.Contains(gap, "--") {
				value.WriteString(gap) // so that a secret in the comment is masked with the literal
			}
			i += len(gap)
		default:
			value.WriteByte(sql[i])
		}
	}
	return Token{Kind: kind, Text: sql, Value: value.String(), Unclosed: true}
}

// blockComment reads a comment, which may have others nested in it.
func blockComment(sql string) Token {
	depth := 0
	for i := 0; i+1 < len(sql); i++ {
		switch sql[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			depth--
			if depth == 0 {
				return Token{Kind: Comment, Text: sql[:i+2], Value: strings.TrimSpace(sql[2:i])}
			}
			i++
		}
	}
	return Token{Kind: Comment, Text: sql, Value: sql[2:], Unclosed: true}
}
