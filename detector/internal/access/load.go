package access

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// loader follows names from relations to functions and back until nothing is new.
type loader struct {
	*rules.Catalog
	searchPath string
	objects    []rules.Object
	named      map[[2]string][]rules.Object
	usable     map[pg.OID]map[string]bool

	nodes   map[node]any // a *Relation or *Function, once it is read
	waiting []node
	uses    map[*Text][]node
}

// node is a relation or function, the role whose privileges count, and current_user.
type node struct {
	oid, actor, user pg.OID
	function         bool
}

func newLoader(ctx context.Context, c *rules.Catalog, searchPath string, granted bool) (*loader, error) {
	l := &loader{Catalog: c, searchPath: searchPath, named: map[[2]string][]rules.Object{}, usable: map[pg.OID]map[string]bool{},
		nodes: map[node]any{}, uses: map[*Text][]node{}}
	var err error
	l.objects, err = c.Objects(ctx, granted)
	for _, object := range l.objects {
		name := [2]string{object.Schema, object.Raw}
		l.named[name] = append(l.named[name], object)
	}
	return l, cmp.Or(err, l.readRoles(ctx, []pg.OID{c.Acting.OID}))
}

// readRoles reads what is needed of some roles.
func (l *loader) readRoles(ctx context.Context, roles []pg.OID) (err error) {
	for _, role := range roles {
		if _, known := l.usable[role]; !known && err == nil {
			l.usable[role], err = l.UsableSchemas(ctx, role)
		}
	}
	return cmp.Or(err, l.AddRoles(ctx, roles))
}

func (l *loader) want(n node) node {
	if _, known := l.nodes[n]; !known {
		l.nodes[n], l.waiting = nil, append(l.waiting, n)
	}
	return n
}

// other returns a role's name, or "" for the worker's.
func (l *loader) other(role pg.OID) string {
	if role == l.Acting.OID {
		return ""
	}
	return l.Role(role).Name
}

// readAll reads all that is wanted, and all that it leads to.
func (l *loader) readAll(ctx context.Context) error {
	for len(l.waiting) > 0 {
		var relations, functions []node
		var roles []pg.OID
		for _, n := range l.waiting {
			roles = append(roles, n.actor, n.user)
			if n.function {
				functions = append(functions, n)
			} else {
				relations = append(relations, n)
			}
		}
		l.waiting = nil
		if err := l.readRoles(ctx, roles); err != nil {
			return err
		}
		if err := l.readRelations(ctx, relations); err != nil {
			return err
		}
		if err := l.readFunctions(ctx, functions); err != nil {
			return err
		}
	}
	return nil
}

func oidsAndActors(nodes []node) (oids, actors []pg.OID) {
	for _, n := range nodes {
		oids, actors = append(oids, n.oid), append(actors, n.actor)
	}
	return oids, actors
}

var invoker = regexp.MustCompile(`(?i)^security_invoker=(t|on|y|1)`)

func (l *loader) readRelations(ctx context.Context, nodes []node) error {
	oids, actors := oidsAndActors(nodes)
	found, columns, err := l.ReadRelations(ctx, oids, actors)
	if err != nil {
		return err
	}
	details, err := l.ReadDetails(ctx, oids)
	byNode := map[[2]pg.OID]*rules.Relation{}
	for i, rel := range found {
		byNode[[2]pg.OID{rel.OID, rel.Actor}] = &found[i]
	}
	for _, n := range nodes {
		from := byNode[[2]pg.OID{n.oid, n.actor}]
		if from == nil {
			continue
		}
		rel := &Relation{
			Name: from.Name, As: l.other(n.actor), User: l.other(n.user), Owner: from.Owner, Owned: from.OwnedByActor,
			RowSecurity: from.RowSecurity, Forced: from.Forced, Bound: from.Bound, NoUsage: !from.SchemaUsage,
			Columns: columns[n.oid], Privileges: privileges(from), Options: slices.Sorted(slices.Values(from.Options)), Rewritten: from.Rewritten, live: from,
			renamed: details[n.oid].Renamed,
		}
		if from.IsView() {
			reader := details[n.oid].Owner
			if slices.ContainsFunc(from.Options, invoker.MatchString) {
				reader = n.user
			}
			rel.View = l.printed(strings.TrimSpace(from.Definition), from.Calls, reader, n.user)
		} else if d := details[n.oid]; d.Query != "" {
			rel.View = l.printed(strings.TrimSpace(d.Query), from.Calls, d.Owner, d.Owner)
		}
		for _, p := range from.Policies {
			policy := &Policy{Name: p.Name, Command: p.Command, Restrictive: p.Restrictive, Roles: slices.Sorted(slices.Values(p.Roles)), ForOthers: !p.ForActor}
			actor := n.actor
			if !p.ForActor || !from.Bound {
				actor = 0
			}
			policy.Using, policy.Check = l.printed(p.Using, p.Calls, actor, n.user), l.printed(p.Check, p.Calls, actor, n.user)
			rel.Policies = append(rel.Policies, policy)
		}
		l.nodes[n] = rel
	}
	return err
}

func privileges(rel *rules.Relation) map[event.Command][]string {
	held := map[event.Command][]string{}
	for command, privilege := range rel.Privileges {
		if privilege.Whole {
			held[command] = []string{wholeTable}
		}
		for _, column := range privilege.Columns {
			held[command] = append(held[command], rawName(column))
		}
	}
	return held
}

func (l *loader) readFunctions(ctx context.Context, nodes []node) error {
	oids, callers := oidsAndActors(nodes)
	calls, err := l.ReadCalls(ctx, oids, callers)
	if err != nil {
		return err
	}
	for _, call := range calls {
		if err := l.readRoles(ctx, []pg.OID{call.RunsAs}); err != nil {
			return err
		}
		f := &Function{Signature: call.Signature, Caller: l.other(call.Caller), User: l.other(call.RunsAs), Procedure: call.Procedure,
			Executable: call.Executable, Definition: &Text{unmasked: strings.TrimSpace(call.Definition)}}
		parts := parseFunction(call.Definition)
		if parts.quoted {
			f.SearchPath = cmp.Or(call.SearchPath, l.searchPath)
		}
		l.resolve(f.Definition, bodyWords(call.Definition, parts.quoted), f.SearchPath, call.RunsAs, call.RunsAs, nil)
		l.nodes[node{call.OID, call.Caller, call.Caller, true}] = f
	}
	return nil
}

// printed returns SQL that the server printed, in which every name has its schema. An actor of 0 never runs it.
func (l *loader) printed(sql string, calls []pg.OID, actor, user pg.OID) *Text {
	if sql == "" {
		return nil
	}
	text := &Text{unmasked: sql}
	if actor != 0 && strings.Contains(sql, ".") {
		l.resolve(text, expr.Words(sql), "", actor, user, append([]pg.OID{}, calls...))
	}
	return text
}

// resolve notes what a text names. If the text has a search path, its names are looked up as it runs, and
// then one that only looks like a table's counts too. calls, unless it is nil, chooses among overloads.
func (l *loader) resolve(text *Text, words expr.Seq, path string, actor, user pg.OID, calls []pg.OID) {
	usable := l.usable[user]
	schemas := slices.DeleteFunc(schemasOn(path, l.Role(user).Raw), func(schema string) bool { return !usable[schema] })
	for i, word := range words {
		if !word.IsName() || words.At(i+1).Is(".") && !words.At(i-1).Is(".") {
			continue
		}
		called, in := words.At(i+1).Is("("), schemas
		listed := words.At(i-1).Is("from", "join", "update", "into", "only", "using", "table", "truncate", ",", "(")
		if words.At(i - 1).Is(".") {
			in, listed = []string{words.At(i - 2).Text}, true
		}
		for _, schema := range in {
			for _, object := range l.named[[2]string{schema, word.Text}] {
				switch {
				case object.Function && called && (calls == nil || slices.Contains(calls, object.OID)):
					l.uses[text] = append(l.uses[text], l.want(node{object.OID, user, user, true}))
				case !object.Function && listed:
					l.uses[text] = append(l.uses[text], l.want(node{object.OID, actor, user, false}))
					listed = false // it hides those further along the path
				default:
					continue
				}
				if path != "" && !usable[schema] && !slices.Contains(text.Unusable, schema) {
					text.Unusable = append(text.Unusable, schema)
				}
			}
		}
	}
}

// onPath reports whether a relation's name alone means that relation to the worker.
func (l *loader) onPath(object rules.Object, schemas []string) bool {
	for _, schema := range schemas {
		if l.usable[l.Acting.OID][schema] && slices.ContainsFunc(l.named[[2]string{schema, object.Raw}], func(o rules.Object) bool { return !o.Function }) {
			return schema == object.Schema
		}
	}
	return false
}

func (l *loader) idOf(n node) string {
	switch found := l.nodes[n].(type) {
	case *Relation:
		return id(found.Name, found.As, found.User)
	case *Function:
		return id(found.Signature, "", found.Caller)
	}
	return ""
}
