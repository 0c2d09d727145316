package access

import (
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// renamer gives the things in an earlier snapshot the names that they have now. With no OID
// to go by, a thing was renamed if its name is gone and exactly one new thing looks like it.
// A new table may look the same and have none of the rows, so there the catalog must show a rename too.
type renamer struct {
	was     *Snapshot
	earlier map[string]*Relation         // by name
	names   map[[2]string]string         // an earlier raw schema and name, to the name now
	columns map[string]map[string]string // by the earlier name of their relation
	labels  map[[2]string]string         // an enum and a literal, to the literal now
}

func rename(was, is *Snapshot) {
	r := renamer{was: was, earlier: map[string]*Relation{}, names: map[[2]string]string{}, columns: map[string]map[string]string{}, labels: map[[2]string]string{}}
	now := map[string]*Relation{}
	for _, rel := range was.Relations {
		r.earlier[rel.Name] = rel
	}
	var added []*Relation
	for _, rel := range is.Relations {
		if r.earlier[rel.Name] == nil && now[rel.Name] == nil {
			added = append(added, rel)
		}
		now[rel.Name] = rel
	}
	taken, schemas := map[*Relation]bool{}, map[string]bool{}
	for name := range is.live.exists {
		schemas[name[0]] = true
	}
	for _, rel := range was.Relations {
		if now[rel.Name] == nil && !is.live.exists[splitName(rel.Name)] {
			if found := successor(rel, added, !schemas[splitName(rel.Name)[0]]); found != nil && !taken[found] {
				r.names[splitName(rel.Name)], now[rel.Name], taken[found] = found.Name, found, true
			}
		}
		if found := now[rel.Name]; found != nil {
			r.findColumns(rel, found)
		}
	}
	// One renamed function may call another, and so look like its successor only once that has been found.
	for known := -1; known < len(r.names); {
		known = len(r.names)
		for _, f := range was.Functions {
			if !is.live.exists[splitName(f.Signature)] {
				r.findFunction(f, is)
			}
		}
	}
	if len(r.names)+len(r.columns)+len(r.labels) > 0 {
		r.apply(is)
	}
}

func successor(rel *Relation, added []*Relation, schemaGone bool) *Relation {
	alike := slices.DeleteFunc(slices.Clone(added), func(other *Relation) bool {
		return (rel.View == nil) != (other.View == nil) || rel.View == nil && !other.renamed && (!schemaGone || bareName(other.Name) != bareName(rel.Name)) ||
			sharedNames(rel.Columns, other.Columns)*2 <= len(rel.Columns)
	})
	if len(alike) > 1 {
		most := 0
		for _, other := range alike {
			most = max(most, sharedNames(rel.Columns, other.Columns))
		}
		alike = slices.DeleteFunc(alike, func(other *Relation) bool { return sharedNames(rel.Columns, other.Columns) < most })
	}
	if len(alike) > 1 { // a schema may have been renamed
		alike = slices.DeleteFunc(alike, func(other *Relation) bool { return bareName(other.Name) != bareName(rel.Name) })
	}
	if len(alike) != 1 {
		return nil
	}
	return alike[0]
}

// first returns the first item that passes a test, or the zero value.
func first[T any](items []T, test func(T) bool) (item T) {
	if i := slices.IndexFunc(items, test); i >= 0 {
		return items[i]
	}
	return item
}

func (r *renamer) findFunction(f *Function, is *Snapshot) {
	key := parseFunction(r.rewrite(f.Definition, "", f.parts().quoted)).all().Key()
	for _, other := range is.Functions {
		isNew := !slices.ContainsFunc(r.was.Functions, func(f *Function) bool { return f.Signature == other.Signature })
		if isNew && other.parts().all().Key() == key {
			words := expr.Words(other.Signature)
			r.names[splitName(f.Signature)] = words.At(0).SQL + "." + words.At(2).SQL
		}
	}
}

func (r *renamer) apply(is *Snapshot) {
	rewritten := map[*Text]string{}
	for _, rel := range r.was.Relations {
		for _, text := range rel.texts() {
			rewritten[text] = r.rewrite(text, rel.Name, text == rel.View)
		}
	}
	for name, f := range r.was.functions {
		rewritten[f.Definition] = r.rewrite(f.Definition, "", true)
		if now := is.functions[name]; now != nil && now.Definition.SQL == f.Definition.SQL && rewritten[f.Definition] != f.Definition.SQL {
			r.markStale(f)
		}
	}
	for key, text := range r.was.Config {
		all := &Text{SQL: text.SQL, Uses: append(slices.Clone(text.Uses), r.was.Worker.ClaimFunction)}
		for _, target := range r.was.Targets {
			if target.Use == "claim" || key == "needs" {
				all.Uses = append(all.Uses, target.Relation)
			}
		}
		if key != "claim" && key != "worker.settings" {
			rewritten[text] = r.rewrite(all, r.was.Config["table"].String(), true)
		}
	}
	for text, sql := range rewritten {
		text.SQL, text.parsed = sql, nil
	}

	for _, rel := range r.was.Relations {
		renamed := r.columns[rel.Name]
		for i, column := range rel.Columns {
			rel.Columns[i].Name = lookUp(renamed, column.Name, column.Name)
		}
		for _, columns := range rel.Privileges {
			for i, column := range columns {
				columns[i] = lookUp(renamed, column, column)
			}
		}
		rel.Name, rel.types = lookUp(r.names, splitName(rel.Name), rel.Name), nil
	}
	for _, f := range r.was.Functions {
		f.Signature, f.parsed = r.rewrite(&Text{SQL: f.Signature}, "", false), nil
	}
	for i, target := range r.was.Targets {
		r.was.Targets[i].Jobs = lookUp(r.names, splitName(target.Jobs), target.Jobs)
	}
}

func lookUp[K comparable](values map[K]string, key K, otherwise string) string {
	if value, found := values[key]; found {
		return value
	}
	return otherwise
}

// rewrite replaces the names in a text. A column without a table's name is one of home's or, if loose is set, of any that the text uses.
func (r *renamer) rewrite(text *Text, home string, loose bool) string {
	tables, short := map[string]string{bareName(home): home}, map[string]string{}
	unqualified := []string{home}
	names := slices.Clone(text.Uses)
	for _, used := range text.Uses {
		if rel := r.was.relations[used]; rel != nil {
			tables[bareName(rel.Name)], names = rel.Name, append(names, rel.Name)
			if loose {
				unqualified = append(unqualified, rel.Name)
			}
		}
	}
	for _, name := range append(names, home) {
		if now, renamed := r.names[splitName(name)]; renamed {
			short[bareName(name)] = expr.Words(now).At(2).SQL
		}
	}

	var columns []rules.NumberedColumn
	for _, name := range tables {
		if rel := r.earlier[name]; rel != nil && len(r.labels) > 0 {
			columns = append(columns, rel.Columns...)
		}
	}

	var replace func(sql string) string
	replace = func(sql string) string {
		all, words := sqltoken.Split(sql), expr.Words(sql)
		var written []*sqltoken.Token // for each word
		for i := range all {
			if !all[i].IsBlank() {
				written = append(written, &all[i])
			}
		}
		aliases := map[string]string{}
		for i, t := range words {
			if table := tables[t.Text]; t.IsName() && table != "" {
				aliases[t.Text] = table
				if words.At(i + 1).Is("as") {
					i++
				}
				if words.At(i + 1).IsName() {
					aliases[words[i+1].Text] = table
				}
			}
		}
		for i, t := range words {
			qualifier, out := words.At(i-2).Text, &written[i].Text
			switch now, renamed := r.names[[2]string{qualifier, t.Text}]; {
			case written[i].DollarTag() != "":
				tag := written[i].DollarTag()
				*out = tag + replace(t.Value()) + tag
			case t.Kind == sqltoken.Literal && len(r.labels) > 0:
				*out = r.label(words, i, columns, home == "")
			case !t.IsName() || words.At(i-1).Is("::"):
			case words.At(i-1).Is(".") && renamed:
				written[i-2].Text, written[i-1].Text, *out = "", "", now
			case words.At(i - 1).Is("."):
				*out = r.column(t, aliases[qualifier])
			case short[t.Text] != "" && (words.At(i+1).Is(".", "(") || loose && !r.hasColumn(unqualified, t.Text)):
				*out = short[t.Text]
			case !words.At(i+1).Is(".", "(") && !words.At(i-1).Is("as"):
				*out = r.column(t, unqualified...)
			}
		}
		return sqltoken.Join(all)
	}
	return replace(text.SQL)
}

func (r *renamer) column(t expr.Token, tables ...string) string {
	for _, table := range tables {
		if now, renamed := r.columns[table][t.Text]; renamed {
			return pg.Ident(now)
		}
	}
	return t.SQL
}

func (r *renamer) hasColumn(tables []string, name string) bool {
	return slices.ContainsFunc(r.was.Relations, func(rel *Relation) bool { return slices.Contains(tables, rel.Name) && rel.columnTypes()[name] != "" })
}
