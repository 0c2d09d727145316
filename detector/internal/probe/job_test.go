package probe_test

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

const (
	// wholeJob has two jobs of tenant a and one of b, each with an invoice.
	wholeJob = `drop schema if exists private cascade;` + reset + `
		do $$ begin create role keeper; exception when duplicate_object then null; end $$;
		create table invoices (id int primary key, tenant text);
		insert into invoices values (1, 'a'), (2, 'a'), (3, 'b');
		alter table jobs add invoice int references invoices, add attempts int not null default 0, add locked_by text;
		insert into jobs (tenant, invoice) select tenant, id from invoices;
		grant select on invoices to worker, watcher;` + rowSecurity
	// definer adds a claim function, which a probe must never call.
	definer = `create function take() returns void language plpgsql security definer as $$ begin raise 'called'; end $$;
		alter function take() owner to keeper;
		revoke all on jobs from worker; grant select, update on jobs to keeper;`
	openJobs     = "create policy open on jobs using (true);"
	byTenant     = "alter table invoices enable row level security; create policy own on invoices using (tenant = current_setting('app.tenant', true));"
	viaFunction  = "claim_function: take"
	twoWrites    = `writes: ["status = 'running'", "status = 'done'"]`
	setsTenant   = "needs: [{table: invoices, settings: {app.tenant: {column: tenant}}}]"
	tenantsQuery = ", settings: {app.tenant: {query: select tenant from jobs}}"
)

func check(condition string) string {
	return "create policy checked on jobs using (true) with check (" + condition + ");"
}

// outcome sums up a scan, or its error.
func outcome(r probe.Result, err error) string {
	if failure, ok := errors.AsType[*probe.Error](err); ok {
		return failure.Key + ": " + failure.Error()
	}
	if err != nil {
		return err.Error()
	}
	text := fmt.Sprintf("%s %d/%d", r.Status(), r.Hidden, r.Pending)
	if r.Fault != nil {
		text += fmt.Sprint(" ", r.Fault.Stage, ":", r.Fault.Command)
	}
	if len(r.Untested) > 0 {
		text += fmt.Sprint(" untested ", r.Untested)
	}
	return text + "."
}

func TestTheWholeJob(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	// A probe function can tell more: it runs as the owner, and reads the columns itself.
	byFunction := map[string]string{
		"an owner's groups cannot be imitated":  "working 0/3.",
		"or one that filters the owner":         "blind 3/3 :select.",
		"or one that the stand-in may not read": "working 0/3.",
		"so does the watcher":                   "partial 1/3 write:update.",
	}
	for _, c := range []struct{ name, setup, worker, more, want string }{
		{"an owner's policy is tried on each job", definer + "create policy p on jobs to keeper using (tenant = 'a')", "", viaFunction, "partial 1/3 :select."},
		{"the owner is the current user", definer + "create policy p on jobs using (current_user = 'keeper')", "", viaFunction, "working 0/3."},
		{"the caller is not", definer + "create policy p on jobs using (current_user in ('worker', 'watcher'))", "", viaFunction, "blind 3/3 :select."},
		{"an owner's groups cannot be imitated", definer + "create policy p on jobs using (pg_has_role('keeper', 'member'))", "", viaFunction, ": blindspot cannot tell which jobs public.take() obtains"},
		{"another policy can prove it", definer + "create policy p on jobs using (pg_has_role('keeper', 'member')); create policy q on jobs using (tenant < 'c')", "", viaFunction, "working 0/3."},
		{"an owner's policy reads an open table", definer + "grant select on invoices to keeper; create policy p on jobs using (invoice in (select id from invoices where tenant = 'a'))", "", viaFunction, "partial 1/3 :select."},
		{"or one that filters the owner", definer + byTenant + "grant select on invoices to keeper; create policy p on jobs using (invoice in (select id from invoices))", "", viaFunction, ": blindspot cannot tell"},
		{"or one that the stand-in may not read", definer + "grant select on invoices to keeper; revoke all on invoices from watcher, worker; create policy p on jobs using (invoice in (select id from invoices))", "", viaFunction,
			": blindspot cannot tell which jobs public.take() obtains: it runs as keeper, and evaluating policy p fails: permission denied for table invoices. Let the"},
		{"a superuser owns the function", definer + "alter function take() owner to postgres", "", viaFunction + "," + twoWrites, "working 0/3."},
		{"the worker may not use the table's schema", definer + "create schema private; alter function take() set schema private; grant usage on schema private to worker; revoke usage on schema public from public; grant usage on schema public to keeper, watcher; create policy p on jobs using (tenant = 'a')", "", "claim_function: private.take()", "partial 1/3 :select."},
		{"a function's body sets a constant", definer + "create or replace function take() returns void language plpgsql security definer as $$ begin perform set_config('app.tenant', 'a', true); end $$; create policy p on jobs using (tenant = current_setting('app.tenant', true))", "", viaFunction, "partial 1/3 :select."},
		{"or its argument", "create function take(t text) returns text language sql as $$ select set_config('app.tenant', t, true) $$; create policy p on jobs using (tenant = current_setting('app.tenant', true))", "", viaFunction, "claim_function: public.take(text) sets app.tenant"},
		{"an owner serves each tenant", definer + "create policy p on jobs using (tenant = current_setting('app.tenant', true))", tenantsQuery, viaFunction, "working 0/3."},
		{"row_security is off in vain", definer + openJobs + "alter function take() set row_security = off", "", viaFunction, "blind 3/3 :select."},
		{"the handler is outside the function", openJobs + byTenant + "create function take() returns int language sql set app.tenant = 'a' as 'select 1'", "", viaFunction + ", needs: [invoices]", "blind 3/3 needs:select."},
		{"no such function", openJobs, "", viaFunction, "claim_function: There is no function take."},
		{"overloads", definer + "create function take(numeric, text) returns int language sql as 'select 1'", "", viaFunction, "claim_function: More than one function"},
		{"one of them", openJobs + "create function take() returns int language sql as 'select 1'; create function take(numeric, text) returns int language sql as 'select 1'; revoke all on function take() from public", "", `claim_function: "take(numeric(4,2), text)"`, "working 0/3."},

		{"writes build on each other", check("attempts < 2 or tenant = 'b'"), "", `writes: [attempts = attempts + 1, attempts = attempts + 1]`, "partial 2/3 write:update."},
		{"a default is written", check("attempts = 0"), "", `writes: ["attempts = default"]`, "working 0/3."},
		{"no job is needed for a write that always fails", check("tenant <> '' and status <> 'done'") + "delete from jobs;", "", twoWrites, "blind 0/0 write:update."},
		{"but is for one that may not", check("tenant = 'z' or status <> 'done'") + "delete from jobs;", "", twoWrites, "idle 0/0."},
		{"a check raises for one job", check("1 / (invoice - 3) < 9"), "", twoWrites, "partial 1/3 write:update."},
		{"a check reads the whole row", "create function fine(j jobs) returns bool language sql as $$ select j.status <> 'done' or j.tenant = 'a' $$;" + check("fine(jobs)"), "", twoWrites, "partial 1/3 write:update."},
		{"a check's table is not granted", "create table secret (x text);" + check("status not in (select x from secret)"), "", twoWrites, "blind 3/3 write:update."},
		{"jobs fail the claim and a write", "create policy r on jobs for select using (true); create policy u on jobs for update using (invoice > 1) with check (invoice = 3)", "", twoWrites, "partial 2/3 :update."},
		{"a trigger may mend the row", check("attempts = 7") + `create function mend() returns trigger language plpgsql as $$ begin new.attempts := 7; return new; end $$;
			create trigger mend before update on jobs for each row execute function mend()`, "", twoWrites, "working 0/3 untested [update]."},
		{"a claim may fill in a column", check("locked_by = current_user"), "", "", "working 0/3 untested [update]."},
		{"or count an attempt", check("attempts > 0"), "", "", "working 0/3 untested [update]."},
		{"or take over an old lock", check("locked_by = current_user") + "update jobs set locked_by = 'gone'", "", "", "working 0/3 untested [update]."},
		{"or set a time", "alter table jobs add seen timestamptz default '2020-01-01';" + check("seen > now() - interval '1 hour'"), "", "", "working 0/3 untested [update]."},
		{"which excuses no other part", check("attempts > 0 and tenant = 'a'"), "", "", "partial 1/3 write:update"},
		{"USING is the check too", "create policy p on jobs using (status <> 'running')", "", "", "working 0/3 untested [update]."},
		{"the worker reads only some columns", "revoke select on jobs from worker; grant select (id, status) on jobs to worker;" + check("tenant = 'a'"), "", "", "partial 1/3 write:update."},
		{"so does the watcher", "revoke select on jobs from watcher; grant select (id, status) on jobs to watcher;" + check("tenant = 'a'"), "", "", "working 0/3 untested [update]."},
		{"which the config's writes need", "revoke select on jobs from watcher; grant select (id, status) on jobs to watcher;" + check("tenant = 'a'"), "", twoWrites, "partial 1/3 write:update."},
		{"each tenant writes its own", "create policy p on jobs using (tenant = current_setting('app.tenant', true)) with check (tenant = 'a')", tenantsQuery, twoWrites, "partial 1/3 write:update."},
		{"no such column", openJobs, "", `writes: [state = 1]`, `writes[0]: public.jobs has no column "state".`},
		{"a wrong expression", openJobs, "", `writes: [attempts = 1, attempts = tries + 1]`, `writes[1]: PostgreSQL rejects this write: column "tries" does not exist.`},

		{"a handler sets the wrong tenant", openJobs + byTenant + "update jobs set invoice = 3 where id = 1", "", setsTenant, "partial 1/3 needs:select."},
		{"a need's setting does not reach the next claim", "create policy p on jobs using (current_setting('app.tenant', true) is null);" + byTenant, "", setsTenant, "working 0/3."},
		{"rows refer to the job", openJobs + `create table lines (job bigint references jobs, kind text); insert into lines values (1, 'x'), (1, 'y'), (2, 'x');
			grant select on lines to worker, watcher; alter table lines enable row level security; create policy p on lines using (kind = 'x')`, "", "needs: [lines]", "partial 1/3 needs:select."},
		{"a job needs its parent", "alter table jobs add parent bigint references jobs; update jobs set parent = 3, status = case id when 3 then 'done' else status end; create policy p on jobs using (status <> 'done')", "", "needs: [jobs]", "blind 2/2 needs:select untested [update]."},
		{"a policy raises for one needed row", openJobs + "alter table invoices enable row level security; create policy p on invoices using (1 / (id - 3) < 9)", "", "needs: [invoices]", "partial 1/3 needs:select."},
		{"a policy's schema is private", openJobs + `create schema private; create function private.mine(t text) returns bool language sql as $$ select t = 'a' $$;
			alter table invoices enable row level security; create policy p on invoices using (private.mine(tenant))`, "", "needs: [invoices]", "partial 1/3 needs:select."},
		{"every job has a row that is shut away", openJobs + "alter table invoices enable row level security; delete from jobs; alter table jobs alter invoice set not null", "", "needs: [invoices]", "blind 0/0 needs:select."},
		{"or that takes a setting which it lacks", openJobs + byTenant + "delete from jobs; alter table jobs alter invoice set not null", "", "needs: [invoices]", "blind 0/0 needs:select."},
		{"a job may have no row", openJobs + byTenant + "delete from jobs", "", "needs: [invoices]", "idle 0/0."},
		{"a policy reads no column", openJobs + "alter table invoices enable row level security; create policy p on invoices using (current_user = 'x'); update jobs set invoice = null where id = 1", "", "needs: [invoices]", "partial 2/3 needs:select."},
		{"the watcher may not read the rows", openJobs + byTenant + "revoke all on invoices from watcher", "", "needs: [invoices]", "needs[0]: The watcher cannot find the rows"},
		{"which hides no other fault", byTenant + "revoke all on invoices from watcher", "", "needs: [invoices]", "blind 3/3 :select."},
		{"a job fails the condition's cast", openJobs + byTenant, "", `needs: [{table: invoices, where: "invoices.id = jobs.tenant::int"}]`, "needs[0].where: The condition for public.invoices raises an error on some pending job"},
		{"no such table", openJobs, "", "needs: [bills]", "needs[0].table: There is no table bills"},
		{"no foreign key", openJobs + "create table bills (id int)", "", "needs: [bills]", "needs[0]: There is no foreign key"},
		{"a wrong condition", openJobs, "", "needs: [{table: invoices, where: invoices.no = jobs.invoice}]", "needs[0].where: PostgreSQL rejects the condition"},
	} {
		t.Run(c.name, func(t *testing.T) {
			bed.Exec(t, wholeJob+c.setup)
			expect := func(way, worker, want string) {
				p := newProber(t, bed, queue(pending, worker+c.worker, c.more))
				for range 2 {
					if got := outcome(p.ScanAll(t.Context(), nil)); !strings.HasPrefix(got, want) {
						t.Fatalf("by %s got %s, want %s", way, got, want)
					}
				}
			}
			expect("SET ROLE", byRole, c.want)
			expect("URL", byURL(bed), c.want)
			// A wrong config cannot be installed.
			if want := cmp.Or(byFunction[c.name], c.want); !strings.Contains(want, ": ") {
				leastPrivilege(t, bed, queue(pending, byRole+c.worker, c.more))
				expect("probe function", byRole, want)
			}
		})
	}
}

func TestAWriteHasNoEffect(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	bed.Exec(t, wholeJob+check("attempts >= 0")+`
		create sequence counter; grant all on counter to worker;
		create function lying() returns int language plpgsql stable as $$ begin return nextval('counter'); end $$;
		alter table jobs alter attempts set default nextval('counter');`)
	for _, value := range []string{"nextval('counter')", "default", "lying()", "pg_try_advisory_lock (1)::int", "(select 1 from jobs limit 1 for update)"} {
		p := newProber(t, bed, queue(pending, byRole, fmt.Sprintf("writes: [%q]", "attempts = "+value)))
		if got := outcome(p.ScanAll(t.Context(), nil)); got != "working 0/3 untested [update]." {
			t.Errorf("%s: %s", value, got)
		}
		effects := `select (select is_called::int from counter) + (select count(*) from pg_locks where locktype = 'advisory') + (select count(*) from jobs where xmax <> 0)`
		if count(t, bed, effects) != 0 {
			t.Fatalf("%s was run", value)
		}
	}
}

func TestAPresetsWritesRaiseNoFalseAlarm(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	// This version of the table lacks most of the columns that the preset writes.
	const river = reset + `create type job_state as enum ('available', 'retryable', 'scheduled', 'running', 'completed');
		create table river_queue (name text, paused_at timestamptz);
		create table river_job (id int primary key, state job_state, queue text, scheduled_at timestamptz, attempt int, tenant text);
		insert into river_job values (1, 'available', 'q', now(), 0, 'a');
		grant all on river_job to worker; grant select on river_queue to watcher; grant select (id, state, queue, scheduled_at) on river_job to watcher;
		alter table river_job enable row level security; create policy p on river_job using (true) with check `
	for _, c := range [][2]string{
		{"(state::text <> 'lost')", "working 0/1."},
		{"(state <> 'completed')", "blind 1/1 write:update."},
		{"(tenant = 'a' and attempt > 0)", "working 0/1 untested [update]."},
		{"(state::text <> 'lost'); alter type job_state rename value 'completed' to 'finished'", "working 0/1 untested [update]."},
	} {
		bed.Exec(t, river+c[0])
		if got := outcome(newProber(t, bed, "{preset: river, worker: {role: worker}}").ScanAll(t.Context(), nil)); got != c[1] {
			t.Errorf("%s: got %s, want %s", c[0], got, c[1])
		}
	}
}

const backlog = `insert into invoices select n, 't' || n %% %d from generate_series(4, %d) n;
	insert into jobs (tenant, invoice) select tenant, id from invoices where id > 3; analyze;`

func TestTheWholeJobOfABacklog(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	bed.Exec(t, wholeJob+definer+byTenant+check("status <> 'done' or tenant <> 'z'")+fmt.Sprintf(backlog, 7, 12000))
	p := newProber(t, bed, queue(pending, byRole, viaFunction, twoWrites, setsTenant))
	for _, c := range []struct{ change, want string }{
		{"select", "working 0/12000."},
		{"update invoices set tenant = 'other' where id = 7000", "partial 1/12000 needs:select."},
		{"update jobs set tenant = 'z' where invoice in (9, 11000)", "partial 3/12000 write:update."},
		{"alter policy checked on jobs with check (status <> 'done')", "blind 12000/12000 write:update."},
	} {
		bed.Exec(t, c.change)
		if got := outcome(p.ScanAll(t.Context(), nil)); got != c.want {
			t.Errorf("after %s: got %s, want %s", c.change, got, c.want)
		}
	}
}
