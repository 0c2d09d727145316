package detector

import (
	"context"

	"github.com/blindspot-pg/blindspot/detector/internal/writers"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// ClaimFunction is a function that seems to claim a table's jobs.
type ClaimFunction = writers.ClaimFunction

// ClaimFunctions returns the functions that seem to claim each table's jobs, the most likely first.
func ClaimFunctions(ctx context.Context, conn *pg.Conn, tables []pg.OID) (map[pg.OID][]ClaimFunction, error) {
	return writers.ClaimFunctions(ctx, conn.Row, tables)
}
