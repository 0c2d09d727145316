package discover

import (
	"regexp"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

// behindAFunction has a worker that may only call take, and that is not named like one.
const behindAFunction = `
	create role mailer login; create role steward;
	create table users (id int primary key);
	create table invoices (org int, id int, primary key (org, id));
	create table jobs (
		id serial primary key, status text default 'pending', parent int references jobs, org int, invoice int,
		author int references users, "For" int references users, foreign key (org, invoice) references invoices);
	insert into jobs default values;
	alter table jobs enable row level security;
	grant select, update on jobs to steward;
	create policy api on jobs to steward using (true);
	create function take() returns setof jobs language sql security definer as $$
		update jobs set status = 'running' where id = (select id from jobs where status = 'pending' limit 1 for update skip locked) returning * $$;
	create function finish(job int) returns void language sql security definer as $$ update jobs set status = 'done' where id = job $$;
	revoke all on function take from public;
	grant execute on function take to mailer;`

func TestAWorkerThatOnlyCallsAFunctionIsFound(t *testing.T) {
	db := pgtest.NewCluster(t, pgserver.Options{})
	db.Exec(t, behindAFunction)

	s := survey(t, db, "postgres", Options{})
	contains(t, s.Config(), "\n    claim_function: public.take\n", "role: mailer")
	check(t, follow(t, db, "postgres", s), event.Working)

	db.Exec(t, "alter function take owner to steward")
	s = survey(t, db, "postgres", Options{})
	contains(t, s.Config(), "role: mailer")
	if strings.Contains(s.SQL(), "GRANT steward") {
		t.Errorf("the watcher is given the owner's role:\n%s", s.SQL())
	}
	cfg := follow(t, db, "postgres", s)
	install(t, cfg, db.URL("postgres"))
	check(t, cfg, event.Working)
	db.Exec(t, "alter policy api on jobs using (org = 1)")
	check(t, cfg, event.Blind)

	contains(t, survey(t, db, "postgres", Options{WorkerRole: Watcher}).Config(), "# claim_function: public.take # if the worker calls it")
}

func TestTheSuggestedNeedsWorkOnceUncommented(t *testing.T) {
	db := pgtest.NewCluster(t, pgserver.Options{})
	db.Exec(t, behindAFunction)
	s := survey(t, db, "postgres", Options{})
	follow(t, db, "postgres", s)
	db.Exec(t, "grant select on users, invoices to mailer, "+Watcher+"; grant select on jobs to mailer")

	text := regexp.MustCompile(`(?m)^    # (needs:|  )`).ReplaceAllString(s.Config(), "    $1")
	cfg, err := config.Parse("blindspot.yaml", []byte("probe_timeout: 1m\n"+text))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, need := range cfg.Queues[0].Needs {
		got = append(got, need.Table+" "+need.Where)
	}
	if want := `public.invoices ; public.users users.id = jobs."For"; public.users users.id = jobs.author`; strings.Join(got, "; ") != want {
		t.Errorf("got %q in:\n%s", got, text)
	}
	check(t, cfg, event.Working)
}
