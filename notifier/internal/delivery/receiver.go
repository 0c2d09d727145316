// Package delivery hands the alerts that are due to a receiver, and tries again
// until they are taken. It knows neither NATS nor any particular receiver.
package delivery

import (
	"context"
	"fmt"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// Receiver is a service to which alerts are sent.
type Receiver interface {
	// Name is what messages to the operator call it.
	Name() string
	// Suffix ends the names of its keys and its consumer in NATS, as in "-pagerduty". It must never change.
	Suffix() string
	// Send delivers some or all of the alerts that are due, and calls s.Delivered
	// for each request that succeeds. The most urgent alert is first. An alert's
	// opening, if it has one, must go before its replies.
	//
	// Send is called until nothing is due, so it need not loop, wait or retry. An
	// error leads to a backoff and, from the third in a row, shows as a problem;
	// Retry and Refusal change that. No error may hold a secret. Calls for one
	// route never overlap. The due alerts are empty only on a route for edits,
	// and when a Repeating receiver is to repeat itself.
	Send(ctx context.Context, s *Sender, due []ledger.Alert) error
}

// Tracking is a Receiver that has several destinations, or remembers what it has sent.
type Tracking interface {
	// Track returns an empty tracker each time this instance takes the lead,
	// before any Send. The stored one is then read into it.
	Track() ledger.Tracker
}

// Filtering is a Receiver that is sent only some incidents, and no heads-ups.
type Filtering interface {
	// States returns the states that open an alert. An open alert follows its incident to the end.
	States() []event.Status
}

// Damping is a Receiver that is sent one alert for all the incidents of a flapping queue.
type Damping interface {
	// Damped is true where each alert may wake somebody.
	Damped() bool
}

// Addressed is a Receiver that must be sent the open alerts again when its address changes.
type Addressed interface {
	// Address says where alerts go. A digest of it is stored, so it must be too long to guess.
	Address() string
}

// Repeating is a Receiver with one destination, which forgets alerts unless it is told of them again.
type Repeating interface {
	// RepeatEvery returns the time between calls of Send with no alert due. The first is at the start of a term.
	RepeatEvery() time.Duration
}

// Checking is a Receiver that can test its credentials without sending an alert.
type Checking interface {
	// Check is called at the start, and again until it succeeds. A Refusal shows as a problem.
	Check(ctx context.Context) error
}

// Retry asks for Send to be called again after a delay, in place of the backoff.
// If Err is nil, nothing failed: the receiver is keeping to a rate limit, or has another step to take.
type Retry struct {
	After time.Duration
	Err   error
}

func (r *Retry) Error() string { return fmt.Sprint(r.Err) }

func (r *Retry) Unwrap() error { return r.Err }

// Refusal is a failure that only an operator can fix, so it shows as a problem at once.
type Refusal struct {
	What string // such as "the token"
	Fix  string // such as "put a new one in the config"
	Err  error
}

func (r *Refusal) Error() string { return fmt.Sprintf("refuses %s (%v): %s", r.What, r.Err, r.Fix) }

func (r *Refusal) Unwrap() error { return r.Err }
