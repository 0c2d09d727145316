package ledger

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
)

// desk runs a ledger on a clock of its own, against a Slack that takes everything.
type desk struct {
	rapid.TB
	*Ledger
	cfg   *config.Config
	now   time.Time
	open  map[string]event.State
	sent  []*Send
	edits []*Send
}

func newDesk(t rapid.TB, webhook config.Secret) *desk {
	d := &desk{TB: t, now: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), open: map[string]event.State{}}
	d.cfg = &config.Config{Slack: config.Slack{WebhookURL: webhook, QueueSlack: config.QueueSlack{Channel: "#ops", Mention: "<!here>"}}}
	d.Ledger = New(d.cfg, d.now)
	return d
}

// see folds in the event that a detector would publish for a verdict.
func (d *desk) see(queue string, status event.Status, adjust ...func(*event.State)) {
	state, open := d.open[queue]
	if !open {
		state = event.State{Queue: queue, Role: "worker", Pending: new(int64(3)), Hidden: new(int64(2)), Complete: true}
	}
	state.Previous, state.State, state.Since = state.State, status, d.now
	switch {
	case !status.Healthy() && open:
		state.Phase = event.Updated
	case !status.Healthy():
		state.Phase, state.Incident, state.OpenedAt = event.Opened, fmt.Sprint(queue, d.now.UnixNano()), d.now
	case open:
		state.Phase = event.Resolved
	}
	if d.open[queue] = state; status.Healthy() {
		delete(d.open, queue)
	}
	for _, f := range adjust {
		f(&state)
	}
	d.Fold(event.NewState("/blindspot/app", d.now, state))
	d.now = d.now.Add(time.Second)
}

func (d *desk) change(queue, summary string, canary event.Canary) {
	d.Fold(event.NewChange("/blindspot/app", d.now, event.Change{Queue: queue, Role: "worker", Summary: summary, RLSStarted: true, Canary: canary}))
}

func (d *desk) pass(time time.Duration) {
	d.now = d.now.Add(time)
	d.Tick(d.now)
}

func (d *desk) restart() {
	value, err := json.Marshal(d.Ledger)
	if err == nil {
		value, err = Pack(value)
	}
	if err == nil {
		d.Ledger, err = Unpack(d.cfg, value)
	}
	if err != nil {
		d.Fatal(err)
	}
}

// deliver returns each post's first line, marked "reply", "loud reply" and "@" as it applies.
func (d *desk) deliver() (lines []string) {
	for due, _ := d.Due(d.now); len(due) > 0; due, _ = d.Due(d.now) {
		send, ts := d.Next(due[0], d.now), ""
		if !d.webhook() {
			ts = fmt.Sprintf("%09d", len(d.sent))
		}
		d.Sent(send, ts, d.now)
		if send.Edits {
			d.edits = append(d.edits, send)
			continue
		}
		d.sent = append(d.sent, send)
		line, _, _ := strings.Cut(send.Text, "\n")
		_, line, _ = strings.Cut(line, " ")
		if send.TS != "" {
			line = "reply " + line
		}
		if send.Broadcast {
			line = "loud " + line
		}
		if strings.Contains(send.Text, "<!here>") {
			line = "@ " + line
		}
		lines = append(lines, line)
	}
	return lines
}

func (d *desk) expect(prefixes ...string) {
	d.Helper()
	if got := d.deliver(); !slices.EqualFunc(got, prefixes, strings.HasPrefix) {
		d.Fatalf("posted %q, want %q", got, prefixes)
	}
}

func TestPeopleAreCalledOnceWhenJobsAreFirstHidden(t *testing.T) {
	d := newDesk(t, "")
	d.see("jobs", event.Unknown)
	d.expect("Queue jobs is unknown")
	d.see("jobs", event.Stalled)
	d.expect("reply Queue jobs is now stalled")
	d.see("jobs", event.Blind)
	d.expect("@ loud reply Queue jobs is now blind")
	d.see("jobs", event.Blind)
	d.expect()
	d.see("jobs", event.Blind, func(s *event.State) { s.Cause = &event.Cause{Code: event.NoPolicy} })
	d.expect("reply Queue jobs is blind for another reason")
	d.change("jobs", "Policy p was dropped.", event.Unproven)
	d.expect("reply The rules for role worker on queue jobs changed: Policy p was dropped")
	d.see("jobs", event.Unknown)
	d.see("jobs", event.Partial)
	d.expect("reply Queue jobs is now partial: 2 of 3 jobs hidden from role worker")
	d.see("jobs", event.Partial, func(s *event.State) { s.Gap = &event.Gap{From: d.now, To: d.now} })
	d.expect("reply Queue jobs is still partial after a break in watching")
	d.see("jobs", event.Idle, func(s *event.State) { s.Removed = true })
	d.expect("loud reply Queue jobs was removed from the config")
}

func TestReturnKeepsItsThreadForTenMinutes(t *testing.T) {
	d := newDesk(t, "")
	for _, step := range []struct {
		after time.Duration
		want  string
	}{{0, "@ Queue jobs is blind"}, {9 * time.Minute, "@ loud reply Queue jobs is blind again"}, {10*time.Minute + time.Second, "@ Queue jobs is blind"}} {
		d.pass(step.after)
		d.see("jobs", event.Blind)
		d.expect(step.want)
		d.see("jobs", event.Working)
		d.deliver()
	}
}

func TestAgainIsSaidOnlyOfTheSameState(t *testing.T) {
	d := newDesk(t, "")
	for _, step := range []struct {
		state event.Status
		want  string
	}{
		{event.Unknown, "Queue jobs is unknown:"},
		{event.Blind, "@ loud reply Queue jobs is blind:"},
		{event.Blind, "@ loud reply Queue jobs is blind again:"},
		{event.Stalled, "loud reply Queue jobs is stalled:"},
	} {
		d.see("jobs", step.state)
		d.expect(step.want)
		d.see("jobs", event.Working)
		d.deliver()
	}
}

// Each event has counts of its own here, so a line shows which event its counts came from.
func TestNoLinePairsOneEventsStateWithAnothersCounts(t *testing.T) {
	statuses := []event.Status{event.Blind, event.Partial, event.Stalled, event.Unknown, event.Working}
	pair := regexp.MustCompile(`(blind|partial|stalled|unknown)[a-z ]*(?:: | \()(\d+) `)
	rapid.Check(t, func(t *rapid.T) {
		d := newDesk(t, rapid.SampledFrom([]config.Secret{"", "hook"}).Draw(t, "webhook"))
		states := map[string]event.Status{}
		for _, n := range rapid.Permutation([]int64{1, 2, 3, 4, 5, 6, 7, 8}).Draw(t, "counts") {
			status, counted := rapid.SampledFrom(statuses).Draw(t, "status"), rapid.IntRange(0, 3).Draw(t, "counted") > 0
			d.see("jobs", status, func(s *event.State) {
				s.Pending, s.Hidden = nil, nil
				if counted {
					s.Pending, s.Hidden = &n, &n
				}
			})
			states[fmt.Sprint(n)] = status
			if rapid.Bool().Draw(t, "deliver") {
				d.deliver()
			}
		}
		d.deliver()
		for _, send := range slices.Concat(d.sent, d.edits) {
			for _, match := range pair.FindAllStringSubmatch(send.Text, -1) {
				if string(states[match[2]]) != match[1] {
					t.Fatalf("%q has the counts of an event that was %s", match[0], states[match[2]])
				}
			}
		}
	})
}

func TestReminderEachHour(t *testing.T) {
	d := newDesk(t, "")
	d.see("a", event.Blind)
	d.see("b", event.Blind)
	d.expect("@ 2 queues are blind: 4 jobs hidden")
	d.pass(59 * time.Minute)
	d.expect()
	d.pass(time.Minute)
	d.pass(5 * time.Hour)
	d.expect("@ loud reply Still open: 2 queues are blind")
	d.see("a", event.Working)
	d.expect("loud reply Queue a recovered after 6 h: 2 jobs hidden")
	d.restart()
	d.pass(time.Hour)
	d.expect("@ loud reply Queue b is still blind after 7 h")
}

func TestWebhookGetsOpeningEscalationAndEnd(t *testing.T) {
	d := newDesk(t, "hook")
	d.see("jobs", event.Stalled)
	d.expect("Queue jobs is stalled")
	d.see("jobs", event.Blind)
	d.expect("@ Queue jobs is now blind")
	d.see("jobs", event.Partial)
	d.pass(2 * time.Hour)
	d.expect()
	d.see("jobs", event.Working)
	d.see("jobs", event.Blind)
	d.expect("Queue jobs recovered", "@ Queue jobs is blind")
}

func TestHeadsUpIsQuietAndSaidOnce(t *testing.T) {
	d := newDesk(t, "")
	d.change("proven", "RLS on", event.Passed)
	d.change("jobs", "RLS on", event.Unproven)
	d.expect("Heads-up: row-level security now applies to role worker on queue jobs")
	d.pass(time.Minute)
	d.change("jobs", "RLS on", event.Unproven)
	d.expect()
	d.change("overtaken", "RLS on", event.Unproven)
	d.see("overtaken", event.Blind)
	d.expect("@ Queue overtaken is blind")
}

func TestSilence(t *testing.T) {
	d := newDesk(t, "")
	d.see("posted", event.Blind)
	d.deliver()
	until := d.now.Add(3 * time.Hour)
	d.SetSilences(map[string]time.Time{"posted": until, "brief": until, "lasting": until})
	d.see("brief", event.Blind)
	d.see("lasting", event.Blind)
	d.see("posted", event.Partial)
	d.expect()
	d.pass(3*time.Hour - time.Minute)
	d.see("brief", event.Working)
	d.see("lasting", event.Partial)
	d.expect()
	d.pass(time.Minute)
	d.expect("@ Queue lasting is partial", "@ loud reply Queue posted is still partial")
}

func TestUnlistedQueueIsMissedForADay(t *testing.T) {
	d := newDesk(t, "")
	d.see("jobs", event.Idle)
	since := d.now
	d.Unheard("jobs", since, d.now)
	d.expect("Queue jobs is unwatched")
	d.now = d.now.Add(forgetAfter)
	d.Unheard("jobs", since, d.now)
	d.expect("loud reply Queue jobs was removed")
	if expected := d.Expected(); len(expected) > 0 {
		t.Errorf("still expects %q", expected)
	}
}

func TestBacklogIsBoundedAndSaysSo(t *testing.T) {
	d := newDesk(t, "")
	for range 200 {
		d.see("flapping", event.Blind)
		d.see("flapping", event.Working)
	}
	if d.Waiting() > maxNotes+1 {
		t.Errorf("%d are waiting for one queue", d.Waiting())
	}
	for i := range maxBacklog + 4 {
		d.see(fmt.Sprint("queue", i), event.Blind)
		d.see(fmt.Sprint("queue", i), event.Working)
	}
	d.pass(time.Hour)
	if got := d.deliver(); !strings.HasPrefix(got[0], "5 incidents began and ended") || len(got) > 40 {
		t.Errorf("posted %d, first %q", len(got), got[0])
	}
}

// Whatever piles up, and whenever the process restarts, Slack hears of each
// queue's openings and ends once and in turn, and then all is forgotten.
func TestEveryIncidentIsToldOnceInOrder(t *testing.T) {
	queues := []string{"qa", "qb", "qc"}
	statuses := []event.Status{event.Blind, event.Partial, event.Stalled, event.Unknown, event.Working, event.Idle}
	rapid.Check(t, func(t *rapid.T) {
		d := newDesk(t, rapid.SampledFrom([]config.Secret{"", "hook"}).Draw(t, "webhook"))
		want, steps := map[string][]string{}, map[string]string{}
		see := func(queue string, status event.Status) {
			if _, open := d.open[queue]; open != status.Healthy() {
				d.see(queue, status)
				return
			}
			d.see(queue, status)
			story := d.latest(queue, incidents)
			key := story.Key
			if len(story.Notes) > 0 {
				key = story.Notes[len(story.Notes)-1].Key
			}
			want[queue], steps[key] = append(want[queue], key), queue
		}
		for range rapid.IntRange(1, maxNotes/2).Draw(t, "steps") {
			see(rapid.SampledFrom(queues).Draw(t, "queue"), rapid.SampledFrom(statuses).Draw(t, "status"))
			switch rapid.IntRange(0, 5).Draw(t, "then") {
			case 0:
				d.deliver()
			case 1:
				d.restart()
			case 2:
				d.pass(time.Duration(rapid.IntRange(1, 90).Draw(t, "minutes")) * time.Minute)
			}
		}
		for _, queue := range queues {
			see(queue, event.Idle)
		}
		d.deliver()

		got := map[string][]string{}
		for _, send := range d.sent {
			for _, key := range send.Keys {
				got[steps[key]] = append(got[steps[key]], key)
			}
		}
		for _, queue := range queues {
			if !slices.Equal(got[queue], want[queue]) {
				t.Fatalf("%s: told %q, want %q", queue, got[queue], want[queue])
			}
		}
		if d.pass(time.Hour); len(d.Stories)+len(d.Threads) > 0 {
			t.Fatalf("%d stories and %d threads are left", len(d.Stories), len(d.Threads))
		}
	})
}
