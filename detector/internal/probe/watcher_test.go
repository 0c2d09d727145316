package probe_test

import (
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

const watcherWithAPolicy = reset + rowSecurity + `alter role watcher nobypassrls; insert into jobs default values;
	create policy watch on jobs for select to watcher using (true); create policy work on jobs to worker using (true);`

func TestATableMattersToTheWatcherOnlyIfItsOwnQueriesReadIt(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+watcherWithAPolicy+`
		create table members (tenant text); alter table members enable row level security;
		create table plain (tenant text); create view member_list with (security_barrier) as select * from members;
		alter view member_list owner to watcher; grant select on members, plain, member_list to public;
		create policy own_team on jobs using (tenant in (select tenant from members));
		create function is_due(timestamptz) returns bool language plpgsql as $$ begin return $1 <= now(); end $$;
		create function is_member(text) returns bool language plpgsql as $$ begin return $1 in (select tenant from member_list); end $$`)
	for _, condition := range []string{"run_at <= now()", "is_due(run_at)", "tenant not in (select tenant from plain)"} {
		expectScan(t, newProber(t, bed, queue(condition, byRole)), event.Working, 1, 0)
	}
	expectScan(t, newProber(t, bed, queue(pending, byRole+`, settings: {app.t: {query: "select 'a'"}}`)), event.Working, 1, 0)
	for _, condition := range []string{"is_member(tenant)", "tenant in (select tenant from members)"} {
		expectNoVerdict(t, newProber(t, bed, queue(condition, byRole)), event.WatcherFiltered, "public.members")
	}
}

func TestACertainLockOutIsBlindThoughTheWatcherCannotCount(t *testing.T) {
	t.Parallel()
	const fence = "create policy fence on jobs as restrictive using "
	bed := testbed.New(t, testbed.Jobs)
	for change, certain := range map[string]bool{
		fence + "(false)": true,
		fence + "(tenant = (select current_setting('app.tenant', true)))":                      true,
		fence + "(tenant = current_setting('app.tenant'))":                                     true,
		fence + "(tenant = 'a'); revoke update on jobs from worker":                            true,
		fence + "(tenant = 'a'); drop policy work on jobs":                                     true,
		fence + "(tenant = 'a'); alter role worker nologin":                                    true,
		fence + "(tenant = 'b')":                                                               false,
		fence + "(current_user = 'worker')":                                                    false,
		fence + "(false); alter role worker bypassrls":                                         false,
		fence + "(tenant = current_setting('app.t', true)); alter role worker set app.t = 'a'": false,
	} {
		t.Run(change, func(t *testing.T) {
			bed.Exec(t, watcherWithAPolicy+change)
			for _, worker := range []string{byRole, byURL(bed)} {
				p := newProber(t, bed, queue(pending, worker))
				if !certain {
					expectNoVerdict(t, p, event.WatcherFiltered, "fence")
				} else if r := expectScan(t, p, event.Blind, 0, 0); !r.Uncounted {
					t.Error("the counts pass for real ones")
				}
			}
		})
	}
}
