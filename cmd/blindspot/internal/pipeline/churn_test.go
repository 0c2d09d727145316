package pipeline_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/pipeline/pipelinetest"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

const (
	// A session that names no tenant sees them all.
	reads = `create policy reads on jobs for select to worker
		using (tenant <> '' and tenant = coalesce(nullif(current_setting('app.tenant', true), ''), tenant));`
	// The UPDATE policy differs from the SELECT one, so that every probe tries the claim.
	passing = `create index on jobs (run_at) where status = 'pending';
		alter table jobs enable row level security;` + reads + `
		create policy claims on jobs for update to worker using (id > 0);
		create policy pops on jobs for delete to worker using (id <> 0);`
	due       = `{table: jobs, pending: "status = 'pending' and run_at <= now()", claim: [update, delete], worker: {role: worker}}`
	ceaseless = "interval: 10ms\nsettle: 0s\nprobe_timeout: 20s\nunknown_after: 1h\n"
)

var migrations = []string{
	"drop policy reads on jobs;" + reads,
	"revoke all on jobs from worker; grant select, update, delete on jobs to worker",
	"alter table jobs add column note text; alter table jobs drop column note",
	"alter table jobs disable row level security; alter table jobs enable row level security",
	"alter role worker nologin; alter role worker login",
	"cluster jobs using jobs_pkey",
	"begin; drop policy claims on jobs; rollback",
}

func TestChurnRaisesNoFalseAlarm(t *testing.T) {
	t.Parallel()
	const total, batch = 100_000, 50
	bed, run := startInstalled(t, passing, ceaseless, due)
	run.AwaitState(t, event.Idle)
	// No worker asks for this job, so it waits throughout.
	bed.Exec(t, "insert into jobs (tenant) values ('dead letter')")

	var taken, misses atomic.Int64
	group, ctx := errgroup.WithContext(t.Context())
	loop := func(role string, more func(i int) bool, do func(conn *pgx.Conn, i int) error) {
		conn := bed.Connect(t, role)
		group.Go(func() (err error) {
			for i := 0; err == nil && more(i); i++ {
				err = do(conn, i)
			}
			return err
		})
	}
	exec := func(conn *pgx.Conn, sql string) error {
		_, err := conn.Exec(ctx, sql)
		return err
	}
	unfinished := func(int) bool { return taken.Load() < total }

	loop("postgres", func(i int) bool { return i < total/batch }, func(conn *pgx.Conn, i int) error {
		// Half the jobs fall due later, and some inserts never happen.
		sql := fmt.Sprintf("insert into jobs (tenant, run_at) select chr(97 + n %% 3), now() + (n %% 2) * n * interval '1 ms' from generate_series(1, %d) n;", batch)
		switch {
		case i%10 == 0:
			sql = "begin;" + sql + "rollback;" + sql
		case i%50 == 25:
			if err := exec(conn, migrations[i/50%len(migrations)]); err != nil {
				return err
			}
		}
		return exec(conn, sql)
	})
	const claim = "select id from jobs where status = 'pending' and run_at <= now() and tenant <> 'dead letter' limit 200 for update skip locked"
	// A tenant's requests share the worker's role, and lock and update jobs that they cannot see.
	loop("worker", unfinished, func(conn *pgx.Conn, i int) error {
		time.Sleep(5 * time.Millisecond)
		return exec(conn, fmt.Sprintf(`set local app.tenant = 'z';
			select from jobs where id = %[1]d for update; update jobs set status = 'cancelled' where id = %[1]d;
			select from jobs where id = %[1]d for update skip locked; delete from jobs where id = %[1]d`, i))
	})
	// One tenant has a pool of its own, which can obtain no other job.
	loop("worker", unfinished, func(conn *pgx.Conn, _ int) error {
		tag, err := conn.Exec(ctx, "set local app.tenant = 'b'; delete from jobs where id in ("+claim+")")
		taken.Add(tag.RowsAffected())
		time.Sleep(5 * time.Millisecond)
		return err
	})
	for range 2 {
		loop("worker", unfinished, func(conn *pgx.Conn, i int) error {
			if i%20 == 0 {
				return exec(conn, "begin;"+claim+"; select pg_sleep(0.01); rollback")
			}
			tag, err := conn.Exec(ctx, "delete from jobs where id in ("+claim+")")
			if taken.Add(tag.RowsAffected()); err != nil || tag.RowsAffected() > 0 {
				return err
			}
			if tag, err = conn.Exec(ctx, "select from blindspot.canary where queue = 'jobs'"); err == nil && tag.RowsAffected() == 0 {
				misses.Add(1)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil || misses.Load() > 0 {
		t.Fatalf("%v; the worker's canary missed %d times", err, misses.Load())
	}
	expectNoAlarm(t, run)

	// It was looking all along, and still is: at the polls, and at the rules.
	// The last pool has a role of its own, or it would pass for the tenant's pool, with nothing to do.
	bed.Exec(t, "create role stranger login; grant select, update, delete on jobs to stranger; truncate jobs")
	lastPool := bed.Connect(t, "stranger")
	wait.For(t, "polls that can obtain nothing to be noticed", func() bool {
		bed.Exec(t, "insert into jobs default values")
		_, err := lastPool.Exec(t.Context(), "delete from jobs where id in ("+claim+")")
		return err != nil || slices.ContainsFunc(run.Events(), func(e event.Event) bool { return e.State != nil && e.State.Open() })
	})
	expect(t, run.AwaitState(t, event.Blind), event.Blind, event.SessionDiffers)
	bed.Exec(t, "truncate jobs; insert into jobs (tenant) values ('')")
	run.Await(t, "the policy to be blamed", func(e event.Event) bool {
		return e.State != nil && e.State.Cause != nil && e.State.Cause.Code == event.PolicyFilter
	})
}

func TestNoConsumerSkipsARowBecauseOfAProbe(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs+passing+"insert into jobs (tenant) select 'a' from generate_series(1, 20)")
	cfg := bed.Config(t, ceaseless, due)
	bed.Install(t, cfg)
	pipelinetest.Start(t, cfg).AwaitState(t, event.Working)

	ctx, stop := context.WithCancel(t.Context())
	var group errgroup.Group
	canary := bed.Connect(t, "worker")
	group.Go(func() (err error) {
		for err == nil {
			_, err = canary.Exec(ctx, "select blindspot.canary('jobs')")
		}
		return err
	})
	consumer := bed.Connect(t, "worker")
	for range 2000 {
		if tag, err := consumer.Exec(ctx, "select from jobs for update skip locked"); err != nil || tag.RowsAffected() != 20 {
			t.Fatalf("the consumer got %d of 20 jobs: %v", tag.RowsAffected(), err)
		}
	}
	stop()
	if err := group.Wait(); !strings.Contains(err.Error(), "cancel") {
		t.Error(err)
	}
}
