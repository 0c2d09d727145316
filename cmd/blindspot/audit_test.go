package main

import (
	"encoding/json"
	"testing"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/finding"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func TestAudit(t *testing.T) {
	t.Parallel()
	const on = "alter table jobs enable row level security;"
	bed := testbed.New(t, "select")
	for name, c := range map[string]struct {
		change string
		status int
		worst  finding.Severity
		says   []string
	}{
		"off":       {"", 0, finding.Info, []string{"is off for", "if row-level security is turned on"}},
		"allowed":   {on + "create policy mine on jobs to worker using (true)", 0, "", []string{"not the owner", "meets mine"}},
		"owner":     {on + "alter table jobs owner to worker", 0, finding.Info, []string{"FORCE ROW LEVEL SECURITY is off", "is forced"}},
		"bypassing": {on + "alter role worker bypassrls", 0, finding.Info, []string{"has BYPASSRLS", "loses BYPASSRLS"}},
		"by row":    {on + "create policy some_rows on jobs using (tenant = 'a')", 0, finding.Warning, []string{"can hide jobs", "depends on the row"}},
		"forced":    {on + "alter table jobs owner to worker, force row level security", 1, finding.Critical, []string{"FORCE ROW LEVEL SECURITY is on"}},
		"no update": {on + "create policy reads on jobs for select using (true)", 1, finding.Critical, []string{"UPDATE  no row passes"}},
		"unset":     {testbed.Hide, 1, finding.Critical, []string{"app.tenant (unset)"}},
		"unset in a helper": {
			on + `create function tenant() returns text language plpgsql as $$ begin return nullif(current_setting('app.tenant', true), ''); end $$;
				create policy own_jobs on jobs using (tenant = (select tenant()))`,
			1, finding.Critical, []string{"app.tenant (unset)"},
		},
		"set":          {testbed.Hide + "alter role worker set app.tenant = 'a'", 0, finding.Warning, nil},
		"by name":      {on + "create policy mine on jobs using (current_user = 'worker')", 0, finding.Warning, nil},
		"no privilege": {"revoke update on jobs from worker", 1, finding.Critical, []string{"GRANT UPDATE ON public.jobs TO worker;"}},
		"no login":     {"alter role worker nologin", 1, finding.Critical, []string{"NOLOGIN"}},
		"by login":     {on + "create policy mine on jobs using (session_user = 'worker')", 0, finding.Warning, []string{"claim was not tried", "worker.url"}},
	} {
		t.Run(name, func(t *testing.T) {
			bed.Exec(t, wipe+";"+testbed.Jobs+c.change)
			cfg := bed.Config(t, "probe_timeout: 20s", testbed.Queue)
			audit := func() {
				t.Helper()
				blindspot(t, "audit", "--config", bed.Path()).expect(t, c.status, c.says...)
				var report detector.Report
				if err := json.Unmarshal([]byte(blindspot(t, "audit", "--json", "--config", bed.Path()).stdout), &report); err != nil {
					t.Fatal(err)
				}
				if append(report.Findings, finding.Finding{})[0].Severity != c.worst || len(report.Commands) != 2 {
					t.Errorf("%+v", report)
				}
			}
			audit()
			// The least-privilege watcher gets the same answer, before install and after.
			bed.Exec(t, "revoke worker from watcher; revoke all on jobs from watcher")
			audit()
			bed.GrantLeast(t, cfg)
			bed.Install(t, cfg)
			audit()
		})
	}
}
