package notifier

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/notifier/slack"
)

// BenchmarkStoredToSlack measures from the embedded server's acknowledgement of
// an opening to its arrival in Slack. Run it with -benchtime 100x.
func BenchmarkStoredToSlack(b *testing.B) {
	arrived := make(chan time.Time, 1)
	fake, err := slackfake.Start(slackfake.Options{Pace: quickPace, OnMessage: func(m slackfake.Message) { arrived <- m.At }})
	if err != nil {
		b.Fatal(err)
	}
	defer fake.Close()
	cfg := streamtest.Config(b)
	cfg.Slack = config.Slack{Token: slackfake.Token, APIURL: fake.APIURL(), QueueSlack: config.QueueSlack{Channel: "#ops"}}
	log := slog.New(slog.DiscardHandler)
	n := New(cfg, streamtest.Serve(b, cfg), log, slack.NewWithTiming(cfg, log, quickPace, time.Minute))
	n.timing.unwatched = time.Hour
	ctx, stop := context.WithCancel(b.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = n.Run(ctx) })
	defer running.Wait()
	defer stop()
	wait.For(b, "a leader", func() bool { return n.Health().Leading })

	var delays []time.Duration
	for b.Loop() {
		time.Sleep(2 * saveDelay) // each alert meets a notifier at rest
		if err := n.conn.Publish(ctx, event.NewState("/blindspot/app", time.Now(), blind(fmt.Sprint("queue", len(delays))))); err != nil {
			b.Fatal(err)
		}
		stored := time.Now()
		delays = append(delays, (<-arrived).Sub(stored))
	}
	slices.Sort(delays)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(delays[len(delays)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(delays[len(delays)*9/10].Seconds()*1000, "p90-ms")
}
