package sql

import (
	"context"
	_ "embed"
	"time"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

// The installed functions that the watcher calls.
var (
	// Usable returns whether something is installed that this login may use.
	// A restore without data leaves the channel empty. Unlike a call, this leaves
	// no error in the server's log.
	Usable = pg.Fixed(`SELECT EXISTS (SELECT FROM pg_catalog.pg_namespace n
		JOIN pg_catalog.pg_proc p ON p.pronamespace = n.oid AND p.proname = 'listen'
		JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = 'channel' AND c.relispopulated
		WHERE n.nspname = 'blindspot'
		  AND pg_catalog.has_schema_privilege(n.oid, 'USAGE') AND pg_catalog.has_function_privilege(p.oid, 'EXECUTE'))`)
	// Listen starts listening, and returns text that changes if the channel does.
	Listen = pg.SQL("SELECT blindspot.listen()")
	// Health returns what the listener checks in place of a test notice. It writes nothing.
	Health = pg.Fixed(healthSQL)
)

//go:embed health.sql
var healthSQL string

const (
	callTimeout = 2 * time.Second
	// limits keeps a call from waiting long behind an install.
	limits = "SELECT pg_catalog.set_config('statement_timeout', '1s', true)"
	// asynchronous, added to limits, keeps the commit from waiting for the disk or for a standby.
	asynchronous = ", pg_catalog.set_config('synchronous_commit', 'off', true)"
)

// SendTest sends a Test notice. Like any notification, it uses a transaction ID.
func SendTest(ctx context.Context, watcher *pg.Pool, token string) error {
	_, err := watcher.Row(ctx, callTimeout, pg.Fixed(limits+asynchronous), pg.SQL("SELECT blindspot.send_test($1)", token))
	return err
}

// Stamp returns what the Stamp of a queue's Miss would be now.
func Stamp(ctx context.Context, watcher *pg.Pool, queue string) (string, error) {
	row, err := watcher.Row(ctx, callTimeout, pg.Fixed(limits), pg.SQL("SELECT blindspot.rules_stamp($1)", queue))
	if err != nil {
		return "", err
	}
	return row.Text(0), nil
}
