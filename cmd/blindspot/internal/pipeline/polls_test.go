package pipeline_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/pipeline/pipelinetest"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// In a scene, @ stands for its table, which has one pending job of tenant a.
const (
	sceneTable = `create table @ (id bigint generated always as identity primary key, tenant text default 'a', kind text default 'x', status text default 'pending');
		grant all on @ to worker, watcher, anon, second; alter table @ enable row level security; insert into @ default values;
		create policy own_jobs on @ to worker using (tenant = current_setting('app.tenant', true));`
	claim       = "update @ set status = 'done' where id = (select id from @ where status = 'pending' order by id limit 1 for update skip locked)"
	asA, asB    = "set app.tenant = 'a';", "set app.tenant = 'b';"
	feedB       = "insert into @ (tenant) values ('b')"
	tenantA     = "worker: {role: worker, settings: {app.tenant: a}}"
	eachTenant  = `worker: {role: worker, settings: {app.tenant: {query: "values ('a'), ('b')"}}}`
	stallsSoon  = "stalled_after: 4s, "
	bareSelect  = "select id from @ where status = 'pending' order by id limit 1"
	secretValue = "hunter2"
)

type client struct{ login, statement string }

type scene struct {
	setup     string
	queue     string // tenantA if empty
	neighbour string // another queue on the table
	clients   []client
	// status and code are those of the incident, if there should be one. Its summary has each of says.
	status event.Status
	code   event.Code
	says   []string
}

func blindScene(s scene, says ...string) scene {
	s.status, s.code, s.says = event.Blind, event.SessionDiffers, says
	return s
}

var scenes = map[string]scene{
	"unset": blindScene(scene{clients: []client{{"worker", "set application_name = 'relay';" + claim}}},
		`role "worker" (application "relay")`, "app.tenant, read by policy own_jobs, is unset", "expects role worker with app.tenant set"),
	"wrong_value": blindScene(scene{queue: stallsSoon + tenantA, clients: []client{{"worker", "set app.tenant = '" + secretValue + "';" + claim}}}, "its value of app.tenant"),
	"beside_requests": blindScene(scene{setup: "insert into @ (tenant, status) values ('b', 'done')", clients: []client{
		{"worker", claim}, {"worker", asB + "update @ set kind = kind where id = 2"},
	}}, "is unset"),
	"rpc_as_anon": blindScene(scene{
		setup: "create function take_@() returns setof @ language sql as $$" + claim + " returning * $$", queue: eachTenant,
		clients: []client{{"authenticator", "begin; set local role anon;" + asA + "select * from take_@(); commit"}},
	}, `role "anon"`, "no policy lets anon", "own_jobs", "expects role worker"),
	"definer": blindScene(scene{
		setup:   "create function take_@() returns void security definer language sql as $$" + claim + "$$; alter function take_@ owner to second",
		clients: []client{{"worker", asA + "select take_@()"}},
	}, `through a function of "second"`, "no policy lets second"),
	"beside_a_queue": blindScene(scene{
		setup: "create policy everything on @ to second using (true)", neighbour: `pending: "kind = 'y' and status = 'pending'", worker: {role: second}`,
		clients: []client{{"worker", claim}, {"second", strings.Replace(claim, "order by", "and kind = 'y' order by", 1)}},
	}, "is unset"),
	"partitions": blindScene(scene{
		setup: `drop table @; create table @ (id bigserial, tenant text default 'a', kind text, status text default 'pending', primary key (id, kind)) partition by list (kind);
			create table @_dead partition of @ for values in ('dead'); create table @_live partition of @ default; grant all on @, @_live to worker, watcher;
			alter table @_live enable row level security; insert into @ (kind) values ('dead'), ('dead'), ('x')`,
		clients: []client{{"worker", strings.ReplaceAll(claim, "@", "@_live")}},
	}, "public.partitions_live: no policy"),
	"too_many_to_list": blindScene(scene{setup: "insert into @ (kind) select 'x' from generate_series(1, 6000)", clients: []client{{"worker", claim}}}, "is unset"),
	"bare_select":      blindScene(scene{clients: []client{{"worker", bareSelect}}}, `role "worker"`, "probably unset"),

	"pinned": {
		queue: stallsSoon + eachTenant, clients: []client{{"worker", asB + feedB + ";" + claim}},
		status: event.Partial, code: event.SessionDiffers, says: []string{"some of the jobs", "for each tenant"},
	},
	"dead": {
		setup: "create role gone login; grant gone to watcher; grant all on @ to gone; create policy gone on @ to gone using (true)",
		queue: stallsSoon + "worker: {role: gone}", status: event.Stalled, code: event.NoWorker, says: []string{"no session of gone", "taken for 4 s."},
	},
	"disconnected": {
		setup: `create role away login; grant away to watcher; grant all on @ to away; create policy away on @ to away using (true);
			insert into @ (status) values ('running')`,
		queue:  stallsSoon + `worker: {role: away}, writes: ["status = 'running'", "status = 'done'"]`,
		status: event.Stalled, code: event.NotConsumed, says: []string{"is not finished"},
	},
	"busy": {queue: stallsSoon + tenantA, status: event.Stalled, code: event.NotConsumed, says: []string{"A session of worker is connected"}},
	"dead_letter": {
		queue: stallsSoon + tenantA, clients: []client{{"worker", "set application_name = 'mail';" + asA + strings.Replace(claim, "order by", "and kind = 'y' order by", 1)}},
		status: event.Stalled, code: event.NotConsumed, says: []string{`Polls come from role "worker" (application "mail")`},
	},

	// In the rest, the job's own worker is slow.
	"requests": {setup: "create function cancel_@(job bigint) returns void language plpgsql as $$ begin perform from @ where id = job and status = 'pending' for update skip locked; update @ set status = 'x' where id = job; end $$",
		clients: []client{
			{"worker", asB + "update @ set status = 'cancelled' where id = 1"},
			{"worker", asB + "begin; select from @ where status = 'pending' limit 1 for update; update @ set status = 'x' where id = 1; commit"},
			{"worker", asB + "select cancel_@(1)"},
			{"worker", asB + "select id from @ where status = 'pending' order by id desc limit 20"},
		}},
	"per_tenant":       {queue: eachTenant, clients: []client{{"worker", asB + claim}, {"worker", asB + bareSelect + " for update skip locked"}}},
	"working_pool":     {clients: []client{{"worker", asB + feedB + "; delete from @ where id = (select id from @ where status = 'pending' limit 1 for update skip locked)"}}},
	"idle_pool":        {setup: "insert into @ (tenant, status) values ('b', 'done')", clients: []client{{"worker", asB + claim}}},
	"new_pool":         {clients: []client{{"worker", asB + claim}}},
	"pool_with_a_role": {setup: "create policy y on @ to second using (kind = 'y')", clients: []client{{"second", claim}}},
	"listing": {
		setup:   "set role worker;" + bareSelect + "; reset role",
		clients: []client{{"worker", asB + "select id, kind from @ where status = 'pending' order by kind limit 20"}},
	},
	"other_queue": {
		setup: "create policy y on @ to second using (kind = 'y')", neighbour: `pending: "kind = 'y' and status = 'pending'", worker: {role: second}`,
		clients: []client{{"second", claim}, {"second", bareSelect + " for update skip locked"}},
	},
	"other_kind":       {clients: []client{{"worker", asA + "select id from @ where status = 'pending' and kind = 'y' limit 1 for update skip locked"}}},
	"select_of_a_cron": {clients: []client{{"worker", asB + bareSelect}}, setup: claim + " and false"},
	"held": {clients: []client{
		{"worker", asA + "select id from @ for update; select pg_sleep(600)"}, {"worker", asA + bareSelect + " for update skip locked"},
	}},
	"paused":     {queue: `paused: "kind = 'x'", ` + tenantA, clients: []client{{"worker", claim}}},
	"unobserved": {queue: "observe: false, " + tenantA, clients: []client{{"worker", claim}}},
}

// repeat runs a statement over and over, until the test ends.
func repeat(t *testing.T, bed *testbed.Bed, login, statement string) {
	conn := bed.Connect(t, login)
	ctx, stop := context.WithCancel(t.Context())
	var done sync.WaitGroup
	t.Cleanup(func() { stop(); done.Wait() })
	done.Go(func() {
		for timeutil.Sleep(ctx, 300*time.Millisecond) {
			if _, err := conn.Exec(ctx, statement); err != nil && ctx.Err() == nil {
				t.Errorf("%s: %v", statement, err)
				return
			}
		}
	})
}

// The scenes share one run, because each has to last for several seconds.
func TestTheRealWorkerIsJudgedByItsPolls(t *testing.T) {
	t.Parallel()
	bed := &testbed.Bed{Dir: t.TempDir(), DB: pgtest.NewCluster(t, pgserver.Options{Settings: map[string]string{
		"shared_preload_libraries": "pg_stat_statements", "pg_stat_statements.track": "all",
	}})}
	bed.Exec(t, jobs+`create extension pg_stat_statements; create role anon; create role authenticator login noinherit in role anon;
		create role second login; alter role watcher inherit; grant second, pg_read_all_stats to watcher;`)
	if _, err := bed.Connect(t, "postgres").Exec(t.Context(), "grant pg_read_all_stats to watcher with inherit true"); err != nil {
		t.Log("before PostgreSQL 16, the role's INHERIT is enough")
	}
	var queues []string
	for name, s := range scenes {
		bed.Exec(t, strings.ReplaceAll(sceneTable+s.setup, "@", name))
		queues = append(queues, fmt.Sprintf(`{table: %s, pending: "status = 'pending'", %s}`, name, cmp.Or(s.queue, tenantA)))
		if s.neighbour != "" {
			queues = append(queues, fmt.Sprintf(`{name: beside_%s, table: %[1]s, %s}`, name, s.neighbour))
		}
	}
	cfg := bed.Config(t, strings.Replace(brisk, "interval: 50ms", "interval: 1s", 1), queues...)
	bed.Install(t, cfg)
	for name, s := range scenes {
		for _, c := range s.clients {
			repeat(t, bed, c.login, strings.ReplaceAll(c.statement, "@", name))
		}
	}
	run := pipelinetest.Start(t, cfg)

	await := func(queue string, matches func(*event.State) bool) (found *event.State) {
		t.Helper()
		wait.For(t, "an event of "+queue, func() bool {
			events := run.Events()
			i := slices.IndexFunc(events, func(e event.Event) bool { return e.Queue == queue && e.State != nil && matches(e.State) })
			if i >= 0 {
				found = events[i].State
			}
			return i >= 0
		})
		return found
	}
	for name, s := range scenes {
		if s.code == "" {
			continue
		}
		state := await(name, func(state *event.State) bool { return state.State == s.status })
		missing := slices.ContainsFunc(s.says, func(text string) bool { return !strings.Contains(state.Cause.Summary, text) })
		if state.Cause.Code != s.code || missing || *state.OldestWaitSeconds < 3 || (state.FoundBy == event.ByWorker) != state.State.Hiding() ||
			strings.Contains(counts(state), secretValue) {
			t.Errorf("%s: %s", name, counts(state))
		}
	}

	repeat(t, bed, "worker", asA+strings.ReplaceAll(claim, "@", "unset"))
	await("unset", func(state *event.State) bool { return state.Phase == event.Resolved })
	for _, e := range run.Events() {
		if s := scenes[e.Queue]; e.State != nil && e.State.Open() && (s.code == "" || e.State.State == event.Blind && s.status != event.Blind) {
			t.Errorf("false alarm: %s", counts(e.State))
		}
	}
}
