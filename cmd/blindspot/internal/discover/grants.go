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

// bypassesRLS reports whether the watcher has or gets BYPASSRLS. Otherwise it needs policies.
func (s *Survey) bypassesRLS() bool {
	if existing := s.Roles[Watcher]; existing != nil {
		return existing.BypassRLS || existing.Superuser
	}
	return s.mayGrantBypassRLS()
}

// Scripts returns, in order, the SQL that makes the watcher. There is one script
// unless the login lacks the right to some of it.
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
	if statements := s.roleStatements(); len(statements) > 0 && s.mayCreateRoles() {
		add("", statements...)
	} else if len(statements) > 0 {
		add(administrator, statements...)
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

func (s *Survey) roleStatements() (statements []string) {
	if s.Roles[Watcher] == nil {
		create := "CREATE ROLE " + Watcher + " LOGIN NOINHERIT"
		if s.bypassesRLS() {
			create += " BYPASSRLS"
		}
		statements = append(statements, create+";")
	}
	options := ""
	if s.hasRoleOptions() {
		options = " WITH INHERIT FALSE, SET TRUE"
	}
	granted := map[*role]bool{}
	for _, q := range s.queues {
		if w := q.worker; w.variable == "" && !w.HasWatcher && !granted[w.role] {
			granted[w.role] = true
			statements = append(statements, fmt.Sprintf("GRANT %s TO %s%s;", w.Name, Watcher, options))
		}
	}
	return statements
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
	if !s.Database.Open {
		add(s.Database.Owner, "GRANT CONNECT ON DATABASE %s TO %s;", s.Database.Name, Watcher)
	}
	entered := map[string]bool{}
	for _, t := range s.watched() {
		if schema := s.Schemas[t.Schema]; !schema.Open && !entered[t.Schema] {
			entered[t.Schema] = true
			add(schema.Owner, "GRANT USAGE ON SCHEMA %s TO %s;", schema.Name, Watcher)
		}
		add(t.Owner, "GRANT SELECT ON %s TO %s;", t.Name, Watcher)
		// The policy is made even while row-level security is off, so that it is there when that is turned on.
		if !s.bypassesRLS() && !s.access[t.OID].HasWatcherPolicy {
			add(t.Owner, "CREATE POLICY %s ON %s FOR SELECT TO %s USING (true);", watcherPolicy, t.Name, Watcher)
		}
	}
	s.grantHistories(s.histories, entered, add)
	return owners, statements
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
	if s.Roles[Watcher] != nil {
		return s.joinedScripts()
	}
	return "-- The new role has no password. Set one afterwards, outside this file. In psql:\n--   " +
		strings.Join(s.passwordCommands(), "\n--   ") + "\n" + s.joinedScripts()
}

// passwordCommands returns the psql commands that ask for the watcher's password and set it.
func (s *Survey) passwordCommands() []string {
	if s.onNeon() {
		return []string{`\prompt 'Password for the watcher: ' password`, "ALTER ROLE " + Watcher + " PASSWORD :'password';"}
	}
	return []string{`\password ` + Watcher}
}

// joinedScripts returns the scripts as one, with a comment where another role must take over.
func (s *Survey) joinedScripts() string {
	var sql strings.Builder
	scripts := s.Scripts()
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
