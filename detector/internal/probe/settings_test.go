package probe_test

import (
	"fmt"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func TestConditionsMeanWhatTheyDoForTheWorker(t *testing.T) {
	t.Parallel()
	db := pgtest.NewCluster(t, pgserver.Options{Settings: map[string]string{"timezone": "UTC", "log_timezone": "UTC"}})
	bed := &testbed.Bed{DB: db, Dir: t.TempDir()}
	bed.Exec(t, testbed.Jobs)
	// One job is due in New York, two are in UTC, and all three are in Tokyo.
	const jobs = `alter table jobs add due timestamp;
		insert into jobs (due) select now() at time zone 'UTC' + hours * interval '1 hour' from unnest('{-9,-1,1}'::int[]) hours;`
	const due = "due <= now()"
	for name, c := range map[string]struct {
		setup, settings, pending string
		jobs                     int64
	}{
		"role's zone":      {"alter role worker set timezone = 'Asia/Tokyo'", "", due, 3},
		"configured zone":  {"alter role worker set timezone = 'Asia/Tokyo'", "TimeZone: America/New_York", due, 1},
		"watcher's zone":   {"alter role watcher set timezone = 'Asia/Tokyo'", "", due, 2},
		"date order":       {"alter role worker set datestyle = 'SQL, DMY'", "", "due > '31/01/2020'", 3},
		"interval style":   {"alter role worker set intervalstyle = sql_standard", "", "interval '-1 2:00' < '-1 day'", 3},
		"a custom setting": {"alter role worker set app.job = '2'", "", "id = current_setting('app.job', true)::int", 1},
	} {
		t.Run(name, func(t *testing.T) {
			bed.Exec(t, reset+jobs+c.setup)
			for _, worker := range []string{byRole, byURL(bed)} {
				p := newProber(t, bed, queue(c.pending, worker+", settings: {"+c.settings+"}", fmt.Sprintf("paused: %q", c.pending)))
				r := expectScan(t, p, event.Working, c.jobs, 0)
				if activity, err := p.Activity(t.Context(), r); err != nil || !activity.Paused {
					t.Errorf("paused is read differently from pending: %v", err)
				}
			}
		})
	}

	bed.Exec(t, reset+jobs)
	expectScan(t, newProber(t, bed, queue(due, fmt.Sprintf("url: %q", bed.URL("worker")+"&timezone=Asia/Tokyo"))), event.Working, 3, 0)
	p := newProber(t, bed, queue(due, byURL(bed)))
	expectScan(t, p, event.Working, 2, 0)
	bed.Exec(t, "alter role worker set timezone = 'America/New_York'")
	expectScan(t, p, event.Working, 1, 0)
}

func TestTheApplicationNameIsTheWorkers(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+rowSecurity+`insert into jobs default values; alter role worker set application_name = 'mailer';
		create policy p on jobs using (current_setting('application_name') <> 'mailer')`)
	expectScan(t, newProber(t, bed, queue(pending, byRole)), event.Blind, 1, 1)
	expectScan(t, newProber(t, bed, queue(pending, byURL(bed))), event.Blind, 1, 1)
	// As at a real login, the connection string overrides the role's default.
	expectScan(t, newProber(t, bed, queue(pending, fmt.Sprintf("url: %q", bed.URL("worker")+"&application_name=cron"))), event.Working, 1, 0)
}

func TestASettingThatATenantsQuerySuppliesIsNotUnset(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+testbed.Hide+"create policy region on jobs using (tenant = current_setting('app.region', true))")
	p := newProber(t, bed, queue(pending, byRole+`, settings: {app.tenant: {query: "select 'a'"}}`))
	r, err := p.Rehearse(t.Context())
	if err != nil || fmt.Sprint(r.Unset) != "[app.region]" {
		t.Fatalf("unset: %v, error: %v", r.Unset, err)
	}
	for _, policy := range r.Rules.Base().Policies {
		if p.AlwaysFalse(t.Context(), policy) != (policy.Raw == "region") {
			t.Errorf("the proof for %s is wrong", policy.Raw)
		}
	}
}
