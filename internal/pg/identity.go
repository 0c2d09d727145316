package pg

import (
	"context"
	"time"
)

const identifyTimeout = 5 * time.Second

// Identity says which database a login reaches. It is the same for every route
// to one database, and can be compared with ==.
//
// A clone shares its origin's system identifier, OID and name, so only Started
// tells the two apart. Started also changes with each restart and failover.
type Identity struct {
	// System is the cluster's system identifier, or empty if the role may not read it.
	System      string `json:"system_identifier"`
	DatabaseOID OID    `json:"database_oid"`
	Database    string `json:"database"`
	// Started is when the server started, in microseconds since the Unix epoch.
	Started int64 `json:"postmaster_start_us"`
}

// SameServer reports whether two databases are on one running server. It also
// works if only one of the logins may read the system identifier.
func (i Identity) SameServer(other Identity) bool {
	return i.Started == other.Started && (i.System == other.System || i.System == "" || other.System == "")
}

// SameDatabase is like ==, but also works if only one of the logins may read the system identifier.
func (i Identity) SameDatabase(other Identity) bool {
	return i.SameServer(other) && i.DatabaseOID == other.DatabaseOID
}

var (
	selectIdentity = Fixed(`SELECT oid, datname, (extract(epoch FROM pg_catalog.pg_postmaster_start_time()) * 1000000)::pg_catalog.int8,
		pg_catalog.has_function_privilege('pg_catalog.pg_control_system()', 'EXECUTE')
		FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()`)
	// Every role may call this by default, but a hosted service can revoke that.
	selectSystemIdentifier = Fixed("SELECT system_identifier FROM pg_catalog.pg_control_system()")
)

// Identify asks which database the pool's login reaches. It needs no privileges.
func Identify(ctx context.Context, pool *Pool) (Identity, error) {
	conn, err := pool.Acquire(ctx, "")
	if err != nil {
		return Identity{}, err
	}
	defer pool.Release(conn)
	return conn.Identify(ctx)
}

// Identify asks which database the connection is to.
func (c *Conn) Identify(ctx context.Context) (Identity, error) {
	ctx, cancel := context.WithTimeout(ctx, identifyTimeout)
	defer cancel()
	row, err := c.Row(ctx, selectIdentity)
	if err != nil {
		return Identity{}, err
	}
	identity := Identity{DatabaseOID: OID(row.Int(0)), Database: row.Text(1), Started: row.Int(2)}
	if !row.Bool(3) {
		return identity, nil
	}
	row, err = c.Row(ctx, selectSystemIdentifier)
	if err != nil {
		return Identity{}, err
	}
	identity.System = row.Text(0)
	return identity, nil
}
