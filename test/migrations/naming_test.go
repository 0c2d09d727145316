//go:build migrations

package migrations

import (
	"fmt"
	"html"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

const (
	schema = `create role worker login;
create table jobs (id bigint generated always as identity primary key, tenant text, status text not null default 'pending', run_at timestamptz);
grant select, update, delete on jobs to worker;
alter table jobs enable row level security;
create policy everything on jobs to worker using (true);`
	breaking = "create policy own_jobs on jobs as restrictive to worker using (tenant = current_setting('app.tenant', true));"
	mending  = "drop policy own_jobs on jobs"
)

// application has a queue with one job, and a watcher that was made as init says.
type application struct {
	*usertest.User
	t     *testing.T
	tool  tool
	db    *pgtest.DB
	slack *slackfake.Server
	count int // of migrations
}

func newApplication(t *testing.T, tool tool) *application {
	t.Parallel()
	a := &application{User: usertest.New(t), t: t, tool: tool, db: pgtest.NewCluster(t, pgserver.Options{})}
	a.migrate(schema)
	advice := a.Do(0, "init", a.db.URL("postgres")).Stdout()
	a.db.Exec(t, strings.Join(regexp.MustCompile(`(?m)^(CREATE ROLE|GRANT) .*;$`).FindAllString(advice, -1), "\n"))
	a.db.Exec(t, "insert into jobs default values")

	var err error
	a.slack, err = slackfake.Start(slackfake.Options{})
	usertest.Must(t, err)
	t.Cleanup(a.slack.Close)
	// A deploy is over well within settle, so the outcome does not depend on when a sweep meets it.
	a.Write("blindspot.yaml", fmt.Sprintf(`{database: %q, data_dir: data, interval: 100ms, settle: 1s, recover_after: 100ms, probe_timeout: 30s,
  queues: [{table: jobs, pending: "status = 'pending'", worker: {url: %q}}], slack: {token: %s, channel: "#ops", api_url: %q}}`,
		a.db.URL("blindspot_watcher"), a.db.URL("worker"), slackfake.Token, a.slack.APIURL()))
	return a
}

// migrate applies a migration for each script, in one run of the tool.
func (a *application) migrate(scripts ...string) {
	a.t.Helper()
	for _, sql := range scripts {
		a.count++
		a.tool.add(a.User, a.count, sql)
	}
	mustRun(a.t, a.User, []string{"DATABASE_URL=" + a.db.URL("postgres")}, a.tool.up...)
}

// wantIncident waits for the next incident, checks the migration of its last change, and mends it by hand.
func (a *application) wantIncident(want event.Migration) event.State {
	a.t.Helper()
	incident := a.AwaitIncident("jobs", event.Blind, event.RestrictivePolicy, "")
	if changes := incident.Cause.Changes; len(changes) == 0 || changes[len(changes)-1].Migration != want {
		a.t.Errorf("the changes are %+v\nwant the last with %+v", changes, want)
	}
	a.db.Exec(a.t, mending)
	a.AwaitEnd(incident)
	return incident
}

func TestTheMigrationIsNamedEverywhere(t *testing.T) {
	for _, tool := range tools {
		t.Run(tool.name, func(t *testing.T) {
			a := newApplication(t, tool)
			a.Run()
			a.AwaitHealth("jobs")
			a.migrate("alter table jobs add column a int;", breaking, "alter table jobs add column b int;")
			a.wantIncident(tool.third)

			said := humanize.WithMigration("was created", tool.third)
			wantText(t, "replay", a.Do(0, "replay").Stdout(), said, "was dropped.\n")
			wantText(t, "the postmortem", a.Do(0, "postmortem").Stdout(), humanize.MarkdownText(said))
			wantText(t, "its page", a.Do(0, "postmortem", "--format", "html").Stdout(), html.EscapeString(said))
			wait.For(t, "Slack to say "+said, func() bool {
				return slices.ContainsFunc(a.slack.Messages(), func(m slackfake.Message) bool {
					return strings.Contains(fmt.Sprint(m), html.EscapeString(said))
				})
			})

			a.db.Exec(t, breaking)
			a.wantIncident(event.Migration{})
		})
	}
}

func TestARestartInBetween(t *testing.T) {
	a := newApplication(t, tools[3])
	running := a.Run()
	a.AwaitHealth("jobs")

	running.Stop()
	a.db.Exec(t, breaking)
	a.migrate("alter table jobs add column a int;")
	running = a.Run()
	a.wantIncident(event.Migration{})

	running.Stop()
	a.migrate(breaking, "alter table jobs add column b int;")
	a.Run()
	a.wantIncident(a.tool.third)
}

func TestWithoutTheGrant(t *testing.T) {
	a := newApplication(t, tools[3])
	a.db.Exec(t, "revoke all on goose_db_version from blindspot_watcher")
	logged := len(a.db.Server.Log())
	a.Run()
	a.AwaitHealth("jobs")
	a.migrate(breaking)
	a.wantIncident(event.Migration{})
	if log := a.db.Server.Log()[logged:]; strings.Contains(log, "permission denied") {
		t.Errorf("the server logged:\n%s", log)
	}
}
