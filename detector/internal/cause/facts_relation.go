package cause

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// maxPoliciesKept is how many policies a table can have before those for other roles
// are left out. They only serve to show what a policy was before it came to apply to the worker.
const maxPoliciesKept = 100

func (l *factLister) addRelation(rel *rules.Relation) {
	actor := l.rules.Role(rel.Actor)
	l.addOwners(rel, actor)
	object := actor.Name + " on " + rel.Name
	l.add(Fact{Kind: event.KindGrant, Object: object, Holder: object, Value: privileges(rel)})
	if rel.IsView() {
		l.addView(rel)
		return
	}

	security := Fact{Kind: event.KindRowSecurity, Object: rel.Name, Holder: rel.Name, Value: "off"}
	switch {
	case rel.RowSecurity && rel.Forced:
		security.Value = "forced"
	case rel.RowSecurity:
		security.Value, security.Incidental = "on", !rel.OwnedByActor
		security.Make = humanize.If(rel.OwnedByActor && !servesEndUsers(actor), "ALTER TABLE "+rel.Name+" NO FORCE ROW LEVEL SECURITY;")
	}
	l.add(security)
	for _, policy := range slices.Concat(rel.Policies, rel.CheckOnly) {
		if policy.Command != string(rules.Insert) && (policy.ForActor || len(rel.Policies) <= maxPoliciesKept) {
			l.addPolicy(rel, policy, actor)
		}
	}
}

// addOwners adds the owners of a relation and of its schema, which REASSIGN OWNED changes together.
func (l *factLister) addOwners(rel *rules.Relation, actor rules.Role) {
	ownership := rel.Ownership
	sharedView := rel.IsView() && (rel.Public || rel.Shared)
	restorable := !servesEndUsers(actor) && !sharedView
	owner := Fact{
		Kind: event.KindOwner, Object: rel.Name, Holder: rel.Name, Value: rel.Owner,
		Incidental: !rel.OwnedByActor && !rel.IsView(),
		Note:       humanize.If(ownership.BySuperuser, superuserOnly),
	}
	sql := fmt.Sprintf("ALTER TABLE %s OWNER TO %s;", rel.Name, rel.Owner)
	if !ownership.MayCreate {
		// Unless a superuser runs it, the new owner must have CREATE on the schema at that moment.
		sql = fmt.Sprintf("GRANT CREATE ON SCHEMA %s TO %s;\n%s\nREVOKE CREATE ON SCHEMA %[1]s FROM %[2]s;", rel.Schema, rel.Owner, sql)
	}
	owner.Make = humanize.If(restorable, sql)
	l.add(owner)

	schema := schemaPrefix + rel.Schema
	concerned := ownership.SchemaByActor || !owner.Incidental && ownership.SchemaOwner == rel.Owner
	l.add(Fact{
		Kind: event.KindOwner, Object: schema, Holder: schema, Value: ownership.SchemaOwner,
		ForOthers: !concerned, Incidental: !concerned,
		Make: humanize.If(restorable, fmt.Sprintf("ALTER SCHEMA %s OWNER TO %s;", rel.Schema, ownership.SchemaOwner)),
		Note: humanize.If(ownership.SchemaBySuperuser, superuserOnly),
	})
}

const schemaPrefix = "schema "

func (l *factLister) addView(view *rules.Relation) {
	definition := "AS " + strings.TrimSpace(view.Definition)
	if len(view.Options) > 0 {
		definition = "WITH (" + strings.Join(view.Options, ", ") + ") " + definition
	}
	l.addDefinition(Fact{
		Kind: event.KindView, Object: view.Name, Holder: view.Name, Value: definition,
		Make: humanize.If(!view.Public && !view.Shared, "CREATE OR REPLACE VIEW "+view.Name+" "+definition),
	})
}

const restrictivePrefix = "AS RESTRICTIVE "

func (l *factLister) addPolicy(rel *rules.Relation, policy rules.Policy, actor rules.Role) {
	head := humanize.If(policy.Restrictive, restrictivePrefix) + "FOR " + strings.ToUpper(policy.Command) + " TO " + strings.Join(policy.Roles, ", ")
	clauses := humanize.If(policy.Using != "", " USING ("+policy.Using+")") + humanize.If(policy.Check != "", " WITH CHECK ("+policy.Check+")")
	object := policy.Name + " ON " + rel.Name

	affectsOthers := rel.Shared && !slices.Equal(policy.Roles, []string{actor.Name})
	restorable := !servesEndUsers(actor) && !affectsOthers
	command := event.Command(policy.Command)
	needed := policy.Command == "all" || slices.Contains(l.queue.Claim, command) || slices.Contains(l.queue.Library.Commands, command) ||
		command == event.Update && len(l.queue.Writes) > 0
	l.addDefinition(Fact{
		Kind: event.KindPolicy, Object: policyObject(rel, policy), Holder: rel.Name, Value: head + clauses,
		ForOthers: !policy.ForActor, Incidental: !needed, Grants: !policy.Restrictive,
		Make:  humanize.If(restorable && !policy.ForEndUsers, "CREATE POLICY "+object+" "+head+clauses+";"),
		Drop:  humanize.If(restorable, "DROP POLICY "+object+";"),
		Alter: humanize.If(restorable && clauses != "", "ALTER POLICY "+object+clauses+";"),
		Shape: fmt.Sprint(head, " ", policy.Using != "", policy.Check != ""),
	})
}

func policyObject(rel *rules.Relation, policy rules.Policy) string {
	return policy.Name + " on " + rel.Name
}

// privileges describes what the actor holds on a relation, such as "SELECT, UPDATE (status)".
func privileges(rel *rules.Relation) string {
	var held []string
	for _, command := range []event.Command{event.Select, event.Update, event.Delete} {
		if privilege := rel.Privileges[command]; privilege.Whole {
			held = append(held, keyword(command))
		} else if privilege.Any() {
			held = append(held, onColumns(command, privilege.Columns))
		}
	}
	return cmp.Or(strings.Join(held, ", "), "none") + humanize.If(!rel.SchemaUsage, "; no USAGE on schema "+rel.Schema)
}

func onColumns(command event.Command, columns []string) string {
	return keyword(command) + " (" + strings.Join(columns, ", ") + ")"
}
