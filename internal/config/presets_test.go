package config_test

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

// Each file in testdata/presets is a library's tables, cut down to what the
// preset reads. A job's `want` says what it is: ready, paused or no.
var libraries = []struct {
	preset, file string
	tables       []string
	eitherZone   bool // the application chooses the type of its times
}{
	{preset: "river", tables: []string{"river_job"}},
	{preset: "graphile-worker", tables: []string{"_private_jobs"}},
	{preset: "pg-boss", file: "pg-boss-12", tables: []string{"job_common"}},
	{preset: "pg-boss", file: "pg-boss-12-unpartitioned", tables: []string{"job"}},
	{preset: "pg-boss", file: "pg-boss-10", tables: []string{"job"}},
	{preset: "pgmq", tables: []string{"q_emails"}},
	{preset: "oban", tables: []string{"oban_jobs"}},
	{preset: "good_job", tables: []string{"good_jobs"}, eitherZone: true},
	{preset: "solid_queue", tables: []string{"solid_queue_ready_executions", "solid_queue_scheduled_executions"}, eitherZone: true},
	{preset: "procrastinate", tables: []string{"procrastinate_jobs"}},
	{preset: "que", tables: []string{"que_jobs"}},
	{preset: "delayed_job", tables: []string{"delayed_jobs"}, eitherZone: true},
	{preset: "laravel", tables: []string{"jobs"}},
	{preset: "symfony-messenger", tables: []string{"messenger_messages"}},
	{preset: "hangfire", tables: []string{"jobqueue"}, eitherZone: true},
	{preset: "quartz", tables: []string{"qrtz_triggers"}},
	{preset: "dbos", tables: []string{"workflow_status"}},
	{preset: "dbos", file: "dbos-without-partition-limits", tables: []string{"workflow_status"}},
	{preset: "django-tasks", tables: []string{"django_tasks_database_dbtaskresult"}},
	{preset: "jobrunr", tables: []string{"jobrunr_jobs"}},
	{preset: "db-scheduler", tables: []string{"scheduled_tasks"}},
}

const otherSchema = `"Other Schema"`

func TestPresetsOnPostgres(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, "create role preset_watcher")
	t.Cleanup(func() { db.Exec(t, "drop role preset_watcher") })
	var tested []string
	for _, library := range libraries {
		tested = append(tested, library.preset)
		file := cmp.Or(library.file, library.preset)
		text, err := os.ReadFile("testdata/presets/" + file + ".sql")
		if err != nil {
			t.Fatal(err)
		}
		schemas := []string{string(text)}
		if library.eitherZone {
			schemas = append(schemas, strings.ReplaceAll(string(text), " timestamp", " timestamptz"))
		}
		for _, schema := range schemas {
			t.Run(file, func(t *testing.T) {
				conn := db.Connect(t, "postgres")
				defer execute(t, conn, "rollback")
				execute(t, conn, "begin; create schema "+otherSchema+"; set search_path = "+otherSchema+";"+schema+"reset search_path")
				recognised := recognise(t, conn)
				equal(t, len(recognised), len(library.tables))
				for _, table := range library.tables {
					equal(t, recognised[table].Name, library.preset)
					checkConditions(t, conn, recognised[table], table)
				}
			})
		}
	}
	for _, p := range config.Presets() {
		if !slices.Contains(tested, p.Name) {
			t.Errorf("%s has no test", p.Name)
		}
	}
}

func recognise(t *testing.T, conn *pgx.Conn) map[string]config.Preset {
	found := map[string]config.Preset{}
	tables := column(t, conn, "select tablename::text from pg_tables where schemaname = 'Other Schema'")
	for _, table := range tables {
		columns := column(t, conn, "select attname::text from pg_attribute where attrelid = $1::regclass", otherSchema+"."+table)
		integers := column(t, conn, "select attname::text from pg_attribute where attrelid = $1::regclass and atttypid = 'int'::regtype", otherSchema+"."+table)
		for _, p := range config.Presets() {
			if p.Recognises(table, columns, integers, tables) {
				found[table] = p
			}
		}
	}
	return found
}

// checkConditions runs as a role that may not read every column of the job table.
func checkConditions(t *testing.T, conn *pgx.Conn, preset config.Preset, name string) {
	table := otherSchema + "." + name
	cfg, err := config.FromFlags(config.Flags{Preset: preset.Name, Table: table, WorkerRole: "w"})
	if err != nil {
		t.Fatal(err)
	}
	q := cfg.Queues[0]
	if q.Library.Requires != "" {
		equal(t, len(column(t, conn, "select want from "+table+" where "+q.Library.Requires+" is not true")), 0)
	}
	// A column that is added now stands for the payload, so a condition that reads whole rows fails.
	columns := column(t, conn, "select quote_ident(attname) from pg_attribute where attrelid = $1::regclass", table)
	root := column(t, conn, "select coalesce(pg_partition_root($1::regclass), $1::regclass)::text", table)[0]
	execute(t, conn, "alter table "+root+" add secret text")
	execute(t, conn, "grant select on all tables in schema "+otherSchema+" to preset_watcher; revoke select on "+root+", "+table+" from preset_watcher")
	execute(t, conn, "grant select ("+strings.Join(columns, ", ")+") on "+table+" to preset_watcher")
	execute(t, conn, "grant usage on schema "+otherSchema+" to preset_watcher; set role preset_watcher")
	defer execute(t, conn, "reset role")

	want := column(t, conn, "select want from "+table+" order by ctid")
	for _, zone := range []string{"UTC", "Pacific/Kiritimati", "Pacific/Pago_Pago"} {
		execute(t, conn, "set timezone = '"+zone+"'")
		equal(t, column(t, conn, fmt.Sprintf(
			"select case when not (%s) then 'no' when (%s) then 'paused' when not (%[2]s) then 'ready' else 'null' end from %s as %s order by ctid",
			q.Pending, cmp.Or(q.Paused, "false"), table, name)), want)
	}
	execute(t, conn, "set enable_seqscan = off")
	plan := strings.Join(column(t, conn, "explain select from "+table+" where "+q.Pending), "\n")
	if q.Pending != "true" && !strings.Contains(plan, " due") {
		t.Errorf("the library's index is not used:\n%s", plan)
	}
}

func execute(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	if _, err := conn.Exec(t.Context(), sql); err != nil {
		t.Fatalf("%v\nin: %s", err, sql)
	}
}

func column(t *testing.T, conn *pgx.Conn, sql string, args ...any) []string {
	t.Helper()
	rows, _ := conn.Query(t.Context(), sql, args...)
	texts, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		t.Fatalf("%v\nin: %s", err, sql)
	}
	return texts
}

func TestAnyPresetFieldCanBeOverridden(t *testing.T) {
	queues := parse(t, `
database: postgres://
queues:
  - {preset: solid_queue, worker: {role: w}}
  - {preset: solid_queue, worker: {role: w}, table: ready, pending: priority = 0, paused: false, claim: select, key: job_id}
`).Queues
	equal(t, queues[0].Claim, []event.Command{event.Select, event.Update, event.Delete})
	equal(t, queues[0].Paused, "solid_queue_ready_executions.queue_name in (select p.queue_name from solid_queue_pauses p)")
	q := queues[1]
	equal(t, []any{q.Table, q.Pending, q.Paused, q.Claim, q.Key}, []any{"ready", "priority = 0", "", []event.Command{event.Select}, []string{"job_id"}})
}

func TestConditionsFollowTheColumns(t *testing.T) {
	presets := config.Presets()
	boss := presets[slices.IndexFunc(presets, func(p config.Preset) bool { return p.Name == "pg-boss" })]
	equal(t, boss.For(boss.Table, []string{"state", "blocked"}), boss.For(boss.Table, nil))
	equal(t, boss.For(boss.Table, []string{"state"}).Pending, "state < 'active' and start_after <= now()")
}

// A worker that cannot finish a job gets the same one for ever, which must not pass for working.
func TestTheClaimCoversTheCommandThatFinishesAJob(t *testing.T) {
	finishesByDelete := []string{"graphile-worker", "pgmq", "solid_queue", "que", "delayed_job", "laravel", "symfony-messenger", "hangfire", "db-scheduler"}
	for _, p := range config.Presets() {
		cfg, err := config.FromFlags(config.Flags{Preset: p.Name, Table: cmp.Or(p.Table, p.TableExample), WorkerRole: "w"})
		if err != nil {
			t.Fatal(err)
		}
		q, finish := cfg.Queues[0], event.Update
		if slices.Contains(finishesByDelete, p.Name) {
			finish = event.Delete
		}
		if !slices.Contains(q.Claim, finish) {
			t.Errorf("%s claims by %v, without %s", p.Name, q.Claim, finish)
		}
		for _, command := range q.Claim {
			if !slices.Contains(q.Library.Commands, command) {
				t.Errorf("the access of %s leaves out %s", p.Name, command)
			}
		}
	}
}

func TestOwnPendingReplacesWhatThePresetRequires(t *testing.T) {
	queues := parse(t, `
database: postgres://
queues:
  - {preset: solid_queue, worker: {role: w}, table: q.solid_queue_ready_executions}
  - {preset: solid_queue, worker: {role: w}, table: ready, pending: priority = 0}
`).Queues
	equal(t, queues[0].Library.Requires, "(job_id in (select j.id from q.solid_queue_jobs j))")
	equal(t, queues[1].Library.Requires, "")
}
