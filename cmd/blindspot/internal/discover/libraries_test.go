package discover

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

func TestEveryPresetIsRecognisedAndWatched(t *testing.T) {
	db := pgtest.NewCluster(t, pgserver.Options{})
	db.Exec(t, "create role admin login createrole; grant create on database postgres to admin; set role admin; create role worker login")
	files, _ := filepath.Glob("../../../../internal/config/testdata/presets/*.sql")
	for _, file := range files {
		tables, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		run(t, db, "admin", fmt.Sprintf(`create schema %[1]s; set search_path = %[1]s; %s
			grant usage on schema %[1]s to worker; grant all on all tables in schema %[1]s to worker`,
			pg.Ident(strings.TrimSuffix(filepath.Base(file), ".sql")), tables))
	}
	run(t, db, "admin", `
		create table pgmq.q_parts (like pgmq.q_emails) partition by range (msg_id);
		create table pgmq.q_parts_p0 partition of pgmq.q_parts default;
		insert into pgmq.q_parts select * from pgmq.q_emails;
		grant all on pgmq.q_parts to worker;
		alter table "pg-boss-12".job drop column blocked;
		alter table "dbos-without-partition-limits".workflow_status drop delay_until_epoch_ms, drop rate_limited;
		drop table "dbos-without-partition-limits".queues;
		alter table "graphile-worker"._private_jobs enable row level security;
		alter table "graphile-worker"._private_tasks enable row level security;
		alter table "graphile-worker"._private_job_queues enable row level security;
		create policy works on "graphile-worker"._private_jobs to worker using (true);
		create policy works on "graphile-worker"._private_tasks to worker using (true);
		create policy works on "graphile-worker"._private_job_queues to worker using (true);
		alter table solid_queue.solid_queue_jobs add finished_at timestamp, add arguments text`)

	s := survey(t, db, "admin", Options{}) // who cannot give BYPASSRLS
	for _, table := range []string{"_private_jobs", "_private_tasks", "_private_job_queues"} {
		contains(t, s.SQL(), `CREATE POLICY blindspot_watches ON "graphile-worker".`+table+" FOR SELECT")
	}
	cfg := follow(t, db, "admin", s)
	check(t, cfg, event.Working)
	run(t, db, "postgres", `do $$ begin assert not exists (
		select from pg_attribute where attname in ('payload', 'body', 'arguments', 'jobasjson', 'handler')
		and attrelid >= 16384 and has_column_privilege('`+Watcher+`', attrelid, attnum, 'select')), 'the watcher reads a payload'; end $$`)
	var got []string
	for _, q := range cfg.Queues {
		got = append(got, q.Table)
		if !q.HasPreset() {
			t.Errorf("%s has no preset", q.Table)
		}
		// A check does not evaluate `paused`, for which the watcher's column grants must also suffice.
		run(t, db, Watcher, fmt.Sprintf("select from %s where %s", q.Table, cmp.Or(q.Paused, "true")))
	}
	want := []string{
		`"db-scheduler".scheduled_tasks`, "dbos.workflow_status", `"dbos-without-partition-limits".workflow_status`,
		"delayed_job.delayed_jobs", `"django-tasks".django_tasks_database_dbtaskresult`, "good_job.good_jobs",
		`"graphile-worker"._private_jobs`, "hangfire.jobqueue", "jobrunr.jobrunr_jobs", "laravel.jobs", "oban.oban_jobs",
		`"pg-boss-10".job`, `"pg-boss-12".job_common`, `"pg-boss-12-unpartitioned".job`, "pgmq.q_emails", "pgmq.q_parts",
		"procrastinate.procrastinate_jobs", "quartz.qrtz_triggers", "que.que_jobs", "river.river_job",
		"solid_queue.solid_queue_ready_executions", "solid_queue.solid_queue_scheduled_executions",
		`"symfony-messenger".messenger_messages`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAHomeMadeTableIsNotTakenForLaravels(t *testing.T) {
	db := pgtest.New(t)
	const common = "id serial primary key, queue text, payload text, attempts int"
	db.Exec(t, fmt.Sprintf(`
		create schema app; create schema dated; create schema plain;
		create table app.jobs (%[1]s, tenant text, reserved_at int, available_at int, created_at int);
		create table app.failed_jobs (%[1]s, failed_at timestamp);
		create table app.export_jobs (%[1]s, status text default 'pending');
		create table dated.jobs (%[1]s, reserved_at timestamptz, available_at timestamptz, created_at timestamptz);
		create table plain.jobs (%[1]s, status text default 'pending', available_at bigint, created_at bigint)`, common))

	libraries, others := survey(t, db, "postgres", Options{}).recogniseLibraries()
	if len(libraries) != 1 || libraries[0].Name != "app.jobs" || libraries[0].preset.Name != "laravel" {
		t.Errorf("recognised %+v", libraries)
	}
	var names []string
	for _, other := range others {
		names = append(names, other.Name)
	}
	// Laravel shares its schema with the application, so only its own tables are set aside.
	if want := []string{"app.export_jobs", "dated.jobs", "plain.jobs"}; !slices.Equal(names, want) {
		t.Errorf("the other tables are %q, want %q", names, want)
	}
}
