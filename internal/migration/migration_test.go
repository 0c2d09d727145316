package migration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	createPolicy = "create policy own on jobs using (tenant = 'a');"
	enableRLS    = "alter table jobs enable row level security;"
	addColumn    = "alter table jobs add column if not exists note text;"
	rails        = "create table schema_migrations (version varchar primary key);"
)

var (
	created = event.Difference{Kind: event.KindPolicy, Object: "own on public.jobs", After: "USING"}
	altered = event.Difference{Kind: event.KindPolicy, Object: "own on public.jobs", Before: "old", After: "new"}
	dropped = event.Difference{Kind: event.KindPolicy, Object: "own on public.jobs", Before: "old"}
	enabled = event.Difference{Kind: event.KindRowSecurity, Object: "public.jobs", Before: "off", After: "on"}
)

func by(name string) event.Migration     { return event.Migration{Name: name, Exact: true} }
func around(name string) event.Migration { return event.Migration{Name: name} }
func record(version string) string {
	return "insert into schema_migrations values (" + pg.Literal(version) + ");"
}

// bed is a database with a job table, and a watcher with the grants that init suggests.
type bed struct {
	*pgtest.DB
	t              testing.TB
	admin, watcher *pg.Conn
	window         Window
}

func newBed(t testing.TB, setup string) *bed {
	b := &bed{DB: pgtest.New(t), t: t}
	b.Exec(t, "create role "+b.Name+" login; create table jobs (tenant text);"+setup)
	b.admin, b.watcher = b.connect("postgres"), b.connect(b.Name)
	tables, err := Tables(t.Context(), b.admin, pg.SQL("SELECT"), []string{"public"})
	b.must(err)
	b.grant(tables)
	b.probe()
	return b
}

func (b *bed) grant(tables []Table) {
	for _, table := range tables {
		b.run(fmt.Sprintf("grant usage on schema %s to %s; grant select (%s) on %s to %[2]s",
			table.Schema, b.Name, strings.Join(table.Columns(), ", "), table.Name))
	}
}

func (b *bed) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bed) connect(role string) *pg.Conn {
	login, err := pg.ParseLogin(config.Secret(b.URL(role)))
	b.must(err)
	conn, err := login.Connect(b.t.Context(), pg.Handlers{})
	b.must(err)
	b.t.Cleanup(conn.Hangup)
	return conn
}

// run makes a transaction of each script.
func (b *bed) run(scripts ...string) {
	b.t.Helper()
	for _, script := range scripts {
		b.must(b.admin.Exec(b.t.Context(), script).Close())
	}
}

func (b *bed) ask(sql string) string {
	row, err := b.watcher.Row(b.t.Context(), pg.SQL(sql))
	b.must(err)
	return row.Text(0)
}

// probe starts a window, as a probe that finds nothing changed does.
func (b *bed) probe() { b.window = Window{Since: b.ask("select pg_current_snapshot()")} }

func (b *bed) try(change event.Difference) (event.Migration, error) {
	var scope Scope
	row, err := b.admin.Row(b.t.Context(), pg.SQL(`select json_build_object('Schemas', array['public'],
		'Relations', array(select oid::int8 from pg_class where relnamespace = 'public'::regnamespace),
		'Functions', array(select oid::int8 from pg_proc where pronamespace = 'public'::regnamespace),
		'Roles', array(select oid::int8 from pg_roles))`))
	b.must(err)
	b.must(row.JSON(&scope))
	changes := []event.Difference{change}
	err = Name(b.t.Context(), b.watcher, time.Minute, scope, b.window, changes)
	return changes[0].Migration, err
}

func (b *bed) want(change event.Difference, want event.Migration) {
	b.t.Helper()
	got, err := b.try(change)
	b.must(err)
	if got != want {
		b.t.Errorf("the %s change has migration %+v, want %+v", change.Kind, got, want)
	}
}

// The tables and transactions follow each tool's documentation. test/migrations runs five real ones.
func TestEachTool(t *testing.T) {
	const flyway = `create table flyway_schema_history (installed_rank serial, version varchar(50), description varchar(200),
		type varchar(20), script varchar(1000), checksum int, installed_by varchar(100), success boolean)`
	const prisma = `create table _prisma_migrations (id varchar(36), checksum varchar(64), finished_at timestamptz,
		migration_name varchar(255), logs text, rolled_back_at timestamptz, started_at timestamptz default now())`
	const liquibase = `create table databasechangelog (id varchar(255), author varchar(255), filename varchar(255), exectype varchar(10), md5sum varchar(35))`
	const migrate = "create table schema_migrations (version bigint primary key, dirty boolean not null)"
	const goose = "create table goose_db_version (id serial, version_id bigint, is_applied boolean, tstamp timestamp default now())"
	version := func(dirty string) string {
		return "truncate schema_migrations; insert into schema_migrations values (7, " + dirty + ")"
	}
	cases := []struct {
		tool, table string
		run         []string
		want        event.Migration
	}{
		{"Rails", rails, []string{createPolicy + record("20260102030405")}, by("20260102030405")},
		{"Ecto", "create table schema_migrations (version bigint primary key, inserted_at timestamp(0))",
			[]string{createPolicy + record("20260102030405")}, by("20260102030405")},
		{"Django", "create table django_migrations (id serial, app varchar(255), name varchar(255), applied timestamptz)",
			[]string{createPolicy + "insert into django_migrations values (1, 'shop', '0007_rls')"}, by("shop.0007_rls")},
		{"Alembic", "create table alembic_version (version_num varchar(32) primary key); insert into alembic_version values ('1975ea83b712')",
			[]string{createPolicy + "update alembic_version set version_num = 'ae1027a6acf'"}, event.Migration{Name: "ae1027a6acf", Exact: true, Target: true}},
		{"goose", goose, []string{"insert into goose_db_version values (1, 0, true)", createPolicy + "insert into goose_db_version values (2, 7, true)"}, by("7")},
		{"goose", goose, []string{createPolicy + "insert into goose_db_version values (2, 7, false)"}, event.Migration{}},
		{"golang-migrate", migrate, []string{version("true"), createPolicy, version("false")}, event.Migration{Name: "7", Target: true}},
		{"golang-migrate", migrate, []string{version("true"), createPolicy}, event.Migration{}},
		{"golang-migrate", migrate, []string{version("true"), addColumn, version("false"), createPolicy}, event.Migration{}},
		{"Flyway", flyway, []string{
			addColumn, "insert into flyway_schema_history (type, script, success) values ('SQL', 'V6__note.sql', true)",
			createPolicy, "insert into flyway_schema_history (type, script, success) values ('SQL', 'V7__rls.sql', true)",
			addColumn, "insert into flyway_schema_history (type, script, success) values ('SQL', 'V8__note.sql', true)",
		}, around("V7__rls.sql")},
		{"Flyway", flyway, []string{createPolicy, "insert into flyway_schema_history (type, script, success) values ('SQL', 'V7__rls.sql', false)"}, event.Migration{}},
		{"Flyway", flyway, []string{createPolicy, "insert into flyway_schema_history (type, script, success) values ('UNDO_SQL', 'U7__rls.sql', true)"}, event.Migration{}},
		{"Liquibase", liquibase, []string{createPolicy, "insert into databasechangelog values ('7', 'a', 'db/log.xml', 'EXECUTED')"}, around("db/log.xml::7")},
		{"Liquibase", liquibase, []string{createPolicy, "insert into databasechangelog values ('7', 'a', 'db/log.xml', 'MARK_RAN')"}, event.Migration{}},
		{"Prisma", prisma, []string{"insert into _prisma_migrations (migration_name) values ('2026_rls')", createPolicy,
			"update _prisma_migrations set finished_at = now()"}, around("2026_rls")},
		{"Prisma", prisma, []string{"insert into _prisma_migrations (migration_name) values ('2026_rls')", createPolicy,
			"update _prisma_migrations set rolled_back_at = now()"}, event.Migration{}},
		{"knex", "create table knex_migrations (id serial, name varchar(255), batch int, migration_time timestamptz)",
			[]string{createPolicy + "insert into knex_migrations values (1, '007_rls.js')"}, by("007_rls.js")},
		{"node-pg-migrate", "create table pgmigrations (id serial, name varchar(255), run_on timestamp)",
			[]string{createPolicy + "insert into pgmigrations values (1, '007_rls')"}, by("007_rls")},
		{"Drizzle", "create schema drizzle; create table drizzle.__drizzle_migrations (id serial, hash text, created_at bigint)",
			[]string{createPolicy + "insert into drizzle.__drizzle_migrations values (1, 'ab', 1767323045000)"}, by("1767323045000")},
		{"Drizzle", "create schema drizzle; create table drizzle.__drizzle_migrations (id serial, hash text, created_at bigint, name text)",
			[]string{createPolicy + "insert into drizzle.__drizzle_migrations values (1, 'ab', 1, '2026_rls')"}, by("2026_rls")},
		{"Supabase CLI", `create schema supabase_migrations; create schema auth; create table auth.schema_migrations (version varchar(255));
			create table supabase_migrations.schema_migrations (version text primary key, statements text[], name text)`,
			[]string{createPolicy + "insert into supabase_migrations.schema_migrations values ('2026', '{}', 'rls')"}, by("2026_rls")},
	}
	b, tried := newBed(t, ""), map[string]bool{}
	for _, c := range cases {
		t.Run(c.tool, func(t *testing.T) {
			b.t = t
			b.run("drop schema if exists public, drizzle, supabase_migrations, auth cascade; create schema public; create table jobs (tenant text);" + c.table)
			tables, err := Tables(t.Context(), b.admin, pg.SQL("SELECT"), nil)
			if err != nil || len(tables) != 1 || tables[0].tool.Tool != c.tool {
				t.Fatalf("found %+v, %v", tables, err)
			}
			b.grant(tables)
			b.probe()
			b.run(c.run...)
			b.want(created, c.want)
			tried[c.tool] = true
		})
	}
	for _, tool := range tools() {
		if !tried[tool.Tool] {
			t.Errorf("%s has no case", tool.Tool)
		}
	}
}

func TestWhichMigrationIsNamed(t *testing.T) {
	const function = "create or replace function f() returns int return 1;"
	const inSubtransaction = "do $$ begin " + createPolicy + " exception when duplicate_object then null; end $$;"
	none := event.Migration{}
	restart, outage := func(w *Window) { w.Since = "" }, func(w *Window) { w.Length = time.Hour }
	cases := []struct {
		name          string
		before, after []string
		gap           func(*Window)
		change        event.Difference
		want          event.Migration
	}{
		{"by hand, after a migration", []string{addColumn + record("1")}, []string{createPolicy}, nil, created, none},
		{"a drop by hand", []string{createPolicy + record("1")}, []string{"drop policy own on jobs"}, nil, dropped, none},
		{"a drop", []string{createPolicy + record("1")}, []string{"drop policy own on jobs;" + record("2")}, nil, dropped, around("2")},
		{"a drop among several", []string{createPolicy}, []string{"drop policy own on jobs;" + record("1"), record("2")}, nil, dropped, none},
		{"a column renamed by hand", []string{createPolicy + record("1")}, []string{"alter table jobs rename tenant to org"}, nil, altered, none},
		{"rolled back", nil, []string{"begin;" + record("1") + "rollback", createPolicy}, nil, created, none},
		{"undone", []string{createPolicy + record("1") + record("2")},
			[]string{"drop policy own on jobs; delete from schema_migrations where version = '2'"}, nil, dropped, none},
		{"one transaction for several", nil, []string{addColumn + record("1") + createPolicy + record("2") + addColumn + record("3")}, nil, created, by("2")},
		{"a transaction for each", nil, []string{record("1"), createPolicy + record("2"), record("3")}, nil, created, by("2")},
		{"a restored dump", nil, []string{"insert into schema_migrations values ('1'), ('2');" + createPolicy}, nil, created, none},
		{"a loaded schema", nil, []string{createPolicy + "insert into schema_migrations values ('1'), ('2')"}, nil, created, none},
		{"a subtransaction", nil, []string{inSubtransaction + record("1")}, nil, created, around("1")},
		{"a subtransaction, and another migration", nil, []string{inSubtransaction + record("1"), record("2")}, nil, created, none},
		{"no transaction", nil, []string{createPolicy, record("1")}, nil, created, around("1")},
		{"row security", nil, []string{enableRLS + record("1")}, nil, enabled, by("1")},
		{"row security, then a column", nil, []string{enableRLS + record("1"), addColumn + record("2")}, nil, enabled, none},
		{"row security, then a grant by hand", nil, []string{enableRLS + record("1"), "grant select on jobs to public"}, nil, enabled, around("1")},
		{"a grant", []string{"grant select on jobs to public"}, []string{"revoke select on jobs from public;" + record("1")}, nil,
			event.Difference{Kind: event.KindGrant, Object: "worker on public.jobs"}, by("1")},
		{"a function", nil, []string{function + record("1")}, nil, event.Difference{Kind: event.KindFunction, Object: "public.f()"}, by("1")},
		{"a view", []string{"create view v as table jobs"}, []string{"create or replace view v as select * from jobs where false;" + record("1") + record("2")}, nil,
			event.Difference{Kind: event.KindView, Object: "public.v"}, by("1")},
		{"a long name", nil, []string{createPolicy + record(strings.Repeat("é", 500))}, nil, created, by(strings.Repeat("é", maxName))},

		{"a new policy during a restart", nil, []string{createPolicy + record("1"), record("2")}, restart, created, by("1")},
		{"by hand during a restart", nil, []string{createPolicy, record("1")}, restart, created, none},
		{"a rename during a restart", []string{createPolicy + record("1")}, []string{"alter table jobs rename tenant to org"}, restart, altered, none},
		{"row security during a restart", nil, []string{enableRLS, addColumn + record("1")}, restart, enabled, none},
		{"a policy during an outage", []string{createPolicy}, []string{"alter policy own on jobs using (false);" + record("1")}, outage, altered, by("1")},
		{"row security during an outage", nil, []string{enableRLS, addColumn + record("1")}, outage, enabled, none},
		{"a drop during an outage", []string{createPolicy}, []string{"drop policy own on jobs", record("1")}, outage, dropped, none},
	}
	b := newBed(t, rails)
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			b.t = t
			b.run("drop table jobs cascade; create table jobs (tenant text); delete from schema_migrations")
			b.run(c.before...)
			b.probe()
			b.run(c.after...)
			if c.gap != nil {
				c.gap(&b.window)
			}
			b.want(c.change, c.want)
		})
	}
}

func TestAMigrationThatBeganBeforeTheLastProbe(t *testing.T) {
	b := newBed(t, rails)
	b.run("begin;" + enableRLS)
	b.Exec(t, "create table later ()")
	b.probe()
	b.run(record("1") + "commit")
	b.want(enabled, by("1"))
}

// An error here would also be one in the server's log.
func TestATableThatCannotBeReadIsLeftAlone(t *testing.T) {
	for name, sql := range map[string]string{
		"no grant":     "revoke all on schema_migrations from %s",
		"no xmin":      "revoke select (xmin) on schema_migrations from %s",
		"no usage":     "revoke usage on schema public from public, %s",
		"a policy":     "alter table schema_migrations enable row level security; create policy p on schema_migrations to %s using (version::int / 0 = 1)",
		"another name": "alter table schema_migrations rename version to %s",
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, rails)
			b.run(fmt.Sprintf(sql, b.Name), createPolicy+record("1"))
			b.want(created, event.Migration{})
		})
	}
}

func TestLimits(t *testing.T) {
	b := newBed(t, rails)
	b.run(createPolicy+record("1"), "begin; lock schema_migrations")
	if got, err := b.try(created); !pg.Locked(err) || got.Name != "" {
		t.Errorf("with the history locked: %+v, %v", got, err)
	}
	b.run("insert into schema_migrations select generate_series(2, 2000); commit")
	if got, err := b.try(created); err == nil || got.Name != "" {
		t.Errorf("with too many new rows: %+v, %v", got, err)
	}
	if path := b.ask("show search_path"); strings.Contains(path, "pg_catalog") {
		t.Errorf("the session was left with search_path %s", path)
	}
}

// However migrations are grouped into transactions, the one that made a policy is
// named, and no other is ever said to have turned on row-level security.
func TestNoOtherMigrationIsBlamed(t *testing.T) {
	b := newBed(t, rails)
	rapid.Check(t, func(r *rapid.T) {
		b.run("drop table jobs; create table jobs (tenant text); delete from schema_migrations")
		b.probe()
		count := rapid.IntRange(1, 5).Draw(r, "migrations")
		policyAt, rlsAt := rapid.IntRange(1, count).Draw(r, "policy"), rapid.IntRange(1, count).Draw(r, "rls")
		var script string
		for i := 1; i <= count; i++ {
			if rapid.Bool().Draw(r, "column") {
				script += fmt.Sprintf("alter table jobs add column c%d int;", i)
			}
			script += map[bool]string{true: createPolicy}[i == policyAt] + map[bool]string{true: enableRLS}[i == rlsAt] + record(fmt.Sprint(i))
			if i == count || rapid.Bool().Draw(r, "commit") {
				b.run(script)
				script = ""
			}
		}
		if got, err := b.try(created); err != nil || got != by(fmt.Sprint(policyAt)) {
			r.Fatalf("the policy has %+v, %v", got, err)
		}
		if got, err := b.try(enabled); err != nil || got.Name != "" && got.Name != fmt.Sprint(rlsAt) {
			r.Fatalf("row security has %+v, %v", got, err)
		}
	})
}

func TestASnapshotAcrossWraparound(t *testing.T) {
	s := parseSnapshot("4294967290:4294967300:4294967292")
	for id, want := range map[xid]bool{4294967289: false, 4294967291: false, 4294967292: true, 3: false, 4: true, 1000: true} {
		if s.precedes(id) != want {
			t.Errorf("precedes(%d) is %t", id, !want)
		}
	}
}

func BenchmarkName(bench *testing.B) {
	for _, rows := range []int{100, 100_000} {
		bench.Run(fmt.Sprint(rows), func(bench *testing.B) {
			b := newBed(bench, rails+fmt.Sprintf("insert into schema_migrations select generate_series(1, %d)", rows))
			b.run(createPolicy + record("x"))
			for bench.Loop() {
				b.want(created, by("x"))
			}
		})
	}
}
