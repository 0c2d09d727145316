package wording

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	_ "github.com/blindspot-pg/blindspot/internal/testutil/seeded"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

const runbook = "https://wiki.example.com/jobs?a=1&b=2"

var noon = time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)

func startSlack(t *testing.T) *slackfake.Server {
	t.Helper()
	slack, err := slackfake.Start(slackfake.Options{Pace: time.Nanosecond})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(slack.Close)
	return slack
}

// show returns a message as Slack has it.
func show(t rapid.TB, slack *slackfake.Server, m Message) slackfake.Message {
	blocks, _ := json.Marshal(m.Blocks)
	response, err := http.PostForm(slack.APIURL()+slackfake.Post, url.Values{ //nolint:noctx // a loopback stand-in
		"token": {slackfake.Token}, "channel": {"#ops"}, "parse": {"none"}, "text": {m.Text}, "blocks": {string(blocks)},
	})
	if err != nil {
		t.Fatal(err)
	}
	_ = response.Body.Close()
	if violations := slack.Violations(); len(violations) > 0 {
		t.Fatal(violations)
	}
	messages := slack.Messages()
	return messages[len(messages)-1]
}

func TestAlertIsCompleteInBothForms(t *testing.T) {
	facts := ledger.OfState(event.NewState("/blindspot/app", noon, event.State{
		Queue: "jobs", Table: "public.jobs", Role: "worker", State: event.Blind, Since: noon, Incident: "K3QF",
		Pending: new(int64(1200)), Hidden: new(int64(1200)), Complete: true,
		Cause: &event.Cause{
			Summary: "Policy own_jobs lets no pending job through.",
			Changes: []event.RecentChange{{Difference: event.Difference{Summary: "Policy own_jobs was created."}}},
			Fixes:   []event.Fix{{Summary: "Add a policy for worker.", SQL: "CREATE POLICY p ON jobs TO worker USING (id > 0);"}, {Summary: "Second."}},
		},
	}))
	m := show(t, startSlack(t), Compose([]Item{{Kind: Standing, Facts: facts, Mention: "<!here>", Runbook: runbook}}))
	const want = `🔴 [app] Queue jobs is blind: 1,200 of 1,200 jobs hidden from role worker
Since 2027-01-01 12:00:00 UTC. @here
Cause: Policy own_jobs lets no pending job through.
What changed: Policy own_jobs was created.
Fix: Add a policy for worker.
CREATE POLICY p ON jobs TO worker USING (id > 0);
Runbook: ` + runbook
	if got := (slackfake.Content{Text: m.Text}).Render(); got != want {
		t.Errorf("the notification is\n%s", got)
	}
	if got := m.Render(); got != want+"\nTable public.jobs in database app · Timeline: blindspot replay --incident K3QF" {
		t.Errorf("the message is\n%s", got)
	}
}

func TestCountsSayOnlyWhatIsKnown(t *testing.T) {
	zero, one, five := new(int64(0)), new(int64(1)), new(int64(5))
	for want, facts := range map[string]ledger.Facts{
		"1 of 1 job hidden from role w":                                          {Pending: one, Hidden: one},
		"at least 1 of 5 or more jobs hidden from role w":                        {Pending: five, Hidden: one, AtLeast: true},
		"at least 5 jobs hidden from role w":                                     {Hidden: five, AtLeast: true},
		"role w locked out (number of pending jobs not known)":                   {},
		"jobs hidden from role w (count not known)":                              {State: event.Partial},
		"5 jobs hidden from role w":                                              {State: event.Partial, Pending: five, Hidden: five},
		"5 jobs pending, none hidden from role w at the last probe":              {Pending: five, Hidden: zero},
		"no job pending for role w":                                              {State: event.Stalled, Pending: zero},
		"jobs hidden from role w (5 jobs pending, how many hidden is not known)": {Pending: five},
		"1 of 1 job hidden from the running worker":                              {Pending: one, Hidden: one, Detail: ledger.Detail{Code: event.SessionDiffers}},
		"5 jobs waiting, and no worker connected":                                {State: event.Stalled, Pending: five, Detail: ledger.Detail{Code: event.NoWorker}},
		"5 jobs visible to role w, but none taken":                               {State: event.Stalled, Pending: five, Detail: ledger.Detail{Code: event.NotConsumed}},
		"role w cannot finish 1 of 5 jobs":                                       {Pending: five, Hidden: one, Detail: ledger.Detail{Stage: event.StageWrite}},
		"no job pending, but role w cannot finish jobs":                          {Pending: zero, Hidden: zero, Detail: ledger.Detail{Stage: event.StageWrite}},
		"role w cannot reach the rows needed by 1 of 5 jobs":                     {Pending: five, Hidden: one, Detail: ledger.Detail{Stage: event.StageNeeds}},
		"no job pending, but any would be hidden from role w":                    {Pending: zero, Hidden: zero},
		"no job pending, but the rules that hide jobs from role w still stand":   {Pending: zero, Hidden: zero, Detail: ledger.Detail{Code: event.PolicyFilter}},
	} {
		facts.Role, facts.State = "w", cmp.Or(facts.State, event.Blind)
		if got := (Item{Facts: facts}).finding(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestNoNameMentionsLinksOrBreaksALimit(t *testing.T) {
	slack := startSlack(t)
	pieces := []string{"<!channel>", "<@U9>", "@everyone", "#general", "https://evil.example", "<https://evil.example|x>", "```", "&", "<", "\n", "\x1b", "😀", "é", "jobs"}
	text := rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat(strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 3).Draw(t, "pieces"), ""), rapid.SampledFrom([]int{1, 1, 30, 400}).Draw(t, "times"))
	})
	kinds := []ledger.Kind{Standing, Late, ledger.NewState, ledger.NewCause, ledger.RulesChanged, ledger.Gap, ledger.Reminder, ledger.Returned, ledger.Reopened, ledger.Ended, ledger.LeftOut}
	states := []event.Status{event.Blind, event.Partial, event.Stalled, event.Unknown, ledger.Unwatched, ledger.Unproven}
	rapid.Check(t, func(t *rapid.T) {
		var samples, items []Item
		for range rapid.IntRange(1, 3).Draw(t, "samples") {
			change := event.RecentChange{Difference: event.Difference{Summary: text.Draw(t, "change")}}
			item := Item{Kind: rapid.SampledFrom(kinds).Draw(t, "kind"), Mention: "<@U1>", Runbook: runbook}
			item.Facts = ledger.OfState(event.NewState("", noon, event.State{
				Queue: text.Draw(t, "queue"), Role: text.Draw(t, "role"), Table: text.Draw(t, "table"), Incident: text.Draw(t, "incident"),
				State: rapid.SampledFrom(states).Draw(t, "state"), Hidden: rapid.Ptr(rapid.Int64Min(0), true).Draw(t, "hidden"),
				Cause: &event.Cause{
					Code: event.Code(text.Draw(t, "code")), Summary: text.Draw(t, "cause"), Changes: slices.Repeat([]event.RecentChange{change}, 5),
					Fixes: []event.Fix{{Summary: text.Draw(t, "fix"), SQL: text.Draw(t, "sql")}, {Summary: text.Draw(t, "or"), SQL: text.Draw(t, "its sql")}},
				},
			}))
			if item.Kind == ledger.Ended {
				item.Ended = noon.Add(time.Minute)
			}
			samples = append(samples, item)
		}
		for i := range rapid.SampledFrom([]int{1, 3, 100}).Draw(t, "items") {
			items = append(items, samples[i%len(samples)])
		}
		m := show(t, slack, Compose(items))
		live := slices.DeleteFunc(m.Live(), func(target string) bool { return target == runbook })
		if !slices.Equal(live, []string{"@U1", "@U1"}) {
			t.Fatalf("live: %q", live)
		}
	})
}

func TestTheFirstLineOfPiledUpRepliesSaysWhereThingsStand(t *testing.T) {
	item := func(queue string, kind ledger.Kind, state event.Status) Item {
		i := Item{Kind: kind, Facts: ledger.Facts{Queue: queue, Role: "w", State: state, Pending: new(int64(3)), Hidden: new(int64(2)), Opened: noon}}
		i.Changes = []string{"Policy p was dropped"}
		if kind == ledger.Ended {
			i.Ended, i.Peak.Hidden = noon.Add(time.Minute), 2
		}
		return i
	}
	back, ended, rules := item("a", ledger.Returned, event.Blind), item("a", ledger.Ended, event.Blind), item("a", ledger.RulesChanged, ledger.Unproven)
	const hidden = "2 of 3 jobs hidden from role w"
	for _, c := range []struct {
		want  string
		items []Item
	}{
		{"🔴 Queue a is now blind: " + hidden, []Item{back, rules}},
		{"🔴 Queue a is now blind: " + hidden, []Item{ended, back, item("a", ledger.Gap, event.Blind)}},
		{"🟠 Queue a is partial for another reason: " + hidden, []Item{rules, item("a", ledger.NewCause, event.Partial)}},
		{"✅ Resolved after 1 min: queue a was blind (2 jobs hidden from role w at the peak)", []Item{back, rules, ended}},
		{"⚪ Queue a is now unknown: cannot tell whether role w can obtain its jobs; before that it was blind: " + hidden, []Item{back, item("a", ledger.NewState, event.Unknown)}},
		{"🔧 The rules for role w on queue a changed: Policy p was dropped", []Item{rules, rules}},
		{"✅ 2 queues recovered", []Item{rules, ended, item("b", ledger.Ended, event.Partial)}},
		{"🔧 2 queues had a change of rules", []Item{rules, item("b", ledger.RulesChanged, ledger.Unproven)}},
		{"🔴 Back again: 1 queue is blind: 2 jobs hidden; 1 queue recovered", []Item{back, ended, item("b", ledger.Returned, event.Blind)}},
		{"🔴 Now 2 queues are blind: 4 jobs hidden", []Item{item("a", ledger.Returned, event.Unknown), item("a", ledger.NewState, event.Blind), item("b", ledger.Reopened, event.Blind)}},
		{"🔴 1 queue is stalled and 1 is blind: 2 jobs hidden", []Item{item("b", ledger.NewState, event.Stalled), back, rules}},
	} {
		first, rest, _ := strings.Cut(Compose(c.items).Text, "\n")
		if first != c.want {
			t.Errorf("got  %s\nwant %s", first, c.want)
		}
		for _, item := range c.items {
			if !strings.Contains(rest, item.Sentence()) {
				t.Errorf("%q is not listed under %q", item.Sentence(), first)
			}
		}
	}
}

func TestAFirstFixWithoutSQLIsFollowedByOneWithIt(t *testing.T) {
	slack := startSlack(t)
	set, ask := event.Fix{Summary: "Set app.tenant."}, event.Fix{Summary: "Ask."}
	for want, fixes := range map[string][]event.Fix{
		"Fix: Set app.tenant.\nOr: Add a policy.\nCREATE POLICY p;":            {set, ask, {Summary: "Add a policy.", SQL: "CREATE POLICY p;"}, {Summary: "Last.", SQL: "ALTER ROLE w;"}},
		"Fix: Set app.tenant.\nOr: Add many. (blindspot check prints the SQL)": {set, {Summary: "Add many.", SQL: strings.Repeat("x", 1501)}},
		"Fix: Set app.tenant.":  {set, ask},
		"Fix: Undo the change.": {{Summary: "Undo the change."}},
	} {
		facts := ledger.OfState(event.NewState("", noon, event.State{Queue: "jobs", State: event.Blind, Cause: &event.Cause{Fixes: fixes}}))
		if got := show(t, slack, Compose([]Item{{Kind: Standing, Facts: facts}})).Render(); !strings.HasSuffix(got, want) {
			t.Errorf("want %q at the end of\n%s", want, got)
		}
	}
}
