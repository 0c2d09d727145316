package outbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/lease"
	"github.com/blindspot-pg/blindspot/internal/stream"
)

// The bucket and the prefixes of its keys.
const (
	bucketName = "detector"
	leaseKey   = "copy."  // and an instance's ID: its lease, with a leaseValue
	setupKey   = "setup." // and an instance's ID: its setup
	queueKey   = "queue." // and a queue's name: its queueRecord
)

// leaseValue is what an instance tells the others with each renewal.
type leaseValue struct {
	StoredUntil time.Time          `json:"at"`
	Databases   map[string]reading `json:"databases,omitempty"` // by address
	// Ended is how format 1 marked a lease that is over.
	Ended bool `json:"ended,omitempty"`
}

// setup gives the database's address for each of an instance's queues.
type setup map[string]string

// UnmarshalJSON also reads format 1, which was a list of the queues.
func (s *setup) UnmarshalJSON(data []byte) error {
	var names []string
	if json.Unmarshal(data, &names) != nil {
		return json.Unmarshal(data, (*map[string]string)(s))
	}
	*s = setup{}
	for _, name := range names {
		(*s)[name] = ""
	}
	return nil
}

// queueRecord says who leads a queue, and holds what its next leader needs.
type queueRecord struct {
	// Leader leads for as long as its lease lasts. It is empty once the queue is removed.
	Leader       string       `json:"copy,omitempty"`
	WatchedUntil time.Time    `json:"handover,omitzero"` // by the leader before
	Checkpoint   []byte       `json:"memo,omitzero"`
	Last         *event.Event `json:"last,omitempty"` // outlives the stream's retention

	revision uint64
	missing  bool
}

type versioned[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

// bucket reads and writes the detector's keys.
type bucket struct {
	kv     *stream.KV
	conn   *stream.Conn
	timing timing
	turns  *semaphore.Weighted
}

func newBucket(conn *stream.Conn, timing timing) *bucket {
	return &bucket{kv: conn.KV(bucketName), conn: conn, timing: timing, turns: semaphore.NewWeighted(16)}
}

// inTurn makes requests wait their turn, so that a thousand queues that start at once
// do not crowd out events and renewals. Their time limit begins with the turn.
func (b *bucket) inTurn(ctx context.Context, requests func(context.Context) error) error {
	if err := b.turns.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.turns.Release(1)
	ctx, cancel := b.conn.Request(ctx, b.timing.request)
	defer cancel()
	return requests(ctx)
}

func (b *bucket) lease(instance string) *lease.Lease[leaseValue] {
	l := lease.New[leaseValue](b.kv, leaseKey+instance, b.timing.lease)
	l.Abandoned = func(_ context.Context, v leaseValue) bool { return v.Ended }
	return l
}

func (b *bucket) setup(ctx context.Context, instance string) (s setup, err error) {
	_, _, err = b.get(ctx, setupKey+instance, &s)
	return s, err
}

func (b *bucket) queue(ctx context.Context, name string) (r queueRecord, err error) {
	r.revision, r.missing, err = b.get(ctx, queueKey+name, &r)
	return r, err
}

// putQueue writes a record if it is unchanged since it was read, and gives it its new
// revision. A record too large for NATS goes without its checkpoint and last event.
func (b *bucket) putQueue(ctx context.Context, name string, r *queueRecord) error {
	revision, err := b.put(ctx, queueKey+name, r, r.revision)
	if errors.Is(err, nats.ErrMaxPayload) {
		revision, err = b.put(ctx, queueKey+name, queueRecord{Leader: r.Leader, WatchedUntil: r.WatchedUntil}, r.revision)
	}
	r.revision = revision
	return err
}

func (b *bucket) get(ctx context.Context, key string, value any) (revision uint64, missing bool, err error) {
	var data []byte
	err = b.inTurn(ctx, func(ctx context.Context) error {
		data, revision, err = b.kv.Get(ctx, key)
		return err
	})
	if err != nil || data == nil {
		return revision, true, err
	}
	stored := versioned[any]{Value: value}
	err = json.Unmarshal(data, &stored)
	if stored.Format > format {
		return 0, false, fmt.Errorf("key %s of bucket %s is in format %d, from a newer blindspot: upgrade this one", key, b.conn.BucketName(bucketName), stored.Format)
	}
	if err != nil {
		return 0, false, fmt.Errorf("key %s of bucket %s is damaged, delete it: %w", key, b.conn.BucketName(bucketName), err)
	}
	return revision, false, nil
}

func (b *bucket) put(ctx context.Context, key string, value any, revision uint64) (written uint64, err error) {
	data, err := json.Marshal(versioned[any]{format, value})
	if err != nil {
		return 0, err
	}
	err = b.inTurn(ctx, func(ctx context.Context) error {
		written, err = b.kv.Put(ctx, key, data, revision)
		return err
	})
	return written, err
}
