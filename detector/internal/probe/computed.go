package probe

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/sql"
)

// suppliedRows is a FROM item with a row for each array of values in $1.
const suppliedRows = "pg_catalog.json_array_elements($1::json) WITH ORDINALITY blindspot_supplied (blindspot_values, blindspot_place)"

// computedRows is a job's row as it stands and as each write would leave it. An
// expression is evaluated only if a policy reads its column.
type computedRows struct {
	plan     *plan
	versions []version
	// supplied are the columns whose present values the rows so far need.
	supplied []rules.Column
	// evaluated collects the expressions in the rows so far.
	evaluated []string
	// writeUnknown is true when the latest version follows a write that the config does not give.
	writeUnknown bool
}

// version says, by raw column name, how a row follows from the one before it.
type version struct {
	expressions map[string]string
	changed     map[string]bool
	unknown     map[string]bool // so far, not only by this change
}

func newComputedRows(pl *plan, known func(rules.Column) bool) *computedRows {
	first := version{unknown: map[string]bool{}}
	for _, column := range pl.Base().Columns {
		first.unknown[column.Raw] = !known(column)
	}
	return &computedRows{plan: pl, versions: []version{first}}
}

func (c *computedRows) latest() int { return len(c.versions) - 1 }

// known reports whether the latest version has a value for each of the columns.
func (c *computedRows) known(columns []rules.Column) bool {
	return !slices.ContainsFunc(columns, func(column rules.Column) bool { return c.versions[c.latest()].unknown[column.Raw] })
}

func (c *computedRows) changedSince(earlier int, columns []rules.Column) bool {
	return slices.ContainsFunc(c.versions[earlier+1:], func(v version) bool {
		return slices.ContainsFunc(columns, func(column rules.Column) bool { return v.changed[column.Raw] })
	})
}

// next adds a version. For each column, change returns its new expression, if any, or that its value is lost.
func (c *computedRows) next(change func(rules.Column) (expression string, lost bool)) {
	v := version{expressions: map[string]string{}, changed: map[string]bool{}, unknown: map[string]bool{}}
	for _, column := range c.plan.Base().Columns {
		expression, lost := change(column)
		reads := []rules.Column{column}
		if expression != "" {
			v.expressions[column.Raw], reads = expression, c.plan.columnsIn(tokenize(expression))
		}
		v.changed[column.Raw] = !c.writeUnknown && (lost || expression != "")
		v.unknown[column.Raw] = lost || !c.known(reads) || c.plan.MayHaveEffects(expression)
	}
	c.versions = append(c.versions, v)
}

// apply adds the row that an UPDATE would check.
func (c *computedRows) apply(assignments []config.Assignment) {
	c.next(func(column rules.Column) (string, bool) {
		i := slices.IndexFunc(assignments, func(a config.Assignment) bool { return a.Column == column.Raw })
		if i < 0 || column.Generated {
			return "", c.setByTrigger(column)
		}
		expression := cmp.Or(assignments[i].Expr, column.Default, "NULL")
		return expression, assignments[i].Unknown || c.setByTrigger(column) || c.plan.dependsOnRole(tokenize(expression))
	})
	c.regenerate()
}

// applyUnknown adds the row after an UPDATE of which it is known only that it may set the given columns.
func (c *computedRows) applyUnknown(columns []rules.Column) {
	c.writeUnknown = true
	// The claim changes a generated column by way of those that it reads.
	for _, column := range slices.Clone(columns) {
		if column.Generated {
			columns = append(columns, c.plan.columnsIn(tokenize(column.Default))...)
		}
	}
	c.next(func(column rules.Column) (string, bool) {
		return "", slices.Contains(columns, column) || c.setByTrigger(column)
	})
	c.regenerate()
}

func (c *computedRows) setByTrigger(column rules.Column) bool {
	return slices.ContainsFunc(c.plan.Base().Triggers, func(t rules.Trigger) bool { return t.MaySet(column) })
}

func (c *computedRows) regenerate() {
	c.next(func(column rules.Column) (string, bool) {
		if !column.Generated {
			return "", false
		}
		if sources := c.plan.columnsIn(tokenize(column.Default)); !c.changedSince(c.latest()-1, sources) && !c.writeUnknown {
			return "", false
		}
		return column.Default, false
	})
}

// mayBeFilledIn returns the condition that an unknown write may be about to fill in one of
// the columns, as a claim does with locked_by. It returns "" if the write is known.
func (c *computedRows) mayBeFilledIn(columns []rules.Column) string {
	if !c.writeUnknown {
		return ""
	}
	var empty []string
	for _, column := range columns {
		empty = append(empty, c.plan.Base().Bare+"."+column.Name+" IS NULL")
	}
	return strings.Join(empty, " OR ")
}

// rowTest is a condition on a row that is computed from supplied values.
type rowTest struct {
	// sql lists the places of the rows in $1 that fail.
	sql string
	// condition and versions are the same test for a probe function.
	condition string
	versions  [][]sql.ComputedColumn
	// byKey is true when a row's values are a job's key, and the claimer reads the supplied columns itself.
	byKey    bool
	supplied []rules.Column
}

// test returns the test of a condition on the latest version.
func (c *computedRows) test(condition string) rowTest {
	test := rowTest{condition: condition}
	row := c.row(&test, c.latest(), c.plan.columnsIn(tokenize(condition)))
	test.sql = "SELECT pg_catalog.json_agg(blindspot_place - 1) FROM " + suppliedRows + "\nWHERE NOT EXISTS (SELECT FROM " + row + " WHERE " + condition + ")"
	return test
}

// failing returns the statement that lists the places of the rows which fail a test.
func (pl *plan) failing(test rowTest, rows [][]*string) pg.Statement {
	if pl.function == "" {
		values, _ := json.Marshal(rows) // strings cannot fail
		if test.byKey {
			return pg.SQL(pl.failingByKey(test), string(values))
		}
		return pg.SQL(test.sql, string(values))
	}
	return test.request(rows).Call(pl.function, nil)
}

// failingByKey returns a test's SQL for rows that hold only a job's key.
func (pl *plan) failingByKey(test rowTest) string {
	key := make([]string, len(pl.key))
	for i, name := range pl.keyColumns() {
		column, _ := columnNamed(pl.Base().Columns, name)
		key[i] = asColumn(fmt.Sprintf("blindspot_values ->> %d", i), column)
	}
	ownRow := "(SELECT pg_catalog.to_json(" + pl.textArray(test.supplied) + "), 1) blindspot_supplied (blindspot_values, blindspot_place)"
	return fmt.Sprintf("SELECT pg_catalog.json_agg(blindspot_place - 1) FROM %s\nWHERE EXISTS (SELECT FROM %s WHERE %s = (%s) AND (%s) IS NOT NULL OFFSET 0)",
		suppliedRows, pl.reads, pl.keyRow(), strings.Join(key, ", "), strings.Replace(test.sql, suppliedRows, ownRow, 1))
}

func (test rowTest) request(rows [][]*string) sql.ProbeRequest {
	request := sql.ProbeRequest{Action: sql.Failing, ByKey: test.byKey, Versions: test.versions, Values: rows}
	if test.byKey {
		request.Versions = test.versions[1:]
	}
	request.Condition, request.Parts = takeApart(test.condition)
	return request
}

// row returns a FROM item, under the table's name, with some columns of a version. It adds each version on the way to the test.
func (c *computedRows) row(test *rowTest, number int, columns []rules.Column) string {
	expressions, table := c.versions[number].expressions, c.plan.Base().Bare
	if number > 0 && !slices.ContainsFunc(columns, func(column rules.Column) bool { return expressions[column.Raw] != "" }) {
		return c.row(test, number-1, columns)
	}
	selected, computed := make([]string, len(columns)), make([]sql.ComputedColumn, len(columns))
	var sources tokens
	for i, column := range columns {
		computed[i] = sql.ComputedColumn{Name: column.Raw, Expression: expressions[column.Raw]}
		value := cmp.Or(expressions[column.Raw], table+"."+column.Name)
		if number == 0 {
			if !slices.Contains(c.supplied, column) {
				c.supplied = append(c.supplied, column)
			}
			computed[i].Supplied = new(slices.Index(c.supplied, column))
			value = fmt.Sprintf("blindspot_values ->> %d", *computed[i].Supplied)
		}
		c.evaluated = append(c.evaluated, expressions[column.Raw])
		selected[i] = asColumn(c.plan.asClaimerText(value), column) + " AS " + column.Name
		sources = append(append(sources, tokenize(value)...), ",")
	}
	from := ""
	if number > 0 {
		from = " FROM " + c.row(test, number-1, c.plan.columnsIn(sources))
	}
	test.versions = append(test.versions, computed)
	// OFFSET 0 keeps the planner from folding the values into the policies.
	return "(SELECT " + strings.Join(selected, ", ") + from + " OFFSET 0) " + table
}

// asColumn gives a value the type and collation of a column.
func asColumn(value string, column rules.Column) string {
	cast := "CAST(" + pg.Condition(value) + " AS " + column.TypeName + ")"
	if column.Collation != "" {
		return cast + " COLLATE " + column.Collation
	}
	return cast
}
