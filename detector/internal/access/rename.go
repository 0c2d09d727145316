package access

import (
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// renamer gives the things in an earlier snapshot the names that they have now. With no OID
// to go by, a thing was renamed if its name is gone and exactly one new thing looks like it.
type renamer struct {
	was     *Snapshot
	names   map[[2]string]string         // an earlier raw schema and name, to the name now
	columns map[string]map[string]string // by the earlier name of their relation
}

func rename(was, is *Snapshot) {
	r := renamer{was: was, names: map[[2]string]string{}, columns: map[string]map[string]string{}}
	earlier, now := map[string]*Relation{}, map[string]*Relation{}
	for _, rel := range was.Relations {
		earlier[rel.Name] = rel
	}
	var added []*Relation
	for _, rel := range is.Relations {
		if earlier[rel.Name] == nil && now[rel.Name] == nil {
			added = append(added, rel)
		}
		now[rel.Name] = rel
	}
	taken := map[*Relation]bool{}
	for _, rel := range was.Relations {
		if now[rel.Name] == nil && !is.live.exists[split(rel.Name)] {
			if found := successor(rel, added); found != nil && !taken[found] {
				r.names[split(rel.Name)], now[rel.Name], taken[found] = found.Name, found, true
			}
		}
		if found := now[rel.Name]; found != nil {
			if renamed := renamedColumns(rel.Columns, found.Columns); len(renamed) > 0 {
				r.columns[rel.Name] = renamed
			}
		}
	}
	// One renamed function may call another, and so look like its successor only once that has been found.
	for known := -1; known < len(r.names); {
		known = len(r.names)
		for _, f := range was.Functions {
			if !is.live.exists[split(f.Signature)] {
				r.findFunction(f, is)
			}
		}
	}
	if len(r.names)+len(r.columns) > 0 {
		r.apply()
	}
}

func successor(rel *Relation, added []*Relation) *Relation {
	alike := slices.DeleteFunc(slices.Clone(added), func(other *Relation) bool {
		n := len(rel.Columns)
		return (rel.View == nil) != (other.View == nil) || len(other.Columns) < n ||
			!slices.EqualFunc(rel.Columns, other.Columns[:n], func(a, b rules.NumberedColumn) bool { return a.Name == b.Name && a.Type == b.Type })
	})
	if len(alike) > 1 { // a schema may have been renamed
		alike = slices.DeleteFunc(alike, func(other *Relation) bool { return bare(other.Name) != bare(rel.Name) })
	}
	if len(alike) != 1 {
		return nil
	}
	return alike[0]
}

// renamedColumns goes by the columns' numbers. A dump and restore closes the gaps between those,
// so a name that is still there counts for more, unless it has moved to a later column.
func renamedColumns(was, is []rules.NumberedColumn) map[string]string {
	named := func(in []rules.NumberedColumn, name string) rules.NumberedColumn {
		return first(in, func(c rules.NumberedColumn) bool { return c.Name == name })
	}
	at := func(in []rules.NumberedColumn, number int) rules.NumberedColumn {
		return first(in, func(c rules.NumberedColumn) bool { return c.Number == number })
	}
	renamed := map[string]string{}
	for _, old := range was {
		sameName, samePlace := named(is, old.Name), at(is, old.Number)
		switch other := at(was, sameName.Number); {
		case sameName.Number == old.Number:
		case samePlace.Type == old.Type && named(was, samePlace.Name).Name == "" && (sameName.Name == "" || sameName.Number > was[len(was)-1].Number):
			renamed[old.Name] = samePlace.Name
		case sameName.Number > old.Number && other.Name != "" && samePlace.Name == other.Name:
			renamed[old.Name], renamed[other.Name] = other.Name, old.Name
		case sameName.Number > old.Number && other.Name != "" && samePlace.Name == "" && named(is, other.Name).Name == "":
			renamed[old.Name], renamed[other.Name] = old.Name+" (dropped)", old.Name
		}
	}
	return renamed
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
			r.names[split(f.Signature)] = words.At(0).SQL + "." + words.At(2).SQL
		}
	}
}

func (r *renamer) apply() {
	rewritten := map[*Text]string{}
	for _, rel := range r.was.Relations {
		for _, text := range rel.texts() {
			rewritten[text] = r.rewrite(text, rel.Name, text == rel.View)
		}
	}
	for _, f := range r.was.Functions {
		rewritten[f.Definition] = r.rewrite(f.Definition, "", true)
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
			rel.Columns[i].Name = or(renamed, column.Name, column.Name)
		}
		for _, columns := range rel.Privileges {
			for i, column := range columns {
				columns[i] = or(renamed, column, column)
			}
		}
		rel.Name, rel.types = or(r.names, split(rel.Name), rel.Name), nil
	}
	for _, f := range r.was.Functions {
		f.Signature, f.parsed = r.rewrite(&Text{SQL: f.Signature}, "", false), nil
	}
	for i, target := range r.was.Targets {
		r.was.Targets[i].Jobs = or(r.names, split(target.Jobs), target.Jobs)
	}
}

func or[K comparable](values map[K]string, key K, otherwise string) string {
	if value, found := values[key]; found {
		return value
	}
	return otherwise
}

// rewrite replaces the names in a text. A column without a table's name is one of home's or, if loose is set, of any that the text uses.
func (r *renamer) rewrite(text *Text, home string, loose bool) string {
	tables, short := map[string]string{bare(home): home}, map[string]string{}
	unqualified := []string{home}
	names := slices.Clone(text.Uses)
	for _, used := range text.Uses {
		if rel := r.was.relations[used]; rel != nil {
			tables[bare(rel.Name)], names = rel.Name, append(names, rel.Name)
			if loose {
				unqualified = append(unqualified, rel.Name)
			}
		}
	}
	for _, name := range append(names, home) {
		if now, renamed := r.names[split(name)]; renamed {
			short[bare(name)] = expr.Words(now).At(2).SQL
		}
	}

	var replace func(sql string) string
	replace = func(sql string) string {
		all := expr.Lex(sql)
		var words expr.Seq
		var at []int
		for i, t := range all {
			if t.Kind != expr.Space {
				words, at = append(words, t), append(at, i)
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
			qualifier, out := words.At(i-2).Text, &all[at[i]].SQL
			switch now, renamed := r.names[[2]string{qualifier, t.Text}]; {
			case t.Kind == expr.Literal && strings.HasPrefix(t.SQL, "$"):
				tag := t.SQL[:strings.Index(t.SQL[1:], "$")+2]
				*out = tag + replace(t.Value()) + tag
			case !t.IsName() || words.At(i-1).Is("::"):
			case words.At(i-1).Is(".") && renamed:
				all[at[i-2]].SQL, all[at[i-1]].SQL, *out = "", "", now
			case words.At(i - 1).Is("."):
				*out = r.column(t, aliases[qualifier])
			case short[t.Text] != "" && (words.At(i+1).Is(".", "(") || loose && !r.hasColumn(unqualified, t.Text)):
				*out = short[t.Text]
			case !words.At(i+1).Is(".", "(") && !words.At(i-1).Is("as"):
				*out = r.column(t, unqualified...)
			}
		}
		var out strings.Builder
		for _, t := range all {
			out.WriteString(t.SQL)
		}
		return out.String()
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
