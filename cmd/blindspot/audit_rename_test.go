package main

import (
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func TestAgainstTellsRenamesFromReplacements(t *testing.T) {
	t.Parallel()
	const app = `
		create role worker login;
		create role watcher login in role worker;
		create role keeper;
		create type state as enum ('new', 'done');
		create type rank as enum ('admin', 'guest');
		create table members (org int, rank rank, active boolean);
		create table orders (org int, state state, kind text, note text, ready boolean);
		create table notes (state state);
		create materialized view digest as select org from orders;
		create function is_admin() returns boolean language plpgsql as $$ begin return exists (select from members where rank = 'admin'); end $$;
		alter table orders enable row level security;
		alter table notes enable row level security;
		create policy own on orders using (ready and state = 'new' and kind = 'new' and org in (select m.org from members m where m.active));
		create policy own on notes using (is_admin() and state::text <> 'done');
		grant select on members, orders, notes, digest to worker;`
	const (
		policy  = "create policy own on orders using (ready and state = 'new' and kind = 'new' and org in (select m.org from members m where m.active));"
		isAdmin = "create or replace function is_admin() returns boolean language plpgsql as $$ begin return exists (select from members where rank = 'admin'); end $$;"
		people  = "create table people (like members); grant select on people to worker; drop table members cascade;"
	)
	toPeople := strings.NewReplacer("members", "people")
	bed := testbed.New(t, app)
	bed.Exec(t, "alter materialized view digest owner to keeper")
	// Its rows are stored, so the worker reads them though the owner cannot read the table.
	if got := blindspot(t, append([]string{"audit"}, wholeRole(bed)...)...); !strings.Contains(strings.Join(strings.Fields(got.stdout), " "), "public.digest all") {
		t.Errorf("a materialized view: %+v", got)
	}
	bed.Exec(t, wipe+";"+app)
	before := saveAudit(t, wholeRole(bed)...)
	for _, c := range []struct{ sql, says string }{
		{"alter table members rename to people;" + toPeople.Replace(isAdmin), ""},
		{"alter table orders rename to sales; alter table sales rename ready to open", ""},
		{"alter table orders drop note; alter table orders add note text", ""},
		{"alter type state rename value 'new' to 'fresh'", ""},
		{"alter type state add value 'held' before 'done'", ""},
		{"alter type rank rename value 'admin' to 'owner';" + strings.Replace(isAdmin, "'admin'", "'owner'", 1), ""},
		{"drop materialized view digest; create materialized view digest as select org, kind from orders; grant select on digest to worker", ""},

		{people + toPeople.Replace(policy+isAdmin), "no longer reaches public.members"},
		{people + toPeople.Replace(policy+isAdmin) + "alter table people owner to keeper", "no longer reaches public.members"},
		{"alter table orders drop ready cascade; alter table orders add ready boolean;" + policy, "column ready of public.orders was dropped and added again"},
		{"alter table members drop active cascade; alter table members add active boolean;" + policy, "rows of public.orders for SELECT: column active"},
		{"alter table members rename rank to grade", "SELECT: column rank of public.members is now grade, but public.is_admin() still has the old name."},
		{"alter type rank rename value 'admin' to 'owner'", "label 'admin' of rank is now 'owner'"},
		{"alter type state rename value 'done' to 'closed'", "rows of public.notes"},
		{"drop materialized view digest; create materialized view digest as select org from orders where ready; grant select on digest to worker", "rows of public.digest"},
	} {
		bed.Exec(t, wipe+";"+app+c.sql)
		if got := auditAgainst(t, before, wholeRole(bed)); got.status != min(len(c.says), exitFinding) || !strings.Contains(got.stdout, c.says) {
			t.Errorf("%s\nwant %q, got %+v", c.sql, c.says, got)
		}
	}
}
