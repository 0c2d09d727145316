// Package ledger decides which alerts are due to one receiver, and remembers what
// has been delivered. It does no I/O, and time is passed in.
package ledger

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
)

const (
	resumeWindow = 10 * time.Minute // an incident that begins this soon after the last one continues its alert
	remindEvery  = time.Hour
	headsUpEvery = time.Hour // for one queue, at most
	drillLife    = 10 * time.Minute
	// forgetAfter is how long heartbeats are awaited from a queue that the config does not list.
	forgetAfter = 24 * time.Hour
)

// Ledger is everything that is stored for one receiver. It is not safe for concurrent use.
type Ledger struct {
	// Cursor is the stream sequence of the last event applied, and Stored is when the stream took it.
	Cursor uint64    `json:"cursor"`
	Stored time.Time `json:"stored,omitzero"`
	// Horizon is when alerting began. Incidents that ended earlier are never sent.
	Horizon time.Time `json:"horizon"`
	// Running is the time of the last save, or zero after a clean stop. The
	// ledger may lack deliveries made since then.
	Running time.Time `json:"running,omitzero"`

	Alerts       []*Alert                `json:"stories"` // oldest first
	Tracker      Tracker                 `json:"threads"`
	Destinations map[string]*Destination `json:"channels"`
	// Queues is true for each queue that has a state, and false for one that
	// the config lists but the detector has removed.
	Queues map[string]bool `json:"queues"`
	// Origins has the origin of each queue's last state, for the alerts that no event gives.
	Origins map[string]Origin `json:"origins,omitempty"`
	// Address is a digest of where the alerts were sent, and Chosen are the States by which events were applied.
	Address string         `json:"address,omitempty"`
	Chosen  []event.Status `json:"chosen,omitempty"`

	// Environment is the notifier's own, for events that name none.
	Environment string `json:"-"`
	// States, unless nil, are the states for which an alert begins. It then follows its incident
	// to the end, which is due even under a silence. Unwatched counts as unknown.
	States []event.Status `json:"-"`
	// Damped makes one alert of a flapping queue's incidents.
	Damped bool `json:"-"`
	// OnlyDrills leaves every other alert waiting.
	OnlyDrills bool `json:"-"`

	listed   map[string]bool      // the queues in the config
	silences map[string]time.Time // when each ends, by queue
}

// Destination is a place to which a receiver sends alerts, such as a channel.
type Destination struct {
	// ID is what the receiver's service calls it, once that is known.
	ID string `json:"id,omitempty"`
	// Delivered is the time of the last delivery, so that a restart can keep to a rate limit.
	Delivered time.Time `json:"posted,omitzero"`
	// Dropped counts the ended alerts that did not fit into the backlog.
	Dropped int64 `json:"dropped,omitempty"`
}

// New returns an empty ledger. The tracker is nil for a receiver that has none.
func New(queues []config.Queue, tracker Tracker, horizon time.Time) *Ledger {
	if tracker == nil {
		tracker = &untracked{}
	}
	l := &Ledger{
		Horizon: horizon, Tracker: tracker,
		Destinations: map[string]*Destination{}, Queues: map[string]bool{}, Origins: map[string]Origin{}, listed: map[string]bool{},
	}
	for _, queue := range queues {
		l.listed[queue.Name] = true
	}
	return l
}

// Destination returns the record of a destination, creating it if there is none.
func (l *Ledger) Destination(name string) *Destination {
	if l.Destinations[name] == nil {
		l.Destinations[name] = &Destination{}
	}
	return l.Destinations[name]
}

func (l *Ledger) origin(queue string) Origin {
	return l.Origins[queue].or(Origin{Environment: clean(l.Environment, maxName)})
}

// wants reports whether an alert may begin with these facts.
func (l *Ledger) wants(facts Facts) bool {
	state := facts.State
	if state == Unwatched {
		state = event.Unknown
	}
	return l.States == nil || facts.Drill || slices.Contains(l.States, state)
}

func (l *Ledger) latest(queue string, topic Topic) *Alert {
	for _, a := range slices.Backward(l.Alerts) {
		if a.Queue == queue && a.Topic() == topic {
			return a
		}
	}
	return nil
}

func (l *Ledger) forget(alert *Alert) {
	l.Alerts = slices.DeleteFunc(l.Alerts, func(a *Alert) bool { return a == alert })
}

// key names an alert or a reply. The same event always gives the same key, so
// that a delivery can be recognised after a crash.
func key(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return base64.RawURLEncoding.EncodeToString(sum[:9])
}
