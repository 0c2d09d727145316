//go:build upgrade

// Package upgrade_test replaces a released blindspot with this one. .ci/steps/upgrade runs it.
package upgrade_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/program"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// secret is in a policy. Format 1 stored it as it is, and later releases mask it.
const secret = "sk_live_0123456789abcdef"

func TestAnIncidentOpenedByTheReleaseEndsInItsThread(t *testing.T) {
	released := os.Getenv("BLINDSPOT_RELEASED")
	if released == "" {
		t.Fatal("BLINDSPOT_RELEASED must name the released program; run .ci/steps/upgrade")
	}
	current, err := program.Build(t.Context(), t.TempDir())
	usertest.Must(t, err)
	for _, nats := range []string{"embedded", "outside"} {
		for _, ending := range []string{"stopped", "killed"} {
			t.Run(nats+" NATS, "+ending, func(t *testing.T) {
				t.Parallel()
				upgrade(newDeployment(t, nats == "outside"), released, current, ending == "killed")
			})
		}
	}
}

func upgrade(d *deployment, released, current string, kill bool) {
	t, admin := d.t, d.bed.URL(pgserver.Superuser)
	d.do(released, "install", "--admin", admin)
	run := d.run(released)
	d.awaitState(released, "idle", func(s *event.State) bool { return s.State == event.Idle })
	d.bed.Exec(t, "alter table jobs enable row level security; create policy keyed on jobs using (tenant = '"+secret+"'); insert into jobs default values")
	opened := d.awaitState(released, "blind", func(s *event.State) bool { return s.Phase == event.Opened })
	alert := d.awaitMessage("the alert", func(m slackfake.Message) bool { return strings.Contains(m.Text, "is blind") })
	d.do(released, "silence", "mail", "--for", "1h")
	if kill {
		usertest.Must(t, run.Signal(os.Kill))
	}
	run.Stop()
	stored := d.do(released, "replay", "--json")

	read := d.do(current, "replay", "--json")
	if got, want := withoutFixes(read), withoutFixes(strings.ReplaceAll(stored, secret, "[masked]")); got != want || !strings.Contains(stored, secret) {
		t.Errorf("the stored events read as:\n%s\nwant:\n%s", got, want)
	}
	d.run(current)
	resumed := d.awaitState(current, "watched again", func(s *event.State) bool { return s.Gap != nil })
	if resumed.Incident != opened.Incident || resumed.Phase != event.Updated || len(resumed.Cause.Changes) != len(opened.Cause.Changes) {
		t.Errorf("%+v with %+v does not carry on %+v", resumed, resumed.Cause, opened)
	}
	if since := strings.TrimPrefix(d.do(current, "replay", "--json"), read); strings.Contains(since, event.TypeChange) || strings.Contains(since, secret) {
		t.Errorf("the upgrade reports a change, or repeats the secret:\n%s", since)
	}
	if silences := d.do(current, "silence", "--list"); !strings.Contains(silences, "mail") {
		t.Errorf("the silence is lost: %s", silences)
	}

	d.do(current, "install", "--admin", admin)
	d.bed.Exec(t, "create policy workers on jobs to worker using (true)")
	d.awaitState(current, "resolved", func(s *event.State) bool { return s.Incident == opened.Incident && s.Phase == event.Resolved })
	d.awaitMessage("the end, in the alert's thread", func(m slackfake.Message) bool { return m.ThreadTS == alert.TS && strings.Contains(m.Text, "recovered") })
	for _, m := range d.slack.Messages() {
		if m.TS != alert.TS && m.ThreadTS != alert.TS {
			t.Errorf("a message outside the thread: %s", m.Text)
		}
	}
	for i, state := range d.states(current) {
		if state.Seq != uint64(i+1) {
			t.Errorf("state event %d has seq %d", i+1, state.Seq)
		}
	}
	if report := d.do(current, "postmortem"); !strings.Contains(report, opened.Incident) || !strings.Contains(report, "keyed") || strings.Contains(report, secret) {
		t.Errorf("the postmortem lacks the incident or its policy, or shows the secret:\n%s", report)
	}

	d.do(current, "uninstall", "--admin", admin)
	if usertest.Ask[bool](t, d.bed.DB, pgserver.Superuser, "select to_regnamespace('blindspot') is not null or exists (select from pg_trigger)") {
		t.Error("uninstall left the schema or a trigger")
	}
}

// withoutFixes drops the suggested fixes, since those of format 1 that give too much are not shown again.
func withoutFixes(events string) string {
	return regexp.MustCompile(`(?m),"fixes":.*$|}+$`).ReplaceAllString(events, "")
}

// deployment is the servers, the config and the data directory that both programs use.
type deployment struct {
	t     *testing.T
	bed   *testbed.Bed
	slack *slackfake.Server
}

func newDeployment(t *testing.T, outsideNATS bool) *deployment {
	slack, err := slackfake.Start(slackfake.Options{})
	usertest.Must(t, err)
	t.Cleanup(slack.Close)
	bed := testbed.New(t, testbed.Jobs+"create table mail (like jobs including all); grant all on mail to worker, watcher")
	top := testbed.Brisk + fmt.Sprintf("slack: {token: %q, channel: '#ops', api_url: %q}\n", slackfake.Token, slack.APIURL())
	if outsideNATS {
		top += fmt.Sprintf("nats: {url: %q}\n", streamtest.NewServer(t).URL())
	}
	bed.Config(t, top, testbed.Queue, strings.Replace(testbed.Queue, "jobs", "mail", 1))
	return &deployment{t: t, bed: bed, slack: slack}
}

func (d *deployment) command(binary string, args ...string) *exec.Cmd {
	return exec.Command(binary, append(args, "--config", d.bed.Path())...)
}

func (d *deployment) do(binary string, args ...string) string {
	d.t.Helper()
	process, err := program.Start(d.command(binary, args...))
	usertest.Must(d.t, err)
	if status := process.Wait(); status != 0 {
		d.t.Fatalf("%s %s: exit status %d\n%s", binary, args, status, process.Stderr())
	}
	return process.Stdout()
}

func (d *deployment) run(binary string) *program.Process {
	run := usertest.Start(d.t, d.command(binary, "run"))
	wait.For(d.t, "run to start", func() bool { return strings.Contains(run.Stderr(), "msg=started") })
	wait.For(d.t, "the stream", func() bool { return d.command(binary, "replay").Run() == nil })
	return run
}

func (d *deployment) states(binary string) (states []*event.State) {
	for line := range strings.Lines(d.do(binary, "replay", "--json", "--queue", "jobs")) {
		e, err := event.Parse([]byte(line))
		usertest.Must(d.t, err)
		if e.State != nil {
			states = append(states, e.State)
		}
	}
	return states
}

func (d *deployment) awaitState(binary, what string, match func(*event.State) bool) *event.State {
	d.t.Helper()
	return await(d.t, "the queue to be "+what, func() []*event.State { return d.states(binary) }, match)
}

func (d *deployment) awaitMessage(what string, match func(slackfake.Message) bool) slackfake.Message {
	d.t.Helper()
	return await(d.t, what, d.slack.Messages, match)
}

func await[T any](t *testing.T, what string, list func() []T, match func(T) bool) (found T) {
	t.Helper()
	wait.For(t, what, func() bool {
		items := list()
		i := slices.IndexFunc(items, match)
		if i >= 0 {
			found = items[i]
		}
		return i >= 0
	})
	return found
}
