package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"

	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func auditData(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", "audit", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func wholeRole(bed *testbed.Bed) []string {
	return []string{"--database", bed.URL("watcher"), "--worker-role", "worker", "--probe-timeout", "20s"}
}

func auditAgainst(t *testing.T, file string, args []string) ran {
	t.Helper()
	return blindspot(t, append([]string{"audit", "--against", file}, args...)...)
}

func TestAgainstJudgesMigrationsOfAnApplication(t *testing.T) {
	t.Parallel()
	var migrations []struct{ SQL, Says string }
	if err := yaml.Unmarshal([]byte(auditData(t, "migrations.yaml")), &migrations); err != nil {
		t.Fatal(err)
	}
	app := auditData(t, "app.sql")
	bed := testbed.New(t, app)
	before := saveAudit(t, wholeRole(bed)...)
	for _, m := range migrations {
		bed.Exec(t, wipe+";"+app+m.SQL)
		got := auditAgainst(t, before, wholeRole(bed))
		if got.status != min(len(m.Says), exitFinding) || !strings.Contains(got.stdout, m.Says) || strings.Contains(got.stdout, "secret") {
			t.Errorf("%s\nwant %q, got %+v", m.SQL, m.Says, got)
		}
	}
}

// The files are of app.sql, as the oldest and the newest supported PostgreSQL print it.
func TestAgainstComparesAcrossServers(t *testing.T) {
	t.Parallel()
	app := auditData(t, "app.sql")
	bed := testbed.New(t, app)
	first, err := os.ReadFile(saveAudit(t, wholeRole(bed)...))
	if err != nil || bytes.Contains(first, []byte("secret")) || regexp.MustCompile(`[":]\d{4,}[",}]`).Match(first) {
		t.Errorf("a secret or an OID: %s (%v)", first, err)
	}
	if path := os.Getenv("BLINDSPOT_WRITE_AUDIT"); path != "" {
		if err := os.WriteFile(path, first, 0o600); err != nil {
			t.Fatal(err)
		}
	}

	bed.Exec(t, wipe+";"+app+"alter role watcher set timezone = 'Asia/Tokyo'; alter role watcher set datestyle = 'SQL, DMY'")
	if second, _ := os.ReadFile(saveAudit(t, wholeRole(bed)...)); !bytes.Equal(first, second) {
		t.Errorf("with other OIDs and formats:\n%s\n%s", first, second)
	}
	for _, name := range []string{"postgresql-14.json", "postgresql-18.json"} {
		auditAgainst(t, filepath.Join("testdata", "audit", name), wholeRole(bed)).expect(t, 0, "nothing was lost")
	}
}

func TestAgainstReadsTheFileAsPeopleSaveIt(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+`create table "größe" (id int); grant select on "größe" to worker`)
	bed.Config(t, "probe_timeout: 20s", testbed.Queue)
	queue := []string{"--config", bed.Path()}
	read := func(args []string) string {
		text, _ := os.ReadFile(saveAudit(t, args...))
		return string(text)
	}
	ofRole, ofQueue := read(wholeRole(bed)), read(queue)
	against := func(text string, args []string) ran {
		path := filepath.Join(t.TempDir(), "before.json")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return auditAgainst(t, path, args)
	}

	lines := strings.Split(strings.TrimSpace(ofRole), "\n")
	var indented bytes.Buffer
	for _, line := range lines {
		if err := json.Indent(&indented, []byte(line+"\n"), "", "  "); err != nil {
			t.Fatal(err)
		}
	}
	crlf := strings.ReplaceAll(ofRole, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	bed.Exec(t, "revoke delete on jobs from worker")
	for _, text := range []string{"\ufeff" + ofRole, crlf, utf16, indented.String(), "[" + strings.Join(lines, ",") + "]", strings.TrimSpace(ofRole)} {
		if got := against(text, wholeRole(bed)); got.status != exitFinding || strings.Count(got.stdout, "critical") != 1 {
			t.Errorf("%.40q: %+v", text, got)
		}
	}

	otherPending := []string{"--database", bed.URL("watcher"), "--worker-role", "worker", "--table", "jobs", "--pending", "status = 'new'"}
	for _, c := range []struct {
		text string
		args []string
		says string
	}{
		{"", queue, "it is empty"},
		{"jobs: nothing locks the worker out\n", queue, "line 1 is not the JSON of an audit"},
		{ofQueue[:len(ofQueue)/2], queue, "cut short"},
		{`{"queue":"jobs","findings":[]}`, queue, "older version"},
		{"null", queue, "not an audit"},
		{ofQueue + ofQueue, queue, "more than one audit"},
		{strings.Replace(ofQueue, `"format":1`, `"format":9`, 1), queue, "newer version"},
		{strings.Replace(ofQueue, `"relations"`, `"other"`, 1), queue, "missing or has been edited"},
		{strings.Join(lines[:len(lines)-1], "\n"), wholeRole(bed), "missing or has been edited"},
		{strings.Join(lines[1:], "\n"), wholeRole(bed), "missing or has been edited"},
		{ofRole, queue, "covers a whole role, and this audit covers queue jobs"},
		{ofQueue, wholeRole(bed), "covers queue jobs"},
		{ofQueue, otherPending, "`pending` of queue jobs differs"},
		{ofRole, append(wholeRole(bed), "--setting", "app.a=1"), "`worker.settings` differs"},
		{ofRole, []string{"--worker-url", bed.URL("watcher")}, "the worker was worker, and is watcher"},
	} {
		against(c.text, c.args).expect(t, exitCannotTell, c.says, "blindspot audit --json")
	}
	auditAgainst(t, "no-such-file", queue).expect(t, exitCannotTell, "no such file")
	auditAgainst(t, "", queue).expect(t, exitCannotTell, "name is empty")
}

func TestAgainstFollowsTheWholeJob(t *testing.T) {
	t.Parallel()
	const setup = testbed.Jobs + `
		create role keeper;
		grant keeper to watcher;
		create table accounts (tenant text primary key);
		grant select on accounts to worker, watcher;
		grant select, update on jobs to keeper;
		create function take() returns setof bigint language sql security definer set search_path = public as
			$$ update jobs set status = 'running' where status = 'pending' returning id $$;
		alter function take owner to keeper;`
	const (
		on       = "alter table jobs enable row level security;"
		function = "claim_function: take"
		writes   = `writes: ["status = 'running'", "status = 'done'"]`
		needs    = `needs: [{table: accounts, where: accounts.tenant = jobs.tenant, settings: {app.tenant: {column: tenant}}}]`
	)
	bed := testbed.New(t, "select")
	for _, c := range []struct{ keys, change, says, renamed string }{
		{function, on + "create policy p on jobs to keeper using (true)", "", ""},
		{function, on + "create policy p on jobs to worker using (true)", "can no longer SELECT and UPDATE any row", ""},
		{function, "revoke execute on function take from public", "GRANT EXECUTE ON FUNCTION public.take() TO worker;", ""},
		{function, "alter function take security invoker", "", ""},
		{function, "create role other; alter function take owner to other", "runs as other", ""},
		{function, "create or replace function take() returns setof bigint language sql as 'select 1::bigint'", "function public.take() was replaced", ""},
		{writes, on + "create policy p on jobs using (status in ('pending', 'running', 'done'))", "", ""},
		{writes, on + "create policy p on jobs using (status in ('pending', 'running')) with check (true)", "rejected", ""},
		{writes, on + "create policy p on jobs using (true) with check (status <> 'done')", "rejected", ""},
		{writes, "revoke update on jobs from worker; grant update (status) on jobs to worker", "", ""},
		{writes, "alter table jobs rename column status to state", "", "state"},
		{"claim: update", on + "create policy p on jobs using (status = 'pending')", "rejected", ""},
		{needs, "alter table accounts enable row level security", "any row of public.accounts", ""},
		{needs, "alter table accounts enable row level security; create policy p on accounts using (current_setting('app.tenant', true) is null)", "rows of public.accounts", ""},
		{needs, "alter table accounts enable row level security; create policy p on accounts to worker using (true)", "", ""},
	} {
		bed.Exec(t, wipe+";"+setup)
		queue := fmt.Sprintf(`{table: jobs, pending: "status = 'pending'", worker: {role: worker}, %s}`, c.keys)
		bed.Config(t, "probe_timeout: 20s", queue)
		before := saveAudit(t, "--config", bed.Path())
		bed.Exec(t, c.change)
		bed.Config(t, "probe_timeout: 20s", strings.ReplaceAll(queue, "status", cmp.Or(c.renamed, "status")))
		if got := auditAgainst(t, before, []string{"--config", bed.Path()}); got.status != min(len(c.says), exitFinding) || !strings.Contains(got.stdout, c.says) {
			t.Errorf("%s: %s\nwant %q, got %+v", c.keys, c.change, c.says, got)
		}
	}
}

func TestAgainstCountsJobsWhereThereAreSome(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+`insert into jobs (tenant) values ('a'), ('a'), ('b');
		create table served as select 'a' as tenant union select 'b';
		grant select on served to worker;
		alter table jobs enable row level security;
		create policy p on jobs using (tenant in (select tenant from served))`)
	bed.Config(t, "probe_timeout: 20s", testbed.Queue)
	queue := []string{"--config", bed.Path()}
	before := saveAudit(t, queue...)
	auditAgainst(t, before, queue).expect(t, 0)
	auditAgainst(t, before, append(queue, "--fail-on", "warning")).expect(t, exitFinding, "nothing was lost", "can hide jobs")
	bed.Exec(t, "delete from served where tenant = 'b'")
	auditAgainst(t, before, queue).expect(t, exitFinding, "rows must have changed", "(3 of 3 obtainable)", "(2 of 3 obtainable)")
	bed.Exec(t, "drop policy p on jobs")
	auditAgainst(t, before, queue).expect(t, exitFinding, "Has: no rows (0 of 3 obtainable)")
}

func TestAuditOfARole(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+`
		create table carts (tenant text);
		create table sessions (tenant text);
		create table strict (tenant text);
		create table ungranted (id int);
		create view cart_view as select * from carts;
		create role keeper;
		alter view cart_view owner to keeper;
		insert into carts values ('a'), ('b'), ('b');
		alter table carts enable row level security;
		create policy only_a on carts using (tenant = 'a');
		grant select, delete on carts, cart_view, sessions, strict to worker, keeper;
		grant select on all tables in schema public to watcher`)
	audit := func(more ...string) ran {
		return blindspot(t, slices.Concat([]string{"audit"}, wholeRole(bed), more)...)
	}
	audit().expect(t, 0, "locked out of 0, limited to some rows of 2")
	audit("--fail-on", "warning").expect(t, exitFinding)
	audit("--fail-on", "info").expect(t, exitCannotTell, "neither critical nor warning")

	bed.Exec(t, `alter table sessions enable row level security;
		alter table strict enable row level security;
		create policy reads on sessions for select using (tenant <> 'x');
		create policy own on strict using (tenant = current_setting('app.tenant'))`)
	got := audit()
	got.expect(t, exitFinding, "CREATE POLICY worker_deletes_own ON public.sessions FOR DELETE TO worker USING ((tenant <> 'x'::text));")
	want := `TABLE SELECT INSERT UPDATE DELETE VISIBLE WHY
		public.sessions some - - none - policy reads goes by the row; no policy
		public.strict none - - none - policy own reads app.tenant (unset), and raises an error
		public.cart_view some - - some - public.carts as keeper: policy only_a goes by the row
		public.carts some - - some 1 of 3 policy only_a goes by the row
		public.jobs all - all all - Row-level security is off for public.jobs.`
	flat := strings.Join(strings.Fields(got.stdout), " ")
	for line := range strings.Lines(want) {
		_, rest, found := strings.Cut(flat, strings.TrimSpace(line))
		if flat = rest; !found {
			t.Fatalf("no %q, in its order, in\n%s", line, got.stdout)
		}
	}
	bed.Exec(t, `create view joined as select j.id from jobs j join carts c on true where j.tenant = c.tenant or current_setting('app.all', true) = 'on';
		grant select on joined to worker`)
	audit("--setting", "app.tenant=a").expect(t, exitFinding, "locked out of 1,")
	blindspot(t, "audit", "--worker-url", bed.URL("worker")).expect(t, exitFinding, "locked out of 2,")
	blindspot(t, "audit", "--database", bed.URL("watcher"), "--worker-role", "nobody").expect(t, exitCannotTell, "no role")
}
