package writers_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/blindspot-pg/blindspot/detector/internal/writers"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func querier(t *testing.T, db *pgtest.DB) writers.Querier {
	t.Helper()
	login, err := pg.ParseLogin(config.Secret(db.URL(pgserver.Superuser)))
	if err != nil {
		t.Fatal(err)
	}
	pool := pg.NewPool(login, 1)
	t.Cleanup(pool.CloseIdle)
	return writers.OnPool(pool)
}

func oid(t *testing.T, query writers.Querier, expression string) pg.OID {
	t.Helper()
	row, err := query(t.Context(), pg.SQL("select "+expression+"::oid"))
	if err != nil {
		t.Fatal(err)
	}
	return pg.OID(row.Int(0))
}

func TestOnlyFunctionsThatChooseAJobAreTakenForClaims(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	const locks = "select id from jobs where status = 'queued' limit 1 for update skip locked"
	db.Exec(t, `
		create table jobs (id int, status text); create table jobs_old (like jobs); create table "My Jobs" (like jobs);
		create schema other; create table other.jobs (like jobs);
		create schema pgmq; create table pgmq.q_mail (); create table pgmq.q_sms ();
		set check_function_bodies = off;

		create function claim(n int) returns setof jobs language sql as $$ update public . jobs set status = 'r' where id in (`+locks+`) returning * $$;
		create function claim(a text, b int[]) returns jobs language sql as $$ UPDATE ONLY Jobs j SET status = 'r' RETURNING j.* $$;
		create procedure drain() language plpgsql as $$ declare r record; begin for r in `+locks+` loop null; end loop; end $$;
		create function "popOne"() returns int language sql begin atomic delete from "My Jobs" returning id; end;
		create function work_elsewhere() returns int language sql set search_path = other, public as $$ `+locks+` $$;
		create function read_mail() returns int language sql as $$ select msg_id from pgmq.read('mail', 30, 1) $$;
		create function read_any(q text) returns int language sql as $$ select msg_id from pgmq.pop(queue_name => q) $$;

		create function claim_one(job int) returns jobs language sql as $$ update jobs set status = 'r' where id = job returning * $$;
		create function lock_job(int) returns jobs language sql as $$ select * from jobs j where j.id = $1 for update $$;
		create function purge_jobs() returns int language sql as $$ delete from jobs where id in (`+locks+`) returning id $$;
		create function release_lease() returns setof jobs language sql as $$ update jobs set status = 'queued' returning * $$;
		create function next_job() returns jobs language sql as $$ select * from jobs limit 1 -- not for update
			$$;
		create function take_note() returns text language sql as $$ select 'update jobs; skip locked' /* update jobs */ $$;
		create function take_old() returns setof jobs_old language sql as $$ update jobs_old set status = 'r' returning * $$;
		create function reserve() returns jobs language sql as $$ insert into jobs values (1) on conflict (id) do update set id = 2 returning * $$;
		create function take_trigger() returns trigger language plpgsql as $$ begin update jobs set id = 1; end $$;`)

	// A migration of another table must not get in the way.
	db.Exec(t, "create function pop_old() returns int language sql begin atomic delete from jobs_old returning id; end")
	if _, err := db.Connect(t, pgserver.Superuser).Exec(t.Context(), "begin; lock jobs_old"); err != nil {
		t.Fatal(err)
	}

	query := querier(t, db)
	for table, want := range map[string][]string{
		"jobs":        {"public.claim(integer)", "public.claim(text,integer[])", "public.drain"},
		`"My Jobs"`:   {`public."popOne"`},
		"other.jobs":  {"public.work_elsewhere"},
		"pgmq.q_mail": {"public.read_any", "public.read_mail"},
		"pgmq.q_sms":  {"public.read_any"},
	} {
		id := oid(t, query, pg.Literal(table)+"::regclass")
		found, err := writers.ClaimFunctions(t.Context(), query, []pg.OID{id})
		var got []string
		for _, function := range found[id] {
			got = append(got, function.Name)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q: %v", table, got, want, err)
		}
	}
}

// The worker's own UPDATE is the judge.
func TestABarredWriteIsOneThatFails(t *testing.T) {
	t.Parallel()
	db := pgtest.NewCluster(t, pgserver.Options{})
	db.Exec(t, "create role worker login")
	query, worker := querier(t, db), db.Connect(t, "worker")
	const granted, secured = "grant insert on log to worker;", "alter table log enable row level security;"
	for change, want := range map[string]string{
		"":                                      "[{logs public.note() public.log insert false}]",
		"grant update on log to worker":         "[{logs public.note() public.log insert false}]",
		granted + secured:                       "[{logs public.note() public.log insert true}]",
		granted:                                 "[]",
		"grant insert (id) on log to worker":    "[]",
		"alter function note security definer":  "[]",
		"alter table jobs disable trigger logs": "[]",
		granted + secured + "create policy p on log for insert with check (true)":               "[]",
		"create or replace trigger logs after insert or delete on jobs execute function note()": "[]",
	} {
		db.Exec(t, `drop table if exists jobs, log; create table jobs as select 1 as id; create table log (id int); grant all on jobs to worker;
			create or replace function note() returns trigger language plpgsql as $$ begin
				perform from jobs for update; insert into log values (1); return null; end $$;
			create trigger logs after update on jobs execute function note();`+change)
		barred, err := writers.BarredWrites(t.Context(), query, oid(t, query, "'jobs'::regclass"), oid(t, query, "'worker'::regrole"), []event.Command{event.Update})
		_, failure := worker.Exec(t.Context(), "update jobs set id = 2")
		if err != nil || fmt.Sprint(barred) != want || (failure != nil) != (len(barred) > 0) {
			t.Errorf("after %q: got %v, want %s: %v; the UPDATE gave %v", change, barred, want, err, failure)
		}
	}
}
