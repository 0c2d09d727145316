package access

import (
	"cmp"
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/expr"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// readings has the part of both snapshots that bears on some losses, as package cause takes it.
type readings struct {
	now      *rules.Rules
	changes  []cause.Change
	settings []string
	// These are the relations and functions on each side.
	relations [2][]*Relation
	functions [2][]*Function
}

func (c *comparison) readings(was, is []string, losses []loss) readings {
	relationsA, functionsA := c.was.reach(was...)
	relationsB, functionsB := c.is.reach(is...)
	r := readings{settings: slices.Concat(settingsRead(relationsA, functionsA), settingsRead(relationsB, functionsB))}
	r.relations, r.functions = [2][]*Relation{relationsA, relationsB}, [2][]*Function{functionsA, functionsB}
	before := c.asRules(c.was, relationsA, functionsA, relationsB)
	r.now = c.asRules(c.is, relationsB, functionsB, relationsB)
	for i, f := range functionsA {
		if j := slices.IndexFunc(functionsB, func(now *Function) bool { return now.Signature == f.Signature }); j >= 0 && f.User == functionsB[j].User &&
			(f.stale || slices.Equal(f.Definition.Uses, functionsB[j].Definition.Uses) && c.sameCode(f, functionsB[j])) {
			before.Functions[i].Definition = r.now.Functions[j].Definition
		}
	}
	var commands []event.Command
	for _, l := range losses {
		commands = append(commands, l.command, event.Select)
	}
	r.changes = cause.Narrowings(before, r.now, commands, slices.Concat(r.settings, sessionSettings))
	r.changes = append(r.changes, c.changedOwners(functionsA, functionsB)...)
	return r
}

// notes lists the changes that are in no rule's text.
func (r readings) notes() (notes []note) {
	for _, rel := range r.relations[0] {
		notes = append(notes, rel.notes...)
	}
	for _, f := range r.functions[0] {
		notes = append(notes, f.notes...)
	}
	return notes
}

// changedOwners lists the functions that run as another role than they did.
func (c *comparison) changedOwners(was, is []*Function) []cause.Change {
	var changes []cause.Change
	for _, a := range was {
		for _, b := range is {
			if from, to := cmp.Or(a.User, c.was.Worker.Role), cmp.Or(b.User, c.is.Worker.Role); a.Signature == b.Signature && a.Caller == b.Caller && from != to {
				change := cause.Change{Narrows: true}
				change.Difference = event.Difference{Kind: event.KindOwner, Object: a.Signature, Before: from, After: to,
					Summary: "Function " + a.Signature + " runs as " + to + ", and ran as " + from}
				changes = append(changes, change)
			}
		}
	}
	return changes
}

// asRules turns a part of a snapshot back into rules. Who else uses a relation, which
// decides whether an undo is safe, is taken from the relations as they are now.
func (c *comparison) asRules(s *Snapshot, relations []*Relation, functions []*Function, now []*Relation) *rules.Rules {
	r := &rules.Rules{ServerVersion: c.is.live.ServerVersion, Database: c.is.live.Database, Watcher: c.is.live.Watcher}
	byName := map[string]rules.Role{}
	for i, stored := range s.Roles {
		role := rules.Role{OID: ^pg.OID(i), Name: stored.Name, Raw: rawName(stored.Name)} //nolint:gosec // any number that no role has
		if i := slices.IndexFunc(c.is.live.Roles, func(live rules.Role) bool { return live.Name == stored.Name }); i >= 0 {
			role = c.is.live.Roles[i]
		}
		for name, held := range attributes(&role) {
			*held = slices.Contains(stored.Attributes, name)
		}
		role.Groups, role.Defaults, role.DefaultLevels = nil, map[string]string{}, map[string][]rules.Level{}
		for _, group := range slices.Concat(stored.Inherits, stored.MemberOf) {
			role.Groups = append(role.Groups, rules.Membership{Group: group, Inherit: slices.Contains(stored.Inherits, group)})
		}
		for name, value := range s.Worker.Defaults {
			role.Defaults[name], role.DefaultLevels[name] = value.Value, value.Levels
		}
		r.Roles, byName[role.Name] = append(r.Roles, role), role
	}
	r.Login, r.Acting, r.Claimer = byName[s.Worker.Login], byName[s.Worker.Role], byName[s.Worker.Role]
	for _, rel := range relations {
		i := slices.IndexFunc(now, func(other *Relation) bool { return other.Name == rel.Name })
		if i >= 0 {
			r.Relations = append(r.Relations, asRelation(rel, now[i], byName[cmp.Or(rel.As, s.Worker.Role)]))
		}
	}
	for _, f := range functions {
		r.Functions = append(r.Functions, rules.Function{Signature: f.Signature, Definition: f.Definition.SQL, Executable: f.Executable})
	}
	return r
}

func asRelation(rel, now *Relation, actor rules.Role) rules.Relation {
	out := *now.live
	out.Use, out.Actor, out.Owner, out.OwnedByActor = rules.OnPath, actor.OID, rel.Owner, rel.Owned
	out.RowSecurity, out.Forced, out.Bound, out.SchemaUsage, out.Options = rel.RowSecurity, rel.Forced, rel.Bound, !rel.NoUsage, rel.Options
	out.Definition, out.Policies, out.CheckOnly, out.Privileges = spelledAs(rel.View, now.View), nil, nil, map[event.Command]rules.Privilege{}
	if rel.Owner != now.Owner {
		out.Ownership.MayCreate = true // what is known of that is about the present owner
	}
	for command, columns := range rel.Privileges {
		out.Privileges[command] = rules.Privilege{Whole: rel.grants(command, wholeTable), Columns: columns}
	}
	for _, p := range rel.Policies {
		policy := rules.Policy{Name: p.Name, Raw: rawName(p.Name), Command: p.Command, Restrictive: p.Restrictive, Roles: p.Roles,
			ForActor: !p.ForOthers, Using: p.Using.String(), Check: p.Check.String(), ForEndUsers: !slices.Equal(p.Roles, []string{actor.Name})}
		for _, other := range now.Policies {
			gone := !slices.ContainsFunc(now.Policies, func(n *Policy) bool { return n.Name == p.Name })
			using, check := spelledAs(p.Using, other.Using), spelledAs(p.Check, other.Check)
			renamed := gone && other.Command == p.Command && slices.Equal(other.Roles, p.Roles) && other.Restrictive == p.Restrictive &&
				using == other.Using.String() && check == other.Check.String()
			if other.Name == p.Name || renamed {
				policy.Name, policy.Raw, policy.Using, policy.Check = other.Name, rawName(other.Name), using, check
			}
		}
		if policy.Using == "" {
			out.CheckOnly = append(out.CheckOnly, policy)
		} else {
			out.Policies = append(out.Policies, policy)
		}
	}
	return out
}

// spelledAs returns a text as another spells it, if they differ in nothing else.
func spelledAs(text, other *Text) string {
	if text != nil && other != nil && expr.Unqualify(text.seq()).Key() == expr.Unqualify(other.seq()).Key() {
		return other.SQL
	}
	return text.String()
}
