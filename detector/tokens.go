package detector

import "github.com/blindspot-pg/blindspot/detector/internal/expr"

type (
	// Token is a token of SQL, or a group of them in parentheses.
	Token = expr.Token
	// Tokens is a run of them.
	Tokens = expr.Seq
)

// ParseSQL returns the tokens of some SQL, without spaces and comments. It accepts any text.
func ParseSQL(sql string) Tokens { return expr.Parse(sql, "") }
