package access

import (
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/internal/finding"
)

// replaced stands for the type of an earlier column that was dropped and added again. What was true of its values need not be now.
const replaced = "replaced"

// findColumns notes what has become of each column of a relation.
func (r *renamer) findColumns(was, is *Relation) {
	renamed := renamedColumns(was.Columns, is.Columns)
	if len(renamed) > 0 {
		r.columns[was.Name] = renamed
	}
	for i, old := range was.Columns {
		now := columnNamed(is.Columns, lookUp(renamed, old.Name, old.Name))
		r.findLabels(was, old, now)
		if was.View == nil && now.Number > was.Columns[len(was.Columns)-1].Number && columnAt(is.Columns, old.Number).Name == "" {
			was.Columns[i].Type, was.types = replaced, nil
			was.notes = append(was.notes, columnNote(is.Name, old.Name, "was dropped and added again"))
		}
	}
}

func columnNote(table, column, what string) note {
	return note{"column " + column + " of " + table + " " + what, finding.Object{Kind: finding.KindColumn, Schema: splitName(table)[0], Table: bareName(table), Name: column}}
}

// markStale notes the renames that a function's body did not follow.
func (r *renamer) markStale(f *Function) {
	f.stale = true
	but := ", but " + f.Signature + " still has the old name"
	for _, used := range f.Definition.Uses {
		rel := r.was.relations[used]
		if rel == nil {
			continue
		}
		if now, renamed := r.names[splitName(rel.Name)]; renamed {
			f.notes = append(f.notes, note{rel.Name + " is now " + now + but, objectOf(rel)})
		}
		for _, column := range rel.Columns {
			if now, renamed := r.columns[rel.Name][column.Name]; renamed && f.parts().body.Names(column.Name) {
				f.notes = append(f.notes, columnNote(rel.Name, column.Name, "is now "+now+but))
			}
		}
	}
}

func readsReplaced(atom *expr.Cond) bool {
	return atom.Seq.Any(func(s expr.Seq, i int) bool { return s[i].IsName() && atom.Scope.Types[s[i].Text] == replaced })
}

func columnNamed(in []rules.NumberedColumn, name string) rules.NumberedColumn {
	return first(in, func(c rules.NumberedColumn) bool { return c.Name == name })
}

func columnAt(in []rules.NumberedColumn, number int) rules.NumberedColumn {
	return first(in, func(c rules.NumberedColumn) bool { return c.Number == number })
}

// sharedNames counts the columns that have the same name and type in both lists.
func sharedNames(was, is []rules.NumberedColumn) (n int) {
	for _, old := range was {
		if slices.ContainsFunc(is, func(c rules.NumberedColumn) bool { return c.Name == old.Name && c.Type == old.Type }) {
			n++
		}
	}
	return n
}

// renamedColumns goes by the columns' numbers. A dump and restore closes the gaps between those,
// so a name that is still there counts for more, unless it has moved to a later column.
func renamedColumns(was, is []rules.NumberedColumn) map[string]string {
	renamed := map[string]string{}
	for _, old := range was {
		sameName, samePlace := columnNamed(is, old.Name), columnAt(is, old.Number)
		switch other := columnAt(was, sameName.Number); {
		case sameName.Number == old.Number:
		case samePlace.Type == old.Type && columnNamed(was, samePlace.Name).Name == "" && (sameName.Name == "" || sameName.Number > was[len(was)-1].Number):
			renamed[old.Name] = samePlace.Name
		case sameName.Number > old.Number && other.Name != "" && samePlace.Name == other.Name:
			renamed[old.Name], renamed[other.Name] = other.Name, old.Name
		case sameName.Number > old.Number && other.Name != "" && samePlace.Name == "" && columnNamed(is, other.Name).Name == "":
			renamed[old.Name], renamed[other.Name] = old.Name+" (dropped)", old.Name
		}
	}
	return renamed
}
