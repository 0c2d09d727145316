package main

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
)

func workerCanary(ctx context.Context, l *lab) error {
	d, err := l.startDatabase(ctx, map[string]string{"max_connections": "100"}) // for the default lock table
	if err != nil {
		return err
	}
	all := queueNames(l.size(1000, 20))
	if err := d.createQueues(ctx, shape{}, all...); err != nil {
		return err
	}
	if err := d.exec(ctx, "ANALYZE"); err != nil {
		return err
	}
	last := all[len(all)-1]
	for _, queues := range [][]string{{last}, all} {
		h, err := d.configure("", queues...)
		if err != nil {
			return err
		}
		took, err := d.install(ctx, h)
		if err != nil {
			return err
		}
		installed := count(len(queues), "queue")
		l.atMost("`install`, "+installed, took.time(), 5000)

		worker, err := d.connect(ctx, "worker")
		if err != nil {
			return err
		}
		times, err := alternate(l.size(50, 6),
			querying(ctx, worker, pollSQL(last, ""), 0),
			querying(ctx, worker, "SELECT WHERE blindspot.canary('"+last+"')", 1),
			querying(ctx, worker, "SELECT 1 FROM blindspot.canary WHERE queue = '"+last+"'", 1))
		if err != nil {
			return err
		}
		l.atMost("the canary's function against an empty poll, both prepared, "+installed, ratio(times[1], times[0], ms), 3)
		l.atMost("the canary's view against an empty poll, both prepared, "+installed, ratio(times[2], times[0], ms), 3)
	}
	h, err := d.configure("", all...)
	if err != nil {
		return err
	}
	took, err := h.invoke(ctx, 0, "uninstall", "--admin", d.url(pgserver.Superuser))
	if err == nil {
		l.show("`uninstall`, "+count(len(all), "queue"), took.time())
	}
	return err
}

func querying(ctx context.Context, conn *pgx.Conn, query string, wantRows int64) contender {
	return func() (samples, error) {
		return repeat(200, func(int) (float64, error) {
			return timed(func() error {
				rows, _ := conn.Query(ctx, query) // its error is also the rows'
				rows.Close()
				if got := rows.CommandTag().RowsAffected(); rows.Err() == nil && got != wantRows {
					return fmt.Errorf("%s: %d rows, not %d", query, got, wantRows)
				}
				return rows.Err()
			})
		})
	}
}
