package probe_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

// churn commits a statement over and over, inside the server, until the test ends.
func churn(t *testing.T, bed *testbed.Bed, statement string) {
	conn := bed.Connect(t, "postgres")
	var running sync.WaitGroup
	running.Go(func() {
		for t.Context().Err() == nil {
			_, err := conn.Exec(context.Background(), "do $$ begin for i in 1..50 loop "+statement+"; commit; end loop; end $$")
			if err != nil {
				t.Error(err)
				return
			}
		}
	})
	t.Cleanup(running.Wait)
}

func TestJobsThatChangeDuringAProbeAreNotHidden(t *testing.T) {
	t.Parallel()
	const flip = "update jobs set status = case status when 'pending' then 'running' else 'pending' end where id in (2 + i % 9, 11)"
	bed := testbed.New(t, testbed.Jobs)
	for name, c := range map[string]struct {
		setup, pending, churn string
		scans                 int
	}{
		"taken and retried": {"", pending, flip, 100},
		"column grants":     {"revoke all on jobs from watcher; grant select (id, status) on jobs to watcher", pending, flip, 60},
		"backlog":           {"insert into jobs (tenant) select 'a' from generate_series(1, 12000)", pending, flip, 5},
		"locked through another table": {
			"create table busy as select generate_series(2, 11) as job, false as locked; grant select on busy to public",
			pending + " and id not in (select job from busy where locked)", "update busy set locked = not locked where job = 2 + i % 10", 60,
		},
	} {
		t.Run(name, func(t *testing.T) {
			// Job 1 is the only hidden one. The policy also hides a job while it runs.
			bed.Exec(t, reset+rowSecurity+`create policy p on jobs using (tenant = 'a' and status = 'pending');
				insert into jobs (tenant) select case n when 1 then 'b' else 'a' end from generate_series(1, 11) n;`+c.setup)
			churn(t, bed, c.churn)
			p := newProber(t, bed, queue(c.pending, byURL(bed)))
			for range c.scans {
				if r := scan(t, p); r.Hidden != 1 || fmt.Sprint(r.HiddenKeys) != "[[1]]" {
					t.Fatalf("%d of %d are hidden: %v", r.Hidden, r.Pending, r.HiddenKeys)
				}
			}
		})
	}
}

func TestTheSetOfStatementsIsFixed(t *testing.T) {
	t.Parallel()
	db := pgtest.NewCluster(t, pgserver.Options{Settings: map[string]string{"shared_preload_libraries": "pg_stat_statements"}})
	bed := &testbed.Bed{DB: db, Dir: t.TempDir()}
	bed.Exec(t, testbed.Jobs+rowSecurity+`create extension pg_stat_statements;
		create policy reads on jobs for select using (lower(tenant) = 'a');
		create policy claims on jobs for update using (tenant <> current_setting('app.banned', true));
		alter role worker set app.banned = 'secret'`)
	p := newProber(t, bed, queue(pending, byURL(bed)))
	entries := func(round int) int {
		// The queue is small and then crowded, with other keys, blocks and numbers of hidden jobs each time.
		for _, size := range []int{10, 5100} {
			bed.Exec(t, fmt.Sprintf(`update jobs set status = 'done' where status = 'pending';
				insert into jobs (tenant) select case when n <= %d then 'b' else 'a' end from generate_series(1, %d) n`, round, size+round))
			r := scan(t, p)
			policies := r.Rules.Base().Policies
			p.Try(t.Context(), policies, r.HiddenKeys)
			p.AlwaysFalse(t.Context(), policies[0])
			_, lookUpErr := p.LookUp(t.Context(), r.HiddenKeys)
			_, newestErr := p.Newest(t.Context(), r.HiddenKeys[0])
			_, activityErr := p.Activity(t.Context(), r)
			if lookUpErr != nil || newestErr != nil || activityErr != nil {
				t.Fatal(lookUpErr, newestErr, activityErr)
			}
		}
		return count(t, bed, "select count(*) from pg_stat_statements where userid::regrole::text <> 'postgres'")
	}
	entries(1)
	before := entries(2)
	for round := 3; round < 8; round++ {
		entries(round)
	}
	// A few statements have two forms, for the whole table and for a block range. Timing decides when each is first used.
	if after := entries(8); after > before+5 {
		t.Errorf("pg_stat_statements grew from %d entries to %d", before, after)
	}
	if n := count(t, bed, `select count(*) from pg_stat_statements
		where userid::regrole::text <> 'postgres' and query ~* 'secret|transaction snapshot|^explain.*\(\d+,0\)'`); n > 0 {
		t.Errorf("%d statements hold a value that varies", n)
	}
}
