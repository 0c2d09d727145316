package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

// Four tables in five have two policies, and one in 25 has a row.
const manyTables = `do $$ begin for i in %d..%[1]d + 49 loop
	execute format('create table t%%s (id int primary key, org int, status varchar(10), a int, b int, c timestamptz, d date, e uuid);
		grant select, insert, update, delete on t%%1$s to worker, web; grant select on t%%1$s to watcher', i);
	if i %% 5 <> 0 then
		execute format('alter table t%%s enable row level security;
			create policy web on t%%1$s to web using (org = org()); create policy w on t%%1$s to worker using (%%s)', i,
			(array['true', 'org = org()', 'org in (select org from members where login = current_user)', 'status in (''a'', ''b'') and a > ' || i])[i %% 5]);
	end if;
	if i %% 50 in (0, 4) then execute format('insert into t%%s (id) values (1)', i); end if;
end loop; end $$`

func BenchmarkAuditOfARole(b *testing.B) {
	for _, tables := range []int{500, 5000} {
		b.Run(fmt.Sprint(tables, " tables"), func(b *testing.B) {
			bed := bedWithTables(b, tables)
			benchmarkAudits(b, bed, "--database", bed.URL("postgres"), "--worker-role", "worker")
		})
	}
}

func BenchmarkAuditOfQueues(b *testing.B) {
	for _, count := range []int{50, 500} {
		b.Run(fmt.Sprint(count, " queues"), func(b *testing.B) {
			bed := bedWithQueues(b, count)
			benchmarkAudits(b, bed, "--config", bed.Path())
		})
	}
}

func TestAnAuditOfMoreQueuesThanConnectionsEnds(t *testing.T) {
	t.Parallel()
	bed, file := bedWithQueues(t, 50), filepath.Join(t.TempDir(), "before.json")
	before := blindspot(t, "audit", "--json", "--config", bed.Path()).stdout
	if err := os.WriteFile(file, []byte(before), 0o600); err != nil {
		t.Fatal(err)
	}
	blindspot(t, "audit", "--against", file, "--config", bed.Path()).expect(t, 0)
}

func bedWithQueues(b testing.TB, count int) *testbed.Bed {
	bed, queues := bedWithTables(b, count), make([]string, count)
	for i := range queues {
		queues[i] = fmt.Sprintf(`{table: t%d, pending: "status = 'a'", worker: {role: worker, settings: {app.org: "1"}}}`, i)
	}
	bed.Config(b, "", queues...)
	return bed
}

func bedWithTables(b testing.TB, tables int) *testbed.Bed {
	bed := testbed.New(b, testbed.Jobs+`create role web;
		create table members (org int, login name);
		grant select on members to worker;
		create function org() returns int language sql stable as $$ select nullif(current_setting('app.org', true), '')::int $$`)
	for i := 0; i < tables; i += 50 {
		bed.Exec(b, fmt.Sprintf(manyTables, i))
	}
	return bed
}

// benchmarkAudits ends with a migration that takes rows away from two tables in five.
func benchmarkAudits(b *testing.B, bed *testbed.Bed, flags ...string) {
	audit := func(b *testing.B, args ...string) []byte {
		var out bytes.Buffer
		root := newRootCommand()
		root.SetArgs(slices.Concat([]string{"audit"}, flags, args))
		root.SetOut(&out)
		if status := execute(b.Context(), root); status > exitFinding {
			b.Fatal("exit status ", status)
		}
		return out.Bytes()
	}
	file := filepath.Join(b.TempDir(), "before.json")
	if err := os.WriteFile(file, audit(b, "--json"), 0o600); err != nil {
		b.Fatal(err)
	}
	run := func(name string, args ...string) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				audit(b, args...)
			}
		})
	}
	run("text")
	run("json", "--json")
	run("unchanged", "--against", file)
	bed.Exec(b, "alter function org() strict; revoke select on members from worker")
	run("lost", "--against", file)
}
