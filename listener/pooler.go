package listener

import (
	"context"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

// poolerRounds is more than one because the pooler's other clients can hide it by chance.
const poolerRounds = 10

var selectBackend = pg.SQL("SELECT pg_catalog.pg_backend_pid()")

// rejectTransactionPooler returns errPooler if conn's server session is handed to
// other clients between transactions. That must be known before LISTEN, or those
// clients would be left listening.
func (l *Listener) rejectTransactionPooler(ctx context.Context, conn *pg.Conn) error {
	other, err := l.Login.Connect(ctx, pg.Handlers{})
	if err != nil {
		return err
	}
	defer other.Hangup()

	// Such a pooler either gives the other connection the session that conn has
	// just used, or gives conn a different one.
	first, err := l.query(ctx, conn, selectBackend)
	if err != nil {
		return err
	}
	for range poolerRounds {
		theirs, err := l.query(ctx, other, pg.SQL("BEGIN"), selectBackend)
		if err != nil {
			return err
		}
		if theirs.Int(0) == first.Int(0) {
			return errPooler
		}
		ours, err := l.query(ctx, conn, selectBackend)
		if err != nil {
			return err
		}
		if ours.Int(0) != first.Int(0) {
			return errPooler
		}
		if _, err := l.query(ctx, other, pg.SQL("ROLLBACK")); err != nil {
			return err
		}
	}
	return nil
}
