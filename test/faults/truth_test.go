//go:build faults && linux

package faults

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// lockout is a migration that hides jobs from the worker, and its undoing.
type lockout struct {
	state    event.Status
	do, undo string
}

const openPolicy = "ALTER POLICY jobs ON QUEUE USING (true)"

var (
	hideAll  = lockout{event.Blind, "ALTER POLICY jobs ON QUEUE USING (note = current_setting('app.tenant', true))", openPolicy}
	lockouts = []lockout{
		hideAll,
		{event.Partial, "ALTER POLICY jobs ON QUEUE USING (id <> -1)", openPolicy},
		{event.Blind, "ALTER POLICY jobs ON QUEUE TO app", "ALTER POLICY jobs ON QUEUE TO worker"},
		{event.Blind, "REVOKE UPDATE ON QUEUE FROM worker", "GRANT UPDATE ON QUEUE TO worker"},
	}
)

// window is a time in which a queue's jobs were hidden. Each end is known only
// to lie between the sending of a statement and its answer.
type window struct {
	queue                            string
	state                            event.Status
	sent, committed, undoing, undone time.Time
}

// truth is what the tests did to the queues.
type truth struct {
	mu      sync.Mutex
	windows []window
}

func (t *truth) any(match func(window) bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.windows, match)
}

// lockOut hides a queue's jobs until undo. Any goroutine may call it.
func (r *rig) lockOut(queue string, l lockout) (undo func()) {
	d, w := r.databaseOf(queue), window{queue: queue, state: l.state, sent: time.Now()}
	d.insist(forQueue(l.do, queue))
	w.committed = time.Now()
	return func() {
		w.undoing = time.Now()
		d.insist(forQueue(l.undo, queue))
		w.undone = time.Now()
		r.truth.mu.Lock()
		defer r.truth.mu.Unlock()
		r.truth.windows = append(r.truth.windows, w)
	}
}

// incident takes a queue from health to blind and back, with during in between.
func (r *rig) incident(queue string, during func()) {
	r.t.Helper()
	r.awaitState(queue, event.Working)
	undo := r.lockOut(queue, hideAll)
	r.awaitState(queue, event.Blind)
	during()
	undo()
	r.awaitState(queue, event.Working)
}

func nothing() {}

// flip locks a queue's worker out and lets it back in, again and again. One
// lockout in three lasts until it is in the stream, so it must get there.
func (r *rig) flip(ctx context.Context, queue string, random *rand.Rand) {
	for timeutil.Sleep(ctx, between(random, time.Second, 8*time.Second)) {
		l, awaited, hold := pick(random, lockouts), random.IntN(3) == 0, between(random, 0, 4*time.Second)
		undo := r.lockOut(queue, l)
		if awaited && !eventually(ctx, func() bool { return r.store.last(queue).State == l.state }) && ctx.Err() == nil {
			r.t.Errorf("%s: %s has been %s for %s, and the stream does not say so", clock(time.Now()), queue, l.state, patience)
		}
		timeutil.Sleep(ctx, hold)
		undo()
	}
}

// flipAll flips each of the queues until stop.
func (r *rig) flipAll(random *rand.Rand, queues ...string) (stop func()) {
	var stops []func()
	for _, queue := range queues {
		own := rand.New(rand.NewPCG(random.Uint64(), 0))
		stops = append(stops, r.background(func(ctx context.Context) { r.flip(ctx, queue, own) }))
	}
	return all(stops...)
}

func all(steps ...func()) func() {
	return func() {
		for _, step := range steps {
			step()
		}
	}
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)+1))
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }
