package mask

import (
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// position is what the tokens so far say about the meaning of the next one.
type position struct {
	statement []sqltoken.Token // since the last semicolon, without spaces and comments
	brackets  []bracket
}

// bracket is an open parenthesis or square bracket.
type bracket struct {
	function string // the name before it
	argument int    // the commas in it so far
	// holdsKeys is true when its literals are JSON keys, as in data #> ARRAY['a', 'b'] and data['a'].
	holdsKeys bool
}

func (p *position) advance(t sqltoken.Token) {
	switch {
	case t.IsBlank():
		return
	case t.Is(";"):
		*p = position{}
		return
	case t.Is("(", "["):
		p.brackets = append(p.brackets, p.opened(t))
	case t.Is(")", "]") && len(p.brackets) > 0:
		p.brackets = p.brackets[:len(p.brackets)-1]
	case t.Is(",") && len(p.brackets) > 0:
		p.brackets[len(p.brackets)-1].argument++
	}
	p.statement = append(p.statement, t)
}

func (p *position) opened(t sqltoken.Token) bracket {
	before := p.back(1)
	b := bracket{}
	if before.Kind == sqltoken.Word {
		b.function = before.Value
	}
	switch {
	case t.Is("[") && before.Is("array"):
		b.holdsKeys = p.back(2).Is(keyOperators...) || p.inner().takesKey()
	case t.Is("["):
		b.holdsKeys = !before.Is("[", ",") // which would make it a row of a nested array
	}
	return b
}

// back returns the nth token before the next one, or the zero token.
func (p *position) back(n int) sqltoken.Token {
	if n > len(p.statement) {
		return sqltoken.Token{}
	}
	return p.statement[len(p.statement)-n]
}

func (p *position) inner() bracket {
	if len(p.brackets) == 0 {
		return bracket{}
	}
	return p.brackets[len(p.brackets)-1]
}

// keyOperators take a JSON key, or an array of keys, on their right.
var keyOperators = []string{"->", "->>", "#>", "#>>", "#-", "?", "?|", "?&"}

func (b bracket) takesKey() bool {
	switch b.function {
	case "json_extract_path", "json_extract_path_text", "jsonb_extract_path", "jsonb_extract_path_text":
		return b.argument > 0
	case "json_build_object", "jsonb_build_object":
		return b.argument%2 == 0
	}
	return b.holdsKeys
}

// takesName reports whether a literal here is a JSON key or the name of a setting.
func (p *position) takesName() bool {
	if p.back(1).Is(keyOperators...) {
		return true
	}
	inner := p.inner()
	setting := inner.argument == 0 && (inner.function == "current_setting" || inner.function == "set_config")
	return p.back(1).Is("(", "[", ",") && (setting || inner.takesKey())
}

// takesArray reports whether a literal here is an array even without a cast.
func (p *position) takesArray() bool {
	return p.back(1).Is("(") && p.back(2).Is("any", "all")
}

// settingSetTo returns the name in `SET name TO t` or `SET name = t`,
// or "" if t does not start the values of a SET clause.
func (p *position) settingSetTo(t sqltoken.Token) string {
	if t.IsBlank() || t.Is(";") || !p.back(1).Is("to", "=") {
		return ""
	}
	n := 2
	for p.back(n + 1).Is(".") {
		n += 2
	}
	name := sqltoken.Join(p.statement[max(0, len(p.statement)-n) : len(p.statement)-1])
	if p.back(n+1).Is("local", "session") {
		n++
	}
	if !p.back(n+1).Is("set") || p.inUpdate() {
		return ""
	}
	return strings.ToLower(strings.Trim(name, `"`))
}

// inUpdate reports whether a SET here belongs to an UPDATE.
func (p *position) inUpdate() bool {
	for i, t := range p.statement {
		if t.Is("update") && (i == 0 || !p.statement[i-1].Is("for", "key", ".")) {
			return true
		}
	}
	return false
}

// startsBody reports whether t is the body in CREATE FUNCTION ... AS $function$ ... $function$.
func (p *position) startsBody(t sqltoken.Token) bool {
	return t.DollarTag() != "" && p.back(1).Is("as") && p.language() != ""
}

// language returns the language that a CREATE FUNCTION has named so far.
func (p *position) language() string {
	for i, t := range slices.Backward(p.statement) {
		if i > 0 && p.statement[i-1].Is("language") && !t.Is("to", "=") {
			return strings.ToLower(t.Text)
		}
	}
	return ""
}
