package probe_test

import (
	"testing"

	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func TestABacklogThatTheWorkerCannotReadByBlocks(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	const (
		jobs = reset + rowSecurity + `alter table jobs add n int; create policy r on jobs for select using (tenant <> 'unread' and status = 'pending');
			create policy u on jobs for update using (tenant <> 'kept'); insert into jobs (n) select generate_series(1, 14000); revoke all on jobs from worker;`
		newKey  = "alter table jobs alter id drop identity; alter table jobs alter id type "
		columns = "grant select (id, status), update (status) on jobs to worker;"
		view    = `create view next_jobs as select id, status from jobs; alter view next_jobs owner to worker; grant select, update on jobs to worker;`
	)
	for name, c := range map[string]struct{ setup, more string }{
		"column grants":          {columns, ""},
		"a view with a uuid key": {newKey + "uuid using gen_random_uuid();" + view, "reads: next_jobs"},
		"a text key":             {newKey + `text using E'\'"\\, ' || md5(id::text);` + columns, ""},
	} {
		t.Run(name, func(t *testing.T) {
			bed.Exec(t, jobs+c.setup)
			bothWays(t, bed, func(worker string) string { return queue(pending, worker, c.more) }, func(t *testing.T, queue string) {
				p := newProber(t, bed, queue)
				for _, step := range [][2]string{
					{"update jobs set tenant = 'a', status = 'pending' where tenant <> 'a' or status <> 'pending'", "working 0/14000."},
					{"update jobs set tenant = 'kept' where n = 9000", "partial 1/14000 :update."},
					{"update jobs set tenant = 'unread' where id in ((select id from jobs where n <> 9000 order by id limit 1), (select id from jobs where n <> 9000 order by id desc limit 1))", "partial 3/14000 :select."},
				} {
					bed.Exec(t, step[0])
					if got := outcome(p.ScanAll(t.Context(), nil)); got != step[1] {
						t.Fatalf("after %s: got %s, want %s", step[0], got, step[1])
					}
				}

				churn(t, bed, "update jobs set status = case status when 'pending' then 'running' else 'pending' end where id = (select id from jobs where tenant = 'a' order by id offset i % 5 limit 1)")
				if r := scan(t, p); r.Hidden != 3 {
					t.Errorf("under churn %d of %d are hidden: %v", r.Hidden, r.Pending, r.HiddenKeys)
				}
			})
		})
	}
}
