package detector_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func init() {
	_ = flag.Set("rapid.checks", "150")
}

// world is a generated set of roles, memberships, policies and rows.
type world struct {
	sql      string
	claim    string
	reads    string
	settings string
	byURL    bool
}

const freshWorld = `
	drop view if exists queue; drop table if exists jobs, teams;
	drop role if exists watcher, worker, near, far, other;
	create role watcher login bypassrls noinherit; create role worker login; create role near; create role far; create role other;
	grant worker to watcher;
	create table teams (name text); insert into teams values ('a'), ('b');`

func drawWorld(t *rapid.T) world {
	var sql []string
	one := func(label string, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, label) }
	add := func(label string, choices ...string) { sql = append(sql, one(label, choices...)) }

	const columns = "create table jobs (id int not null, team text, n int, status text"
	add("table", columns+", primary key (id))", columns+", primary key (status, id))",
		columns+", primary key (id)) partition by hash (id);"+
			"create table jobs_0 partition of jobs for values with (modulus 2, remainder 0);"+
			"create table jobs_1 partition of jobs for values with (modulus 2, remainder 1)")
	for id := range rapid.IntRange(0, 8).Draw(t, "rows") {
		sql = append(sql, fmt.Sprintf("insert into jobs values (%d, %s, %d, %s)", id, one("team", "'a'", "'b'", "'c'", "null"),
			rapid.IntRange(0, 3).Draw(t, "n"), one("status", "'pending'", "'pending'", "'done'")))
	}
	sql = append(sql, "create view queue as select * from jobs", "grant select on jobs to watcher", "grant select on teams to public")
	add("groups", "", "grant near to worker", "grant near to worker; grant far to near", "alter role worker noinherit; grant near to worker")
	add("grants", "grant all on jobs, queue to public", "grant all on jobs, queue to public", "grant all on jobs, queue to public",
		"grant all on jobs, queue to worker", "grant all on jobs, queue to far", "grant select on jobs, queue to worker, near")
	add("owner", "", "", "", "alter table jobs owner to worker", "alter table jobs owner to near")
	add("view owner", "", "alter view queue owner to other", "alter view queue owner to near")
	add("security", "alter table jobs enable row level security", "alter table jobs enable row level security, force row level security",
		"alter table jobs enable row level security", "alter table jobs force row level security")
	add("bypass", "", "", "", "", "alter role near bypassrls", "alter role worker bypassrls")
	add("default", "", "alter role worker set app.team = 'a'", "alter role worker in database postgres set app.team = 'b'",
		"alter role watcher set app.team = 'c'")
	for i := range rapid.IntRange(0, 5).Draw(t, "policies") {
		sql = append(sql, fmt.Sprintf("create policy p%d on jobs as %s for %s to %s using (%s)", i,
			one("kind", "permissive", "permissive", "permissive", "restrictive"), one("command", "all", "all", "select", "update", "delete"),
			one("to", "public", "public", "worker", "near", "far", "other"),
			one("using", "true", "true", "false", "team = 'a'", "team <> 'a'", "n > 0", "n % 2 = 0", "current_user = 'worker'",
				"team = current_setting('app.team', true)", "team in (select name from teams)", "pg_has_role('far', 'member')")))
	}
	return world{
		sql: strings.Join(sql, ";\n"), claim: one("claim", "select", "update", "update", "delete", "update, delete"),
		reads: one("reads", "jobs", "jobs", "jobs", "queue"), settings: one("settings", "", "", "app.team: b"),
		byURL: rapid.Bool().Draw(t, "by URL"),
	}
}

// claim really claims the jobs as the worker, and rolls that back.
func (w world) claimed(t *testing.T, bed *testbed.Bed) ([]string, error) {
	conn, err := pgx.Connect(t.Context(), bed.URL("worker"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	begin := "begin"
	if w.settings != "" {
		begin += "; set local app.team = 'b'"
	}
	if _, err := conn.Exec(t.Context(), begin); err != nil {
		t.Fatal(err)
	}
	poll := "select id from " + w.reads + " where status = 'pending'"
	if strings.Contains(w.claim, "update") {
		poll += " for update skip locked"
	}
	if strings.Contains(w.claim, "delete") {
		poll = "delete from " + w.reads + " where id in (" + poll + ") returning id"
	}
	rows, _ := conn.Query(t.Context(), "with claimed as ("+poll+") select id::text from claimed")
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

func TestTheVerdictIsWhatTheWorkersClaimGets(outer *testing.T) {
	outer.Parallel()
	bed := testbed.New(outer, "select")
	admin := bed.Connect(outer, "postgres")
	seen := map[event.Status]int{}
	rapid.Check(outer, func(t *rapid.T) {
		w := drawWorld(t)
		if _, err := admin.Exec(t.Context(), freshWorld+w.sql); err != nil {
			t.Fatal(err)
		}
		worker := "role: worker"
		if w.byURL {
			worker = fmt.Sprintf("url: %q", bed.URL("worker"))
		}
		cfg := bed.Config(outer, "settle: 0s\nprobe_timeout: 20s", fmt.Sprintf(
			`{table: jobs, reads: %s, pending: "status = 'pending'", claim: [%s], worker: {%s, settings: {%s}}}`, w.reads, w.claim, worker, w.settings))
		checked := check(outer, cfg)
		state := checked.State
		seen[state.State]++

		rows, _ := admin.Query(t.Context(), "select id::text from jobs where status = 'pending'")
		pending, _ := pgx.CollectRows(rows, pgx.RowTo[string])
		claimed, claimErr := w.claimed(outer, bed)
		hidden := slices.DeleteFunc(slices.Clone(pending), func(id string) bool { return slices.Contains(claimed, id) })
		t.Log(w.sql, "\n", counts(&state), "\nclaimed", claimed, claimErr)

		switch {
		case state.Pending == nil || *state.Pending != int64(len(pending)):
			t.Fatalf("%d jobs are pending", len(pending))
		case len(state.Untested) > 0:
			if *state.Hidden > int64(len(hidden)) || state.Canary == event.Passed {
				t.Fatalf("an untested command was judged; %v are hidden", hidden)
			}
			return
		case *state.Hidden != int64(len(hidden)):
			t.Fatalf("%v are hidden", hidden)
		case claimErr != nil && state.State != event.Blind:
			t.Fatal("the claim fails, so the worker is blind")
		case len(pending) > 0 && state.State.Hiding() != (len(hidden) > 0):
			t.Fatal("the state does not go with the counts")
		}
		for _, key := range checked.HiddenKeys {
			if !slices.Contains(hidden, key[len(key)-1]) {
				t.Fatalf("job %v is listed, and not hidden", key)
			}
		}

		audits, err := detector.AuditQueues(t.Context(), cfg, detector.AuditOptions{})
		if err != nil || audits[0].Err != nil {
			t.Fatal(err, audits[0].Err)
		}
		if audits[0].Report.LockedOut() && len(claimed) > 0 || len(pending) == 0 && state.State == event.Blind && !audits[0].Report.LockedOut() {
			t.Fatalf("the audit disagrees: %+v", audits[0].Report)
		}
	})
	for _, state := range []event.Status{event.Working, event.Idle, event.Blind, event.Partial} {
		if seen[state] == 0 && !outer.Failed() {
			outer.Errorf("no world was %s: %v", state, seen)
		}
	}
}
