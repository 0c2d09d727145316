package demo

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/blindspot-pg/blindspot"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

const (
	pollEvery = 100 * time.Millisecond

	claimSQL = `UPDATE jobs SET status = 'done'
		WHERE id = (SELECT id FROM jobs WHERE status = 'pending' ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)
		RETURNING id, task`
)

type job struct {
	ID   int64
	Task string
}

// poll is what one turn of the worker's loop came to.
type poll struct {
	began   time.Time
	jobs    []job
	outcome blindspot.Outcome
}

// work is an ordinary worker's loop, which reports each turn.
func work(ctx context.Context, conn *pgx.Conn, report chan<- poll) error {
	for {
		began := time.Now()
		jobs, outcome, err := blindspot.Poll(ctx, queue, conn.QueryRow, func() ([]job, error) {
			rows, _ := conn.Query(ctx, claimSQL) // CollectRows returns its error
			return pgx.CollectRows(rows, pgx.RowToStructByPos[job])
		})
		if err != nil {
			return err
		}
		if err := send(ctx, report, poll{began, jobs, outcome}); err != nil {
			return err
		}
		if outcome != blindspot.Found {
			timeutil.Sleep(ctx, pollEvery)
		}
	}
}
