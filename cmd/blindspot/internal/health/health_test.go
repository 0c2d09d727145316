package health_test

import (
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

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/health"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/testutil/logtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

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

func heartbeat(queue string, state event.Status) event.Heartbeat {
	return event.Heartbeat{
		Queue: queue, State: state, Since: time.Now(), LookedAt: time.Now(),
		Pending: new(int64(1200)), Hidden: new(int64(0)), Complete: true, Notices: event.Arriving, OldestWaitSeconds: new(int64(75)),
		Sources: []event.WorkerSource{
			{Name: event.PollTrigger, InUse: true}, {Name: event.StatStatements, Enable: "create the extension"}, {Name: event.StatActivity, InUse: true},
		},
	}
}

func leading(heartbeats ...event.Heartbeat) health.Report { return health.Report{Queues: heartbeats} }

func toSlack(delivered uint64) []health.Receiver {
	return []health.Receiver{{Name: "slack", Delivered: delivered}}
}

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
	stale := heartbeat("jobs", event.Idle)
	stale.LookedAt = time.Now().Add(-time.Hour)
	for _, c := range []struct {
		report health.Report
		want   string
	}{
		{leading(heartbeat("jobs", event.Blind)), "200 ok"},
		{health.Report{Standby: []string{"jobs"}}, "200 ok"},
		{health.Report{Receivers: toSlack(0)}, "200 ok"},
		{health.Report{}, "503 Queue jobs is not being probed."},
		{health.Report{Detector: true, Receivers: toSlack(0)}, "503 Queue jobs is not being probed."},
		{health.Report{Standby: []string{"jobs"}, Unconfirmed: []string{"jobs"}}, "503 A standby cannot confirm that the leader of queue jobs"},
		{leading(stale), "503 Queue jobs is not being probed."},
		{leading(heartbeat("jobs", event.Unknown)), "503 The state of queue jobs is unknown."},
		{health.Report{Receivers: toSlack(0), Problems: []string{"Slack refuses the token."}}, "503 Slack refuses the token."},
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
	p := start(t, cfg, health.Report{Receivers: toSlack(0)})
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
		Queues:  []event.Heartbeat{heartbeat("jobs", event.Stalled), {Queue: "mail", State: event.Unknown}},
		Standby: []string{"spare"}, Unstored: 2, Receivers: toSlack(7),
	}).get(t, "/metrics")
	contains(t, body, `blindspot_queue_state{queue="jobs",state="stalled"} 1`, `blindspot_queue_state{queue="jobs",state="blind"} 0`,
		`blindspot_queue_pending_jobs{queue="jobs"} 1200`, `blindspot_queue_leader{queue="spare"} 0`,
		`blindspot_queue_oldest_wait_seconds{queue="jobs"} 75`, `blindspot_queue_source_in_use{queue="jobs",source="pg_stat_statements"} 0`,
		"blindspot_unstored_events 2", "blindspot_slack_posts_total 7", "blindspot_healthy 0", "go_goroutines")
	if strings.Contains(body, `hidden_jobs{queue="mail"}`) || strings.Contains(body, `wait_seconds{queue="mail"}`) {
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
		"unknown queue":    leading(heartbeat("jobs", event.Unknown)),
		"no one leads":     {Standby: []string{"jobs"}},
		"a notifier alone": {Receivers: toSlack(0)},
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
			wait.For(t, "the report to be read again", func() bool { return p.reports.Load() > 2 })
			if pings.Load() > 0 {
				t.Fatal("pinged while the queue was not watched")
			}
			if blind := leading(heartbeat("jobs", event.Blind)); len(first.Queues) > 0 {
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
	p := start(t, cfg, leading(heartbeat("jobs", event.Idle)))
	wait.For(t, "the warning", func() bool { return strings.Contains(p.log.String(), "cannot call ping_url") })
	if strings.Contains(p.log.String(), "secret") {
		t.Errorf("logged the URL: %s", p.log.String())
	}
}
