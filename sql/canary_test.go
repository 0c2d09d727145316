package sql_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/blindspot-pg/blindspot"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/sql"
)

const canaryRows = "select count(*) from blindspot.canary where queue = 'jobs'"

func TestTheCanaryJudgesOnlyWhatIsCertain(t *testing.T) {
	t.Parallel()
	bed := installed(t, jobs+`insert into jobs default values; alter table jobs enable row level security;
		create policy reads on jobs for select using (tenant = current_setting('app.reads', true));
		create policy claims on jobs for update using (tenant = current_setting('app.claims', true))`, queue)
	worker := bed.Connect(t, "worker")
	for session, want := range map[string]int{
		"begin; set local app.reads = 'a'; set local app.claims = 'a'": 1,
		"begin; set local app.reads = 'a'":                             0,
		"begin":                                                        0,
		"begin read only; set local app.reads = 'a'":                   1,
		"begin read only":                                              0,
		"begin isolation level repeatable read":                        1,
	} {
		exec(t, worker, session)
		if got := value[int](t, worker, canaryRows); got != want {
			t.Errorf("%s: %d rows", session, got)
		}
		exec(t, worker, "commit")
	}

	bed.Exec(t, "delete from jobs")
	if value[int](t, worker, canaryRows) != 1 {
		t.Error("with nothing pending it is idle")
	}
	bed.Exec(t, "drop policy claims on jobs")
	exec(t, worker, "begin isolation level serializable read only")
	if value[int](t, worker, canaryRows) != 0 {
		t.Error("with no UPDATE policy it never could claim")
	}
}

func TestAMissNotifiesWithTheSessionsRole(t *testing.T) {
	t.Parallel()
	bed := installed(t, jobs+"create role anon; grant anon to worker", strings.TrimSuffix(queue, "}")+", canary_roles: [anon]}")
	next, worker := listen(t, bed), bed.Connect(t, "worker")
	exec(t, worker, "set role anon; set application_name = 'edge'")
	if value[int](t, worker, canaryRows) != 0 {
		t.Error("anon has no privilege")
	}
	if miss := next(); miss.Kind != sql.Miss || miss.Queue != "jobs" || miss.Role != "anon" || miss.Application != "edge" {
		t.Errorf("%+v", miss)
	}
	if _, err := worker.Exec(t.Context(), "select blindspot.canary('jbos')"); err == nil || !strings.Contains(err.Error(), "no queue named 'jbos'") {
		t.Error(err)
	}
}

func TestAnOpenSessionFindsTheCanaryOfEachQueueThatIsAdded(t *testing.T) {
	t.Parallel()
	bed := installed(t, jobs+testbed.Hide+"insert into jobs (status) values ('a_b'), ('b'), ('a')", queue)
	worker := bed.Connect(t, "worker")
	const idleQueues = "select coalesce(string_agg(queue, ' ' order by queue collate \"C\"), '') from blindspot.canary"
	if idle := value[string](t, worker, idleQueues); idle != "jobs" {
		t.Errorf("idle: %s", idle)
	}
	var queues []string
	for _, name := range []string{"b", "a_b", "a-c", "ab", "a", "a0", "c"} {
		queues = append(queues, `{name: `+name+`, table: jobs, pending: "status = '`+name+`'", worker: {role: worker}}`)
	}
	bed.Install(t, bed.Config(t, "probe_timeout: 20s", queues...))
	if idle := value[string](t, worker, idleQueues); idle != "a-c a0 ab c" {
		t.Errorf("idle: %s", idle)
	}
}

func TestPollHasThreeOutcomes(t *testing.T) {
	t.Parallel()
	bed := installed(t, jobs, queue)
	conn := bed.Connect(t, "worker")
	db := stdlib.OpenDB(*conn.Config())
	defer db.Close()
	poll := func() ([]int, error) {
		rows, _ := conn.Query(t.Context(), "select id from jobs for update skip locked")
		return pgx.CollectRows(rows, pgx.RowTo[int])
	}
	for _, step := range []struct{ change, want string }{{"select", "idle"}, {"insert into jobs default values", "found"}, {testbed.Hide, "blind"}} {
		bed.Exec(t, step.change)
		found, outcome, err := blindspot.Poll(t.Context(), "jobs", conn.QueryRow, poll)
		_, byDatabaseSQL, _ := blindspot.Poll(t.Context(), "jobs", db.QueryRowContext, poll)
		if err != nil || outcome.String() != step.want || byDatabaseSQL != outcome || len(found) > 0 != (outcome == blindspot.Found) {
			t.Errorf("after %s: %v, %v, %v, %v", step.change, found, outcome, byDatabaseSQL, err)
		}
	}
	if _, outcome, err := blindspot.Poll(t.Context(), "jbos", conn.QueryRow, poll); err == nil || outcome != 0 {
		t.Error(outcome, err)
	}
}

func TestOtherRolesGainNothing(t *testing.T) {
	t.Parallel()
	bed := installed(t, jobs+`create role app login in role pg_monitor; grant insert on jobs to app, worker;
		create role neighbour login; grant neighbour to watcher; grant all on jobs to neighbour; grant create on schema public to public;
		alter default privileges grant all on tables to public; alter default privileges grant all on sequences to public;
		alter default privileges grant all on functions to app; alter default privileges grant all on schemas to public`,
		queue, `{name: theirs, table: jobs, pending: "true", worker: {role: neighbour}}`)
	admin := bed.Connect(t, "postgres")
	channel := value[string](t, admin, "select name from blindspot.channel")
	object := func(like string) string {
		return value[string](t, admin, `select 'blindspot.' || name from (select proname from pg_proc union select relname from pg_class) o (name)
			where name ~ '^`+like+`_[0-9a-f]{16}$' limit 1`)
	}
	next := listen(t, bed)

	for _, role := range []string{"app", "worker"} {
		conn := bed.Connect(t, role)
		for _, attempt := range []string{
			"select blindspot.listen()", "select blindspot.send('{}')", "select blindspot.send_test('x')", "select blindspot.status()",
			"select blindspot.canary('theirs')", "table blindspot.channel", "refresh materialized view blindspot.channel",
			"select setval('" + object("gate") + "', 1)", "select setval('" + object("missed_at") + "', 1)", "create table blindspot.mine ()",
			"create temp table mine (id int); create trigger t after insert on mine execute function " + object("inserted") + "()",
		} {
			if _, err := conn.Exec(t.Context(), attempt); pg.Code(err) != pg.InsufficientPrivilege {
				t.Errorf("%s: %s: %v", role, attempt, err)
			}
		}
	}
	if value[string](t, bed.Connect(t, "worker"), "select string_agg(queue, ' ') from blindspot.canary") != "jobs" {
		t.Error("a worker reads another queue's canary")
	}

	// A role that may watch every session, with all the tracing that it can turn on,
	// and with functions of its own where a careless search path would find them.
	config := admin.Config()
	config.User = "app"
	var told strings.Builder
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) { told.WriteString(notice.Message + notice.Detail) }
	app, err := pgx.ConnectConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer app.Close(t.Context())
	exec(t, app, `create function public.abs(bigint) returns bigint language sql as 'select 0::bigint';
		set search_path = public, pg_catalog; set client_min_messages = debug5; set trace_notify = on; set debug_print_plan = on`)
	exec(t, app, "insert into jobs default values")
	if notice := next(); notice.Kind != sql.Insert {
		t.Errorf("%+v", notice)
	}
	told.WriteString(value[string](t, app, `select concat((select string_agg(definition, '') from pg_matviews),
		(select string_agg(prosrc, '') from pg_proc), (select string_agg(query, '') from pg_stat_activity))`))
	if strings.Contains(told.String(), channel) {
		t.Error("the channel's name was disclosed")
	}
}

func TestASchemaThatAnotherRoleMadeIsRefused(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs+"create schema blindspot authorization worker")
	script := sql.InstallScript([]sql.Queue{
		{Config: bed.Config(t, "", queue).Queues[0], Table: "public.jobs", Bare: "jobs", Worker: "worker", Watcher: "watcher"},
	})
	admin := bed.Connect(t, "postgres")
	for _, planted := range []string{
		"select",
		"set role worker; create function blindspot.version() returns int language sql as 'select 1'",
		"alter schema blindspot owner to postgres",
	} {
		bed.Exec(t, planted)
		if _, err := admin.Exec(t.Context(), script); err == nil || !strings.Contains(err.Error(), "another role") {
			t.Errorf("after %s: %v", planted, err)
		}
	}
}

func TestTheCanaryReadsPendingInTheWorkersTimeZone(t *testing.T) {
	t.Parallel()
	bed := installed(t, jobs+"alter table jobs add local_time timestamp;"+testbed.Hide+
		"insert into jobs (run_at, local_time) values ('2030-01-01 12:00+00', now() at time zone 'UTC')",
		`{name: clock, table: jobs, pending: "local_time <= localtimestamp", worker: {role: worker}}`,
		`{name: literal, table: jobs, pending: "run_at >= '2030-01-01 12:00' and tenant <> '1%s'", worker: {role: worker}}`)
	// The job is hidden, and is pending only east of Greenwich.
	for zone, idle := range map[string]bool{"Asia/Tokyo": false, "America/Denver": true} {
		worker := bed.Connect(t, "worker")
		exec(t, worker, "set timezone = '"+zone+"'")
		for _, name := range []string{"clock", "literal"} {
			if got := value[bool](t, worker, "select blindspot.canary('"+name+"')"); got != idle {
				t.Errorf("queue %s in %s: %t", name, zone, got)
			}
		}
	}
}
