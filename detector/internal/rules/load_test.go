package rules_test

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const schema = `
	create role watcher login; create role crew; create role worker login in role crew; create role app; create role viewer;
	create table jobs (id int primary key, team text, status text);
	create table teams (name text);
	create table leader ();
	create table arguments ();
	create function known(team text) returns boolean language plpgsql stable as
		$$ begin return exists (select from teams where name = team and name <> current_setting('App.Blocked', true)); end $$;
	grant select, update (status) on jobs to worker;
	grant select on jobs to watcher;
	alter table jobs enable row level security;
	create policy crew_reads on jobs for select to crew using (known(team));
	create policy app_all on jobs to app using (true);
	create policy worker_adds on jobs for insert to worker with check (true);
	create policy worker_writes on jobs for update to worker with check (true);
	create view ready as select * from jobs;
	alter view ready owner to viewer`

var subject = rules.Subject{Table: "jobs", Pending: "status = 'new'", Login: "worker", Acting: "worker"}

func TestLoad(t *testing.T) {
	db := pgtest.NewCluster(t, pgserver.Options{})
	db.Exec(t, schema)
	login, err := pg.ParseLogin(config.Secret(db.URL("watcher")))
	must(t, err)
	pool := pg.NewPool(login, 1)
	defer pool.CloseIdle()
	try := func(t *testing.T, subject rules.Subject) (*rules.Rules, error) {
		conn, err := pool.Acquire(t.Context(), "")
		must(t, err)
		defer pool.Release(conn)
		return rules.Load(t.Context(), conn, pg.SQL("SET LOCAL jit = off"), subject)
	}
	load := func(t *testing.T, subject rules.Subject) *rules.Rules {
		r, err := try(t, subject)
		must(t, err)
		return r
	}

	t.Run("policies and privileges are the worker's", func(t *testing.T) {
		base := load(t, subject).Base()
		equal(t, names(base.PolicySet(event.Select).Policies()), "crew_reads")
		equal(t, names(base.CheckOnlyFor(event.Update)), "worker_writes")
		equal(t, base.Privileges[event.Update].Columns, "status")
		equal(t, []bool{base.PolicySet(event.Update).Shut(), base.Admits(rules.Insert), base.Shared}, true, true, false)
		equal(t, []string{base.FreePolicyName("worker_adds"), base.FreePolicyName("other")}, "worker_adds_2", "other")
	})

	t.Run("inputs are followed through a function", func(t *testing.T) {
		inputs := load(t, subject).ClaimInputs([]event.Command{event.Select})
		equal(t, inputs.Settings, "app.blocked")
		equal(t, []string{inputs.Functions[0].Signature, inputs.Tables[0].Name}, "public.known(text)", "public.teams")
	})

	t.Run("beneath a view the actor is its owner", func(t *testing.T) {
		throughView := subject
		throughView.Reads = "ready"
		r := load(t, throughView)
		equal(t, []string{r.Named().Name, r.Role(r.Base().Actor).Name}, "public.ready", "viewer")
	})

	t.Run("a library's tables are loaded for the worker alone", func(t *testing.T) {
		withLibrary := subject
		withLibrary.Library = config.Library{Required: []string{"arguments"}, Tables: map[string][]event.Command{"leader": nil, "absent": nil}}
		r := load(t, withLibrary)
		var loaded []string
		for _, rel := range r.Used(rules.InPending, rules.InLibrary, rules.ForWatcher) {
			loaded = append(loaded, rel.Bare+" "+string(rel.Use))
		}
		equal(t, loaded, "arguments predicate", "jobs watcher", "leader library")
	})

	t.Run("a missing table or role is named", func(t *testing.T) {
		for role, wrong := range map[string]rules.Subject{
			"":       {Table: "nowhere", Login: "worker", Acting: "worker"},
			"nobody": {Table: "jobs", Login: "worker", Acting: "nobody"},
		} {
			_, err := try(t, wrong)
			if missing, ok := errors.AsType[*rules.MissingError](err); !ok || missing.Role != role {
				t.Errorf("%+v: %v", wrong, err)
			}
		}
	})

	t.Run("the fingerprint follows the catalog and not the rows", func(t *testing.T) {
		for _, change := range []string{
			"insert into jobs values (1)",
			"alter policy app_all on jobs using (false)",
			"grant select (id) on jobs to app",
			"alter function known volatile",
			"alter table teams enable row level security",
			"alter role worker nologin",
			"alter role worker set app.blocked = 'x'",
			"grant app to crew",
		} {
			before := load(t, subject).Fingerprint
			db.Exec(t, change)
			if same := load(t, subject).Fingerprint == before; same != (change == "insert into jobs values (1)") {
				t.Errorf("%s: the fingerprint is the same: %t", change, same)
			}
		}
		equal(t, []bool{load(t, subject).Base().Shared}, true)
	})

	t.Run("defaults take precedence as at login", func(t *testing.T) {
		db.Exec(t, `alter database postgres set app.x = 'database'; alter role worker in database postgres set app.x = 'a=b';
			alter role worker set app.x = 'role'`)
		worker := load(t, subject).Login
		equal(t, []string{worker.Defaults["app.x"]}, "a=b")
		equal(t, worker.DefaultLevels["app.x"], rules.ForRoleInDatabase, rules.ForRole, rules.ForDatabase)
	})

	t.Run("long literals that are names are known", func(t *testing.T) {
		db.Exec(t, `create role billing_service; create type stage as enum ('awaiting_review'); create table invoice_lines ();
			create policy named on jobs to app using (team in
				('billing_service', 'public.invoice_lines', 'nowhere.invoice_lines', 'statement_timeout', 'no_name_at_all')
				or team = any ('{awaiting_review,other}'))`)
		known := slices.DeleteFunc(slices.Sorted(maps.Keys(load(t, subject).Names)), func(name string) bool { return len(name) < 12 })
		equal(t, known, "awaiting_review", "billing_service", "public.invoice_lines", "statement_timeout")
	})

	t.Run("only a whole exception exempts the watcher", func(t *testing.T) {
		r := load(t, subject)
		db.Exec(t, "create policy watches on jobs to watcher using (true); create policy fence on jobs as restrictive using (true)")
		for using, exempt := range map[string]bool{
			rules.Exception("id = 1", r.Acting, r.Watcher):                                  true,
			rules.Exception("id = 1", r.Acting):                                             false,
			rules.Exception("true", r.Watcher) + " and id = 1":                              false,
			"not " + rules.Exception("true", r.Watcher):                                     false,
			"case when id = 1 then false when current_user = 'watcher' then true end":       false,
			"case when current_user = 'worker' then true else current_user = 'watcher' end": false,
		} {
			db.Exec(t, "alter policy fence on jobs using ("+using+")")
			if got := load(t, subject).Filtering(rules.ForWatcher) == nil; got != exempt {
				t.Errorf("%s: exempt is %t", using, got)
			}
		}
	})
}

func names(policies []rules.Policy) (list []string) {
	for _, policy := range policies {
		list = append(list, policy.Raw)
	}
	return list
}

func equal[T comparable](t *testing.T, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
