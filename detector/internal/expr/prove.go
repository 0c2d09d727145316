package expr

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// maxSteps bounds one proof, whose cases can multiply. Past it the proof fails.
const maxSteps = 200_000

// Prover proves that a row which passes one condition passes another.
type Prover struct {
	// Kept reports whether an atom still holds of the same rows, given that its text is the same.
	Kept func(from, to *Cond) bool
	// Value returns the value of a part of an atom, if that is the same for every row and not NULL.
	Value func(part Seq, scope *Scope) (value string, known bool)

	steps int
}

// Implies reports whether the goal is true of every row of which the premise is.
func (p Prover) Implies(premise, goal *Cond) bool { return p.cases(nil, []*Cond{premise}, goal) }

// cases proves the goal from some atoms, splitting the other premises into cases as needed.
func (p *Prover) cases(facts, premises []*Cond, goal *Cond) bool {
	var choices []*Cond
	for _, premise := range All(premises...).conjuncts() {
		if premise.Op == Or {
			choices = append(choices, premise)
		} else {
			facts = append(slices.Clip(facts), premise)
		}
	}
	for _, part := range goal.conjuncts() {
		if !p.holds(facts, part) && !p.split(facts, choices, part) {
			return false
		}
	}
	return true
}

func (p *Prover) split(facts, choices []*Cond, goal *Cond) bool {
	each := func(choice *Cond, rest []*Cond) bool {
		return !slices.ContainsFunc(choice.Parts, func(part *Cond) bool {
			return p.steps > maxSteps || !p.cases(facts, append([]*Cond{part}, rest...), goal)
		})
	}
	// One choice nearly always decides it, and trying each alone keeps their cases from multiplying.
	return slices.ContainsFunc(choices, func(choice *Cond) bool { return each(choice, nil) }) || len(choices) > 1 && each(choices[0], choices[1:])
}

func (c *Cond) conjuncts() []*Cond {
	if c.Op == And {
		return c.Parts
	}
	return []*Cond{c}
}

func (p *Prover) holds(facts []*Cond, goal *Cond) bool {
	p.steps++
	switch goal.Op {
	case And:
		return !slices.ContainsFunc(goal.Parts, func(part *Cond) bool { return !p.holds(facts, part) })
	case Or:
		return slices.ContainsFunc(goal.Parts, func(part *Cond) bool { return p.holds(facts, part) })
	case Exempt:
		return true
	}
	if slices.ContainsFunc(facts, func(fact *Cond) bool { return fact.Key == goal.Key && p.Kept(fact, goal) || p.compares(fact, goal) }) {
		return true
	}
	value, known := p.Value(goal.Seq, goal.Scope)
	return known && value == "t"
}

// orders lists, for each operator, the results of comparing its left side with its right that make it true.
var orders = map[string][]int{"=": {0}, "<": {-1}, "<=": {-1, 0}, ">": {1}, ">=": {0, 1}, "<>": {-1, 1}, distinct: {-1, 1}}

// compares reports whether one comparison of a column follows from another.
func (p *Prover) compares(fact, goal *Cond) bool {
	column := goal.Scope.Column(goal.Left)
	if column == "" || fact.Scope.Column(fact.Left) != column || mirrored[fact.Operator] == "" {
		return false
	}
	if goal.Operator == notNull {
		return true
	}
	order, known := p.order(fact, goal, goal.Scope.Types[column])
	if !known {
		return false
	}
	// The column is on some side of the fact's value, which is on some side of the goal's.
	for _, side := range orders[fact.Operator] {
		if side*order < 0 || !slices.Contains(orders[goal.Operator], cmp.Or(side, order)) {
			return false
		}
	}
	return true
}

// order compares the right sides of two comparisons.
func (p *Prover) order(fact, goal *Cond, class string) (order int, known bool) {
	if fact.Right.Key() == goal.Right.Key() {
		return 0, isConstant(goal.Right) || p.Kept(fact, goal)
	}
	if !isConstant(fact.Right) {
		return 0, false
	}
	var other string
	switch {
	case !isConstant(goal.Right):
		if other, known = p.Value(goal.Right, goal.Scope); !known {
			return 0, false
		}
	case fact.Right[0].Unmasked == "":
		other = goal.Right[0].Value()
	default:
		other = unquote(cmp.Or(goal.Right[0].Unmasked, goal.Right[0].Text))
	}
	value := unquote(cmp.Or(fact.Right[0].Unmasked, fact.Right[0].Text))
	x, errX := strconv.ParseInt(value, 10, 64)
	y, errY := strconv.ParseInt(other, 10, 64)
	switch {
	case class == IntegerType && errX == nil && errY == nil:
		return cmp.Compare(x, y), true
	case value == other:
		return 0, true
	}
	// Which of two texts sorts first is up to the collation, but it is enough here that they differ.
	comparable := strings.Contains(value, "[masked") == strings.Contains(other, "[masked")
	return 1, comparable && (class == TextType || class == EnumType) && fact.Operator == "=" && (goal.Operator == "<>" || goal.Operator == distinct)
}
