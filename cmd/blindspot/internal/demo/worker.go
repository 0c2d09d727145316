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

// worker is one release of the worker.
type worker struct {
	role       string
	asksCanary bool
}

// work is an ordinary worker's loop, which reports each turn.
func (w worker) work(ctx context.Context, conn *pgx.Conn, report chan<- poll) (err error) {
	claim := func() ([]job, error) {
		rows, _ := conn.Query(ctx, claimSQL) // CollectRows returns its error
		return pgx.CollectRows(rows, pgx.RowToStructByPos[job])
	}
	for {
		turn := poll{began: time.Now()}
		if w.asksCanary {
			turn.jobs, turn.outcome, err = blindspot.Poll(ctx, queue, conn.QueryRow, claim)
		} else {
			turn.jobs, err = claim()
		}
		if err != nil {
			return err
		}
		if err := send(ctx, report, turn); err != nil {
			return err
		}
		if len(turn.jobs) == 0 {
			timeutil.Sleep(ctx, pollEvery)
		}
	}
}
