package slack

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/slack/internal/api"
)

// thread is a message that opened one or more alerts. It is stored.
type thread struct {
	Channel string `json:"channel"`
	TS      string `json:"ts,omitempty"`   // empty from a webhook, or once the message is gone
	Flat    bool   `json:"flat,omitempty"` // Slack refuses replies to it
	// Revision counts the versions of the message, and Shown is the one that Slack has.
	Revision int `json:"revision"`
	Shown    int `json:"shown"`
	// LastReply is the TS of the last reply known to be ours. Tried holds the keys
	// of a later one, which may or may not have arrived.
	LastReply string   `json:"last_reply,omitempty"`
	Tried     []string `json:"tried,omitempty"`

	failedEdits, refusedEdits int // since the last one that succeeded
}

// maxRefusedEdits is how often one version of a message is tried. Its replies still tell the news.
const maxRefusedEdits = 10

// edited records the outcome of an edit.
func (t *thread) edited(revision int, err error) {
	if err != nil {
		t.failedEdits++
		if api.KindOf(err).Refused() {
			t.refusedEdits++
		}
	}
	if err == nil || t.refusedEdits == maxRefusedEdits {
		t.Shown, t.failedEdits, t.refusedEdits = revision, 0, 0
	}
}

// threads is Slack's ledger.Tracker, so the ledger's lock guards it.
type threads struct {
	byGroup map[string]*thread

	url         func(channelID, ts string) string // of a thread
	environment string
	webhook     bool
	defaults    config.QueueSlack
	queues      map[string]config.QueueSlack
}

func newThreads(cfg *config.Config, url func(channelID, ts string) string) *threads {
	t := &threads{
		byGroup: map[string]*thread{}, queues: map[string]config.QueueSlack{},
		url: url, environment: cfg.Environment, webhook: cfg.Slack.WebhookURL != "", defaults: cfg.Slack.QueueSlack,
	}
	for _, queue := range cfg.Queues {
		t.queues[queue.Name] = queue.Slack
		t.defaults.Channel = cmp.Or(t.defaults.Channel, queue.Slack.Channel)
	}
	return t
}

func (t *threads) MarshalJSON() ([]byte, error)    { return json.Marshal(t.byGroup) }
func (t *threads) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &t.byGroup) }

// settings returns the channel, mention and runbook that the config gives an alert.
func (t *threads) settings(a *ledger.Alert) config.QueueSlack {
	settings, listed := t.queues[a.SettingsQueue()]
	if !listed {
		settings = t.defaults
	}
	settings.Channel = cmp.Or(settings.Channel, t.defaults.Channel)
	if t.webhook {
		settings.Channel = ""
	}
	return settings
}

// live returns a group's thread, or nil if there is no message to edit or reply to.
func (t *threads) live(group string) *thread {
	if thread := t.byGroup[group]; thread != nil && thread.TS != "" && !t.webhook {
		return thread
	}
	return nil
}

// Place keeps a thread in the channel where it began, even if the config has since named another.
func (t *threads) Place(a *ledger.Alert) ledger.Placement {
	configured, thread := t.settings(a).Channel, t.live(a.Group)
	if thread == nil {
		return ledger.Placement{Destination: configured, Brief: t.webhook, Resumable: !t.webhook}
	}
	return ledger.Placement{
		Destination: thread.Channel, Resumable: thread.Channel == configured,
		Editable: true, Stale: a.Revised || thread.Shown != thread.Revision,
	}
}

func (t *threads) Record(a *ledger.Alert, r ledger.Receipt) {
	switch known := t.byGroup[a.Group]; {
	case a.Group == r.Keys[0] && known == nil:
		t.byGroup[a.Group] = &thread{Channel: r.Destination, TS: r.ID}
	case a.Group != r.Keys[0] && known != nil:
		known.LastReply, known.Tried = max(known.LastReply, r.ID), nil
	}
}

func (t *threads) Prune(alerts []*ledger.Alert) {
	groups := map[string]bool{}
	for _, a := range alerts {
		groups[a.Group] = true
	}
	maps.DeleteFunc(t.byGroup, func(group string, _ *thread) bool { return !groups[group] })
}

// moved reports whether the config names another channel for any alert of a group.
func (t *threads) moved(l *ledger.Ledger, group, channel string) bool {
	return slices.ContainsFunc(l.Alerts, func(a *ledger.Alert) bool { return a.Group == group && t.settings(a).Channel != channel })
}

// tryReply records the keys of a reply that is about to be posted. If another alert in the
// thread is unconfirmed, a new reply there could be either's, so none are recorded.
func (t *threads) tryReply(l *ledger.Ledger, r *request, included map[string]time.Time) {
	tried := r.keys
	for _, a := range l.Alerts {
		if _, own := included[a.Key]; !own && a.Group == r.group && unconfirmed(*a) {
			tried = nil
		}
	}
	t.byGroup[r.group].Tried = tried
}

// unconfirmed returns copies of the alerts' threads in which a reply may have arrived unconfirmed.
func (t *threads) unconfirmed(alerts []ledger.Alert) (found []thread) {
	seen := map[string]bool{}
	for _, a := range alerts {
		if thread := t.live(a.Group); thread != nil && len(thread.Tried) > 0 && !seen[a.Group] {
			found, seen[a.Group] = append(found, *thread), true
		}
	}
	return found
}
