package access

import (
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

// This file finds out what needs no row: the value of an expression in the worker's
// session, and whether a condition that is new to the worker can raise an error.

var (
	// keywords are those that a parenthesis may follow, or that stand between two values.
	keywords = strings.Fields(`and or not in any all some exists select from where on join inner left right cross using as is distinct between like ilike
		when then else if elsif return begin end array row values by order limit union lateral coalesce nullif greatest least varying numeric`)
	// totalFunctions raise no error, whatever their arguments, and give the same for the same arguments.
	totalFunctions = strings.Fields(`lower upper btrim ltrim rtrim length char_length concat starts_with md5 string_to_array array_length cardinality
		count min max array_agg unnest to_jsonb jsonb_typeof jsonb_extract_path_text json_extract_path_text`)
	// sessionFunctions give the same throughout a session, but can raise an error.
	sessionFunctions = strings.Fields(`current_setting pg_has_role current_database split_part regexp_split_to_array jsonb_array_elements_text cast`)
	clock            = strings.Fields(`now statement_timestamp transaction_timestamp clock_timestamp current_timestamp current_date current_time localtime localtimestamp`)
	totalOperators   = strings.Fields(`= <> != < <= > >= -> ->> #> #>> ? ?| ?& @> <@ && || + - , ; : :=`)
)

// result is the value of an expression in the worker's session.
type result struct {
	value        string
	null, raises bool
	// unset lists the settings that it reads and that neither the config nor a default gives.
	unset []string
}

// evaluate runs an expression that is the same for every row. It returns nil for any other, or if the worker has no session.
func (c *comparison) evaluate(seq expr.Seq, scope *expr.Scope) *result {
	if !scope.Now || len(seq) == 0 || scope.User != c.worker || seq.Any(func(s expr.Seq, i int) bool {
		return s[i].IsName() && scope.Types[s[i].Text] != "" && !s.At(i+1).Opens("(")
	}) {
		return nil
	}
	sql, runnable := seq.Runnable()
	if known, asked := c.results[sql]; asked || !runnable {
		return known
	}
	c.results[sql] = nil
	read, constant := c.constant(seq, scope, 0)
	if !constant || slices.ContainsFunc(read, func(name string) bool { return name == "*" || name == "role" || slices.Contains(c.varying, name) }) {
		return nil
	}
	row, err := c.ask("SELECT ("+sql+")", read...)
	// Some errors only mean that the expression is about a row after all, such as one of a subquery.
	if err != nil && (!pg.Rejected(err) || slices.Contains([]string{pg.UndefinedColumn, pg.UndefinedTable, syntaxError}, pg.Code(err))) {
		return nil
	}
	found := &result{raises: err != nil}
	if err == nil {
		found.value, found.null = row.Text(0), row[0] == nil
	}
	for _, name := range read {
		if !c.isSet(name) {
			found.unset = append(found.unset, name)
		}
	}
	c.results[sql] = found
	return found
}

func (c *comparison) isSet(name string) bool {
	_, configured := c.queue.Worker.Settings[name]
	_, byDefault := c.is.Worker.Defaults[name]
	return configured || byDefault
}

// value is evaluate for a proof. Only a queue's config says that its worker leaves a custom setting unset.
func (c *comparison) value(seq expr.Seq, scope *expr.Scope) (string, bool) {
	found := c.evaluate(seq, scope)
	if found == nil || found.null || found.raises {
		return "", false
	}
	return found.value, !slices.ContainsFunc(found.unset, func(name string) bool { return !c.unsetIsKnown || !strings.Contains(name, ".") })
}

const (
	maxCallDepth = 8
	syntaxError  = "42601"
)

// constant reports whether some tokens read nothing but the session, and which settings.
func (c *comparison) constant(seq expr.Seq, scope *expr.Scope, depth int) (read []string, constant bool) {
	relations, functions := c.named(seq, scope)
	other := seq.Any(func(s expr.Seq, i int) bool {
		t := s[i]
		if t.Is(clock...) || t.Is("execute", "session_user", "system_user", "information_schema") || t.Kind == sqltoken.Word && strings.HasPrefix(t.Text, "pg_") && !t.Is("pg_has_role", "pg_catalog") {
			return true
		}
		known := t.Is(keywords...) || t.Is(totalFunctions...) || t.Is(sessionFunctions...) || called(functions, t)
		return t.IsName() && s.At(i+1).Opens("(") && !known
	})
	if other || len(relations) > 0 || depth > maxCallDepth {
		return nil, false
	}
	read = seq.Settings()
	for _, f := range functions {
		inner, constant := c.constant(f.parts().body, c.bodyScope(f), depth+1)
		if !constant || !f.parts().readable() {
			return nil, false
		}
		read = append(read, inner...)
	}
	return read, true
}

func called(functions []*Function, name expr.Token) bool {
	return slices.ContainsFunc(functions, func(f *Function) bool { return bareName(f.Signature) == name.Text })
}

// risky returns an atom of a new condition that may raise an error where the earlier conditions raised none.
func (c *comparison) risky(now *expr.Cond, earlier ...*expr.Cond) *expr.Cond {
	had := map[string][]*expr.Cond{}
	var atoms []*expr.Cond
	for _, cond := range earlier {
		for _, atom := range cond.Atoms() {
			had[atom.Key], atoms = append(had[atom.Key], atom), append(atoms, atom)
		}
	}
	for _, atom := range now.Atoms() {
		if !atom.Scope.Now || slices.ContainsFunc(had[atom.Key], func(from *expr.Cond) bool { return c.kept(from, atom) }) {
			continue
		}
		if atom.Op == expr.Exempt && !c.permitted(atom.Seq, atom.Scope) || atom.Op == expr.Atom && !c.safe(atom.Seq, atom.Scope, atoms) {
			return atom
		}
	}
	return nil
}

// permitted reports whether the role has the privileges that some tokens need.
func (c *comparison) permitted(seq expr.Seq, scope *expr.Scope) bool {
	relations, functions := c.named(seq, scope)
	return !slices.ContainsFunc(relations, func(rel *Relation) bool { return !readable(rel, seq) }) &&
		!slices.ContainsFunc(functions, func(f *Function) bool { return !f.Executable })
}

// safe reports whether some tokens can raise no error, other than one that the earlier atoms raised too.
func (c *comparison) safe(seq expr.Seq, scope *expr.Scope, earlier []*expr.Cond) bool {
	if found := c.evaluate(seq, scope); found != nil {
		return !found.raises
	}
	relations, _ := c.named(seq, scope)
	return c.permitted(seq, scope) && !slices.ContainsFunc(relations, func(rel *Relation) bool { return !c.safeToRead(rel) }) && c.safeTerms(seq, scope, earlier)
}

func (c *comparison) safeToRead(rel *Relation) bool {
	if c.reading[rel] {
		return false // its policy calls a function that reads it again
	}
	c.reading[rel] = true
	defer delete(c.reading, rel)
	if rel.View != nil {
		return c.safe(rel.View.seq(), c.is.scope(nil, rel.User, rel.View), nil)
	}
	return !c.refusesFiltering(c.is, rel) && c.risky(c.is.condition(rel, event.Select, false)) == nil
}

// safeTerms tests each run of tokens between two operators or keywords.
func (c *comparison) safeTerms(seq expr.Seq, scope *expr.Scope, earlier []*expr.Cond) bool {
	start := 0
	for i := 0; i <= len(seq); i++ {
		t := seq.At(i)
		if i < len(seq) && !t.Is(totalOperators...) && (!t.Is(keywords...) || t.Is("varying", "numeric", "coalesce", "nullif")) {
			continue
		}
		if term := seq[start:i]; len(term) > 0 && !c.safeTerm(term, seq.At(start-1), scope, earlier) {
			return false
		}
		start = i + 1
	}
	return true
}

func (c *comparison) safeTerm(term expr.Seq, before expr.Token, scope *expr.Scope, earlier []*expr.Cond) bool {
	if term.Has("raise", "assert", "strict", "execute", "into", "insert", "update", "delete") {
		return false
	}
	if term[0].Kind == sqltoken.Literal && slices.IndexFunc(term[min(2, len(term)):], func(t expr.Token) bool { return t.Is("::") }) < 0 && term.Index("/", "%", "~") < 0 {
		return true // the server parsed this constant when the policy was made
	}
	_, functions := c.named(term, scope)
	list := before.Is("exists", "in", "any", "all", "array", "from", "join", "lateral")
	if slices.ContainsFunc(term, func(t expr.Token) bool { return t.Kind == expr.Group }) && !list {
		if found := c.evaluate(term, scope); found != nil && !found.raises {
			return true
		}
		key := term.Key()
		if slices.ContainsFunc(earlier, func(from *expr.Cond) bool {
			return (from.Left.Key() == key || from.Right.Key() == key) && c.same(term, from.Scope, scope, false)
		}) {
			return true
		}
	}
	for i, t := range term {
		switch next := term.At(i + 1); {
		case t.Is("::") && !next.Is("text", "character", "varchar"):
			return false
		case t.Kind == sqltoken.Symbol && !t.Is("::", ".") && (!t.Is("*") || i < len(term)-1):
			return false
		case t.Is("current_setting") && next.Opens("("):
			if arguments := next.Inner.Split(","); len(arguments) != 2 || !arguments[1].At(0).Is("true") {
				return false
			}
		case t.IsName() && next.Opens("(") && !t.Is(totalFunctions...) && !t.Is(clock...) && !t.Is(keywords...) && !called(functions, t):
			return false
		case t.Kind == expr.Group && !c.safeTerms(t.Inner, scope, earlier):
			return false
		case t.Opens("(") && t.Inner.At(0).Is("select") && t.Inner.Index("from") >= 0 && t.Inner.Index("limit") < 0 && !list:
			return false // it may return more than one row
		}
	}
	return !slices.ContainsFunc(functions, func(f *Function) bool { return !c.safeToCall(f) })
}

func (c *comparison) safeToCall(f *Function) bool {
	if c.reading[f] || !f.Executable || !f.parts().readable() || len(f.Definition.Unusable) > 0 {
		return false
	}
	c.reading[f] = true
	defer delete(c.reading, f)
	body, scope := f.parts().body, c.bodyScope(f)
	relations, _ := c.named(body, scope)
	missing := body.Any(func(s expr.Seq, i int) bool {
		if !s[i].Is("from", "join") || s.At(i-1).Is("distinct") || !s.At(i+1).IsName() {
			return false
		}
		if s.At(i + 2).Is(".") {
			i += 2
		}
		return !s.At(i+2).Opens("(") && !slices.ContainsFunc(relations, func(rel *Relation) bool { return bareName(rel.Name) == s.At(i+1).Text })
	})
	return !missing && c.permitted(body, scope) && !slices.ContainsFunc(relations, func(rel *Relation) bool { return !c.safeToRead(rel) }) && c.safeTerms(body, scope, nil)
}

// recurses reports whether the server finds infinite recursion in the policies, which it does before it folds any constant.
func (s *Snapshot) recurses(rel *Relation, commands []event.Command, active []string) bool {
	texts := []*Text{rel.View}
	for _, command := range commands {
		for _, policy := range rel.policies(command) {
			texts = append(texts, policy.Using)
			if command != event.Select && command != event.Delete {
				texts = append(texts, policy.Check)
			}
		}
	}
	for _, text := range texts {
		if text == nil || !strings.Contains(text.SQL, "SELECT") {
			continue
		}
		if slices.Contains(active, rel.Name) {
			return true
		}
		for _, used := range text.Uses {
			if next := s.relations[used]; next != nil && s.recurses(next, []event.Command{event.Select}, append(slices.Clip(active), rel.Name)) {
				return true
			}
		}
	}
	return false
}

// refusesFiltering reports whether the worker gets an error where a policy would apply.
func (c *comparison) refusesFiltering(s *Snapshot, rel *Relation) bool {
	value, configured := c.queue.Worker.Settings["row_security"]
	if !configured {
		value = s.Worker.Defaults["row_security"].Value
	}
	return rel.Bound && slices.Contains([]string{"off", "false", "f", "no", "0"}, strings.ToLower(value))
}
