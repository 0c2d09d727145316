package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/notifier/internal/wording"
)

// Lane is a line of requests that are made one after another: a channel's
// posts, or its edits. A webhook has one lane, with no channel.
type Lane struct {
	Channel string
	Edits   bool
}

// Send is one request to Slack.
type Send struct {
	Lane
	wording.Message
	Keys      []string // of the stories that it opens, or the notes that it carries
	Queues    []string
	TS        string // of the message to edit or reply to
	Broadcast bool
	// Urgent marks news that calls people and that history will show. After a
	// crash it is recognised there, so it need not wait for a save.
	Urgent bool

	thread   string
	revision int
	dropped  int64
}

// Due returns the lanes that have something to send, and whether silences changed the ledger.
func (l *Ledger) Due(now time.Time) (lanes []Lane, changed bool) {
	changed = l.hush(now)
	add := func(lane Lane) {
		if !slices.Contains(lanes, lane) {
			lanes = append(lanes, lane)
		}
	}
	for _, s := range l.Stories {
		if l.speaks(s) {
			add(Lane{Channel: l.channel(s)})
		}
		if thread := l.Threads[s.Thread]; thread != nil && l.stale(thread) {
			add(Lane{Channel: thread.Channel, Edits: true})
		}
	}
	return lanes, changed
}

// Waiting counts the openings and replies that are yet to be posted.
func (l *Ledger) Waiting() (count int) {
	for _, s := range l.Stories {
		if !s.Muted {
			count += s.waiting()
		}
	}
	return count
}

func (l *Ledger) speaks(s *Story) bool {
	return s.waiting() > 0 && !s.Muted && (s.Now.Drill || !l.OnlyDrills)
}

func (l *Ledger) stale(t *Thread) bool { return t.TS != "" && t.Shown != t.Revision && !l.webhook() }

// Next returns a lane's next request, or nil. It takes in all that has piled up
// and belongs together, so a burst of events becomes a few messages.
func (l *Ledger) Next(lane Lane, now time.Time) *Send {
	l.hush(now)
	if lane.Edits {
		return l.edit(lane)
	}
	ready := l.ready(lane.Channel)
	if len(ready) == 0 {
		return nil
	}
	// What calls people goes before what can wait; otherwise the oldest goes first.
	first := slices.MinFunc(ready, func(a, b *Story) int { return cmp.Compare(a.patience(), b.patience()) })
	if dropped := l.Channel(lane.Channel).Dropped; dropped > 0 && !first.open() {
		text := "⏩ " + humanize.Count(dropped, "incident") + " began and ended while Slack could not be reached, beyond what could be kept for it. blindspot incidents lists them."
		return &Send{Lane: lane, Message: wording.Message{Text: text}, dropped: dropped}
	}
	if first.Opening != nil {
		return l.opening(lane, first, ready)
	}
	return l.reply(lane, first, ready, now)
}

// ready returns the stories with something to post, leaving out those that must
// follow an earlier story of their queue.
func (l *Ledger) ready(channel string) (ready []*Story) {
	type line struct {
		queue string
		about topic
	}
	taken := map[line]bool{}
	for _, s := range l.Stories {
		if its := (line{s.Queue, s.topic()}); l.speaks(s) && l.channel(s) == channel && !taken[its] {
			taken[its] = true
			ready = append(ready, s)
		}
	}
	return ready
}

func (s *Story) patience() int {
	news := func(n Note) bool { return n.Loud && n.Kind != wording.Reminder }
	if s.open() && s.topic() != headsUps && (s.Opening != nil || slices.ContainsFunc(s.Notes, news)) {
		return 0
	}
	return 1
}

func (l *Ledger) item(s *Story, kind wording.Kind, facts wording.Facts, calls bool) wording.Item {
	route := l.route(s)
	item := wording.Item{Kind: kind, Facts: facts, Runbook: route.Runbook}
	if calls && s.open() && facts.State.Hiding() && !facts.Over() && !s.Muted {
		item.Mention = route.Mention
	}
	return item
}

// batch gathers the items of one message.
type batch struct {
	Send
	items  []wording.Item
	weight int
}

func (b *batch) add(s *Story, key string, item wording.Item) bool {
	weight := b.weight + wording.Weight(item, b.items)
	if len(b.items) > 0 && (weight > wording.Room || len(b.items) == maxGroup) {
		return false
	}
	b.items, b.weight, b.Keys = append(b.items, item), weight, append(b.Keys, key)
	if !slices.Contains(b.Queues, s.Queue) {
		b.Queues = append(b.Queues, s.Queue)
	}
	return true
}

func (b *batch) send() *Send {
	b.Message = wording.Compose(b.items)
	return &b.Send
}

func (l *Ledger) opening(lane Lane, first *Story, ready []*Story) *Send {
	b := batch{Send: Send{Lane: lane, Urgent: first.topic() == incidents}}
	for _, s := range ready {
		if s.Opening == nil || s.topic() != first.topic() || s.open() != first.open() || s.Now.Drill && s != first {
			continue
		}
		kind := wording.Standing
		if !s.open() {
			kind = wording.Late
		}
		if !b.add(s, s.Key, l.item(s, kind, *s.Opening, true)) {
			break
		}
	}
	return b.send()
}

// replyTo returns the TS under which a story's notes go, if there is one.
func (l *Ledger) replyTo(s *Story) string {
	if thread := l.Threads[s.Thread]; thread != nil && !thread.Flat && !l.webhook() {
		return thread.TS
	}
	return ""
}

func (l *Ledger) reply(lane Lane, first *Story, ready []*Story, now time.Time) *Send {
	b := batch{Send: Send{Lane: lane, TS: l.replyTo(first), thread: first.Thread}}
	// The story that was chosen goes first, so that its notes are sure of room.
	others := slices.DeleteFunc(ready, func(s *Story) bool {
		return s == first || s.Opening != nil || l.replyTo(s) != b.TS || s.topic() != first.topic()
	})
	for _, s := range slices.Insert(others, 0, first) {
		for _, note := range s.Notes {
			item := l.item(s, note.Kind, note.Facts, note.Loud)
			item.At = now
			if !b.add(s, note.Key, item) {
				return b.send()
			}
			if note.Loud {
				b.Broadcast = b.TS != ""
				b.Urgent = b.Urgent || s.topic() == incidents && note.Kind != wording.Reminder
			}
		}
	}
	return b.send()
}

func (l *Ledger) edit(lane Lane) *Send {
	// The message edited least goes first, so a busy one starves no other.
	var thread *Thread
	b := batch{Send: Send{Lane: lane}}
	for _, s := range l.Stories {
		if t := l.Threads[s.Thread]; t != nil && t.Channel == lane.Channel && l.stale(t) && (thread == nil || t.Shown < thread.Shown) {
			thread, b.thread = t, s.Thread
		}
	}
	if thread == nil {
		return nil
	}
	b.TS, b.revision = thread.TS, thread.Revision
	for _, s := range l.Stories {
		if s.Thread == b.thread {
			b.items, b.Queues = append(b.items, l.item(s, wording.Standing, s.Now, true)), append(b.Queues, s.Queue)
		}
	}
	return b.send()
}
