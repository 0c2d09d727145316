package main

import (
	"context"
	_ "embed"
	"fmt"
	"maps"
	"strings"
	"text/template"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
)

const pending = "status = 'pending'"

//go:embed queue.sql
var queueSQL string

var queueTemplate = template.Must(template.New("queue").Parse(queueSQL))

// database is a throwaway server with a least-privilege watcher and a worker.
type database struct {
	*lab
	server *pgserver.Postgres
	admin  *pgxpool.Pool
}

// startDatabase has autovacuum off, since its workers would count as backends that ended.
func (l *lab) startDatabase(ctx context.Context, settings map[string]string) (*database, error) {
	all := map[string]string{"shared_buffers": "512MB", "max_wal_size": "4GB", "autovacuum": "off", "wal_level": "minimal", "max_wal_senders": "0"}
	maps.Copy(all, settings)
	server, err := pgserver.StartPostgres(ctx, pgserver.Options{Settings: all, TCP: true})
	if err != nil {
		return nil, err
	}
	l.cleanUp(func() { _ = server.Close() })
	d := &database{lab: l, server: server}
	if d.admin, err = pgxpool.New(ctx, d.url(pgserver.Superuser)); err != nil {
		return nil, err
	}
	l.cleanUp(d.admin.Close)

	var version string
	if err := d.admin.QueryRow(ctx, "SHOW server_version").Scan(&version); err != nil {
		return nil, err
	}
	l.note("PostgreSQL %s on a Unix socket, with 512 MB of shared buffers and, unless stated, `fsync = off`. "+
		"The watcher has BYPASSRLS and column grants, and probes through the installed functions. NATS is embedded, and fsyncs each event.", version)
	return d, d.exec(ctx, "CREATE ROLE watcher LOGIN BYPASSRLS; CREATE ROLE worker LOGIN")
}

func (d *database) url(role string) string { return d.server.URL(role, pgserver.Superuser) }

// connect logs in until the scenario ends.
func (d *database) connect(ctx context.Context, role string) (*pgx.Conn, error) {
	conn, err := pgx.Connect(ctx, d.url(role))
	if err == nil {
		d.cleanUp(func() { conn.Close(ctx) })
	}
	return conn, err
}

func (d *database) exec(ctx context.Context, format string, args ...any) error {
	_, err := d.admin.Exec(ctx, fmt.Sprintf(format, args...))
	return err
}

// shape is what a job table is like.
type shape struct {
	Pending, Finished int
	Partitions        int
	NoIndex           bool // on the pending condition
	NoPolicy          bool
}

// createQueues makes job tables afresh, each named as its queue.
func (d *database) createQueues(ctx context.Context, s shape, names ...string) error {
	for _, name := range names {
		var script strings.Builder
		err := queueTemplate.Execute(&script, struct {
			shape
			Name string
		}{s, name})
		if err == nil {
			err = d.exec(ctx, "%s", &script)
		}
		if err == nil && !s.NoPolicy {
			err = d.addPolicy(ctx, name)
		}
		if err == nil && s.Pending+s.Finished > 0 {
			err = d.exec(ctx, "VACUUM ANALYZE %s", name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *database) addPolicy(ctx context.Context, table string) error {
	return d.exec(ctx, "ALTER TABLE %s ENABLE ROW LEVEL SECURITY; CREATE POLICY own_jobs ON %[1]s TO worker USING (tenant = 'a')", table)
}

func queueNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("app%d_jobs", i)
	}
	return names
}

// hiddenJob is a job that the policy hides, and the moment just before its COMMIT was sent.
type hiddenJob struct {
	table string
	id    int64
	at    time.Time
}

// hider hides a job in a table.
type hider func(ctx context.Context, table string) (hiddenJob, error)

func (d *database) insertHidden(ctx context.Context, table string) (hiddenJob, error) {
	return d.hide(ctx, table, "INSERT INTO "+table+" (tenant) VALUES ('b')")
}

// hideOld hides a job that is already there, which fires no trigger.
func (d *database) hideOld(ctx context.Context, table string, id int) (hiddenJob, error) {
	return d.hide(ctx, table, fmt.Sprintf("UPDATE %s SET tenant = 'b', %s WHERE id = %d", table, pending, id))
}

func (d *database) hide(ctx context.Context, table, statement string) (hiddenJob, error) {
	job := hiddenJob{table: table}
	err := pgx.BeginFunc(ctx, d.admin, func(tx pgx.Tx) error {
		err := tx.QueryRow(ctx, statement+" RETURNING id").Scan(&job.id)
		job.at = time.Now()
		return err
	})
	return job, err
}

func (d *database) reveal(ctx context.Context, job hiddenJob) error {
	return d.exec(ctx, "UPDATE %s SET tenant = 'a' WHERE id = %d", job.table, job.id)
}
