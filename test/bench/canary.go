package main

import (
	"context"
	"fmt"
)

func workerCanary(ctx context.Context, l *lab) error {
	d, err := l.startDatabase(ctx, nil)
	if err != nil {
		return err
	}
	if err := d.createQueues(ctx, shape{}, "jobs"); err != nil {
		return err
	}
	h, err := d.configure("", "jobs")
	if err != nil {
		return err
	}
	if _, err := d.install(ctx, h); err != nil {
		return err
	}
	worker, err := d.connect(ctx, "worker")
	if err != nil {
		return err
	}

	querying := func(query string, wantRows int64) contender {
		return func() (samples, error) {
			return repeat(200, func(int) (float64, error) {
				return timed(func() error {
					rows, _ := worker.Query(ctx, query) // its error is also the rows'
					rows.Close()
					if got := rows.CommandTag().RowsAffected(); rows.Err() == nil && got != wantRows {
						return fmt.Errorf("%s: %d rows, not %d", query, got, wantRows)
					}
					return rows.Err()
				})
			})
		}
	}
	all, err := alternate(l.size(100, 6),
		querying("SELECT 1 FROM blindspot.canary WHERE queue = 'jobs'", 1),
		querying("SELECT id FROM jobs WHERE "+pending+" ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED", 0))
	if err != nil {
		return err
	}
	l.atMost("the worker's canary on an empty queue against its poll, both prepared", ratio(all[0], all[1], ms), 3)
	return nil
}
