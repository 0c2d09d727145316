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

// Replay is one playing of stored events.
type Replay struct {
	Filter
	Incident string // if set, only this incident's story
	// CaughtUp, if set, is called after the stored events. A replay of a Store
	// then follows new ones, until its context or its incident ends.
	CaughtUp func() error
}

// Play visits the replay's events.
func (p Replay) Play(ctx context.Context, source Source, visit func(Record) error) error {
	live, visitLive := p.Filter, visit
	if p.Incident == "" {
		if err := source.Read(ctx, p.Filter, visit); err != nil {
			return err
		}
	} else {
		story, err := ReadStory(ctx, source, p.Incident)
		if err != nil {
			return err
		}
		for _, r := range story.Records {
			if p.Matches(r.Event) {
				if err := visit(r); err != nil {
					return err
				}
			}
		}
		if !story.Open {
			return nil
		}
		live = Filter{Queues: []string{story.Queue}}
		visitLive = func(r Record) (err error) {
			belongs, last := story.continues(r)
			if belongs && p.Matches(r.Event) {
				err = visit(r)
			}
			if last && err == nil {
				return errEnough
			}
			return err
		}
	}
	store, ok := source.(*Store)
	if !ok || p.CaughtUp == nil {
		return nil
	}
	if err := p.CaughtUp(); err != nil {
		return err
	}
	if err := store.Follow(ctx, live, visitLive); ctx.Err() == nil {
		return unlessEnough(err)
	}
	return nil
}

// Republish sends a stored event, unchanged, to the replay subjects. The caller
// flushes the connection after the last.
func Republish(conn *stream.Conn, r Record) error {
	if !QueueName.MatchString(r.Queue) {
		return fmt.Errorf("event %q cannot be published: its subject %q is not a queue's name", r.ID, r.Queue)
	}
	return conn.NATS.PublishMsg(&nats.Msg{
		Subject: conn.Subjects.Replay().Of(r.Event), Data: r.JSON, Header: nats.Header{"Content-Type": {stream.ContentType}},
	})
}
