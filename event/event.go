// Package event holds the types and subjects that blindspot publishes, for
// subscribers to import. It depends on the standard library only.
//
// Every message is a CloudEvents 1.0 event in structured JSON. Decode one with
// [Parse] and look at whichever of State, Change and Heartbeat is set.
package event

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"
)

// SpecVersion is the CloudEvents version of every event.
const SpecVersion = "1.0"

// The CloudEvents types.
const (
	TypeState     = "blindspot.state.v1"
	TypeChange    = "blindspot.change.v1"
	TypeHeartbeat = "blindspot.heartbeat.v1"
)

// Event is one published message. At most one of State, Change and Heartbeat is
// set, and it is the event's "data"; none is set for a type from a later release.
type Event struct {
	ID     string
	Source string // "/blindspot/<database name>"
	Type   string
	Queue  string // the CloudEvents "subject"
	Time   time.Time
	// Environment is the deployment's `environment`, if it has one. In JSON it is part of "data".
	Environment string
	// Masked is false for a state or change from the first release, whose SQL may hold secrets. In JSON it is part of "data".
	Masked bool

	State     *State
	Change    *Change
	Heartbeat *Heartbeat
}

// NewState wraps a state in an event with a fresh ID.
func NewState(source string, at time.Time, state State) Event {
	return Event{ID: rand.Text(), Source: source, Type: TypeState, Queue: state.Queue, Time: Timestamp(at), State: &state, Masked: true}
}

// NewChange wraps a change in an event with a fresh ID.
func NewChange(source string, at time.Time, change Change) Event {
	return Event{ID: rand.Text(), Source: source, Type: TypeChange, Queue: change.Queue, Time: Timestamp(at), Change: &change, Masked: true}
}

// NewHeartbeat wraps a heartbeat in an event with a fresh ID.
func NewHeartbeat(source string, at time.Time, heartbeat Heartbeat) Event {
	return Event{ID: rand.Text(), Source: source, Type: TypeHeartbeat, Queue: heartbeat.Queue, Time: Timestamp(at), Heartbeat: &heartbeat}
}

// Source returns the CloudEvents source for a database name.
func Source(database string) string {
	return sourcePrefix + url.PathEscape(database)
}

const sourcePrefix = "/blindspot/"

// Database returns the name of the database that the event is about.
func (e Event) Database() string {
	name, _ := url.PathUnescape(strings.TrimPrefix(e.Source, sourcePrefix)) // its error leaves name empty
	return name
}

// Timestamp returns t as events carry it: in UTC, to the millisecond.
func Timestamp(t time.Time) time.Time {
	return t.UTC().Truncate(time.Millisecond)
}

type envelope[Data any] struct {
	SpecVersion string    `json:"specversion"`
	ID          string    `json:"id"`
	Source      string    `json:"source"`
	Type        string    `json:"type"`
	Subject     string    `json:"subject"`
	Time        time.Time `json:"time"`
	Data        Data      `json:"data"`
}

func (e *envelope[Data]) valid() bool {
	return e.SpecVersion == SpecVersion && e.ID != "" && e.Type != ""
}

func (e *envelope[Data]) event() Event {
	return Event{ID: e.ID, Source: e.Source, Type: e.Type, Queue: e.Subject, Time: e.Time}
}

// common holds the fields that the data of every type has.
type common struct {
	Environment string `json:"environment,omitempty"`
	Masked      bool   `json:"masked,omitempty"`
}

// data joins the event's own data with the common fields, to be encoded or decoded.
func (e Event) data(c *common) any {
	switch {
	case e.State != nil:
		return &struct {
			*State
			*common
		}{e.State, c}
	case e.Change != nil:
		return &struct {
			*Change
			*common
		}{e.Change, c}
	case e.Heartbeat != nil:
		return &struct {
			*Heartbeat
			*common
		}{e.Heartbeat, c}
	}
	return nil
}

// MarshalJSON writes the event in CloudEvents structured form.
func (e Event) MarshalJSON() ([]byte, error) {
	return json.Marshal(envelope[any]{SpecVersion, e.ID, e.Source, e.Type, e.Queue, e.Time, e.data(&common{e.Environment, e.Masked})})
}

// UnmarshalJSON reads an event as [Parse] does.
func (e *Event) UnmarshalJSON(message []byte) (err error) {
	*e, err = Parse(message)
	return err
}

// Parse decodes one message. Unknown fields and types are not errors, so that a
// subscriber keeps working when later releases add some.
func Parse(message []byte) (Event, error) {
	// Most events are states, and decoding the data with its envelope takes half the time.
	var state envelope[*struct {
		State
		common
	}]
	if json.Unmarshal(message, &state) == nil && state.valid() && state.Type == TypeState && state.Data != nil {
		e := state.event()
		e.State, e.Environment, e.Masked = &state.Data.State, state.Data.Environment, state.Data.Masked
		return e, nil
	}

	var raw envelope[json.RawMessage]
	if err := json.Unmarshal(message, &raw); err != nil {
		return Event{}, fmt.Errorf("not an event: %w", err)
	}
	if !raw.valid() {
		return Event{}, errors.New(`not an event: it needs "specversion": "1.0", an "id" and a "type"`)
	}
	e := raw.event()
	switch e.Type {
	case TypeState:
		e.State = new(State)
	case TypeChange:
		e.Change = new(Change)
	case TypeHeartbeat:
		e.Heartbeat = new(Heartbeat)
	default:
		return e, nil
	}
	if len(raw.Data) == 0 || raw.Data[0] != '{' {
		return Event{}, fmt.Errorf("data of a %s event: not an object", e.Type)
	}
	var c common
	if err := json.Unmarshal(raw.Data, e.data(&c)); err != nil {
		return Event{}, fmt.Errorf("data of a %s event: %w", e.Type, err)
	}
	e.Environment, e.Masked = c.Environment, c.Masked
	return e, nil
}
