// Package lease lets one process at a time hold a key of a NATS bucket.
//
// The holder rewrites the key at a fixed interval. A process that waits for the
// lease ends it once the key has stayed unchanged for too long. Renewing and ending
// are both a compare-and-set, so exactly one of them wins. Each process measures
// time by its own clock only.
package lease

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// Format is the version of the stored value.
const Format = 2

// The two ways to lose a lease.
var (
	ErrDeposed = errors.New("another process has ended or taken the lease")
	ErrMissing = errors.New("the lease's key is gone from NATS")
)

// Store is a bucket. *stream.KV is the real one, and documents the methods.
type Store interface {
	Get(ctx context.Context, key string) (value []byte, revision uint64, err error)
	Put(ctx context.Context, key string, value []byte, revision uint64) (uint64, error)
}

// Timing must be the same for all that use a key, with Renew < Valid < Takeover.
// The holder then stops acting before anybody may replace it.
type Timing struct {
	Renew    time.Duration // between renewals
	Valid    time.Duration // how long a renewal lets the holder act
	Takeover time.Duration // how long the key must stay unchanged before another may end the lease
	Poll     time.Duration // between a waiting process's reads, and between tries after a failed renewal
	Request  time.Duration // the limit of one read or write
}

// Embedded is the timing for the embedded server, where each write is an fsync
// and no standby is kept waiting.
var Embedded = Timing{Renew: 10 * time.Second, Valid: 25 * time.Second, Takeover: 30 * time.Second, Poll: 250 * time.Millisecond, Request: 10 * time.Second}

// Lease is one process's handle on a key. T is what the holder tells the others,
// as JSON. Set the optional fields before the first call.
type Lease[T any] struct {
	// Value, if set, returns what to store with each renewal.
	Value func() T
	// Abandoned, if set, is called with the holder's value at each read while this
	// process waits. Returning true ends the lease without waiting for Takeover.
	Abandoned func(context.Context, T) bool

	store  Store
	key    string
	timing Timing
	token  string // tells this handle's writes from all others
}

// New returns a handle. It makes no request.
func New[T any](store Store, key string, timing Timing) *Lease[T] {
	return &Lease[T]{store: store, key: key, timing: timing, token: rand.Text()}
}

// entry is the stored value.
type entry[T any] struct {
	Format int    `json:"format"`
	Holder string `json:"holder,omitempty"`
	Ended  bool   `json:"ended,omitempty"`
	Value  T      `json:"value"`

	revision uint64
	missing  bool
}

// Read returns the last holder's value, and whether its lease has yet to be ended.
func (l *Lease[T]) Read(ctx context.Context) (value T, held bool, err error) {
	found, err := l.read(ctx)
	return found.Value, err == nil && !found.Ended, err
}

// Acquire waits until the lease is free and takes it. It fails as soon as a request
// to NATS does; call it again then. The caller must go on to call Keep.
func (l *Lease[T]) Acquire(ctx context.Context) (*Held[T], error) {
	for {
		found, err := l.awaitEnd(ctx)
		if err != nil {
			return nil, err
		}
		held, err := l.take(ctx, found.revision)
		if !errors.Is(err, stream.ErrConflict) {
			return held, err
		}
	}
}

// Resume takes over a lease that has not ended, without waiting. It is for a process
// that knows that it replaces the holder. It fails with ErrDeposed or ErrMissing if
// there is nothing to resume.
func (l *Lease[T]) Resume(ctx context.Context) (*Held[T], error) {
	found, err := l.read(ctx)
	switch {
	case err != nil:
		return nil, err
	case found.missing:
		return nil, ErrMissing
	case found.Ended:
		return nil, ErrDeposed
	}
	return l.take(ctx, found.revision)
}

// AwaitEnd waits as Acquire does, but leaves the lease free. It returns the last holder's value.
func (l *Lease[T]) AwaitEnd(ctx context.Context) (T, error) {
	found, err := l.awaitEnd(ctx)
	return found.Value, err
}

// awaitEnd counts the holder's silence only over an unbroken run of reads. So the
// holder keeps its lease through an outage of NATS, or a pause that both have shared.
func (l *Lease[T]) awaitEnd(ctx context.Context) (entry[T], error) {
	var revision uint64
	var silentSince, readAt time.Time
	for {
		found, err := l.read(ctx)
		// The lease is this handle's own if a write landed and its reply was lost.
		if err != nil || found.Ended || found.Holder == l.token {
			return found, err
		}
		if found.revision != revision || elapsed(readAt) > l.timing.Poll+l.timing.Request {
			revision, silentSince = found.revision, time.Now()
		}
		readAt = time.Now()

		abandoned := l.Abandoned != nil && l.Abandoned(ctx, found.Value)
		if abandoned || readAt.Sub(silentSince) >= l.timing.Takeover {
			found.Ended = true
			found.revision, err = l.write(ctx, found)
			if !errors.Is(err, stream.ErrConflict) {
				return found, err
			}
		}
		if !timeutil.Sleep(ctx, l.timing.Poll) {
			return found, ctx.Err()
		}
	}
}

func (l *Lease[T]) take(ctx context.Context, revision uint64) (*Held[T], error) {
	sent := time.Now()
	revision, err := l.write(ctx, l.own(revision))
	if err != nil {
		return nil, err
	}
	held := &Held[T]{lease: l, revision: revision}
	held.renewedAt.Store(&sent)
	return held, nil
}

// own returns the entry that makes this handle the holder.
func (l *Lease[T]) own(revision uint64) entry[T] {
	own := entry[T]{Holder: l.token, revision: revision}
	if l.Value != nil {
		own.Value = l.Value()
	}
	return own
}

// read takes a missing or damaged value for a lease that has ended.
func (l *Lease[T]) read(ctx context.Context) (found entry[T], err error) {
	ctx, cancel := context.WithTimeout(ctx, l.timing.Request)
	defer cancel()
	data, revision, err := l.store.Get(ctx, l.key)
	if err != nil {
		return found, err
	}
	damaged := json.Unmarshal(data, &found) != nil
	if found.Format > Format {
		return entry[T]{}, fmt.Errorf("key %s is in format %d, from a newer blindspot: upgrade this one", l.key, found.Format)
	}
	if damaged {
		found = entry[T]{Ended: true}
	}
	found.revision, found.missing = revision, data == nil
	return found, nil
}

func (l *Lease[T]) write(ctx context.Context, e entry[T]) (revision uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, l.timing.Request)
	defer cancel()
	e.Format = Format
	data, err := json.Marshal(e)
	if err != nil {
		return 0, err
	}
	return l.store.Put(ctx, l.key, data, e.revision)
}

// elapsed is like time.Since, but includes time for which the machine was
// suspended, when the monotonic clock stands still.
func elapsed(since time.Time) time.Duration {
	now := time.Now()
	return max(now.Sub(since), now.Round(0).Sub(since))
}
