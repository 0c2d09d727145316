package postmortem_test

import (
	"bytes"
	"flag"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/postmortem"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
)

var update = flag.Bool("update", false, "rewrite the files in testdata")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, events []event.Event) (markdown, page string) {
	t.Helper()
	file, err := history.OpenFile(t.Context(), "-", bytes.NewReader(eventtest.Lines(t, events...)), nil)
	must(t, err)
	defer file.Close()
	incident, err := history.ReadIncident(t.Context(), file, "")
	must(t, err)
	render := func(format func(io.Writer, *history.IncidentEvents) error) string {
		var text strings.Builder
		must(t, format(&text, incident))
		return text.String()
	}
	return render(postmortem.WriteMarkdown), render(postmortem.WriteHTML)
}

// says checks both formats. A want that starts with "!" must be absent.
func says(t *testing.T, events []event.Event, wants ...string) {
	t.Helper()
	markdown, page := write(t, events)
	for _, want := range wants {
		text, absent := strings.CutPrefix(want, "!")
		if strings.Contains(markdown, text) == absent || strings.Contains(page, text) == absent {
			t.Errorf("want %q in both formats:\n%s", want, markdown)
		}
	}
}

func TestAWholeIncident(t *testing.T) {
	const open, closed = "FOR ALL TO worker USING (true)", "FOR ALL TO worker USING (tenant = current_setting('app.tenant', true))"
	s := eventtest.NewScript("jobs")
	s.State(event.Idle, 0, 0)
	s.After(2*time.Minute).Change("Policy tenant_jobs was narrowed.", open, closed, event.Unproven)
	s.After(95*time.Second).State(event.Blind, 1, 1)
	for i, jobs := range []int64{14, 61, 170, 395} {
		s.After(time.Duration(15<<i)*time.Second).State(event.Blind, jobs, jobs)
	}
	s.After(130 * time.Second)
	s.State(event.Blind, 640, 640).Gap = &event.Gap{From: s.Now.Add(-70 * time.Second), To: s.Now}
	s.After(2*time.Minute).Change("Policy first_tenant was created.", "", "FOR ALL TO worker USING (tenant = 'a')", event.Failed)
	s.After(eventtest.Settle).State(event.Partial, 842, 530)
	s.After(2*time.Minute).State(event.Partial, 705, 668)
	s.After(100*time.Second).Change("Policy tenant_jobs was restored.", closed, open, event.Passed)
	s.After(eventtest.RecoverAfter).State(event.Working, 310, 0)

	markdown, page := write(t, s.Events)
	if *update {
		must(t, os.WriteFile("testdata/incident.md", []byte(markdown), 0o600))
		must(t, os.WriteFile("testdata/incident.jsonl", eventtest.Lines(t, s.Events...), 0o600))
	}
	want, err := os.ReadFile("testdata/incident.md")
	must(t, err)
	if markdown != string(want) {
		t.Errorf("got:\n%s", markdown)
	}
	for part, count := range map[string]int{"<svg ": 1, `<g class="change">`: 3, `<rect class="gap"`: 1, `<path class="line" d="M`: 2} {
		if got := strings.Count(page, part); got != count {
			t.Errorf("the page has %d of %s, want %d", got, part, count)
		}
	}
	if outside := regexp.MustCompile(`src=|href=|url\(|@import|<script|ZgotmplZ`).FindString(page); outside != "" {
		t.Errorf("the page has %s", outside)
	}
}

func TestIncidentsThatAreNotWhole(t *testing.T) {
	s := eventtest.NewScript("jobs")
	s.Incident()
	says(t, s.Events, "Queue jobs was blind for 2 min", "The change that caused it", "healthy from the time of this change")
	says(t, s.Events[:3], "still open", "Nothing yet", "!healthy again")
	says(t, s.Events[2:], "has expired", "the opening event is missing", "was narrowed", "was restored")
	says(t, s.Events[4:], "has expired", "The number of jobs affected is not known", "No stored event gives a cause")

	s.Events[4].State.Removed = true
	says(t, s.Events, "the fault may still be there", "!healthy again", "!Health began")
}

func TestEachKindOfFaultHasItsOwnWords(t *testing.T) {
	incident := func(status event.Status, cause event.Cause) []event.Event {
		s := eventtest.NewScript("jobs")
		state := s.State(status, 5, 5)
		if status == event.Stalled {
			*state.Hidden = 0
		}
		state.Cause, state.OldestWaitSeconds = &cause, new(int64(90))
		s.After(time.Minute).State(event.Idle, 0, 0)
		return s.Events
	}
	rejects := []event.Policy{{Name: "p", Using: "true", Check: "attempts = 0"}}
	says(t, incident(event.Blind, event.Cause{Code: event.CheckFailed, Stage: event.StageWrite, Policies: rejects}),
		"the role worker could not finish any job in", "The worker cannot finish 5 of 5 jobs", "Jobs affected", "WITH CHECK (attempts = 0)",
		"A job waited for at least 1 min 30 s", "!jobs hidden", "!hidden jobs")
	says(t, incident(event.Partial, event.Cause{Code: event.NoPolicy, Stage: event.StageNeeds}), "could not reach the rows needed by some of", "!jobs hidden")
	says(t, incident(event.Blind, event.Cause{Code: event.SessionDiffers}), "the running worker could obtain no job", "!the role worker")
	says(t, incident(event.Stalled, event.Cause{Code: event.NoWorker}), "with no worker connected")
}

func TestOnlyWhatTheEventsProveIsClaimed(t *testing.T) {
	s := eventtest.NewScript("jobs")
	s.Change("A grant was added.", "", "SELECT", event.Passed)
	s.State(event.Blind, 3, 3).Gap = &event.Gap{From: s.Now.Add(-time.Hour), To: s.Now}
	s.After(time.Minute).Change("A fix was tried.", "a", "b", event.Unproven)
	s.After(time.Minute).State(event.Blind, 4, 4)
	s.After(time.Hour).State(event.Idle, 0, 0).Canary = event.Unproven
	says(t, s.Events, "do not show that they caused it", "!The change that caused it",
		"may have begun at any moment of that gap", "No recorded change explains the recovery", "no job has shown that the fix works")

	s = eventtest.NewScript("jobs")
	s.State(event.Stalled, 9, 0)
	s.After(time.Minute).Change("A grant was added.", "", "SELECT", event.Passed)
	s.After(time.Minute).State(event.Working, 2, 0)
	says(t, s.Events, "none was being taken", "Pending jobs reached 9", "do not show that they brought it about", "!healthy from")
}

func TestAStallShowsItsChangesAndItsWait(t *testing.T) {
	for _, causeNamesIt := range []bool{false, true} {
		s := eventtest.NewScript("jobs")
		change := s.Change("Policy tenant_jobs was narrowed.", "open", "closed", event.Passed)
		named := event.RecentChange{Difference: change.Changes[0], Time: s.Now}
		s.After(time.Minute).State(event.Idle, 0, 0)
		s.After(time.Minute).State(event.Working, 1, 0)
		stall := s.After(10*time.Minute+eventtest.Settle).State(event.Stalled, 9, 0)
		if causeNamesIt {
			stall.Cause.Changes = []event.RecentChange{named}
		}
		s.After(2*time.Minute).Change("Policy tenant_jobs was restored.", "closed", "open", event.Passed)
		s.After(eventtest.RecoverAfter).State(event.Working, 2, 0)

		says(t, s.Events, "These changes came before the queue was found stalled", "was narrowed", "!No change to a policy", "!The change that caused it",
			"These changes came before the recovery", "was restored", "!No recorded change",
			"was stalled for 12 min", "No job had been taken since 2026-03-09 14:02:00 UTC", "12 min after the first sign", "including stalled_after (10 min)")
		markdown, _ := write(t, s.Events)
		if !strings.Contains(markdown, "| Time to detect | 10 min |") || strings.Count(markdown, "**Noticed at") != 2 {
			t.Errorf("got:\n%s", markdown)
		}
	}
}

func TestAnyIncidentShowsAChangeThatAHealthyStateFollowed(t *testing.T) {
	for _, status := range []event.Status{event.Blind, event.Unknown} {
		s := eventtest.NewScript("jobs")
		s.Change("A grant was revoked.", "SELECT", "", event.Passed)
		s.After(time.Minute).State(event.Working, 1, 0)
		s.After(time.Minute).State(status, 1, 1)
		says(t, s.Events, "A grant was revoked", "!No change to a policy")
		says(t, s.Events[1:], "No change to a policy, grant or role is recorded in the 1 h before")
	}
}

func TestJobsThatWereNotCountedAreNotShownAsNone(t *testing.T) {
	s := eventtest.NewScript("jobs")
	s.Uncounted()
	says(t, s.Events, "The number of jobs affected is not known", "The number of hidden jobs is not known")
	s.After(time.Minute).State(event.Blind, 0, 0)
	says(t, s.Events, "The number of jobs affected is not known", "no stored event has a count", "!shows a job waiting", "!0+", "!0 of 0")
	s.After(time.Minute).State(event.Blind, 4, 4)
	says(t, s.Events, "4 of 4 jobs hidden", "are lower bounds")

	s = eventtest.NewScript("jobs")
	s.State(event.Blind, 0, 0).Cause.Policies[0].Using = ""
	says(t, s.Events, "No stored event shows a job waiting", "No job pending", "!0 of 0", "no USING clause", "!USING ()")
}

func TestALongIncidentHasAShortTimeline(t *testing.T) {
	s := eventtest.NewScript("jobs")
	for jobs := range int64(1001) {
		s.After(time.Hour).State(event.Blind, jobs, jobs)
	}
	says(t, s.Events, "Updates of the counts left out: 980", "1,000 of 1,000 jobs hidden.")
}

func TestNamesStayText(t *testing.T) {
	const name = "<img src=x> [a](b) *c* _d_ e_f | `g` @here https://example.com <www.example.com> \x1b[2J\n# h"
	s := eventtest.NewScript("jobs")
	s.Change(name, "```\n"+name, name, event.Failed)
	state := s.After(time.Second).State(event.Blind, 1, 1)
	state.Table, state.Role, state.Cause.Summary, state.Cause.Policies[0].Name = name, name, name, name
	markdown, page := write(t, s.Events)
	if strings.Contains(page, "<img") || strings.Contains(page+markdown, "\x1b") {
		t.Errorf("a name is live in:\n%s\n%s", markdown, page)
	}
	escaped := "\\<img src=x\\> \\[a\\](b) \\*c\\* \\_d\\_ e_f \\| \\`g\\` `@here` `https://example.com` \\<w&#8288;ww.example.com\\> \\\\x1b\\[2J \\# h"
	prose := regexp.MustCompile("(?s)````sql.*?````|```sql.*?```").ReplaceAllString(markdown, "")
	if !strings.Contains(prose, escaped) || strings.Contains(strings.ReplaceAll(prose, escaped, ""), "img") {
		t.Errorf("a name is live in:\n%s", markdown)
	}
}

func TestAnyPartOfAnyIncidentCanBeDrawn(outer *testing.T) {
	faults := []event.Status{event.Blind, event.Partial, event.Stalled, event.Unknown}
	rapid.Check(outer, func(t *rapid.T) {
		s := eventtest.NewScript("jobs")
		for range rapid.IntRange(1, 6).Draw(t, "states") {
			s.After(time.Duration(rapid.Int64Range(0, 1e10).Draw(t, "ms")) * time.Millisecond)
			if rapid.Bool().Draw(t, "change") {
				s.Change("Changed.", "a", "b", event.Failed)
			}
			pending := rapid.Int64Range(0, 1e9).Draw(t, "pending")
			state := s.State(rapid.SampledFrom(faults).Draw(t, "state"), pending, rapid.Int64Range(0, pending).Draw(t, "hidden"))
			if rapid.Bool().Draw(t, "uncounted") {
				state.Pending, state.Hidden, state.Complete = nil, nil, false
			}
			if rapid.Bool().Draw(t, "gap") {
				state.Gap = &event.Gap{From: s.Now.Add(-time.Minute), To: s.Now}
			}
		}
		if rapid.Bool().Draw(t, "resolved") {
			s.After(time.Minute).State(event.Idle, 0, 0)
		}
		markdown, page := write(outer, s.Events[rapid.IntRange(0, len(s.Events)-1).Draw(t, "expired"):])
		if bad := regexp.MustCompile(`NaN|\b0 of 0|Inf\b|%!|0001-01-01|ZgotmplZ| c?[xy]="-|width="-`).FindString(markdown + page); bad != "" {
			t.Fatalf("%s in:\n%s", bad, page)
		}
	})
}
