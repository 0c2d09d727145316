package discover

import (
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// plain removes what a condition on one table does not need: the table's name before a
// column, and the casts, parentheses and arrays that the server adds when it prints one.
func (r reader) plain(s detector.Tokens) (out detector.Tokens) {
	for i := 0; i < len(s); i++ {
		t := s[i]
		t.Inner = r.plain(t.Inner)
		last := out.At(len(out) - 1)
		switch {
		case t.IsName() && s.At(i+1).Is(".") && (t.Text == r.alias || t.Text == "pg_catalog" || t.Text == r.Schema && s.At(i+2).Text == r.alias):
			i++
		case t.Is("::") && !s.At(i+1).Is("interval", "date"):
			for i++; s.At(i+1).Is(".", "varying", "precision", "with", "without", "time", "zone") || s.At(i).Is(".") || s.At(i+1).Opens("[") || s.At(i+1).Opens("("); {
				i++
			}
		case t.Is("cast") && s.At(i+1).Opens("("):
			i++
			out = append(out, r.plain(until(s[i].Inner, "as"))...)
		case t.Opens("(") && last.Is("any", "all") && t.Inner.Unwrap().At(0).Is("array") && len(out) > 1:
			list := detector.ParseSQL(map[string]string{"any": "in ()", "all": "not in ()"}[last.Text])
			list[len(list)-1].Inner = t.Inner.Unwrap().At(1).Inner
			out = append(out[:len(out)-2], list...)
		case t.Opens("(") && len(t.Inner) == 1 && (!last.IsName() || last.Is("and", "or", "not")):
			out = append(out, t.Inner[0])
		default:
			out = append(out, t)
		}
	}
	return out
}

// expand replaces variables with their values.
func (r reader) expand(s detector.Tokens, depth int) (out detector.Tokens) {
	for _, t := range s {
		value, known := r.variables[t.Text]
		if !known || !t.IsName() || depth == 0 || r.column(t.Text) != nil {
			t.Inner = r.expand(t.Inner, depth)
			out = append(out, t)
			continue
		}
		if value = r.expand(r.plain(value), depth-1); len(s) > 1 && len(value) > 2 {
			group := detector.ParseSQL("()")
			group[0].Inner, value = value, group
		}
		out = append(out, value...)
	}
	return out
}

// columnAt returns the table's column that a token names, or nil.
func (r reader) columnAt(s detector.Tokens, i int) *column {
	if next := s.At(i + 1); !s[i].IsName() || s.At(i-1).Is(".", "::") || next.Is(".", "=>") || next.Opens("(") || next.Kind == sqltoken.Literal {
		return nil
	}
	return r.column(s[i].Text)
}

func (r reader) columnsIn(s detector.Tokens) (columns []*column) {
	s.Any(func(s detector.Tokens, i int) bool {
		if c := r.columnAt(s, i); c != nil {
			columns = append(columns, c)
		}
		return false
	})
	return columns
}

var (
	keywords = []string{
		"and", "or", "not", "is", "null", "true", "false", "in", "between", "distinct", "from", "at", "time", "zone", "interval", "date", "epoch",
		"current_timestamp", "localtimestamp", "current_date", "secs", "mins", "hours", "days",
		"=", "<>", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", ",", "=>", "::",
	}
	pureFunctions = []string{"now", "coalesce", "least", "greatest", "extract", "floor", "power", "make_interval", "timezone"}
	smallNumber   = regexp.MustCompile(`^\d{1,5}(\.\d{1,3})?$`)
	duration      = regexp.MustCompile(`^(\d{1,5} ?(?i:ms|s|m|h|d|(millisecond|second|sec|minute|min|hour|day|week|month)s?)|\d\d:\d\d:\d\d)$`)
	secretName    = regexp.MustCompile(`secret|token|key|pass|auth|signature|hash|code|pin\b`)
)

// spell writes an expression anew, from the table's own columns, a few keywords and functions
// that change nothing, and constants that are plainly no secret. It fails on anything else.
func (r reader) spell(s detector.Tokens) (sql string, ok bool) {
	constants := !r.statement && !slices.ContainsFunc(r.columnsIn(s), func(c *column) bool { return secretName.MatchString(snake(c.Raw)) })
	return r.spellWith(s, constants)
}

func (r reader) spellWith(s detector.Tokens, constants bool) (string, bool) {
	var sql strings.Builder
	for i, t := range s {
		text, value := t.Text, strings.TrimSuffix(strings.TrimPrefix(t.Text, "'"), "'")
		switch c := r.columnAt(s, i); {
		case c != nil:
			text = c.Name
		case t.Opens("("):
			inner, ok := r.spellWith(t.Inner, constants)
			if !ok {
				return "", false
			}
			text = "(" + inner + ")"
		case t.Is("clock_timestamp", "statement_timestamp", "transaction_timestamp"):
			text = "now" // which an index can use
		case t.Is(keywords...), t.Is(pureFunctions...) && s.At(i+1).Opens("("):
		case constants && t.Kind == sqltoken.Number && smallNumber.MatchString(text):
		case constants && t.Kind == sqltoken.Literal && text[0] == '\'' && (plainValue.MatchString(value) || duration.MatchString(value)):
		default:
			return "", false
		}
		last := s.At(i - 1)
		if call := t.Opens("(") && last.IsName() && !last.Is(keywords...); i > 0 && !call && !t.Is(",", "::") && !last.Is("::") {
			sql.WriteByte(' ')
		}
		sql.WriteString(text)
	}
	return sql.String(), true
}
