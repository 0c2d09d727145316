package slack

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// flap hides a job for 1 s in every 14, and returns what is posted.
func (m *model) flap(length time.Duration) (posted []string) {
	for end := m.now.Add(length); m.now.Before(end); m.advance(12 * time.Second) {
		m.see("jobs", event.Blind)
		posted = append(posted, m.deliver()...)
		m.see("jobs", event.Working)
		posted = append(posted, m.deliver()...)
	}
	return posted
}

func TestFlappingIsSaidOnce(t *testing.T) {
	for webhook, want := range map[config.Secret][]string{
		"": {
			"@ Queue jobs is blind", "reply Queue jobs recovered", "@ linked Queue jobs is blind again", "broadcast reply Queue jobs recovered",
			"@ linked Queue jobs is flapping, with 3 incidents so far, and is now blind: 2 of 3 jobs hidden",
			"@ linked Queue jobs is flapping, with 261 incidents", "@ linked Queue jobs is flapping, with 519 incidents",
		},
		"hook": {"@ Queue jobs is blind", "Queue jobs recovered", "@ Queue jobs is blind", "Queue jobs recovered", "@ Queue jobs is flapping"},
	} {
		m := newModel(t, webhook)
		if got := m.flap(150 * time.Minute); !slices.EqualFunc(got, want, strings.HasPrefix) {
			t.Errorf("posted %q", got)
		}
		if webhook == "" && !strings.Contains(m.edits[len(m.edits)-1].Text, "is flapping, with 643 incidents so far, and is healthy at present") {
			t.Errorf("the message reads %s", m.edits[len(m.edits)-1].Text)
		}
		m.restart()
		m.see("jobs", event.Idle)
		m.advance(9 * time.Minute)
		m.expect()
		m.advance(time.Minute)
		if got := m.deliver(); len(got) != 1 || !strings.Contains(got[0], "recovered after flapping for 2 h 29 min, with 643 incidents: 2 jobs hidden") {
			t.Errorf("posted %q", got)
		}
		m.see("jobs", event.Blind)
		m.expect("@ Queue jobs is blind")
	}
}

func TestAnIncidentThatOutlastsTheFlappingIsRemindedOf(t *testing.T) {
	m := newModel(t, "")
	m.flap(time.Minute)
	m.see("jobs", event.Blind)
	m.advance(time.Hour)
	m.expect("@ linked Queue jobs is still blind after 1 h")
	m.see("jobs", event.Working)
	m.see("jobs", event.Idle, func(s *event.State) { s.Removed = true })
	m.expect("broadcast reply Queue jobs was removed")
}

func TestAQueueThatFlapsAndThenStaysBlindCallsPeopleOnceMore(t *testing.T) {
	for webhook, want := range map[config.Secret]string{"": "@ linked Queue jobs is still blind after 11 min", "hook": "@ Queue jobs is still blind after 11 min"} {
		m := newModel(t, webhook)
		m.flap(time.Minute)
		m.see("jobs", event.Blind)
		m.advance(9 * time.Minute)
		m.expect()
		m.restart()
		m.advance(2 * time.Minute)
		m.expect(want)
		m.see("jobs", event.Working)
		m.see("jobs", event.Blind)
		m.advance(20 * time.Minute)
		m.expect()
	}
}

func TestFlappingHeartbeatsAreSaidOnce(t *testing.T) {
	m := newModel(t, "")
	heartbeats := ledger.NewHeartbeatMonitor(m.Ledger, 30*time.Second)
	m.see("jobs", event.Idle)
	var posted []string
	for step := range 400 {
		if step%10 == 0 || step > 200 {
			heartbeats.Heartbeat("jobs", m.now)
		}
		heartbeats.Check(m.now, true, 0)
		m.advance(5 * time.Second)
		posted = append(posted, m.deliver()...)
	}
	want := []string{"is unwatched", "watched again", "unwatched again", "watched again", "is flapping", "recovered after flapping"}
	if !slices.EqualFunc(posted, want, strings.Contains) {
		t.Errorf("posted %q", posted)
	}
}

// However a queue flaps, people are called three times at most, the first hidden
// jobs are always among the reasons, and the alert ends.
func TestFlappingCallsPeopleThreeTimesAtMost(t *testing.T) {
	statuses := []event.Status{event.Blind, event.Partial, event.Stalled, event.Stalled, event.Unknown, event.Working, event.Working, event.Idle}
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t, rapid.SampledFrom([]config.Secret{"", "hook"}).Draw(t, "webhook"))
		calls, hid := 0, false
		for range rapid.IntRange(1, 50).Draw(t, "steps") {
			status := rapid.SampledFrom(statuses).Draw(t, "status")
			m.see("jobs", status, func(s *event.State) {
				s.Cause = &event.Cause{Code: rapid.SampledFrom([]event.Code{event.NoWorker, event.NotConsumed}).Draw(t, "code")}
			})
			called := strings.Count(fmt.Sprint(m.deliver()), "@")
			calls += called
			if calls > 3 || status.Hiding() && !hid && called == 0 {
				t.Fatalf("%d calls in all, and %d for %s", calls, called, status)
			}
			hid = hid || status.Hiding()
			if rapid.IntRange(0, 9).Draw(t, "restart") == 0 {
				m.restart()
			}
			m.advance(time.Duration(rapid.IntRange(0, 10).Draw(t, "seconds")) * time.Second)
		}
		m.see("jobs", event.Idle)
		for range 2 {
			m.advance(time.Hour)
			m.deliver()
		}
		if len(m.Alerts) > 0 {
			t.Fatalf("left: %+v", m.Alerts[0])
		}
	})
}

func TestTheLedgerStopsGrowingDuringAnOutage(t *testing.T) {
	for _, webhook := range []config.Secret{"", "hook"} {
		for _, other := range []event.Status{event.Working, event.Partial} {
			m := newModel(t, webhook)
			size := func(rounds int) int {
				for range rounds {
					for _, status := range []event.Status{event.Blind, other} {
						for i := range 20 {
							m.see(fmt.Sprint("queue", i), status)
						}
					}
				}
				marshalled, _ := json.Marshal(m.Ledger)
				return len(marshalled)
			}
			if early, late := size(10), size(100); late > early*11/10 {
				t.Errorf("between blind and %s: from %d to %d bytes", other, early, late)
			}
		}
	}
}

func TestOnlyMentionsOfTheChannelLeaveTheThread(t *testing.T) {
	for mention, want := range map[string]string{
		"": "broadcast reply", "<@U1> <!subteam^S1>": "broadcast reply", "<@U1> <!channel>": "linked", "<!here>": "@ linked",
	} {
		m := newModel(t, "")
		m.threads.defaults.Mention = mention
		m.see("jobs", event.Stalled)
		m.deliver()
		m.see("jobs", event.Blind)
		m.expect(want + " Queue jobs is now blind")
	}
}

func TestEveryFirstLineNamesTheEnvironmentOrElseTheDatabase(t *testing.T) {
	for environment, want := range map[string]string{"": " [app] ", "<prod>": " [&lt;prod&gt;] "} {
		m := newModel(t, "")
		m.Environment = environment
		heartbeats := ledger.NewHeartbeatMonitor(m.Ledger, 30*time.Second)
		m.change("mail", "RLS on", event.Unproven)
		m.see("a", event.Blind)
		m.see("b", event.Blind)
		m.deliver()
		m.change("a", "Policy p was dropped.", event.Failed)
		m.deliver()
		m.flap(time.Minute)
		for range 10 {
			heartbeats.Check(m.now, true, 0)
			m.advance(5 * time.Second)
		}
		m.deliver()
		m.advance(time.Hour)
		m.deliver()
		for _, post := range slices.Concat(m.sent, m.edits) {
			if line, _, _ := strings.Cut(post.Text, "\n"); !strings.Contains(line, want) {
				t.Errorf("%q lacks %q", line, want)
			}
		}
	}
}
