package mask

import (
	"regexp"
	"strings"
)

type kind int

const (
	symbol kind = iota // an operator, a digit or punctuation
	space
	comment
	word // a keyword or an unquoted name
	quotedName
	literal
)

// token is one lexical element of SQL or PL/pgSQL.
type token struct {
	kind kind
	text string
	// value is a literal's or comment's content without its delimiters.
	value string
	// unclosed is true when the text ends before the token does.
	unclosed bool
}

// is reports whether the token is one of the given lower-case keywords or symbols.
func (t token) is(texts ...string) bool {
	for _, text := range texts {
		if (t.kind == word || t.kind == symbol) && strings.EqualFold(t.text, text) {
			return true
		}
	}
	return false
}

// These follow PostgreSQL's lexer, to which every character outside ASCII is a letter.
var (
	leadingSpace  = regexp.MustCompile(`^[\s\v]+`)
	leadingWord   = regexp.MustCompile(`^[A-Za-z_[:^ascii:]][\w$[:^ascii:]]*`)
	leadingTag    = regexp.MustCompile(`^\$(?:[A-Za-z_[:^ascii:]][\w[:^ascii:]]*)?\$`)
	leadingQuote  = regexp.MustCompile(`^(?:[EeBbXxNn]|[Uu]&)?'`)
	leadingSymbol = regexp.MustCompile(`^(?:->>?|#>>?|#-|\?[|&]?|::)`)
	// A literal continues in the next one if only a line break and comments separate them.
	continuation = regexp.MustCompile(`^[ \t\f\v]*(?:--[^\n\r]*)?[\n\r](?:[\s\v]|--[^\n\r]*[\n\r])*'`)
)

// lex splits text into tokens whose texts add up to it.
func lex(text string) []token {
	var tokens []token
	for text != "" {
		next := firstToken(text)
		tokens, text = append(tokens, next), text[len(next.text):]
	}
	return tokens
}

func firstToken(text string) token {
	switch {
	case strings.HasPrefix(text, "--"):
		if end := strings.IndexAny(text, "\r\n"); end >= 0 {
			text = text[:end]
		}
		return token{kind: comment, text: text, value: strings.TrimSpace(text[2:])}
	case strings.HasPrefix(text, "/*"):
		return blockComment(text)
	case text[0] == '"':
		// A doubled quote reads as two names that touch, which is as good.
		return delimited(quotedName, text, `"`)
	}
	if opening := leadingQuote.FindString(text); opening != "" {
		return quoted(text, opening)
	}
	if tag := leadingTag.FindString(text); tag != "" {
		return delimited(literal, text, tag)
	}
	if found := leadingWord.FindString(text); found != "" {
		return token{kind: word, text: found}
	}
	if found := leadingSpace.FindString(text); found != "" {
		return token{kind: space, text: found}
	}
	return token{kind: symbol, text: text[:max(1, len(leadingSymbol.FindString(text)))]}
}

func delimited(k kind, text, delimiter string) token {
	value, rest, closed := strings.Cut(text[len(delimiter):], delimiter)
	return token{kind: k, text: text[:len(text)-len(rest)], value: value, unclosed: !closed}
}

// quoted reads a literal in single quotes. Of an escape such as \n, the value
// keeps what follows the backslash, so it is never shorter than the real one.
func quoted(text, opening string) token {
	escapes := strings.EqualFold(opening, "e'")
	var value strings.Builder
	for i := len(opening); i < len(text); i++ {
		switch {
		case escapes && text[i] == '\\' && i+1 < len(text), strings.HasPrefix(text[i:], "''"):
			i++
			value.WriteByte(text[i])
		case text[i] == '\'':
			gap := continuation.FindString(text[i+1:])
			if gap == "" {
				return token{kind: literal, text: text[:i+1], value: value.String()}
			}
			if strings.Contains(gap, "--") {
				value.WriteString(gap) // so that a key in the comment is masked with the literal
			}
			i += len(gap)
		default:
			value.WriteByte(text[i])
		}
	}
	return token{kind: literal, text: text, value: value.String(), unclosed: true}
}

// blockComment reads a comment, which may have others nested in it.
func blockComment(text string) token {
	depth := 0
	for i := 0; i+1 < len(text); i++ {
		switch text[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			depth--
			if depth == 0 {
				return token{kind: comment, text: text[:i+2], value: strings.TrimSpace(text[2:i])}
			}
			i++
		}
	}
	return token{kind: comment, text: text, value: text[2:], unclosed: true}
}
