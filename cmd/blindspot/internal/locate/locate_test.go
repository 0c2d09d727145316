package locate

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/finding"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
)

type files map[string]string

func write(t testing.TB, tree files) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range tree {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func find(t testing.TB, dir string, objects ...finding.Object) string {
	t.Helper()
	m, err := Read(dir)
	if err != nil {
		t.Fatal(err)
	}
	if at, found := m.Find(finding.Finding{Objects: objects}); found {
		return strings.TrimPrefix(at.String(), m.Dir+"/")
	}
	return ""
}

var policy = finding.Object{Kind: event.KindPolicy, Schema: "public", Name: "own", Table: "jobs"}

const (
	create = "CREATE POLICY own ON jobs USING (true)"
	drop   = "DROP POLICY own ON jobs"
)

func TestEachToolsFiles(t *testing.T) {
	alembic := func(id, parent string) string {
		return fmt.Sprintf("revision: str = '%s'\ndown_revision: Union[str, None] = %s\ndef upgrade() -> None:\n  op.execute(%q)\ndef downgrade():\n  op.execute(%q)", id, parent, create, drop)
	}
	for want, tree := range map[string]files{
		"migrate/20260102_rls.rb:4": {
			"migrate/20260102_rls.rb": "class Rls < ActiveRecord::Migration[8.0]\n def up\n  execute <<~SQL\n   " + create + "\n  SQL\n end\n def down\n  execute '" + drop + "'\n end\nend",
			"structure.sql":           create, "seeds.rb": create,
		},
		"2_gem.rb:2": {"2_gem.rb": "def change\n create_policy :own, on: :jobs\n create_policy :own, on: :users\nend"},
		"shop/migrations/0002_rls.py:3": {
			"shop/migrations/0002_rls.py": "operations = [\n migrations.RunSQL(\n  sql=\"" + create + "\",\n  reverse_sql=\"" + drop + "\",\n )]",
		},
		"1b_last.py:4":    {"ff_first.py": alembic("ff", "None"), "9c_second.py": alembic("9c", "'ff'"), "1b_last.py": alembic("1b", "('9c', 'ff')")},
		"2_ecto.exs:2":    {"2_ecto.exs": "def up do\n execute \"" + create + "\"\nend\ndef down do\n execute \"" + drop + "\"\nend"},
		"002_goose.sql:2": {"002_goose.sql": "-- +goose Up\n" + create + ";\n-- +goose Down\n" + drop + ";"},
		"002_goose.go:2":  {"002_goose.go": "func upRLS(tx *sql.Tx) {\n tx.Exec(`" + create + "`)\n}\nfunc downRLS(tx *sql.Tx) {\n tx.Exec(`" + drop + "`)\n}"},
		"10_b.up.sql:1":   {"9_a.up.sql": create, "10_b.up.sql": drop, "10_b.down.sql": create, "11_c.down.sql": create},
		"V1_10__b.sql:1":  {"V1__a.sql": create, "V1.9__a.sql": create, "V1_10__b.sql": create, "U2__b.sql": drop},
		"R__rules.sql:1":  {"V9__a.sql": create, "R__rules.sql": create},
		"log.xml:2":       {"log.xml": "<changeSet id='1'>\n<sql>" + create + "</sql>\n<rollback>\n" + drop + "\n</rollback></changeSet>"},
		"log.sql:2":       {"log.sql": "--changeset a:1\n" + create + ";\n--rollback " + drop},
		"20260202_b/migration.sql:2": {
			"20260101_a/migration.sql": create,
			"20260202_b/migration.sql": "DROP POLICY IF EXISTS \"own\" ON \"public\".\"jobs\";\r\nCREATE POLICY \"own\"\r\n ON \"public\".\"jobs\";",
		},
		"2_knex.js:4": {"2_knex.js": "exports.down = (k) =>\n k.raw('" + drop + "');\nexports.up = (k) =>\n k.raw(\"create policy \\\"own\\\" on jobs\");"},
		"2_pgm.ts:2": {"2_pgm.ts": "export async function up(pgm) {\n pgm.createPolicy({schema: 'public', name: 'jobs'}, 'own', {});\n}\n" +
			"export const down = (pgm) => {\n pgm.dropPolicy('jobs', 'own');\n}", "node_modules/x/3.js": create},
		"2_pgm.sql:2": {"2_pgm.sql": "-- Up Migration\n" + create + ";\n-- Down Migration\n" + drop},
		"1.sql:1": {"1.sql": create, "2.sql": "-- " + drop + "\n/* so\n" + drop + " */\nselect 1; -- " + drop + "\ncreate policy own on other.jobs; create policy own on jobs_old;" +
			`create policy "own jobs" on jobs; create policy own on users using (exists (select from jobs)); comment on policy own on jobs is ''`},
	} {
		if got := find(t, write(t, tree), policy); got != want {
			t.Errorf("found %q, want %q", got, want)
		}
	}
}

func TestEachKindOfObject(t *testing.T) {
	of := func(kind event.Kind, name string) finding.Object {
		return finding.Object{Kind: kind, Schema: "app", Name: name, Role: "worker"}
	}
	for _, c := range []struct {
		object    finding.Object
		touch, no string
	}{
		{finding.Object{Kind: event.KindPolicy, Name: "Users can view, or update, Café's", Table: "Jobs"},
			`create policy "Users can view, or update, Café's" on "Jobs"`, `create policy "Users can view" on "Jobs"`},
		{of(event.KindRowSecurity, "jobs"), "alter table if exists only app.jobs alter column a drop default,\n force row level security", "alter table jobs add b int"},
		{of(event.KindRowSecurity, "jobs"), "pgm.alterTable('jobs', {levelSecurity: 'ENABLE'})", "alter table users enable row level security"},
		{of(event.KindRowSecurity, "jobs"), "drop table if exists app.jobs", "alter table jobs rename column a to b"},
		{policy, "alter table jobs drop column org cascade", "alter table jobs drop column a, add foreign key (b) references c on delete cascade"},
		{finding.Object{Kind: finding.KindColumn, Table: "jobs", Name: "org"}, "alter table jobs rename column org to team", "alter table jobs drop column a"},
		{finding.Object{Kind: finding.KindLabel, Table: "state", Name: "new"}, "alter type state rename value 'new' to 'a'", "alter type state add value 'b' after 'new'"},
		{finding.Object{Kind: event.KindGrant, Name: "jobs", Role: "worker", Groups: []string{"worker", "staff"}}, "revoke all on jobs from staff", "revoke all on jobs from web"},
		{of(event.KindFunction, "tenant"), "create or replace function app.tenant() returns int", "create function f() return tenant()"},
		{of(event.KindFunction, "tenant"), "pgm.createFunction('tenant', [], {})", "create table tenant ()"},
		{of(event.KindView, "ready"), "update_view :ready, version: 2", "create view other as select from ready"},
		{of(event.KindOwner, "jobs"), "alter table jobs owner to admin", "alter table users owner to jobs"},
		{of(event.KindOwner, "jobs"), "reassign owned by a to b", "create index jobs on users (a)"},
		{of(event.KindGrant, "jobs"), "revoke update on users, app.jobs from staff", "grant select on jobs to reports; revoke all on other.jobs from worker"},
		{of(event.KindGrant, "jobs"), "revoke all on all tables in schema app from worker", "revoke all on all tables in schema other from worker"},
		{of(event.KindGrant, "jobs"), "pgm.revokeOnTables({tables: 'jobs', roles: 'worker'})", "create policy p on jobs to worker"},
		{of(event.KindGrant, "jobs"), "revoke usage on schema app from staff", "revoke create on schema app from public"},
		{of(event.KindGrant, "jobs"), "drop table if exists jobs", "drop index jobs"},
		{of(event.KindMembership, "staff"), "revoke staff from worker", "grant select on staff to worker; revoke staff from reports"},
		{of(event.KindRoleAttribute, "worker"), "alter user worker nobypassrls", "alter role worker set a = 1; alter role other nologin"},
		{of(event.KindRoleSetting, "app.tenant"), "alter role worker in database d reset app.tenant", "alter role other set app.tenant = 1; alter role worker set a = 1"},
		{of(event.KindRoleSetting, "app.tenant"), "alter role worker reset all", "alter role other reset all"},
	} {
		if got := find(t, write(t, files{"1.sql": "\n" + c.touch, "2.sql": c.no}), c.object); got != "1.sql:2" {
			t.Errorf("found %q for %s", got, c.touch)
		}
	}
}

func TestTheLastMigrationThenTheLikeliestObject(t *testing.T) {
	function := finding.Object{Kind: event.KindFunction, Name: "f"}
	if got := find(t, write(t, files{"1.sql": create, "2.sql": "drop function f cascade"}), policy, function); got != "2.sql:1" {
		t.Errorf("found %q", got)
	}
	if got := find(t, write(t, files{"1.sql": create + ";\ncreate function f()"}), policy, function); got != "1.sql:1" {
		t.Errorf("found %q", got)
	}
}

func TestPathsAreFromTheRootOfTheCheckout(t *testing.T) {
	t.Chdir(filepath.Join(write(t, files{".git": "", "services/shop/db/1.sql": create}), "services/shop"))
	m, err := Read("./db/")
	if at, _ := m.Find(finding.Finding{Objects: []finding.Object{policy}}); err != nil || at.Path != "services/shop/db/1.sql" {
		t.Errorf("found %v, %v", at, err)
	}
}

func TestADirectoryThatCannotBeUsed(t *testing.T) {
	large := write(t, files{"1.sql": ""})
	if err := os.Truncate(filepath.Join(large, "1.sql"), maxBytes+1); err != nil {
		t.Fatal(err)
	}
	for want, dir := range map[string]string{
		"no such file": filepath.Join(large, "absent"), "not a directory": filepath.Join(large, "1.sql"),
		"no SQL or source": write(t, files{"notes.txt": ""}), "64 MiB": large,
	} {
		if _, err := Read(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAnyPolicyIsFoundAfterAnyText(t *testing.T) {
	path := filepath.Join(t.TempDir(), "2.sql")
	rapid.Check(t, func(r *rapid.T) {
		name, table := rapid.StringMatching(`p[a-cé _"'.-]{0,12}`).Draw(r, "policy"), rapid.StringMatching(`t[a-cÜ _]{0,8}`).Draw(r, "table")
		noise := rapid.SliceOf(rapid.SampledFrom(strings.Fields(`create drop policy on grant table . ; " if p t createPolicy( \xff`))).Draw(r, "noise")
		text := fmt.Sprintf("%s;\ncreate policy \"%s\" on \"%s\";", strings.Join(noise, " "), strings.ReplaceAll(name, `"`, `""`), table)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			r.Fatal(err)
		}
		if got := find(t, filepath.Dir(path), finding.Object{Kind: event.KindPolicy, Name: name, Table: table}); got != "2.sql:2" && !strings.Contains(name, " -- ") {
			r.Fatalf("found %q in %s", got, text)
		}
	})
}

// Each of 5,000 migrations makes a table with a policy, and each policy is a finding.
func BenchmarkLocate(b *testing.B) {
	tree := files{}
	for i := range 5000 {
		tree[fmt.Sprintf("%d_t.sql", i)] = fmt.Sprintf("create table t%d (\n%s);\ncreate policy own on t%[1]d using (a = 1);\n", i, strings.Repeat("  a_column bigint not null default 0,\n", 50))
	}
	dir := write(b, tree)
	for b.Loop() {
		m, err := Read(dir)
		for i := range 5000 {
			if _, found := m.Find(finding.Finding{Objects: []finding.Object{{Kind: event.KindPolicy, Name: "own", Table: fmt.Sprint("t", i)}}}); !found {
				b.Fatal(i, err)
			}
		}
	}
}
