package outbox

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// maxWaiting is the most events that wait for NATS, over all queues.
const maxWaiting = 10_000

// queueState is what a slot keeps of one queue. Copies share its slices and
// events, so those are replaced and never changed in place.
type queueState struct {
	Stored     *event.Event  `json:"stored,omitempty"` // the last state event known to be in the stream
	Waiting    []event.Event `json:"waiting,omitempty"`
	Checkpoint []byte        `json:"memo,omitzero"`
	// Leader is the instance ID under which this slot last led the queue. If the
	// bucket names a different one, another instance has led since.
	Leader string `json:"leader,omitempty"`

	Watching     bool      `json:"watching,omitempty"` // if so, markWatched extends WatchedUntil
	WatchedUntil time.Time `json:"watched_until,omitzero"`
}

// last returns the last state event, waiting or stored.
func (s *queueState) last() *event.Event {
	if last := lastState(s.Waiting); last != nil {
		return last
	}
	return s.Stored
}

// lastWatched returns when the queue is last known to have been watched, or zero.
func (s *queueState) lastWatched() time.Time {
	if last := s.last(); last != nil {
		return timeutil.Later(s.WatchedUntil, last.Time)
	}
	return s.WatchedUntil
}

// record is one change to the contents, and one line of the file.
type record struct {
	Instance  string    `json:"instance,omitempty"`  // a new instance ID
	WatchedAt time.Time `json:"watched_at,omitzero"` // applies to every queue being watched

	Queue      string        `json:"queue,omitempty"`
	Whole      *queueState   `json:"whole,omitempty"`
	Add        []event.Event `json:"add,omitempty"`
	Checkpoint []byte        `json:"memo,omitzero"`
	Stored     string        `json:"stored,omitempty"` // the ID of an event that is stored, as are all before it
	Forget     bool          `json:"forget,omitempty"`
}

// batch is what the disk has yet to write.
type batch struct {
	records []record
	header  *header       // if set, the batch replaces the file
	written chan struct{} // closed once the disk has written it, or failed to
}

// contents is a slot's data in memory. It does no I/O.
type contents struct {
	log     *slog.Logger
	bound   int           // of waiting events
	changed chan struct{} // wakes the disk

	mu        sync.Mutex
	header    header
	queues    map[string]*queueState
	unwritten batch
}

func newContents(log *slog.Logger) *contents {
	return &contents{
		log: log, bound: maxWaiting, changed: make(chan struct{}, 1),
		queues: map[string]*queueState{}, unwritten: batch{written: make(chan struct{})},
	}
}

func (c *contents) get(name string) queueState {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.queues[name]; s != nil {
		return *s
	}
	return queueState{}
}

func (c *contents) names() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.queues))
}

func (c *contents) instanceID() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.header.Instance
}

func (c *contents) waiting() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return countWaiting(c.queues)
}

// storedUntil returns the time up to which every queue that an instance leads was
// watched and has all its events stored. A successor's gap begins there.
func (c *contents) storedUntil(instance string) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	until := time.Now()
	for _, s := range c.queues {
		own := s.lastWatched()
		if len(s.Waiting) > 0 {
			own = startOf(s.Waiting[0])
		}
		if s.Leader == instance && !own.IsZero() && own.Before(until) {
			until = own
		}
	}
	return until
}

// add appends events, with their seq set, and replaces the checkpoint unless that is nil.
func (c *contents) add(name string, checkpoint []byte, events ...event.Event) (written <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.commit(record{Queue: name, Checkpoint: checkpoint, Add: renumber(c.queue(name).last(), events)})
	if waiting := countWaiting(c.queues); waiting > c.bound {
		shed(c.queues, c.bound*9/10)
		c.log.Error("the outbox is full: gave up the least important events", "dropped", waiting-countWaiting(c.queues), "bound", c.bound)
		c.snapshot()
	}
	return c.unwritten.written
}

// update lets edit change a queue's state.
func (c *contents) update(name string, edit func(*queueState)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edited := *c.queue(name)
	edit(&edited)
	c.commit(record{Queue: name, Whole: &edited})
}

// markStored takes an event, and all before it, off the waiting list if it is there.
func (c *contents) markStored(name, id string) { c.change(record{Queue: name, Stored: id}) }

func (c *contents) forget(name string) { c.change(record{Queue: name, Forget: true}) }

func (c *contents) markWatched(at time.Time) { c.change(record{WatchedAt: at}) }

// change applies a record, and has the disk write it.
func (c *contents) change(r record) (written <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.commit(r)
	return c.unwritten.written
}

// takeUnwritten returns the changes since the last call or, if whole, everything.
func (c *contents) takeUnwritten(whole bool) batch {
	c.mu.Lock()
	defer c.mu.Unlock()
	if whole {
		c.snapshot()
	}
	taken := c.unwritten
	c.unwritten = batch{written: make(chan struct{})}
	return taken
}

// The methods below need c.mu.

func (c *contents) commit(r record) {
	c.apply(r)
	c.unwritten.records = append(c.unwritten.records, r)
	if len(c.unwritten.records) > maxWaiting+len(c.queues) { // the disk hangs
		c.snapshot()
	}
	signal(c.changed)
}

func (c *contents) snapshot() {
	c.unwritten.header, c.unwritten.records = new(c.header), nil
	for name, s := range c.queues {
		c.unwritten.records = append(c.unwritten.records, record{Queue: name, Whole: new(*s)})
	}
}

func (c *contents) queue(name string) *queueState {
	if c.queues[name] == nil {
		c.queues[name] = new(queueState)
	}
	return c.queues[name]
}

func (c *contents) apply(r record) {
	switch {
	case r.Instance != "":
		c.header.Instance = r.Instance
	case r.Queue == "":
		for _, s := range c.queues {
			if s.Watching {
				s.WatchedUntil = timeutil.Later(s.WatchedUntil, r.WatchedAt)
			}
		}
	case r.Forget:
		delete(c.queues, r.Queue)
	case r.Whole != nil:
		*c.queue(r.Queue) = *r.Whole
	case r.Stored != "":
		s := c.queue(r.Queue)
		n := 1 + slices.IndexFunc(s.Waiting, func(e event.Event) bool { return e.ID == r.Stored })
		if last := lastState(s.Waiting[:n]); last != nil {
			s.Stored = last
		}
		s.Waiting = s.Waiting[n:]
		if len(s.Waiting) == 0 {
			s.Waiting = nil // frees the array
		}
	default:
		s := c.queue(r.Queue)
		s.Waiting = append(s.Waiting, r.Add...)
		if r.Checkpoint != nil {
			s.Checkpoint = r.Checkpoint
		}
	}
}

func countWaiting(queues map[string]*queueState) (events int) {
	for _, s := range queues {
		events += len(s.Waiting)
	}
	return events
}
