// Package pgtest gives tests databases on real, throwaway PostgreSQL servers.
package pgtest

import (
	"context"
	"fmt"
	"maps"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.uber.org/goleak"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
)

var (
	inMain    bool
	databases atomic.Int64

	// lasting are the servers that Main closes.
	lasting   []*pgserver.Postgres
	lastingMu sync.Mutex
)

// template is a stopped server that the others are copies of, so initdb runs once.
var template = sync.OnceValues(func() (*pgserver.Postgres, error) {
	if !inMain {
		panic("pgtest: add `func TestMain(m *testing.M) { pgtest.Main(m) }` to this package")
	}
	server, err := keep(pgserver.StartPostgres(context.Background(), pgserver.Options{}))
	if err != nil {
		return nil, err
	}
	return server, server.Stop(pgserver.Fast)
})

var shared = sync.OnceValues(func() (*pgserver.Postgres, error) {
	return keep(clone(pgserver.Options{}))
})

func clone(opts pgserver.Options) (*pgserver.Postgres, error) {
	source, err := template()
	if err != nil {
		return nil, err
	}
	return source.Clone(context.Background(), opts)
}

func keep(server *pgserver.Postgres, err error) (*pgserver.Postgres, error) {
	if err == nil {
		lastingMu.Lock()
		defer lastingMu.Unlock()
		lasting = append(lasting, server)
	}
	return server, err
}

// Main is the body of TestMain. It runs the tests without the user's PG*
// variables, closes the servers that they shared, fails if a goroutine is left, and exits.
func Main(m *testing.M) {
	inMain = true
	pgserver.ForgetEnvironment()
	status := m.Run()
	for _, server := range lasting {
		if err := server.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "pgtest:", err)
			status = 1
		}
	}
	if err := goleak.Find(); err != nil && status == 0 {
		fmt.Fprintln(os.Stderr, "pgtest:", err)
		status = 1
	}
	os.Exit(status)
}

// Server returns the server that the tests of this binary share, started on first use.
func Server() *pgserver.Postgres {
	server, err := shared()
	if err != nil {
		panic(err)
	}
	return server
}

// DB is a database that lasts as long as a test.
type DB struct {
	Name   string
	Server *pgserver.Postgres
}

// New returns an empty database on the shared server. Roles belong to the
// server, so give them names that no other test uses, or call NewCluster.
func New(t testing.TB) *DB {
	t.Helper()
	server, err := shared()
	if err != nil {
		t.Fatal(err)
	}
	admin := &DB{Name: pgserver.Superuser, Server: server}
	db := &DB{Name: fmt.Sprintf("test_%d", databases.Add(1)), Server: server}
	admin.Exec(t, "create database "+db.Name+" template template0")
	t.Cleanup(func() { admin.Exec(t, "drop database if exists "+db.Name+" with (force)") })
	return db
}

// NewCluster returns the database "postgres" of a server that the test has to itself.
func NewCluster(t testing.TB, opts pgserver.Options) *DB {
	t.Helper()
	settings := map[string]string{"shared_buffers": "8MB"}
	maps.Copy(settings, opts.Settings)
	opts.Settings = settings
	server, err := clone(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Error(err)
		}
	})
	return &DB{Name: pgserver.Superuser, Server: server}
}

// URL logs in to the database as role, with a timeout long enough for a busy machine.
func (db *DB) URL(role string) string { return db.Server.URL(role, db.Name) + "&connect_timeout=60" }

// Exec runs one or more statements as the superuser, on a connection of their
// own. Several statements form one transaction. It also works in a cleanup.
func (db *DB) Exec(t testing.TB, sql string) {
	t.Helper()
	conn := db.connect(t, pgserver.Superuser)
	defer conn.Close(context.Background())
	if _, err := conn.Exec(context.Background(), sql); err != nil {
		t.Fatalf("%v\nin: %s", err, sql)
	}
}

// Connect logs in as role, until the test ends.
func (db *DB) Connect(t testing.TB, role string) *pgx.Conn {
	t.Helper()
	conn := db.connect(t, role)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func (db *DB) connect(t testing.TB, role string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(context.Background(), db.URL(role))
	if err != nil {
		t.Fatal(err)
	}
	return conn
}
