package mask

import (
	"slices"
	"strings"
)

// position is what the tokens so far say about the meaning of the next one.
type position struct {
	statement []token // since the last semicolon, without spaces and comments
	brackets  []bracket
}

// bracket is an open parenthesis or square bracket.
type bracket struct {
	function string // the word before it, in lower case
	argument int    // the commas in it so far
	// holdsKeys is true when its literals are JSON keys, as in data #> ARRAY['a', 'b'] and data['a'].
	holdsKeys bool
}

func (p *position) advance(t token) {
	switch {
	case t.kind == space || t.kind == comment:
		return
	case t.is(";"):
		*p = position{}
		return
	case t.is("(", "["):
		p.brackets = append(p.brackets, p.opened(t))
	case t.is(")", "]") && len(p.brackets) > 0:
		p.brackets = p.brackets[:len(p.brackets)-1]
	case t.is(",") && len(p.brackets) > 0:
		p.brackets[len(p.brackets)-1].argument++
	}
	p.statement = append(p.statement, t)
}

func (p *position) opened(t token) bracket {
	before := p.back(1)
	b := bracket{function: strings.ToLower(before.text)}
	switch {
	case t.is("[") && before.is("array"):
		b.holdsKeys = p.back(2).is(keyOperators...) || p.inner().takesKey()
	case t.is("["):
		b.holdsKeys = !before.is("[", ",") // which would make it a row of a nested array
	}
	return b
}

// back returns the nth token before the next one, or the zero token.
func (p *position) back(n int) token {
	if n > len(p.statement) {
		return token{}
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
	if p.back(1).is(keyOperators...) {
		return true
	}
	inner := p.inner()
	setting := inner.argument == 0 && (inner.function == "current_setting" || inner.function == "set_config")
	return p.back(1).is("(", "[", ",") && (setting || inner.takesKey())
}

// takesArray reports whether a literal here is an array even without a cast.
func (p *position) takesArray() bool {
	return p.back(1).is("(") && p.back(2).is("any", "all")
}

// settingSetTo returns the name in `SET name TO t` or `SET name = t`,
// or "" if t does not start the values of a SET clause.
func (p *position) settingSetTo(t token) string {
	if t.kind == space || t.kind == comment || t.is(";") || !p.back(1).is("to", "=") {
		return ""
	}
	n := 2
	for p.back(n + 1).is(".") {
		n += 2
	}
	name := join(p.statement[max(0, len(p.statement)-n) : len(p.statement)-1])
	if p.back(n+1).is("local", "session") {
		n++
	}
	if !p.back(n+1).is("set") || p.inUpdate() {
		return ""
	}
	return strings.ToLower(strings.Trim(name, `"`))
}

// inUpdate reports whether a SET here belongs to an UPDATE.
func (p *position) inUpdate() bool {
	for i, t := range p.statement {
		if t.is("update") && (i == 0 || !p.statement[i-1].is("for", "key", ".")) {
			return true
		}
	}
	return false
}

// startsBody reports whether t is the body in CREATE FUNCTION ... AS $function$ ... $function$.
func (p *position) startsBody(t token) bool {
	return t.kind == literal && t.text[0] == '$' && p.back(1).is("as") && p.language() != ""
}

// language returns the language that a CREATE FUNCTION has named so far.
func (p *position) language() string {
	for i, t := range slices.Backward(p.statement) {
		if i > 0 && p.statement[i-1].is("language") && !t.is("to", "=") {
			return strings.ToLower(t.text)
		}
	}
	return ""
}
