package notifier

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/receivertest"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/notifier/pagerduty"
	"github.com/blindspot-pg/blindspot/notifier/webhook"
)

// pagingRig adds stand-ins for PagerDuty and a webhook. test/receivers has the real Alertmanager.
type pagingRig struct {
	*rig
	pager *receivertest.PagerDuty
	hook  *receivertest.Webhook
}

func newPagingRig(t *testing.T) *pagingRig {
	r := &pagingRig{newRig(t, slackfake.Options{}), receivertest.NewPagerDuty(t), receivertest.NewWebhook(t)}
	cfg, err := config.Parse("b.yaml", []byte(r.pager.Config()+r.hook.Config()))
	if err != nil {
		t.Fatal(err)
	}
	r.cfg.PagerDuty, r.cfg.Webhook, r.conn.Environment = cfg.PagerDuty, cfg.Webhook, "staging"
	t.Cleanup(func() {
		for _, secret := range []string{receivertest.RoutingKey, receivertest.WebhookPath, "/v2/enqueue"} {
			if strings.Contains(r.logged.String(), secret) {
				t.Errorf("the log holds %s", secret)
			}
		}
	})
	return r
}

func (r *pagingRig) toPager() *Notifier { return r.notifier(pagerduty.New(r.cfg)) }
func (r *pagingRig) toHook() *Notifier  { return r.notifier(webhook.New(r.cfg, r.conn)) }

func (r *pagingRig) eventually(want []string, got func() []string) {
	r.Helper()
	defer func() {
		if r.Failed() {
			r.Logf("got %q", got())
		}
	}()
	wait.For(r, fmt.Sprintf("%q", want), func() bool { return slices.Equal(got(), want) })
}

// expectPages waits for these alerts, each as its queue, the states that it was told and "resolved".
func (r *pagingRig) expectPages(want ...string) {
	r.Helper()
	r.eventually(want, func() (got []string) {
		for _, page := range r.pager.Pages() {
			words := []string{page.Triggers[0].Component}
			for _, trigger := range page.Triggers {
				words = append(words, trigger.Details["state"])
			}
			if page.Resolved {
				words = append(words, "resolved")
			}
			got = append(got, strings.Join(slices.Compact(words), " "))
		}
		return got
	})
}

func (r *pagingRig) expectPosted(want ...string) {
	r.Helper()
	r.eventually(want, func() (got []string) {
		for _, e := range r.hook.Events() {
			got = append(got, fmt.Sprint(e.Queue, " ", e.State.Phase, " ", e.State.State))
		}
		return got
	})
}

// step returns a state that meets the schema.
func step(queue string, phase event.Phase, status event.Status) event.State {
	state := blind(queue)
	state.State, state.Phase, state.FoundBy, state.Canary = status, phase, event.BySweep, event.Failed
	state.Cause.Policies = []event.Policy{{Name: "own_jobs", Using: "false"}}
	state.Cause.Fixes = []event.Fix{{Summary: "Drop it.", SQL: "DROP POLICY own_jobs ON jobs;"}}
	return state
}

func opens(queue string) event.State { return step(queue, event.Opened, event.Blind) }
func ends(queue string) event.State  { return step(queue, event.Resolved, event.Working) }

func TestAnIncidentOpensChangesAndEndsOnceThroughOutagesAndCrashes(t *testing.T) {
	for name, fault := range map[string]receivertest.Fault{
		"error":       {Status: http.StatusBadGateway},
		"rate limit":  {Status: http.StatusTooManyRequests, RetryAfter: "1"},
		"redirect":    {Status: http.StatusFound},
		"lost answer": {Taken: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newPagingRig(t)
			healPager, healHook := r.pager.Break(fault), r.hook.Break(fault)
			first := []process{r.run(r.toPager()), r.run(r.toHook())}
			opening, recount := step("jobs", event.Opened, event.Stalled), step("jobs", event.Updated, event.Blind)
			recount.Hidden = new(int64(2))
			r.publish(opening)
			wait.For(t, "a failure of each", func() bool { return r.pager.Calls() > 0 && r.hook.Calls() > 0 })
			r.publish(step("jobs", event.Updated, event.Blind), recount, ends("jobs"))
			for _, p := range first {
				p.kill()
			}
			r.run(r.toPager())
			r.run(r.toHook())
			healPager()
			healHook()
			r.expectPages("jobs stalled blind resolved")
			r.expectPosted("jobs opened stalled", "jobs updated blind", "jobs resolved working")

			page := r.pager.Pages()[0].Triggers
			if last := page[len(page)-1]; !strings.Contains(last.Summary, "[staging] Queue jobs in database app is blind: 3 of 3 jobs hidden. Policy own_jobs") ||
				last.Severity != "critical" || last.Details["sql"] != opening.Cause.Fixes[0].SQL {
				t.Errorf("the page is %+v", last)
			}
			if e := r.hook.Events()[0]; !reflect.DeepEqual(e.State.Cause, opening.Cause) || e.Environment != "staging" {
				t.Errorf("the webhook did not get the whole event: %+v", e)
			}
		})
	}
}

func TestEachReceiverHasItsOwnPositionAndSharesSilencesAndDrills(t *testing.T) {
	r := newPagingRig(t)
	r.slack.Inject(slackfake.Fault{Error: "token_revoked"})
	toSlack, toPager, toHook := r.lead(), r.run(r.toPager()), r.run(r.toHook())
	r.publish(opens("jobs"))
	r.expectPages("jobs blind") // although Slack is down
	r.expectPosted("jobs opened blind")
	for _, queue := range []string{"jobs", "quiet"} {
		if _, err := silence(streamtest.Patient(r), r.conn, queue, time.Now().Add(time.Hour), time.Minute); err != nil {
			t.Fatal(err)
		}
	}
	r.publish(opens("quiet"), ends("jobs"))
	r.expectPages("jobs blind resolved") // a silence does not keep a page open
	r.expectPosted("jobs opened blind", "jobs resolved working")

	toSlack.stop()
	toHook.stop()
	r.slack.Heal()
	drill := Drill{Timeout: time.Minute, Progress: func(string) {}}
	if result, err := drill.run(streamtest.Patient(r), r.notifier(nil), r.toPager(), r.toHook()); err != nil || !result.Recovered || !result.Alone {
		t.Fatalf("the drill gave %+v, %v", result, err)
	}
	r.expectPosted("jobs opened blind", "jobs resolved working", "drill opened blind", "drill resolved working")
	if _, err := Silence(streamtest.Patient(r), r.conn, "quiet", time.Time{}); err != nil {
		t.Fatal(err)
	}
	r.expectPages("jobs blind resolved", "drill blind resolved", "quiet blind")
	if summary := r.pager.Pages()[1].Triggers[0].Summary; !strings.Contains(summary, "DRILL") || len(toPager.Health().Problems) > 0 {
		t.Errorf("the drill's page is %q, with problems %q", summary, toPager.Health().Problems)
	}
}

func TestStatesChooseWhatOpensAnAlert(t *testing.T) {
	r := newPagingRig(t)
	r.cfg.PagerDuty.States = []event.Status{event.Blind}
	r.run(r.toPager())
	r.publish(step("slow", event.Opened, event.Stalled), ends("slow"),
		step("jobs", event.Opened, event.Stalled), step("jobs", event.Updated, event.Blind), step("jobs", event.Updated, event.Unknown), ends("jobs"))
	r.expectPages("jobs blind unknown resolved")
}

func TestANewReceiverGetsNoSecretFromAnEventOfFormat1(t *testing.T) {
	r := newPagingRig(t)
	const secret = "sk_live_0123456789"
	e := event.NewState("/blindspot/app", time.Now(), opens("jobs"))
	e.Masked, e.State.Cause = false, &event.Cause{
		Code: event.PolicyError, Summary: "Policy p raises an error for worker: " + secret,
		Policies: []event.Policy{{Using: secret}}, Fixes: []event.Fix{{Summary: "Undo it.", SQL: secret}},
	}
	wait.For(t, "NATS to store an event", func() bool { return r.conn.Publish(t.Context(), e) == nil })
	r.run(r.toPager())
	r.run(r.toHook())
	wait.For(t, "both alerts", func() bool { return len(r.pager.Pages()) > 0 && len(r.hook.Events()) > 0 })
	if sent, _ := json.Marshal([]any{r.pager.Pages(), r.hook.Events()}); strings.Contains(string(sent), secret) {
		t.Errorf("sent %s", sent)
	}
}

func TestARefusedAlertHoldsUpNoOther(t *testing.T) {
	r := newPagingRig(t)
	fault := receivertest.Fault{
		Status: http.StatusBadRequest, Body: `{"errors": ["too odd for ` + receivertest.RoutingKey + `"]}`,
		Only: func(body []byte) bool { return bytes.Contains(body, []byte("of-odd")) },
	}
	r.pager.Break(fault)
	heal := r.hook.Break(fault)
	toPager, toHook := r.run(r.toPager()), r.run(r.toHook())
	r.publish(opens("odd"))
	r.awaitProblem(toPager, "queue odd for good (HTTP 400 Bad Request: too odd for [key])")
	r.awaitProblem(toHook, "webhook.secret")
	r.publish(opens("jobs"))
	r.expectPages("jobs blind")
	r.expectPosted("jobs opened blind")
	if calls := r.pager.Calls(); calls != 2 {
		t.Errorf("PagerDuty got %d requests, though its 400 is final", calls)
	}
	heal()
	r.expectPosted("jobs opened blind", "odd opened blind")
}

func TestAlertsAreKeptUntilAWrongKeyIsCorrected(t *testing.T) {
	r := newPagingRig(t)
	right := *r.cfg
	r.cfg.PagerDuty.RoutingKey, r.cfg.Webhook.Key = "wrong", "wrong"
	toPager, toHook := r.run(r.toPager()), r.run(r.toHook())
	r.publish(opens("jobs"), ends("jobs"))
	r.awaitProblem(toPager, "pagerduty.routing_key")
	r.awaitProblem(toHook, "HTTP 401")
	wait.For(t, "both events to be read", func() bool { return toHook.Health().Waiting == 2 })
	toPager.stop()
	toHook.stop()

	r.cfg = &right
	r.run(r.toPager())
	r.expectPages("jobs blind resolved")
	// The events expire meanwhile, so the webhook gets what the ledger has of them.
	events, err := r.conn.Stream(streamtest.Patient(r))
	if err == nil {
		err = events.Purge(streamtest.Patient(r))
	}
	if err != nil {
		t.Fatal(err)
	}
	r.run(r.toHook())
	r.expectPosted("jobs opened blind", "jobs resolved unknown")
}

func TestAWebhookThatIsGoneGetsNoMoreRequests(t *testing.T) {
	r := newPagingRig(t)
	r.hook.Break(receivertest.Fault{Status: http.StatusGone})
	toHook := r.run(r.toHook())
	r.publish(opens("jobs"))
	r.awaitProblem(toHook, "HTTP 410")
	drill := Drill{Timeout: time.Second, Progress: func(string) {}}
	if result, err := drill.run(streamtest.Patient(r), r.toHook()); err != nil || result.Alerted || r.hook.Calls() != 1 {
		t.Errorf("after %d requests, a drill gave %+v, %v", r.hook.Calls(), result, err)
	}
}

func TestAStormKeepsToPagerDutysLimits(t *testing.T) {
	r := newPagingRig(t)
	for i := range 150 {
		state := opens(fmt.Sprint("q", i, strings.Repeat("x", 100)))
		state.Cause.Summary = strings.Repeat("é", 2000)
		r.conn.Environment = strings.Repeat("e", 63)
		r.publish(state)
	}
	r.run(r.toPager())
	wait.For(t, "more pages than one burst", func() bool { return len(r.pager.Pages()) > 31 })
	if calls := r.pager.Calls(); calls > 120 {
		t.Errorf("PagerDuty got %d requests", calls)
	}
}

func TestAPageKeepsItsIdentityAndHearsWhatASilenceHeldBack(t *testing.T) {
	r := newPagingRig(t)
	toPager := r.run(r.toPager())
	r.publish(step("jobs", event.Opened, event.Stalled))
	r.expectPages("jobs stalled")
	if _, err := silence(streamtest.Patient(r), r.conn, "jobs", time.Now().Add(time.Hour), time.Minute); err != nil {
		t.Fatal(err)
	}
	r.conn.Environment = "renamed"
	r.publish(step("jobs", event.Updated, event.Blind), opens("other"))
	r.expectPages("jobs stalled", "other blind")
	if _, err := Silence(streamtest.Patient(r), toPager.conn, "jobs", time.Time{}); err != nil {
		t.Fatal(err)
	}
	r.expectPages("jobs stalled blind", "other blind")
	if group := r.pager.Pages()[0].Triggers[1].Group; group != "staging" {
		t.Errorf("the alert's environment became %s", group)
	}

	next := opens("jobs")
	next.Incident = "whose-forerunner-lost-its-end"
	r.publish(next)
	r.expectPages("jobs stalled blind resolved", "other blind", "jobs blind")
}
