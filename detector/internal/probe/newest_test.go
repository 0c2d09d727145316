package probe_test

import (
	"testing"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func TestTheNewestJobsAreFoundWhereverTheyLand(t *testing.T) {
	t.Parallel()
	const (
		columns = `drop table jobs; create table jobs (id uuid default gen_random_uuid(), month int default 3,
			tenant text default 'a', status text default 'pending', primary key (id, month))`
		fill = `; grant all on jobs to worker, watcher; alter role worker set app.tenant = 'a';` + testbed.Hide +
			`insert into jobs (month) select least(1 + n / 40000, 3) from generate_series(1, 85000) n`
	)
	for name, steps := range map[string][]string{
		"in free space": {columns + fill, "delete from jobs where ctid between '(100,0)' and '(200,0)'", "vacuum (index_cleanup on) jobs"},
		"in the smallest partition": {columns + ` partition by list (month); create table jobs_1 partition of jobs for values in (1);
			create table jobs_2 partition of jobs for values in (2); create table jobs_3 partition of jobs for values in (3)` + fill},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.New(t, testbed.Jobs)
			for _, step := range steps {
				bed.Exec(t, step)
			}
			noticed, app := make(probe.Key, 2), bed.Connect(t, "postgres")
			if err := app.QueryRow(t.Context(), "insert into jobs default values returning id::text, month::text").Scan(&noticed[0], &noticed[1]); err != nil {
				t.Fatal(err)
			}
			if _, err := app.Exec(t.Context(), "insert into jobs (tenant) select case n when 777 then 'b' else 'a' end from generate_series(1, 1000) n"); err != nil {
				t.Fatal(err)
			}

			p := newProber(t, bed, testbed.Queue)
			if result, err := p.Newest(t.Context(), noticed); err != nil || result.Hidden != 1 {
				t.Errorf("%d of %d are hidden: %v", result.Hidden, result.Pending, err)
			}
		})
	}
}
