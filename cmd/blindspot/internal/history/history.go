// Package history reads stored events, from the stream or from an exported file,
// and presents them as a timeline or as incidents.
package history

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// Source is a Store or a File.
type Source interface {
	// Read calls visit for each event that the filter selects, in stored order.
	Read(ctx context.Context, filter Filter, visit func(Record) error) error
	// OnProgress sets a function that later reads call often, to say how far they have come.
	OnProgress(report func(step string))

	// find returns the first event of an incident, or of the latest incident if id
	// is empty. It returns the zero Record if there is none.
	find(ctx context.Context, id string) (Record, error)
	// readAround visits the events that ReadIncident needs for the incident that
	// begins with first. It may visit other events of the same queue too.
	readAround(ctx context.Context, first Record, visit func(Record) error) error
}

// Filter selects events. The zero Filter selects all.
type Filter struct {
	Since  time.Time // inclusive, by the event's own time
	Until  time.Time // exclusive
	Queues []string

	// containing is text that every wanted message holds, so that the others need not be parsed.
	containing []byte
}

// Matches reports whether the filter selects an event.
func (f Filter) Matches(e event.Event) bool { return f.overlaps(e.Queue, e.Time, e.Time) }

func (f Filter) overlaps(queue string, from, to time.Time) bool {
	return (len(f.Queues) == 0 || slices.Contains(f.Queues, queue)) &&
		!to.Before(f.Since) && (f.Until.IsZero() || from.Before(f.Until))
}

// ofIncident selects at least the events of an incident, or of all incidents if id is empty.
func ofIncident(id string) Filter {
	if id == "" {
		id = `"incident"`
	}
	return Filter{containing: []byte(id)}
}

// errStop is returned by a visitor to end a read early.
var errStop = errors.New("stop reading")

func ignoreStop(err error) error {
	if errors.Is(err, errStop) {
		return nil
	}
	return err
}
