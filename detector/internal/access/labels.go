package access

import (
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/internal/finding"
)

// Renaming an enum's label changes every row that has it. The server's own constants follow,
// but a string in a function's body, or one that is compared with the column as text, does not.

// findLabels notes the labels of a column that are gone, and what stands in their place.
func (r *renamer) findLabels(rel *Relation, was, is rules.NumberedColumn) {
	if is.Enum == "" {
		return
	}
	for i, label := range was.Labels {
		if slices.Contains(is.Labels, label) {
			continue
		}
		now, how := label+" (dropped)", "is gone"
		if i < len(is.Labels) && !slices.Contains(was.Labels, is.Labels[i]) {
			now, how = is.Labels[i], "is now "+quoteLabel(is.Labels[i])
		}
		r.labels[[2]string{was.Enum, stamp(quoteLabel(label))}] = stamp(quoteLabel(now))
		rel.notes = append(rel.notes, note{"label " + quoteLabel(label) + " of " + was.Enum + " " + how,
			finding.Object{Kind: finding.KindLabel, Schema: splitName(rel.Name)[0], Table: was.Enum, Name: label}})
	}
}

func quoteLabel(label string) string { return "'" + strings.ReplaceAll(label, "'", "''") + "'" }

// label returns the literal at i as it would have to be written now. Unless it is cast to an enum, it goes
// with the last column before it or, in a function, where variables come between, with any that is named.
func (r *renamer) label(words expr.Seq, i int, columns []rules.NumberedColumn, inFunction bool) string {
	literal := words[i].SQL
	if words.At(i+1).Is("::") && words.At(i+3).Is(".") {
		return lookUp(r.labels, [2]string{words.At(i + 4).Text, literal}, literal)
	}
	if !inFunction {
		words = words[:i]
	}
	for _, t := range slices.Backward(words) {
		if now, renamed := r.labels[[2]string{t.Text, literal}]; renamed {
			return now
		}
		isColumn := false
		for _, column := range columns {
			if t.IsName() && column.Name == t.Text {
				if now, renamed := r.labels[[2]string{column.Enum, literal}]; renamed {
					return now
				}
				isColumn = true
			}
		}
		if isColumn && !inFunction {
			break
		}
	}
	return literal
}
