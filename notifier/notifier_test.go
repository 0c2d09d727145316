package notifier

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

func TestIncidentIsOneMessageWithAThread(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	p := r.lead()
	r.publish(blind("jobs"))
	alert := r.await("Queue jobs is blind: 3 of 3 jobs hidden from role worker")
	if live := slices.Compact(alert.Live()); alert.Channel != "#ops" || !slices.Equal(live, []string{"!here"}) {
		t.Errorf("alert in %s with %q", alert.Channel, live)
	}
	more := blind("jobs")
	more.Phase, more.Pending, more.Hidden = event.Updated, new(int64(9)), new(int64(9))
	r.publish(more)
	if r.await("9 of 9").TS != alert.TS {
		t.Error("new counts made a new message")
	}
	r.publish(fixed("jobs"))
	if r.await("9 jobs hidden from role worker at the peak\n").ThreadTS != alert.TS || r.await("Resolved after").TS != alert.TS {
		t.Error("the end is not in the alert and its thread")
	}
	r.publish(blind("jobs"))
	if back := r.await("blind again"); back.ThreadTS != "" || !strings.Contains(back.Text, alert.TS) || !slices.Contains(back.Live(), "!here") {
		t.Errorf("the return does not call the channel and link to the thread: %+v", back)
	}
	r.expect(p, "is blind", "recovered", "blind again")
	if calls := r.slack.Calls(slackfake.History); calls > 0 || p.Health().Posted != 3 {
		t.Errorf("%d calls of history, health %+v", calls, p.Health())
	}
}

func TestHundredQueuesMakeAFewMessages(t *testing.T) {
	r := newRig(t, slackfake.Options{Pace: time.Second})
	r.lead()
	for _, step := range []struct {
		state func(string) event.State
		words string
	}{{blind, "%s"}, {fixed, "Queue %s recovered"}} {
		before, began := len(r.slack.Messages()), time.Now()
		for i := range 100 {
			r.publish(step.state(fmt.Sprintf("queue_%03d", i)))
		}
		allowed := 5 + int(time.Since(began).Seconds())*2
		for i := range 100 {
			words := fmt.Sprintf(step.words, fmt.Sprintf("queue_%03d", i))
			wait.For(t, words, func() bool {
				return slices.ContainsFunc(r.slack.Messages(), func(m slackfake.Message) bool { return strings.Contains(m.Posted().Render(), words) })
			})
		}
		if posted := len(r.slack.Messages()) - before; posted > allowed {
			t.Errorf("%d messages for one migration", posted)
		}
	}
}

func TestWebhookGetsOpeningAndEnd(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	r.useWebhook()
	r.slack.Inject(slackfake.Fault{Error: "no_service"})
	p := r.lead()
	partial := blind("jobs")
	partial.State, partial.Phase = event.Partial, event.Updated
	r.publish(blind("jobs"), partial)
	r.awaitProblem(p, "slack.webhook_url")
	r.slack.Heal()
	r.await("is blind")
	r.publish(fixed("jobs"))
	r.expect(p, "is blind", "recovered")
}

func TestFirstStartSkipsHistoryButNotRecentEvents(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	opened, ended, open := blind("old"), fixed("old"), blind("standing")
	opened.Since, ended.Since, open.Since = time.Now().AddDate(0, -2, 0), time.Now().AddDate(0, -1, 0), time.Now().AddDate(0, -1, 0)
	r.publish(opened, ended, open, blind("recent"), fixed("recent"))
	r.expect(r.start(), "standing is blind", "already over: queue recent", "recent recovered")
}

func TestFirstStartTakesOnlyLastStatesFromBeforeItsHorizon(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	r.publish(blind("old"), fixed("old"), blind("standing"))
	r.timing.lookBack = 0
	r.expect(r.start(), "standing is blind")
}

func TestMalformedEventsHoldUpNothing(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	p := r.lead()
	r.publish(blind("first"))
	r.await("first is blind")
	const head = `{"specversion":"1.0","id":"1","type":"blindspot.state.v1","time":"2027-01-01T00:00:00Z",`
	for _, bad := range []string{"", "{", head + `"subject":"jobs","data":null}`, head + `"subject":"jobs","data":{"pending":"x"}}`,
		head + `"subject":"other","data":{"state":"blind","incident":"i"}}`, `{"specversion":"1.0","id":"2","type":"blindspot.state.v9"}`} {
		if _, err := r.conn.JS.Publish(streamtest.Patient(r), r.conn.Subjects.State("jobs"), []byte(bad)); err != nil {
			t.Fatal(err)
		}
	}
	r.publish(blind("jobs"))
	r.expect(p, "first is blind", "jobs is blind")
}

func TestSilenceHoldsAnIncidentUntilLiftedOrOver(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	p := r.lead()
	silenceUntil := func(queue string, until time.Time) {
		if _, err := silence(streamtest.Patient(r), r.conn, queue, until, time.Minute); err != nil {
			t.Fatal(err)
		}
	}
	silenceUntil("lifted", time.Now().Add(time.Hour))
	silenceUntil("expires", time.Now().Add(time.Hour))
	r.publish(blind("lifted"), blind("expires"), blind("other"))
	r.expect(p, "other is blind")
	silenceUntil("lifted", time.Time{})
	r.expect(p, "other is blind", "lifted is blind")
	silenceUntil("expires", time.Now().Add(200*time.Millisecond))
	r.expect(p, "other is blind", "lifted is blind", "expires is blind")
	if left, err := Silences(streamtest.Patient(r), r.conn); err != nil || len(left) > 0 {
		t.Errorf("silences left: %v, %v", left, err)
	}
}

func TestDeadDetectorIsReportedOnceAndItsReturnToo(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	r.timing.unwatched = time.Second
	r.cfg.Queues = []config.Queue{{Name: "listed"}, {Name: "removed"}}
	idle := func(queue string) event.State { return event.State{Queue: queue, State: event.Idle, Since: time.Now()} }
	removed := idle("removed")
	removed.Removed = true
	r.publish(idle("elsewhere"), removed)
	r.lead()
	alert := r.await("2 queues are unwatched")
	if text := alert.Render(); !strings.Contains(text, "listed") || !strings.Contains(text, "elsewhere") || len(alert.Live()) > 0 {
		t.Errorf("the alert is %q", text)
	}
	if err := r.conn.NATS.Publish(r.conn.Subjects.Heartbeat("listed"), nil); err != nil {
		t.Fatal(err)
	}
	if r.await("listed is watched again").ThreadTS != alert.TS {
		t.Error("the return is not in the alert's thread")
	}
}

func TestDrill(t *testing.T) {
	for name, test := range map[string]struct {
		running, refused bool
	}{"beside a notifier": {running: true}, "alone": {}, "refused": {running: true, refused: true}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, slackfake.Options{})
			r.cfg.Queues = []config.Queue{{Name: "drill-jobs"}, {Name: "jobs", Slack: config.QueueSlack{Channel: "#jobs", Mention: "<@U1>"}}}
			drill := Drill{Like: "jobs", Timeout: time.Minute, Progress: func(string) {}}
			r.publish(blind("real"))
			var running process
			if test.running {
				running = r.lead()
				r.expect(running, "real is blind")
			}
			if test.refused {
				drill.Timeout = time.Second
				r.slack.Inject(slackfake.Fault{Error: "not_in_channel"})
				r.publish(blind("jobs"))
				r.awaitProblem(running, "#jobs")
			}
			result, err := drill.run(streamtest.Patient(r), r.notifier(nil))
			if err != nil || result.Alerted == test.refused || result.Recovered == test.refused || result.Alone == test.running {
				t.Fatalf("result %+v, %v", result, err)
			}
			if test.refused {
				if !strings.Contains(strings.Join(result.Problems, " "), "#jobs (not_in_channel)") {
					t.Errorf("problems: %q", result.Problems)
				}
				return
			}
			if m := r.await("DRILL, not a real incident. Queue drill_-jobs is blind"); m.Channel != "#jobs" || !strings.Contains(m.Posted().Text, "<@U1>") {
				t.Errorf("the drill is %+v", m)
			}
			if !test.running {
				r.expect(r.start(), "DRILL", "DRILL", "real is blind")
			}
		})
	}
}
