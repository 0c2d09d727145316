package detector_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/event"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

// jobWorld is a generated database, and a worker that carries each job through.
type jobWorld struct {
	sql      []string
	function bool // the config names the function that takes and writes a job
	writes   []string
	deletes  bool
	need     string // how a job refers to its invoice; empty if the handler reads none
	updates  bool   // the handler updates the invoice
	setsTeam bool   // the handler sets app.team from the job
	byURL    bool
}

const (
	freshJobWorld = `
		drop function if exists take; drop table if exists jobs, invoices;
		drop role if exists watcher, worker, keeper, near;
		create role watcher login bypassrls noinherit; create role worker login; create role keeper; create role near role worker;
		grant worker to watcher;
		create table invoices (id int primary key, team text);
		insert into invoices values (1, 'a'), (2, 'b'), (3, null);
		create table jobs (
			id int primary key, team text, n int, status text, invoice int references invoices, args jsonb,
			even boolean generated always as (n % 2 = 0) stored);
		grant select on jobs, invoices to watcher;`

	byForeignKey = "invoices.id = jobs.invoice"
	inPayload    = "invoices.id = (jobs.args->>'invoice')::int"
)

func drawJobWorld(t *rapid.T) jobWorld {
	var w jobWorld
	one := func(label string, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, label) }
	add := func(label string, choices ...string) { w.sql = append(w.sql, one(label, choices...)) }
	flip := func(label string) bool { return rapid.Bool().Draw(t, label) }
	// Most worlds grant all, so that the later stages are reached.
	grants := func(table string, others ...string) {
		add("grants", append(slices.Repeat([]string{"grant all on " + table + " to worker, keeper"}, 8), others...)...)
	}

	for id := range rapid.IntRange(1, 6).Draw(t, "rows") {
		w.sql = append(w.sql, fmt.Sprintf("insert into jobs values (%d, %s, %s, %s, %s, jsonb_build_object('invoice', %s))", id,
			one("team", "'a'", "'b'", "null"), one("n", "0", "1", "2"), one("status", "'pending'", "'pending'", "'pending'", "'done'"),
			one("invoice", "1", "2", "3", "null"), one("payload", "1", "2", "3", "9", "null")))
	}
	grants("jobs", "grant all on jobs to keeper", "grant select, delete, update (status) on jobs to worker, keeper", "grant select, update on jobs to near, keeper")
	grants("invoices", "grant select on invoices to near")
	add("owner", "", "", "", "alter table jobs owner to keeper")
	add("security", "alter table jobs enable row level security", "alter table jobs enable row level security, force row level security")
	add("bypass", "", "", "", "", "", "alter role worker bypassrls", "alter role keeper bypassrls")
	add("default", "", "alter role worker set app.team = 'a'", "alter role keeper set app.team = 'b'")
	add("base", "create policy base on jobs using (true)", "create policy base on jobs using (true)", "create policy base on jobs to keeper using (true)", "")

	const byTeam = "team = current_setting('app.team', true)"
	role := func() string { return one("to", "public", "public", "public", "worker", "near", "keeper") }
	condition := func() string {
		return one("condition", "true", "status = 'pending'", "status <> 'done'", "status <> 'pending'", "n < 2", "even", "team = 'a'", byTeam,
			"current_user = 'worker'", "invoice in (select id from invoices)")
	}
	for i := range rapid.IntRange(0, 3).Draw(t, "policies") {
		command, clauses := one("command", "all", "select", "update", "update", "delete"), "using ("+condition()+")"
		if command == "all" || command == "update" {
			check := "with check (" + condition() + ")"
			clauses = one("clauses", check, "using (true) "+check, "using (status <> 'running')", clauses, clauses+" "+check)
		}
		w.sql = append(w.sql, fmt.Sprintf("create policy p%d on jobs as %s for %s to %s %s", i, one("kind", "restrictive", "restrictive", "permissive"), command, role(), clauses))
	}
	add("invoices' security", "alter table invoices enable row level security", "alter table invoices enable row level security", "")
	for i := range rapid.IntRange(0, 2).Draw(t, "invoices' policies") {
		w.sql = append(w.sql, fmt.Sprintf("create policy i%d on invoices for %s to %s using (%s)", i,
			one("command", "all", "all", "select", "update"), role(), one("using", "true", "team = 'a'", byTeam, byTeam)))
	}

	w.writes = rapid.SliceOfN(rapid.SampledFrom([]string{
		"status = 'running'", "status = 'done'", "status = 'running', n = n + 1", "team = 'b', status = team", "n = default",
	}), 0, 3).Draw(t, "writes")
	w.function, w.deletes, w.byURL = flip("function"), flip("deletes"), flip("by URL")
	w.need, w.updates, w.setsTeam = one("need", "", byForeignKey, inPayload), flip("updates"), flip("sets the team")
	w.sql = append(w.sql, w.take())
	if w.function {
		add("function's owner", "alter function take owner to keeper", "alter function take owner to keeper", "alter function take owner to worker", "")
		add("security mode", "alter function take security definer", "alter function take security definer", "")
		add("SET clause", "", "", "alter function take set app.team = 'b'")
		add("execute", "", "", "", "", "revoke all on function take from public", "revoke all on function take from public; grant all on function take to near")
	}
	return w
}

// take returns a function that locks, writes and deletes one job. Its result is the stage that failed, if any.
// Where the config does not name it, it stands for the worker's own statements.
func (w jobWorld) take() string {
	const found = "; if not found then return stage; end if;"
	body := "perform from jobs where id = job and status = 'pending' for update skip locked" + found + "stage := 'write';"
	for _, set := range w.writes {
		body += "update jobs set " + set + " where id = job" + found
	}
	if len(w.writes) == 0 {
		body += "update jobs set status = status where id = job" + found
	}
	if w.deletes {
		body += "delete from jobs where id = job" + found
	}
	return "create function take(job int) returns text language plpgsql as $$ declare stage text := 'claim'; begin " + body +
		"return ''; exception when insufficient_privilege then return stage; end $$"
}

func (w jobWorld) queue(bed *testbed.Bed) string {
	queue := map[string]any{"table": "jobs", "pending": "status = 'pending'", "writes": w.writes, "worker": map[string]string{"role": "worker"}}
	if w.byURL {
		queue["worker"] = map[string]string{"url": bed.URL("worker")}
	}
	if w.function {
		queue["claim_function"] = "take"
	}
	if w.deletes {
		queue["claim"] = "update, delete"
	}
	need := map[string]any{"table": "invoices"}
	if w.need == inPayload {
		need["where"] = w.need
	}
	if w.updates {
		need["commands"] = "update"
	}
	if w.setsTeam {
		need["settings"] = map[string]any{"app.team": map[string]string{"column": "team"}}
	}
	if w.need != "" {
		queue["needs"] = []any{need}
	}
	line, _ := json.Marshal(queue)
	return string(line)
}

// carried really runs each pending job as the worker, and rolls that back. It returns
// the pending jobs, and the stage at which each of those that fail does.
func (w jobWorld) carried(t *rapid.T, bed *testbed.Bed, admin *pgx.Conn) (pending int, failed map[string]event.Stage) {
	type job struct {
		ID, Team string
		Invoice  *int
	}
	rows, _ := admin.Query(t.Context(), "select id::text, coalesce(team, ''), (select id from invoices where "+
		map[bool]string{true: "false", false: w.need}[w.need == ""]+") from jobs where status = 'pending'")
	jobs, err := pgx.CollectRows(rows, pgx.RowToStructByPos[job])
	if err != nil {
		t.Fatal(err)
	}
	conn, err := pgx.Connect(t.Context(), bed.URL("worker")+"&default_query_exec_mode=simple_protocol")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())

	handler := "select from invoices where id = $1"
	if w.updates {
		handler = "update invoices set team = team where id = $1"
	}
	carry := func(j job) (stage event.Stage) {
		tx, err := conn.Begin(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer tx.Rollback(t.Context())
		if tx.QueryRow(t.Context(), "select take($1)", j.ID).Scan(&stage) != nil {
			return event.StageClaim
		}
		if stage != "" || j.Invoice == nil {
			return stage
		}
		if _, err := tx.Exec(t.Context(), "select set_config('app.team', $1, true) where $2", j.Team, w.setsTeam); err != nil {
			t.Fatal(err)
		}
		if tag, err := tx.Exec(t.Context(), handler, j.Invoice); err != nil || tag.RowsAffected() == 0 {
			return event.StageNeeds
		}
		return ""
	}
	failed = map[string]event.Stage{}
	for _, j := range jobs {
		if stage := carry(j); stage != "" {
			failed[j.ID] = stage
		}
	}
	return len(jobs), failed
}

func TestTheVerdictIsWhatTheWorkerCarriesThrough(outer *testing.T) {
	outer.Parallel()
	bed := testbed.New(outer, "select")
	admin := bed.Connect(outer, "postgres")
	seen := map[event.Stage]int{}
	rapid.Check(outer, func(t *rapid.T) {
		w := drawJobWorld(t)
		sql := strings.Join(w.sql, ";\n")
		if _, err := admin.Exec(t.Context(), freshJobWorld+sql); err != nil {
			t.Fatal(err)
		}
		checked := check(outer, bed.Config(outer, "settle: 0s\nprobe_timeout: 20s", w.queue(bed)))
		state := checked.State
		pending, failed := w.carried(t, bed, admin)
		t.Logf("%s\n%s\n%s %s, untested %v: %+v\nreally failed: %v", sql, w.queue(bed), state.State, counts(&state), state.Untested, state.Cause, failed)

		// Nothing can stand in for a function's owner in a policy that reads another table.
		opaque := w.function && strings.Contains(sql, "security definer") && strings.Contains(sql, "from invoices")
		if opaque && state.State == event.Unknown {
			return
		}
		switch {
		case state.Pending == nil || *state.Pending != int64(pending):
			t.Fatalf("%d jobs are pending", pending)
		case *state.Hidden > int64(len(failed)):
			t.Fatal("a job that is carried through counts as hidden")
		case *state.Hidden < int64(len(failed)) && len(state.Untested) == 0:
			t.Fatal("a job that fails is missed")
		case len(state.Untested) > 0 && len(w.writes) > 0 && !opaque:
			t.Fatal("the writes are known, so all can be tested")
		case pending > 0 && state.State.Hiding() != (*state.Hidden > 0):
			t.Fatal("the state does not go with the counts")
		}
		for _, key := range checked.HiddenKeys {
			if failed[key[0]] == "" {
				t.Fatalf("job %v is listed, and not hidden", key)
			}
		}
		if *state.Hidden == 0 {
			seen[""]++
			return
		}
		seen[state.Cause.Stage]++
		if len(state.Cause.Fixes) == 0 {
			t.Fatal("there is no fix")
		}
		if i := slices.IndexFunc(state.Cause.Fixes, func(fix event.Fix) bool { return fix.SQL != "" }); i >= 0 {
			if _, err := admin.Exec(t.Context(), state.Cause.Fixes[i].SQL); err != nil {
				t.Fatalf("the fix fails: %v", err)
			}
			_, after := w.carried(t, bed, admin)
			for id := range after {
				if failed[id] == "" {
					t.Fatalf("the fix stops job %s", id)
				}
			}
		}
	})
	for _, stage := range []event.Stage{"", event.StageClaim, event.StageWrite, event.StageNeeds} {
		if seen[stage] == 0 && !outer.Failed() {
			outer.Errorf("no world failed at stage %q: %v", stage, seen)
		}
	}
	outer.Log(seen)
}
