package cause

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
)

// Facts are the rules in a form that can be stored and compared. They hold no
// setting's value.
type Facts struct {
	// Bound is true when row-level security applies to the worker.
	Bound bool `json:"bound"`
	// Holders are the relations, functions and roles that the facts are about.
	// One that only comes into view or leaves it has not changed.
	Holders []string `json:"holders"`
	List    []Fact   `json:"list"`
}

// Fact is the state of one thing.
type Fact struct {
	Kind   event.Kind `json:"kind"`
	Object string     `json:"object"`
	Holder string     `json:"holder"`
	// Aspect tells apart the facts of one object: a role's attributes.
	Aspect string `json:"aspect,omitempty"`
	Value  string `json:"value"`
	// Hash stands for a value that must not be shown, or is too long to.
	Hash string `json:"hash,omitempty"`
	// ForOthers marks a policy that does not apply to the worker.
	ForOthers bool `json:"for_others,omitempty"`
	// Grants is true when the fact gives the worker something, and false when it takes.
	Grants bool `json:"grants,omitempty"`
	// Make is the SQL that brings the fact about and Drop the SQL that ends it.
	// They are empty where that could give end users more.
	Make string `json:"make,omitempty"`
	Drop string `json:"drop,omitempty"`
}

// FactsOf lists what in the rules bears on the worker.
func FactsOf(r *rules.Rules, queue config.Queue) Facts {
	f := Facts{Bound: r.Base() != nil && r.Base().Bound}
	actors := []rules.Role{r.Login, r.Acting}
	for _, rel := range r.Used(rules.OnPath, rules.InPending, rules.InPolicy) {
		f.addRelation(r, rel)
		actors = append(actors, r.Role(rel.Actor))
	}
	for _, function := range r.Functions {
		f.addFunction(r, function)
	}
	for _, role := range actors {
		f.addAttributes(r, role)
		f.addGroups(r, role)
	}

	for _, name := range append(r.ClaimInputs(queue.Claim).Settings, "search_path", "role", "row_security", rules.ReadOnlySetting) {
		object := name + " for " + r.Login.Name
		f.hold(object)
		if value, set := r.Login.Defaults[name]; set {
			f.add(Fact{Kind: event.KindRoleSetting, Object: object, Holder: object, Value: "set", Hash: hash(object + value), Grants: true})
		}
	}
	return f
}

// hold reports whether the holder is new.
func (f *Facts) hold(holder string) bool {
	known := slices.Contains(f.Holders, holder)
	if !known {
		f.Holders = append(f.Holders, holder)
	}
	return !known
}

func (f *Facts) add(fact Fact) {
	if _, known := f.find(fact); !known {
		if shown := clip(fact.Value); shown != fact.Value {
			fact.Value, fact.Hash = shown, hash(fact.Value)
		}
		fact.Make = wholeOrNone(fact.Make)
		f.List = append(f.List, fact)
		f.hold(fact.Holder)
	}
}

func (f *Facts) find(like Fact) (Fact, bool) {
	for _, fact := range f.List {
		if fact.Kind == like.Kind && fact.Object == like.Object && fact.Aspect == like.Aspect {
			return fact, true
		}
	}
	return Fact{}, false
}

// hash is just long enough to show a change.
func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:3])
}

func unless(shared bool, format string, args ...any) string {
	if shared {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

func (f *Facts) addRelation(r *rules.Rules, rel *rules.Relation) {
	actor := r.Role(rel.Actor)
	shared := actor.EndUsers || actor.Lends
	add := func(fact Fact) {
		fact.Holder = rel.Name
		f.add(fact)
	}
	add(Fact{Kind: event.KindOwner, Object: rel.Name, Value: rel.Owner,
		Make: unless(shared || rel.IsView() && rel.Public, "ALTER TABLE %s OWNER TO %s;", rel.Name, rel.Owner)})
	f.add(Fact{Kind: event.KindGrant, Object: actor.Name + " on " + rel.Name, Holder: actor.Name + " on " + rel.Name, Value: privileges(rel)})

	if rel.IsView() {
		definition := "AS " + strings.TrimSpace(rel.Definition)
		if len(rel.Options) > 0 {
			definition = "WITH (" + strings.Join(rel.Options, ", ") + ") " + definition
		}
		add(Fact{Kind: event.KindView, Object: rel.Name, Value: definition,
			Make: unless(rel.Public, "CREATE OR REPLACE VIEW %s %s", rel.Name, definition)})
		return
	}

	security := Fact{Kind: event.KindRowSecurity, Object: rel.Name, Value: "off"}
	if rel.RowSecurity && rel.Forced {
		security.Value = "forced"
	} else if rel.RowSecurity {
		security.Value, security.Make = "on", unless(shared, "ALTER TABLE %s NO FORCE ROW LEVEL SECURITY;", rel.Name)
	}
	add(security)
	for _, policy := range rel.Policies {
		if !policy.ForActor && len(rel.Policies) > maxListed*5 {
			continue // one for each tenant's role, say; they are kept only to word a later change
		}
		object, definition := policy.Name+" ON "+rel.Name, policyDefinition(policy)
		add(Fact{
			Kind: event.KindPolicy, Object: policy.Name + " on " + rel.Name, Value: definition,
			ForOthers: !policy.ForActor, Grants: !policy.Restrictive,
			Make: unless(shared || policy.ForEndUsers, "CREATE POLICY %s %s;", object, definition),
			Drop: unless(shared || policy.ForEndUsers, "DROP POLICY %s;", object),
		})
	}
}

func policyDefinition(p rules.Policy) string {
	definition := fmt.Sprintf("FOR %s TO %s USING (%s)", strings.ToUpper(p.Command), strings.Join(p.Roles, ", "), p.Using)
	if p.Restrictive {
		definition = "AS RESTRICTIVE " + definition
	}
	if p.Check != "" {
		definition += " WITH CHECK (" + p.Check + ")"
	}
	return definition
}

func privileges(rel *rules.Relation) string {
	var held []string
	for _, command := range []event.Command{event.Select, event.Update, event.Delete} {
		if privilege := rel.Privileges[command]; privilege.Whole {
			held = append(held, strings.ToUpper(string(command)))
		} else if privilege.Any() {
			held = append(held, strings.ToUpper(string(command))+" ("+strings.Join(privilege.Columns, ", ")+")")
		}
	}
	spelt := strings.Join(orElse(held, []string{"none"}), ", ")
	if !rel.SchemaUsage {
		spelt += "; no USAGE on schema " + rel.Schema
	}
	return spelt
}

func (f *Facts) addFunction(r *rules.Rules, function rules.Function) {
	// It has no Make, as there is no knowing whose rules call it.
	f.add(Fact{Kind: event.KindFunction, Object: function.Signature, Holder: function.Signature, Value: strings.TrimSpace(function.Definition)})
	object, held := r.Acting.Name+" on "+function.Signature, "none"
	if function.Executable {
		held = "EXECUTE"
	}
	f.add(Fact{Kind: event.KindGrant, Object: object, Holder: object, Value: held})
}

func (f *Facts) addAttributes(r *rules.Rules, role rules.Role) {
	for attribute, has := range map[string]bool{"LOGIN": role.CanLogin, "SUPERUSER": role.Superuser, "BYPASSRLS": role.BypassRLS, "INHERIT": role.Inherit} {
		fact := Fact{Kind: event.KindRoleAttribute, Object: role.Name, Holder: "role " + role.Name, Aspect: attribute, Value: "NO" + attribute}
		if has {
			fact.Value, fact.Grants = attribute, true
			fact.Make = unless(role.EndUsers || role.Lends || attribute == "SUPERUSER", "ALTER ROLE %s %s;", role.Name, attribute)
		}
		f.add(fact)
	}
	if role.OID == r.Login.OID {
		object, held := role.Name+" on database "+r.Database, "none"
		if role.Connect {
			held = "CONNECT"
		}
		f.add(Fact{Kind: event.KindGrant, Object: object, Holder: object, Value: held})
	}
}

func (f *Facts) addGroups(r *rules.Rules, role rules.Role) {
	holder := "groups of " + role.Name
	if !f.hold(holder) {
		return
	}
	for _, membership := range role.Groups {
		fact := Fact{Kind: event.KindMembership, Object: role.Name + " in " + membership.Group, Holder: holder, Value: "member", Grants: true}
		options := ""
		if r.ServerVersion >= 160000 {
			options = fmt.Sprintf(" WITH INHERIT %t", membership.Inherit)
			if !membership.Inherit {
				fact.Value = "member, not inheriting"
			}
		}
		fact.Make = unless(role.EndUsers || role.Lends, "GRANT %s TO %s%s;", membership.Group, role.Name, options)
		f.add(fact)
		for _, group := range r.Roles {
			if group.Name == membership.Group {
				f.addGroups(r, group)
			}
		}
	}
}

// SameHolders reports whether two sets of facts are about the same things.
func (f *Facts) SameHolders(other Facts) bool { return slices.Equal(f.Holders, other.Holders) }
