package cause_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// fresh starts again with an admin who, as on a hosted service, is no superuser.
// The role app serves tenant a's requests.
const fresh = `
	reset session authorization;
	set client_min_messages = error;
	drop schema if exists q, public cascade;
	do $$ declare name text; begin
		for name in select rolname from pg_roles where rolname !~ '^pg_|^postgres$' order by rolname = 'admin' loop
			execute format('drop owned by %I cascade; drop role %1$I', name);
		end loop;
	end $$;
	create role admin createrole;
	grant create on database postgres to admin;
	set session authorization admin;
	create role worker login; create role app; create role other; create role watcher login noinherit;
	grant worker, app, other to admin;
	grant worker to watcher;
	create schema q;
	grant usage on schema q to worker, app, watcher;
	alter default privileges in schema q grant select on tables to watcher;
	set search_path = q;
	reset session authorization;
	alter role watcher bypassrls;
	set session authorization admin;`

// jobs has a pending job of each of two tenants.
const jobs = `
	create table jobs (id int primary key, tenant text, status text);
	insert into jobs values (1, 'a', 'pending'), (2, 'b', 'pending');
	grant select, insert, update, delete on jobs to worker;`

const (
	rlsOn      = "alter table jobs enable row level security;"
	sharedJobs = jobs + rlsOn + `grant all on jobs to app;
		create policy tenants on jobs using (tenant = current_setting('app.tenant', true));`
	workerPolicy = "create policy mine on jobs to worker using (true);"
	asSuperuser  = "reset session authorization;"

	usualQueue = `table: q.jobs, pending: "status = 'pending'", worker: {role: worker}`
)

// server is a PostgreSQL server on which a test plays one scenario after another.
type server struct {
	db    *pgtest.DB
	conn  *pgx.Conn
	queue config.Queue
}

func newServer(t *testing.T) *server {
	db := pgtest.NewCluster(t, pgserver.Options{})
	return &server{db: db, conn: db.Connect(t, pgserver.Superuser)}
}

func (s *server) start(t *testing.T, setup, queue string) {
	t.Helper()
	s.exec(t, fresh+setup)
	cfg, err := config.Parse("blindspot.yaml", fmt.Appendf(nil, "database: %q\nqueues: [{%s}]", s.db.URL("watcher"), queue))
	must(t, err)
	s.queue = cfg.Queues[0]
}

// exec runs SQL as the admin.
func (s *server) exec(t *testing.T, sql string) {
	t.Helper()
	if err := s.try(sql); err != nil {
		t.Fatalf("%v\nin: %s", err, sql)
	}
}

func (s *server) try(sql string) error {
	_, err := s.conn.Exec(context.Background(), "do $$ begin if to_regrole('admin') is not null then set session authorization admin; end if; end $$;"+sql)
	return err
}

// prober returns a prober that lasts as long as the test.
func (s *server) prober(t *testing.T) *probe.Prober {
	t.Helper()
	connections := new(probe.Connections)
	t.Cleanup(connections.Close)
	p, err := probe.New(connections, s.queue, 20*time.Second)
	must(t, err)
	return p
}

func (s *server) rules(t *testing.T) *rules.Rules {
	t.Helper()
	r, err := s.prober(t).Rules(t.Context())
	must(t, err)
	return r
}

// facts returns the facts as they come back from a checkpoint.
func (s *server) facts(t *testing.T) (facts cause.Facts) {
	t.Helper()
	must(t, json.Unmarshal([]byte(asJSON(t, cause.FactsOf(s.rules(t), s.queue))), &facts))
	return facts
}

// change runs SQL as the admin and returns what blindspot says changed.
func (s *server) change(t *testing.T, sql string) []cause.Change {
	t.Helper()
	before := s.facts(t)
	s.exec(t, sql)
	return cause.Compare(before, s.facts(t), time.Now())
}

// fault probes the queue, which must be failing.
func (s *server) fault(t *testing.T) (*probe.Prober, probe.Result) {
	t.Helper()
	p := s.prober(t)
	result, err := p.ScanAll(t.Context(), nil)
	must(t, err)
	if result.Fault == nil {
		t.Fatal("the worker can obtain the jobs")
	}
	return p, result
}

func (s *server) explain(t *testing.T, recent []cause.Change) *event.Cause {
	t.Helper()
	p, result := s.fault(t)
	return cause.Explain(t.Context(), p, s.queue, result, recent)
}

func asJSON(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	must(t, err)
	return string(text)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
