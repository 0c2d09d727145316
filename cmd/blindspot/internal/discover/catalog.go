package discover

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

var (
	//go:embed server.sql
	serverSQL string
	//go:embed details.sql
	detailsSQL string
	//go:embed claims.sql
	claimsSQL string
	//go:embed statements.sql
	statementsSQL string
	//go:embed tenants.sql
	tenantsSQL string
	//go:embed access.sql
	accessSQL string
)

// In all of these Raw is a name as stored, and Name is as written in SQL.

// server is the database as the login sees it.
type server struct {
	Version        int
	Login, Me      string // session_user and current_user
	Database       container
	OtherDatabases []string
	Schemas        map[string]container
	Roles          map[string]*role
	Tables         []*table
	// GuardedForPublic is a table, if there is one, on which only row-level security limits PUBLIC.
	GuardedForPublic string
}

// container is a database or a schema.
type container struct {
	Raw, Name, Owner string
	Open             bool // every role may enter
	Writable         bool // PUBLIC may create objects in the schema
}

type role struct {
	Raw, Name                                  string
	CanLogin, Superuser, CreateRole, BypassRLS bool

	Powerful   bool // it is, or can become, a role that administers the server
	EndUsers   bool // anon or authenticated, or a group of theirs
	ThroughAPI bool // PostgREST's authenticator can become it

	// NoPasswordVia is rds_iam or rds_ad if the role is a member of one, even through
	// other roles. Amazon RDS turns off password login for every such member.
	NoPasswordVia string

	// Whether the surveying login inherits its rights, may SET ROLE to it, and may grant it.
	Inherited, Assumable, Administered bool
}

type table struct {
	OID                      pg.OID
	Schema, Raw, Name, Owner string
	Partition, Extension     bool
	Columns                  []column
}

type column struct {
	Raw, Name string
	NotNull   bool
	Type      uint32
	Category  string // pg_type.typcategory
}

// details is what is read only of a table that may be a queue.
type details struct {
	Predicates []string // of its partial indexes
	Values     map[string]columnValues
}

type columnValues struct {
	Default, Checks string // SQL
	Labels, Common  []string
	Digits          int // of the largest number in the statistics
}

// access lists a table's policies and the roles that can use it.
type access struct {
	Policies   string // their USING expressions
	Users      []user
	References []reference
}

// reference is a foreign key to another table.
type reference struct {
	Table, Where string
	Ambiguous    bool // the two tables have another foreign key between them
}

type user struct {
	Role                                string
	Updates, Deletes, Granted, InPolicy bool
	Connected, AsWorker, Claiming       bool

	calls bool // it was granted the claim function
	lends bool // that function runs with its rights
}

// limits are local to one batch, because a pooler hands the session to other clients.
var limits = pg.SQL(`SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true),
	pg_catalog.set_config('statement_timeout', '2min', true),
	pg_catalog.set_config('lock_timeout', '5s', true),
	pg_catalog.set_config('jit', 'off', true)`)

// read runs a query whose result is one JSON value.
func read[T any](ctx context.Context, conn *pg.Conn, sql string, args ...string) (result T, err error) {
	row, err := conn.Row(ctx, limits, pg.SQL(sql, args...))
	switch {
	case pg.Locked(err):
		return result, errors.New("another session, probably a migration, holds an exclusive lock on a job table; try again when it is done")
	case err != nil:
		return result, fmt.Errorf("cannot read the catalog: %s", pg.Describe(err))
	case row[0] == nil:
		return result, nil
	}
	return result, json.Unmarshal(row[0], &result)
}

func (s *server) me() *role { return s.Roles[s.Me] }

// onNeon reports whether the server is Neon's, which takes new passwords only as plain text.
func (s *server) onNeon() bool { return s.Roles["neon_superuser"] != nil }

// hasRoleOptions reports whether memberships and CREATEROLE work as from PostgreSQL 16 on.
func (s *server) hasRoleOptions() bool { return s.Version >= 160000 }

func (s *server) mayCreateRoles() bool { return s.me().Superuser || s.me().CreateRole }

func (s *server) mayGrantBypassRLS() bool {
	return s.me().Superuser || s.hasRoleOptions() && s.me().CreateRole && s.me().BypassRLS
}

func (s *server) mayGrant(r *role) bool {
	return s.me().Superuser || s.mayCreateRoles() && (r.Administered || !s.hasRoleOptions())
}

func (t *table) columnNames() []string {
	names := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		names[i] = c.Raw
	}
	return names
}
