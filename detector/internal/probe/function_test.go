package probe_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

const secretJobs = `alter table jobs add payload text not null default 's3cret';
	insert into jobs (tenant) values ('a'), ('b');` + rowSecurity

// watcherSession logs in as the watcher, and collects all that the server says to it.
type watcherSession struct {
	*pgx.Conn
	function string
	heard    strings.Builder
}

func logInAsWatcher(t *testing.T, bed *testbed.Bed) *watcherSession {
	t.Helper()
	w := &watcherSession{}
	cfg, err := pgx.ParseConfig(bed.URL("watcher") + "&client_min_messages=debug1&debug_print_plan=on")
	if err != nil {
		t.Fatal(err)
	}
	cfg.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { fmt.Fprintf(&w.heard, "%+v\n", *n) }
	if w.Conn, err = pgx.ConnectConfig(t.Context(), cfg); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = w.Close(t.Context()) })
	if err := w.QueryRow(t.Context(), "select proname from pg_proc where proname ~ '^probe_' and prosecdef").Scan(&w.function); err != nil {
		t.Fatal(err)
	}
	return w
}

// ask calls the probe function about both jobs.
func (w *watcherSession) ask(t *testing.T, request string) (answer string, err error) {
	err = w.QueryRow(t.Context(), "select coalesce(blindspot."+w.function+"($1, '{{1,2}}'), '')", request).Scan(&answer)
	server, _ := json.Marshal(err)
	fmt.Fprintln(&w.heard, answer, string(server))
	return answer, err
}

func TestTheWatcherCanDoNothingElse(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+secretJobs+"create policy own on jobs using (tenant = 'a' or payload like 'x (%');")
	leastPrivilege(t, bed, queue(pending, byRole, twoWrites))
	expectScan(t, newProber(t, bed, queue(pending, byRole, twoWrites)), event.Partial, 2, 1)

	w := logInAsWatcher(t, bed)
	for _, statement := range []string{
		"select payload from jobs", "select run_at from jobs", "select jobs from jobs", "select from jobs where payload = ''",
		"select from jobs for update", "insert into jobs default values", "update jobs set status = 'done'", "delete from jobs", "truncate jobs",
		"set role worker", "set session authorization worker", "alter function blindspot." + w.function + " set search_path = public",
		"create function blindspot.mine() returns int language sql as 'select 1'",
		`select blindspot.probe('{"from": "jobs"}', '{"action": "count"}', null)`,
	} {
		if _, err := w.Exec(t.Context(), statement); pg.Code(err) != pg.InsufficientPrivilege {
			t.Errorf("%s: %v", statement, err)
		}
	}

	failing := `{"action": "failing", "by_key": true, "values": [["1"]], `
	for _, request := range []string{
		`{"action": "select payload from jobs"}`,
		`{"action": "keys", "turns": [{"tenant": "a"}]}`,
		`{"action": "keys", "rows": "payload like 's%'"}`,
		`{"action": "count", "rows": "payload like 's%'"}`,
		`{"action": "count", "condition": "payload like 's%'"}`,
		`{"action": "count", "condition": "(%s)", "parts": ["payload ~~ 's%'::text"]}`,
		`{"action": "count", "condition": "(%s)", "parts": ["jobs.run_at IS NULL"]}`,
		`{"action": "count", "condition": "(%s) OR (%s)", "parts": ["payload ~~ 'x", "%'::text"]}`,
		`{"action": "count", "condition": "(%s) OR (%s)", "parts": ["(payload", "'a'::text)"]}`,
		`{"action": "count", "condition": "%s%s", "parts": ["p", "a"]}`,
		failing + `"condition": "true", "versions": [[{"name": "tenant", "expression": "payload"}]]}`,
		failing + `"condition": "true", "versions": [[{"name": "tenant", "expression": "'done'"}]]}`,
		failing + `"condition": "true", "versions": [[{"name": "payload", "supplied": 0}]]}`,
		failing + `"condition": "true", "versions": [[{"name": "a) union select payload"}]]}`,
	} {
		if answer, err := w.ask(t, request); pg.Code(err) != "BS003" {
			t.Errorf("%s is answered: %s, %v", request, answer, err)
		}
	}
	for request, want := range map[string]string{
		`{"action": "count", "by_key": true}`: "1", `{"action": "unseen"}`: "[1]",
		`{"action": "keys", "until": true}`: `[["1"]]`, `{"action": "keys", "after": true}`: "",
	} {
		if answer, err := w.ask(t, request); answer != want {
			t.Errorf("%s: got %s, %v, want %s", request, answer, err, want)
		}
	}

	// PostgreSQL 14 lets anybody create in public, and no built-in operator fits random() < 0 exactly.
	bed.Exec(t, `create function less(float8, int) returns bool language plpgsql as $$ begin raise 'called'; end $$;
		create operator < (function = less, leftarg = float8, rightarg = int)`)
	if _, err := w.ask(t, `{"action": "count_claim"}`); err != nil {
		t.Errorf("with an operator in public: %v", err)
	}
	bed.Exec(t, "alter function blindspot."+w.function+" owner to postgres")
	if answer, err := w.ask(t, `{"action": "count"}`); pg.Code(err) != "BS003" {
		t.Errorf("with another owner: %s, %v", answer, err)
	}
	bed.Exec(t, "alter function blindspot."+w.function+" owner to worker")

	// A temporary function or table could stand for a name that the worker's SQL uses.
	if _, err := w.Exec(t.Context(), "create temporary table mine ()"); err != nil {
		t.Fatal(err)
	}
	if _, err := w.ask(t, `{"action": "count"}`); pg.Code(err) != "BS003" {
		t.Errorf("with a temporary table: %v", err)
	}
}

func TestAProbeFunctionLetsNoValueOutAndKeepsNoWrite(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+secretJobs+`create table log (line text); grant insert on log to worker;
		create function run(sql text) returns bool language plpgsql as $$ begin execute sql; return true; end $$;
		create function folded() returns text language plpgsql immutable as $$ begin return 's3' || 'cret'; end $$;
		create policy p on jobs using (true);`)
	leastPrivilege(t, bed, queue(pending, byRole))
	for _, policy := range []string{
		"payload::int > 0", "payload::regclass is null", "pg_has_role(payload, 'member')", "current_setting(payload) = ''", "payload::json is null",
		"payload <> folded()", "run('select ' || payload)", "run(format('select pg_sleep(9), %L', payload))",
		"run(format('do $$ begin raise notice %L; raise insufficient_privilege using message = %1$L, hint = %1$L; end $$', payload))",
		"run(format('do $$ begin assert false, %L; end $$', payload))", "run(format('set app.leak = %L', payload))",
		"run(format('insert into log values (%L)', payload))", "run('update jobs set status = ''done'' where pg_trigger_depth() = 0 and false')",
	} {
		bed.Exec(t, "alter policy p on jobs using ("+policy+")")
		w := logInAsWatcher(t, bed)
		if _, err := w.Exec(t.Context(), "set statement_timeout = 300"); err != nil {
			t.Fatal(err)
		}
		for _, action := range []string{"count", "unseen", "keys", "plan_select", "count_claim"} {
			_, _ = w.ask(t, `{"action": "`+action+`"}`)
		}
		ending := logInAsWatcher(t, bed)
		if _, err := ending.Exec(t.Context(), "set statement_timeout = 300; set exit_on_error = on"); err != nil {
			t.Fatal(err)
		}
		_, _ = ending.ask(t, `{"action": "count"}`)
		var left string
		err := w.QueryRow(t.Context(), "select coalesce(current_setting('app.leak', true), '')").Scan(&left)
		if heard := w.heard.String() + ending.heard.String() + left; strings.Contains(heard, "s3cret") || err != nil && !pg.TooSlow(err) {
			t.Errorf("under %s the watcher heard %.2000s %v", policy, heard, err)
		}
	}
	if kept := count(t, bed, "select (select count(*) from log) + (select count(*) from jobs where status <> 'pending')"); kept != 0 {
		t.Errorf("%d writes were kept", kept)
	}
}

func TestWithoutASoundProbeFunctionOnlyTheCatalogCounts(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+secretJobs+"create policy own on jobs using (tenant = 'a');")
	leastPrivilege(t, bed, queue(pending, byRole))
	p := newProber(t, bed, queue(pending, byRole))
	const unknown = ": The catalog alone does not show which rows of public.jobs role worker gets"
	function := "function blindspot." + logInAsWatcher(t, bed).function
	for _, alteration := range []string{"security invoker", "set app.tenant = 'b'", "owner to postgres", "strict", "rename to other"} {
		expectScan(t, p, event.Partial, 2, 1)
		bed.Exec(t, "alter "+function+" "+alteration)
		if got := outcome(p.ScanAll(t.Context(), nil)); !strings.HasPrefix(got, unknown) {
			t.Errorf("after %s: %s", alteration, got)
		}
		bed.Exec(t, "drop function if exists blindspot.other")
		bed.Install(t, bed.Config(t, testbed.Brisk, queue(pending, byRole)))
	}

	bed.Exec(t, "drop schema blindspot cascade")
	for _, c := range [][2]string{
		{"select", unknown},
		{"drop policy own on jobs", "blind 2/2 :select."},
		{"create policy reads on jobs for select using (true)", "blind 2/2 :update."},
		{"create policy updates on jobs for update using (true)", "working 0/2."},
		{"revoke update on jobs from worker", "blind 2/2 :update."},
	} {
		bed.Exec(t, c[0])
		if got := outcome(p.ScanAll(t.Context(), nil)); !strings.HasPrefix(got, c[1]) {
			t.Errorf("after %s: got %s, want %s", c[0], got, c[1])
		}
	}
}

func TestAProbeFunctionRunsAsTheWorkerDoes(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	const (
		taker  = "create role taker; grant taker to worker; grant select, update on jobs to taker; create policy p on jobs to taker using (tenant = 'a');"
		helper = `create schema app; grant usage on schema app to worker; create function app.mine() returns text language sql as $$ select 'a' $$;
			create function visible(t text) returns bool language plpgsql as $$ begin return t = mine(); end $$; create policy p on jobs using (visible(tenant));`
	)
	for name, c := range map[string]struct{ setup, worker, want string }{
		"a role in its settings":        {taker, ", settings: {role: taker}", "partial 1/2 :select."},
		"a role that it gets at login":  {taker + "alter role worker set role = taker", "", "partial 1/2 :select."},
		"its own search path":           {helper + "alter role worker set search_path = app, public", "", "partial 1/2 :select."},
		"a configured search path":      {helper, ", settings: {search_path: 'app, public'}", "partial 1/2 :select."},
		"not the watcher's search path": {helper + "alter role watcher set search_path = public, app", "", "blind 2/2 :select."},
		"a key of a private type": {`create schema app; create type app.kind as enum ('x'); alter table jobs add kind app.kind not null default 'x',
			drop constraint jobs_pkey, add primary key (kind, id); create policy p on jobs using (tenant = 'a')`, "", "partial 1/2 :select."},
		"only a login can tell": {"create policy p on jobs using (session_user = 'worker')", "", ": The rules of public.jobs read session_user"},
	} {
		t.Run(name, func(t *testing.T) {
			bed.Exec(t, reset+"drop schema if exists app cascade; drop role if exists taker;"+secretJobs+c.setup)
			leastPrivilege(t, bed, queue(pending, byRole+c.worker))
			if got := outcome(newProber(t, bed, queue(pending, byRole+c.worker)).ScanAll(t.Context(), nil)); !strings.HasPrefix(got, c.want) {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestTheWatcherIsGrantedNoColumnThatLooksLikeASecret(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+secretJobs+`alter table jobs add access_token text, add "apiKey" text;
		create policy p on jobs using (tenant = 'a' or access_token = current_setting('app.token', true) or "apiKey" = 'k')`)
	leastPrivilege(t, bed, queue(pending, byRole))
	expectScan(t, newProber(t, bed, queue(pending, byRole)), event.Partial, 2, 1)
	for column, want := range map[string]int{"tenant": 1, "access_token": 0, "apiKey": 0} {
		if got := count(t, bed, "select has_column_privilege('watcher', 'jobs', '"+column+"', 'select')::int"); got != want {
			t.Errorf("the watcher's right to %s is %d", column, got)
		}
	}
}
