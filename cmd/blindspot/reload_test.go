package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/program"
	"github.com/blindspot-pg/blindspot/internal/testutil/receivertest"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

// hangUp writes the config, sends SIGHUP and returns the line of the log that has the outcome.
func hangUp(t *testing.T, run *program.Process, path, text string) (outcome string) {
	t.Helper()
	before := len(run.Stderr())
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := run.Signal(syscall.SIGHUP); err != nil {
		t.Fatal(err)
	}
	wait.For(t, "the outcome of a reload", func() bool {
		outcome = regexp.MustCompile(`(reloaded|refused to reload) the config.*\n`).FindString(run.Stderr()[before:])
		return outcome != ""
	})
	return outcome
}

// awaitAnswer asks the address that the process logged last.
func awaitAnswer(t *testing.T, run *program.Process, path, want string) {
	t.Helper()
	awaitLog(t, run, "address=")
	wait.For(t, path+" to answer "+want, func() bool {
		addresses := regexp.MustCompile(`address=(\S+)`).FindAllStringSubmatch(run.Stderr(), -1)
		response, err := http.Get("http://" + addresses[len(addresses)-1][1] + path)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return strings.Contains(fmt.Sprint(response.StatusCode, " ", string(body)), want)
	})
}

func TestSIGHUPReloadsAGoodConfigAndRefusesABadOne(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+testbed.Hide+`insert into jobs default values;
		create table mail (like jobs including all); grant all on mail to worker, watcher`)
	pager, hook := receivertest.NewPagerDuty(t), receivertest.NewWebhook(t)
	bed.Config(t, strings.Replace(testbed.Brisk, "unknown_after: 300ms\n", "", 1)+"http: 127.0.0.1:0\n"+pager.Config(), testbed.Queue)
	written, err := os.ReadFile(bed.Path())
	if err != nil {
		t.Fatal(err)
	}
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	first, config := string(written), "--config="+bed.Path()
	run := start(t, "run", config)
	wait.For(t, "a page", func() bool { return len(pager.Pages()) == 1 })

	for _, c := range []struct{ from, to, says string }{
		{"queues:", "qeues:", "did you mean"},
		{"status =", "stauts =", "does not exist"},
		{"role: worker}", "role: worker}, needs: [{table: nowhere}]", "nowhere"},
		{"role: worker", fmt.Sprintf("url: %q", bed.URL("nobody")), "worker.url"},
		{"watcher@", "nobody@", "login"},
		{"data_dir: data", "data_dir: other", "needs a restart"},
		{"127.0.0.1:0", taken.Addr().String(), "free address"},
	} {
		if outcome := hangUp(t, run, bed.Path(), strings.Replace(first, c.from, c.to, 1)); !strings.HasPrefix(outcome, "refused") || !strings.Contains(outcome, c.says) {
			t.Errorf("%s gave %s", c.to, outcome)
		}
	}
	awaitAnswer(t, run, "/metrics", "blindspot_config_last_reload_successful 0")
	awaitAnswer(t, run, "/queues/jobs", "503 blind")
	awaitAnswer(t, run, "/queues/mail", "404")

	second := first + "  - " + strings.Replace(testbed.Queue, "jobs", "mail", 1) + "\nenvironment: staging\n" + hook.Config()
	if outcome := hangUp(t, run, bed.Path(), second); !strings.Contains(outcome, "queues=2") {
		t.Fatal(outcome)
	}
	awaitAnswer(t, run, "/metrics", `blindspot_config_last_reload_successful{environment="staging"} 1`)
	awaitAnswer(t, run, "/queues/mail", "200 idle")
	wait.For(t, "the new receiver to hear of the open incident", func() bool { return len(hook.Events()) == 1 })
	bed.Exec(t, "create policy workers on jobs to worker using (true)")
	wait.For(t, "the end", func() bool { return pager.Pages()[0].Resolved && len(hook.Events()) > 1 })
	if pages, end := pager.Pages(), hook.Events()[1]; len(pages) != 1 || len(pages[0].Triggers) != 1 ||
		end.State.Phase != event.Resolved || end.Environment != "staging" || !strings.HasSuffix(pages[0].DedupKey, end.State.Incident) {
		t.Errorf("the incident did not carry on: %+v, %+v", pages, end.State)
	}

	blindspot(t, "drill", config).expect(t, 0, "PagerDuty took the recovery", "The webhook took the recovery")
	blindspot(t, "status", config).expect(t, 0, "posts to PagerDuty (3 posted, 0 waiting), posts to the webhook (4 posted")
	hook.Break(receivertest.Fault{Status: http.StatusForbidden})
	blindspot(t, "drill", "--timeout=1s", config).expect(t, exitFinding, "The webhook did not take the alert within 1s")
	if status := run.Stop(); status != 0 {
		t.Errorf("SIGTERM gave exit status %d", status)
	}
}

func TestAReloadNamesThePagesThatARemovedReceiverKeeps(t *testing.T) {
	t.Parallel()
	bed, pager := testbed.New(t, testbed.Jobs+testbed.Hide+"insert into jobs default values"), receivertest.NewPagerDuty(t)
	bed.Config(t, testbed.Brisk+"http: 127.0.0.1:0\n"+pager.Config(), testbed.Queue)
	written, err := os.ReadFile(bed.Path())
	if err != nil {
		t.Fatal(err)
	}
	run := start(t, "run", "--config="+bed.Path())
	awaitAnswer(t, run, "/metrics", `blindspot_receiver_deliveries_total{receiver="pagerduty"} 1`)
	hangUp(t, run, bed.Path(), strings.Replace(string(written), pager.Config(), "", 1))
	awaitLog(t, run, `by hand" receiver=pagerduty queues=[jobs]`)
}
