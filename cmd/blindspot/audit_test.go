package main

import (
	"encoding/json"
	"testing"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func TestAudit(t *testing.T) {
	t.Parallel()
	const on = "alter table jobs enable row level security;"
	for name, c := range map[string]struct {
		change string
		status int
		worst  detector.Severity
		says   []string
	}{
		"off":       {"", 0, detector.Info, []string{"is off for", "if row-level security is turned on"}},
		"allowed":   {on + "create policy mine on jobs to worker using (true)", 0, "", []string{"not the owner", "meets mine"}},
		"owner":     {on + "alter table jobs owner to worker", 0, detector.Info, []string{"FORCE ROW LEVEL SECURITY is off", "is forced"}},
		"bypassing": {on + "alter role worker bypassrls", 0, detector.Info, []string{"has BYPASSRLS", "loses BYPASSRLS"}},
		"by row":    {on + "create policy some_rows on jobs using (tenant = 'a')", 0, detector.Warning, []string{"can hide jobs", "depends on the row"}},
		"forced":    {on + "alter table jobs owner to worker, force row level security", 1, detector.Critical, []string{"FORCE ROW LEVEL SECURITY is on"}},
		"no update": {on + "create policy reads on jobs for select using (true)", 1, detector.Critical, []string{"UPDATE  no row passes"}},
		"unset":     {testbed.Hide, 1, detector.Critical, []string{"app.tenant (unset)"}},
		"unset in a helper": {
			on + `create function tenant() returns text language plpgsql as $$ begin return nullif(current_setting('app.tenant', true), ''); end $$;
				create policy own_jobs on jobs using (tenant = (select tenant()))`,
			1, detector.Critical, []string{"app.tenant (unset)"},
		},
		"set":          {testbed.Hide + "alter role worker set app.tenant = 'a'", 0, detector.Warning, nil},
		"no privilege": {"revoke update on jobs from worker", 1, detector.Critical, []string{"GRANT UPDATE ON public.jobs TO worker;"}},
		"no login":     {"alter role worker nologin", 1, detector.Critical, []string{"NOLOGIN"}},
		"catalog only": {on + "revoke worker from watcher; revoke all on jobs from watcher; alter role watcher nobypassrls", 1, detector.Critical, []string{"Only the catalog"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bed := testbed.New(t, testbed.Jobs+c.change)
			bed.Config(t, "probe_timeout: 20s", testbed.Queue)
			blindspot(t, "audit", "--config", bed.Path()).expect(t, c.status, c.says...)

			var report detector.Report
			if err := json.Unmarshal([]byte(blindspot(t, "audit", "--json", "--config", bed.Path()).stdout), &report); err != nil {
				t.Fatal(err)
			}
			if append(report.Findings, detector.Finding{})[0].Severity != c.worst || len(report.Commands) != 2 {
				t.Errorf("%+v", report)
			}
		})
	}
}
