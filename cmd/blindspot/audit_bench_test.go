package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

// Four tables in five have two policies, and one in 25 has a row.
const manyTables = `do $$ begin for i in %d..%[1]d + 99 loop
	execute format('create table t%%s (id int, org int, status varchar(10), a int, b int, c timestamptz, d date, e uuid);
		grant select, insert, update, delete on t%%1$s to worker, web', i);
	if i %% 5 <> 0 then
		execute format('alter table t%%s enable row level security;
			create policy web on t%%1$s to web using (org = org()); create policy w on t%%1$s to worker using (%%s)', i,
			(array['true', 'org = org()', 'org in (select org from members where login = current_user)', 'status in (''a'', ''b'') and a > ' || i])[i %% 5]);
	end if;
	if i %% 50 in (0, 4) then execute format('insert into t%%s (id) values (1)', i); end if;
end loop; end $$`

func BenchmarkAuditOf5000Tables(b *testing.B) {
	bed := testbed.New(b, testbed.Jobs+`create role web;
		create table members (org int, login name);
		grant select on members to worker;
		create function org() returns int language sql stable as $$ select nullif(current_setting('app.org', true), '')::int $$`)
	for i := 0; i < 5000; i += 100 {
		bed.Exec(b, fmt.Sprintf(manyTables, i))
	}
	audit := func(b *testing.B, args ...string) []byte {
		var out bytes.Buffer
		root := newRootCommand()
		root.SetArgs(append([]string{"audit", "--database", bed.URL("postgres"), "--worker-role", "worker"}, args...))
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
	run("2000 lost", "--against", file)
}
