package main

import (
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/pipeline/pipelinetest"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func TestPoliciesOnColumnsThatTheWatcherMayNotRead(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, "select")
	for _, c := range []struct {
		guilty, innocent, change string
		code                     event.Code
	}{
		{"own_kind", "small_only", "alter policy own_kind on jobs using (args->>'kind' = 'sms')", event.PolicyFilter},
		{"small_only", "own_kind", "alter policy small_only on jobs using (size < 5)", event.RestrictivePolicy},
	} {
		t.Run(c.guilty, func(t *testing.T) {
			bed.Dir = t.TempDir()
			bed.Exec(t, wipe+";"+testbed.Jobs+`revoke worker from watcher; revoke all on jobs from watcher;
				alter table jobs add args jsonb default '{"kind": "mail"}', add size int default 7, enable row level security;
				create policy own_kind on jobs to worker using (args->>'kind' = 'mail');
				create policy small_only on jobs as restrictive to worker using (size < 10);
				insert into jobs default values`)
			cfg := bed.Config(t, testbed.Brisk, testbed.Queue)
			bed.GrantLeast(t, cfg)
			bed.Install(t, cfg)
			run := pipelinetest.Start(t, cfg)
			run.AwaitState(t, event.Working)
			bed.Exec(t, c.change)

			namesOnlyTheGuilty := func(text string) {
				t.Helper()
				if !strings.Contains(text, "olicy "+c.guilty+" on public.jobs hides") || strings.Contains(text, c.innocent) {
					t.Errorf("it should blame only %s:\n%s", c.guilty, text)
				}
			}
			cause := run.AwaitState(t, event.Blind).Cause
			namesOnlyTheGuilty(cause.Summary)
			if cause.Code != c.code || !strings.HasPrefix(cause.Fixes[0].SQL, "ALTER POLICY "+c.guilty) {
				t.Errorf("run says %+v", cause)
			}

			checked := blindspot(t, "check", "--config", bed.Path()).expect(t, exitFinding,
				"At least one of the policies own_kind and small_only on public.jobs hides jobs from worker.", "may not read columns args and size")
			if strings.Contains(checked.stdout, " POLICY ") {
				t.Errorf("check opens a policy that may be innocent:\n%s", checked.stdout)
			}
			namesOnlyTheGuilty(blindspot(t, "check", "--database", bed.URL(pgserver.Superuser),
				"--table", "jobs", "--pending", "status = 'pending'", "--worker-role", "worker").expect(t, exitFinding, " POLICY ").stdout)
		})
	}
}

func TestTheWatchersExceptionComesWithOnlyTheColumnsThatThePolicyNames(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+`insert into jobs default values;
		create table orgs as select 'a' as name, true as active, 'hush' as token;
		grant select on orgs to worker;
		grant select (name) on orgs to watcher;
		create function has_token(org text) returns boolean language sql security definer as
		$$ select exists (select * from public.orgs where name = org and token <> '') $$;
		alter role watcher nobypassrls;
		alter table jobs enable row level security;
		create policy everyone on jobs using (true);
		create policy fence on jobs as restrictive using (
			tenant = current_setting('app.tenant', true) and has_token(tenant) and tenant in (select name from orgs where active and name !~ 'token.*'))`)
	bed.Config(t, testbed.Brisk, testbed.Queue)
	c := incidentCase{Bed: bed}
	fixes := c.check(t).Cause.Fixes
	sql := fixes[len(fixes)-1].SQL
	if !strings.Contains(sql, "GRANT SELECT (name, active) ON public.orgs TO watcher;") {
		t.Fatalf("%+v", fixes)
	}
	bed.Exec(t, sql)
	blindspot(t, "check", "--config", bed.Path()).expect(t, 0, "working")
}
