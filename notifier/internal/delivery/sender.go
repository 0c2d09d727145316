package delivery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// quietFailures is how many failures in a row are only logged.
const quietFailures = 2

// Sender delivers the alerts of one route. It has a goroutine while the route has work.
type Sender struct {
	Route ledger.Route

	dispatcher *Dispatcher
	backoff    backoff.ExponentialBackOff
	failures   int             // in a row
	saved      map[string]bool // the keys of what was next at the last SaveBefore
}

// Delivered records a delivery, and reports whether anything in it was still waiting.
func (s *Sender) Delivered(r ledger.Receipt) (wasWaiting bool) {
	r.Destination = s.Route.Destination
	s.Update(func(l *ledger.Ledger) {
		wasWaiting = l.Delivered(r, time.Now())
		if wasWaiting {
			s.dispatcher.client.delivered.Add(1)
		}
	})
	s.dispatcher.client.SetProblem(rejection{}, "")
	return wasWaiting
}

// Pick returns the most urgent alert, and another after each failure, so that one
// which the receiver keeps refusing holds up no other.
func (s *Sender) Pick(due []ledger.Alert) *ledger.Alert { return &due[s.failures%len(due)] }

// Skip passes over an opening or a reply that the receiver has no use for.
func (s *Sender) Skip(key string) {
	s.Update(func(l *ledger.Ledger) {
		l.Delivered(ledger.Receipt{Destination: s.Route.Destination, Keys: []string{key}}, time.Now())
	})
}

// rejection is the key of the problem that GiveUp reports.
type rejection struct{}

// GiveUp drops an opening or a reply that the receiver will never take. That shows as a problem until the next delivery.
func (s *Sender) GiveUp(rejected ledger.Reply, err error) {
	c := s.dispatcher.client
	c.SetProblem(rejection{}, fmt.Sprintf("%s rejected an alert on queue %s for good (%v). Test it with `blindspot drill`.", c.receiver.Name(), rejected.Facts.Queue, err))
	s.Skip(rejected.Key)
}

// View calls read with the ledger and its tracker locked.
func (s *Sender) View(read func(l *ledger.Ledger)) { s.dispatcher.View(read) }

// Update calls change with the ledger and its tracker locked, and has them saved soon.
func (s *Sender) Update(change func(l *ledger.Ledger)) {
	s.dispatcher.Update(func(l *ledger.Ledger) bool {
		change(l)
		return true
	})
}

// Save stores the ledger at once, and reports whether sending may go on. A
// failed save only risks a repeat after a crash, which is better than no alert,
// but a slow one may have outlasted this instance's lead.
func (s *Sender) Save(ctx context.Context) bool {
	store := s.dispatcher.store
	return store.Save(ctx) == nil || store.Confirm(ctx) == nil
}

// SaveBefore is Save for a receiver that sends one of the due alerts at a time. It saves only if
// that alert needs it, and one save serves for the next step of them all.
func (s *Sender) SaveBefore(ctx context.Context, alert *ledger.Alert, due []ledger.Alert) bool {
	store := s.dispatcher.store
	if !alert.NeedsSave() || s.saved[alert.Next().Key] {
		return true
	}
	if store.Save(ctx) != nil {
		return store.Confirm(ctx) == nil
	}
	s.saved = map[string]bool{}
	for i := range due {
		s.saved[due[i].Next().Key] = true
	}
	return true
}

// Go runs a request that may outlast the Send that began it. The request must end with
// that Send's context, which lasts while the route has work. The dispatcher waits for it.
func (s *Sender) Go(request func()) { s.dispatcher.running.Go(request) }

func (s *Sender) run(ctx context.Context) {
	d, timing := s.dispatcher, s.dispatcher.client.Timing
	s.backoff = backoff.ExponentialBackOff{InitialInterval: timing.FirstRetry, MaxInterval: timing.MaxRetry, Multiplier: backoff.DefaultMultiplier}

	// A request in flight may finish, so that a shutdown leaves no delivery unconfirmed.
	requests, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(timing.Grace, cancel) })()

	for wait := time.Duration(0); timeutil.Sleep(ctx, wait); {
		if d.store.Confirm(ctx) != nil {
			wait = timing.FirstRetry
			continue
		}
		due, hasWork := d.next(s.Route)
		if !hasWork {
			return
		}
		err := d.client.receiver.Send(requests, s, due)
		if err == nil && len(due) == 0 {
			d.setRepeat(false)
		}
		wait = s.handle(err)
	}
}

// handle reports the outcome of a Send, and returns how long to wait before the next.
func (s *Sender) handle(err error) time.Duration {
	c := s.dispatcher.client
	retry, isRetry := errors.AsType[*Retry](err)
	switch {
	case err == nil:
		s.failures = 0
		s.backoff.Reset()
		c.SetProblem(s.Route, "")
		c.SetProblem(credentials{}, "")
		return 0
	case isRetry && retry.Err == nil:
		return retry.After
	}
	s.failures++
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		c.setRefusal(s.Route, refusal)
	} else if s.failures > quietFailures {
		c.SetProblem(s.Route, fmt.Sprintf("%s is failing (%v). Alerts are kept and tried again.", c.receiver.Name(), err))
	} else {
		c.log.Warn("a request failed; trying again", "destination", s.Route.Destination, "error", err)
	}
	if isRetry {
		return retry.After
	}
	return s.backoff.NextBackOff()
}
