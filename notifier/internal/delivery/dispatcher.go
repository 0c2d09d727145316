package delivery

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// Store keeps the ledger on behalf of the instance that leads.
type Store interface {
	// Confirm fails unless this instance is known to lead still.
	Confirm(ctx context.Context) error
	Save(ctx context.Context) error
	// SaveSoon asks for a save, and does not block.
	SaveSoon()
}

// Dispatcher guards a ledger, and runs a Sender for each route that has work, so
// that a route that is stuck holds up no other. It serves for one term as the leader.
type Dispatcher struct {
	client  *Client
	store   Store
	running sync.WaitGroup

	mu      sync.Mutex
	ledger  *ledger.Ledger
	launch  func(*Sender)         // nil before Start and after Wait
	sending map[ledger.Route]bool // the routes that have a Sender
	repeat  bool                  // a Repeating receiver is due to repeat itself
}

// NewDispatcher returns a dispatcher that sends nothing until Start.
func (c *Client) NewDispatcher(l *ledger.Ledger, store Store) *Dispatcher {
	return &Dispatcher{client: c, store: store, ledger: l, sending: map[ledger.Route]bool{}}
}

// Start sends whatever is due, or becomes due, until ctx ends.
func (d *Dispatcher) Start(ctx context.Context) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.launch = func(s *Sender) { d.running.Go(func() { s.run(ctx) }) }
	d.dispatch()
	if receiver, ok := d.client.receiver.(Repeating); ok {
		d.running.Go(func() {
			for wait := time.Duration(0); timeutil.Sleep(ctx, wait); wait = receiver.RepeatEvery() {
				d.setRepeat(true)
			}
		})
	}
}

func (d *Dispatcher) setRepeat(due bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.repeat = due
	if due {
		d.dispatch()
	}
}

// Wait blocks until every sender has stopped. The context given to Start must have ended.
func (d *Dispatcher) Wait() {
	d.mu.Lock()
	d.launch = nil
	d.mu.Unlock()
	d.running.Wait()
	d.client.waiting.Store(0)
}

// View calls read with the ledger locked.
func (d *Dispatcher) View(read func(l *ledger.Ledger)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	read(d.ledger)
}

// Update calls change with the ledger locked. If that reports a change, the
// ledger is saved soon and whatever has become due is sent.
func (d *Dispatcher) Update(change func(l *ledger.Ledger) (changed bool)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if change(d.ledger) {
		d.store.SaveSoon()
		d.dispatch()
	}
}

// dispatch starts the missing senders, and returns the routes that have work. The caller holds d.mu.
func (d *Dispatcher) dispatch() []ledger.Route {
	if d.launch == nil {
		return nil
	}
	if d.ledger.ApplySilences(time.Now()) {
		d.store.SaveSoon()
	}
	d.client.waiting.Store(int64(d.ledger.Waiting()))
	routes := d.ledger.Routes()
	if d.repeat {
		routes = append(routes, ledger.Route{})
	}
	for _, route := range routes {
		if !d.sending[route] {
			d.sending[route] = true
			d.launch(&Sender{Route: route, dispatcher: d})
		}
	}
	return routes
}

// next returns what is due on a route. If the route has no work, its sender must stop.
func (d *Dispatcher) next(route ledger.Route) (due []ledger.Alert, hasWork bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if slices.Contains(d.dispatch(), route) {
		return d.ledger.Due(route), true
	}
	delete(d.sending, route)
	if d.launch != nil {
		d.client.SetProblem(route, "")
	}
	return nil, false
}
