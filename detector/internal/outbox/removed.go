package outbox

import (
	"context"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/incident"
	"github.com/blindspot-pg/blindspot/event"
)

// addRemoval appends the last event of a queue that has left the config, once.
func (j *Outbox) addRemoval(q *queue) {
	last := q.last()
	if last == nil || last.State.Removed {
		return
	}
	now := time.Now()
	state := incident.Removal(last.State, now)
	j.log.Info("the queue is no longer in the config", "queue", q.name, "ends_incident", state.Incident)
	j.add(q, nil, event.NewState(last.Source, now, state))
}

// forget drops a removed queue from the data directory.
func (j *Outbox) forget(q *queue) {
	j.disk.write(record{Queue: q.name, Forget: true})
	delete(j.queues, q.name)
	q.removed = false
	close(q.forgotten)
}

// leaveToOthers forgets a queue outside the config whose removal is not this
// copy's to record: it is done already, or its leader shared no queue with this
// copy and so is a different detector.
func (j *Outbox) leaveToOthers(ctx context.Context, l link, q *queue, found claim) (forgotten bool, err error) {
	j.mu.Lock()
	skip := !q.removed || found.Copy == "" && len(q.Waiting) > 0
	j.mu.Unlock()
	if skip {
		return false, nil
	}
	if found.Copy != "" {
		theirs, _, err := get[[]string](ctx, l.bucket, setupKey+found.Copy)
		if err != nil || overlap(j.disk.header.Queues, theirs) {
			return false, err
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if forgotten = q.removed; forgotten {
		j.forget(q)
	}
	return forgotten, nil
}

// survey is for a copy with no past, such as a new container, which cannot know
// from its data directory what has been removed.
func (j *Outbox) survey(ctx context.Context) {
	for pause := 10 * time.Millisecond; j.disk.fresh && await(ctx, time.After(pause)); pause = min(2*pause, j.timing.request) {
		if l, trouble := j.currentLink(); l.bucket != nil && trouble == nil && j.suspectOthers(ctx, l) == nil {
			return
		}
	}
}

// suspectOthers takes every claimed queue outside the config for a removed one,
// until its claim shows otherwise.
func (j *Outbox) suspectOthers(ctx context.Context, l link) error {
	ctx, cancel := j.conn.Request(ctx, j.timing.request)
	defer cancel()
	keys, err := l.bucket.ListKeysFiltered(ctx, queueKey+"*")
	if err != nil {
		return err
	}
	for key := range keys.Keys() {
		j.mu.Lock()
		if name := strings.TrimPrefix(key, queueKey); j.queues[name] == nil {
			j.queue(name).removed = true
		}
		j.mu.Unlock()
	}
	return ctx.Err()
}
