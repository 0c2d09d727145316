//go:build faults && linux

package faults

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

var (
	//go:embed testdata/cluster.sql
	clusterSQL string
	//go:embed testdata/queue.sql
	queueSQL string
)

const maxConnections = 60

var serverOptions = pgserver.Options{TCP: true, Settings: map[string]string{
	"max_connections": fmt.Sprint(maxConnections), "superuser_reserved_connections": "15", "shared_buffers": "8MB",
}}

// database is a PostgreSQL server with queues. blindspot reaches it through
// link; the tests and the application go straight to it.
type database struct {
	t       *testing.T
	queues  []string
	link    *proxy
	primary atomic.Pointer[pgserver.Postgres]
	// outages is odd during a fault that may end the application's connections.
	outages atomic.Int64
	// changes is held to keep DDL back, so that a failover loses none.
	changes  sync.RWMutex
	inserted atomic.Int64
}

func newDatabase(t *testing.T, queues ...string) *database {
	t.Helper()
	server := pgtest.NewCluster(t, serverOptions).Server
	d := &database{t: t, queues: queues, link: newProxy(t, "unix", socket(server))}
	d.primary.Store(server)
	d.exec(clusterSQL)
	for _, queue := range queues {
		d.exec(forQueue(queueSQL, queue))
	}
	return d
}

func forQueue(sql, queue string) string { return strings.ReplaceAll(sql, "QUEUE", queue) }

func socket(server *pgserver.Postgres) string {
	return fmt.Sprintf("%s/.s.PGSQL.%d", server.Dir, server.Port)
}

func (d *database) dial(ctx context.Context, role string) (*pgx.Conn, error) {
	return pgx.Connect(ctx, d.primary.Load().URL(role, pgserver.Superuser)+"&application_name=test")
}

func (d *database) connect(role string) *pgx.Conn {
	d.t.Helper()
	conn, err := d.dial(d.t.Context(), role)
	must(d.t, err)
	d.t.Cleanup(func() { hangUp(conn) })
	return conn
}

func hangUp(conn *pgx.Conn) { _ = conn.Close(context.Background()) }

// try runs statements as the superuser, and scans their one row if asked to.
func (d *database) try(sql string, into ...any) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := d.dial(ctx, pgserver.Superuser)
	if err != nil {
		return err
	}
	defer hangUp(conn)
	if len(into) > 0 {
		return conn.QueryRow(ctx, sql).Scan(into...)
	}
	_, err = conn.Exec(ctx, sql)
	return err
}

func (d *database) exec(sql string, into ...any) {
	d.t.Helper()
	if err := d.try(sql, into...); err != nil {
		d.t.Fatalf("%v\nin: %s", err, sql)
	}
}

// insist repeats statements until they have been committed. Any goroutine may call it.
func (d *database) insist(sql string) {
	var err error
	if !eventually(d.t.Context(), func() bool {
		d.changes.RLock()
		defer d.changes.RUnlock()
		err = d.try(sql)
		return err == nil
	}) && d.t.Context().Err() == nil {
		d.t.Errorf("%v\nin: %s", err, sql)
	}
}

// blindspotsBackends selects blindspot's rows of pg_stat_activity.
const blindspotsBackends = "FROM pg_stat_activity WHERE application_name = 'blindspot'"

func (d *database) backends(condition string) (count int) {
	d.t.Helper()
	d.exec("SELECT count(*) "+blindspotsBackends+" AND "+condition, &count)
	return count
}

// outage excuses the application's failures until end.
func (d *database) outage() (end func()) {
	d.outages.Add(1)
	return func() { d.outages.Add(1) }
}

// runApplication inserts and takes jobs until ctx ends. No statement may fail,
// unless the server itself had a fault while the connection was open.
func (d *database) runApplication(ctx context.Context, queues []string) {
	for timeutil.Sleep(ctx, 50*time.Millisecond) {
		outages := d.outages.Load()
		err := d.work(ctx, queues)
		if ctx.Err() == nil && outages%2 == 0 && outages == d.outages.Load() {
			d.t.Errorf("the application failed: %v", err)
			return
		}
	}
}

func (d *database) work(ctx context.Context, queues []string) error {
	conn, err := d.dial(ctx, "app")
	if err != nil {
		return err
	}
	defer hangUp(conn)
	for i := 0; timeutil.Sleep(ctx, 100*time.Millisecond); i++ {
		queue := queues[i%len(queues)]
		_, taking := conn.Exec(ctx, "DELETE FROM "+queue+" WHERE id > 0")
		_, inserting := conn.Exec(ctx, "INSERT INTO "+queue+" DEFAULT VALUES")
		if err := errors.Join(taking, inserting); err != nil {
			return err
		}
		d.inserted.Add(1)
	}
	return nil
}

// startStandby returns a standby of the present primary.
func (d *database) startStandby() *pgserver.Postgres {
	d.t.Helper()
	standby, err := d.primary.Load().StartStandby(context.Background(), serverOptions)
	must(d.t, err)
	d.t.Cleanup(func() { _ = standby.Close() })
	return standby
}

// losePrimary ends the primary for good, and returns what promotes the standby.
func (d *database) losePrimary(standby *pgserver.Postgres) (promote func()) {
	d.t.Helper()
	d.changes.Lock()
	defer d.changes.Unlock()
	var position string
	d.exec("SELECT pg_current_wal_flush_lsn()::text", &position)
	if !eventually(d.t.Context(), func() (caughtUp bool) {
		d.exec("SELECT EXISTS (SELECT FROM pg_stat_replication WHERE flush_lsn >= '"+position+"')", &caughtUp)
		return caughtUp
	}) {
		d.t.Fatal("the standby did not catch up")
	}
	end := d.outage()
	must(d.t, d.primary.Load().Close())
	return func() {
		must(d.t, standby.Promote(context.Background()))
		d.primary.Store(standby)
		end()
	}
}
