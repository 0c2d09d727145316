package rules

import (
	"context"
	_ "embed"
	"slices"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

var (
	//go:embed catalog.sql
	catalogSQL string
	//go:embed catalog_columns.sql
	catalogColumnsSQL string
	//go:embed catalog_details.sql
	catalogDetailsSQL string
	//go:embed catalog_functions.sql
	catalogFunctionsSQL string
)

// Catalog reads the rules of any number of relations, for any roles, in one transaction.
// Unlike [Load] it leaves it to the caller to follow policies and views to what they read.
type Catalog struct {
	// Rules has only the server's version and the roles.
	*Rules
	loader loader
	login  pg.OID
}

// Object is a relation or function.
type Object struct {
	OID         pg.OID
	Schema, Raw string // both raw
	Function    bool
	Granted     bool // the worker holds a privilege on it
}

// NumberedColumn is a column with its place, which a rename leaves as it is.
type NumberedColumn struct {
	Name      string `json:"name"` // raw
	Type      string `json:"type"`
	Number    int    `json:"number"`
	Generated bool   `json:"generated,omitempty"`
	// Enum is the raw name of its type, if that is an enum.
	Enum   string   `json:"enum,omitempty"`
	Labels []string `json:"labels,omitempty"`
}

// Call is a function as one role calls it.
type Call struct {
	Function
	Caller, RunsAs     pg.OID
	Procedure, Definer bool
	SearchPath         string // of its SET clause, if it has one
}

// printAlike makes every session print a definition's names and constants in the same way.
const printAlike = `SELECT pg_catalog.set_config(name, value, true) FROM (VALUES ('search_path', 'pg_catalog'), ('timezone', 'UTC'),
	('datestyle', 'ISO'), ('intervalstyle', 'postgres'), ('bytea_output', 'hex'), ('standard_conforming_strings', 'on'),
	('quote_all_identifiers', 'off'), ('plan_cache_mode', 'auto')) setting (name, value)`

var unlock = pg.SQL("ROLLBACK TO unlocked")

// OpenCatalog begins a transaction, which the caller rolls back, and reads the worker's roles.
func OpenCatalog(ctx context.Context, conn *pg.Conn, limits pg.Statement, login, acting string) (*Catalog, error) {
	var found struct {
		Rules
		WatcherOID, LoginOID, ActingOID pg.OID
	}
	err := conn.JSON(ctx, &found, pg.SQL("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"), limits, pg.SQL(printAlike), pg.SQL("SAVEPOINT unlocked"),
		pg.SQL(`SELECT json_build_object('ServerVersion', current_setting('server_version_num')::int, 'Database', quote_ident(current_database()),
			'WatcherOID', max(oid::int8) FILTER (WHERE rolname = current_user), 'LoginOID', max(oid::int8) FILTER (WHERE rolname = $1::text),
			'ActingOID', max(oid::int8) FILTER (WHERE rolname = $2::text)) FROM pg_roles`, login, acting))
	switch {
	case err != nil:
		return nil, err
	case found.LoginOID == 0:
		return nil, &MissingError{Role: login}
	case found.ActingOID == 0:
		return nil, &MissingError{Role: acting}
	}
	c := &Catalog{Rules: &found.Rules, login: found.LoginOID}
	c.loader = loader{Rules: c.Rules, conn: conn, worker: found.ActingOID, watcher: found.WatcherOID}
	return c, c.loader.loadRoles(ctx, c.login)
}

// AddRoles makes sure that Roles has the given ones.
func (c *Catalog) AddRoles(ctx context.Context, roles []pg.OID) error {
	known := len(c.Relations)
	for _, oid := range roles {
		if !slices.ContainsFunc(c.Relations, func(rel Relation) bool { return rel.Actor == oid }) {
			c.Relations = append(c.Relations, Relation{Actor: oid}) // the loader reads the actors of its relations
		}
	}
	if len(c.Relations) == known {
		return nil
	}
	c.Roles = nil
	return c.loader.loadRoles(ctx, c.login)
}

// Objects lists the relations and functions, sorted by name. It sets Granted only if asked to.
func (c *Catalog) Objects(ctx context.Context, granted bool) (objects []Object, err error) {
	worker := "0"
	if granted {
		worker = c.Acting.OID.String()
	}
	err = c.loader.conn.JSON(ctx, &objects, pg.SQL(catalogSQL, worker))
	return objects, err
}

// ReadRelations reads each relation for the matching actor. It may return others too. Policies has those without USING as well.
func (c *Catalog) ReadRelations(ctx context.Context, oids, actors []pg.OID) (relations []Relation, columns map[pg.OID][]NumberedColumn, err error) {
	// Printing a view locks its tables, and thousands of locks would use up the server's.
	const atOnce = 250
	for start := 0; start < len(oids); start += atOnce {
		end := min(start+atOnce, len(oids))
		uses := pg.Array(slices.Repeat([]string{string(Directly)}, end-start))
		var part []Relation
		err := c.loader.conn.JSON(ctx, &part, unlock,
			pg.SQL(relationsSQL, pg.OIDs(oids[start:end]), pg.OIDs(actors[start:end]), uses, c.Acting.OID.String(), c.Watcher.OID.String(), endUserRoles))
		if err != nil {
			return nil, nil, err
		}
		relations = append(relations, part...)
	}
	err = c.loader.conn.JSON(ctx, &columns, unlock, pg.SQL(catalogColumnsSQL, pg.OIDs(oids)))
	return relations, columns, err
}

// ReadCalls reads each function for the matching caller.
func (c *Catalog) ReadCalls(ctx context.Context, oids, callers []pg.OID) (calls []Call, err error) {
	err = c.loader.conn.JSON(ctx, &calls, pg.SQL(catalogFunctionsSQL, pg.OIDs(oids), pg.OIDs(callers)))
	return calls, err
}

// UsableSchemas returns the raw names of the schemas on which a role has USAGE.
func (c *Catalog) UsableSchemas(ctx context.Context, role pg.OID) (usable map[string]bool, err error) {
	err = c.loader.conn.JSON(ctx, &usable,
		pg.SQL("SELECT json_object_agg(nspname, true) FROM pg_namespace WHERE has_schema_privilege($1::oid, oid, 'USAGE')", role.String()))
	return usable, err
}

// Details is what a Relation leaves out.
type Details struct {
	Owner pg.OID
	// Renamed is true if the catalog shows that it once had another name or schema.
	Renamed bool
	// Query is that of a materialized view.
	Query string
}

// ReadDetails reads the details of some relations.
func (c *Catalog) ReadDetails(ctx context.Context, relations []pg.OID) (details map[pg.OID]Details, err error) {
	err = c.loader.conn.JSON(ctx, &details, pg.SQL(catalogDetailsSQL, pg.OIDs(relations)))
	return details, err
}
