package main

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

const bulkRows = 5000

// durable is how a server in production commits.
var durable = map[string]string{"fsync": "on", "synchronous_commit": "on", "wal_level": "replica"}

// load is a way in which an application inserts jobs.
type load struct {
	name    string
	writers int
	target  float64
	write   func(ctx context.Context, conn *pgxpool.Conn, table string) (pgconn.CommandTag, error)
}

var loads = []load{
	{"1 writer", 1, 0.95, insertOne},
	{"32 writers", maxWriters, 0.85, insertOne},
	{"5,000-row inserts", 1, 0.95, insertMany},
	{"5,000-row COPY", 1, 0.95, copyMany},
}

func insertOne(ctx context.Context, conn *pgxpool.Conn, table string) (pgconn.CommandTag, error) {
	return conn.Exec(ctx, "INSERT INTO "+table+" (tenant) VALUES ($1)", "a")
}

func insertMany(ctx context.Context, conn *pgxpool.Conn, table string) (pgconn.CommandTag, error) {
	return conn.Exec(ctx, "INSERT INTO "+table+" (tenant) SELECT 'a' FROM generate_series(1, $1::int)", bulkRows)
}

func copyMany(ctx context.Context, conn *pgxpool.Conn, table string) (pgconn.CommandTag, error) {
	return conn.Conn().PgConn().CopyFrom(ctx, strings.NewReader(strings.Repeat("a\n", bulkRows)), "COPY "+table+" (tenant) FROM STDIN")
}

func insertRates(ctx context.Context, l *lab) error {
	d, err := l.startDatabase(ctx, durable)
	if err != nil {
		return err
	}
	rounds, turn := l.size(32, 2), l.span(400*time.Millisecond, 200*time.Millisecond)
	l.note("Insert rates are ratios of medians over %d alternating rounds of %s, each on an emptied table that nobody consumes, "+
		"with `fsync = on`, `synchronous_commit = on`, `wal_level = replica` and WAL segments of 1 MB.", rounds, turn)

	for _, table := range []struct {
		name string
		shape
	}{{"plain table", shape{}}, {"4 partitions", shape{Partitions: 4}}} {
		if err := d.createQueues(ctx, table.shape, "watched", "unwatched"); err != nil {
			return err
		}
		p, err := d.startPipeline(ctx, "", "watched")
		if err != nil {
			return err
		}
		for _, load := range loads {
			rates, err := alternate(rounds, d.writing(ctx, load, "watched", turn), d.writing(ctx, load, "unwatched", turn))
			if err != nil {
				return err
			}
			l.atLeast(fmt.Sprintf("insert rate against no trigger: %s, %s", load.name, table.name), ratio(rates[0], rates[1], perSecond), load.target)
		}
		if err := p.ready(ctx); err != nil {
			return p.explain(err) // a pipeline that is not watching costs nothing
		}
		p.stop()
	}
	return nil
}

// writing measures rows a second. It leaves the table empty, so that the
// pipeline has nothing to do during the other table's turn.
func (d *database) writing(ctx context.Context, load load, table string, turn time.Duration) contender {
	return func() (samples, error) {
		conns := make([]*pgxpool.Conn, load.writers)
		for i := range conns {
			var err error
			if conns[i], err = d.admin.Acquire(ctx); err != nil {
				return nil, err
			}
			defer conns[i].Release()
			// Emptying the table has discarded this session's plans.
			if _, err := load.write(ctx, conns[i], table); err != nil {
				return nil, err
			}
		}

		var rows atomic.Int64
		var writers errgroup.Group
		start := time.Now()
		for _, conn := range conns {
			writers.Go(func() error {
				for time.Since(start) < turn {
					tag, err := load.write(ctx, conn, table)
					if err != nil {
						return err
					}
					rows.Add(tag.RowsAffected())
				}
				return nil
			})
		}
		if err := writers.Wait(); err != nil {
			return nil, err
		}
		rate := float64(rows.Load()) / time.Since(start).Seconds()
		_, err := conns[0].Exec(ctx, "TRUNCATE "+table)
		return samples{rate}, err
	}
}
