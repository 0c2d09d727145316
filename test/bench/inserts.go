package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
)

const bulkRows = 5000

// durable is how a server in production commits.
var durable = map[string]string{"fsync": "on", "synchronous_commit": "on", "wal_level": "replica"}

// layouts are the tables on which the triggers' cost is measured.
var layouts = []struct {
	name       string
	partitions int
}{{"plain table", 0}, {"4 partitions", 4}}

// load is a way in which an application inserts jobs. write returns the rows a second of one turn.
type load struct {
	name   string
	target float64
	write  func(ctx context.Context, d *database, table string) (float64, error)
}

func oneWriter(ctx context.Context, l *lab) error {
	return insertRates(ctx, l, load{"1 writer", 0.95, pgbench(1)})
}

func manyWriters(ctx context.Context, l *lab) error {
	return insertRates(ctx, l, load{"32 writers", 0.9, pgbench(32)})
}

func bulkInserts(ctx context.Context, l *lab) error {
	rows := strings.Repeat("a\n", bulkRows)
	return insertRates(ctx, l,
		load{"5,000-row inserts", 0.85, inBulk(func(ctx context.Context, conn *pgx.Conn, table string) error {
			_, err := conn.Exec(ctx, "INSERT INTO "+table+" (tenant) SELECT 'a' FROM generate_series(1, $1::int)", bulkRows)
			return err
		})},
		load{"5,000-row COPY", 0.85, inBulk(func(ctx context.Context, conn *pgx.Conn, table string) error {
			_, err := conn.PgConn().CopyFrom(ctx, strings.NewReader(rows), "COPY "+table+" (tenant) FROM STDIN")
			return err
		})})
}

// insertRates compares three tables: one with no trigger, one that has a trigger
// but that no pipeline probes, and one that is watched.
func insertRates(ctx context.Context, l *lab, loads ...load) error {
	d, err := l.startDatabase(ctx, durable)
	if err != nil {
		return err
	}
	rounds := l.size(12, 1)
	l.note("Insert rates are ratios of medians over %d alternating rounds, each on an emptied table that nobody consumes, "+
		"with `fsync = on`, `synchronous_commit = on`, `wal_level = replica` and WAL segments of 1 MB. "+
		"Single rows come from pgbench over TCP, prepared, for 1 s a round.", rounds)

	for _, layout := range layouts {
		if err := d.createQueues(ctx, shape{Partitions: layout.partitions}, "watched", "unprobed", "plain"); err != nil {
			return err
		}
		p, err := d.startPipeline(ctx, "", "watched")
		if err != nil {
			return err
		}
		both, err := d.configure("", "watched", "unprobed")
		if err != nil {
			return err
		}
		if _, err := d.install(ctx, both); err != nil {
			return err
		}
		for _, load := range loads {
			turn := func(table string) contender {
				return func() (samples, error) {
					rate, err := load.write(ctx, d, table)
					if err != nil {
						return nil, err
					}
					// The pipeline then has nothing to do during another table's turn.
					return samples{rate}, d.exec(ctx, "TRUNCATE %s", table)
				}
			}
			rates, err := alternate(rounds, turn("watched"), turn("plain"), turn("unprobed"))
			if err != nil {
				return err
			}
			what := fmt.Sprintf("insert rate against no trigger: %s, %s", load.name, layout.name)
			l.atLeast(what, ratio(rates[0], rates[1], perSecond), load.target)
			l.show(what+", the trigger without probes", ratio(rates[2], rates[1], perSecond))
		}
		if err := p.ready(ctx); err != nil {
			return p.explain(err) // a pipeline that is not watching costs nothing
		}
		p.stop()
	}
	return nil
}

var pgbenchRate = regexp.MustCompile(`tps = ([0-9.]+)`)

func pgbench(writers int) func(context.Context, *database, string) (float64, error) {
	return func(ctx context.Context, d *database, table string) (float64, error) {
		cmd := exec.CommandContext(ctx, filepath.Join(d.server.BinDir, "pgbench"), "--no-vacuum", "--protocol=prepared", "--time=1", "--file=-",
			"--client="+strconv.Itoa(writers), d.server.TCPURL(pgserver.Superuser, pgserver.Superuser))
		cmd.Stdin = strings.NewReader("INSERT INTO " + table + " (tenant) VALUES ('a')")
		printed, err := cmd.CombinedOutput()
		if err != nil {
			return 0, fmt.Errorf("pgbench: %w: %s", err, printed)
		}
		rate := pgbenchRate.FindSubmatch(printed)
		if rate == nil {
			return 0, fmt.Errorf("pgbench printed no rate: %s", printed)
		}
		return strconv.ParseFloat(string(rate[1]), 64)
	}
}

func inBulk(insert func(context.Context, *pgx.Conn, string) error) func(context.Context, *database, string) (float64, error) {
	return func(ctx context.Context, d *database, table string) (float64, error) {
		conn, err := d.admin.Acquire(ctx)
		if err != nil {
			return 0, err
		}
		defer conn.Release()
		const statements = 10
		took, err := repeat(statements, func(int) (float64, error) {
			return timed(func() error { return insert(ctx, conn.Conn(), table) })
		})
		var total float64
		for _, t := range took {
			total += t
		}
		return statements * bulkRows / total * 1000, err
	}
}
