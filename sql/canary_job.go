package sql

import (
	"slices"

	"github.com/blindspot-pg/blindspot/internal/config"
)

// writtenColumns returns the raw names of the columns that the config's own writes set.
// A preset's are left out, since this version of its library may lack some.
func writtenColumns(q config.Queue) []string {
	var columns []string
	for _, write := range q.Writes {
		for _, assignment := range write.Assignments {
			if !write.Preset {
				columns = append(columns, assignment.Column)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(columns)))
}

// WrittenColumns is writtenColumns as a SQL array, or "" if there is none.
func (c canary) WrittenColumns() string {
	if columns := writtenColumns(c.Config); len(columns) > 0 {
		return textArray(columns)
	}
	return ""
}

// Claimer is the first argument, if any, of a function that asks about the privileges of the role that claims.
func (c canary) Claimer() string {
	if c.ClaimFunction == "" {
		return ""
	}
	return "blindspot_claimer, "
}
