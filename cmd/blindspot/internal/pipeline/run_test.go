package pipeline_test

import (
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/pipeline/pipelinetest"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

// byNoticeAlone leaves the sweeps nothing to find.
var byNoticeAlone = strings.Replace(brisk, "interval: 50ms", "interval: 1h", 1)

func startInstalled(t *testing.T, setup, top, queue string) (*testbed.Bed, *pipelinetest.Run) {
	t.Helper()
	bed := testbed.New(t, jobs+setup)
	cfg := bed.Config(t, top, queue)
	bed.Install(t, cfg)
	run := pipelinetest.Start(t, cfg)
	run.AwaitLog(t, "hearing notices")
	return bed, run
}

func TestAnIncidentFromNoticeToRecovery(t *testing.T) {
	t.Parallel()
	bed, run := startInstalled(t, "", byNoticeAlone, queue)
	run.AwaitState(t, event.Idle)
	bed.Exec(t, hide)
	bed.Exec(t, "insert into jobs default values")

	if change := run.AwaitChange(t); !change.RLSStarted || len(change.Changes) != 2 || change.Changes[0].Before != "off" {
		t.Errorf("%+v", change)
	}
	opened := run.AwaitState(t, event.Blind)
	counted := opened
	for !counted.Complete { // on a busy machine the alert does not wait for the counts
		counted = run.AwaitState(t, event.Blind)
	}
	expectCounts(t, counted, 1, 1)
	if opened.FoundBy != event.ByNotice || opened.Phase != event.Opened || opened.Previous != event.Idle || opened.Seq != 2 {
		t.Errorf("%s", counts(opened))
	}

	bed.Exec(t, "create policy workers on jobs to worker using (true)")
	if resolved := run.AwaitState(t, event.Working); resolved.Phase != event.Resolved || resolved.Incident != opened.Incident {
		t.Errorf("%s", counts(resolved))
	}
}

func TestAJobWhoseNoticeWasHeldBackIsFound(t *testing.T) {
	t.Parallel()
	const sees = hide + "alter role worker set app.tenant = 'a';"
	const backlog = "insert into jobs (tenant) select 'a' from generate_series(1, 60000);"
	const partitions = `drop table jobs;
		create table jobs (id bigserial primary key, tenant text, status text default 'pending') partition by range (id);
		create table jobs_old partition of jobs for values from (0) to (59000); create table jobs_new partition of jobs default;
		grant all on jobs to worker, watcher;`
	for name, c := range map[string]struct{ setup, inserts string }{
		"in a small partition":    {partitions + sees + backlog, "insert into jobs (tenant) values ('a'); insert into jobs_new (tenant) values ('b')"},
		"after a visible one":     {sees, "insert into jobs (tenant) values ('a'); insert into jobs (tenant) values ('b')"},
		"after one rolled back":   {sees, "begin; insert into jobs (tenant) values ('a'); rollback; insert into jobs (tenant) values ('b')"},
		"in a long transaction":   {sees, "begin; insert into jobs (tenant) values ('a'); commit; insert into jobs (tenant) values ('b'); select pg_sleep(0.3)"},
		"at the end of a backlog": {sees + backlog, "insert into jobs (tenant) values ('a'); insert into jobs (tenant) values ('b')"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed, run := startInstalled(t, c.setup, byNoticeAlone, queue)
			run.AwaitState(t, event.Idle, event.Working)
			bed.Exec(t, c.inserts)
			state := run.AwaitState(t, event.Blind, event.Partial)
			if want := strings.Contains(name, "rolled back"); (state.State == event.Blind) != want || *state.Hidden != 1 {
				t.Errorf("%s", counts(state))
			}
		})
	}
}

func TestARestartCarriesOnAndNamesTheChangeFromBefore(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs+hide+"alter role worker bypassrls")
	cfg := bed.Config(t, brisk, queue)
	run := pipelinetest.Start(t, cfg)
	run.AwaitState(t, event.Idle)
	bed.Exec(t, "alter role worker nobypassrls")
	if change := run.AwaitChange(t); !change.RLSStarted || change.Canary != event.Unproven || change.Changes[0].After != "NOBYPASSRLS" {
		t.Errorf("%+v", change)
	}
	run.Stop()

	bed.Exec(t, "insert into jobs default values; revoke delete on jobs from worker")
	run = pipelinetest.Start(t, cfg)
	opened := run.AwaitState(t, event.Blind)
	if len(opened.Cause.Changes) != 2 || opened.Cause.Changes[0].Summary != "Role worker lost BYPASSRLS" || opened.Gap == nil || opened.Seq != 2 {
		t.Errorf("%s", counts(opened))
	}
	run.Stop()

	// An emptied queue under the same rules proves nothing, in this run or the next.
	bed.Exec(t, "delete from jobs")
	run = pipelinetest.Start(t, cfg)
	resumed := run.Await(t, "the next event", func(e event.Event) bool { return e.State != nil && e.State.Seq == 3 }).State
	if resumed.State != event.Blind || resumed.Incident != opened.Incident || resumed.Phase != event.Updated || *resumed.Pending != 0 {
		t.Errorf("%s", counts(resumed))
	}
	bed.Exec(t, "alter policy own_jobs on jobs using (tenant <> '')")
	if resolved := run.Await(t, "the end", func(e event.Event) bool { return e.State != nil && e.State.Phase == event.Resolved }); resolved.State.State != event.Idle {
		t.Errorf("%s", counts(resolved.State))
	}
}

func TestMendedDataEndsAnIncidentThoughNoJobIsSeenToPass(t *testing.T) {
	t.Parallel()
	bed, run := startInstalled(t, `create table seats (name text); grant select on seats to worker;
		alter table jobs enable row level security; create policy seated on jobs using (tenant in (select name from seats));
		insert into jobs default values`, brisk, queue)
	run.AwaitState(t, event.Blind)
	bed.Exec(t, "insert into seats values ('a'); update jobs set status = 'done'")
	if resolved := run.AwaitState(t, event.Idle); resolved.Phase != event.Resolved {
		t.Errorf("%s", counts(resolved))
	}
}

func TestAMigrationBetweenTwoStatementsRaisesNothing(t *testing.T) {
	t.Parallel()
	bed, run := startInstalled(t, "insert into jobs default values", strings.Replace(brisk, "settle: 20ms", "settle: 3s", 1), queue)
	run.AwaitState(t, event.Working)
	bed.Exec(t, "alter table jobs enable row level security")
	var sees bool
	if err := bed.Connect(t, "worker").QueryRow(t.Context(), "select blindspot.canary('jobs')").Scan(&sees); err != nil || sees {
		t.Fatal(sees, err)
	}
	bed.Exec(t, "create policy workers on jobs to worker using (true)")
	if change := run.AwaitChange(t); change.Canary != event.Passed {
		t.Errorf("%+v", change)
	}
	bed.Exec(t, "delete from jobs")
	run.AwaitState(t, event.Idle)
	expectNoAlarm(t, run)
}

func expectNoAlarm(t *testing.T, run *pipelinetest.Run) {
	t.Helper()
	for _, e := range run.Events() {
		if e.State != nil && (e.State.Incident != "" || e.State.State.Hiding()) {
			t.Errorf("false alarm: %s", counts(e.State))
		}
	}
}

func TestAWorkerWhoseSessionDiffersIsReported(t *testing.T) {
	t.Parallel()
	bed, run := startInstalled(t, hide+"insert into jobs default values", byNoticeAlone,
		`{table: jobs, pending: "status = 'pending'", worker: {role: worker, settings: {app.tenant: a}}}`)
	run.AwaitState(t, event.Working)
	if _, err := bed.Connect(t, "worker").Exec(t.Context(), "set application_name = 'cron'; select from blindspot.canary where queue = 'jobs'"); err != nil {
		t.Fatal(err)
	}
	state := run.AwaitState(t, event.Blind)
	expect(t, state, event.Blind, event.SessionDiffers)
	if state.FoundBy != event.ByWorker || !strings.Contains(state.Cause.Summary, `"cron"`) || !strings.Contains(state.Cause.Summary, "app.tenant") {
		t.Errorf("%s", counts(state))
	}
}

func TestStalledGoesByProgress(t *testing.T) {
	t.Parallel()
	const fill = "insert into jobs (tenant) select 'a' from generate_series(1, 10)"
	excuses := map[string]string{
		"held":   "begin; select from jobs limit 1 for update",
		"paused": "update jobs set tenant = 'paused'",
	}
	bed := testbed.New(t, jobs+fill)
	queues := []string{with("stalled_after: 1500ms")}
	for name, excuse := range excuses {
		bed.Exec(t, strings.ReplaceAll("create table "+name+" (like jobs including all); grant all on "+name+" to worker, watcher;"+fill, "into jobs", "into "+name))
		if _, err := bed.Connect(t, "worker").Exec(t.Context(), strings.ReplaceAll(excuse, "jobs", name)); err != nil {
			t.Fatal(err)
		}
		queues = append(queues, `{table: `+name+`, pending: "true", paused: "tenant = 'paused'", stalled_after: 300ms, worker: {role: worker}}`)
	}
	run := pipelinetest.Start(t, bed.Config(t, brisk, queues...))

	state := run.AwaitState(t, event.Stalled)
	expect(t, state, event.Stalled, event.NotConsumed)
	if state.Queue != "jobs" || state.Phase != event.Opened {
		t.Fatalf("%s", counts(state))
	}
	bed.Exec(t, "update jobs set status = 'done' where id = 7")
	if resolved := run.AwaitState(t, event.Working); resolved.Phase != event.Resolved || *resolved.Pending != 9 {
		t.Errorf("%s", counts(resolved))
	}
}

func TestUnknownBecomesAnIncidentAndEndsUnaided(t *testing.T) {
	t.Parallel()
	bed, run := startInstalled(t, "", brisk, queue)
	run.AwaitState(t, event.Idle)
	bed.Exec(t, "alter table jobs rename to gone")
	expect(t, run.AwaitState(t, event.Unknown), event.Unknown, event.QueryFailed)
	wait.For(t, "an incident", func() bool { return strings.Contains(run.Log(), "phase=opened") })
	run.Stop()
	run = pipelinetest.Start(t, bed.Config(t, brisk, queue))
	run.AwaitLog(t, "no longer fit the database")
	run.Await(t, "the restart", func(e event.Event) bool { return e.State != nil && e.State.Gap != nil })
	bed.Exec(t, "alter table gone rename to jobs")
	if resolved := run.AwaitState(t, event.Idle); resolved.Phase != event.Resolved {
		t.Errorf("%s", counts(resolved))
	}
}

func TestRunSaysWhatTheInstallationLacks(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs)
	cfg := bed.Config(t, byNoticeAlone, queue)
	run := pipelinetest.Start(t, cfg)
	run.AwaitLog(t, "are not installed")
	bed.Install(t, bed.Config(t, brisk, with("claim: delete")))
	run.AwaitLog(t, "out of date")
	bed.Install(t, cfg)
	run.AwaitLog(t, "are in place")
	run.AwaitLog(t, "hearing notices")
	bed.Exec(t, "alter table jobs disable trigger user")
	run.AwaitLog(t, "the trigger is disabled")
	bed.Exec(t, "drop trigger blindspot_notice on jobs")
	run.AwaitLog(t, "the trigger is missing")
}

func TestAnotherDatabaseDoesNotInheritAQueuesIncident(t *testing.T) {
	t.Parallel()
	bed, run := startInstalled(t, hide+"insert into jobs default values", brisk, queue)
	opened := run.AwaitState(t, event.Blind)
	run.Stop()

	bed.Exec(t, "create database other")
	bed.Name = "other"
	bed.Exec(t, "create table jobs (id int primary key, status text); grant all on jobs to worker, watcher")
	run = pipelinetest.Start(t, bed.Config(t, brisk, queue))
	if ended := run.AwaitState(t, event.Unknown); !ended.Removed || ended.Incident != opened.Incident || ended.Phase != event.Resolved {
		t.Errorf("%s", counts(ended))
	}
	if first := run.AwaitState(t, event.Idle); first.Incident != "" || first.Seq != 3 || len(run.Events()) != 3 {
		t.Errorf("%s among %d events", counts(first), len(run.Events()))
	}
}

func TestOneQueuesSettingsDoNotLeakIntoAnothers(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs+`insert into jobs default values; alter table jobs enable row level security;
		create policy no_user on jobs using (current_setting('app.user', true) is null)`)
	cfg := bed.Config(t, brisk, with("name: plain"), `{table: jobs, pending: "true", worker: {role: worker, settings: {app.user: u}}}`)
	run := pipelinetest.Start(t, cfg)
	run.AwaitState(t, event.Blind)
	bed.Exec(t, "insert into jobs default values")
	run.Await(t, "new counts", func(e event.Event) bool { return e.Queue == "jobs" && e.State != nil && *e.State.Pending == 2 })
	for _, e := range run.Events() {
		if e.Queue == "plain" && e.State != nil {
			expect(t, e.State, event.Working, "")
		}
	}
}

func TestHugeRulesStillFitInAnEvent(t *testing.T) {
	t.Parallel()
	bed, run := startInstalled(t, "insert into jobs default values", brisk, queue)
	run.AwaitState(t, event.Working)
	// Each value is too short to be masked, so the policies stay huge.
	bed.Exec(t, `alter table jobs enable row level security;
		do $$ begin for n in 1..70 loop
			execute format('create policy p%s on jobs using (tenant = any (%L))', n, array_fill(repeat('é', 11), '{200}'));
		end loop; end $$`)
	change := run.AwaitChange(t)
	if len(change.Changes) != 50 || !strings.Contains(change.Summary, "70 other changes") {
		t.Fatalf("%d changes: %s", len(change.Changes), change.Summary)
	}
	if size := len(change.Changes[49].After); size < 3900 || size > 4100 {
		t.Errorf("a definition of over 4,600 bytes has %d in the event, and should be cut at 4,000", size)
	}
	if cause := run.AwaitState(t, event.Blind).Cause; len(cause.Policies) != 20 || !strings.Contains(cause.Summary, "and 67 others") {
		t.Errorf("%d policies: %s", len(cause.Policies), cause.Summary)
	}
}

func TestACorrectedRowEndsItsIncident(t *testing.T) {
	t.Parallel()
	bed, run := startInstalled(t, hide+"alter role worker set app.tenant = 'a'; insert into jobs (tenant) values ('typo')", brisk, queue)
	opened := run.AwaitState(t, event.Blind)
	bed.Exec(t, "update jobs set tenant = 'a'; set role worker; set app.tenant = 'a'; delete from jobs")
	if resolved := run.AwaitState(t, event.Idle); resolved.Phase != event.Resolved || resolved.Incident != opened.Incident {
		t.Errorf("%s", counts(resolved))
	}
}

func TestRunReportsACanaryThatAMigrationBroke(t *testing.T) {
	t.Parallel()
	bed, run := startInstalled(t, "", byNoticeAlone, queue)
	run.AwaitState(t, event.Idle)
	bed.Exec(t, "alter table jobs rename status to state")
	run.AwaitLog(t, "canary is broken")
}
