package expr

import (
	"slices"

	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// Query is a SELECT whose rows only grow in number when its tables' do, or when its WHERE is widened.
type Query struct {
	Items       []Seq // without their aliases
	From, Where Seq
}

// notMonotone are the keywords with which more rows going in can mean fewer, or others, coming out.
var notMonotone = []string{
	"left", "right", "full", "group", "having", "limit", "offset", "fetch", "distinct", "over", "window",
	"union", "except", "intersect", "with", "tablesample", "for",
	"count", "sum", "avg", "min", "max", "every", "bool_and", "bool_or", "array_agg", "string_agg", "json_agg", "jsonb_agg",
}

// AsQuery takes a SELECT apart. It returns false for one that is not of that simple kind.
func AsQuery(s Seq) (Query, bool) {
	if end := s.Index("order", ";"); end >= 0 && s.Index(notMonotone...) < 0 {
		s = s[:end]
	}
	from, where := s.Index("from"), s.Index("where")
	if !s.At(0).Is("select") || from < 0 || where >= 0 && where < from || s.Index(notMonotone...) >= 0 {
		return Query{}, false
	}
	q := Query{From: s[from+1:], Where: Seq{{Kind: sqltoken.Word, Text: "true"}}}
	if where >= 0 {
		q.From, q.Where = s[from+1:where], s[where+1:]
	}
	for _, item := range s[1:from].Split(",") {
		q.Items = append(q.Items, item.withoutAlias())
	}
	return q, !s[1:from].Has(notMonotone...) && !q.From.Has(notMonotone...) && !q.From.Has("select")
}

// Monotone reports whether an atom that is true stays true when the tables that it reads gain rows.
func Monotone(atom Seq) bool {
	n := len(atom)
	if !atom.At(n-2).Is("exists", "in", "any") || atom.Index("not") >= 0 || atom[:n-2].Has("select") {
		return false
	}
	query := atom[n-1].Inner
	_, simple := AsQuery(query)
	return simple && !query[1:].Any(func(s Seq, i int) bool { return s[i].Is("select") && s.Index("from") >= 0 })
}

// Unqualify drops the table's name from the columns of a query that has one table, as PostgreSQL
// prints them from version 16 on. It also reaches the queries in a function's BEGIN ATOMIC.
func Unqualify(s Seq) Seq {
	var statements Seq
	for _, statement := range s.Split(";") {
		if from := statement.Index("from"); from >= 0 && statement.Index("union", "except", "intersect") < 0 {
			tables := statement[from+1:]
			if end := tables.Index("where", "group", "order", "limit", "offset", "having", "window", "for"); end >= 0 {
				tables = tables[:end]
			}
			if tables.At(len(tables) - 1).Opens("(") {
				tables = tables[:len(tables)-1] // the names of a function's columns
			}
			if alias := tables.At(len(tables) - 1); alias.IsName() && tables.Index(",", "join") < 0 {
				statement = slices.Concat(dropQualifier(statement[:from], alias.Text), statement[from:from+1+len(tables)],
					dropQualifier(statement[from+1+len(tables):], alias.Text))
			}
		}
		statements = append(append(statements, statement...), symbol(";"))
	}
	return statements[:len(statements)-1]
}

func dropQualifier(s Seq, alias string) Seq {
	var out Seq
	for i := 0; i < len(s); i++ {
		t := s[i]
		switch {
		case t.IsName() && t.Text == alias && s.At(i+1).Is(".") && !s.At(i+3).Opens("(") && !s.At(i+2).Is("*"):
			i++
			continue
		case t.Kind == Group && !t.Inner.At(0).Is("select", "with"):
			t.Inner = dropQualifier(t.Inner, alias)
		}
		out = append(out, t)
	}
	return out
}
