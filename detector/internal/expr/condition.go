package expr

import (
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// Op is the kind of a condition.
type Op int

// The kinds of condition. An And of nothing is true, and an Or of nothing is false.
const (
	And Op = iota
	Or
	Atom
	// Exempt is a CASE whose first branches pass every row for the current user. The
	// rest is never evaluated, though the server checks the privileges that it needs.
	Exempt
)

// Cond is a condition on a row. All that counts is whether it is true, so NULL is as good as false.
type Cond struct {
	Op    Op
	Parts []*Cond

	// Seq is an atom's tokens. One that is a comparison also has its sides, with any lone column on the left.
	Seq         Seq
	Left, Right Seq
	Operator    string
	Key         string
	// Scope is what the caller needs to know of where an atom stands.
	Scope *Scope
}

// Scope is where an expression stands.
type Scope struct {
	// Table is the bare name of the table whose row it tests, and Types has its columns' types by name.
	Table string
	Types map[string]string
	User  string   // the raw name of current_user
	Uses  []string // the relations and functions that it names
	Now   bool     // whether it is from the database, rather than from an earlier audit
}

// All returns the conjunction of some conditions, and folds constants as the planner does.
func All(parts ...*Cond) *Cond { return join(And, Or, parts) }

// Either returns their disjunction, likewise.
func Either(parts ...*Cond) *Cond { return join(Or, And, parts) }

func join(op, opposite Op, parts []*Cond) *Cond {
	joined := &Cond{Op: op}
	for _, part := range parts {
		switch {
		case part.Op == op:
			joined.Parts = append(joined.Parts, part.Parts...)
		case part.Op == opposite && len(part.Parts) == 0:
			return part
		default:
			joined.Parts = append(joined.Parts, part)
		}
	}
	if len(joined.Parts) == 1 {
		return joined.Parts[0]
	}
	return joined
}

// Atoms lists what the condition evaluates.
func (c *Cond) Atoms() []*Cond {
	if c.Op == Atom || c.Op == Exempt {
		return []*Cond{c}
	}
	var atoms []*Cond
	for _, part := range c.Parts {
		atoms = append(atoms, part.Atoms()...)
	}
	return atoms
}

// Forget returns what is still known once some atoms may no longer hold.
func (c *Cond) Forget(stale func(atom *Cond) bool) *Cond {
	parts := make([]*Cond, len(c.Parts))
	for i, part := range c.Parts {
		parts[i] = part.Forget(stale)
	}
	switch {
	case c.Op == Or:
		return Either(parts...)
	case c.Op == And || stale(c):
		return All(parts...)
	}
	return c
}

// Condition takes a boolean expression apart.
func (scope *Scope) Condition(s Seq) *Cond {
	s = s.Unwrap()
	each := func(parts []Seq) []*Cond {
		conds := make([]*Cond, len(parts))
		for i, part := range parts {
			conds[i] = scope.Condition(part)
		}
		return conds
	}
	switch {
	case s.Index("or") >= 0:
		return Either(each(s.Split("or"))...)
	case s.Index("and") >= 0 && s.Index("between") < 0:
		return All(each(s.Split("and"))...)
	case len(s) == 1 && s[0].Is("true"):
		return All()
	case len(s) == 1 && s[0].Is("false"):
		return Either()
	case len(s) == 1 && s[0].Opens("case") && scope.exempts(s[0].Inner):
		return &Cond{Op: Exempt, Seq: s, Key: s.Key(), Scope: scope}
	}
	if list := scope.list(s); list != nil {
		return list
	}
	return scope.atom(s)
}

func (scope *Scope) exempts(branches Seq) bool {
	for ; branches.At(0).Is("when") && branches.At(2).Is("then") && branches.At(3).Is("true"); branches = branches[4:] {
		test := scope.atom(branches[1:2].Unwrap())
		if test.Operator != "=" || len(test.Left) != 1 || !test.Left[0].Is("current_user") || len(test.Right) != 1 {
			return false
		}
		if test.Right[0].Kind == sqltoken.Literal && unquote(test.Right[0].Unmasked) == scope.User {
			return true
		}
	}
	return false
}

// list turns IN, NOT IN, = ANY and <> ALL over constants into comparisons.
func (scope *Scope) list(s Seq) *Cond {
	n := len(s)
	if n < 3 || !s[n-1].Opens("(") {
		return nil
	}
	left, operator, items := s[:n-2], "=", s[n-1].Inner
	switch {
	case s[n-2].Is("in") && s[n-3].Is("not"):
		left, operator = s[:n-3], "<>"
	case s[n-2].Is("in"):
	case s[n-2].Is("any") && s[n-3].Is("="), s[n-2].Is("all") && s[n-3].Is("<>"):
		if cast := items.Index("::"); cast == 1 && items[2:].Key() == "text [ ] " {
			items = items[:1].Unwrap()
		}
		if len(items) != 2 || !items[0].Is("array") || !items[1].Opens("[") {
			return nil
		}
		left, operator, items = s[:n-3], s[n-3].Text, items[1].Inner
	default:
		return nil
	}
	if scope.Column(scope.operand(left)) == "" {
		return nil
	}
	var parts []*Cond
	for _, item := range items.Split(",") {
		if !isConstant(uncast(item)) {
			return nil
		}
		parts = append(parts, scope.atom(slices.Concat(left, Seq{symbol(operator)}, item)))
	}
	if operator == "=" {
		return Either(parts...)
	}
	return All(parts...)
}

func symbol(text string) Token { return Token{Text: text, SQL: text, Unmasked: text} }

var mirrored = map[string]string{"=": "=", "<>": "<>", "!=": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}

// The operators that are not symbols.
const (
	notNull  = "is not null"
	distinct = "is distinct from"
)

func (scope *Scope) atom(s Seq) *Cond {
	c := &Cond{Op: Atom, Seq: s, Scope: scope}
	truth := func(text string) Seq { return Seq{{Kind: sqltoken.Word, Text: text, SQL: text, Unmasked: text}} }
	n, at := len(s), s.Index("=", "<>", "!=", "<", "<=", ">", ">=")
	switch is := s.Index("is"); {
	case scope.Column(s) != "":
		c.Left, c.Operator, c.Right = s, "=", truth("true")
	case s.At(0).Is("not") && scope.Column(s[1:].Unwrap()) != "":
		c.Left, c.Operator, c.Right = s[1:], "=", truth("false")
	case s.At(0).Is("not"):
	case is > 0 && at < 0 && s[is:].Key() == notNull+" ":
		c.Left, c.Operator = s[:is], notNull
	case is > 0 && at < 0 && is == n-2 && s[n-1].Is("true", "false"):
		c.Left, c.Operator, c.Right = s[:is], "=", s[n-1:]
	case is > 0 && at < 0 && s.At(is+1).Is("distinct"):
		c.Left, c.Operator, c.Right = s[:is], distinct, s[min(is+3, n):]
	case at > 0 && s.Index("is", "isnull", "notnull", "between", "any", "all", "some") < 0:
		c.Left, c.Operator, c.Right = s[:at], strings.Replace(s[at].Text, "!=", "<>", 1), s[at+1:]
	}
	c.Left, c.Right = scope.operand(c.Left), scope.operand(c.Right)
	if mirrored[c.Operator] != "" && scope.Column(c.Left) == "" && scope.Column(c.Right) != "" {
		c.Left, c.Operator, c.Right = c.Right, mirrored[c.Operator], c.Left
	}
	c.Key = s.Key()
	if c.Operator != "" {
		c.Key = c.Left.Key() + c.Operator + " " + c.Right.Key()
	}
	return c
}

// operand removes what cannot change the result of a comparison.
func (scope *Scope) operand(s Seq) Seq {
	s = uncast(s)
	if len(s) == 3 && s[1].Is("::") && s[2].Is("text") && scope.Types[scope.Column(s[:1].Unwrap())] == TextType {
		s = s[:1].Unwrap()
	}
	if len(s) == 3 && s[0].Text == scope.Table && s[1].Is(".") {
		return s[2:]
	}
	return s
}

// The classes of type whose values are equal only if they are spelled alike.
const (
	TextType    = "text"
	IntegerType = "integer"
	EnumType    = "enum"
)

// Column returns the name of the column that a run consists of, or "".
func (scope *Scope) Column(s Seq) string {
	if len(s) == 1 && s[0].IsName() && !s[0].Is(valueWords...) && scope.Types[s[0].Text] != "" {
		return s[0].Text
	}
	return ""
}

var exactCasts = []string{"text ", "character varying ", "smallint ", "integer ", "bigint ", "numeric "}

// uncast removes the casts from a constant, where they leave its value as it is.
func uncast(s Seq) Seq {
	s = s.Unwrap()
	if !s.At(1).Is("::") || slices.ContainsFunc(s[2:], func(t Token) bool { return !t.IsName() && !t.Is(".") || t.Is("collate", "at") }) {
		return s
	}
	if inner := uncast(s[:1]); s[0].Kind == sqltoken.Literal || isConstant(inner) && slices.Contains(exactCasts, s[2:].Key()) && !strings.Contains(inner[0].Text, ".") {
		return inner
	}
	return s
}

func isConstant(s Seq) bool {
	return len(s) == 1 && (s[0].Kind == sqltoken.Number || s[0].Kind == sqltoken.Literal && s[0].Text[0] == '\'' || s[0].Is("true", "false"))
}
