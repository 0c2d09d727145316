// Package history reads stored events, from the stream or from a kept file, and
// tells them as a timeline or as incidents.
package history

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/segmentio/encoding/json"

	"github.com/blindspot-pg/blindspot/event"
)

// Record is one stored event.
type Record struct {
	event.Event
	// JSON is the message as stored, with any fields of later releases.
	JSON []byte

	position uint64 // rises in the order of storing
}

// incident returns the ID of the incident that the record belongs to, if any.
func (r Record) incident() string {
	if r.State == nil {
		return ""
	}
	return r.State.Incident
}

// Source is the stream or a kept file.
type Source interface {
	// Read calls visit for each event that the filter selects, in stored order.
	Read(ctx context.Context, filter Filter, visit func(Record) error) error
	// OnProgress has each later read say, many times a second, how far it has come.
	OnProgress(tell func(step string))

	// find returns an event of an incident, or a sketch of one of the latest if id is empty.
	// Where there is none, it returns the zero Record.
	find(ctx context.Context, id string) (Record, error)
	// gather visits at least the events that the story of anchor's incident needs.
	// States outside it may be sketches.
	gather(ctx context.Context, anchor Record, visit func(Record) error) error
}

// Filter selects events. The zero Filter selects all.
type Filter struct {
	Since  time.Time // inclusive, by the event's own time
	Until  time.Time // exclusive
	Queues []string

	// containing is text that every wanted message holds. It spares decoding the others.
	containing []byte
	// sketched, if set, is offered a sketch of a selected event, and reports whether
	// that was enough. Then the event is not decoded or visited.
	sketched func(event.Event) bool
}

// Matches reports whether the filter selects an event.
func (f Filter) Matches(e event.Event) bool { return f.overlaps(e.Queue, e.Time, e.Time) }

func (f Filter) overlaps(queue string, from, to time.Time) bool {
	return (len(f.Queues) == 0 || slices.Contains(f.Queues, queue)) &&
		!to.Before(f.Since) && (f.Until.IsZero() || from.Before(f.Until))
}

// ofIncident selects at least the events of an incident, or of all if id is empty.
func ofIncident(id string) Filter {
	if id == "" {
		id = `"incident"`
	}
	return Filter{containing: []byte(id)}
}

// errEnough lets a visitor end a read early.
var errEnough = errors.New("enough events")

func unlessEnough(err error) error {
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// decode gives what event.Parse gives, four times as fast: the event package is
// bound to the standard library, whose decoder would be most of a replay's time.
func decode(message []byte) (event.Event, error) {
	var head struct {
		SpecVersion string          `json:"specversion"`
		ID          string          `json:"id"`
		Source      string          `json:"source"`
		Type        string          `json:"type"`
		Subject     string          `json:"subject"`
		Time        time.Time       `json:"time"`
		Data        json.RawMessage `json:"data"`
	}
	if json.Unmarshal(message, &head) == nil && head.SpecVersion == event.SpecVersion && head.ID != "" {
		e := event.Event{ID: head.ID, Source: head.Source, Type: head.Type, Queue: head.Subject, Time: head.Time}
		if e.Type == event.TypeState && json.Unmarshal(head.Data, &e.State) == nil && e.State != nil ||
			e.Type == event.TypeChange && json.Unmarshal(head.Data, &e.Change) == nil && e.Change != nil {
			return e, nil
		}
	}
	return event.Parse(message)
}
