package config

import (
	"errors"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// PostgreSQL's lexical rules, with standard_conforming_strings on. It treats
// every character outside ASCII as a letter.
const (
	bareNamePattern     = `[A-Za-z_[:^ascii:]][\w$[:^ascii:]]*`
	quotedNamePattern   = `"(?:[^"\x00]|"")+"`
	namePattern         = `(?:` + bareNamePattern + `|` + quotedNamePattern + `)`
	maxNameBytes        = 63
	lookalikeCharacters = curlyQuotes + "\u00A0"
)

var (
	relationName = regexp.MustCompile(`^(?:(` + namePattern + `)\.)?(` + namePattern + `)$`)
	quotedName   = regexp.MustCompile(`^` + quotedNamePattern + `$`)
	leadingWhere = regexp.MustCompile(`(?i)^where\s+`)
)

// relation is a table's name as written in SQL.
type relation struct{ schema, name string }

func (r relation) String() string { return r.qualifier() + r.name }

func (r relation) qualifier() string {
	if r.schema == "" {
		return ""
	}
	return r.schema + "."
}

// catalogName is the table's own name as PostgreSQL stores it.
func (r relation) catalogName() string {
	if r.name == "" {
		return ""
	}
	return sqltoken.Split(r.name)[0].Value
}

func parseRelation(text string) (relation, bool) {
	parts := relationName.FindStringSubmatch(text)
	if parts == nil {
		return relation{}, false
	}
	return relation{schema: parts[1], name: parts[2]}, true
}

func (v value) relation() relation {
	r, ok := parseRelation(v.text())
	if v.set() && !ok {
		v.failf(`must be a table's name as written in SQL and nothing more, such as jobs, app.jobs or '"App"."Mail jobs"'`)
	}
	return r
}

func unquote(name string) string {
	if !quotedName.MatchString(name) {
		return name
	}
	return strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
}

// name returns a role's or column's name as PostgreSQL stores it.
func (w word) name() string {
	name := unquote(w.text)
	switch {
	case strings.Contains(name, "://"):
		w.failf("must be a name, not a URL; a login goes in %s", w.keyName("worker.url"))
	case name == "" || len(name) > maxNameBytes || strings.ContainsRune(name, 0):
		w.failf("must be a name of 1 to %d bytes", maxNameBytes)
	}
	return name
}

// sql reads a condition or a query that is safe to splice as "(" + sql + "\n)".
func (v value) sql() string {
	if !v.set() {
		return ""
	}
	text := strings.TrimSpace(v.expandedAs(sqlSyntax))
	found, err := scanFragment(leadingWhere.ReplaceAllString(text, ""))
	if v.reader.file != "" {
		v.checkNotMangled(found.lineComment)
	}
	v.check(err)
	return found.sql
}

// checkNotMangled catches the two ways in which YAML quietly drops part of a condition.
func (v value) checkNotMangled(lineComment string) {
	if comment := v.node.LineComment; v.node.Style == 0 && (strings.HasPrefix(comment, "#>") || strings.HasPrefix(comment, "#-")) {
		v.failf("YAML takes the # of this SQL operator for a comment; write the SQL on its own line after `|`")
	}
	if v.node.Style == yaml.LiteralStyle || lineComment == "" || !strings.Contains(v.node.Value, lineComment) {
		return
	}
	if v.node.Line > len(v.reader.lines) || !strings.Contains(v.reader.lines[v.node.Line-1], lineComment) {
		v.failf("YAML joins these lines, so the -- comment would swallow the SQL after it; write the SQL on its own lines after `|`")
	}
}

type fragment struct {
	sql         string // without a closing semicolon
	lineComment string // the first -- comment
}

// scanFragment checks that text stays inside the parentheses it is put in.
func scanFragment(text string) (fragment, error) {
	found := fragment{sql: text}
	if strings.ContainsRune(text, 0) {
		return found, errors.New("holds a NUL character; remove it")
	}
	tokens, err := splitFragment(text)
	if err != nil {
		return found, err
	}
	depth, empty, ended := 0, true, false
	for i, token := range tokens {
		switch {
		case token.IsBlank():
			if found.lineComment == "" && strings.HasPrefix(token.Text, "--") {
				found.lineComment = token.Text
			}
		case token.Is(";"):
			if !ended {
				found.sql, ended = strings.TrimSpace(sqltoken.Join(tokens[:i])), true
			}
		case ended:
			return found, errors.New("has a semicolon in the middle; write one condition or query")
		default:
			empty = false
			depth += nesting[token.Text]
			if depth < 0 {
				return found, errors.New("has a ) that closes nothing; balance the parentheses")
			}
		}
	}
	switch {
	case depth > 0:
		return found, errOpenParenthesis
	case empty:
		return found, errors.New("is empty; write SQL, such as status = 'pending' or true")
	}
	return found, nil
}

var errOpenParenthesis = errors.New("has a ( that is never closed; balance the parentheses")

var nesting = map[string]int{"(": 1, ")": -1}

// splitFragment returns the tokens of some SQL, or what is wrong with one of them.
func splitFragment(text string) ([]sqltoken.Token, error) {
	tokens := sqltoken.Split(text)
	for _, token := range tokens {
		switch {
		case token.Unclosed && token.Kind == sqltoken.Comment:
			return nil, errors.New("has a /* comment that is never closed; end it with */")
		case token.Unclosed:
			return nil, errors.New("has a quote that is never closed; close it, and if the SQL holds a #, write it on its own line after `|`")
		case token.Kind == sqltoken.Parameter:
			return nil, errors.New("has a parameter such as $1, and nothing supplies one; write the value in its place")
		case (token.Kind == sqltoken.Word || token.Kind == sqltoken.Number) && strings.ContainsAny(token.Text, lookalikeCharacters):
			return nil, errors.New(`has a curly quote or a no-break space; use ', " or an ordinary space`)
		}
	}
	return tokens, nil
}
