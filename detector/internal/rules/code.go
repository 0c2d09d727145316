package rules

import (
	"slices"

	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// code is SQL without its comments and white space.
type code []sqltoken.Token

func codeOf(sql string) code { return sqltoken.Code(sql) }

// at returns a token, or the zero value if there is none in that place.
func (c code) at(i int) sqltoken.Token {
	if i < 0 || i >= len(c) {
		return sqltoken.Token{}
	}
	return c[i]
}

// named returns the columns whose names are in the code.
func (c code) named(columns []Column) []Column {
	return slices.DeleteFunc(slices.Clone(columns), func(column Column) bool {
		return !slices.ContainsFunc(c, func(t sqltoken.Token) bool { return t.IsName() && t.Value == column.Raw })
	})
}

// ColumnsIn returns the table's columns that a SQL condition names.
func (t Table) ColumnsIn(condition string) []Column { return codeOf(condition).named(t.Columns) }

// ColumnsRead returns the relation's columns that some policies and function definitions
// name, and whether they select `*` from anything.
func (r *Relation) ColumnsRead(definitions string) (columns []Column, star bool) {
	var all code
	for _, t := range codeOf(definitions) {
		if t.DollarTag() != "" { // a function's body
			all = append(all, codeOf(t.Value)...)
		} else {
			all = append(all, t)
		}
	}
	for i, t := range all {
		star = star || t.Is("*") && all.at(i-1).Is("select", ".", ",")
	}
	return all.named(r.Columns), star
}
