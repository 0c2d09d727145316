package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

// In this schema, reachable really runs each statement on each row, and undoes it.
const propertySchema = `
	create role worker login;
	create role watcher login noinherit bypassrls in role worker;
	create role crew role worker;
	create role keeper;
	alter role worker set app.tenant = 'a';
	create table t as select (row_number() over ())::int id, tenant, status::varchar, n
		from unnest('{a,b,NULL}'::text[]) tenant, unnest('{new,taken,done}'::text[]) status, unnest('{0,2,NULL}'::int[]) n;
	alter table t add primary key (id), enable row level security;
	create table m as select * from (values ('a', true), ('b', false)) m (name, ok);
	create function f(text) returns boolean language sql stable as 'select exists (select from m where name = $1)';
	create view v as select * from t;
	alter view v owner to keeper;
	grant all on t, m, v to crew, keeper;
	grant select on t to watcher;

	create function works(statements text[], id int) returns boolean language plpgsql as $$
	declare statement text; touched int;
	begin
		foreach statement in array statements loop
			execute statement using id;
			get diagnostics touched = row_count;
			exit when touched = 0;
		end loop;
		raise sqlstate 'P0004';
	exception when assert_failure then return touched > 0; when others then return false;
	end $$;
	create function reachable(variadic statements text[]) returns text[] language sql as $$
		select coalesce(array_agg(format('%s: %s', id, s)), '{}') from generate_series(1, 27) id, unnest(statements) s
		where works(string_to_array(s, ';'), id) $$;`

var (
	ofRole = []string{
		"select from t where id = $1", "select from v where id = $1", "delete from t where id = $1", "delete from v where id = $1",
		"update t set status = 'done', n = 2 where id = $1", "update v set status = 'new' where id = $1",
		"insert into t values (100, (array['a', 'b', null])[$1 % 3 + 1], (array['new', 'taken', 'done'])[$1 / 3 % 3 + 1], $1 / 9)",
		"select from (select count(*) from t having count(*) filter (where id = $1) > 0) whole",
	}
	ofQueue = []string{"update t set status = 'taken' where id = $1 and status = 'new'; update t set status = 'done' where id = $1"}
)

type migrator struct{ *rand.Rand }

func (g migrator) one(of ...string) string { return of[g.IntN(len(of))] }

func (g migrator) condition(depth int) string {
	if depth > 0 && g.IntN(2) == 0 {
		return fmt.Sprintf(g.one("(%s or %s)", "(%s or %s)", "(%s and %s)", "(%s or not %s)"), g.condition(depth-1), g.condition(depth-1))
	}
	return g.one("true", "true", "false", "(tenant = 'a')", "(tenant <> 'b')", "(tenant is not null)", "(tenant in ('a', 'b'))", "(n > 0)", "(n >= 0)", "(n is null)",
		"(status = 'new')", "(status <> 'done')", "(status in ('new', 'taken', 'done'))", "(tenant = current_setting('app.tenant', true))",
		"(current_setting('app.tenant', true) = 'a')", "(current_user = 'worker')", "pg_has_role('crew', 'member')", "f(tenant)",
		"(tenant in (select name from m))", "exists (select from m where name = tenant and ok)", "(tenant not in (select name from m))")
}

func (g migrator) policy() string {
	command, clauses := g.one("all", "all", "all", "select", "update", "delete", "insert"), ""
	if command != "insert" {
		clauses = " using (" + g.condition(2) + ")"
	}
	if command == "insert" || (command == "all" || command == "update") && g.IntN(3) == 0 {
		clauses += " with check (" + g.condition(1) + ")"
	}
	return fmt.Sprintf("drop policy if exists %s on t; create policy %[1]s on t as %s for %s to %s%s;",
		g.one("p1", "p2", "p3", "p4"), g.one("permissive", "permissive", "permissive", "restrictive"), command, g.one("public", "public", "worker", "crew", "keeper"), clauses)
}

func (g migrator) migration() string {
	if g.IntN(2) == 0 {
		return g.policy()
	}
	return g.one(
		"drop policy if exists "+g.one("p1", "p2", "p3", "p4")+" on t",
		"alter policy base on t using ("+g.condition(2)+")",
		"alter policy base on t using ("+g.condition(1)+" or "+g.condition(1)+")",
		"drop policy if exists risky on t; create policy risky on t using ("+g.one("tenant = current_setting('app.none')", "tenant::int > 0", "4 / n > 0",
			"tenant = (select name from m)", "id in (select id from t)")+")",
		"alter table t "+g.one("enable", "disable", "force", "no force")+" row level security",
		"alter table m "+g.one("enable", "disable")+" row level security",
		"drop policy if exists p on m; create policy p on m to "+g.one("public", "worker")+" using ("+g.one("ok", "not ok", "true")+")",
		"alter "+g.one("table t", "table m", "view v", "function f")+" owner to "+g.one("worker", "keeper", "crew", "postgres"),
		"alter role "+g.one("worker", "keeper")+" "+g.one("bypassrls", "nobypassrls", "inherit", "noinherit"),
		g.one("grant crew to worker", "revoke crew from worker", "grant all on t, m, v to worker", "revoke select on m from crew", "revoke execute on function f from public"),
		"alter role worker "+g.one("set app.tenant = 'a'", "set app.tenant = 'b'", "reset app.tenant"),
		"alter function f security "+g.one("definer", "invoker"),
		"create or replace function f(text) returns boolean language sql stable as 'select exists (select from m where name = $1"+g.one("", " and ok")+")'",
		"create or replace view v as select * from t where "+g.condition(1)+g.one("", "", " with check option"),
	) + ";"
}

// BLINDSPOT_AUDIT_SEEDS asks for a longer run.
func TestWheneverAgainstPassesNoRowWasLost(t *testing.T) {
	t.Parallel()
	seeds, _ := strconv.Atoi(os.Getenv("BLINDSPOT_AUDIT_SEEDS"))
	bed := testbed.New(t, "select")
	bed.Config(t, "probe_timeout: 20s", `{table: t, pending: "status = 'new'", writes: ["status = 'taken'", "status = 'done'"], worker: {role: worker}}`)
	file := filepath.Join(t.TempDir(), "before.json")
	var passed, lost, fixed int
	for seed := range cmp.Or(seeds, 6) {
		g := migrator{rand.New(rand.NewPCG(uint64(seed), 0))}
		args, statements := wholeRole(bed), ofRole
		if seed%2 == 1 {
			args, statements = []string{"--config", bed.Path()}, ofQueue
		}
		history := "create policy base on t using (" + g.condition(0) + " or " + g.condition(1) + ");" + g.policy()
		bed.Exec(t, wipe+";"+propertySchema+history)
		had := reachable(t, bed, statements)
		for range 6 {
			ran := blindspot(t, append([]string{"audit", "--json"}, args...)...)
			if err := os.WriteFile(file, []byte(ran.stdout), 0o600); err != nil || ran.status == exitCannotTell {
				t.Fatalf("seed %d: %v %+v", seed, err, ran)
			}
			migration := g.migration()
			bed.Exec(t, migration)
			history += "\n" + migration
			losses, has := lossesSince(t, file, args...), reachable(t, bed, statements)
			gone := missingFrom(has, had)
			if len(losses) == 0 && len(gone) > 0 {
				t.Fatalf("seed %d: the last of these passes, and takes away %q:\n%s", seed, gone, history)
			}
			passed, lost = passed+1-min(len(losses), 1), lost+min(len(gone), 1)

			// A fix gives the worker nothing that it had neither before the migration nor after it.
			if len(gone) > 0 && g.IntN(2) == 0 {
				fixes := losses[0].Fixes
				if fix := fixes[len(fixes)-1]; fix.SQL != "" && !strings.HasPrefix(fix.Summary, "Undo") {
					bed.Exec(t, fix.SQL)
					history, fixed = history+"\n"+fix.SQL, fixed+1
					before := slices.Concat(had, has)
					has = reachable(t, bed, statements)
					reads := slices.DeleteFunc(missingFrom(before, has), func(s string) bool { return !strings.Contains(s, "select from t") })
					if len(reads) > 0 {
						t.Fatalf("seed %d: the fix at the end adds %q:\n%s", seed, reads, history)
					}
				}
			}
			had = has
		}
	}
	if t.Logf("%d migrations passed, %d lost rows, %d fixes were applied", passed, lost, fixed); passed < 10 || lost < 2 {
		t.Error("the migrations are too one-sided to show anything")
	}
}

func missingFrom(list, wanted []string) []string {
	return slices.DeleteFunc(slices.Clone(wanted), func(s string) bool { return slices.Contains(list, s) })
}

func reachable(t *testing.T, bed *testbed.Bed, statements []string) (rows []string) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), bed.URL("worker"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	if err := conn.QueryRow(t.Context(), "select reachable(variadic $1)", statements).Scan(&rows); err != nil {
		t.Fatal(err)
	}
	return rows
}
