package sql_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/sql"
)

const (
	oneJob = testbed.Hide + "insert into jobs default values; create role anon; grant anon to worker; grant all on jobs to anon;"
	// poll finds no job even where it could obtain one, so that the job stays in its place.
	search = "select id from jobs where status = 'none' order by id limit 1"
	poll   = "update jobs set status = 'done' where id = (" + search + " for update skip locked)"
)

// observed is an installation whose trigger can be asked about the job with ID 1.
type observed struct {
	*testbed.Bed
	t      *testing.T
	admin  *pgx.Conn
	worker *pgx.Conn
	pool   *pg.Pool
	next   func() sql.Notice
}

func observe(t *testing.T, setup string) observed {
	bed := installed(t, setup, queue)
	return observed{Bed: bed, t: t, admin: bed.Connect(t, "postgres"), worker: bed.Connect(t, "worker"), pool: newInspector(t, bed).Watcher, next: listen(t, bed)}
}

func (o observed) ask() {
	o.t.Helper()
	var place sql.Place
	err := o.admin.QueryRow(o.t.Context(), "select tableoid::int8, (ctid::text::point)[0]::int8 * 65536 + (ctid::text::point)[1]::int8 from jobs where id = 1").
		Scan(&place.Table, &place.Tuple)
	if err == nil {
		err = sql.Ask(o.t.Context(), o.pool, "public.jobs", "jobs", place, time.Second)
	}
	if err != nil {
		o.t.Fatal(err)
	}
	exec(o.t, o.admin, resetThrottles+" and relname !~ '^asked'")
}

// report runs statements as the worker and returns the trigger's notice, if it sent one.
func (o observed) report(statements string) (notice sql.Notice) {
	o.t.Helper()
	exec(o.t, o.worker, statements)
	exec(o.t, o.worker, "reset all; reset role")
	if err := sql.SendTest(o.t.Context(), o.pool, "end"); err != nil {
		o.t.Fatal(err)
	}
	for next := o.next(); next.Kind != sql.Test; next = o.next() {
		if next.Kind == sql.Poll {
			notice = next
		}
	}
	return notice
}

func TestOnlyPollsAreReported(t *testing.T) {
	t.Parallel()
	o := observe(t, jobs+oneJob+`
		create function in_sql() returns void language sql as $$`+poll+`$$;
		create function atomic() returns void begin atomic `+poll+`; end;
		create function in_two_steps() returns void language plpgsql as $$ declare job bigint; begin
			`+search+` for update skip locked into job; update jobs set status = 'done' where id = job; end $$;
		create function dynamic() returns void language plpgsql as $$ begin execute $q$`+poll+`$q$; end $$;
		create function cancel(job bigint) returns void language plpgsql as $$ begin
			perform from jobs where status = 'pending' and id = job for update skip locked; update jobs set status = 'x' where id = job; end $$;
		create table other (id int, status text); grant all on other to worker`)
	for statement, isPoll := range map[string]bool{
		poll: true,
		"-- name: it's a claim\nWITH j AS (" + search + " FOR NO KEY UPDATE OF jobs\n SKIP\tLOCKED) UPDATE jobs SET status = 'x' FROM j WHERE jobs.id = j.id": true,
		"delete from jobs where id in (select id from jobs where status = 'none' for update skip locked)":                                                     true,
		"update jobs set status = 'x' where id in (" + search + " for update)":                                                                                true,
		"select in_sql()": true, "select atomic()": true, "select in_two_steps()": true, "select dynamic()": true,

		"update jobs set status = 'x' where id = 1": false,
		"delete from jobs":                          false,
		"select cancel(1)":                          false,
		"begin; " + search + " for update; update jobs set status = 'x' where id = 1; commit":                                      false,
		"delete from jobs where id = (select id from jobs where status = 'pending' and id = 1 limit 1 for update skip locked)":     false,
		"delete from jobs where id in (select id from jobs where status = 'pending' and id = any('{1,2}') for update skip locked)": false,
		"delete from jobs where id in (select id from jobs where run_at < '2000-01-01' limit 100 for update skip locked)":          false,
		"update jobs set tenant = 'status limit 1 for update skip locked' /* status for update skip locked */":                     false,
		"select from other where status = '' limit 1 for update skip locked; update jobs set status = 'x'":                         false,
	} {
		o.ask()
		if notice := o.report(statement); (notice.Outcome == sql.Missed) != isPoll {
			t.Errorf("%s: %+v", statement, notice)
		}
	}
}

func TestAPollIsTriedInItsOwnSession(t *testing.T) {
	t.Parallel()
	for _, table := range []string{jobs, partitioned} {
		o := observe(t, table+oneJob+`insert into jobs (status) values ('done'); insert into jobs (tenant) values ('b');
			create policy finished on jobs to anon using (status = 'done' and current_setting('app.history', true) = 'on');
			create policy reader on jobs for select using (current_setting('app.reader', true) = 'on');
			create function as_owner() returns void security definer language sql as $$`+poll+`$$; alter function as_owner owner to anon`)
		for _, c := range [][2]string{
			{"set app.reader = on; set app.history = off;" + poll, "missed false worker worker [app.tenant]"},
			{"set app.tenant = 'a';" + poll, "obtained false worker worker [app.history app.reader]"},
			{"begin isolation level repeatable read; set local app.tenant = 'a';" + poll + "; commit", "obtained false worker worker"},
			{"begin; set local role anon; set local app.history = on;" + poll + "; commit", "others false anon anon"},
			{"select as_owner()", "missed false worker anon"},
			{"set app.tenant = 'b';" + strings.Replace(poll, "none", "pending", 1), "missed true worker worker"},
		} {
			o.ask()
			exec(t, o.admin, "select pg_sleep(0.002)") // a snapshot from the question's own millisecond counts as older than it
			n := o.report(c[0])
			if got := fmt.Sprint(n.Outcome, " ", n.Took, " ", n.Role, " ", n.Acting, " ", n.Unset); !strings.HasPrefix(got, c[1]) {
				t.Errorf("%s:\n got %s\nwant %s", c[0], got, c[1])
			}
		}
		if locked := value[bool](t, o.admin, "select xmax <> '0' from jobs where id = 1"); locked {
			t.Error("the trigger locked the job")
		}

		exec(t, o.worker, "begin isolation level repeatable read; select 1; select pg_sleep(0.002)")
		o.ask()
		if n := o.report(poll + "; commit"); n.Outcome != "unknown" {
			t.Errorf("in a snapshot older than the question: %+v", n)
		}
	}
}

func TestEachPartitionIsObserved(t *testing.T) {
	t.Parallel()
	o := observe(t, partitioned+oneJob+"grant all on jobs_a, jobs_b to worker; alter table jobs_a enable row level security")
	for partition, outcome := range map[string]sql.Outcome{"jobs_a": sql.Missed, "jobs_b": "unknown"} {
		o.ask()
		if n := o.report(strings.ReplaceAll(poll, "jobs", partition)); n.Outcome != outcome || n.Table != "public."+partition {
			t.Errorf("%s: %+v", partition, n)
		}
	}

	cfg, inspector := o.Config(t, "probe_timeout: 20s", queue), newInspector(t, o.Bed)
	o.Exec(t, "create table jobs_c partition of jobs for values in ('c'); alter table jobs detach partition jobs_b")
	if observes, enable := readStatus(t, inspector).Observes(cfg.Queues[0]); !observes || !strings.Contains(enable, "new partitions") {
		t.Error(observes, enable)
	}
	const tables = "select coalesce(string_agg(tgrelid::regclass::text, ' ' order by tgrelid), '') from pg_trigger where tgname ~ 'poll'"
	o.Install(t, cfg)
	if got := value[string](t, o.admin, tables); got != "jobs jobs_a jobs_c" {
		t.Error(got)
	}
	for _, off := range []string{"observe: false", "notify: false"} {
		cfg = o.Config(t, "probe_timeout: 20s", strings.Replace(queue, "{", "{"+off+", ", 1))
		o.Install(t, cfg)
		observes, enable := readStatus(t, inspector).Observes(cfg.Queues[0])
		if got := value[string](t, o.admin, tables); got != "" || observes || !strings.Contains(enable, off) {
			t.Errorf("%s leaves %q: %s", off, got, enable)
		}
	}
}

func TestTheTriggerWorksOnlyWhileItIsAskedAndSafe(t *testing.T) {
	t.Parallel()
	o := observe(t, jobs+oneJob)
	expectSilence := func(why, statements string) {
		t.Helper()
		if n := o.report(statements); n.Kind != "" {
			t.Errorf("%s: %+v", why, n)
		}
	}
	shift := func(sequence, by string) {
		exec(t, o.admin, "select setval(oid, pg_sequence_last_value(oid) "+by+") from pg_class where relname ~ '^"+sequence+"'")
	}
	expectSilence("never asked", poll)
	o.ask()
	shift("asked_until", fmt.Sprint("-", sql.AskFor.Milliseconds()+1))
	expectSilence("the detector has gone", poll)
	o.ask()
	if err := sql.Ask(t.Context(), o.pool, "public.jobs", "jobs", sql.Place{}, 0); err != nil {
		t.Fatal(err)
	}
	expectSilence("withdrawn", poll)
	o.ask()
	expectSilence("serializable", "begin isolation level serializable;"+poll+"; commit")
	// The question says that the policies take a second.
	exec(t, o.worker, "set statement_timeout = '3s'")
	expectSilence("too short a timeout", poll)
	exec(t, o.worker, "set statement_timeout = '4s'")
	expectSilence("near its timeout", "select pg_sleep(0.4);"+poll)
	exec(t, o.worker, "set statement_timeout = '1min'")
	if n := o.report(poll); n.Outcome != sql.Missed {
		t.Errorf("with time to spare: %+v", n)
	}
}

func TestNothingMakesTheTriggerFailOrChangeAnUpdate(t *testing.T) {
	t.Parallel()
	o := observe(t, jobs+oneJob+`create table calls (n int); grant all on calls to worker;
		create function noisy(tenant text) returns boolean language plpgsql as $$ begin
			insert into calls values (1); perform set_config('app.left', 'over', false); raise notice 'x'; return 1 / (length(tenant) - 1) > 0; end $$;`)
	const state = "select concat(current_setting('enable_seqscan'), current_setting('lock_timeout'), current_setting('search_path'), current_setting('app.left', true), (select count(*) from calls))"
	before := value[string](t, o.worker, state)
	for _, migration := range []string{
		"alter policy own_jobs on jobs using (noisy(tenant))",
		"alter policy own_jobs on jobs using (not noisy(tenant || 'a'))",
		"revoke select on jobs from worker, anon; grant select (id, status) on jobs to worker",
		"alter table jobs drop run_at",
		"begin; refresh materialized view blindspot.channel",
		"rollback; revoke all on all functions in schema blindspot from public",
		"revoke all on all sequences in schema blindspot from public",
		"drop function blindspot.stop_at_first_job, blindspot.session",
		"revoke all on schema blindspot from public",
	} {
		o.ask()
		exec(t, o.admin, migration)
		exec(t, o.worker, "begin; set local statement_timeout = '1min'")
		tag, err := o.worker.Exec(t.Context(), poll+" and false")
		if after := value[string](t, o.worker, state); err != nil || tag.String() != "UPDATE 0" || after != before {
			t.Errorf("after %s: %s, %v, and a session with %s in place of %s", migration, tag, err, after, before)
		}
		exec(t, o.worker, "commit")
	}
}

// REASSIGN OWNED and a change of owner hold such a lock until their transaction ends.
func TestALockedSequenceBlocksNoStatement(t *testing.T) {
	t.Parallel()
	o := observe(t, jobs+oneJob)
	exec(t, o.worker, "set statement_timeout = '20s'; set app.tenant = 'a'")
	for _, sequence := range value[[]string](t, o.admin, "select array_agg(oid::regclass::text) from pg_class where relnamespace = 'blindspot'::regnamespace and relkind = 'S'") {
		o.ask()
		exec(t, o.admin, "begin; alter sequence "+sequence+" owner to anon")
		exec(t, o.worker, poll+"; insert into jobs default values")
		exec(t, o.admin, "rollback")
	}
}

func TestALargeUpdateNeedsNoTemporaryFile(t *testing.T) {
	t.Parallel()
	o := observe(t, jobs+"insert into jobs (tenant) select repeat('x', 100) from generate_series(1, 5000)")
	o.ask()
	exec(t, o.admin, "set work_mem = '64kB'; set temp_file_limit = '64kB'; update jobs set status = 'done'; delete from jobs")
}

func TestOnlyTheTriggerCanReportAPollAndOnlyTheWatcherAsk(t *testing.T) {
	t.Parallel()
	o := observe(t, jobs+oneJob)
	id := value[string](t, o.admin, "select substr(proname, 8) from pg_proc where proname ~ '^polled_'")
	o.ask()
	call := "blindspot.answer_" + id + "('jobs', 'jobs'::regclass, 1, 1, 'missed', false, 'worker')"
	for _, statements := range []string{
		"select " + call,
		"create function pg_temp.polled_" + id + "() returns bool language plpgsql as $$ begin return " + call + "; end $$; select pg_temp.polled_" + id + "()",
	} {
		if n := o.report(statements); n.Kind != "" {
			t.Errorf("%s: %+v", statements, n)
		}
	}
	if _, err := o.worker.Exec(t.Context(), "select blindspot.ask_"+id+"('', 1, 1, 0)"); pg.Code(err) != pg.InsufficientPrivilege {
		t.Error(err)
	}
}

// Inside a SECURITY DEFINER function or a cascade, the trigger has another role's rights and its caller's search path.
func TestThePollTriggerUsesNothingOnItsCallersSearchPath(t *testing.T) {
	t.Parallel()
	o := observe(t, partitioned+`insert into jobs default values;
		create function take() returns void security definer begin atomic `+poll+`; end`)
	o.Exec(t, shadows)
	o.ask()
	n := o.report("set search_path = shadow, pg_catalog; select public.take()")
	if used := value[bool](t, o.admin, "select is_called from shadow.used"); used || n.Outcome != sql.Obtained {
		t.Errorf("a shadow was used: %v, for %+v", used, n)
	}
}
