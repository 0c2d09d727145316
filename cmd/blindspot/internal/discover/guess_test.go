package discover

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
)

func TestHomeMadeTables(t *testing.T) {
	t.Parallel()
	// An empty condition marks a table that is no queue.
	tables := []struct{ name, columns, pending string }{
		{"jobs", "status text default 'pending'", "status = 'pending'"},
		{"email_queue", "state phase, run_at timestamptz not null", "state in ('queued', 'retry') and run_at <= now()"},
		{"import_jobs", "status varchar(9) check (status in ('NEW', 'RUNNING', 'DONE'))", "status = 'NEW'"},
		{"sync_jobs", "status checked", "status = 'waiting'"},
		{"rails_jobs", "status int default 0", "status = 0"},
		{"odd_jobs", "status text default 'fresh', attempts int", "status = 'fresh'"},
		{"seen_jobs", "status text", "status = 'todo'"},
		{"bare_jobs", "status text", "status = 'pending'"},
		{`"Job"`, `"finishedAt" timestamp, "runAt" timestamp`, `"finishedAt" is null and ("runAt" is null or "runAt" <= (now() at time zone 'utc'))`},
		{"outbox", "published_at timestamptz", "published_at is null"},
		{"outbox_events", "processed boolean not null, locked_by text, failed_at timestamptz", "not processed and locked_by is null and failed_at is null"},
		{"work_queue", "payload jsonb", "true"},
		{"tasks", "status text default 'queued', payload jsonb, attempts int", "status = 'queued'"},
		{"webhooks", "sent boolean, retry_count int, next_attempt_at timestamptz not null, last_error text", "sent is not true and next_attempt_at <= now()"},

		{"orders", "status text default 'pending' check (status in ('pending', 'processing', 'shipped')), completed_at timestamptz", ""},
		{"users", "state text default 'new', locked_at timestamptz, attempts int", ""},
		{"payments", "status phase, processed_at timestamptz, error_message text", ""},
		{"posts", "status text default 'scheduled', scheduled_at timestamptz, published_at timestamptz", ""},
		{"project_tasks", "title text, done boolean, status text default 'todo'", ""},
		{"board_jobs", "title text, status text default 'draft'", ""},
		{"listed_jobs", "title text, published_at timestamptz", ""},
		{"hr_jobs", "title text, salary numeric", ""},
		{"job_logs", "status text default 'pending', payload jsonb, attempts int, last_error text", ""},
		{"failed_jobs", "payload text, failed_at timestamptz", ""},
		{"empty", "", ""},
	}
	db := pgtest.New(t)
	sql := `create type phase as enum ('queued', 'running', 'retry', 'done', 'it''s new');
		create domain checked as text check (value in ('waiting', 'done'));`
	for _, table := range tables {
		sql += fmt.Sprintf("create table %s (%s);", table.name, table.columns)
	}
	db.Exec(t, sql+"insert into seen_jobs values ('todo'), ('todo'), ('done'), ('done'); analyze seen_jobs")

	got := map[string]string{}
	for _, q := range survey(t, db, "postgres", Options{}).queues {
		got[q.Name] = q.pending()
		db.Exec(t, "select from "+q.Name+" where "+q.pending())
	}
	for _, table := range tables {
		if pending := got["public."+table.name]; pending != table.pending {
			t.Errorf("%s: got %q, want %q", table.name, pending, table.pending)
		}
	}
	if s := survey(t, db, "postgres", Options{Tables: []string{"orders"}}); len(s.queues) != 1 || s.queues[0].pending() != "status = 'pending'" {
		t.Errorf("with the table named:\n%s", s.Config())
	}
}

func TestWorkerGuesses(t *testing.T) {
	t.Parallel()
	db := pgtest.NewCluster(t, pgserver.Options{})
	db.Exec(t, `create role anon; create role authenticated; create role everyone role authenticated; create role editor;
		create role service_role bypassrls; create role authenticator login noinherit in role anon, authenticated, editor, service_role;
		create role migrator login; create role web login; create role mailer login; create role mail_worker login; create role reports login;
		create role writers; create role app login in role writers; create role root login superuser`)
	cases := []struct{ table, sql, want string }{
		{"named", "grant all on % to web, mail_worker", "role: mail_worker"},
		{"granted", "grant select, insert on % to web; grant select on % to reports; grant select, update on % to mailer", "role: mailer"},
		{"policy", "grant all on % to app, web; create policy p on % to web using (true)", "role: web"},
		{"member", "grant all on % to writers", "role: app"},
		{"owned", "", "role: migrator"},
		{"seen", "grant all on % to mailer, mail_worker", "role: mailer"},
		{"supabase", "grant all on % to anon, authenticated, service_role", "role: service_role"},
		{"shared", "alter table % owner to postgres; grant all on % to anon, authenticated, everyone, editor", "no role stands out"},
		{"super", "alter table % owner to root", "should not be able to become an administrator"},
		{"login", "grant all on % to mailer; create policy p on % using (session_user = 'mailer')", "a policy reads session_user"},
		{"setting", "grant all on % to mailer; create policy p on % using (status = current_setting('app.tenant'))", "#   app.tenant: VALUE"},
		{"deleting", "grant select, delete on % to mailer", "claim: delete"},
	}
	for _, c := range cases {
		sql := "create table % (status text default 'pending'); alter table % owner to migrator;" + c.sql
		db.Exec(t, strings.ReplaceAll(sql, "%", c.table+"_jobs"))
	}
	for role, table := range map[string]string{"mailer": "seen_jobs", "root": "super_jobs"} {
		if _, err := db.Connect(t, role).Exec(t.Context(), "select from "+table+" for update skip locked"); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range cases {
		t.Run(c.table, func(t *testing.T) {
			contains(t, survey(t, db, "postgres", Options{Tables: []string{c.table + "_jobs"}}).Config(), c.want)
		})
	}
	contains(t, survey(t, db, "postgres", Options{WorkerRole: "reports"}).Config(), "role: reports")
}

func TestAnyNameSurvivesTheFileAndTheSQL(t *testing.T) {
	t.Parallel()
	conn := pgtest.New(t).Connect(t, "postgres")
	characters := rapid.SampledFrom([]rune("ab1 \t\n\r\"'\\${}#:-,[]&*|>%@é\x1b\u0085\u00a0\u2028\u202e\ufeff😀"))
	rapid.Check(t, func(r *rapid.T) {
		name := rapid.StringOfN(characters, 1, 12, -1).Draw(r, "name")
		text := fmt.Sprintf("database: postgres://\nqueues:\n- pending: x\n  # %s\n  table: %s\n  worker:\n    role: %s\n",
			printable(pg.Ident(name)), scalar(pg.Ident(name)), scalar((&role{Raw: name}).configName()))
		cfg, err := config.Parse("blindspot.yaml", []byte(text))
		if err != nil || cfg.Queues[0].Table != pg.Ident(name) || cfg.Queues[0].Worker.Role != name {
			r.Fatalf("%v, %+v from:\n%s", err, cfg, text)
		}
		described, err := conn.PgConn().Prepare(t.Context(), "", "select 1 as "+printable(pg.Ident(name)), nil)
		if err != nil || described.Fields[0].Name != name {
			r.Fatalf("%v, %+v", err, described)
		}
	})
}
