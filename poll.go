// Package blindspot lets a Go worker tell an empty queue from one that it cannot
// see. It depends on the standard library only, and works with pgx and database/sql.
//
// The queue must have been installed with `blindspot install`.
package blindspot

import (
	"context"
	"fmt"
)

// Outcome is what a poll came to.
type Outcome int

// The outcomes. The zero value goes with an error.
const (
	Found Outcome = iota + 1 // the poll returned jobs
	Idle                     // it returned none, and there is none that this session is kept from
	Blind                    // it returned none because this session cannot obtain the jobs
)

func (o Outcome) String() string {
	switch o {
	case Found:
		return "found"
	case Idle:
		return "idle"
	case Blind:
		return "blind"
	default:
		return "unknown"
	}
}

// Row is a query's one row: a pgx.Row or a *sql.Row.
type Row interface {
	Scan(dest ...any) error
}

// Poll calls poll, and after an empty result asks the queue's canary whether the
// worker is idle or blind.
//
// queryRow is the QueryRow (pgx) or QueryRowContext (database/sql) method of
// whatever poll uses, so that the canary sees the same role and settings. If that
// is a transaction, commit it: blindspot hears of a blind worker at commit.
func Poll[Job any, R Row](ctx context.Context, queue string, queryRow func(context.Context, string, ...any) R,
	poll func() ([]Job, error),
) ([]Job, Outcome, error) {
	jobs, err := poll()
	if err != nil {
		return jobs, 0, err
	}
	if len(jobs) > 0 {
		return jobs, Found, nil
	}
	var sees bool
	if err := queryRow(ctx, "SELECT blindspot.canary($1::text)", queue).Scan(&sees); err != nil {
		return nil, 0, fmt.Errorf("canary of queue %s: %w", queue, err)
	}
	if sees {
		return nil, Idle, nil
	}
	return nil, Blind, nil
}
