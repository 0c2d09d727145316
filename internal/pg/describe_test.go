package pg_test

import (
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

func connect(t *testing.T, url string) *pg.Conn {
	t.Helper()
	conn, err := parse(t, url).Connect(t.Context(), pg.Handlers{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Hangup)
	return conn
}

func TestDescribeQuotesNoValue(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `create role describe_reader login; create role s3cret_role;
		create schema s3cret_schema; create table s3cret_table (); create table s3cret_loop ();
		alter table s3cret_loop enable row level security; create policy p on s3cret_loop using (exists (table s3cret_loop));
		create table jobs as select 's3cret'::text as tenant; grant select on jobs to describe_reader;
		create function fail(value text, code text) returns bool language plpgsql as $$ begin raise '%', value using errcode = code; end $$;
		create function run(query text) returns bool language plpgsql as $$ begin execute query; return true; end $$`)
	conn := connect(t, db.URL("describe_reader"))
	for _, expression := range []string{
		"pg_has_role(tenant, 'member')", "tenant::regclass", "tenant::regrole", "tenant::regnamespace", "tenant::regtype",
		"tenant::regproc", "tenant::regconfig", "(tenant || '.t')::regclass", "(tenant || '.s.t')::regclass", "(tenant || '.a.b.c')::regclass",
		"has_column_privilege('jobs', tenant, 'select')", "has_table_privilege('jobs', tenant)",
		"has_database_privilege(tenant, 'connect')", "nextval(tenant)", "tenant::int", "tenant::uuid",
		"(tenant || ' x')::tsquery", "date_trunc(tenant, now())",
		"current_setting(tenant)", "current_setting('app.' || tenant)", "set_config(tenant, '', true)", "set_config('work_mem', tenant, true)",
		"set_config('role', tenant, true)", "set_config('role', tenant || '_role', true)", "run('table ' || tenant)", "run('select ' || tenant)",
		"(tenant || '_schema.t')::regclass", "run('table ' || tenant || '_schema.t')", "run('table ' || tenant || '_table')", "run('table ' || tenant || '_loop')",
		"fail(tenant, '42501')", "fail(tenant, '57014')", "fail(tenant, '53000')", "fail(tenant, 'XX000')", "fail(tenant, '25006')",
	} {
		_, err := conn.Row(t.Context(), pg.SQL("select "+expression+" from jobs"))
		if err == nil || !strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: the server's error should quote the value: %v", expression, err)
		} else if text := pg.Describe(err); strings.Contains(text, "s3cret") || !strings.HasSuffix(text, "(SQLSTATE "+pg.Code(err)+")") {
			t.Errorf("%s: %s", expression, text)
		}
	}

	_, err := conn.Row(t.Context(), pg.SQL("select current_setting('app.tenant')"))
	if got := pg.Describe(err); !strings.HasPrefix(got, "unrecognized configuration parameter") {
		t.Errorf("Describe(%v) = %q", err, got)
	}
	err = tryLogin(t, parse(t, db.URL("describe_reader")+"&work_mem=s3cret"))
	if err == nil || strings.Contains(pg.Describe(err), "s3cret") {
		t.Errorf("a bad setting at login: %v", err)
	}
}

func TestDescribeKeepsMessagesThatNameOnlySchema(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `create role describe_worker login; create table closed (); create schema private; create table private.t ();
		create table loops (id int); alter table loops enable row level security; create policy p on loops using (exists (table loops));
		create view totals as select count(*) from loops; grant all on loops, totals to describe_worker;
		create function helper() returns bool language plpgsql as $$ begin return exists (table closed); end $$`)
	conn := connect(t, db.URL("describe_worker"))
	for query, want := range map[string]string{
		"table closed":                                            "permission denied for table closed",
		"select helper()":                                         "permission denied (SQLSTATE 42501)",
		"table private.t":                                         "permission denied for schema private",
		"select stauts from closed":                               `column "stauts" does not exist`,
		"table loops":                                             `infinite recursion detected in policy for relation "loops"`,
		"select count(*) from loops for update":                   "FOR UPDATE is not allowed with aggregate functions",
		"set local row_security = off; table loops":               `query would be affected by row-level security policy for table "loops"`,
		"set local statement_timeout = 1; select pg_sleep(60)":    "canceling statement due to statement timeout",
		"set transaction read only; create temp table t (id int)": "cannot execute CREATE TABLE in a read-only transaction",
	} {
		err := conn.Exec(t.Context(), query).Close()
		if err == nil || pg.Describe(err) != want {
			t.Errorf("%s: %v, want %s", query, err, want)
		}
	}
}
