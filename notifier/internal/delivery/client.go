package delivery

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// Timing holds the waits of delivery.
type Timing struct {
	FirstRetry, MaxRetry time.Duration // the backoff grows from the one to the other
	Grace                time.Duration // how long a request in flight may delay a shutdown
}

// Client is the link to one receiver for the life of the process. It keeps the
// counts and the current problems, and is safe for concurrent use.
type Client struct {
	Timing Timing

	receiver  Receiver
	log       *slog.Logger
	waiting   atomic.Int64
	delivered atomic.Uint64

	mu       sync.Mutex
	problems map[any]string // by what has the problem
}

// credentials is the key of the problem that Check finds.
type credentials struct{}

// NewClient returns a client for a receiver.
func NewClient(receiver Receiver, log *slog.Logger) *Client {
	return &Client{
		Timing:   Timing{FirstRetry: time.Second, MaxRetry: 15 * time.Second, Grace: 2 * time.Second},
		receiver: receiver, log: log, problems: map[any]string{},
	}
}

// Check shows refused credentials before an alert is held up by them. It returns
// once they are seen to work, or when ctx ends.
func (c *Client) Check(ctx context.Context) {
	receiver, canCheck := c.receiver.(Checking)
	for canCheck && c.delivered.Load() == 0 {
		err := receiver.Check(ctx)
		if err == nil {
			c.SetProblem(credentials{}, "")
			return
		}
		if refusal, ok := errors.AsType[*Refusal](err); ok {
			c.setRefusal(credentials{}, refusal)
		}
		if !timeutil.Sleep(ctx, c.Timing.MaxRetry) {
			return
		}
	}
}

// Counts returns how many openings and replies wait, and how many deliveries have been made.
func (c *Client) Counts() (waiting int, delivered uint64) {
	return int(c.waiting.Load()), c.delivered.Load()
}

// Problems returns the current problems, each once.
func (c *Client) Problems() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Compact(slices.Sorted(maps.Values(c.problems)))
}

// SetProblem sets the problem under a comparable key, or clears it if it is
// empty. A problem is logged when it begins and ends, however many keys have it.
func (c *Client) SetProblem(key any, problem string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.problems[key]
	if problem == before {
		return
	}
	delete(c.problems, key)
	others := slices.Collect(maps.Values(c.problems))
	if problem != "" {
		c.problems[key] = problem
	}
	switch {
	case problem != "" && !slices.Contains(others, problem):
		c.log.Error("notifier problem", "problem", problem)
	case problem == "" && !slices.Contains(others, before):
		c.log.Info("notifier problem is over", "problem", before)
	}
}

// DropLeaderProblems forgets the problems that only a leader can have, without logging them as over.
func (c *Client) DropLeaderProblems() {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.problems, func(key any, _ string) bool { return key != credentials{} })
}

func (c *Client) setRefusal(key any, refusal *Refusal) {
	c.SetProblem(key, fmt.Sprintf("%s %v. Alerts are kept until then.", c.receiver.Name(), refusal))
}
