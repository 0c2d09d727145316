package discover

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

// outcome is a queue's condition, or "? " and the reason why the user has to decide.
func outcome(q *queue) string {
	if q.isUndecided() {
		return "? " + q.guess.doubt
	}
	return q.pending()
}

// expect surveys a database. An empty outcome marks a table that is no queue, and a reason may be cut short.
func expect(t *testing.T, db *pgtest.DB, outcomes map[string]string) *Survey {
	t.Helper()
	s := survey(t, db, "postgres", Options{})
	got := map[string]string{}
	for _, q := range s.queues {
		got[q.Name] = outcome(q)
		if !q.isUndecided() {
			db.Exec(t, "select from "+q.Name+" where "+q.pending())
		}
	}
	for name, want := range outcomes {
		if got := got["public."+name]; got != want && (!strings.HasPrefix(want, "? ") || !strings.HasPrefix(got, want)) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	return s
}

func TestHomeMadeTables(t *testing.T) {
	t.Parallel()
	const due, seconds, milliseconds = "run_at timestamptz not null", "extract(epoch from now())::bigint", "(extract(epoch from now()) * 1000)::bigint"
	tables := []struct{ name, columns, index, want string }{
		{"jobs", "status text default 'pending'", "", "status = 'pending'"},
		{"email_queue", "state phase, " + due, "", "state in ('queued', 'retry') and run_at <= now()"},
		{"import_jobs", "status varchar(9) check (status in ('NEW', 'RUNNING', 'DONE'))", "", "status = 'NEW'"},
		{"sync_jobs", "status checked", "", "status = 'waiting'"},
		{"rails_jobs", "status int default 0", "", "status = 0"},
		{"seen_jobs", "status text", "", "status = 'todo'"},
		{"render_jobs", "status text check (status in ('queued', 'rendering', 'ready', 'failed'))", "", "status = 'queued'"},
		{"soft_jobs", "status text default 'queued', deleted_at timestamptz, failed_at timestamptz", "", "status = 'queued' and deleted_at is null"},
		{`"Job"`, `"finishedAt" timestamp, "runAt" timestamp`, "", `"finishedAt" is null and ("runAt" is null or "runAt" <= (now() at time zone 'utc'))`},
		{"outbox", "published_at timestamptz", "", "published_at is null"},
		{"outbox_events", "processed boolean not null, locked_by text, failed_at timestamptz", "", "not processed and locked_by is null and failed_at is null"},
		{"tasks", "status text default 'queued', payload jsonb, attempts int", "", "status = 'queued'"},
		{"sms_outbox", "attempts int, sent_at timestamptz, failed_at timestamptz, dead_lettered_at timestamptz", "", "sent_at is null and dead_lettered_at is null"},
		{"leased_jobs", "locked_by text, lease_expires_at timestamptz, attempts int not null, max_attempts int not null", "",
			"attempts < max_attempts and (lease_expires_at is null or lease_expires_at <= now())"},
		{"planned_tasks", "task_data bytea, execution_time timestamptz not null, picked_by text, picked boolean not null", "", "not picked and execution_time <= now()"},
		{"backup_schedules", "enabled boolean, cron text, next_run_at timestamptz", "", "enabled and next_run_at <= now()"},

		{"second_jobs", "reserved_at int, available_at int not null", "", "reserved_at is null and available_at <= " + seconds},
		{"named_jobs", "run_at_ms bigint not null", "", "run_at_ms <= " + milliseconds},
		{"default_jobs", "run_at bigint not null, created_at bigint default extract(epoch from now()) * 1000", "", "run_at <= " + milliseconds},
		{"analysed_jobs", "run_at bigint not null", "", "run_at <= " + milliseconds},

		{"indexed_jobs", "status varchar(20), " + due, "status in ('pending', 'retry_scheduled', 'processing')", "status in ('pending', 'retry_scheduled') and run_at <= now()"},
		{"chosen_jobs", "status text check (status in ('created', 'queued', 'running')), " + due, "status = 'queued'", "status = 'queued' and run_at <= now()"},
		{"retried_jobs", "status text check (status in ('new', 'failed', 'dead', 'sent')), " + due, "status = 'new' or status = 'failed'", "status in ('new', 'failed') and run_at <= now()"},
		{"relay_outbox", "forwarded timestamptz, " + due, "forwarded is null", "forwarded is null and run_at <= now()"},
		{"locked_outbox", "sent_at timestamptz, locked_at timestamptz, " + due, "locked_at is null", "locked_at is null and sent_at is null and run_at <= now()"},
		{"purged_jobs", "status text default 'pending', " + due, "status in ('done', 'failed')", "status = 'pending' and run_at <= now()"},

		{"work_queue", "payload jsonb", "", "? no column marks a job"},
		{"bare_jobs", "status text", "", "? the catalog does not show"},
		{"odd_jobs", "status text default 'fresh', attempts int", "", "? a job starts as 'fresh'"},
		{"staged_jobs", "status text check (status in ('created', 'queued', 'running'))", "", "? the worker may not take jobs in all"},
		{"buried_jobs", "status text check (status in ('pending', 'failed', 'dead'))", "", "? a job that failed may wait"},
		{"endless_jobs", "status text, " + due, "status in ('pending', 'failed')", "? failed jobs seem to be retried"},
		{"blocked_jobs", "status text, " + due, "status in ('pending', 'blocked')", "? a partial index has 'blocked'"},
		{"webhooks", "sent boolean, retry_count int, next_attempt_at timestamptz not null, last_error text", "", "? the worker may stop at some value"},
		{"replay_jobs", "status text check (status in ('pending', 'retrying', 'dead'))", "", "? 'retrying' may be the state"},
		{"started_jobs", "status text default 'running', " + due, "status = 'running'", "? a job starts as 'running'"},
		{"again_outbox", "sent_at timestamptz, failed_at timestamptz, retry_at timestamptz, attempts int", "", "? the worker may stop at some value"},
		{"unit_jobs", "run_at bigint", "", "? nothing shows whether run_at counts"},
		{"flag_jobs", "shipped boolean, " + due, "", "? shipped may mark"},
		{"expiry_queue", "payload jsonb, expires_at timestamptz", "", "? the worker may want the rows whose expires_at"},

		{"orders", "status text default 'pending' check (status in ('pending', 'processing', 'shipped')), completed_at timestamptz", "", ""},
		{"users", "state text default 'new', locked_at timestamptz, attempts int", "", ""},
		{"payments", "status phase, processed_at timestamptz, error_message text", "", ""},
		{"posts", "status text default 'scheduled', scheduled_at timestamptz, published_at timestamptz", "", ""},
		{"project_tasks", "title text, done boolean, status text default 'todo'", "", ""},
		{"team_tasks", "status text check (status in ('todo', 'in_progress', 'done')), due_at timestamptz", "", ""},
		{"board_jobs", "title text, status text default 'draft'", "", ""},
		{"listed_jobs", "title text, published_at timestamptz", "", ""},
		{"hr_jobs", "title text, salary numeric", "", ""},
		{"review_queue", "status text default 'pending', reviewed_by int", "", ""},
		{"login_codes", "attempts int, locked_until timestamptz, payload jsonb, consumed_at timestamptz, expires_at timestamptz", "", ""},
		{"job_logs", "status text default 'pending', payload jsonb, attempts int, last_error text", "", ""},
		{"failed_jobs", "payload text, failed_at timestamptz", "", ""},
		{"empty", "", "", ""},
	}
	db := pgtest.New(t)
	sql := `create type phase as enum ('queued', 'running', 'retry', 'done', 'it''s new');
		create domain checked as text check (value in ('waiting', 'done'));`
	outcomes := map[string]string{}
	for _, table := range tables {
		sql += fmt.Sprintf("create table %s (%s);", table.name, table.columns)
		if table.index != "" {
			sql += fmt.Sprintf("create index on %s (run_at) where %s;", table.name, table.index)
		}
		outcomes[table.name] = table.want
	}
	db.Exec(t, sql+`insert into seen_jobs values ('todo'), ('todo'), ('done'), ('done');
		insert into analysed_jobs values (1700000000000), (1700000000001); analyze seen_jobs, analysed_jobs`)
	contains(t, expect(t, db, outcomes).File(), "# GUESS, from a partial index on status, and the name of run_at.")

	if s := survey(t, db, "postgres", Options{Tables: []string{"orders"}}); len(s.queues) != 1 || s.queues[0].pending() != "status = 'pending'" {
		t.Errorf("with the table named:\n%s", s.Config())
	}
}

// parse loads a file that init wrote.
func parse(text string) (*config.Config, error) {
	return config.Parse("blindspot.yaml", []byte(regexp.MustCompile(`\$\{\w+\}`).ReplaceAllString(text, "postgres://")))
}

func TestTheFileDoesNotLoadUntilTheUserDecides(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, "create table jobs (status text default 'pending'); create table outbox (payload jsonb)")
	s := survey(t, db, "postgres", Options{})
	contains(t, s.File(), "# DECIDE: init cannot tell which rows are ready, because no column marks")
	_, err := parse(s.File())
	contains(t, fmt.Sprint(err), "pending", "is missing")

	cfg, err := parse(strings.Replace(s.File(), "# pending: 'true'\n    pending:", "pending: 'true'", 1))
	if err != nil || cfg.Queues[1].Pending != "true" {
		t.Errorf("with the suggestion taken: %+v, %v", cfg, err)
	}
	cfg, err = parse(survey(t, db, "postgres", Options{Tables: []string{"outbox"}, Pending: "payload is not null"}).File())
	if err != nil || cfg.Queues[0].Pending != "payload is not null" {
		t.Errorf("with --pending: %+v, %v", cfg, err)
	}
	_, err = Run(t.Context(), Options{URL: config.Secret(db.URL("postgres")), Pending: "true"})
	contains(t, fmt.Sprint(err), "name that with --table")
}

func TestATenantsQueryIsProposed(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(t, `create table "Tenants" ("Key" int primary key); create table organizations (id uuid); create table users (id int primary key);
		create function current_org() returns uuid language sql stable as $$ select nullif(current_setting('app.org', true), '')::uuid $$`)
	for name, c := range map[string]struct{ column, policy, want string }{
		"keyed":    {`tenant_id int references "Tenants"`, "tenant_id = current_setting('app.tenant')::int", `app.tenant: select "Key" from public."Tenants"`},
		"helper":   {"org_id uuid", "status = 'public' or (select current_org()) = org_id", "app.org: select id from public.organizations"},
		"personal": {"user_id int references users", "user_id = current_setting('app.user')::int", ""},
		"listless": {"shop_id int", "shop_id = current_setting('app.shop')::int", ""},
		"token":    {"org_id uuid", "org_id = current_setting('request.jwt.claim.org')::uuid", ""},
	} {
		db.Exec(t, fmt.Sprintf("create table %s (status text default 'pending', %s); create policy p on %[1]s using (%[3]s)", name, c.column, c.policy))
		text := survey(t, db, "postgres", Options{Tables: []string{name}}).File()
		if cfg, err := parse(text); err != nil || cfg.Queues[0].Worker.Tenants != nil {
			t.Errorf("%s: the query is in force before the user chose it: %v\n%s", name, err, text)
		}
		cfg, err := parse(regexp.MustCompile(`(?m)^      # (settings:|  )`).ReplaceAllString(text, "      $1"))
		if err != nil {
			t.Fatal(err)
		}
		got := ""
		if tenants := cfg.Queues[0].Worker.Tenants; tenants != nil {
			got = tenants.Setting + ": " + tenants.Query
			db.Exec(t, tenants.Query)
		}
		if got != c.want {
			t.Errorf("%s: got %q in:\n%s", name, got, text)
		}
	}
}
