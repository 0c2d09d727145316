package notifier

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/notifier/alertmanager"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/pagerduty"
	"github.com/blindspot-pg/blindspot/notifier/slack"
	"github.com/blindspot-pg/blindspot/notifier/webhook"
)

// BenchmarkStorm has many queues go blind at once and then recover, and measures until a
// receiver has been told everything. The services' rate limits are lifted, so that it
// shows blindspot's own work. Run it with -benchtime 3x.
func BenchmarkStorm(b *testing.B) {
	for _, name := range []string{"slack", "pagerduty", "alertmanager", "webhook"} {
		for _, queues := range []int{100, 1000} {
			b.Run(fmt.Sprintf("%s/%d", name, queues), func(b *testing.B) {
				for b.Loop() {
					b.StopTimer()
					storm(b, name, queues)
					b.StartTimer()
				}
				b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N*queues), "ms/queue")
			})
		}
	}
}

// storm runs the benchmark's timer only from the first event to the last delivery.
func storm(b *testing.B, receiver string, queues int) {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = fmt.Fprintf(w, `{"ok": true, "channel": "C123", "ts": "%d.000000"}`, time.Now().UnixMicro())
	}))
	defer service.Close()
	cfg, log, url := streamtest.NewServer(b).Config(b), slog.New(slog.DiscardHandler), config.Secret(service.URL)
	states := []event.Status{event.Blind}
	cfg.Slack = config.Slack{Token: "xoxb-1", APIURL: service.URL + "/", QueueSlack: config.QueueSlack{Channel: "#ops"}}
	cfg.PagerDuty = config.PagerDuty{APIURL: url, RoutingKey: "key", States: states}
	cfg.Alertmanager = config.Alertmanager{URLs: []config.Secret{url}, States: states}
	cfg.Webhook = config.Webhook{URL: url, Key: "key", States: states}
	conn, pager := streamtest.Serve(b, cfg), pagerduty.New(cfg)
	pager.Limiter.SetLimit(rate.Inf)
	n := New(cfg, conn, log, map[string]Receiver{
		"slack": slack.NewWithTiming(cfg, log, time.Millisecond, time.Minute), "pagerduty": pager,
		"alertmanager": alertmanager.New(cfg, log), "webhook": webhook.New(cfg, conn),
	}[receiver])
	n.timing.unwatched = time.Hour
	ctx, stop := context.WithCancel(b.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = n.Run(ctx) })
	defer running.Wait()
	defer stop()
	wait.For(b, "a leader", func() bool { return n.Health().Leading })

	b.StartTimer()
	defer b.StopTimer()
	for round, state := range []func(string) event.State{blind, fixed} {
		for i := range queues {
			if err := conn.Publish(ctx, event.NewState("/blindspot/app", time.Now(), state(fmt.Sprint("queue", i)))); err != nil {
				b.Fatal(err)
			}
		}
		for done := false; !done; time.Sleep(time.Millisecond) {
			n.term.Load().dispatcher.View(func(l *ledger.Ledger) { done = int(l.Cursor) == (round+1)*queues && n.Health().Waiting == 0 })
		}
	}
}
