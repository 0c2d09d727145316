package main

import (
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func TestAFunctionThatTheConfigDoesNotName(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+`insert into jobs default values;
		create function take() returns setof jobs language sql security definer as $$
			update jobs set status = 'running' where id in (select id from jobs where status = 'pending' for update skip locked) returning * $$`)
	const advice = "claim_function: public.take"
	for _, c := range []struct {
		change, keys    string
		status          int
		advises, grants bool
	}{
		{"select", "", 0, true, false},
		{"alter table jobs enable row level security", "", 1, true, false},
		{"revoke all on jobs from worker", "", 1, true, false},
		{"select", "claim_function: false,", 1, false, true},
		{"select", "claim_function: public.take,", 0, false, false},
		{"revoke all on function take from public", "", 1, true, false},
		// A preset knows of its library's own functions, none of which is SECURITY DEFINER.
		{"alter function take security invoker", "preset: que, paused: false,", 1, false, true},
	} {
		bed.Exec(t, c.change)
		bed.Config(t, testbed.Brisk, "{"+c.keys+testbed.Queue[1:])
		for _, command := range []string{"check", "audit"} {
			ran := blindspot(t, command, "--config", bed.Path())
			said := ran.stdout + ran.stderr
			grants := strings.Contains(said, "ON public.jobs TO worker") || strings.Contains(said, "CREATE POLICY")
			if ran.status != c.status || strings.Contains(said, advice) != c.advises || grants != c.grants {
				t.Errorf("%s after %q, with %q: exit status %d:\n%s", command, c.change, c.keys, ran.status, said)
			}
		}
	}
}

func TestAuditWarnsOfATriggerThatTheWorkerCannotRun(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+`create table job_log (id int);
		create function log_job() returns trigger language plpgsql as $$ begin insert into job_log values (new.id); return new; end $$;
		create trigger logs after update on jobs for each row execute function log_job();
		create function take() returns void language sql security definer as ''`)
	const warning = "Trigger logs on public.jobs runs with the rights of worker, which lacks the privilege for its INSERT on public.job_log."
	bed.Config(t, testbed.Brisk, testbed.Queue)
	blindspot(t, "audit", "--config", bed.Path()).expect(t, 0, "warning: "+warning)

	bed.Config(t, testbed.Brisk, "{claim_function: take,"+testbed.Queue[1:])
	if ran := blindspot(t, "audit", "--config", bed.Path()); ran.status != 0 || strings.Contains(ran.stdout, "Trigger") {
		t.Errorf("the trigger runs as the function's owner: %+v", ran)
	}
}
