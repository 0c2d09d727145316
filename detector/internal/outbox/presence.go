package outbox

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const renewRetry = 250 * time.Millisecond

// link is this copy's standing with NATS.
type link struct {
	stream jetstream.Stream
	bucket jetstream.KeyValue
	me     owner

	presence    presence
	revision    uint64
	renewedAt   time.Time // when the last good renewal was sent
	steadySince time.Time // since when every renewal has been good
	reopen      bool      // the stream has gone missing
	released    int64     // for the next renewal to announce
}

// leased reports whether no other copy can have ended this session yet.
func (j *Outbox) leased() bool {
	return j.link != nil && time.Since(j.link.renewedAt) < j.timing.lease
}

// holds reports whether this copy may store the queue's events now.
func (j *Outbox) holds(q *queue) bool { return j.leased() && q.claim.owner == j.link.me }

// currentLink returns a copy that can be used without the lock.
func (j *Outbox) currentLink() (l link, trouble error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.link == nil {
		return link{me: owner{Copy: j.disk.header.Copy}}, j.trouble
	}
	return *j.link, j.trouble
}

// attend renews this copy's presence and watches that of the copies it stands by for.
func (j *Outbox) attend(ctx context.Context) {
	for {
		l, trouble := j.currentLink()
		if trouble != nil || l.reopen || l.released != l.presence.Released || time.Since(l.renewedAt) >= j.timing.renew {
			trouble = j.renew(ctx, l, trouble != nil)
		}
		pause := min(renewRetry, j.timing.renew)
		if trouble == nil {
			l, _ = j.currentLink()
			pause = j.timing.renew - time.Since(l.renewedAt)
			if j.watchRivals(ctx, l) {
				pause = min(pause, j.timing.renew/8)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-j.attendNow:
		case <-time.After(pause):
		}
	}
}

func (j *Outbox) renew(ctx context.Context, l link, afterFailure bool) error {
	sent := time.Now()
	err := j.conn.Down()
	if err == nil && (l.bucket == nil || l.reopen || afterFailure) {
		err = j.openStore(ctx, &l)
	}
	if err == nil {
		sent = time.Now()
		if err = j.announce(ctx, &l, false); err != nil {
			err = j.conn.Explain(err)
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	unbroken := j.trouble == nil && j.leased() && j.link.me == l.me
	if err != nil && j.trouble == nil {
		j.log.Warn("cannot store events; they wait in the data directory", "error", err)
	} else if err == nil && j.trouble != nil {
		j.log.Info("events can be stored again", "waiting", j.waiting())
	}
	if (err == nil) != (j.trouble == nil) || err == nil && !unbroken {
		for _, q := range j.queues {
			signal(q.work)
			signal(q.changed)
		}
	}
	if j.trouble = err; err != nil {
		return err
	}
	if l.renewedAt = sent; !unbroken {
		l.steadySince = time.Now()
	}
	if j.link != nil {
		l.released = j.link.released
	}
	j.link = &l
	if l.me.Copy != j.disk.header.Copy {
		j.log.Warn("another process has a copy of this data directory; taking a new identity")
		j.disk.header.Copy = l.me.Copy
		j.disk.compact()
	}
	return nil
}

func (j *Outbox) openStore(ctx context.Context, l *link) (err error) {
	ctx, cancel := j.conn.Request(ctx, j.timing.request)
	defer cancel()
	if l.stream, err = j.conn.Stream(ctx); err != nil {
		return err
	}
	// A direct read may come from a replica that lags, and pass for a lost event.
	l.stream.CachedInfo().Config.AllowDirect = false
	l.reopen = false
	l.bucket, err = j.conn.Bucket(ctx, bucketName)
	return err
}

// announce writes this copy's presence, in a new session if the last has ended.
func (j *Outbox) announce(ctx context.Context, l *link, leaving bool) error {
	ctx, cancel := j.conn.Request(ctx, j.timing.presence)
	defer cancel()
	write := func(p presence, revision uint64) error {
		p.Process, p.At, p.Ended, p.Released = j.process, j.storedUntil(), leaving, l.released
		revision, err := put(ctx, l.bucket, copyKey+l.me.Copy, p, revision)
		if err == nil {
			l.presence, l.revision, l.me.Session = p, revision, p.Session
		}
		return err
	}
	if l.revision != 0 {
		if err := write(l.presence, l.revision); !conflict(err) {
			return err
		}
	}
	found, revision, err := get[presence](ctx, l.bucket, copyKey+l.me.Copy)
	if err != nil {
		return err
	}
	if cloned := l.revision != 0 && revision > l.revision && !found.Ended && found.Process != j.process; cloned {
		l.me.Copy, found, revision = rand.Text(), presence{}, 0
	}
	if revision == 0 || found.Ended {
		found = presence{Session: max(found.Session+1, time.Now().UnixMilli()), Before: found.At}
	}
	if err := j.announceSetup(ctx, l); err != nil {
		return err
	}
	return write(found, revision)
}

// storedUntil is the time before which nothing that this copy saw still waits. If
// it is replaced its waiting events are dropped, so the gap must begin there.
func (j *Outbox) storedUntil() time.Time {
	j.mu.Lock()
	defer j.mu.Unlock()
	until := time.Now()
	for _, q := range j.queues {
		if len(q.Waiting) > 0 && q.leader == nil && q.Waiting[0].Time.Before(until) {
			until = q.Waiting[0].Time
		}
	}
	return until
}

func (j *Outbox) announceSetup(ctx context.Context, l *link) error {
	queues, revision, err := get[[]string](ctx, l.bucket, setupKey+l.me.Copy)
	if err == nil && !slices.Equal(queues, j.disk.header.Queues) {
		_, err = put(ctx, l.bucket, setupKey+l.me.Copy, j.disk.header.Queues, revision)
	}
	return err
}

// leave ends the session, which frees all its queues with one write.
func (j *Outbox) leave(ctx context.Context) {
	if l, trouble := j.currentLink(); l.bucket != nil && trouble == nil {
		if err := j.announce(ctx, &l, true); err != nil {
			j.log.Warn("could not hand the queues over; a standby takes them within 10 s", "error", err)
		}
	}
}
