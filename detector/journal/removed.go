package journal

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// addRemoval appends the last event of a queue that has left the config, once.
func (j *Journal) addRemoval(q *queue) {
	last := q.last()
	if last == nil || last.State.Removed {
		return
	}
	now, before := event.Timestamp(time.Now()), last.State
	state := event.State{
		Queue: q.name, Table: before.Table, Role: before.Role,
		State: event.Unknown, Previous: before.State, Since: now,
		FoundBy: event.BySweep, Canary: event.Unproven, Removed: true,
	}
	if before.Open() {
		state.Incident, state.Phase, state.OpenedAt = before.Incident, event.Resolved, before.OpenedAt
	}
	j.log.Info("the queue is no longer in the config", "queue", q.name, "ends_incident", state.Incident)
	j.add(q, nil, event.NewState(last.Source, now, state))
}

// forget drops a removed queue from the data directory.
func (j *Journal) forget(q *queue) {
	j.disk.write(record{Queue: q.name, Forget: true})
	q.outbox, q.removed, q.leader, q.saveAt = new(outbox), false, nil, time.Time{}
	delete(j.queues, q.name)
}

// survey is for a copy with no past, such as a new container, which cannot know
// from its data directory what has been removed.
func (j *Journal) survey(ctx context.Context) {
	for pause := 10 * time.Millisecond; j.disk.fresh && await(ctx, time.After(pause)); pause = min(2*pause, requestTimeout) {
		if l, trouble := j.currentLink(); l.bucket != nil && trouble == nil && j.adoptRemoved(ctx, l) == nil {
			return
		}
	}
}

// adoptRemoved finds the queues outside the config whose leader shared a queue
// with this copy, and so was a copy of the same detector. They count as removed
// if that one is gone.
func (j *Journal) adoptRemoved(ctx context.Context, l link) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	keys, err := l.bucket.ListKeysFiltered(ctx, queueKey+"*")
	if err != nil {
		return err
	}
	mine := j.disk.header.Queues
	var others []string
	for key := range keys.Keys() {
		if name := strings.TrimPrefix(key, queueKey); !slices.Contains(mine, name) {
			others = append(others, name)
		}
	}
	related := map[string]bool{"": false}
	for _, name := range others {
		found, _, err := get[claim](ctx, l.bucket, queueKey+name)
		if err != nil {
			return err
		}
		if _, known := related[found.Copy]; !known {
			theirs, _, err := get[[]string](ctx, l.bucket, setupKey+found.Copy)
			if err != nil {
				return err
			}
			related[found.Copy] = j.embedded || overlap(mine, theirs)
		}
		j.mu.Lock()
		if related[found.Copy] && j.queues[name] == nil {
			q := j.queue(name)
			q.removed = true
			signal(q.work)
		}
		j.mu.Unlock()
	}
	return ctx.Err()
}
