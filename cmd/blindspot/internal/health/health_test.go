package health_test

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/health"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/logtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newConfig(t *testing.T, queues ...string) *config.Config {
	t.Helper()
	cfg := streamtest.NewServer(t).Config(t)
	for _, name := range queues {
		cfg.Queues = append(cfg.Queues, config.Queue{Name: name})
	}
	return cfg
}

func beat(queue string, state event.Status) event.Heartbeat {
	return event.Heartbeat{
		Queue: queue, State: state, Since: time.Now(), LookedAt: time.Now(),
		Pending: new(int64(1200)), Hidden: new(int64(0)), Complete: true, Notices: event.Arriving,
	}
}

func leading(beats ...event.Heartbeat) health.Report { return health.Report{Queues: beats} }

// process is a running Serve whose report the test sets.
type process struct {
	report  atomic.Pointer[health.Report]
	reports atomic.Int64
	log     logtest.Buffer
}

func start(t *testing.T, cfg *config.Config, report health.Report) *process {
	t.Helper()
	p := &process{}
	p.report.Store(&report)
	conn := streamtest.Serve(t, cfg)
	before := conn.NATS.NumSubscriptions()
	done := make(chan error, 1)
	go func() {
		done <- health.Serve(t.Context(), cfg, conn, func() health.Report {
			p.reports.Add(1)
			return *p.report.Load()
		}, slog.New(slog.NewTextHandler(&p.log, nil)))
	}()
	t.Cleanup(func() { must(t, <-done) })
	wait.For(t, "the subscription", func() bool { return conn.NATS.NumSubscriptions() > before && conn.NATS.Flush() == nil })
	return p
}

func (p *process) get(t *testing.T, path string) (int, string) {
	t.Helper()
	address := regexp.MustCompile(`127\.0\.0\.1:\d+`)
	wait.For(t, "the address", func() bool { return address.MatchString(p.log.String()) })
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address.FindString(p.log.String())+path, nil)
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(body)
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func TestHealthzIsAboutBlindspotItself(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t, "jobs")
	cfg.HTTP = "127.0.0.1:0"
	p := start(t, cfg, health.Report{})
	stale := beat("jobs", event.Idle)
	stale.LookedAt = time.Now().Add(-time.Hour)
	for _, c := range []struct {
		report health.Report
		want   string
	}{
		{leading(beat("jobs", event.Blind)), "200 ok"},
		{health.Report{Standby: []string{"jobs"}}, "200 ok"},
		{health.Report{Notifier: true}, "200 ok"},
		{health.Report{}, "503 Queue jobs is not being looked at."},
		{leading(stale), "503 Queue jobs is not being looked at."},
		{leading(beat("jobs", event.Unknown)), "503 The state of queue jobs is unknown."},
		{health.Report{Notifier: true, Problems: []string{"Slack refuses the token."}}, "503 Slack refuses the token."},
	} {
		p.report.Store(&c.report)
		code, body := p.get(t, "/healthz")
		contains(t, fmt.Sprint(code, " ", body), c.want)
	}
}

func TestHealthzFailsWhileNATSIsDownThoughNoEventWaits(t *testing.T) {
	t.Parallel()
	nats := streamtest.NewServer(t)
	cfg := nats.Config(t)
	cfg.HTTP = "127.0.0.1:0"
	p := start(t, cfg, health.Report{Notifier: true})
	nats.Stop()
	wait.For(t, "a 503", func() bool {
		code, body := p.get(t, "/healthz")
		return code == http.StatusServiceUnavailable && strings.Contains(body, "not connected to NATS")
	})
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t, "jobs", "mail", "spare")
	cfg.HTTP = "127.0.0.1:0"
	_, body := start(t, cfg, health.Report{
		Queues:  []event.Heartbeat{beat("jobs", event.Stalled), {Queue: "mail", State: event.Unknown}},
		Standby: []string{"spare"}, Unstored: 2, Notifier: true, SlackPosted: 7,
	}).get(t, "/metrics")
	contains(t, body, `blindspot_queue_state{queue="jobs",state="stalled"} 1`, `blindspot_queue_state{queue="jobs",state="blind"} 0`,
		`blindspot_queue_pending_jobs{queue="jobs"} 1200`, `blindspot_queue_leader{queue="spare"} 0`,
		"blindspot_unstored_events 2", "blindspot_slack_posts_total 7", "blindspot_healthy 0", "go_goroutines")
	if strings.Contains(body, `hidden_jobs{queue="mail"}`) {
		t.Error("a count that is not known is given")
	}
}

func TestATakenAddressFailsAtOnce(t *testing.T) {
	t.Parallel()
	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	cfg := newConfig(t)
	cfg.HTTP = taken.Addr().String()
	err = health.Serve(t.Context(), cfg, streamtest.Serve(t, cfg), nil, slog.New(slog.DiscardHandler))
	contains(t, fmt.Sprint(err), cfg.HTTP, "free address")
}

func TestPingsOnlyWhileAllIsWatched(t *testing.T) {
	t.Parallel()
	for name, first := range map[string]health.Report{
		"unknown queue":    leading(beat("jobs", event.Unknown)),
		"no one leads":     {Standby: []string{"jobs"}},
		"a notifier alone": {Notifier: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var pings atomic.Int64
			service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { pings.Add(1) }))
			t.Cleanup(service.Close)
			cfg := newConfig(t, "jobs")
			other := *cfg
			cfg.PingURL = config.Secret(service.URL)
			p := start(t, cfg, first)
			wait.For(t, "a second look at the report", func() bool { return p.reports.Load() > 2 })
			if pings.Load() > 0 {
				t.Fatal("pinged while the queue was not watched")
			}
			if blind := leading(beat("jobs", event.Blind)); len(first.Queues) > 0 {
				p.report.Store(&blind)
			} else {
				start(t, &other, blind)
			}
			wait.For(t, "a ping", func() bool { return pings.Load() > 0 })
		})
	}
}

func TestAFailedPingIsLoggedWithoutTheURL(t *testing.T) {
	t.Parallel()
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	t.Cleanup(service.Close)
	cfg := newConfig(t, "jobs")
	cfg.PingURL = config.Secret(service.URL + "/secret")
	p := start(t, cfg, leading(beat("jobs", event.Idle)))
	wait.For(t, "the warning", func() bool { return strings.Contains(p.log.String(), "cannot call ping_url") })
	if strings.Contains(p.log.String(), "secret") {
		t.Errorf("logged the URL: %s", p.log.String())
	}
}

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
	var beats []event.Heartbeat
	for i := range 500 {
		names, beats = append(names, fmt.Sprint("q", i)), append(beats, beat(fmt.Sprint("q", i), event.Working))
	}
	cfg := newConfig(t, names...)
	cfg.Slack.Token = "token"
	start(t, cfg, health.Report{Queues: beats[:450], Standby: names[450:]})
	start(t, cfg, health.Report{Queues: beats[450:], Standby: names[:450]})
	notifier := start(t, cfg, health.Report{Notifier: true, SlackPosted: 4})
	_, table := survey(t, cfg, 3, health.Healthy)
	contains(t, table, "q499 working", "1,200 0 arriving looked", "leads 450 queues, stands by for 50", "4 posted")

	notifier.report.Store(&health.Report{Notifier: true, Problems: []string{"Slack refuses \x1b[2J."}})
	_, table = survey(t, cfg, 3, health.Finding)
	contains(t, table, `Problem: Slack refuses \x1b[2J.`)
}

func TestStatusNeverTakesAStoredStateForTheCurrentOne(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t, "jobs", "mail")
	jobs, mail := eventtest.NewScript("jobs"), eventtest.NewScript("mail")
	blind := beat("jobs", event.Blind)
	blind.Incident = jobs.State(event.Blind, 3, 3).Incident
	mail.State(event.Idle, 0, 0)
	conn := streamtest.Serve(t, cfg)
	must(t, conn.Publish(streamtest.Patient(t), jobs.Events[0]))
	must(t, conn.Publish(streamtest.Patient(t), mail.Events[0]))

	status, table := survey(t, cfg, 0, health.CannotTell)
	contains(t, table, "mail not watched - - - - none; last stored as idle", "No process answers")
	text, err := json.Marshal(status.Queues[1])
	must(t, err)
	contains(t, string(text), `"state":"unknown"`, `"watched":false`, `"last_stored":{`)

	cfg.Slack.Token = "token"
	start(t, cfg, leading(blind))
	_, table = survey(t, cfg, 1, health.Finding)
	contains(t, table, "jobs blind", "mail not watched", "jobs: Policy tenant_jobs hides", blind.Incident, "No notifier is running")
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
