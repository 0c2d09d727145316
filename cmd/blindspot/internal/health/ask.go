package health

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
)

const (
	// answerWait is the longest wait for a process that should answer.
	answerWait = 2 * time.Second
	// stragglerWait is the wait for standbys, once nothing else is missing.
	stragglerWait = 50 * time.Millisecond
	// queuesPerAnswer keeps a message far below the payload limit of NATS.
	queuesPerAnswer = 200
)

// statusSubject lies outside "<prefix>.>", so that subscribers to events neither
// see the requests nor pass for a running process.
func statusSubject(conn *stream.Conn) string { return conn.Subjects.Prefix + "-status" }

// answer is one message of a process's reply. Its queues come first, in parts;
// the last message alone names the process and has the rest of the report.
type answer struct {
	Report
	Process string   `json:"process,omitempty"`
	Leads   int      `json:"leads,omitempty"`
	Overdue []string `json:"overdue,omitempty"`
}

func (s *server) answer(request *nats.Msg) {
	r := s.report()
	overdue := s.overdue(r)
	var parts []answer
	for queues := range slices.Chunk(r.Queues, queuesPerAnswer) {
		parts = append(parts, answer{Report: Report{Queues: queues}, Overdue: overdue})
	}
	host, _ := os.Hostname()
	last := answer{Report: r, Process: fmt.Sprintf("%s pid %d", host, os.Getpid()), Leads: len(r.Queues)}
	last.Queues = nil
	for _, part := range append(parts, last) {
		message, err := json.Marshal(part)
		if err == nil {
			err = request.Respond(message)
		}
		if err != nil {
			s.log.Warn("cannot answer a status request", "error", err)
			return
		}
	}
}

// ask gathers the answers of the running processes.
func ask(ctx context.Context, cfg *config.Config, conn *stream.Conn) (*Status, error) {
	inbox, err := conn.NATS.SubscribeSync(conn.NATS.NewInbox())
	if err == nil {
		defer func() { _ = inbox.Unsubscribe() }()
		err = conn.NATS.PublishRequest(statusSubject(conn), inbox.Subject, nil)
	}
	status := newStatus(cfg)
	for deadline := time.Now().Add(answerWait); err == nil; {
		var message *nats.Msg
		waitCtx, cancel := context.WithDeadline(ctx, deadline)
		message, err = inbox.NextMsgWithContext(waitCtx)
		cancel()
		var part answer
		if err != nil || json.Unmarshal(message.Data, &part) != nil {
			continue
		}
		status.add(part)
		if part.Process != "" && status.allAnswered(cfg) {
			deadline = time.Now().Add(stragglerWait)
		}
	}
	if !errors.Is(err, nats.ErrNoResponders) && !errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("ask the running processes: %w", err)
	}
	if len(status.Processes) == 0 && errors.Is(conn.NATS.LastError(), nats.ErrPermissionViolation) {
		return nil, fmt.Errorf("%w; let this login publish and subscribe to %s", conn.NATS.LastError(), statusSubject(conn))
	}
	if len(status.Processes) > 0 && status.lacksNotifier(cfg) {
		status.Problems = append(status.Problems, "No notifier is running, so alerts do not reach Slack. Start `blindspot run --only notifier`.")
	}
	return status, nil
}

func (s *Status) add(part answer) {
	now := event.Timestamp(time.Now())
	for _, beat := range part.Queues {
		// Just after a takeover two processes can answer for one queue.
		if queue := s.byName[beat.Queue]; queue != nil && !beat.LookedAt.Before(queue.LookedAt) {
			*queue = Queue{Heartbeat: beat, LastHeartbeat: now, Watched: !slices.Contains(part.Overdue, beat.Queue)}
		}
	}
	if part.Process == "" {
		return
	}
	s.Processes = append(s.Processes, Process{
		Name: part.Process, Leads: part.Leads, StandsBy: len(part.Standby), Unstored: part.Unstored,
		Notifier: part.Notifier, SlackWaiting: part.SlackWaiting, SlackPosted: part.SlackPosted,
	})
	for _, problem := range part.Problems {
		if !slices.Contains(s.Problems, problem) {
			s.Problems = append(s.Problems, problem)
		}
	}
}

func (s *Status) allAnswered(cfg *config.Config) bool {
	return !s.lacksNotifier(cfg) && !slices.ContainsFunc(s.Queues, func(q Queue) bool { return q.LastHeartbeat.IsZero() })
}

func (s *Status) lacksNotifier(cfg *config.Config) bool {
	return cfg.Slack.Enabled() && !slices.ContainsFunc(s.Processes, func(p Process) bool { return p.Notifier })
}
