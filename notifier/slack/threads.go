package slack

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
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
}

// threads is Slack's ledger.Tracker, so the ledger's lock guards it.
type threads struct {
	byGroup map[string]*thread

	webhook  bool
	defaults config.QueueSlack
	queues   map[string]config.QueueSlack
}

func newThreads(cfg *config.Config) *threads {
	t := &threads{
		byGroup: map[string]*thread{}, queues: map[string]config.QueueSlack{},
		webhook: cfg.Slack.WebhookURL != "", defaults: cfg.Slack.QueueSlack,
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

// unconfirmed returns copies of a channel's threads in which a reply may have arrived unconfirmed.
func (t *threads) unconfirmed(channel string) (found []thread) {
	for _, thread := range t.byGroup {
		if thread.Channel == channel && thread.TS != "" && len(thread.Tried) > 0 {
			found = append(found, *thread)
		}
	}
	return found
}
