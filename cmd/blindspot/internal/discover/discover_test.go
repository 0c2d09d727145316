package discover

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/installer"
	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func survey(t *testing.T, db *pgtest.DB, as string, options Options) *Survey {
	t.Helper()
	options.URL, options.planTimeout = config.Secret(db.URL(as)), time.Minute
	s, err := Run(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func run(t *testing.T, db *pgtest.DB, as, sql string) {
	t.Helper()
	login, err := pg.ParseLogin(config.Secret(db.URL(as)))
	if err != nil {
		t.Fatal(err)
	}
	// A GRANT without the right to it only warns.
	conn, err := login.Connect(t.Context(), pg.Handlers{Warning: func(text string) { t.Errorf("as %s: %s", as, text) }})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Hangup()
	if _, err := conn.Exec(t.Context(), sql).ReadAll(); err != nil {
		t.Fatalf("as %s: %v\nin:\n%s", as, err, sql)
	}
}

var export = regexp.MustCompile(`(?m)^export (\w+)='(.*)'$`)

// follow does what the steps say, up to loading the file that was written.
func follow(t *testing.T, db *pgtest.DB, as string, s *Survey) *config.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "blindspot.yaml")
	if err := s.Write(path); err != nil {
		t.Fatal(err)
	}
	steps := s.Steps(path, false)
	for _, script := range s.Scripts() {
		contains(t, steps, script.SQL)
		run(t, db, cmp.Or(strings.Replace(script.RunAs, administrator, "postgres", 1), as), script.SQL)
	}
	for _, variable := range export.FindAllStringSubmatch(steps, -1) {
		t.Setenv(variable[1], variable[2])
	}
	t.Setenv("PGCONNECT_TIMEOUT", "60") // the printed URLs set none
	cfg, err := config.Load(path)
	if err != nil {
		t.Fatalf("%v\n%s", err, s.Config())
	}
	cfg.Settle, cfg.ProbeTimeout = 0, time.Minute
	return cfg
}

func install(t *testing.T, cfg *config.Config, admin string) {
	t.Helper()
	scripts, err := installer.Install(t.Context(), cfg)
	if err == nil {
		_, err = scripts[0].Apply(t.Context(), config.Secret(admin), func() {})
	}
	if err != nil {
		t.Fatal(err)
	}
}

func check(t *testing.T, cfg *config.Config, want event.Status) []detector.Checked {
	t.Helper()
	checked, err := detector.Check(t.Context(), cfg, detector.CheckOptions{})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range checked {
		if c.State.State != want || c.ConfigError != nil {
			t.Errorf("%s is %s, want %s: %+v %v", c.State.Queue, c.State.State, want, c.State.Cause, c.ConfigError)
		}
	}
	return checked
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

const application = `
create schema app;
create table app.members (name text);
create table app.jobs (id serial primary key, owner text, status text default 'pending', run_at timestamptz not null default now());
insert into app.jobs (owner) values ('somebody');
grant usage on schema app to worker;
grant select, update on app.jobs to worker;
grant select on app.members to worker;`

func TestThePrintedStepsLeadToAVerdict(t *testing.T) {
	for name, c := range map[string]struct {
		roles, owner, as string
		scripts          int
	}{
		"superuser":            {"create role worker login", "postgres", "postgres", 1},
		"admin who owns all":   {"create role admin login createrole; set role admin; create role worker login", "admin", "admin", 1},
		"admin with BYPASSRLS": {"create role admin login createrole bypassrls; set role admin; create role worker login", "admin", "admin", 1},
		"worker made by another": {
			"create role admin login createrole; create role worker login", "admin", "admin", 1},
		"admin who must set role": {
			"create role admin login createrole noinherit; create role owner login role admin; create role worker login", "owner", "admin", 1},
		"admin who owns nothing": {"create role admin login createrole; create role owner login; create role worker login", "owner", "admin", 2},
		"the worker itself":      {"create role owner login; create role worker login", "owner", "worker", 2},
	} {
		t.Run(name, func(t *testing.T) {
			db := pgtest.NewCluster(t, pgserver.Options{})
			db.Exec(t, c.roles)
			db.Exec(t, "alter database postgres owner to "+c.owner+"; revoke connect on database postgres from public; grant connect on database postgres to worker, "+c.as)
			run(t, db, c.owner, application)

			s := survey(t, db, c.as, Options{})
			if got := len(s.Scripts()); got != c.scripts {
				t.Errorf("got %d scripts:\n%s", got, s.SQL())
			}
			cfg := follow(t, db, c.as, s)
			check(t, cfg, event.Working)
			for _, index := range s.Indexes() {
				run(t, db, c.owner, index)
			}
			if missing := check(t, cfg, event.Working)[0].MissingIndex; missing != "" && c.scripts == 1 && c.as == c.owner {
				t.Errorf("init did not advise %s", missing)
			}
			if c.as == "admin" && c.owner != c.as {
				db.Exec(t, "grant worker to owner") // as install would ask
			}
			install(t, cfg, db.URL(c.owner))

			run(t, db, c.owner, `alter table app.jobs enable row level security;
				create policy own on app.jobs using (owner in (select name from app.members))`)
			check(t, cfg, event.Blind)
			if _, err := db.Connect(t, Watcher).Exec(t.Context(), "update app.jobs set owner = null"); pg.Code(err) != pg.InsufficientPrivilege {
				t.Errorf("the watcher's UPDATE gave %v", err)
			}

			// A second run, as for a queue that was added, finds the watcher in place.
			check(t, follow(t, db, c.as, survey(t, db, c.as, Options{})), event.Blind)
		})
	}
}

func TestNamesStayText(t *testing.T) {
	db := pgtest.NewCluster(t, pgserver.Options{})
	const odd = "a\"b'\n- c: ${HOME} #\x1b[2J\\\u202e;--"
	schema, role := pg.Ident(odd), pg.Ident(" worker "+odd)
	table := schema + "." + pg.Ident(odd+"_jobs")
	db.Exec(t, fmt.Sprintf(`create schema %s; create role %s login;
		create table %s (%[1]s serial primary key, "Status" text default 'QUEUED'); insert into %[3]s default values;
		grant usage on schema %[1]s to %[2]s; grant all on %[3]s to %[2]s`, schema, role, table))

	s := survey(t, db, "postgres", Options{})
	if all := s.Findings("x") + s.Steps("x", true) + s.Config(); strings.ContainsAny(all, "\x1b\u202e") || strings.Contains(all, "\n- c") {
		t.Errorf("a name got out of its quotes:\n%q", all)
	}
	cfg := follow(t, db, "postgres", s)
	if q := cfg.Queues[0]; q.Table != table || pg.Ident(q.Worker.Role) != role {
		t.Errorf("got table %q and role %q", q.Table, q.Worker.Role)
	}
	db.Exec(t, s.Indexes()[0])
	if missing := check(t, cfg, event.Working)[0].MissingIndex; missing != "" {
		t.Errorf("still lacks %s", missing)
	}
}

func TestErrorsSayWhatToDoAndHoldNoPassword(t *testing.T) {
	db := pgtest.New(t)
	db.Exec(t, "create table tasks (id int, done boolean)")
	t.Setenv("PGHOST", db.Server.Dir) // whatever a URL comes to, it leads to this server
	url := func(role string) config.Secret { return config.Secret(db.URL(role) + "&password=hunter2") }
	for want, options := range map[string]Options{
		"The nearest: public.tasks.":       {URL: url("postgres")},
		"This server also has":             {URL: url("postgres")},
		"has no table job":                 {URL: url("postgres"), Tables: []string{"job"}},
		"there is no role ghost":           {URL: url("postgres"), Tables: []string{"tasks"}, WorkerRole: "ghost"},
		`role "ghost" does not exist`:      {URL: url("ghost")},
		"the URL: has an @, /, ? or % out": {URL: config.Secret(strings.Replace(db.URL("app"), "app@", "app:hunter2%zz@", 1))},
		"the URL: is not a PostgreSQL":     {URL: "hunter2"},
	} {
		_, err := Run(t.Context(), options)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want %q, got %v", want, err)
		}
	}

	s, err := Run(t.Context(), Options{URL: url("postgres"), Tables: []string{"tasks"}})
	if err != nil {
		t.Fatal(err)
	}
	if all := s.Config() + s.Steps("x", false); strings.Contains(all, "hunter2") {
		t.Errorf("the password is in:\n%s", all)
	}
	path := filepath.Join(t.TempDir(), "mine.yaml")
	if err := os.WriteFile(path, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	contains(t, fmt.Sprint(s.Write(path)), "never overwrites")
	if text, _ := os.ReadFile(path); string(text) != "mine" {
		t.Errorf("the file now holds %q", text)
	}
}

func TestTheEnvironmentFillsInTheURL(t *testing.T) {
	db := pgtest.New(t)
	db.Exec(t, "create table outbox (id int, sent_at timestamptz)")
	t.Setenv("PGHOST", db.Server.Dir)
	t.Setenv("PGPORT", fmt.Sprint(db.Server.Port))
	t.Setenv("PGUSER", "postgres")
	t.Setenv("PGDATABASE", db.Name)
	for _, url := range []config.Secret{"", config.Secret("postgres:///" + db.Name), "user=postgres"} {
		s, err := Run(t.Context(), Options{URL: url})
		if err != nil {
			t.Fatal(err)
		}
		contains(t, s.Steps("x", false), fmt.Sprintf("postgres://%s:PASSWORD@/%s?host=%s&port=%d", Watcher, db.Name, db.Server.Dir, db.Server.Port))
	}
}

func TestCommentsSayWhatIsLeftToTheUser(t *testing.T) {
	db := pgtest.NewCluster(t, pgserver.Options{})
	db.Exec(t, "create role worker login;"+application)
	s := survey(t, db, "postgres", Options{})
	contains(t, s.SQL(), "-- The new role has no password", `\password `+Watcher)
	run(t, db, "postgres", s.SQL())
	if sql := survey(t, db, "postgres", Options{}).SQL(); strings.Contains(sql, "password") {
		t.Errorf("the watcher exists, yet:\n%s", sql)
	}

	t.Setenv("DATABASE_URL", db.URL(Watcher))
	cfg, err := config.Parse("blindspot.yaml", []byte(strings.Replace(s.Config(), "# data_dir", "data_dir", 1)))
	if err != nil || filepath.Base(cfg.DataDir) != "blindspot-postgres" {
		t.Errorf("with data_dir uncommented: %+v, %v", cfg, err)
	}
}
