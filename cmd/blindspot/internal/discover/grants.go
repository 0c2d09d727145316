package discover

import (
	"fmt"
	"slices"
	"strings"
)

// Script is SQL that one role can run as a whole.
type Script struct {
	// RunAs is empty for the login that made the survey, and otherwise says who
	// must run it: "an administrator", or an owner's name.
	RunAs string
	SQL   string
}

const administrator = "an administrator"

// Scripts returns, in order, the SQL that gives the watcher what it lacks. There is
// at most one script, unless the login lacks the right to some of it.
func (s *Survey) Scripts() []Script {
	var scripts []Script
	add := func(runAs string, statements ...string) {
		i := slices.IndexFunc(scripts, func(script Script) bool { return script.RunAs == runAs })
		if i < 0 {
			i = len(scripts)
			scripts = append(scripts, Script{RunAs: runAs})
		}
		scripts[i].SQL += printable(strings.Join(statements, "\n")) + "\n"
	}
	create := "CREATE ROLE " + s.watcher.Name + " LOGIN NOINHERIT"
	if s.watcher.BypassRLS {
		create += " BYPASSRLS"
	}
	if !s.watcher.exists && s.mayCreateRoles() {
		add("", create+";")
	} else if !s.watcher.exists {
		add(administrator, create+";")
	}

	owners, statements := s.ownerStatements()
	for _, owner := range owners {
		switch r := s.Roles[owner]; {
		case r.Inherited:
			add("", statements[owner]...)
		case r.Assumable:
			add("", slices.Concat([]string{"SET ROLE " + r.Name + ";"}, statements[owner], []string{"RESET ROLE;"})...)
		case owner == "pg_database_owner":
			add(s.Roles[s.Database.Owner].Name, statements[owner]...)
		default:
			add(r.Name, statements[owner]...)
		}
	}
	return scripts
}

// ownerStatements returns what only an object's owner can do, by owner.
func (s *Survey) ownerStatements() (owners []string, statements map[string][]string) {
	statements = map[string][]string{}
	add := func(owner, format string, args ...any) {
		if statements[owner] == nil {
			owners = append(owners, owner)
		}
		statements[owner] = append(statements[owner], fmt.Sprintf(format, args...))
	}
	w := s.watcher
	if !s.Database.Open && !w.Connects {
		add(s.Database.Owner, "GRANT CONNECT ON DATABASE %s TO %s;", s.Database.Name, w.Name)
	}
	entered := slices.Clone(w.Schemas)
	for _, g := range s.grants {
		if schema := s.Schemas[g.Schema]; !schema.Open && !slices.Contains(entered, g.Schema) {
			entered = append(entered, g.Schema)
			add(schema.Owner, "GRANT USAGE ON SCHEMA %s TO %s;", schema.Name, w.Name)
		}
		if missing := without(g.columns, g.Granted); len(missing) > 0 {
			add(g.Owner, "GRANT SELECT (%s) ON %s TO %s;", strings.Join(missing, ", "), g.Name, w.Name)
		}
		// The policy is made even while row-level security is off, so that it is there when that is turned on.
		if s.filtered(g) && !g.Policy {
			add(g.Owner, "CREATE POLICY %s ON %s FOR SELECT TO %s USING (true);", g.FreeName, g.Name, w.Name)
		}
	}
	return owners, statements
}

// surplus returns the SQL that takes from an existing watcher what it can do without.
func (s *Survey) surplus() (statements []string) {
	w, groups := s.watcher, s.watcher.Groups
	for _, q := range s.cfg.Queues {
		for _, name := range []string{q.Worker.Role, q.Worker.Settings["role"]} {
			if slices.Contains(groups, name) {
				groups = without(groups, []string{name})
				statements = append(statements, fmt.Sprintf("REVOKE %s FROM %s;", s.Roles[name].Name, w.Name))
			}
		}
	}
	for _, g := range s.grants {
		if g.Whole && s.parseError == nil {
			statements = append(statements, fmt.Sprintf("REVOKE SELECT ON %s FROM %s; GRANT SELECT (%s) ON %[1]s TO %[2]s;", g.Name, w.Name, strings.Join(g.columns, ", ")))
		}
	}
	return statements
}

// Indexes returns a CREATE INDEX for each queue whose pending condition has none.
func (s *Survey) Indexes() (statements []string) {
	for _, q := range s.queues {
		if q.index != "" {
			statements = append(statements, printable(q.index))
		}
	}
	return statements
}

// SQL returns the scripts for a migration, which must not hold the password.
func (s *Survey) SQL() string {
	if s.watcher.exists {
		return s.joinedScripts()
	}
	return "-- The new role has no password. Set one afterwards, outside this file. In psql:\n--   " +
		strings.Join(s.passwordCommands(), "\n--   ") + "\n" + s.joinedScripts()
}

// passwordCommands returns the psql commands that ask for the watcher's password and set it.
func (s *Survey) passwordCommands() []string {
	if s.onNeon() {
		return []string{`\prompt 'Password for the watcher: ' password`, "ALTER ROLE " + s.watcher.Name + " PASSWORD :'password';"}
	}
	return []string{`\password ` + s.watcher.Name}
}

// joinedScripts returns the scripts as one, with a comment where another role must take over.
func (s *Survey) joinedScripts() string {
	var sql strings.Builder
	scripts := s.Scripts()
	if s.parseError != nil && len(scripts) > 0 {
		sql.WriteString(printable(fmt.Sprintf("-- %s could not try the settings of %s, so a column may be missing. Run init again as the table's owner.",
			s.me().Name, some(s.unparsed))) + "\n")
	}
	for _, script := range scripts {
		switch {
		case script.RunAs != "":
			sql.WriteString(printable(fmt.Sprintf("-- As %s, since %s may not:", script.RunAs, s.me().Name)) + "\n")
		case len(scripts) > 1:
			sql.WriteString(printable("-- As "+s.me().Name+":") + "\n")
		}
		sql.WriteString(script.SQL)
	}
	return sql.String()
}
