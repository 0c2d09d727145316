package access

import (
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// functionParts is a function's definition, without what cannot change its result.
type functionParts struct {
	head     expr.Seq // from its arguments on
	body     expr.Seq
	language string
	// quoted is true when the body is a string, whose names are looked up each time that it runs.
	quoted bool
}

func (p *functionParts) all() expr.Seq { return slices.Concat(p.head, p.body) }

func (f *Function) parts() *functionParts {
	if f.parsed == nil {
		f.parsed = parseFunction(f.Definition.SQL)
	}
	return f.parsed
}

// parseFunction reads what pg_get_functiondef prints.
func parseFunction(definition string) *functionParts {
	seq := expr.Parse(definition, "")
	seq = seq[max(0, slices.IndexFunc(seq, func(t expr.Token) bool { return t.Opens("(") })):]
	p := &functionParts{language: seq.At(seq.Index("language") + 1).Text}
	for i := 0; i < len(seq); i++ {
		switch t := seq[i]; {
		case t.Is("stable", "leakproof"):
		// Whom it runs as and where it finds names show in what it uses.
		case t.Is("parallel", "cost", "rows", "security"):
			i++
		case t.Is("set") && seq.At(i+1).Is("search_path"):
			for i += 3; seq.At(i + 1).Is(","); {
				i += 2
			}
		case t.Is("as") && p.readable():
			p.body, p.quoted = expr.Parse(seq.At(i+1).Value(), ""), true
			if p.body.At(len(p.body) - 1).Is(";") {
				p.body = p.body[:len(p.body)-1]
			}
			return p
		case t.Is("begin", "return"):
			p.body = expr.Unqualify(seq[i:])
			return p
		default:
			p.head = append(p.head, t)
		}
	}
	return p
}

func (p *functionParts) readable() bool { return p.language == "sql" || p.language == "plpgsql" }

// bodyWords returns the tokens in which a function can name things, which includes the text of any dynamic SQL.
func bodyWords(definition string, quoted bool) expr.Seq {
	words := expr.Words(definition)
	if !quoted {
		return words[max(0, words.Index("(")):]
	}
	words = expr.Words(words.At(len(words) - 1).Value())
	if words.Index("execute") >= 0 {
		for _, t := range words {
			if t.Kind == sqltoken.Literal {
				words = append(words, expr.Words(t.Value())...)
			}
		}
	}
	return words
}

// schemasOn lists the raw names on a search path.
func schemasOn(path, user string) []string {
	var schemas []string
	for _, t := range expr.Words(path) {
		if t.IsName() {
			schemas = append(schemas, strings.Replace(t.Text, "$user", user, 1))
		}
	}
	return schemas
}
