package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/program"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

const byNotice = "interval: 1h\nsettle: 20ms\nrecover_after: 100ms\nprobe_timeout: 20s\n"

func startSlack(t *testing.T) (slack *slackfake.Server, config string) {
	slack, err := slackfake.Start(slackfake.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		slack.Close()
		if len(slack.Violations()) > 0 {
			t.Error(slack.Violations())
		}
	})
	return slack, fmt.Sprintf("slack: {token: %s, channel: '#ops', api_url: %q}\n", slackfake.Token, slack.APIURL())
}

func awaitSlack(t *testing.T, slack *slackfake.Server, text string) {
	t.Helper()
	wait.For(t, "Slack to show "+text, func() bool {
		for _, message := range slack.Messages() {
			if strings.Contains(message.Render(), text) {
				return true
			}
		}
		return false
	})
}

func awaitLog(t *testing.T, process *program.Process, text string) {
	t.Helper()
	wait.For(t, "the log to say "+text, func() bool { return strings.Contains(process.Stderr(), text) })
}

// awaitQueue waits until `status` shows the only queue so. Slack can hear of a state first.
func awaitQueue(t *testing.T, config, what string, match func(event.Heartbeat) bool) {
	t.Helper()
	wait.For(t, "status to show "+what, func() bool {
		var status struct{ Queues []event.Heartbeat }
		shown := blindspot(t, "status", "--json", config)
		if err := json.Unmarshal([]byte(shown.stdout), &status); err != nil {
			t.Fatal(err, shown)
		}
		return match(status.Queues[0])
	})
}

func TestAHiddenJobBecomesAnEventAndAnAlert(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	slack, slackConfig := startSlack(t)
	bed.Config(t, byNotice+slackConfig, testbed.Queue)
	config := "--config=" + bed.Path()

	blindspot(t, "install", config).expect(t, exitCannotTell, "--admin", "--print")
	bed.Exec(t, blindspot(t, "install", "--print", config).expect(t, 0).stdout)
	blindspot(t, "install", "--admin", bed.URL("postgres"), config).expect(t, 0, "Installed in database postgres")
	run := start(t, "run", config)
	awaitLog(t, run, "state=idle")
	awaitLog(t, run, "hearing notices")
	blindspot(t, "run", config).expect(t, exitCannotTell, "data_dir")

	bed.Exec(t, testbed.Hide+"insert into jobs (tenant) values ('private-tenant')")
	awaitSlack(t, slack, "own_jobs")
	awaitQueue(t, config, "the incident", func(q event.Heartbeat) bool { return q.State == event.Blind })
	blindspot(t, "status", config).expect(t, exitFinding, "blind", "arriving")
	if status := blindspot(t, "status", "--json", config).stdout; strings.Contains(status, "silenced") {
		t.Errorf("nothing is silenced, yet: %s", status)
	}
	blindspot(t, "check", "--keys", config).expect(t, exitFinding, "1 of 1 pending job hidden from worker", "Hidden jobs of jobs (id):\n      1\n")

	bed.Exec(t, "create policy workers on jobs to worker using (true)")
	awaitSlack(t, slack, "recovered after")
	awaitQueue(t, config, "the recovery", func(q event.Heartbeat) bool { return q.State.Healthy() })
	blindspot(t, "silence", "jobs", "--for", "1d", config).expect(t, 0, "silenced for 1 d")
	blindspot(t, "status", config).expect(t, 0, "SILENCED", " left")
	blindspot(t, "status", "--json", config).expect(t, 0, `"silenced_until":"`)
	blindspot(t, "silence", "--list", config).expect(t, 0, "jobs")
	blindspot(t, "silence", "jbos", "--for", "1h", config).expect(t, exitCannotTell, "jbos")
	if status := run.Stop(); status != 0 {
		t.Errorf("SIGTERM gave exit status %d", status)
	}

	blindspot(t, "replay", config).expect(t, 0, "found by notice", "own_jobs", "resolved")
	blindspot(t, "replay", "--queue", "JOBS", config).expect(t, 0, `no queue "JOBS"; it lists jobs`, "no stored event matches")
	blindspot(t, "incidents", "--queue", "jbos", config).expect(t, 0, `no queue "jbos"; it lists jobs`)
	blindspot(t, "incidents", config).expect(t, 0, "policy_filter")
	kept := blindspot(t, "replay", "--json", config).expect(t, 0).stdout
	for line := range strings.Lines(kept) {
		eventtest.Validate(t, []byte(line))
	}
	file := filepath.Join(bed.Dir, "kept.jsonl")
	if err := os.WriteFile(file, []byte(kept), 0o600); err != nil {
		t.Fatal(err)
	}
	postmortem := blindspot(t, "postmortem", "--file", file).expect(t, 0, "own", "workers").stdout
	blindspot(t, "drill", config).expect(t, 0)
	awaitSlack(t, slack, "DRILL")

	said := fmt.Sprint(kept, postmortem, run.Stderr(), slack.Messages())
	if strings.Contains(said, "private-tenant") || strings.Contains(said, slackfake.Token) {
		t.Errorf("a row's value or the token leaked:\n%s", said)
	}
	blindspot(t, "uninstall", "--admin", bed.URL("postgres"), config).expect(t, 0, "Removed from database postgres")
}

func TestAStallsPostmortemShowsTheChangeAndTheWait(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs)
	bed.Config(t, testbed.Brisk, `{table: jobs, pending: "true", stalled_after: 1s, worker: {role: worker}}`)
	config := "--config=" + bed.Path()
	awaitLog(t, start(t, "run", config), "state=idle")
	awaitReplay := func(text string) {
		wait.For(t, "replay to show "+text, func() bool { return strings.Contains(blindspot(t, "replay", config).stdout, text) })
	}

	bed.Exec(t, "create policy everything on jobs using (true); alter table jobs enable row level security")
	awaitReplay("everything")
	bed.Exec(t, "insert into jobs default values")
	awaitReplay("stalled")
	blindspot(t, "postmortem", config).expect(t, 0, "before the queue was found stalled", "Policy everything", "including stalled_after (1 s)")
}

func TestTheHalvesRunApartOnAnOutsideNATS(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+testbed.Hide+"insert into jobs default values")
	slack, slackConfig := startSlack(t)
	bed.Config(t, slackConfig, testbed.Queue)
	blindspot(t, "run", "--only", "detector", "--config", bed.Path()).expect(t, exitCannotTell, "nats.url")

	bed.Config(t, fmt.Sprintf("%snats: {url: %q}", slackConfig, streamtest.NewServer(t).Config(t).NATS.URL.Reveal()), testbed.Queue)
	awaitLog(t, start(t, "run", "--only", "detector", "--log-format", "json", "--config", bed.Path()), `"state":"blind"`)
	if len(slack.Messages()) > 0 {
		t.Error("the detector posted")
	}
	start(t, "run", "--only", "notifier", "--config", bed.Path())
	awaitSlack(t, slack, "own_jobs")
}

func TestAWrongSettingGivesItsLineAndTheFix(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+"create role stranger login; create view queue as select * from jobs")
	const password = "hunter2-secret"
	good := fmt.Sprintf("database: %q\ndata_dir: data\nqueues:\n  - table: jobs\n    pending: status = 'pending'\n    worker:\n      role: worker\nprobe_timeout: 20s\n", bed.URL("watcher"))
	for _, c := range []struct{ from, to, place, says string }{
		{"table: jobs", "table: jbos", ":4: ", "no table jbos"},
		{"table: jobs", "table: queue", ":4: ", "in `reads`"},
		{"status =", "stauts =", ":5: ", `"stauts" does not exist`},
		{"status = 'pending'", "status", ":5: ", "boolean"},
		{"role: worker", "role: wroker", ":7: ", `no role "wroker"`},
		{"role: worker", "role: worker\n    key: [idd]", ":8: ", "Choose from id"},
		{"role: worker", "role: worker\n    reads: nowhere", ":8: ", "no table or view nowhere"},
		{"role: worker", "role: worker\n    canary_row: idd = 0", ":8: ", "idd"},
		{"role: worker", "role: worker\n      settings: {no_dot: " + password + "}", ":8: ", "no_dot"},
		{"watcher@", "nobody:" + password + "@", ":1: ", "refuses the watcher's login"},
		{"watcher@", "stranger@", ":", "stranger"},
	} {
		if err := os.WriteFile(bed.Path(), []byte(strings.Replace(good, c.from, c.to, 1)), 0o600); err != nil {
			t.Fatal(err)
		}
		for _, command := range []string{"check", "run"} {
			ran := blindspot(t, command, "--config", bed.Path()).expect(t, exitCannotTell, "blindspot.yaml"+c.place, c.says)
			if strings.Contains(ran.stdout+ran.stderr, password) {
				t.Errorf("%s printed a secret: %+v", command, ran)
			}
		}
	}
}

func TestCheckRunsOnFlagsAlone(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+testbed.Hide+"insert into jobs (tenant) values ('a'), ('b')")
	ran := blindspot(t, "check", "--json", "--database", bed.URL("watcher"), "--table", "jobs", "--pending", "status = 'pending'",
		"--worker-url", bed.URL("worker"), "--setting", "app.tenant=a", "--probe-timeout", "20s").expect(t, exitFinding, "CREATE INDEX")
	var state event.State
	if err := json.Unmarshal([]byte(ran.stdout), &state); err != nil || state.State != event.Partial {
		t.Error(err, ran)
	}
}
