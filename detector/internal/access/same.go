package access

import (
	"cmp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/event"
)

// This file decides whether SQL whose text is unchanged still means the same.

// side returns the snapshot that a scope is in.
func (c *comparison) side(scope *expr.Scope) *Snapshot {
	if scope.Now {
		return c.is
	}
	return c.was
}

// scope returns the scope of a text that tests the rows of a relation, which may be nil.
func (s *Snapshot) scope(rel *Relation, user string, text *Text) *expr.Scope {
	scope := &expr.Scope{User: rawName(cmp.Or(user, s.Worker.Role)), Uses: text.Uses, Now: s.live != nil}
	if rel != nil {
		scope.Table, scope.Types = bareName(rel.Name), rel.columnTypes()
	}
	return scope
}

// named returns the relations and functions in a scope that some of its tokens name, sorted.
func (c *comparison) named(seq expr.Seq, scope *expr.Scope) (relations []*Relation, functions []*Function) {
	s, dynamic := c.side(scope), seq.Has("execute")
	for _, used := range scope.Uses {
		if rel := s.relations[used]; rel != nil && (dynamic || seq.Names(bareName(rel.Name))) {
			relations = append(relations, rel)
		} else if f := s.functions[used]; f != nil && (dynamic || seq.Names(bareName(f.Signature))) {
			functions = append(functions, f)
		}
	}
	slices.SortFunc(relations, func(a, b *Relation) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(functions, func(a, b *Function) int { return cmp.Compare(a.Signature, b.Signature) })
	return relations, functions
}

func (c *comparison) kept(from, to *expr.Cond) bool {
	return c.same(to.Seq, from.Scope, to.Scope, expr.Monotone(to.Seq))
}

// same reports whether some tokens give in one scope what they gave in another. If
// growing is set, the tables that they read may show more rows than they did.
func (c *comparison) same(seq expr.Seq, from, to *expr.Scope, growing bool) bool {
	return c.sameApartFromTables(seq, from, to, func(a, b *Relation) bool {
		return c.shows(a, b, seq) && (growing || c.shows(b, a, seq))
	})
}

func (c *comparison) sameApartFromTables(seq expr.Seq, from, to *expr.Scope, table func(a, b *Relation) bool) bool {
	if from.Now != to.Now && !c.sameSession(seq, from, to) {
		return false
	}
	relationsA, functionsA := c.named(seq, from)
	relationsB, functionsB := c.named(seq, to)
	return slices.EqualFunc(relationsA, relationsB, func(a, b *Relation) bool { return a.Name == b.Name && table(a, b) }) &&
		slices.EqualFunc(functionsA, functionsB, c.sameFunction)
}

// asksAboutRoles reports whether some tokens can tell which groups or attributes a role has.
func asksAboutRoles(seq expr.Seq) bool {
	return seq.Has("pg_has_role", "pg_roles", "pg_auth_members", "pg_user", "pg_authid", "enabled_roles", "applicable_roles")
}

// asksAboutCatalog reports whether some tokens ask for a privilege, which may be on anything.
func asksAboutCatalog(seq expr.Seq) bool {
	return seq.Any(func(s expr.Seq, i int) bool {
		return s[i].Is("row_security_active") || strings.HasPrefix(s[i].Text, "has_") && strings.HasSuffix(s[i].Text, "_privilege") && !s.At(i-1).Is(".")
	})
}

func (c *comparison) sameSession(seq expr.Seq, from, to *expr.Scope) bool {
	for _, name := range seq.Settings() {
		if !c.sameDefault(name) {
			return false
		}
	}
	switch {
	case asksAboutRoles(seq):
		return from.User == to.User && slices.EqualFunc(c.was.groups(from.User), c.is.groups(to.User), func(a, b Role) bool {
			return a.Name == b.Name && slices.Equal(a.Attributes, b.Attributes) && slices.Equal(a.Inherits, b.Inherits) && slices.Equal(a.MemberOf, b.MemberOf)
		})
	case asksAboutCatalog(seq):
		return from.User == to.User && c.sameRoles()
	}
	return from.User == to.User || !seq.Has("current_user", "current_role", "user")
}

func (c *comparison) sameRoles() bool {
	return slices.EqualFunc(c.was.Roles, c.is.Roles, func(a, b Role) bool { return a.Name == b.Name && slices.Equal(a.Inherits, b.Inherits) })
}

// groups returns a role, the worker's login, and all their groups.
func (s *Snapshot) groups(user string) []Role {
	var found []Role
	for names := []string{user, rawName(s.Worker.Login)}; len(names) > 0; names = names[1:] {
		is := func(role Role) bool { return rawName(role.Name) == names[0] }
		if i := slices.IndexFunc(s.Roles, is); i >= 0 && !slices.ContainsFunc(found, is) {
			found = append(found, s.Roles[i])
			for _, group := range slices.Concat(s.Roles[i].Inherits, s.Roles[i].MemberOf) {
				names = append(names, rawName(group))
			}
		}
	}
	return found
}

func (c *comparison) sameDefault(name string) bool {
	if name == "*" {
		for _, s := range []*Snapshot{c.was, c.is} {
			for name := range s.Worker.Defaults {
				if name != "*" && !c.sameDefault(name) {
					return false
				}
			}
		}
	}
	_, configured := c.queue.Worker.Settings[name]
	return configured || c.was.Worker.Defaults[name].Value == c.is.Worker.Defaults[name].Value
}

// once remembers the answer about a pair. A question that leads back to itself is taken to be true.
func (c *comparison) once(a, b any, answer func() bool) bool {
	key := [2]any{a, b}
	if known, asked := c.answers[key]; asked {
		c.assumed = c.assumed || known == asking
		return known != no
	}
	c.answers[key] = asking
	if answer() {
		c.answers[key] = yes
		return true
	}
	if c.assumed { // some answers may rest on this one
		for key, known := range c.answers {
			if known == yes {
				delete(c.answers, key)
			}
		}
		c.assumed = false
	}
	c.answers[key] = no
	return false
}

type answer int

const (
	asking answer = iota
	yes
	no
)

// shows reports whether a query gets from b every row that it gets from a.
func (c *comparison) shows(a, b *Relation, query expr.Seq) bool {
	if b.live != nil && !readable(b, query) && readable(a, query) {
		return false
	}
	for name, kind := range a.columnTypes() {
		if b.live != nil && (b.columnTypes()[name] == "" || kind == replaced) && query.Names(name) {
			return false
		}
	}
	return c.once(a, b, func() bool { return len(c.losses(a, b, Target{Commands: []event.Command{event.Select}}, false)) == 0 })
}

// readable reports whether the relation's role may read the columns that a query names.
func readable(rel *Relation, query expr.Seq) bool {
	all := query.Any(func(s expr.Seq, i int) bool { return s[i].Is("*") && len(s) > 1 })
	for name := range rel.columnTypes() {
		if !rel.grants(event.Select, name) && (all || query.Names(name)) {
			return false
		}
	}
	return len(rel.Privileges[event.Select]) > 0
}

func (c *comparison) sameFunction(a, b *Function) bool {
	return a == b || c.once(a, b, func() bool {
		return a.Executable == b.Executable && c.sameCode(a, b) && c.same(b.parts().all(), c.bodyScope(a), c.bodyScope(b), false)
	})
}

func (c *comparison) bodyScope(f *Function) *expr.Scope {
	if f.Definition.unmasked != "" {
		return c.is.scope(nil, f.User, f.Definition)
	}
	return c.was.scope(nil, f.User, f.Definition)
}

// sameCode compares two functions' definitions, but not what they use.
func (c *comparison) sameCode(a, b *Function) bool {
	parts := b.parts()
	// Types are found on the search path too, and which they are is not known.
	namesType := parts.language != "sql" || parts.body.Any(func(s expr.Seq, i int) bool {
		return s[i].Is("cast") || s[i].Is("::") && !s.At(i+2).Is(".") && !s.At(i+1).Is(builtInTypes...)
	})
	on := schemasOn(b.SearchPath, "")
	narrower := slices.ContainsFunc(schemasOn(a.SearchPath, "$user"), func(schema string) bool { return schema != "$user" && !slices.Contains(on, schema) })
	return a.parts().all().Key() == parts.all().Key() && slices.Equal(a.Definition.Unusable, b.Definition.Unusable) && (!narrower || !namesType)
}

var builtInTypes = strings.Fields("text varchar name uuid json jsonb int integer bigint smallint int4 int8 numeric bool boolean date timestamp timestamptz interval")
