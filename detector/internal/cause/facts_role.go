package cause

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

func (l *factLister) addAttributes(role rules.Role) {
	attributes := []struct {
		name string
		held bool
	}{{"LOGIN", role.CanLogin}, {"SUPERUSER", role.Superuser}, {"BYPASSRLS", role.BypassRLS}, {"INHERIT", role.Inherit}}
	for _, attribute := range attributes {
		fact := Fact{Kind: event.KindRoleAttribute, Object: role.Name, Holder: "role " + role.Name, Aspect: attribute.name, Value: "NO" + attribute.name}
		if attribute.held {
			fact.Value, fact.Grants = attribute.name, true
			fact.Make = humanize.If(!servesEndUsers(role) && attribute.name != "SUPERUSER", "ALTER ROLE "+role.Name+" "+attribute.name+";")
			fact.Note = l.whoCanRestore(attribute.name)
		}
		l.add(fact)
	}
	if role.OID == l.rules.Login.OID {
		object := role.Name + " on database " + l.rules.Database
		l.add(Fact{Kind: event.KindGrant, Object: object, Holder: object, Value: cmp.Or(humanize.If(role.Connect, "CONNECT"), "none")})
	}
}

func (l *factLister) whoCanRestore(attribute string) string {
	switch {
	case attribute == "SUPERUSER":
		return "No SQL is given, because a worker does not need to be a superuser."
	case attribute != "BYPASSRLS":
		return ""
	case l.rules.ServerVersion >= 160000:
		return "Only a superuser, or an administrator who has BYPASSRLS, can run this."
	default:
		return superuserOnly
	}
}

func (l *factLister) addGroups(role rules.Role) {
	holder := "groups of " + role.Name
	if !l.hold(holder) {
		return
	}
	for _, membership := range role.Groups {
		group := l.roleNamed(membership.Group)
		fact := Fact{
			Kind: event.KindMembership, Object: role.Name + " in " + membership.Group, Holder: holder, Value: "member",
			Grants: true, Incidental: !l.matters(group), Note: humanize.If(group.Superuser, superuserOnly),
		}
		options := ""
		if l.rules.ServerVersion >= 160000 {
			options = fmt.Sprintf(" WITH INHERIT %t", membership.Inherit)
			if !membership.Inherit {
				fact.Value = "member, not inheriting"
			}
		}
		fact.Make = humanize.If(!servesEndUsers(role), "GRANT "+membership.Group+" TO "+role.Name+options+";")
		l.add(fact)
		l.addGroups(group)
	}
}

func (l *factLister) roleNamed(name string) rules.Role {
	for _, role := range l.rules.Roles {
		if role.Name == name {
			return role
		}
	}
	return rules.Role{}
}

// matters reports whether membership of a group can decide which jobs the worker gets.
func (l *factLister) matters(group rules.Role) bool {
	if group.OID == l.rules.Acting.OID || strings.HasSuffix(group.Raw, "_all_data") {
		return true
	}
	asks := func(sql string) bool { return rules.Mentions(sql, "pg_has_role") || rules.Mentions(sql, group.Raw) }
	for _, rel := range l.rules.Used(rules.OnPath, rules.InPending, rules.InPolicy) {
		inPolicy := slices.ContainsFunc(rel.Policies, func(p rules.Policy) bool { return slices.Contains(p.Roles, group.Name) || asks(p.Using) })
		if inPolicy || rel.Owner == group.Name || slices.Contains(rel.Grantees, group.Name) || asks(rel.Definition) {
			return true
		}
	}
	return slices.ContainsFunc(l.rules.Functions, func(f rules.Function) bool { return asks(f.Definition) }) ||
		slices.ContainsFunc(group.Groups, func(m rules.Membership) bool { return l.matters(l.roleNamed(m.Group)) })
}

// addDefault adds the value that the worker's login gives a setting, if it gives one.
func (l *factLister) addDefault(name string) {
	object := name + " for " + l.rules.Login.Name
	l.hold(object)
	value, set := l.rules.Login.Defaults[name]
	if !set {
		return
	}
	levels := l.rules.Login.DefaultLevels[name]
	fact := Fact{
		Kind: event.KindRoleSetting, Object: object, Holder: object, Value: "set", Grants: true,
		Hash: slowHash(object, []string{value}), format1Hash: fastHash(object+value, format1HashBytes),
		Drop: alterDefault(l.rules, levels[0], "RESET "+settingName(name)),
		Note: humanize.If(strings.Contains(name, "."), superuserOnly),
	}
	for _, level := range levels {
		fact.Shape += strconv.Itoa(int(level))
	}
	// Any other value may be a secret. PostgreSQL stores this one as a list of quoted names.
	if name == "search_path" && searchPath.MatchString(value) {
		fact.Make = alterDefault(l.rules, levels[0], "SET search_path = "+value)
	}
	l.add(fact)
}

var (
	searchPath = regexp.MustCompile(`^(?:(?:\w+|"(?:[^"]|"")+")(?:, |$))+$`)
	plainName  = regexp.MustCompile(`^[a-z_]+$`)
)

func settingName(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return pg.Ident(name)
}

// alterDefault returns the ALTER ROLE that applies an action to a default of the
// worker's login. It returns "" if other roles' sessions share the default.
func alterDefault(r *rules.Rules, level rules.Level, action string) string {
	switch {
	case r.Login.EndUsers || r.Login.OID != r.Acting.OID && action != "RESET role":
		return "" // a login that switches role, as an API gateway's does, serves other roles too
	case level == rules.ForRoleInDatabase:
		return fmt.Sprintf("ALTER ROLE %s IN DATABASE %s %s;", r.Login.Name, r.Database, action)
	case level == rules.ForRole:
		return fmt.Sprintf("ALTER ROLE %s %s;", r.Login.Name, action)
	default:
		return ""
	}
}
