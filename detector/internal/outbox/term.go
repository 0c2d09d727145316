package outbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// ErrTermOver is what Append returns once the term's Done is closed.
var ErrTermOver = errors.New("this copy no longer leads the queue")

// queue is a queue's outbox and what this process knows of its leadership.
type queue struct {
	*queueState
	name      string
	work      chan struct{} // wakes the worker
	changed   chan struct{} // wakes Lead
	forgotten chan struct{} // ends the worker

	wanted  bool // Lead has been called
	removed bool // it is not in the config
	term    *Term
	leader  *owner // the other copy that has it, if any
	trouble error

	claim         claim // as last read or written
	claimRevision uint64
	saveAt        time.Time // when to write the claim again; zero if it is up to date

	// heads has, for both subjects, the stream sequence of the last message. It
	// is nil until the outbox has been reconciled with the stream.
	heads map[string]uint64
}

// queue returns the named queue, adding it if it is new.
func (j *Outbox) queue(name string) *queue {
	q := j.queues[name]
	if q == nil {
		q = &queue{
			queueState: j.disk.outbox(name), name: name,
			work: make(chan struct{}, 1), changed: make(chan struct{}, 1), forgotten: make(chan struct{}),
		}
		j.queues[name] = q
		if j.start != nil {
			j.start(q)
		}
	}
	return q
}

// Checkpoint returns the queue's memo as this copy last knew it; nil if none. It
// needs neither NATS nor Run.
func (j *Outbox) Checkpoint(name string) []byte {
	j.mu.Lock()
	defer j.mu.Unlock()
	if q := j.queues[name]; q != nil {
		return bytes.Clone(q.Memo)
	}
	return nil
}

// Term is an unbroken time in which this copy leads a queue.
type Term struct {
	// Last is the last state event, stored or still waiting; never a drill; nil if none.
	Last *event.Event
	// Checkpoint is the detector's notes, as last saved by whoever led.
	Checkpoint []byte
	// WatchedUntil is when anybody last provably watched the queue; zero if never.
	WatchedUntil time.Time

	journal *Outbox
	queue   *queue
	done    chan struct{}
	judged  bool // Append has been called
}

// Lead blocks until this copy leads the queue, and fails only when ctx ends. It
// needs Run. While NATS is down a copy leads any queue that it does not know to
// be another's.
func (j *Outbox) Lead(ctx context.Context, name string) (*Term, error) {
	j.mu.Lock()
	q := j.queue(name)
	q.wanted, q.removed = true, false
	j.mu.Unlock()
	signal(q.work)
	for {
		if term := j.beginTerm(q); term != nil {
			return term, nil
		}
		if !await(ctx, q.changed) {
			return nil, ctx.Err()
		}
	}
}

func (j *Outbox) beginTerm(q *queue) *Term {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.checkPulse()
	confirmed := j.holds(q) && q.heads != nil
	alone := q.leader == nil && (j.trouble != nil || q.trouble != nil)
	if j.stopping || !confirmed && !alone {
		return nil
	}
	j.endTerm(q)
	q.term = &Term{Checkpoint: bytes.Clone(q.Memo), WatchedUntil: q.WatchedUntil, journal: j, queue: q, done: make(chan struct{})}
	if last := q.last(); last != nil {
		q.term.Last = new(clone(*last))
		q.term.WatchedUntil = latest(q.WatchedUntil, last.Time)
	}
	q.Watching, q.WatchedUntil = true, j.pulsedAt
	j.disk.rewrite(q.name)
	return q.term
}

func (j *Outbox) endTerm(q *queue) {
	if q.term == nil {
		return
	}
	close(q.term.done)
	if q.Watching, q.WatchedUntil = false, j.pulsedAt; !q.term.judged {
		q.WatchedUntil = q.term.WatchedUntil // the gap before this term is yet to be recorded
	}
	q.term = nil
	j.disk.rewrite(q.name)
}

// Done is closed when the term is over: another copy leads, the process was
// frozen, or the stream holds a different history. Call Lead again to resume.
func (t *Term) Done() <-chan struct{} { return t.done }

// Append takes state and change events, in order, together with the memo (nil
// leaves it as it is). When it returns, a kill cannot lose them, unless the disk
// is full too. It never waits for NATS. What the events point to must not be
// changed afterwards. Seq is set here, so that shedding leaves no hole in it.
func (t *Term) Append(memo []byte, events ...event.Event) error {
	j, q := t.journal, t.queue
	for _, e := range events {
		if e.Queue != q.name || e.ID == "" || e.State == nil && e.Change == nil {
			return fmt.Errorf("event %q is not a state or change of queue %s", e.ID, q.name)
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.checkPulse()
	if q.term != t {
		return ErrTermOver
	}
	t.judged = true
	if bytes.Equal(memo, q.Memo) {
		memo = nil
	}
	if memo != nil || len(events) > 0 {
		j.add(q, bytes.Clone(memo), events...)
	}
	return nil
}

func (j *Outbox) add(q *queue, memo []byte, events ...event.Event) {
	j.disk.write(record{Queue: q.name, Memo: memo, Add: renumber(q.last(), events)})
	if memo != nil {
		q.saveWithin(memoDelay)
	}
	if j.waiting() > j.bound {
		j.shed()
	}
	signal(q.work)
	signal(j.appended)
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
