package outbox

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// ErrTermOver is what Append returns once the term's Done is closed.
var ErrTermOver = errors.New("this instance no longer leads the queue")

// Term is an unbroken time in which this instance leads a queue.
type Term struct {
	// Last is the last state event, stored or still waiting. It is never a drill, and nil if there is none.
	Last *event.Event
	// Checkpoint is the detector's checkpoint, as last saved by whoever led.
	Checkpoint []byte
	// WatchedUntil is when anybody last provably watched the queue, or zero.
	WatchedUntil time.Time

	terms *terms
	done  chan struct{}
}

// Done is closed when the term is over: another instance leads, the process was
// frozen, or the stream holds a different history. Call Lead again to resume.
func (t *Term) Done() <-chan struct{} { return t.done }

// Append takes state and change events, in order, together with the checkpoint (nil
// leaves it as it is). It sets each state's Seq and Previous. What the events point
// to must not be changed afterwards. The queue counts as watched from the term's
// first call, even one with nothing in it.
//
// When Append returns, a kill cannot lose the events, unless the disk is full or has
// taken over a second to write them. It never waits for NATS.
func (t *Term) Append(checkpoint []byte, events ...event.Event) error {
	for _, e := range events {
		if e.Queue != t.terms.name || e.ID == "" || e.State == nil && e.Change == nil {
			return fmt.Errorf("event %q is not a state or change of queue %s", e.ID, t.terms.name)
		}
	}
	t.terms.freezes.check()
	written, err := t.terms.append(t, checkpoint, events)
	if written != nil {
		select {
		case <-written:
		case <-time.After(t.terms.writeLimit):
		}
	}
	return err
}

// terms begins and ends one queue's terms. It stands between the detector, which
// appends, and the queue's goroutine, which learns from NATS who leads.
type terms struct {
	name       string
	contents   *contents
	freezes    *freezeDetector
	writeLimit time.Duration
	stopping   <-chan struct{}
	changed    chan struct{} // wakes Lead
	appended   chan struct{} // wakes the queue's goroutine

	mu      sync.Mutex
	current *Term
	role    role
}

// role is what the queue's goroutine last learned.
type role struct {
	leadsAs string // the instance ID under which it has the record and agrees with the stream
	standby bool   // another instance leads
	err     error  // why its last request failed
}

// begin returns a new term, or nil if the instance may not lead yet.
func (t *terms) begin(instance *instanceState) *Term {
	t.mu.Lock()
	defer t.mu.Unlock()
	confirmed := instance.valid() && t.role.leadsAs == instance.id
	unopposed := !t.role.standby && (instance.err != nil || t.role.err != nil)
	if isClosed(t.stopping) || !confirmed && !unopposed {
		return nil
	}
	t.endLocked(time.Now())
	state := t.contents.get(t.name)
	t.current = &Term{Checkpoint: bytes.Clone(state.Checkpoint), WatchedUntil: state.lastWatched(), terms: t, done: make(chan struct{})}
	if last := state.last(); last != nil {
		t.current.Last = new(clone(*last))
	}
	return t.current
}

func (t *terms) append(term *Term, checkpoint []byte, events []event.Event) (written <-chan struct{}, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.current != term {
		return nil, ErrTermOver
	}
	state := t.contents.get(t.name)
	if bytes.Equal(checkpoint, state.Checkpoint) {
		checkpoint = nil
	}
	if checkpoint != nil || len(events) > 0 {
		written = t.contents.add(t.name, bytes.Clone(checkpoint), events...)
		signal(t.appended)
	}
	if !state.Watching {
		t.contents.update(t.name, func(s *queueState) { s.Watching, s.WatchedUntil = true, time.Now() })
	}
	return written, nil
}

// restate stores an open incident again in a stream that has lost it. Its next event
// may be a long way off, and its alert may not have gone out. A new term begins with
// an event anyway.
func (t *terms) restate() (restated bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.contents.get(t.name)
	again := stateOf(state.Stored)
	if t.current == nil || lastState(state.Waiting) != nil || !again.Open() {
		return false
	}
	again.Phase, again.Gap = event.Updated, nil
	e := event.NewState(state.Stored.Source, time.Now(), again)
	e.Masked = state.Stored.Masked
	t.contents.add(t.name, nil, e)
	return true
}

func (t *terms) end(watchedUntil time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.endLocked(watchedUntil)
}

func (t *terms) endLocked(watchedUntil time.Time) {
	if t.current == nil {
		return
	}
	close(t.current.done)
	t.current = nil
	if t.contents.get(t.name).Watching {
		t.contents.update(t.name, func(s *queueState) { s.Watching, s.WatchedUntil = false, watchedUntil })
	}
}

// discard ends the term, drops the waiting events and lets edit replace the rest of
// the state, all before another term can begin. It returns how many were dropped.
func (t *terms) discard(next role, edit func(*queueState)) (dropped int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.endLocked(time.Now())
	t.role = next
	t.contents.update(t.name, func(s *queueState) {
		dropped, s.Waiting = len(s.Waiting), nil
		edit(s)
	})
	return dropped
}

// setRole lets edit change the role, and returns what it was.
func (t *terms) setRole(edit func(*role)) (before role) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before = t.role
	edit(&t.role)
	signal(t.changed)
	return before
}

func (t *terms) getRole() role {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.role
}
