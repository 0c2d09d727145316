package slack

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/slack/internal/api"
)

// The ledger's bounds, as docs/slack.md gives them.
const maxReplies, maxBacklog = 10, 1000

// model runs a ledger on a clock of its own, against a Slack that takes everything.
type model struct {
	rapid.TB
	*ledger.Ledger
	threads *threads
	cfg     *config.Config
	now     time.Time
	open    map[string]event.State
	sent    []api.Post
	edits   []api.Post
}

func newModel(t rapid.TB, webhook config.Secret) *model {
	m := &model{TB: t, now: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), open: map[string]event.State{}}
	m.cfg = &config.Config{Slack: config.Slack{WebhookURL: webhook, QueueSlack: config.QueueSlack{Channel: "#ops", Mention: "<!here>"}}}
	m.reset(m.now, true)
	return m
}

func (m *model) reset(horizon time.Time, damped bool) {
	m.threads = newThreads(m.cfg, func(_, ts string) string { return "https://example.com/" + ts })
	m.Ledger = ledger.New(nil, m.threads, horizon)
	m.Damped = damped
}

// unpack loads JSON that was stored in a format.
func unpack(l *ledger.Ledger, format int, marshalled []byte) error {
	packed, err := ledger.Pack(marshalled)
	if err != nil {
		return err
	}
	value, _ := json.Marshal(ledger.Head{Format: format, Gzip: packed})
	return l.Unpack(value, nil)
}

// see applies the event that a detector would publish for a verdict.
func (m *model) see(queue string, status event.Status, adjust ...func(*event.State)) {
	state, open := m.open[queue]
	if !open {
		state = event.State{Queue: queue, Role: "worker", Pending: new(int64(3)), Hidden: new(int64(2)), Complete: true}
	}
	state.Previous, state.State, state.Since = state.State, status, m.now
	switch {
	case !status.Healthy() && open:
		state.Phase = event.Updated
	case !status.Healthy():
		state.Phase, state.Incident, state.OpenedAt = event.Opened, fmt.Sprint(queue, m.now.UnixNano()), m.now
	case open:
		state.Phase = event.Resolved
	}
	m.open[queue] = state
	if status.Healthy() {
		delete(m.open, queue)
	}
	for _, f := range adjust {
		f(&state)
	}
	m.Apply(event.NewState("/blindspot/app", m.now, state))
	m.now = m.now.Add(time.Second)
}

func (m *model) change(queue, summary string, canary event.Canary) {
	m.Apply(event.NewChange("/blindspot/app", m.now, event.Change{Queue: queue, Role: "worker", Summary: summary, RLSStarted: true, Canary: canary}))
}

func (m *model) advance(by time.Duration) {
	m.now = m.now.Add(by)
	m.Tick(m.now)
}

func (m *model) restart() {
	value, err := json.Marshal(m.Ledger)
	if err == nil {
		m.reset(time.Time{}, m.Damped)
		err = unpack(m.Ledger, ledger.Format, value)
	}
	if err != nil {
		m.Fatal(err)
	}
}

// deliver returns each post's first line, marked "reply", "broadcast reply", "linked" and "@" as it applies.
func (m *model) deliver() (lines []string) {
	m.ApplySilences(m.now)
	for routes := m.Routes(); len(routes) > 0; routes = m.Routes() {
		channel := routes[0].Destination
		if routes[0].Edits {
			r := m.threads.planEdit(m.Ledger, channel)
			m.threads.byGroup[r.group].Shown, m.edits = r.revision, append(m.edits, r.post)
			continue
		}
		r, ts := m.threads.planPost(m.Due(routes[0]), *m.Destination(channel), full, m.now), ""
		if !m.threads.webhook {
			ts = fmt.Sprintf("%09d", len(m.sent))
		}
		send := r.post
		m.Delivered(ledger.Receipt{Destination: channel, Keys: send.Keys, ID: ts, Broadcast: send.Broadcast}, m.now)
		m.Destination(channel).Dropped -= r.dropped
		m.sent = append(m.sent, send)
		line, _, _ := strings.Cut(send.Text, "\n")
		_, line, _ = strings.Cut(line, " ")
		line = strings.TrimPrefix(line, "[app] ")
		if send.TS != "" {
			line = "reply " + line
		}
		if strings.Contains(send.Text, "|Open the incident's thread>") {
			line = "linked " + line
		}
		if send.Broadcast {
			line = "broadcast " + line
		}
		if strings.Contains(send.Text, "<!here>") {
			line = "@ " + line
		}
		lines = append(lines, line)
	}
	return lines
}

func (m *model) expect(prefixes ...string) {
	m.Helper()
	if got := m.deliver(); !slices.EqualFunc(got, prefixes, strings.HasPrefix) {
		m.Fatalf("posted %q, want %q", got, prefixes)
	}
}

func TestPeopleAreMentionedOnceWhenJobsAreFirstHidden(t *testing.T) {
	m := newModel(t, "")
	m.see("jobs", event.Unknown)
	m.expect("Queue jobs is unknown")
	m.see("jobs", event.Stalled)
	m.expect("reply Queue jobs is now stalled")
	m.see("jobs", event.Blind)
	m.expect("@ linked Queue jobs is now blind")
	m.see("jobs", event.Blind)
	m.expect()
	m.see("jobs", event.Blind, func(s *event.State) { s.Cause = &event.Cause{Code: event.NoPolicy} })
	m.expect("reply Queue jobs is blind for another reason")
	m.change("jobs", "Policy p was dropped.", event.Unproven)
	m.expect("reply The rules for role worker on queue jobs changed: Policy p was dropped")
	m.see("jobs", event.Unknown)
	m.see("jobs", event.Partial)
	m.expect("reply Queue jobs is now partial: 2 of 3 jobs hidden from role worker")
	m.see("jobs", event.Partial, func(s *event.State) { s.Gap = &event.Gap{From: m.now.Add(-time.Minute), To: m.now} })
	m.expect("reply Queue jobs is still partial after a break in watching")
	m.see("jobs", event.Partial, func(s *event.State) { s.Gap = &event.Gap{From: m.now.Add(-time.Second), To: m.now} })
	m.expect()
	m.see("jobs", event.Idle, func(s *event.State) { s.Removed = true })
	m.expect("broadcast reply Queue jobs was removed from the config")
}

func TestPeopleAreMentionedOnceWhenNoWorkerRuns(t *testing.T) {
	because := func(code event.Code) func(*event.State) {
		return func(s *event.State) { s.Cause = &event.Cause{Code: code} }
	}
	for _, webhook := range []config.Secret{"", "https://hooks.example/1"} {
		m := newModel(t, webhook)
		m.see("dead", event.Stalled, because(event.NoWorker))
		m.expect("@ Queue dead is stalled: 3 jobs waiting, and no worker connected")

		broadcast := "@ linked "
		if webhook != "" {
			broadcast = "@ "
		}
		m.see("jobs", event.Stalled, because(event.NotConsumed))
		m.expect("Queue jobs is stalled: 3 jobs visible")
		m.see("jobs", event.Stalled, because(event.NoWorker))
		m.expect(broadcast + "Queue jobs is stalled for another reason: 3 jobs waiting, and no worker")
		m.restart()
		m.see("jobs", event.Stalled, because(event.NotConsumed))
		m.see("jobs", event.Stalled, because(event.NoWorker))
		if again := m.deliver(); strings.Contains(fmt.Sprint(again), "@") {
			t.Errorf("a worker in a crash loop calls people again: %q", again)
		}
		m.see("jobs", event.Blind, because(event.SessionDiffers))
		m.expect(broadcast + "Queue jobs is now blind: 2 of 3 jobs hidden from the running worker")
	}
}

func TestAnIncidentEndsInTheWordsOfItsStage(t *testing.T) {
	m := newModel(t, "")
	at := func(stage event.Stage) func(*event.State) {
		return func(s *event.State) { s.Cause = &event.Cause{Code: event.PolicyFilter, Stage: stage} }
	}
	m.see("jobs", event.Blind, at(event.StageClaim))
	m.expect("@ Queue jobs is blind: 2 of 3 jobs hidden from role worker")
	m.see("jobs", event.Blind, at(event.StageWrite))
	m.expect("reply Queue jobs is blind for another reason: role worker cannot finish 2 of 3 jobs")
	m.see("jobs", event.Unknown, func(s *event.State) { s.Cause = &event.Cause{Code: event.Unreachable} })
	m.deliver()
	m.see("jobs", event.Idle)
	m.expect("reply Queue jobs recovered after 3 s: role worker could not finish 2 jobs at the peak")
}

func TestReturnKeepsItsThreadForTenMinutes(t *testing.T) {
	m := newModel(t, "")
	for _, step := range []struct {
		after time.Duration
		want  string
	}{{0, "@ Queue jobs is blind"}, {9 * time.Minute, "@ linked Queue jobs is blind again"}, {10*time.Minute + time.Second, "@ Queue jobs is blind"}} {
		m.advance(step.after)
		m.see("jobs", event.Blind)
		m.expect(step.want)
		m.see("jobs", event.Working)
		m.deliver()
	}
}

func TestAgainIsSaidOnlyOfTheSameState(t *testing.T) {
	m := newModel(t, "")
	m.Damped = false
	for _, step := range []struct {
		state event.Status
		want  string
	}{
		{event.Unknown, "Queue jobs is unknown:"},
		{event.Blind, "@ linked Queue jobs is blind:"},
		{event.Blind, "@ linked Queue jobs is blind again:"},
		{event.Stalled, "broadcast reply Queue jobs is stalled:"},
	} {
		m.see("jobs", step.state)
		m.expect(step.want)
		m.see("jobs", event.Working)
		m.deliver()
	}
}

// Each event has counts of its own here, so a line shows which event its counts came from.
func TestNoLinePairsOneEventsStateWithAnothersCounts(t *testing.T) {
	statuses := []event.Status{event.Blind, event.Partial, event.Stalled, event.Unknown, event.Working}
	pair := regexp.MustCompile(`(blind|partial|stalled|unknown)[a-z ]*(?:: | \()(\d+) `)
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t, rapid.SampledFrom([]config.Secret{"", "hook"}).Draw(t, "webhook"))
		states := map[string]event.Status{}
		for _, n := range rapid.Permutation([]int64{1, 2, 3, 4, 5, 6, 7, 8}).Draw(t, "counts") {
			status, counted := rapid.SampledFrom(statuses).Draw(t, "status"), rapid.IntRange(0, 3).Draw(t, "counted") > 0
			m.see("jobs", status, func(s *event.State) {
				s.Pending, s.Hidden = nil, nil
				if counted {
					s.Pending, s.Hidden = &n, &n
				}
			})
			states[fmt.Sprint(n)] = status
			if rapid.Bool().Draw(t, "deliver") {
				m.deliver()
			}
		}
		m.deliver()
		for _, send := range slices.Concat(m.sent, m.edits) {
			for _, match := range pair.FindAllStringSubmatch(send.Text, -1) {
				if string(states[match[2]]) != match[1] {
					t.Fatalf("%q has the counts of an event that was %s", match[0], states[match[2]])
				}
			}
		}
	})
}

func TestReminderEachHour(t *testing.T) {
	m := newModel(t, "")
	m.see("a", event.Blind)
	m.see("b", event.Blind)
	m.expect("@ 2 queues are blind: 4 jobs hidden")
	m.advance(59 * time.Minute)
	m.expect()
	m.advance(time.Minute)
	m.advance(5 * time.Hour)
	m.expect("@ linked Still open: 2 queues are blind")
	m.see("a", event.Working)
	m.expect("broadcast reply Queue a recovered after 6 h: 2 jobs hidden")
	m.restart()
	m.advance(time.Hour)
	m.expect("@ linked Queue b is still blind after 7 h")
}

func TestWebhookGetsOpeningEscalationAndEnd(t *testing.T) {
	m := newModel(t, "hook")
	m.see("jobs", event.Stalled)
	m.expect("Queue jobs is stalled")
	m.see("jobs", event.Blind)
	m.expect("@ Queue jobs is now blind")
	m.see("jobs", event.Partial)
	m.advance(2 * time.Hour)
	m.expect()
	m.see("jobs", event.Working)
	m.see("jobs", event.Blind)
	m.expect("Queue jobs recovered", "@ Queue jobs is blind")
}

func TestHeadsUpIsQuietAndSaidOnce(t *testing.T) {
	m := newModel(t, "")
	m.change("proven", "RLS on", event.Passed)
	m.change("jobs", "RLS on", event.Unproven)
	m.expect("Heads-up: row-level security now applies to role worker on queue jobs")
	m.advance(time.Minute)
	m.change("jobs", "RLS on", event.Unproven)
	m.expect()
	m.change("overtaken", "RLS on", event.Unproven)
	m.see("overtaken", event.Blind)
	m.expect("@ Queue overtaken is blind")
}

func TestSilence(t *testing.T) {
	m := newModel(t, "")
	m.see("posted", event.Blind)
	m.deliver()
	until := m.now.Add(3 * time.Hour)
	m.SetSilences(map[string]time.Time{"posted": until, "brief": until, "lasting": until})
	m.see("brief", event.Blind)
	m.see("lasting", event.Blind)
	m.see("posted", event.Partial)
	m.expect()
	m.advance(3*time.Hour - time.Minute)
	m.see("brief", event.Working)
	m.see("lasting", event.Partial)
	m.expect()
	m.advance(time.Minute)
	m.expect("@ Queue lasting is partial", "@ linked Queue posted is still partial")
}

func TestUnlistedQueueIsAwaitedForADay(t *testing.T) {
	m := newModel(t, "")
	heartbeats := ledger.NewHeartbeatMonitor(m.Ledger, 30*time.Minute)
	listen := func(length time.Duration) {
		for end := m.now.Add(length); m.now.Before(end); m.now = m.now.Add(10 * time.Minute) {
			heartbeats.Check(m.now, true, 0)
		}
	}
	m.see("jobs", event.Idle)
	listen(24 * time.Hour)
	m.expect("Queue jobs is unwatched")
	listen(time.Hour)
	m.expect("broadcast reply Queue jobs was removed")
	listen(time.Hour)
	m.expect()
}

// A detector whose loop is stuck stops its heartbeats while its process and connections live on.
func TestStuckDetectorIsReportedAndPausesItsIncidentsReminders(t *testing.T) {
	m := newModel(t, "")
	heartbeats := ledger.NewHeartbeatMonitor(m.Ledger, 30*time.Second)
	m.see("jobs", event.Blind)
	m.deliver()
	heartbeats.Heartbeat("jobs", m.now)
	for range 7 {
		heartbeats.Check(m.now, true, 0)
		m.advance(5 * time.Second)
	}
	m.expect("Queue jobs is unwatched: no heartbeat from its detector")
	if text := m.sent[1].Text; !strings.Contains(text, "is stuck") {
		t.Errorf("the alert does not allow for a stuck detector: %s", text)
	}
	m.advance(time.Hour)
	m.expect("broadcast reply Queue jobs is still unwatched")
	heartbeats.Heartbeat("jobs", m.now)
	m.expect("broadcast reply Queue jobs is watched again")
}

func TestBacklogIsBoundedAndSaysSo(t *testing.T) {
	m := newModel(t, "")
	m.Damped = false
	for range 200 {
		m.see("flapping", event.Blind)
		m.see("flapping", event.Working)
	}
	if m.Waiting() > maxReplies+1 {
		t.Errorf("%d are waiting for one queue", m.Waiting())
	}
	for i := range maxBacklog + 4 {
		m.see(fmt.Sprint("queue", i), event.Blind)
		m.see(fmt.Sprint("queue", i), event.Working)
	}
	m.advance(time.Hour)
	if got := m.deliver(); !strings.HasPrefix(got[0], "5 incidents began and ended") || len(got) > 40 {
		t.Errorf("posted %d, first %q", len(got), got[0])
	}
}

// Whatever piles up, and whenever the process restarts, Slack hears of each
// queue's openings and ends once and in turn, and then all is forgotten.
func TestEveryIncidentIsToldOnceInOrder(t *testing.T) {
	queues := []string{"qa", "qb", "qc"}
	statuses := []event.Status{event.Blind, event.Partial, event.Stalled, event.Unknown, event.Working, event.Idle}
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t, rapid.SampledFrom([]config.Secret{"", "hook"}).Draw(t, "webhook"))
		m.Damped = false
		want, steps := map[string][]string{}, map[string]string{}
		see := func(queue string, status event.Status) {
			if _, open := m.open[queue]; open != status.Healthy() {
				m.see(queue, status)
				return
			}
			m.see(queue, status)
			var key string
			for _, a := range m.Alerts {
				if a.Queue != queue {
					continue
				}
				key = a.Key
				if len(a.Replies) > 0 {
					key = a.Replies[len(a.Replies)-1].Key
				}
			}
			want[queue], steps[key] = append(want[queue], key), queue
		}
		for range rapid.IntRange(1, 20).Draw(t, "steps") {
			see(rapid.SampledFrom(queues).Draw(t, "queue"), rapid.SampledFrom(statuses).Draw(t, "status"))
			switch rapid.IntRange(0, 5).Draw(t, "then") {
			case 0:
				m.deliver()
			case 1:
				m.restart()
			case 2:
				m.advance(time.Duration(rapid.IntRange(1, 90).Draw(t, "minutes")) * time.Minute)
			}
			if slices.ContainsFunc(m.Alerts, func(a *ledger.Alert) bool { return len(a.Replies) >= maxReplies-2 }) {
				m.deliver() // beyond the limit, some are left out
			}
		}
		for _, queue := range queues {
			see(queue, event.Idle)
		}
		m.deliver()

		got := map[string][]string{}
		for _, send := range m.sent {
			for _, key := range send.Keys {
				got[steps[key]] = append(got[steps[key]], key)
			}
		}
		for _, queue := range queues {
			if !slices.Equal(got[queue], want[queue]) {
				t.Fatalf("%s: told %q, want %q", queue, got[queue], want[queue])
			}
		}
		m.advance(time.Hour)
		if len(m.Alerts)+len(m.threads.byGroup) > 0 {
			t.Fatalf("%d alerts and %d threads are left", len(m.Alerts), len(m.threads.byGroup))
		}
	})
}
