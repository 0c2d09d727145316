package notifier

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/lease"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/testutil/logtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/notifier/internal/delivery"
	"github.com/blindspot-pg/blindspot/notifier/slack"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// quickPace is the stand-in's least time between two posts to a channel.
const quickPace = 20 * time.Millisecond

// quick has short waits, and limits so long that a busy machine cannot reach them.
var quick = timing{
	lease: lease.Timing{Renew: 500 * time.Millisecond, Valid: time.Minute, Takeover: 2 * time.Minute, Poll: 50 * time.Millisecond, Request: 10 * time.Second},
	retry: 200 * time.Millisecond, answer: 10 * time.Second, tick: 50 * time.Millisecond, unwatched: time.Hour, lookBack: time.Minute,
}

// rig is a real NATS server, a Slack stand-in and a config for both.
type rig struct {
	*testing.T
	server        *streamtest.Server
	conn          *stream.Conn
	slack         *slackfake.Server
	cfg           *config.Config
	timing        timing
	pace, timeout time.Duration // Slack's
	logged        logtest.Buffer
}

func newRig(t *testing.T, options slackfake.Options) *rig {
	t.Helper()
	t.Parallel()
	r := &rig{T: t, server: streamtest.NewServer(t), timing: quick, timeout: time.Minute}
	if options.Pace == 0 {
		options.Pace = quickPace
	}
	r.pace = options.Pace
	var err error
	r.slack, err = slackfake.Start(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		r.slack.Close()
		if violations := r.slack.Violations(); len(violations) > 0 {
			t.Errorf("Slack's limits were broken: %q", violations)
		}
		if log := r.logged.String(); strings.Contains(log, slackfake.Token) || strings.Contains(log, "stand-in-secret") {
			t.Error("the log holds a secret")
		}
		if t.Failed() {
			t.Logf("log:\n%s\nSlack:\n%s", r.logged.String(), strings.Join(r.firstLines(), "\n"))
		}
	})
	r.cfg = r.server.Config(t)
	r.cfg.Slack = config.Slack{Token: slackfake.Token, APIURL: r.slack.APIURL(), QueueSlack: config.QueueSlack{Channel: "#ops", Mention: "<!here>"}}
	r.conn = streamtest.Serve(t, r.cfg)
	return r
}

func (r *rig) useWebhook() {
	r.cfg.Slack.Token, r.cfg.Slack.WebhookURL = "", config.Secret(r.slack.WebhookURL())
}

// process is a notifier with a connection of its own.
type process struct {
	*Notifier
	stop func()
}

// kill cuts the notifier off from NATS first, so that it saves nothing more.
func (p process) kill() {
	p.conn.Close()
	p.stop()
}

// notifier returns a notifier for a receiver, or for Slack if that is nil.
func (r *rig) notifier(receiver Receiver) *Notifier {
	cfg, log := *r.cfg, slog.New(slog.NewTextHandler(&r.logged, nil))
	if receiver == nil {
		receiver = slack.NewWithTiming(&cfg, log, r.pace, r.timeout)
	}
	n := New(&cfg, streamtest.Serve(r, &cfg), log, receiver)
	n.timing, n.client.Timing = r.timing, delivery.Timing{FirstRetry: r.pace, MaxRetry: 15 * r.pace, Grace: 10 * time.Second}
	return n
}

func (r *rig) start() process { return r.run(r.notifier(nil)) }

func (r *rig) run(n *Notifier) process {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- n.Run(ctx) }()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			r.Errorf("Run returned %v", err)
		}
	})
	r.Cleanup(stop)
	return process{n, stop}
}

func (r *rig) lead() process {
	p := r.start()
	wait.For(r, "a leader", func() bool { return p.Health().Leading })
	return p
}

func (r *rig) publish(states ...event.State) {
	r.Helper()
	for _, state := range states {
		e := event.NewState("/blindspot/app", state.Since, state)
		wait.For(r, "NATS to store an event", func() bool { return r.conn.Publish(r.Context(), e) == nil })
	}
}

func blind(queue string) event.State {
	return event.State{
		Queue: queue, Table: "public." + queue, Role: "worker", State: event.Blind, Since: time.Now(),
		Incident: "of-" + queue, Phase: event.Opened, Pending: new(int64(3)), Hidden: new(int64(3)), Complete: true,
		Cause: &event.Cause{Code: event.PolicyFilter, Summary: "Policy own_jobs lets no job through."},
	}
}

func fixed(queue string) event.State {
	state := blind(queue)
	state.State, state.Previous, state.Phase, state.Cause = event.Working, event.Blind, event.Resolved, nil
	return state
}

// await returns the first message whose notification text holds, or once held, the words.
func (r *rig) await(words string) slackfake.Message {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	m, err := r.slack.Wait(ctx, func(m slackfake.Message) bool {
		return strings.Contains(m.Text, words) || strings.Contains(m.Posted().Text, words)
	})
	if err != nil {
		r.Fatalf("waiting for %q: %v", words, err)
	}
	return m
}

func (r *rig) awaitProblem(p process, words string) {
	r.Helper()
	wait.For(r, "a problem about "+words, func() bool { return strings.Contains(strings.Join(p.Health().Problems, " "), words) })
}

// firstLines gives each message as first posted, with replies indented.
func (r *rig) firstLines() (lines []string) {
	for _, m := range r.slack.Messages() {
		line, _, _ := strings.Cut(m.Posted().Text, "\n")
		if m.ThreadTS != "" {
			line = "> " + line
		}
		lines = append(lines, line)
	}
	return lines
}

// expect waits until nothing is left to post, and then holds Slack to exactly
// these messages, each given by words of its first line.
func (r *rig) expect(p process, want ...string) {
	r.Helper()
	r.await(want[len(want)-1])
	wait.For(r, "nothing to be waiting", func() bool { h := p.Health(); return h.Leading && h.Waiting == 0 })
	if got := r.firstLines(); !slices.EqualFunc(got, want, strings.Contains) {
		r.Fatalf("Slack has %q, want %q", got, want)
	}
}
