package sql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

// KeepTrying is how long a script is tried again while it times out on locks.
const KeepTrying = 30 * time.Second

// runAgain is the warning of a script that had more to drop than one transaction can lock.
const runAgain = "some unused objects remain in schema blindspot, because one transaction cannot lock them all; run this again"

func (script) RunAgain() string { return runAgain }

// LockTableSize is SQL for the number of locks that the server is sure to have room for.
func (script) LockTableSize() string {
	return "(current_setting('max_locks_per_transaction')::bigint * current_setting('max_connections')::int)"
}

// Apply runs a script until it has nothing left to drop, and returns its warnings. It
// calls waiting each time that the script timed out on a lock and will be tried again.
func Apply(ctx context.Context, login pg.Login, script string, waiting func()) ([]string, error) {
	warnings, err := applyOnce(ctx, login, script, waiting)
	for latest := warnings; err == nil && slices.Contains(latest, runAgain); {
		if latest, err = applyOnce(ctx, login, script, waiting); err != nil {
			err = fmt.Errorf("the change was made, but unused objects remain; run this again. In the attempt to drop them: %w", err)
		}
	}
	return slices.DeleteFunc(warnings, func(text string) bool { return text == runAgain }), err
}

func applyOnce(ctx context.Context, login pg.Login, script string, waiting func()) ([]string, error) {
	var warnings []string
	conn, err := login.Connect(ctx, pg.Handlers{Warning: func(text string) { warnings = append(warnings, text) }})
	if err != nil {
		return nil, fmt.Errorf("cannot connect as %s: %s", login.User, pg.Describe(err))
	}
	defer conn.Hangup()

	_, err = backoff.Retry(ctx, func() (struct{}, error) {
		warnings = nil
		// The script is one message, so the server releases its locks even if this process hangs.
		err := conn.Exec(ctx, script).Close()
		if err != nil && !pg.Locked(err) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithMaxElapsedTime(KeepTrying), backoff.WithBackOff(backoff.NewConstantBackOff(500*time.Millisecond)),
		backoff.WithNotify(func(error, time.Duration) { waiting() }))

	server, _ := errors.AsType[*pgconn.PgError](err)
	switch {
	case server == nil:
		return warnings, err
	case pg.Locked(err):
		return nil, errors.New("another transaction kept a lock on a job table or on the installation, so nothing was changed; try again when that has ended")
	case server.Code == pg.InsufficientPrivilege:
		return nil, fmt.Errorf("as %s: %s; nothing was changed. Pass --admin URL with a login that owns the job tables "+
			"and may create a schema, or give the output of --print to your migration tool", login.User, server.Message)
	case server.Code == pg.DependentObjects:
		return nil, fmt.Errorf("%s: %s; nothing was changed. Drop or move those first", server.Message, server.Detail)
	default:
		return nil, fmt.Errorf("%s; nothing was changed. %s", server.Message, server.Hint)
	}
}

// Identity is which database a login reaches, and how that login resolves names.
type Identity struct {
	Database   pg.Identity
	SearchPath string
}

// Identify connects to find a login's identity.
func Identify(ctx context.Context, login pg.Login) (Identity, error) {
	pool := pg.NewPool(login, 1)
	defer pool.CloseIdle()
	database, err := pg.Identify(ctx, pool)
	if err != nil {
		return Identity{}, fmt.Errorf("cannot connect as %s: %s", login.User, pg.Describe(err))
	}
	row, err := pool.Row(ctx, KeepTrying, pg.SQL(
		"SELECT string_agg(quote_ident(name), ', ') FROM unnest(current_schemas(false)) name WHERE name <> 'blindspot'"))
	if err != nil {
		return Identity{}, fmt.Errorf("cannot read the search path of %s: %s", login.User, pg.Describe(err))
	}
	return Identity{Database: database, SearchPath: row.Text(0)}, nil
}
