package probe

import (
	"context"
	"slices"
)

// This file proves that a helper which looks in a table finds nothing, because it
// compares a column with a value that is NULL in the worker's session.

// emptyLookup returns the result of a call that is such a lookup: a constant in
// parentheses or, for a set, a SELECT of no rows. Otherwise it returns nil.
func (f *folder) emptyLookup(ctx context.Context, c call) (tokens, error) {
	candidates := f.helpers.named(c)
	if len(candidates) != 1 {
		return nil, nil
	}
	function := candidates[0]
	query, result := function.statement(), "NULL"
	expression, computed := query.selectedExpression()
	if computed {
		if isOneOf(expression.at(0), "exists") {
			expression, result = expression[1:], "false"
		}
		if query, _ = expression.group(); len(query)+2 != len(expression) || function.set {
			return nil, nil
		}
	}
	for _, value := range query.comparedValues() {
		value, ok := f.helpers.takeOut(function, value, nil)
		if !ok || !slices.Contains(value, "(") {
			continue // it is a column or a constant
		}
		_, isNull, err := f.evaluate(ctx, parenthesize(value))
		if err != nil {
			return nil, err
		}
		if !isNull {
			continue
		}
		nothing := cast(tokens{result}, function.returns)
		if function.set {
			nothing = slices.Concat(tokens{"SELECT"}, nothing, tokens{"WHERE", "false"})
		}
		return nothing, nil
	}
	return nil, nil
}

// comparedValues returns the values that columns must equal for a SELECT to have any row.
// It knows only a SELECT of one column or constant, with a WHERE that is a list of ANDs.
func (t tokens) comparedValues() (values []tokens) {
	parts := t.split("where")
	if len(parts) != 2 || !isOneOf(t.at(0), "select") {
		return nil
	}
	for _, word := range []string{"or", "between", "case", "group", "having", "window", "union", "intersect", "except", "into"} {
		if len(t.split(word)) > 1 {
			return nil
		}
	}
	// An aggregate, in the select list or in ORDER BY, makes a row out of none.
	condition := tokens(nil)
	if ordered := parts[1].split("order"); len(ordered) > 0 && !slices.Contains(parts[1][len(ordered[0]):], "(") {
		if limited := ordered[0].split("limit"); len(limited) > 0 {
			condition = limited[0]
		}
	}
	if selected := parts[0].split("from"); len(selected) != 2 || slices.Contains(selected[0], "(") || slices.Contains(selected[0], ",") {
		return nil
	}
	for _, conjunct := range condition.split("and") {
		sides := conjunct.split("=")
		for i := range sides {
			if len(sides) == 2 && sides[i].isColumn() {
				values = append(values, sides[1-i])
			}
		}
	}
	return values
}

func (t tokens) isColumn() bool {
	return identifier(t.last()) != "" && (len(t) == 1 || len(t) == 3 && t[1] == ".")
}
