package notifier

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

// count returns how many of Slack's messages held the words when they were posted.
func (r *rig) count(words string) int {
	return len(slices.DeleteFunc(r.slack.Messages(), func(m slackfake.Message) bool { return !strings.Contains(m.Posted().Text, words) }))
}

func TestTheChannelIsCalledFromTheTopLevelWithALinkToTheThread(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	p := r.lead()
	stalled := blind("jobs")
	stalled.State = event.Stalled
	r.publish(stalled)
	alert := r.await("is stalled")
	r.publish(blind("jobs"))
	id := r.slack.ChannelID("#ops")
	link := fmt.Sprintf("/archives/%s/p%s?thread_ts=%s&cid=%[1]s", id, strings.ReplaceAll(alert.TS, ".", ""), alert.TS)
	live := r.await("is now blind").Live()
	if !slices.Contains(live, "!here") || !slices.ContainsFunc(live, func(url string) bool { return strings.HasSuffix(url, link) }) {
		t.Errorf("the call has %q, want @here and %s", live, link)
	}
	r.publish(fixed("jobs"))
	if end := r.await("recovered"); end.ThreadTS != alert.TS || !end.Broadcast {
		t.Errorf("the end is not in the thread and the channel: %+v", end)
	}
	r.expect(p, "is stalled", "is now blind", "recovered")
}

func TestAFlappingQueueIsToldOnceAlsoAcrossKills(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	p := r.lead()
	for i := range 9 {
		state := blind("jobs")
		state.Hidden, state.Pending = new(int64(100+i)), new(int64(100+i))
		r.publish(state)
		r.await(fmt.Sprintf("%d of %[1]d", 100+i))
		wait.For(t, "the mention", func() bool { return r.count("<!here>") > min(i, 2) })
		r.publish(fixed("jobs"))
		if i < 2 {
			wait.For(t, "the end", func() bool { return r.count("recovered") > i })
		}
		if i%3 == 2 {
			p.kill()
			p = r.lead()
		}
	}
	r.expect(p, "is blind", "recovered", "blind again", "recovered", "is flapping")
	if mentions := r.count("<!here>"); mentions != 3 {
		t.Errorf("%d mentions", mentions)
	}
}

// The other failures of single messages are tested on a simulated clock, in package slack.
func TestNoAlertWaitsForAnothersAnswer(t *testing.T) {
	r := newRig(t, slackfake.Options{})
	r.timeout = 30 * time.Second
	r.slack.Inject(slackfake.Fault{Holding: "slow is", Delay: time.Hour})
	p := r.lead()
	r.publish(blind("slow"))
	r.await("slow is blind")
	r.publish(blind("jobs"))
	wait.For(t, "one to be delivered", func() bool { return p.Health().Posted > 0 })
	if strings.Contains(r.logged.String(), "a request failed") {
		t.Error("the second alert waited for the first to fail")
	}
	// The next leader finds the post that was still unanswered.
	p.stop()
	r.expect(r.start(), "slow is blind", "jobs is blind")
}

func TestErrorsThatNeedAnOperatorShowAtOnceWithTheirFix(t *testing.T) {
	for code, fix := range map[string]string{
		"team_not_found": "slack.token", "is_inactive": "another channel", "accesslimited": "allow this address",
		"app_access_restricted": "admin", "enterprise_is_restricted": "one workspace",
	} {
		t.Run(code, func(t *testing.T) {
			r := newRig(t, slackfake.Options{})
			r.slack.Inject(slackfake.Fault{Method: slackfake.Post, Error: code})
			p := r.lead()
			r.publish(blind("jobs"))
			r.awaitProblem(p, code)
			if problems := p.Health().Problems; !strings.Contains(fmt.Sprint(problems), fix) {
				t.Errorf("%q lacks %q", problems, fix)
			}
			r.slack.Heal()
			r.expect(p, "is blind")
		})
	}
}
