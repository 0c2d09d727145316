package slack

import (
	"cmp"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/slack/internal/api"
	"github.com/blindspot-pg/blindspot/notifier/slack/internal/wording"
)

// maxItems is the most openings or replies in one message.
const maxItems = 100

// request is one post or edit.
type request struct {
	post   api.Post // without its channel
	form   form
	keys   []string // of its openings or replies
	alerts []string // the keys of their alerts
	queues []string
	group  string // of the thread to edit or reply in
	// urgent marks news that mentions people and that the channel's history will
	// show. After a crash it is recognised there, so it need not wait for a save.
	urgent   bool
	revision int   // that an edit brings the thread to
	dropped  int64 // how many dropped alerts it reports

	items  []wording.Item
	weight int
}

// add puts an item into the message, and reports false if there is no room.
func (r *request) add(a *ledger.Alert, key string, item wording.Item) bool {
	weight := r.weight + wording.Weight(item, r.items)
	if len(r.items) > 0 && (weight > wording.Room || len(r.items) == maxItems) {
		return false
	}
	r.items, r.weight, r.keys = append(r.items, item), weight, append(r.keys, key)
	if !slices.Contains(r.alerts, a.Key) {
		r.alerts, r.queues = append(r.alerts, a.Key), append(r.queues, a.Queue)
	}
	return true
}

// planPost returns a channel's next post. It takes in everything that is due and
// belongs with the first alert, so that a burst of events becomes a few messages.
func (t *threads) planPost(due []ledger.Alert, channel ledger.Destination, form form, now time.Time) *request {
	var r *request
	switch first := &due[0]; {
	case channel.Dropped > 0 && !first.Open():
		return &request{post: api.Post{Message: wording.Dropped(t.environment, channel.Dropped)}, alerts: []string{first.Key}, dropped: channel.Dropped}
	case first.Opening != nil:
		r = t.planOpening(due)
	default:
		r = t.planReply(due, now)
	}
	if r.post.TS != "" && (form == bare || slices.ContainsFunc(r.items, wording.Item.CallsChannel)) {
		r.items[0].Thread = t.url(channel.ID, r.post.TS)
		r.post.TS, r.post.Broadcast = "", false
	}
	r.compose(form)
	return r
}

func (r *request) compose(form form) {
	r.form, r.post.Message, r.post.Keys = form, wording.Compose(r.items), r.keys
	switch form {
	case bare:
		r.post.Message = wording.Bare(r.items)
	case textOnly, unmarked:
		r.post.Blocks = nil
	}
}

func (t *threads) planOpening(due []ledger.Alert) *request {
	first := &due[0]
	r := &request{urgent: first.Topic() == ledger.Incidents}
	kind := wording.Standing
	if !first.Open() {
		kind = wording.Late
	}
	for i := range due {
		a := &due[i]
		if a.Opening == nil || a.Topic() != first.Topic() || a.Open() != first.Open() || a.Now.Drill && a != first {
			continue
		}
		if !r.add(a, a.Key, t.item(a, kind, a.Next().Facts, true)) {
			break
		}
	}
	return r
}

func (t *threads) planReply(due []ledger.Alert, now time.Time) *request {
	first := &due[0]
	r := &request{group: first.Group, post: api.Post{TS: t.replyTo(first)}}
	for i := range due {
		a := &due[i]
		if a.Opening != nil || a.Topic() != first.Topic() || t.replyTo(a) != r.post.TS {
			continue
		}
		for _, reply := range a.Replies {
			item := t.item(a, reply.Kind, reply.Facts, reply.Broadcast)
			item.At = now
			if !r.add(a, reply.Key, item) {
				return r
			}
			if reply.Broadcast {
				r.post.Broadcast = r.post.TS != ""
				r.urgent = r.urgent || a.Topic() == ledger.Incidents && reply.Kind != ledger.Reminder
			}
		}
	}
	return r
}

// replyTo returns the TS under which an alert's replies go. Without one they go to the channel.
func (t *threads) replyTo(a *ledger.Alert) string {
	if thread := t.live(a.Group); thread != nil && !thread.Flat {
		return thread.TS
	}
	return ""
}

// planEdit returns a channel's next edit, or nil. The message that has failed least, and
// then the one that was edited least, goes first, so that no message starves another.
func (t *threads) planEdit(l *ledger.Ledger, channel string) *request {
	var r request
	var chosen *thread
	for _, a := range l.Alerts {
		place, thread := t.Place(a), t.live(a.Group)
		if !place.Stale || place.Destination != channel {
			continue
		}
		if chosen == nil || cmp.Or(thread.failedEdits-chosen.failedEdits, thread.Shown-chosen.Shown) < 0 {
			chosen, r.group = thread, a.Group
		}
	}
	if chosen == nil {
		return nil
	}
	// The new revision keeps the thread stale until Slack has taken the edit.
	chosen.Revision++
	for _, a := range l.Alerts {
		if a.Group == r.group {
			a.Revised = false
			r.items = append(r.items, t.item(a, wording.Standing, a.Now, true))
		}
	}
	r.post.TS, r.revision = chosen.TS, chosen.Revision
	r.compose(min(form(chosen.refusedEdits), textOnly))
	return &r
}

func (t *threads) item(a *ledger.Alert, kind ledger.Kind, facts ledger.Facts, mayMention bool) wording.Item {
	settings := t.settings(a)
	item := wording.Item{Kind: kind, Facts: facts, Runbook: settings.Runbook}
	// Facts that the first release stored have no origin.
	item.Environment, item.Database = cmp.Or(facts.Environment, t.environment), cmp.Or(facts.Database, a.Now.Database)
	if mayMention && a.Open() && !a.Silenced && facts.NeedsPeople() && !facts.Over() && !facts.Quiet && facts.Recovered.IsZero() {
		item.Mention = settings.Mention
	}
	return item
}
