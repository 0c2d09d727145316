package rules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Role is a database role.
type Role struct {
	OID       pg.OID
	Raw       string
	Name      string
	CanLogin  bool
	Superuser bool
	BypassRLS bool
	Inherit   bool
	Connect   bool // to this database
	// EndUsers is true of anon and authenticated, and of any group of theirs.
	EndUsers bool
	// Lends is true when end users read a view that it owns, and so borrow its rights.
	Lends bool
	// Assumed is true when some ordinary login, not the watcher, can switch to it.
	Assumed bool
	// HasMembers is true when a role other than the watcher and administrators is a member of it.
	HasMembers bool
	// Heirs are the quoted names of the roles that inherit its rights, other than
	// administrators and the roles through which the worker and the watcher log in.
	Heirs []string
	// Assumable lists, of the roles in Rules.Roles, those that it can switch to.
	Assumable []pg.OID
	Groups    []Membership
	// Defaults are the settings, by lower-case name, that a login as this role
	// starts with in this database. They may be secret.
	Defaults map[string]string
	// DefaultLevels lists where each of Defaults is set. The first level is in force.
	DefaultLevels map[string][]Level
}

// Level is where a setting's default is set.
type Level int

// The levels, in order of precedence.
const (
	ForRoleInDatabase Level = iota
	ForRole
	ForDatabase
	ForEveryone
)

// Membership is a role's direct membership of a group.
type Membership struct {
	Group   string // quoted
	Inherit bool
}

// Barred reports whether the catalog shows that no session can be this role. One
// without LOGIN is fine as long as some login can switch to it.
func (r Role) Barred() bool { return r.CanLogin && !r.Connect || !r.CanLogin && !r.Assumed }

// CanAssume reports whether the role may SET ROLE to another.
func (r Role) CanAssume(other Role) bool { return slices.Contains(r.Assumable, other.OID) }

// ReadOnly reports whether the worker's transactions start read-only, given what it sets for itself.
func (r *Rules) ReadOnly(settings map[string]string) bool {
	return isOn(cmp.Or(settings[ReadOnlySetting], r.Login.Defaults[ReadOnlySetting]))
}

// ReadOnlySetting makes a session's transactions start read-only.
const ReadOnlySetting = "default_transaction_read_only"

func isOn(value string) bool {
	return slices.Contains([]string{"on", "true", "t", "yes", "1"}, strings.ToLower(value))
}

// belongs reports whether a role is, or is a member of, the one with the given quoted name.
func (r *Rules) belongs(role Role, name string) bool {
	return role.Name == name || slices.ContainsFunc(r.Roles, func(group Role) bool {
		return slices.ContainsFunc(role.Groups, func(m Membership) bool { return m.Group == group.Name }) && r.belongs(group, name)
	})
}
