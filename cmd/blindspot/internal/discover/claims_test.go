package discover

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

// byNames is the guess at the table below when no claim is found.
const byNames = "status = 'pending' and (lease_until is null or lease_until <= now())"

const claimed = `create table %s (id int, queue text, api_key text, direction text, urgent boolean, attempts int, wake timestamptz,
	locked_at timestamptz, lease_until timestamptz, status text default 'pending' check (status in ('pending', 'running', 'done', 'failed')));`

func TestPendingComesFromAClaimFunction(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	outcomes := map[string]string{}
	for name, c := range map[string]struct{ where, want string }{
		"copied":    {"j.status::text = any (array['pending', 'failed']) and j.wake <= clock_timestamp() and attempts < 3", "status in ('pending', 'failed') and wake <= now() and attempts < 3"},
		"variables": {"status = 'pending' and wake <= started and attempts < most", "status = 'pending' and wake <= now() and attempts < 5"},
		"routed":    {"status = 'pending' and (wanted is null or queue = wanted) and direction = 'out'", "status = 'pending' and direction = 'out'"},
		"rescued":   {"status = 'pending' or status = 'running' and locked_at < now() - make_interval(mins => most)", "status = 'pending' or (status = 'running' and locked_at < now() - make_interval(mins => 5))"},
		"abandoned": {"status = 'pending' or status = 'running' and locked_at < now() - patience", "status = 'pending'"},
		"forced":    {"status = 'pending' and (most = 0 or now() >= wake)", "status = 'pending' and wake <= now()"},
		"ordered":   {"status = 'pending' and not exists (select from copied where id < j.id)", "? the claim also looks at other rows"},
		"called":    {"status = 'pending' and pg_terminate_backend(id)", "? the claim has a condition on id"},
		"secret":    {"status = 'pending' and api_key <> 'hunter' and direction <> 'sk_live_hunter2'", "? the claim has a condition on api_key"},
		"mistyped":  {"status = 'pending' and direction::int < 3", "? the claim's condition does not work"},
		"billed":    {"status = 'active' and wake <= now()", "status = 'active' and wake <= now()"},
		"long":      {"status = 'pending'" + strings.Repeat(" and attempts < 3", 300), "? the claim's condition has more than"},
		"reaped":    {"status = 'running' and lease_until < now()", byNames},
		"given":     {"status = 'pending' and id = most", byNames},
	} {
		db.Exec(t, fmt.Sprintf(claimed+`create function take_%[1]s(patience interval, wanted text default 'mail', most int default 5) returns setof %[1]s language plpgsql as $$
			declare started timestamptz := now();
			begin
				update %[1]s set status = 'failed' where status = 'running' and attempts > 9;
				return query with next as (select id from public.%[1]s as j where %[2]s order by id limit 1 for update skip locked)
					update %[1]s set status = 'running' where id in (select id from next) returning *;
			end $$`, name, c.where))
		outcomes[name] = c.want
	}
	db.Exec(t, `create table coupons (code text, claimed_by int);
		create function claim_coupon() returns text language sql as 'select code from coupons where claimed_by is null limit 1 for update skip locked';
		create table outbox (id int, payload jsonb);
		create function pop() returns setof outbox begin atomic
			delete from outbox where id = (select id from outbox order by id limit 1 for update skip locked) returning *; end;
		create table jobs (id int, status text default 'queued', created_at timestamptz);
		create function purge() returns void language sql as 'delete from jobs where id in (select id from jobs where created_at < now() limit 9 for update skip locked)';
		create table plain_jobs (id int, status text);
		create function next_job() returns int language sql as $$
			update plain_jobs set status = 'b' where id = (select id from plain_jobs where status = 'a' order by id limit 1) returning id $$`)
	outcomes["plain_jobs"] = "status = 'a'"
	outcomes["coupons"], outcomes["outbox"], outcomes["jobs"] = "", "true", "status = 'queued'"

	text := expect(t, db, outcomes).File()
	contains(t, text, "# GUESS, from the claim in public.take_copied.", "# Left out: the claim's condition on queue,")
	if strings.Contains(text, "hunter") {
		t.Errorf("a secret is in:\n%s", text)
	}
}

func TestPendingComesFromPgStatStatements(t *testing.T) {
	t.Parallel()
	db := pgtest.NewCluster(t, pgserver.Options{Settings: map[string]string{"shared_preload_libraries": "pg_stat_statements"}})
	db.Exec(t, "create extension pg_stat_statements; create role stranger login")
	outcomes := map[string]string{}
	for name, c := range map[string]struct{ where, want string }{
		"filled":   {"status = 'pending' and wake <= '2020-01-01' and queue = 'hunter' and attempts < 5", "status = 'pending' and wake <= now()"},
		"leased":   {"status = 'pending' or status = 'running' and lease_until < now()", "status = 'pending'"},
		"unlocked": {"wake < now() and (locked_at is null or locked_at < now() - interval '1 min')", "wake < now() and locked_at is null"},
		"listed":   {"status in ('pending', 'failed')", "? pg_stat_statements does not show which states"},
		"branched": {"status = 'pending' or status = 'failed' and wake < now()", "? pg_stat_statements does not show which states"},
		"filtered": {"status = 'pending' and urgent = true", "? the claim has a condition on urgent"},
		"reaped":   {"status = 'running' and locked_at < now() - interval '1 min'", byNames},
	} {
		db.Exec(t, fmt.Sprintf(claimed, name))
		db.Exec(t, fmt.Sprintf("update %s set attempts = 1 where id in (select id from %[1]s where %s limit 1 for update skip locked) -- hunter", name, c.where))
		outcomes[name] = c.want
	}
	// The server keeps the constants of a cursor's query.
	db.Exec(t, fmt.Sprintf(claimed, "raw"))
	db.Exec(t, "begin; declare c cursor for select id from raw where direction = 'hunter' for update skip locked; commit")
	outcomes["raw"] = "? the claim has a condition on direction"

	text := expect(t, db, outcomes).File()
	contains(t, text, "# GUESS, from a claim in pg_stat_statements, and the check on status.")
	if strings.Contains(text, "hunter") {
		t.Errorf("a secret is in:\n%s", text)
	}
	db.Exec(t, "revoke all on pg_stat_statements from public")
	contains(t, survey(t, db, "stranger", Options{Tables: []string{"filled"}}).File(), "# GUESS, from the check on status")
}

func TestAnyTextIsReadWithoutCopyingIt(t *testing.T) {
	t.Parallel()
	words := rapid.SampledFrom(strings.Fields(`status status run_at attempts j . ( ) ( ) [ ] , :: = < >= - in any all array is not null and or between
		select from join of only where cast as case end now() $1 v := declare begin ; 'pending' 'hunter2' hunter2 "hunter2" 'hunter2 /*hunter2*/ 12345678`))
	jobs := &table{Raw: "jobs", Columns: []column{
		{Raw: "status", Name: "status", Category: "S"}, {Raw: "run_at", Name: "run_at", Category: "D"}, {Raw: "attempts", Name: "attempts", Category: "N"},
	}}
	rapid.Check(t, func(r *rapid.T) {
		for range 50 {
			text := strings.Join(rapid.SliceOfN(words, 0, 9).Draw(r, "words"), " ")
			code := detector.ParseSQL("select from jobs j " + rapid.SampledFrom([]string{"", "where ", "where status "}).Draw(r, "start") + text + " for update skip locked")
			s := &shape{table: jobs, purposes: map[column]purpose{}, claims: claimsIn(code, true), details: details{Predicates: []string{text}}}
			for i := range s.claims {
				s.claims[i].Name, s.claims[i].variables = "take", variablesOf(nil, code)
			}
			s.states = s.readStates()
			s.readClaims()
			if g := s.guess(); g.doubt == "" && strings.Contains(g.pending, placeholder) {
				r.Fatalf("no doubt about %s", g.pending)
			}
			if g := fmt.Sprint(s.guess()); strings.Contains(g, "hunter2") || strings.Contains(g, "12345678") || strings.ContainsAny(g, "$") {
				r.Fatalf("got %s", g)
			}
		}
	})
}

func TestNamesInTheEvidenceStayText(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	odd := pg.Ident("a\"\n  - name: ${HOME} #\x1b[2J\u202e")
	db.Exec(t, fmt.Sprintf(`create table jobs (id int, %[1]s boolean); create table mail_jobs (payload jsonb, run_at timestamptz, %[1]s boolean);
		create function %[1]s() returns setof jobs language sql as $$ select * from jobs where not %[1]s limit 1 for update skip locked $$`, odd))
	s := expect(t, db, map[string]string{"jobs": "not " + odd, "mail_jobs": "? " + odd})
	if text := s.File() + s.Steps("x", false); strings.ContainsAny(text, "\x1b\u202e") || strings.Contains(text, "\n  - name: $") {
		t.Errorf("a name got out of its quotes:\n%q", text)
	}
	if cfg, err := config.Parse("blindspot.yaml", []byte(strings.NewReplacer("${DATABASE_URL}", "postgres://", "${WORKER_URL}", "postgres://").Replace(s.Config()))); err != nil || cfg.Queues[0].Pending != "not "+odd {
		t.Errorf("got %+v, %v", cfg, err)
	}
}
