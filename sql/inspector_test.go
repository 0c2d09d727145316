package sql_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/sql"
)

func readStatus(t *testing.T, inspector *sql.Inspector) (status sql.Status) {
	t.Helper()
	wait.For(t, "the status", func() bool {
		var err error
		status, err = inspector.Read(t.Context())
		return err == nil
	})
	return status
}

func TestABrokenCanaryIsReported(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs+`create type state as enum ('pending'); create role installer;
		alter table jobs alter status drop default, alter status type state using status::state;
		grant select on jobs to installer; insert into jobs (tenant, status) values ('s3cret', 'pending')`)
	cfg, inspector := bed.Config(t, "probe_timeout: 20s", queue), newInspector(t, bed)
	q := cfg.Queues[0]
	const each = `do $$ begin execute (select format('%s', oid::regprocedure) from pg_proc where proname ~ '^%s_[0-9a-f]{16}$'); end $$`
	for _, step := range []struct{ migration, undo, want string }{
		{"alter type state rename to job_state", "select", "SQLSTATE 42704"},
		{"alter table jobs rename status to phase", "alter table jobs rename phase to status", "SQLSTATE 42703"},
		{"revoke select on jobs from watcher", "grant select on jobs to watcher", "SQLSTATE 42501"},
		{fmt.Sprintf(each, "drop function %s", "miss"), "select", "SQLSTATE 42883"},
		{
			fmt.Sprintf(each, "alter function %1$s owner to installer; grant execute on function %1$s to watcher", "pending") + ";" + testbed.Hide,
			fmt.Sprintf(each, "drop function %s", "pending"), "row-level security",
		},
	} {
		bed.Install(t, cfg)
		if lacks := readStatus(t, inspector).Lacks(q); lacks != "" {
			t.Errorf("before %s: %s", step.migration, lacks)
		}
		bed.Exec(t, step.migration)
		wait.For(t, "a report after "+step.migration, func() bool {
			status := readStatus(t, inspector)
			return strings.Contains(status.Broken(q), step.want) && status.Lacks(q) == status.Broken(q) && status.Notifies(q)
		})
		bed.Exec(t, step.undo)
	}

	bed.Install(t, cfg)
	exec(t, bed.Connect(t, "postgres"), "begin; lock jobs")
	if broken := readStatus(t, inspector).Broken(q); broken != "" {
		t.Errorf("while the table is locked: %s", broken)
	}
}

func TestEachReadTestsABoundedNumberOfCanaries(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs)
	template := bed.Config(t, "", queue).Queues[0]
	queues := make([]sql.Queue, 60)
	for i := range queues {
		queues[i] = sql.Queue{Config: template, Table: "public.jobs", Bare: "jobs", Worker: "worker", Watcher: "watcher"}
		queues[i].Config.Name = fmt.Sprint("q", i)
	}
	bed.Exec(t, sql.InstallScript(queues))
	bed.Exec(t, "alter table jobs drop status")
	inspector, found := newInspector(t, bed), 0
	wait.For(t, "every canary to be reported", func() bool {
		status, before := readStatus(t, inspector), found
		found = 0
		for _, q := range queues {
			if status.Broken(q.Config) != "" {
				found++
			}
		}
		if found < before || found > before+25 {
			t.Fatalf("one read went from %d broken canaries to %d", before, found)
		}
		return found == len(queues)
	})
}

func TestABrokenCanaryWarnsAndStillSeesALockOut(t *testing.T) {
	t.Parallel()
	bed := installed(t, jobs, `{table: jobs, pending: "tenant::regrole is null or status = 'x'", worker: {role: worker}}`)
	bed.Exec(t, "insert into jobs (tenant) values ('s3cret')")
	var warnings string
	config := bed.Connect(t, "worker").Config()
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { warnings += fmt.Sprintf("%+v", *n) }
	worker, err := pgx.ConnectConfig(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	defer worker.Close(t.Context())

	sees := value[bool](t, worker, "select blindspot.canary('jobs')")
	if !sees || !strings.Contains(warnings, "cannot tell whether jobs are hidden (SQLSTATE 42704)") || strings.Contains(warnings, "s3cret") {
		t.Errorf("it returned %t and warned: %s", sees, warnings)
	}
	bed.Exec(t, "alter table jobs drop status, enable row level security")
	if value[bool](t, worker, "select blindspot.canary('jobs')") {
		t.Error("a worker that meets no policy is blind, whatever the condition")
	}
}
