package detector

import (
	"fmt"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Status is what a running detector says of itself.
type Status struct {
	// Leading has a heartbeat for each queue that this instance leads, and Standby
	// names the others. A queue whose leader loop is stuck is in neither.
	Leading []event.Heartbeat
	Standby []string
	// Unconfirmed are the queues of Standby whose leader may be watching another database.
	Unconfirmed []string
	// Identities gives the database of each queue, where it has been reached.
	Identities map[string]pg.Identity
	// Unstored is the number of events that wait for NATS.
	Unstored int
	Problems []string // whole sentences
}

// Status may be called from any goroutine once the detector is open.
func (d *Detector) Status(now time.Time) Status {
	status := Status{Unconfirmed: d.outbox.Unconfirmed(), Identities: d.outbox.Identities()}
	var err error
	if status.Unstored, err = d.outbox.Backlog(); err != nil {
		status.Problems = append(status.Problems, fmt.Sprintf("Events cannot be stored: %v.", err))
	}
	for _, m := range d.monitors {
		status.add(m, now)
	}
	return status
}

func (s *Status) add(m *monitor, now time.Time) {
	switch heartbeat, duty := m.heartbeat(now); duty {
	case leads:
		s.Leading = append(s.Leading, heartbeat)
	case standsBy:
		s.Standby = append(s.Standby, m.queue.Name)
	}
	if installed := m.database.installed.Load(); installed != nil && installed.Broken(m.queue) != "" {
		s.Problems = append(s.Problems, fmt.Sprintf("In queue %s, %s.", m.queue.Name, installed.Broken(m.queue)))
	}
}
