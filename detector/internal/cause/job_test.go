package cause_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/event"
)

const (
	finishes    = usualQueue + `, writes: ["status = 'running'", "status = 'done'"]`
	takes       = usualQueue + ", claim_function: q.take"
	needsBills  = usualQueue + ", needs: [q.bills]"
	onlyTenantA = jobs + rlsOn + "delete from jobs where tenant = 'b'; insert into jobs values (2, 'b', 'done');"
	// take is a claim function whose owner has no login.
	take = jobs + rlsOn + `revoke all on jobs from worker; grant select, update on jobs to other; grant usage, create on schema q to other;
		create function take() returns bigint language sql security definer set search_path = q as 'select count(*) from (select from jobs for update) locked';
		revoke all on function take() from public; grant execute on function take() to worker; alter function take() owner to other;`
	ownerPolicy = "create policy owners on jobs to other using (true);"
	// bills has one bill that no job refers to.
	bills = jobs + `create table bills (id int primary key, tenant text); insert into bills values (1, 'a'), (2, 'b'), (3, 'b');
		alter table jobs add bill int references bills; update jobs set bill = id; grant select on bills to worker;`
)

// reach counts, as the worker, the rows of a query.
func (s *server) reach(t *testing.T, query string) (rows int) {
	t.Helper()
	conn := s.db.Connect(t, "worker")
	defer conn.Close(t.Context())
	must(t, conn.QueryRow(t.Context(), "select count(*) from ("+query+") reached").Scan(&rows))
	return rows
}

func TestEachFixOfTheWholeJobWorksAndGivesNoMore(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	for _, c := range []struct {
		name, setup, change, queue string
		code                       event.Code
		says                       string
		// withheld is a query that must still give the worker no row. fixes is how many have SQL.
		withheld string
		fixes    int
	}{
		{"a claimed job cannot be updated", onlyTenantA + "create policy r on jobs for select using (true); create policy u on jobs for update to worker using (tenant = 'a')",
			"alter policy u on jobs using (tenant = 'a' and status = 'pending')", finishes, event.CheckFailed, "Policy u on q.jobs was changed",
			"select from q.jobs where tenant = 'b' for update", 2},
		{"nor read, by the same policy", onlyTenantA + "create policy p on jobs to worker using (tenant = 'a')",
			"alter policy p on jobs using (tenant = 'a' and status = 'pending')", finishes, event.CheckFailed, "Policy p on q.jobs was changed",
			"select from q.jobs where tenant = 'b'", 2},
		{"a finished job cannot be read", onlyTenantA + "create policy p on jobs to worker using (tenant = 'a')",
			"create policy fresh on jobs as restrictive for select using (status <> 'done' and id < 5)", finishes, event.CheckFailed, "Policy fresh on q.jobs was created",
			"select from q.jobs where tenant = 'b'", 2},
		{"a check without USING", jobs + rlsOn + workerPolicy, "create policy never on jobs as restrictive for update with check (status <> 'done')",
			finishes, event.CheckFailed, "Policy never on q.jobs was created", "", 2},
		{"a column is not granted", jobs, "revoke update on jobs from worker; grant update (tenant) on jobs to worker", finishes,
			event.PrivilegeMissing, "UPDATE (tenant)", "select from information_schema.column_privileges where privilege_type = 'UPDATE' and column_name = 'id'", 1},
		{"the function stops running as its owner", take + ownerPolicy, "alter function take() security invoker", takes,
			event.PrivilegeMissing, "Function q.take() became SECURITY INVOKER", "select where has_any_column_privilege('q.jobs', 'select')", 1},
		{"the function gets another owner", take + ownerPolicy + "grant create on schema q to app;", "alter function take() owner to app", takes,
			event.PrivilegeMissing, "The owner of q.take() changed from other to app", "select where has_any_column_privilege('q.jobs', 'select')", 2},
		{"anybody may call the function", take + ownerPolicy + "grant execute on function take() to public;", "drop policy owners on jobs", takes,
			event.NoPolicy, "Policy owners on q.jobs was dropped", "", 1},
		{"a needed table is shut", bills, "alter table bills enable row level security", needsBills,
			event.NoPolicy, "Row-level security on q.bills was turned on", "select from q.bills where id = 3", 1},
		{"a job could fail the cast in a policy", bills + "insert into jobs values (9, 'x', 'done'); update jobs set tenant = bill where bill > 0;", "alter table bills enable row level security",
			usualQueue + `, needs: [{table: q.bills, where: "bills.id = jobs.tenant::int"}]`, event.NoPolicy, "Row-level security on q.bills was turned on", "", 0},
		{"unless it is guarded", bills + "insert into jobs values (9, 'x', 'done'); update jobs set tenant = bill where bill > 0;", "alter table bills enable row level security",
			usualQueue + `, needs: [{table: q.bills, where: "bills.id = case when jobs.tenant ~ '^[0-9]$' then jobs.tenant::int end"}]`,
			event.NoPolicy, "Row-level security on q.bills was turned on", "select from q.bills where id = 3", 1},
		{"and loses its grant", bills + "alter table bills enable row level security; create policy p on bills using (id < 3);", "revoke all on bills from worker", needsBills,
			event.PrivilegeMissing, "The privileges of worker on q.bills changed", "select from q.bills where id = 3", 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			s.start(t, c.setup, c.queue)
			why := s.explain(t, s.change(t, c.change))
			if why.Code != c.code || !strings.Contains(fmt.Sprint(why.Changes), c.says) {
				t.Errorf("got %s", asJSON(t, why))
			}
			t.Log(why.Summary)
			fixes := 0
			for _, fix := range why.Fixes {
				t.Log(fix.Summary, fix.SQL)
				if fix.SQL == "" {
					continue
				}
				fixes++
				s.start(t, c.setup+";"+c.change+";"+fix.SQL, c.queue)
				if after, err := s.prober(t).ScanAll(t.Context(), nil); err != nil || after.Status() != event.Working {
					t.Errorf("after %s: %+v, %v", fix.SQL, after.Fault, err)
				}
				if c.withheld != "" && s.reach(t, c.withheld) > 0 {
					t.Errorf("%s gives the worker %s", fix.SQL, c.withheld)
				}
			}
			if fixes != c.fixes {
				t.Errorf("%d fixes have SQL, want %d", fixes, c.fixes)
			}
		})
	}
}

func TestAGrantOfANeededTableSaysThatItOpensEveryRow(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.start(t, bills, needsBills)
	fixes := s.explain(t, s.change(t, "revoke all on bills from worker")).Fixes
	if last := fixes[len(fixes)-1]; !strings.Contains(last.Summary, "may have every row of q.bills") {
		t.Errorf("got %+v", fixes)
	}
}

func TestTheAuditCoversTheWholeJob(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	check := func(condition string) string {
		return jobs + rlsOn + "create policy p on jobs using (true) with check (" + condition + ");"
	}
	for _, c := range []struct{ setup, queue, want string }{
		{take + ownerPolicy, takes, ""},
		{take, takes, "critical no_policy"},
		{take + ownerPolicy + "revoke all on function take() from worker", takes, "critical privilege_missing"},
		{check("status <> 'lost'"), finishes, ""},
		{check("status <> 'done'"), finishes, "critical check_failed"},
		{check("tenant = 'a'"), finishes, "warning check_failed"},
		{bills, needsBills, ""},
		{bills + "revoke all on bills from worker", needsBills, "warning privilege_missing"},
		{bills + "alter table bills enable row level security; create policy p on bills using (tenant = 'a')", needsBills, "warning policy_filter"},
	} {
		s.start(t, c.setup, c.queue)
		report, err := cause.Audit(t.Context(), s.prober(t), s.queue)
		must(t, err)
		var found []string
		for _, finding := range report.Findings {
			if finding.Severity != "info" {
				found = append(found, fmt.Sprint(finding.Severity, " ", finding.Code))
			}
		}
		if got := strings.Join(found, ", "); got != c.want {
			t.Errorf("%s\ngot %q, want %q: %s", c.setup, got, c.want, asJSON(t, report.Findings))
		}
	}
}
