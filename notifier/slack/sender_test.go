package slack

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/notifier/internal/delivery"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// bubble runs the receiver with its real waits, on a simulated clock, against the stand-in.
type bubble struct {
	*testing.T
	slack      *slackfake.Server
	client     *delivery.Client
	dispatcher *delivery.Dispatcher
}

func (*bubble) Confirm(context.Context) error { return nil }
func (*bubble) Save(context.Context) error    { return nil }
func (*bubble) SaveSoon()                     {}

func (b *bubble) RoundTrip(r *http.Request) (response *http.Response, err error) {
	defer func() {
		if recover() != nil {
			response, err = nil, errors.New("connection reset")
		}
	}()
	if trace := httptrace.ContextClientTrace(r.Context()); trace != nil {
		trace.GotConn(httptrace.GotConnInfo{})
	}
	recorder := httptest.NewRecorder()
	b.slack.ServeHTTP(recorder, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return recorder.Result(), nil
}

func inBubble(t *testing.T, webhook bool, test func(b *bubble)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bubble{T: t, slack: slackfake.New(slackfake.Options{})}
		defer func(real http.RoundTripper) { http.DefaultTransport = real }(http.DefaultTransport)
		http.DefaultTransport = b
		cfg := &config.Config{Slack: config.Slack{QueueSlack: config.QueueSlack{Channel: "#ops", Mention: "<!here>"}}}
		if webhook {
			cfg.Slack.WebhookURL = config.Secret(b.slack.WebhookURL())
		} else {
			cfg.Slack.Token, cfg.Slack.APIURL = slackfake.Token, b.slack.APIURL()
		}
		log := slog.New(slog.DiscardHandler)
		receiver := New(cfg, log)
		l := ledger.New(nil, receiver.Track(), time.Time{})
		l.Damped = true
		b.client = delivery.NewClient(receiver, log)
		b.dispatcher = b.client.NewDispatcher(l, b)
		ctx, stop := context.WithCancel(t.Context())
		b.dispatcher.Start(ctx)
		defer b.dispatcher.Wait()
		defer stop()
		test(b)
		if violations := b.slack.Violations(); len(violations) > 0 {
			t.Errorf("Slack's limits were broken: %q", violations)
		}
	})
}

// see gives several queues a state at once.
func (b *bubble) see(status event.Status, queues ...string) {
	b.dispatcher.Update(func(l *ledger.Ledger) bool {
		for _, queue := range queues {
			state := event.State{Queue: queue, State: status, Incident: "i", Phase: event.Opened, Pending: new(int64(3)), Hidden: new(int64(3))}
			state.Cause = &event.Cause{Code: event.PolicyFilter, Summary: "The cause of " + queue + "."}
			if status.Healthy() {
				state.Phase = event.Resolved
			}
			l.Apply(event.NewState("/blindspot/app", time.Now(), state))
		}
		return true
	})
}

// after lets time pass, and then checks how many messages were posted with the words.
func (b *bubble) after(d time.Duration, words string, least, most int) {
	b.Helper()
	time.Sleep(d)
	var all []string
	for _, m := range b.slack.Messages() {
		all = append(all, m.Posted().Text)
	}
	if n := len(slices.DeleteFunc(slices.Clone(all), func(text string) bool { return !strings.Contains(text, words) })); n < least || n > most {
		b.Fatalf("%d messages hold %q, want %d to %d:\n%s", n, words, least, most, strings.Join(all, "\n--\n"))
	}
}

func (b *bubble) drained() {
	b.Helper()
	if waiting, _ := b.client.Counts(); waiting > 0 || len(b.client.Problems()) > 0 {
		b.Fatalf("%d are waiting; problems: %q", waiting, b.client.Problems())
	}
}

func withTokenAndWebhook(t *testing.T, test func(b *bubble)) {
	t.Run("token", func(t *testing.T) { inBubble(t, false, test) })
	t.Run("webhook", func(t *testing.T) { inBubble(t, true, test) })
}

func TestSlowAnswersRepeatNothingAndHoldUpNothing(t *testing.T) {
	withTokenAndWebhook(t, func(b *bubble) {
		b.slack.Inject(slackfake.Fault{Delay: 13 * time.Second})
		b.see(event.Blind, "one")
		time.Sleep(time.Second)
		b.see(event.Blind, "two")
		b.after(2*time.Second, "two is blind", 1, 1)
		b.see(event.Working, "one")
		b.after(100*time.Second, "", 3, 3)
		b.drained()
	})
}

func TestPostsThatAreNeverAnsweredAreSeldomRepeated(t *testing.T) {
	for name, fault := range map[string]slackfake.Fault{"too slow": {Delay: time.Hour}, "reset": {LoseReply: true}} {
		t.Run(name, func(t *testing.T) {
			withTokenAndWebhook(t, func(b *bubble) {
				for _, fault.Method = range []string{slackfake.Post, slackfake.Webhook} {
					b.slack.Inject(fault)
				}
				b.see(event.Blind, "one")
				time.Sleep(10 * time.Second)
				b.see(event.Blind, "two")
				b.after(4*time.Second, "two is blind", 1, 2)
				b.after(86*time.Second, "one is blind", 1, 3)
				b.after(time.Hour, "one is blind", 1, 5)
				b.after(0, testPostText, 0, maxTestPosts)

				b.slack.Heal()
				b.see(event.Blind, "three")
				b.after(time.Minute, testPostText, 0, 0)
				b.drained()
			})
		})
	}
}

func TestAnUnansweredIncidentHoldsUpNoLaterNewsOfItsQueue(t *testing.T) {
	inBubble(t, true, func(b *bubble) {
		b.slack.Inject(slackfake.Fault{LoseReply: true})
		b.see(event.Stalled, "jobs")
		time.Sleep(10 * time.Minute)
		b.see(event.Blind, "jobs")
		b.after(2*time.Second, "jobs is blind", 1, 1)
		b.see(event.Working, "jobs")
		b.after(2*time.Second, "already over", 1, 1)
		b.see(event.Partial, "jobs")
		b.after(1900*time.Millisecond, "jobs is partial", 1, 1) // its first repeat is due at 2 s
	})
}

func TestNoAlertWaitsForASearchOfTheHistory(t *testing.T) {
	inBubble(t, false, func(b *bubble) {
		b.slack.Inject(slackfake.Fault{Method: slackfake.History, Hang: true, Times: 1})
		b.slack.Inject(slackfake.Fault{Method: slackfake.Post, LoseReply: true, Times: 1})
		b.see(event.Blind, "lost")
		time.Sleep(5 * time.Second)
		b.see(event.Blind, "jobs")
		b.after(time.Second, "jobs is blind", 1, 1)
		b.after(2*time.Minute, "", 2, 2)
		b.drained()
	})
}

func TestAnOutageEndsWithEachAlertPostedOnceAndWhole(t *testing.T) {
	for name, fault := range map[string]slackfake.Fault{"503": {Status: 503}, "internal error": {Error: "internal_error"}} {
		t.Run(name, func(t *testing.T) {
			withTokenAndWebhook(t, func(b *bubble) {
				b.slack.Inject(fault)
				for i := range 5 {
					b.see(event.Blind, fmt.Sprint("queue", i))
					time.Sleep(5 * time.Minute)
				}
				b.slack.Heal()
				time.Sleep(25 * time.Second)
				for i := range 5 {
					b.after(0, fmt.Sprint("queue", i), 1, 1)
				}
				b.after(0, "Slack refused", 0, 0)
				b.drained()
			})
		})
	}
}

var refusals = map[string]slackfake.Fault{
	"payload": {Error: "invalid_arguments"}, "unknown code": {Error: "never_heard_of"}, "403": {Status: 403}, "500": {Status: 500},
}

func TestARefusedMessageHoldsUpNoOtherAndIsKept(t *testing.T) {
	for name, fault := range refusals {
		t.Run(name, func(t *testing.T) {
			withTokenAndWebhook(t, func(b *bubble) {
				fault.Holding = "poison"
				b.slack.Inject(fault)
				b.see(event.Blind, "poison", "beside", "with", "near")
				time.Sleep(time.Minute)
				b.see(event.Blind, "later")
				b.after(3*time.Second, "later is blind", 1, 1)
				b.after(3*time.Minute, "beside is blind", 1, 1)
				if waiting, _ := b.client.Counts(); waiting != 1 || !strings.Contains(fmt.Sprint(b.client.Problems()), "Slack") {
					b.Errorf("%d are waiting; problems: %q", waiting, b.client.Problems())
				}
				b.slack.Heal()
				b.after(time.Minute, "poison is blind", 1, 1)
				b.drained()
			})
		})
	}
}

func TestARefusedCauseIsLeftOutAndItsEditsHoldUpNoOther(t *testing.T) {
	inBubble(t, false, func(b *bubble) {
		b.slack.Inject(slackfake.Fault{Holding: "cause of bad", Error: "never_heard_of"})
		b.see(event.Blind, "bad")
		b.after(15*time.Second, "Queue bad is blind\n<!here>", 1, 1)
		b.see(event.Blind, "good")
		time.Sleep(2 * time.Second)
		b.see(event.Working, "good")
		time.Sleep(4 * time.Second)
		if text := b.slack.Messages()[1].Text; !strings.Contains(text, "Resolved") {
			b.Errorf("not edited: %s", text)
		}
		time.Sleep(time.Minute)
		edits := b.slack.Calls(slackfake.Update)
		time.Sleep(time.Minute)
		if b.slack.Calls(slackfake.Update) > edits {
			b.Error("the refused edit is tried for ever")
		}
		b.drained()
	})
}

func TestAnUnansweredReplyIsNotMistakenForAnother(t *testing.T) {
	inBubble(t, false, func(b *bubble) {
		b.see(event.Blind, "one", "two")
		time.Sleep(5 * time.Second)
		b.slack.Inject(slackfake.Fault{Holding: "one recovered", Delay: time.Hour, Times: 1})
		b.slack.Inject(slackfake.Fault{Holding: "two recovered", Status: 503, Times: 1})
		b.see(event.Working, "one")
		time.Sleep(time.Second)
		b.see(event.Working, "two")
		b.after(2*time.Minute, "one recovered", 1, 1)
		b.after(0, "two recovered", 1, 1)
		b.drained()
	})
}

// Under any mix of failures, every incident's end reaches Slack once they stop, within Slack's limits.
func TestRandomFailuresLoseNoAlert(t *testing.T) {
	faults := []slackfake.Fault{
		{Status: 503}, {Hang: true}, {LoseReply: true}, {Delay: 13 * time.Second}, {Delay: time.Hour}, {RetryAfter: 5 * time.Second},
		{Error: "never_heard_of"}, {Error: "invalid_blocks"}, {Error: "not_in_channel"},
	}
	methods := []string{"", slackfake.Post, slackfake.Webhook, slackfake.History, slackfake.Update}
	for seed := range uint64(40) {
		inBubble(t, seed%3 == 0, func(b *bubble) {
			random, open := rand.New(rand.NewPCG(seed, 0)), []string{}
			const queues = 8
			for i := range queues {
				fault := faults[random.IntN(len(faults))]
				fault.Method, fault.Times = methods[random.IntN(len(methods))], 1+random.IntN(4)
				b.slack.Inject(fault)
				open = append(open, fmt.Sprint("queue", i))
				b.see(event.Blind, open[len(open)-1])
				time.Sleep(time.Duration(random.IntN(3)*random.IntN(5000)) * time.Millisecond)
				if random.IntN(2) == 0 {
					b.see(event.Working, open[0])
					open = open[1:]
				}
			}
			b.see(event.Working, open...)
			time.Sleep(20 * time.Second)
			b.slack.Heal()
			time.Sleep(5 * time.Minute)
			b.Log("seed", seed)
			for i := range queues {
				b.after(0, fmt.Sprintf("Queue queue%d recovered", i), 1, 3)
			}
			b.after(0, testPostText, 0, maxTestPosts) // deleting one can fail too
			b.drained()
		})
	}
}
