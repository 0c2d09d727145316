package probe

import (
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// tokens is SQL text without its comments and white space. It is no parser: its
// users recognize a few simple shapes and treat everything else as unknown.
type tokens []string

func tokenize(sql string) tokens {
	var all tokens
	for _, t := range sqltoken.Code(sql) {
		if t.DollarTag() != "" {
			t.Text = pg.Literal(t.Value) // so that every literal ends in a quote
		}
		all = append(all, t.Text)
	}
	return all
}

func (t tokens) String() string { return strings.Join(t, " ") }

// tidy is String without the spaces that people do not write.
func (t tokens) tidy() string {
	var text strings.Builder
	for i, token := range t {
		before := t.at(i - 1)
		isCall := token == "(" && identifier(before) != "" && before != strings.ToUpper(before)
		if i > 0 && !isCall && !isOneOf(token, ")", ",", "::", ".", "[", "]") && !isOneOf(before, "(", "::", ".", "[") {
			text.WriteByte(' ')
		}
		text.WriteString(token)
	}
	return text.String()
}

// at returns a token, or "" if there is none in that place.
func (t tokens) at(i int) string {
	if i < 0 || i >= len(t) {
		return ""
	}
	return t[i]
}

func (t tokens) last() string { return t.at(len(t) - 1) }

func isOneOf(token string, words ...string) bool {
	return slices.Contains(words, strings.ToLower(token))
}

// identifier returns the name that a token spells, or "" if it is not a name or a keyword.
func identifier(token string) string {
	if t := sqltoken.Split(token); len(t) == 1 && t[0].IsName() {
		return t[0].Value
	}
	return ""
}

func parenthesize(t tokens) tokens { return slices.Concat(tokens{"("}, t, tokens{")"}) }

// group returns what is inside the parentheses that t starts with.
func (t tokens) group() (tokens, bool) {
	if t.at(0) != "(" {
		return nil, false
	}
	depth := 0
	for i, token := range t {
		depth += nesting(token)
		if depth == 0 {
			return t[1:i], true
		}
	}
	return nil, false
}

func nesting(token string) int {
	switch token {
	case "(", "[":
		return 1
	case ")", "]":
		return -1
	default:
		return 0
	}
}

// split cuts t at each separator that is outside all parentheses.
func (t tokens) split(separator string) []tokens {
	if len(t) == 0 {
		return nil
	}
	var parts []tokens
	depth, start := 0, 0
	for i, token := range t {
		depth += nesting(token)
		if depth == 0 && strings.EqualFold(token, separator) {
			parts, start = append(parts, t[start:i]), i+1
		}
	}
	return append(parts, t[start:])
}

// selectedExpression returns the expression of a SELECT that has one and no other clause.
func (t tokens) selectedExpression() (tokens, bool) {
	if !isOneOf(t.at(0), "select") || isOneOf(t.at(1), "", "distinct", "all") {
		return nil, false
	}
	expression := t[1:]
	if isOneOf(expression.at(len(expression)-2), "as") {
		expression = expression[:len(expression)-2]
	}
	depth := 0
	for i, token := range expression {
		depth += nesting(token)
		clause := expression.startsFrom(i) || isOneOf(token, ",", ";", "into", "where", "group", "having", "window",
			"order", "limit", "offset", "fetch", "union", "intersect", "except")
		if depth == 0 && clause {
			return nil, false
		}
	}
	return expression, true
}

// startsFrom reports whether a token is FROM, other than in IS DISTINCT FROM.
func (t tokens) startsFrom(i int) bool {
	return isOneOf(t.at(i), "from") && !isOneOf(t.at(i-1), "distinct")
}

// call is a name followed by parentheses. The name may also be a keyword such as IN.
type call struct {
	schema, name string // raw; schema may be empty
	arguments    tokens
	length       int // in tokens
}

// call returns the call that t starts with.
func (t tokens) call() (call, bool) {
	c := call{name: identifier(t.at(0))}
	open := 1
	if t.at(1) == "." {
		c.schema, c.name, open = c.name, identifier(t.at(2)), 3
	}
	if c.name == "" {
		return c, false
	}
	var ok bool
	c.arguments, ok = t[open:].group()
	c.length = open + len(c.arguments) + 2
	return c, ok
}

// calls returns all the calls in t, including those among the arguments of others.
func (t tokens) calls() []call {
	var calls []call
	for i := range t {
		if c, ok := t[i:].call(); ok && t.at(i-1) != "." {
			calls = append(calls, c)
		}
	}
	return calls
}

// isBuiltIn reports whether the call is to one of the given keywords or built-in functions.
func (c call) isBuiltIn(names ...string) bool {
	return (c.schema == "" || c.schema == "pg_catalog") && slices.Contains(names, c.name)
}

func (c call) isCurrentSetting() bool { return c.isBuiltIn("current_setting") }

// keywords can stand before a parenthesis without being a function.
var keywords = []string{
	"and", "or", "not", "in", "any", "all", "some", "between", "case", "when", "then", "else", "coalesce", "nullif",
	"greatest", "least", "row", "from", "like", "ilike",
}

// mayReadTables reports whether a condition has a subquery, or calls a function that could have one.
func mayReadTables(condition string) bool {
	sql := tokenize(condition)
	return slices.ContainsFunc(sql, func(token string) bool { return isOneOf(token, "select", "table") }) ||
		slices.ContainsFunc(sql.calls(), func(c call) bool {
			return !c.isBuiltIn(keywords...) && !c.isBuiltIn("now", "clock_timestamp", "statement_timestamp", "current_setting", "cast", "extract")
		})
}

// mayRaise reports whether a policy could raise an error on some row. One that only
// compares columns with constants and optional settings cannot.
func mayRaise(using string) bool {
	sql := tokenize(using)
	for i, token := range sql {
		constant := strings.HasSuffix(sql.at(i-1), "'") || isOneOf(sql.at(i-1), "null")
		casts := token == "::" && !constant && (!isOneOf(sql.at(i+1), "text") || sql.at(i+2) == "[")
		computes := strings.ContainsAny(token[:1], "-+*/~@#%^&|?!") && !isOneOf(token, "->", "->>")
		if casts || computes || isOneOf(token, "select") {
			return true
		}
	}
	return slices.ContainsFunc(sql.calls(), func(c call) bool {
		optionalSetting := c.isCurrentSetting() && isOneOf(c.arguments.last(), "true")
		return !optionalSetting && !c.isBuiltIn(keywords...)
	})
}

// bare returns t without the parentheses around the whole of it.
func (t tokens) bare() tokens {
	if inner, ok := t.group(); ok && len(inner)+2 == len(t) {
		return inner.bare()
	}
	return t
}
