package rules

import (
	"context"
	_ "embed"
	"fmt"
	"maps"
	"slices"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sqltoken"
)

var (
	//go:embed table.sql
	tableSQL string
	//go:embed relations.sql
	relationsSQL string
	//go:embed functions.sql
	functionsSQL string
	//go:embed roles.sql
	rolesSQL string
	//go:embed installed.sql
	installedSQL string
	//go:embed names.sql
	namesSQL string
	//go:embed fingerprint.sql
	fingerprintSQL string
)

// endUserRoles are the roles that API gateways give to the public.
var endUserRoles = pg.Array([]string{"anon", "authenticated", "web_anon", "anonymous"})

// maxDepth bounds how often policies lead to functions that lead to tables with
// policies again. Beyond it a cause names less; the verdict is not affected.
const maxDepth = 4

// Subject says whose rules to load.
type Subject struct {
	Table   string // as written in SQL
	Pending string
	Login   string // raw role names
	Acting  string
	Reads   string // as written in SQL; empty for the table itself
	// ReadsOID is what Reads means in the worker's session, if that is known.
	ReadsOID pg.OID
	// WatcherAlsoReads are tables that the watcher's queries were seen to reach.
	WatcherAlsoReads []pg.OID
	Library          config.Library

	ClaimFunction string // as written in SQL
	Writes        []config.Write
	Needs         []config.Need
	// ProbeFunctions, if set, names the functions in the schema blindspot that go with some rules.
	ProbeFunctions func(*Rules) []string
}

// SettingError says that a setting of the queue does not fit the catalog.
type SettingError struct {
	Key          string // for config.Queue.Errorf
	Problem, Fix string // sentences
}

func (e *SettingError) Error() string { return e.Problem + " " + e.Fix }

// MissingError says that the subject names something that is not there.
type MissingError struct {
	Role string // raw; empty when it is the table that is missing
}

func (e *MissingError) Error() string {
	if e.Role == "" {
		return "the table does not exist"
	}
	return fmt.Sprintf("role %s does not exist", pg.Ident(e.Role))
}

// Load reads the rules in a transaction of its own, which after an error is left
// for the caller to roll back. limits is the statement that sets its time limits.
func Load(ctx context.Context, conn *pg.Conn, limits pg.Statement, subject Subject) (*Rules, error) {
	l, err := load(ctx, conn, subject, pg.SQL("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"), limits,
		// Just after a large migration, the catalog's statistics still say that it is small.
		pg.Fixed("SET LOCAL enable_seqscan = off"), pg.SQL("SAVEPOINT own_search_path"))
	if err != nil {
		return nil, err
	}
	for _, configured := range subject.Needs {
		need, err := l.loadNeed(ctx, subject, configured)
		if err != nil {
			return nil, err
		}
		l.Needs = append(l.Needs, need)
	}
	return l.Rules, l.takeFingerprint(ctx, subject)
}

// ownSearchPath undoes the loader's change of the search path.
var ownSearchPath = pg.SQL("ROLLBACK TO own_search_path")

// load reads the rules of one table, after running the opening statements.
func load(ctx context.Context, conn *pg.Conn, subject Subject, opening ...pg.Statement) (*loader, error) {
	var found struct {
		Rules
		WatcherOID, LoginOID, ActingOID pg.OID
		Siblings                        map[string]pg.OID
	}
	siblings := slices.Concat(slices.Collect(maps.Keys(subject.Library.Tables)), subject.Library.Required)
	err := conn.JSON(ctx, &found, append(opening, pg.Fixed(tableSQL, subject.Table, subject.Login, subject.Acting, subject.Reads, pg.Array(siblings)))...)
	switch {
	case err != nil:
		return nil, err
	case found.Table.OID == 0:
		return nil, &MissingError{}
	case found.LoginOID == 0:
		return nil, &MissingError{Role: subject.Login}
	case found.ActingOID == 0:
		return nil, &MissingError{Role: subject.Acting}
	}
	l := &loader{Rules: &found.Rules, conn: conn, worker: found.ActingOID, claimer: found.ActingOID, watcher: found.WatcherOID}
	switch {
	case subject.Reads == "":
		l.Reads = l.Table.OID
	case subject.ReadsOID != 0:
		l.Reads = subject.ReadsOID
	}

	if subject.ClaimFunction != "" {
		if err := l.findClaimFunction(ctx, subject.ClaimFunction); err != nil {
			return nil, err
		}
	}
	if err := l.findRoots(ctx, subject); err != nil {
		return nil, err
	}
	l.addLibraryRoots(subject.Library, found.Siblings)
	if err := l.loadReached(ctx); err != nil {
		return nil, err
	}
	if err := l.loadRoles(ctx, found.LoginOID); err != nil {
		return nil, err
	}
	l.sortPolicies()
	if l.ClaimFunction != nil {
		if err := l.readClaimFunction(ctx); err != nil {
			return nil, err
		}
	}
	if err := l.loadVolatile(ctx, subject.Writes); err != nil {
		return nil, err
	}
	return l, l.loadNames(ctx)
}

type loader struct {
	*Rules
	conn                     *pg.Conn
	worker, claimer, watcher pg.OID
	roots                    []root
}

type root struct {
	relation, actor pg.OID
	use             Use
}

func (l *loader) findRoots(ctx context.Context, subject Subject) error {
	l.roots = []root{{l.Reads, l.claimer, OnPath}, {l.Table.OID, l.watcher, ForWatcher}}
	if l.Reads != l.Table.OID {
		l.roots = append(l.roots, root{l.Table.OID, l.claimer, Directly})
	}
	for _, oid := range subject.WatcherAlsoReads {
		l.roots = append(l.roots, root{oid, l.watcher, ForWatcher})
	}
	if !slices.ContainsFunc(codeOf(subject.Pending), func(t sqltoken.Token) bool { return t.Is("select", "table") }) {
		return nil
	}
	// Parsing the condition locks what it names, though it is never run.
	var named []pg.OID
	err := l.conn.JSON(ctx, &named,
		pg.SQL("SELECT FROM "+l.Table.Name+" WHERE false AND "+pg.Condition(subject.Pending)),
		pg.SQL(`SELECT json_agg(c.oid::int8) FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
			WHERE l.pid = pg_backend_pid() AND c.relnamespace <> 'pg_catalog'::regnamespace AND c.oid <> $1`, l.Table.OID.String()))
	if pg.Rejected(err) {
		// The probe that follows gets the same error, and reports it.
		_, err = l.conn.Run(ctx, ownSearchPath)
	}
	for _, oid := range named {
		l.roots = append(l.roots, root{oid, l.claimer, InPending}, root{oid, l.watcher, ForWatcher})
	}
	return err
}

func (l *loader) addLibraryRoots(library config.Library, siblings map[string]pg.OID) {
	for name, oid := range siblings {
		if slices.Contains(library.Required, name) {
			l.roots = append(l.roots, root{oid, l.claimer, InPending})
		} else {
			l.roots = append(l.roots, root{oid, l.claimer, InLibrary})
		}
	}
}

// loadReached follows relations to functions and back until nothing is new.
func (l *loader) loadReached(ctx context.Context) error {
	for range maxDepth {
		var oids, actors []pg.OID
		var uses []string
		for _, r := range l.roots {
			oids, actors, uses = append(oids, r.relation), append(actors, r.actor), append(uses, string(r.use))
		}
		l.Relations, l.Functions = nil, nil
		// With only pg_catalog on the path, deparsed SQL names every schema.
		err := l.conn.JSON(ctx, &l.Relations, pg.SQL("SET LOCAL search_path = pg_catalog"),
			pg.Fixed(relationsSQL, pg.OIDs(oids), pg.OIDs(actors), pg.Array(uses), l.claimer.String(), l.watcher.String(), endUserRoles))
		if err != nil {
			return err
		}
		if calls := l.calls(); len(calls) > 0 {
			if err := l.conn.JSON(ctx, &l.Functions, pg.Fixed(functionsSQL, pg.OIDs(calls), l.claimer.String())); err != nil {
				return err
			}
		}
		known := len(l.roots)
		for _, function := range l.Functions {
			for _, oid := range function.Reads {
				if next := (root{oid, l.claimer, InPolicy}); !slices.Contains(l.roots, next) {
					l.roots = append(l.roots, next)
				}
			}
		}
		if len(l.roots) == known {
			break
		}
	}
	return nil
}

func (l *loader) calls() []pg.OID {
	var calls []pg.OID
	for _, rel := range l.Used(OnPath, InPending, InPolicy) {
		calls = append(calls, rel.Calls...)
		for _, policy := range rel.Policies {
			if policy.ForActor && policy.Command != string(Insert) {
				calls = append(calls, policy.Calls...)
			}
		}
	}
	return calls
}

func (l *loader) loadRoles(ctx context.Context, login pg.OID) error {
	wanted := []pg.OID{login, l.worker, l.claimer, l.watcher}
	if l.ClaimFunction != nil {
		wanted = append(wanted, l.ClaimFunction.Owner)
	}
	for _, rel := range l.Relations {
		wanted = append(wanted, rel.Actor)
	}
	slices.Sort(wanted)
	maySet := "SET"
	if l.ServerVersion < 160000 {
		maySet = "MEMBER"
	}
	err := l.conn.JSON(ctx, &l.Roles, pg.Fixed(rolesSQL, pg.OIDs(slices.Compact(wanted)), l.watcher.String(), endUserRoles, maySet))
	for i, role := range l.Roles {
		// A worker that is known only by a group logs in as one of that group's heirs.
		l.Roles[i].Heirs = slices.DeleteFunc(role.Heirs, func(heir string) bool {
			return !l.Role(login).CanLogin || l.belongs(l.Role(login), heir)
		})
	}
	l.Login, l.Acting, l.Claimer, l.Watcher = l.Role(login), l.Role(l.worker), l.Role(l.claimer), l.Role(l.watcher)
	return err
}

// sortPolicies moves the policies without USING to CheckOnly, and marks those that except the watcher.
func (l *loader) sortPolicies() {
	for i := range l.Relations {
		rel := &l.Relations[i]
		all := rel.Policies
		rel.Policies = nil
		for _, policy := range all {
			policy.exemptsActor = rel.Use == ForWatcher && policy.excepts(l.Watcher)
			if policy.Using == "" {
				rel.CheckOnly = append(rel.CheckOnly, policy)
			} else {
				rel.Policies = append(rel.Policies, policy)
			}
		}
	}
}
