// Package testbed gives a test a PostgreSQL server, a job table and a config of its own.
package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/sql"
)

// Jobs makes the usual job table, a worker for it and a watcher that can become the worker.
const Jobs = `
	create role worker login;
	create role watcher login noinherit bypassrls in role worker;
	create table jobs (
		id bigint generated always as identity primary key,
		tenant text not null default 'a',
		status text not null default 'pending',
		run_at timestamptz not null default now());
	grant select, update, delete on jobs to worker;
	grant select on jobs to watcher;`

// Queue is the block of the config that watches Jobs.
const Queue = `{table: jobs, pending: "status = 'pending'", worker: {role: worker}}`

// Hide is a policy that hides every job from a worker that sets no tenant.
const Hide = `
	alter table jobs enable row level security;
	create policy own_jobs on jobs using (tenant = current_setting('app.tenant', true));`

// Brisk is the settings under which a test need not wait long.
const Brisk = "interval: 50ms\nsettle: 20ms\nrecover_after: 100ms\nunknown_after: 300ms\nprobe_timeout: 20s\n"

// Bed is a PostgreSQL server and a data directory that a test has to itself.
type Bed struct {
	*pgtest.DB
	Dir string
}

// New starts a server and runs setup on it.
func New(t testing.TB, setup string) *Bed {
	t.Helper()
	b := &Bed{DB: pgtest.NewCluster(t, pgserver.Options{}), Dir: t.TempDir()}
	b.Exec(t, setup)
	return b
}

// Path is where Config writes.
func (b *Bed) Path() string { return filepath.Join(b.Dir, "blindspot.yaml") }

// Config writes and loads a config in which the role "watcher" watches the
// queues, each a line of YAML. top holds further top-level settings.
func (b *Bed) Config(t testing.TB, top string, queues ...string) *config.Config {
	t.Helper()
	text := fmt.Sprintf("database: %q\ndata_dir: data\n%s\nqueues:\n  - %s\n", b.URL("watcher"), top, strings.Join(queues, "\n  - "))
	if err := os.WriteFile(b.Path(), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load(b.Path())
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return cfg
}

// GrantLeast grants the role "watcher" only the columns that it needs for the queues.
func (b *Bed) GrantLeast(t testing.TB, cfg *config.Config) {
	t.Helper()
	asAdmin := *cfg
	asAdmin.Queues = slices.Clone(cfg.Queues)
	for i := range asAdmin.Queues {
		asAdmin.Queues[i].Database = config.Secret(b.URL(pgserver.Superuser))
	}
	reads, err := detector.WatcherReads(t.Context(), &asAdmin)
	if err != nil {
		t.Fatal(err)
	}
	var grants []byte
	for _, read := range slices.Concat(reads...) {
		grants = fmt.Appendf(grants, "grant usage on schema %s to watcher; grant select (%s) on %s to watcher;", read.Schema, strings.Join(read.Columns, ", "), read.Name)
	}
	b.Exec(t, string(grants))
}

// Install installs the queues as the superuser.
func (b *Bed) Install(t testing.TB, cfg *config.Config) {
	t.Helper()
	queues, err := detector.Installable(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	for i := range queues {
		queues[i].SearchPath = b.identity(t, queues[i].Config.Database).SearchPath
	}
	if _, err := sql.Apply(t.Context(), login(t, config.Secret(b.URL(pgserver.Superuser))), sql.InstallScript(queues), func() {}); err != nil {
		t.Fatal(err)
	}
}

func (b *Bed) identity(t testing.TB, url config.Secret) sql.Identity {
	t.Helper()
	identity, err := sql.Identify(t.Context(), login(t, url))
	if err != nil {
		t.Fatal(err)
	}
	return identity
}

func login(t testing.TB, url config.Secret) pg.Login {
	t.Helper()
	parsed, err := pg.ParseLogin(url)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}
