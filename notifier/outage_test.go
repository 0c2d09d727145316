package notifier

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/slack"
)

// explained is an opening with a cause and a fix of the usual length, and an incident of its own.
func explained(queue string) event.State {
	state, policy := blind(queue), "tenant_"+rand.Text()[:8]
	state.Incident = rand.Text()
	state.Cause = &event.Cause{
		Code:    event.PolicyFilter,
		Summary: fmt.Sprintf("Policy %s on public.%s hides jobs from worker; it reads app.tenant, unset in the worker's session.", policy, queue),
		Fixes: []event.Fix{
			{Summary: "Have the worker set app.tenant before it polls, to the tenant whose jobs it is to take."},
			{Summary: "Add a policy for worker.", SQL: fmt.Sprintf("CREATE POLICY %s_worker ON public.%s TO worker USING (true) WITH CHECK (true);", policy, queue)},
		},
	}
	return state
}

// BenchmarkFlappingDuringAnOutage has 1,000 queues open and end 20 incidents each while Slack
// is down. The memory is the whole process's, with the embedded NATS. Run it with -benchtime 1x.
func BenchmarkFlappingDuringAnOutage(b *testing.B) {
	const queues, incidents = 1000, 20
	fake, err := slackfake.Start(slackfake.Options{})
	if err != nil {
		b.Fatal(err)
	}
	defer fake.Close()
	fake.Inject(slackfake.Fault{Status: 503})
	cfg, log := streamtest.Config(b), slog.New(slog.DiscardHandler)
	cfg.Slack = config.Slack{Token: slackfake.Token, APIURL: fake.APIURL(), QueueSlack: config.QueueSlack{Channel: "#ops"}}
	n := New(cfg, streamtest.Serve(b, cfg), log, slack.New(cfg, log))
	n.timing.unwatched = time.Hour
	ctx, stop := context.WithCancel(b.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = n.Run(ctx) })
	defer running.Wait()
	defer stop()
	wait.For(b, "a leader", func() bool { return n.Health().Leading })

	var published uint64
	for b.Loop() {
		for range incidents {
			for _, state := range []func(string) event.State{explained, fixed} {
				for i := range queues {
					if err := n.conn.Publish(ctx, event.NewState("/blindspot/app", time.Now(), state(fmt.Sprint("queue", i)))); err != nil {
						b.Fatal(err)
					}
				}
				published += queues
				wait.For(b, "the events to be applied", func() (applied bool) {
					n.term.Load().dispatcher.View(func(l *ledger.Ledger) { applied = l.Cursor >= published })
					return applied
				})
			}
		}
	}
	if err := n.term.Load().Save(ctx); err != nil {
		b.Log(err)
	}
	bucket, err := n.conn.JS.Stream(ctx, "KV_"+n.conn.BucketName(bucketName))
	if err != nil {
		b.Fatal(err)
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.Sys)/1e6, "peak-MB")
	b.ReportMetric(float64(bucket.CachedInfo().State.Bytes)/1e3, "stored-kB")
	b.ReportMetric(float64(n.Health().Waiting), "waiting")
}
