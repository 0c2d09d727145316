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

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
)

const (
	// Waiting is counted in steps, so that a pause of this process or its machine
	// uses up one step, and not all the time that the answers have.
	waitStep = 25 * time.Millisecond
	// answerSteps is the longest wait for a process that should answer: 2 s.
	answerSteps = 80
	// stragglerSteps is the wait for standbys, once nothing else is missing.
	stragglerSteps = 2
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
	// Databases says, for each queue in this message, which database the verdict is about.
	Databases map[string]database `json:"databases,omitempty"`
}

func (s *server) answer(request *nats.Msg) {
	r := s.report()
	overdue, databases := s.overdue(r), databasesOf(s.logins, r.Identities)
	var parts []answer
	for queues := range slices.Chunk(r.Queues, queuesPerAnswer) {
		part := answer{Report: Report{Queues: queues}, Overdue: overdue, Databases: map[string]database{}}
		for _, heartbeat := range queues {
			part.Databases[heartbeat.Queue] = databases[heartbeat.Queue]
		}
		parts = append(parts, part)
	}
	host, _ := os.Hostname()
	last := answer{Report: r, Process: fmt.Sprintf("%s pid %d", host, os.Getpid()), Leads: len(r.Queues)}
	last.Queues, last.Problems = nil, s.ownProblems(r)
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
func ask(ctx context.Context, cfg *config.Config, conn *stream.Conn) ([]answer, error) {
	inbox, err := conn.NATS.SubscribeSync(conn.NATS.NewInbox())
	if err == nil {
		defer func() { _ = inbox.Unsubscribe() }()
		err = conn.NATS.PublishRequest(statusSubject(conn), inbox.Subject, nil)
	}
	var answers []answer
	if err == nil {
		answers, err = gather(ctx, cfg, inbox.NextMsgWithContext)
	}
	if err != nil {
		return nil, fmt.Errorf("ask the running processes: %w", err)
	}
	if len(answers) == 0 && errors.Is(conn.NATS.LastError(), nats.ErrPermissionViolation) {
		return nil, fmt.Errorf("%w; let this login publish and subscribe to %s", conn.NATS.LastError(), statusSubject(conn))
	}
	return answers, nil
}

// gather reads answers until every queue and the notifier are accounted for, or the time is up.
func gather(ctx context.Context, cfg *config.Config, next func(context.Context) (*nats.Msg, error)) ([]answer, error) {
	var answers []answer
	for steps := answerSteps; steps > 0; {
		step, cancel := context.WithTimeout(ctx, waitStep)
		message, err := next(step)
		cancel()
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.Is(err, nats.ErrNoResponders):
			return answers, nil
		case errors.Is(err, context.DeadlineExceeded):
			steps--
			continue
		case err != nil:
			return nil, err
		}
		var part answer
		if json.Unmarshal(message.Data, &part) != nil {
			continue
		}
		answers = append(answers, part)
		if part.Process != "" && newStatus(cfg, answers, nil).allAnswered(cfg) {
			steps = stragglerSteps
		}
	}
	return answers, nil
}
