package outbox

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// memoDelay keeps the claim's write out of the way of the alert that came with the memo.
	memoDelay = 100 * time.Millisecond
	// lastDelay is long, as the claim's copy of the last state is read only once retention has expired it.
	lastDelay = 30 * time.Second
)

// takeClaim makes the queue this copy's, unless another copy's session has it.
func (j *Outbox) takeClaim(ctx context.Context, l link, q *queue) error {
	found, revision, err := get[claim](ctx, l.bucket, queueKey+q.name)
	if err != nil {
		return err
	}
	if revision != 0 && found.Copy != l.me.Copy {
		if dropped, err := j.leaveToOthers(ctx, l, q, found); dropped || err != nil {
			return err
		}
	}
	if found.Copy != "" && found.Copy != l.me.Copy {
		theirs, _, err := get[presence](ctx, l.bucket, copyKey+found.Copy)
		if err != nil {
			return err
		}
		over, watchedUntil := theirs.over(found.Session)
		if !over {
			j.standBy(q, found.owner)
			return nil
		}
		found.Handover = latest(found.Handover, watchedUntil)
	}
	if revision == 0 {
		j.mu.Lock()
		found.Handover = q.Handover
		j.mu.Unlock()
	}
	if found.owner != l.me {
		found.owner = l.me
		if revision, err = j.putClaim(ctx, l, q, found, revision); err != nil {
			return err
		}
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	if q.leader != nil && !q.removed {
		j.log.Info("took over the queue", "queue", q.name)
	}
	q.claim, q.claimRevision, q.leader, q.heads = found, revision, nil, nil
	return nil
}

// standBy notes another copy's claim. A term begun while NATS was down goes on
// until that copy proves alive: it may be the one that this copy replaces.
func (j *Outbox) standBy(q *queue, leader owner) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if q.claimRevision != 0 {
		j.endTerm(q)
	}
	if q.leader == nil && !q.removed {
		j.log.Info("standing by: another copy leads the queue", "queue", q.name, "copy", leader.Copy)
	}
	if q.leader == nil || *q.leader != leader {
		signal(j.attendNow)
	}
	q.claim, q.claimRevision, q.leader, q.heads = claim{}, 0, &leader, nil
}

func (j *Outbox) putClaim(ctx context.Context, l link, q *queue, c claim, revision uint64) (uint64, error) {
	written, err := put(ctx, l.bucket, queueKey+q.name, c, revision)
	if errors.Is(err, nats.ErrMaxPayload) {
		j.log.Warn("the queue's notes are too large for NATS; a standby will start without them", "queue", q.name)
		c.Memo, c.Last = nil, nil
		return put(ctx, l.bucket, queueKey+q.name, c, revision)
	}
	return written, err
}

func (q *queue) saveWithin(delay time.Duration) {
	if at := time.Now().Add(delay); q.saveAt.IsZero() || at.Before(q.saveAt) {
		q.saveAt = at
	}
}

// saveClaim shares the memo and the last state with the queue's next leader.
func (j *Outbox) saveClaim(ctx context.Context, l link, q *queue) error {
	j.mu.Lock()
	if len(q.Waiting) > 0 { // the memo must never be ahead of the stream
		j.mu.Unlock()
		return nil
	}
	saved, revision := q.claim, q.claimRevision
	saved.Memo, saved.Last = q.Memo, q.Stored
	if q.removed {
		saved = claim{Handover: latest(saved.Handover, q.WatchedUntil), Last: q.Stored}
	}
	j.mu.Unlock()

	revision, err := j.putClaim(ctx, l, q, saved, revision)

	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil {
		q.claim.owner = owner{} // read it again: the write may have landed
		return err
	}
	q.claim, q.claimRevision, q.saveAt = saved, revision, time.Time{}
	q.noteUnsaved()
	if q.removed {
		j.forget(q)
		j.link.released = time.Now().UnixNano()
		signal(j.attendNow)
	}
	return nil
}

func (q *queue) noteUnsaved() {
	if string(q.claim.Memo) != string(q.Memo) {
		q.saveWithin(memoDelay)
	} else if id(q.claim.Last) != id(q.Stored) {
		q.saveWithin(lastDelay)
	}
}
