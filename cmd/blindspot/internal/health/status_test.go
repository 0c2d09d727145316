package health_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/health"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

// survey asks until all processes have answered, as a loaded machine can answer late.
func survey(t *testing.T, cfg *config.Config, processes int, want health.Verdict) (status *health.Status, table string) {
	t.Helper()
	wait.For(t, "all answers", func() bool {
		var err error
		status, err = health.Survey(streamtest.Patient(t), cfg)
		must(t, err)
		return len(status.Processes) == processes
	})
	var text strings.Builder
	must(t, status.WriteTable(&text, false))
	if status.Verdict() != want || strings.Contains(text.String(), "\x1b") {
		t.Errorf("verdict %d, want %d:\n%s", status.Verdict(), want, text.String())
	}
	return status, text.String()
}

func TestStatusJoinsTheAnswersOfAllProcesses(t *testing.T) {
	t.Parallel()
	var names []string
	var heartbeats []event.Heartbeat
	for i := range 500 {
		names, heartbeats = append(names, fmt.Sprint("q", i)), append(heartbeats, heartbeat(fmt.Sprint("q", i), event.Working))
	}
	heartbeats[7].Sources = []event.WorkerSource{{Name: event.PollTrigger, Enable: "run `blindspot install`"}}
	cfg := newConfig(t, names...)
	cfg.Slack.Token = "token"
	start(t, cfg, health.Report{Queues: heartbeats[:450], Standby: names[450:]})
	start(t, cfg, health.Report{Queues: heartbeats[450:], Standby: names[:450]})
	notifier := start(t, cfg, health.Report{Receivers: toSlack(4)})
	_, table := survey(t, cfg, 3, health.Healthy)
	contains(t, table, "q499 working", "1,200 0 1 min 15 s arriving probed", "leads 450 queues, stands by for 50", "4 posted",
		"q7: The real worker is not observed. To add the trigger, run `blindspot install`.",
		"499 queues: The real worker is observed through the trigger and pg_stat_activity. To add pg_stat_statements, create the extension.")

	notifier.report.Store(&health.Report{Receivers: toSlack(0), Problems: []string{"Slack refuses \x1b[2J."}})
	_, table = survey(t, cfg, 3, health.Finding)
	contains(t, table, `Problem: Slack refuses \x1b[2J.`)
}

func TestStatusNeverTakesAStoredStateForTheCurrentOne(t *testing.T) {
	t.Parallel()
	cfg := streamtest.Config(t)
	cfg.Queues = []config.Queue{{Name: "jobs"}, {Name: "mail"}}
	jobs, mail := eventtest.NewScript("jobs"), eventtest.NewScript("mail")
	blind := heartbeat("jobs", event.Blind)
	blind.Incident = jobs.State(event.Blind, 3, 3).Incident
	mail.State(event.Idle, 0, 0)
	conn := streamtest.Serve(t, cfg)
	must(t, conn.Publish(streamtest.Patient(t), jobs.Events[0]))
	must(t, conn.Publish(streamtest.Patient(t), mail.Events[0]))

	status, table := survey(t, cfg, 0, health.CannotTell)
	contains(t, table, "mail not watched - - - - - none; last stored as idle", "No process answers")
	text, err := json.Marshal(status.Queues[1])
	must(t, err)
	contains(t, string(text), `"state":"unknown"`, `"watched":false`, `"last_stored":{`)

	conn.Close()
	cfg.Slack.Token = "token"
	start(t, cfg, leading(blind))
	_, table = survey(t, cfg, 1, health.Finding)
	contains(t, table, "jobs blind", "mail not watched", "jobs: Policy tenant_jobs hides", blind.Incident, "No notifier is running")
}

func TestStatusGivesNoStoredStateThatMayBeAnotherDeployments(t *testing.T) {
	t.Parallel()
	cfg, staging := newConfig(t, "jobs"), eventtest.NewScript("jobs")
	staging.State(event.Blind, 3, 3)
	must(t, streamtest.Serve(t, cfg).Publish(streamtest.Patient(t), staging.Events[0]))
	if status, table := survey(t, cfg, 0, health.CannotTell); status.Queues[0].LastStored != nil {
		t.Errorf("it shows a stored state:\n%s", table)
	}
}

func TestStatusSaysWhenItMayNotAsk(t *testing.T) {
	t.Parallel()
	cfg := streamtest.NewServer(t, func(o *server.Options) {
		denied := &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"blindspot-status"}}}
		o.Users, o.NoAuthUser = []*server.User{{Username: "limited", Permissions: denied}}, "limited"
	}).Config(t)
	wait.For(t, "the refusal", func() bool {
		_, err := health.Survey(t.Context(), cfg)
		return strings.Contains(fmt.Sprint(err), "let this login publish and subscribe to blindspot-status")
	})
}

func TestStatusBeforeTheFirstRun(t *testing.T) {
	t.Parallel()
	cfg := streamtest.Config(t)
	cfg.Queues = []config.Queue{{Name: "jobs"}}
	_, table := survey(t, cfg, 0, health.CannotTell)
	contains(t, table, "jobs not watched")
}

func TestStatusDoesNotTakeAStuckDetectorForHealthy(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t, "jobs")
	start(t, cfg, health.Report{Detector: true, Receivers: toSlack(0)})
	_, table := survey(t, cfg, 1, health.CannotTell)
	contains(t, table, "jobs not watched", "Queue jobs is not being probed")
}

func TestStatusGivesNoVerdictOnAnotherDatabase(t *testing.T) {
	t.Parallel()
	url := pgtest.New(t).URL("postgres")
	login, err := pg.ParseLogin(config.Secret(url))
	must(t, err)
	pool := pg.NewPool(login, 1)
	own, err := pg.Identify(t.Context(), pool)
	pool.CloseIdle()
	must(t, err)
	clone, neighbour := own, own
	clone.Started++
	neighbour.DatabaseOID++
	// Nothing listens in these directories.
	down, elsewhere := "postgres:///app?host="+t.TempDir(), "postgres:///app?host="+t.TempDir()

	for name, c := range map[string]struct {
		ownURL, theirURL string
		theirs           pg.Identity
		problem          string
	}{
		"the same, by another route":        {url, elsewhere, own, ""},
		"out of reach, by the same route":   {down, down, own, ""},
		"a clone":                           {url, elsewhere, clone, "watches another database"},
		"a clone at the same address":       {url, url, clone, "watches another database"},
		"another on the same server":        {url, elsewhere, neighbour, "watches another database"},
		"out of reach, by another route":    {down, elsewhere, own, "cannot be confirmed"},
		"one that its leader never reached": {url, elsewhere, pg.Identity{}, "cannot be confirmed"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := newConfig(t)
			theirs := *cfg
			cfg.Queues = []config.Queue{{Name: "jobs", Database: config.Secret(c.ownURL)}}
			theirs.Queues = []config.Queue{{Name: "jobs", Database: config.Secret(c.theirURL)}}
			script := eventtest.NewScript("jobs")
			script.State(event.Idle, 0, 0)
			must(t, streamtest.Serve(t, cfg).Publish(streamtest.Patient(t), script.Events[0]))
			report := leading(heartbeat("jobs", event.Idle))
			report.Identities = map[string]pg.Identity{"jobs": c.theirs}
			start(t, &theirs, report)

			if c.problem == "" {
				survey(t, cfg, 1, health.Healthy)
				return
			}
			_, table := survey(t, cfg, 1, health.CannotTell)
			contains(t, table, "jobs not watched", c.problem, "nats.prefix and nats.stream")
			if strings.Contains(table, "idle") {
				t.Errorf("it shows the other's verdict:\n%s", table)
			}
		})
	}
}
