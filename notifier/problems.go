package notifier

import (
	"fmt"
	"maps"
	"slices"

	"github.com/blindspot-pg/blindspot/notifier/internal/slackapi"
)

// part is something that can have a problem. So is each ledger.Lane.
type part int

const (
	aboutToken part = iota
	aboutLead
	aboutEvents
	aboutSaving
)

// report sets a problem, or clears it when it is empty. Each is logged once.
func (n *Notifier) report(about any, problem string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	before := n.problems[about]
	if problem == before {
		return
	}
	delete(n.problems, about)
	others := slices.Collect(maps.Values(n.problems))
	if problem != "" {
		n.problems[about] = problem
	}
	switch {
	case problem != "" && !slices.Contains(others, problem):
		n.log.Error("notifier problem", "problem", problem)
	case problem == "" && !slices.Contains(others, before):
		n.log.Info("notifier problem is over", "problem", before)
	}
}

func (n *Notifier) reportStore(about part, err error) {
	if err == nil {
		n.report(about, "")
		return
	}
	if down := n.conn.Down(); down != nil {
		err = down
	}
	n.report(about, fmt.Sprintf("The notifier cannot use NATS: %v.", err))
}

// dropTermProblems forgets, without calling them over, what only a leader can have.
func (n *Notifier) dropTermProblems() {
	n.mu.Lock()
	defer n.mu.Unlock()
	maps.DeleteFunc(n.problems, func(about any, _ string) bool { return about != aboutToken })
}

// explain words a failure of Slack's, with the mend.
func (n *Notifier) explain(channel string, err error) string {
	kind := slackapi.KindOf(err)
	var what, mend string
	switch {
	case kind.Passing():
		return fmt.Sprintf("Slack is failing (%v). Alerts are kept and tried again.", err)
	case n.cfg.Slack.WebhookURL != "":
		what, mend = "the webhook", "check that it and its channel still exist, or put a new one in slack.webhook_url"
	case kind == slackapi.TokenRefused:
		what, mend = "the token", "put in slack.token the Bot User OAuth Token of an installed app that has chat:write"
	case err.Error() == "is_archived":
		what, mend = "channel "+channel, "unarchive it, or name another channel in the config"
	case kind == slackapi.ChannelRefused:
		what, mend = "channel "+channel, "check its name in the config, and invite the app there with /invite @blindspot"
	default:
		what, mend = "a message to "+channel, "check slack.api_url, and that the app may post there"
	}
	return fmt.Sprintf("Slack refuses %s (%v): %s. Alerts are kept until then.", what, err, mend)
}
