// Package ledger decides what Slack should be told, and remembers what it has
// been told. It does no I/O, and time is passed in.
//
// Events are folded into stories. A story is one queue's incident, with any
// returns of it; a thread is the message that tells one or more stories; a note
// is a reply that is yet to be posted.
package ledger

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/notifier/internal/wording"
)

const (
	returnWindow = 10 * time.Minute // an incident that returns within it keeps its thread
	remindEvery  = time.Hour
	headsUpEvery = time.Hour // for one queue, at most
	drillLife    = 10 * time.Minute
	// forgetAfter is how long a queue that the config does not list is missed.
	forgetAfter = 24 * time.Hour

	maxNotes   = 40   // waiting, of one story
	maxBacklog = 1000 // ended stories waiting for one channel
	maxGroup   = 100  // items in one message
)

// Ledger is all that the notifier stores. It is not safe for concurrent use.
type Ledger struct {
	// Cursor is the stream sequence of the last event folded in, and Stored is
	// when the stream took that event.
	Cursor uint64    `json:"cursor"`
	Stored time.Time `json:"stored,omitzero"`
	// Horizon is where this notifier's duty begins: what ended earlier is history.
	Horizon time.Time `json:"horizon"`
	// Running is the time of the last save, and zero after a clean stop. Posts
	// made since may be in Slack and not in the ledger.
	Running time.Time `json:"running,omitzero"`

	Stories  []*Story            `json:"stories"` // oldest first
	Threads  map[string]*Thread  `json:"threads"`
	Channels map[string]*Channel `json:"channels"` // by the name in the config
	// Queues holds the queues that have a state, as true, and those that the
	// config lists but the detector has removed, as false.
	Queues map[string]bool `json:"queues"`

	// OnlyDrills leaves all else waiting.
	OnlyDrills bool `json:"-"`

	slack    config.Slack
	routes   map[string]config.QueueSlack
	silences map[string]time.Time
}

// Story is one queue's incident and its returns, a loss of its heartbeats, or a heads-up.
type Story struct {
	Key      string        `json:"key"`
	Queue    string        `json:"queue"`
	Incident string        `json:"incident,omitempty"`
	Now      wording.Facts `json:"now"`
	// Opening is what the first message will say. It is nil once that is posted, in Thread.
	Opening *wording.Facts `json:"opening,omitempty"`
	Thread  string         `json:"thread,omitempty"`
	Notes   []Note         `json:"notes,omitempty"`

	Hid     event.Status `json:"hid,omitempty"`     // the incident's last state that hid jobs
	Alerted time.Time    `json:"alerted"`           // when it last showed in the channel
	Closed  time.Time    `json:"closed,omitzero"`   // the time of the event that ended it
	Revised bool         `json:"revised,omitempty"` // Now has moved on from Opening
	Muted   bool         `json:"muted,omitempty"`   // a silence has covered it
	Aired   bool         `json:"aired,omitempty"`   // one of its replies showed in the channel
}

// Note is a reply that waits to be posted.
type Note struct {
	Key   string        `json:"key"`
	Kind  wording.Kind  `json:"kind"`
	Facts wording.Facts `json:"facts"`
	Loud  bool          `json:"loud,omitempty"` // it shows in the channel too
}

// Thread is a posted first message.
type Thread struct {
	Channel string `json:"channel"`
	TS      string `json:"ts,omitempty"`   // empty from a webhook, or once the message is gone
	Flat    bool   `json:"flat,omitempty"` // Slack takes no replies to it
	// Revision counts changes to its stories, and Shown is the one that Slack has.
	Revision int `json:"revision"`
	Shown    int `json:"shown"`
	// LastReply is the TS of the last reply known to be ours, and Tried holds the
	// notes in a later one that may or may not have arrived.
	LastReply string   `json:"last_reply,omitempty"`
	Tried     []string `json:"tried,omitempty"`
}

// Channel is what is known of a Slack channel.
type Channel struct {
	ID string `json:"id,omitempty"`
	// Posted is the time of the last post, so that a restart keeps the pace.
	Posted time.Time `json:"posted,omitzero"`
	// Doubt is the time since which posts may have arrived without our knowing.
	Doubt time.Time `json:"doubt,omitzero"`
	// Dropped counts ended incidents that did not fit into the backlog.
	Dropped int64 `json:"dropped,omitempty"`
}

// New returns an empty ledger.
func New(cfg *config.Config, horizon time.Time) *Ledger {
	l := &Ledger{
		Horizon: horizon, Threads: map[string]*Thread{}, Channels: map[string]*Channel{}, Queues: map[string]bool{},
		slack: cfg.Slack, routes: map[string]config.QueueSlack{},
	}
	for _, queue := range cfg.Queues {
		l.routes[queue.Name] = queue.Slack
		if l.slack.Channel == "" {
			l.slack.Channel = queue.Slack.Channel
		}
	}
	return l
}

// Channel returns the record of a channel.
func (l *Ledger) Channel(name string) *Channel {
	if l.Channels[name] == nil {
		l.Channels[name] = &Channel{}
	}
	return l.Channels[name]
}

func (l *Ledger) webhook() bool { return l.slack.WebhookURL != "" }

func (l *Ledger) route(s *Story) config.QueueSlack {
	queue := s.Queue
	if s.Now.Drill {
		queue = drilled(queue)
	}
	route, listed := l.routes[queue]
	if !listed {
		route = l.slack.QueueSlack
	}
	switch {
	case l.webhook():
		route.Channel = ""
	case route.Channel == "":
		route.Channel = l.slack.Channel
	}
	return route
}

// channel is where a story's messages go. A thread stays where it began.
func (l *Ledger) channel(s *Story) string {
	if thread := l.Threads[s.Thread]; thread != nil && thread.TS != "" && !l.webhook() {
		return thread.Channel
	}
	return l.route(s).Channel
}

// topic keeps a queue's incidents, lost heartbeats, heads-ups and drills apart.
type topic int

const (
	incidents topic = iota
	heartbeats
	headsUps
	drills
)

func (s *Story) topic() topic {
	switch {
	case s.Now.Drill:
		return drills
	case s.Now.State == wording.Unwatched:
		return heartbeats
	case s.Now.State == wording.Unproven:
		return headsUps
	}
	return incidents
}

func (s *Story) open() bool { return s != nil && !s.Now.Over() }

func (s *Story) waiting() int {
	if s.Opening != nil {
		return len(s.Notes) + 1
	}
	return len(s.Notes)
}

func (l *Ledger) latest(queue string, about topic) *Story {
	for _, s := range slices.Backward(l.Stories) {
		if s.Queue == queue && s.topic() == about {
			return s
		}
	}
	return nil
}

func (l *Ledger) forget(story *Story) {
	l.Stories = slices.DeleteFunc(l.Stories, func(s *Story) bool { return s == story })
}

// key names a story or note in a message's metadata. The same event always gives
// the same key, so a post is recognised after a crash.
func key(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return base64.RawURLEncoding.EncodeToString(sum[:9])
}
