package outbox

import (
	"context"
	"time"
)

// rival is another copy that leads a queue which this one wants.
type rival struct {
	presence  presence
	revision  uint64
	changedAt time.Time // by this process's monotonic clock: no two clocks are compared
}

// watchRivals reads the presence of each, and reports whether there are any.
func (j *Outbox) watchRivals(ctx context.Context, l link) bool {
	j.mu.Lock()
	leaders := map[owner]bool{}
	for _, q := range j.queues {
		if q.leader != nil {
			leaders[*q.leader] = true
		}
	}
	j.mu.Unlock()
	for leader := range j.rivals {
		if !leaders[leader] {
			delete(j.rivals, leader)
		}
	}
	for leader := range leaders {
		if err := j.watchRival(ctx, l, leader); err != nil && !conflict(err) {
			j.log.Debug("cannot see another copy's presence", "copy", leader.Copy, "error", err)
		}
	}
	return len(leaders) > 0
}

func (j *Outbox) watchRival(ctx context.Context, l link, leader owner) error {
	ctx, cancel := j.conn.Request(ctx, j.timing.presence)
	defer cancel()
	found, revision, err := get[presence](ctx, l.bucket, copyKey+leader.Copy)
	if err != nil {
		return err
	}
	r, known := j.rivals[leader]
	renewed, released := known && revision > r.revision, !known || found.Released != r.presence.Released
	if !known || renewed {
		r = rival{presence: found, revision: revision, changedAt: time.Now()}
		j.rivals[leader] = r
	}
	over, _ := found.over(leader.Session)
	if silence, tooLong := j.silence(r); !over && tooLong {
		found.Session, found.Ended = max(found.Session, leader.Session), true
		if _, err := put(ctx, l.bucket, copyKey+leader.Copy, found, revision); err != nil {
			return err
		}
		j.log.Warn("another copy has gone silent; taking over its queues", "copy", leader.Copy, "for", silence.Round(time.Second))
		over = true
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	for _, q := range j.queues {
		if q.leader == nil || *q.leader != leader {
			continue
		}
		if over || released {
			signal(q.work)
		} else if renewed {
			j.yield(q)
		}
	}
	return nil
}

// silence counts only while this copy gets through itself, so that a leader keeps
// its queues after an outage of NATS, or a pause that both have shared.
func (j *Outbox) silence(r rival) (silence time.Duration, tooLong bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	silence = time.Since(latest(r.changedAt, j.link.steadySince))
	return silence, j.leased() && silence >= j.timing.takeover
}

// yield gives up what this copy saw of a queue whose leader has proved alive.
// The leader saw the same, or has recorded the time as a gap.
func (j *Outbox) yield(q *queue) {
	j.endTerm(q)
	if len(q.Waiting) > 0 {
		j.log.Warn("dropped events of a queue that another copy leads", "queue", q.name, "events", len(q.Waiting))
		q.Waiting = nil
		j.disk.rewrite(q.name)
	}
	if q.removed {
		j.forget(q)
	}
}
