package history

import (
	"context"
	"fmt"
	"regexp"

	"github.com/nats-io/nats.go"

	"github.com/blindspot-pg/blindspot/internal/stream"
)

// QueueName matches the names that a queue can have.
var QueueName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// Replay says which stored events to play.
type Replay struct {
	Filter
	Incident string // if set, only the events that concern this incident
	// CaughtUp, if set, is called after the stored events. A replay of a Store
	// then follows new ones, until its context or its incident ends.
	CaughtUp func() error
}

// Play visits the replay's events.
func (p Replay) Play(ctx context.Context, source Source, visit func(Record) error) error {
	if p.Incident != "" {
		return p.playIncident(ctx, source, visit)
	}
	if err := source.Read(ctx, p.Filter, visit); err != nil {
		return err
	}
	return p.follow(ctx, source, p.Filter, visit)
}

func (p Replay) playIncident(ctx context.Context, source Source, visit func(Record) error) error {
	incident, err := ReadIncident(ctx, source, p.Incident)
	if err != nil {
		return err
	}
	play := func(r Record) error {
		if p.Matches(r.Event) && (r.Change != nil || r.incident() == incident.ID) {
			return visit(r)
		}
		return nil
	}
	for _, r := range incident.Records {
		if err := play(r); err != nil {
			return err
		}
	}
	if !incident.Open {
		return nil
	}
	return p.follow(ctx, source, Filter{Queues: []string{incident.Queue}}, func(r Record) error {
		err := play(r)
		if err == nil && ends(r, incident.ID) {
			return errStop
		}
		return err
	})
}

func (p Replay) follow(ctx context.Context, source Source, filter Filter, visit func(Record) error) error {
	store, isStore := source.(*Store)
	if !isStore || p.CaughtUp == nil {
		return nil
	}
	if err := p.CaughtUp(); err != nil {
		return err
	}
	err := store.scan(ctx, store.subjects(filter.Queues), store.last+1, forever, filter, visit)
	if ctx.Err() != nil {
		return nil // an interrupt is the normal way to stop following
	}
	return ignoreStop(err)
}

// Republish sends a stored event to the replay subjects. The caller
// flushes the connection after the last.
func Republish(conn *stream.Conn, r Record) error {
	if !QueueName.MatchString(r.Queue) {
		return fmt.Errorf("event %q cannot be published: its subject %q is not a queue's name", r.ID, r.Queue)
	}
	return conn.NATS.PublishMsg(&nats.Msg{
		Subject: conn.Subjects.Replay().Of(r.Event),
		Data:    r.JSON,
		Header:  nats.Header{"Content-Type": {stream.ContentType}},
	})
}
