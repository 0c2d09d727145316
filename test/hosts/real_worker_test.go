//go:build hosts

package hosts

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

const (
	claim     = "update jobs set status = 'done' where id = (select id from jobs where status = 'pending' order by id limit 1 for update skip locked)"
	asAcme    = "set local app.user_id = 'acme';"
	addAcmes  = "insert into jobs (owner) values ('acme')"
	acmesOnly = "settings: {app.user_id: acme}"
)

// repeat sends statements as one transaction each second, until it is stopped or the test ends.
func repeat(t *testing.T, url, statements string) (stop func()) {
	conn, err := pgx.Connect(t.Context(), url+"&application_name=mailer&default_query_exec_mode=simple_protocol")
	usertest.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		uninterrupted := context.WithoutCancel(ctx)
		defer conn.Close(uninterrupted)
		for ok := true; ok; ok = timeutil.Sleep(ctx, time.Second) {
			if _, err := conn.Exec(uninterrupted, statements); err != nil {
				t.Errorf("%s: %v", statements, err)
				return
			}
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// watchWithDefaults runs blindspot on the job table, with no setting but the queue's own.
func watchWithDefaults(t *testing.T, db *pgtest.DB, watcherURL, queueKeys string) (*usertest.User, *usertest.Slack) {
	user := usertest.New(t)
	slack := user.ConfigureWithDefaults(fmt.Sprintf("database: %q\nlisten_url: %q\nqueues: [{table: public.jobs, pending: status = 'pending', %s}]",
		watcherURL, db.URL("watcher"), queueKeys))
	user.Do(0, "install", "--admin", db.URL("admin"))
	user.Run()
	user.AwaitHealth("jobs")
	return user, slack
}

func awaitNoJob(t *testing.T, db *pgtest.DB) {
	t.Helper()
	wait.For(t, "the jobs to be taken", func() bool {
		return usertest.Ask[bool](t, db, "watcher", "select not exists (select from jobs where status = 'pending')")
	})
}

func TestABadDeploy(t *testing.T) {
	t.Parallel()
	// As on Supabase: the API logs in as one role, and the request's key picks another.
	const api = `
		create role anon; create role service_role bypassrls; create role authenticator login noinherit;
		grant anon, service_role to authenticator;
		grant select, update on jobs to anon, service_role;
		create function take_job() returns setof jobs language plpgsql as $$ begin return query ` + claim + ` returning *; end $$`
	const (
		asService = "set local role service_role; select * from take_job()"
		asAnon    = "set local role anon; select * from take_job()"
		service   = "settings: {role: service_role}"
	)
	anonSays, tenantSays := []string{"anon", "service_role"}, []string{"own_jobs", "app.user_id"}
	for name, c := range map[string]struct {
		login, workerKeys, queueKeys string
		good, bad                    string
		pooled                       bool
		says                         []string
	}{
		"the wrong key":                       {login: "authenticator", workerKeys: service, good: asService, bad: asAnon, says: anonSays, queueKeys: "claim_function: public.take_job"},
		"the wrong key, behind PgBouncer":     {login: "authenticator", workerKeys: service, good: asService, bad: asAnon, says: anonSays, pooled: true},
		"a misspelt setting behind PgBouncer": {login: "worker", workerKeys: acmesOnly, good: asAcme + claim, bad: "set local app.userid = 'acme';" + claim, says: tenantSays, pooled: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newQueue(t, pgserver.Options{})
			db.Exec(t, userPolicy+api)
			url := db.URL
			if c.pooled {
				url = startPooler(t, db, "pool_mode = transaction", 4).url
			}
			stop := repeat(t, url(c.login), c.good)
			user, slack := watchWithDefaults(t, db, url("watcher"), fmt.Sprintf("worker: {url: %q, %s}, %s", url(c.login), c.workerKeys, c.queueKeys))
			db.Exec(t, addAcmes)
			awaitNoJob(t, db)

			stop()
			stop = repeat(t, url(c.login), c.bad)
			db.Exec(t, addAcmes)
			incident := user.AwaitIncident("jobs", event.Blind, event.SessionDiffers, event.ByWorker)
			slack.WantAlert(incident, append([]string{"Queue jobs is blind: 1 of 1 job hidden from the running worker", "mailer", "@here", "!acme"}, c.says...)...)

			stop()
			repeat(t, url(c.login), c.good)
			awaitNoJob(t, db)
			user.AwaitEnd(incident)
			slack.AwaitResolved(incident)
		})
	}
}

// No trigger fires for a poll that is only a SELECT and finds nothing to update.
func TestAWorkerThatPollsWithASelect(t *testing.T) {
	t.Parallel()
	const poll = "select id from jobs where status = 'pending' order by id limit 1 for update skip locked;"
	db := newQueue(t, pgserver.Options{Settings: map[string]string{"shared_preload_libraries": "pg_stat_statements"}})
	db.Exec(t, userPolicy+"create extension pg_stat_statements; grant pg_read_all_stats to watcher")
	user, slack := watchWithDefaults(t, db, db.URL("watcher"), fmt.Sprintf("worker: {url: %q, %s}", db.URL("worker"), acmesOnly))

	stop := repeat(t, db.URL("worker"), poll)
	db.Exec(t, addAcmes)
	incident := user.AwaitIncident("jobs", event.Blind, event.SessionDiffers, event.ByWorker)
	slack.WantAlert(incident, "hidden from the running worker", "app.user_id", "@here", "!skip locked")

	stop()
	repeat(t, db.URL("worker"), asAcme+poll+"update jobs set status = 'done' where status = 'pending'")
	user.AwaitEnd(incident)
}

func TestAWorkerPinnedToOneTenant(t *testing.T) {
	t.Parallel()
	db := newQueue(t, pgserver.Options{})
	// The config has the worker serve everybody, as it does while app.user_id is unset.
	db.Exec(t, `alter table jobs enable row level security;
		create policy own_jobs on jobs using (coalesce(nullif(current_setting('app.user_id', true), ''), owner) = owner)`)
	user, slack := watchWithDefaults(t, db, db.URL("watcher"), "stalled_after: 5s, worker: "+byURL(db.URL("worker")))
	repeat(t, db.URL("admin"), addAcmes)
	stop := repeat(t, db.URL("worker"), asAcme+claim+";"+claim)

	db.Exec(t, "insert into jobs (owner) values ('globex')")
	incident := user.AwaitIncident("jobs", event.Partial, event.SessionDiffers, event.ByWorker)
	slack.WantAlert(incident, "Queue jobs is partial", "own_jobs", "app.user_id", "@here", "!acme", "!globex")

	stop()
	repeat(t, db.URL("worker"), claim+";"+claim)
	user.AwaitEnd(incident)
}
