package health

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/notifier"
)

// Status is the whole installation at one moment.
type Status struct {
	Queues    []Queue   `json:"queues"` // in the order of the config
	Processes []Process `json:"processes"`
	Problems  []string  `json:"problems"`

	byName map[string]*Queue
}

// Queue is one configured queue. When it is not Watched, its state is unknown
// and LastStored tells what was known last.
type Queue struct {
	event.Heartbeat
	Watched       bool      `json:"watched"`
	LastHeartbeat time.Time `json:"last_heartbeat,omitzero"` // when its detector answered
	SilencedUntil time.Time `json:"silenced_until,omitzero"` // when it may be posted to Slack again
	// LastStored is the last state event of a queue that is not known to be healthy.
	LastStored *event.Event `json:"last_stored,omitempty"`
}

// Process is one running `blindspot run`.
type Process struct {
	Name         string `json:"name"`
	Leads        int    `json:"leads"`
	StandsBy     int    `json:"stands_by"`
	Unstored     int    `json:"unstored"`
	Notifier     bool   `json:"notifier"`
	SlackWaiting int    `json:"slack_waiting"`
	SlackPosted  uint64 `json:"slack_posted"`
}

// Verdict sums a status up.
type Verdict int

// The verdicts.
const (
	Healthy Verdict = iota
	Finding
	CannotTell
)

func newStatus(cfg *config.Config) *Status {
	s := &Status{Queues: make([]Queue, len(cfg.Queues)), Processes: []Process{}, Problems: []string{}, byName: map[string]*Queue{}}
	for i, queue := range cfg.Queues {
		s.Queues[i].Heartbeat = event.Heartbeat{Queue: queue.Name, Table: queue.Table, Role: queue.Worker.Role, State: event.Unknown, Canary: event.Unproven, Notices: event.Silent}
		s.byName[queue.Name] = &s.Queues[i]
	}
	return s
}

// Survey asks the running processes for their state, and the stream for the last
// word on queues that are not healthy or that nobody answers for.
func Survey(ctx context.Context, cfg *config.Config) (*Status, error) {
	conn, err := stream.Open(ctx, cfg)
	if errors.Is(err, stream.ErrNoStore) {
		return newStatus(cfg), nil
	}
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	status, err := ask(ctx, cfg, conn)
	if err != nil {
		return nil, err
	}
	for i := range status.Queues {
		if queue := &status.Queues[i]; !queue.Watched {
			queue.State, queue.Pending, queue.Hidden = event.Unknown, nil, nil
		}
	}
	// What the processes said stands even when the stream cannot be read.
	if err = status.addLastStored(ctx, conn); err == nil || errors.Is(err, stream.ErrNoStore) {
		err = status.addSilences(ctx, conn)
	}
	if err != nil {
		status.Problems = append(status.Problems, fmt.Sprintf("What NATS stores cannot be read: %v.", err))
	}
	return status, nil
}

func (s *Status) addSilences(ctx context.Context, conn *stream.Conn) error {
	silences, err := notifier.Silences(ctx, conn)
	for name, queue := range s.byName {
		queue.SilencedUntil = event.Timestamp(silences[name])
	}
	return err
}

func (s *Status) addLastStored(ctx context.Context, conn *stream.Conn) error {
	stored, err := conn.Stream(ctx)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for _, queue := range s.byName {
		if queue.State.Healthy() {
			continue
		}
		group.Go(func() error {
			message, err := stored.GetLastMsgForSubject(ctx, conn.Subjects.State(queue.Queue))
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				return nil
			}
			if err != nil {
				return err
			}
			if last, err := event.Parse(message.Data); err == nil && last.State != nil {
				queue.LastStored = &last
			}
			return nil
		})
	}
	return group.Wait()
}

// Verdict puts a fault in a queue before doubt about another, and doubt before
// a problem in delivering alerts.
func (s *Status) Verdict() Verdict {
	switch {
	case slices.ContainsFunc(s.Queues, func(q Queue) bool { return !q.untold() && !q.State.Healthy() }):
		return Finding
	case slices.ContainsFunc(s.Queues, Queue.untold):
		return CannotTell
	case len(s.Problems) > 0:
		return Finding
	default:
		return Healthy
	}
}

func (q Queue) untold() bool { return !q.Watched || q.State == event.Unknown }
