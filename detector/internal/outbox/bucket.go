package outbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/event"
)

// The bucket and the prefixes of its keys.
const (
	bucketName = "detector"
	copyKey    = "copy."  // and a copy's ID: its presence
	setupKey   = "setup." // and a copy's ID: its queues
	queueKey   = "queue." // and a queue's name: its claim
)

// owner is one session of one copy. A session lasts, through restarts, until the
// copy leaves or a standby ends it; its queues are free only then. Both renewing
// and ending it are a compare-and-set of one key, so exactly one of them wins.
type owner struct {
	Copy    string `json:"copy,omitempty"`
	Session int64  `json:"session,omitempty"` // rises from each to the next
}

// presence is a copy's sign of life.
type presence struct {
	Session int64     `json:"session"`
	Process string    `json:"process"`
	At      time.Time `json:"at"`              // until when all that it saw is stored
	Before  time.Time `json:"before,omitzero"` // the last At of the session before
	Ended   bool      `json:"ended,omitempty"`
	// Released changes when the copy gives up a single queue.
	Released int64 `json:"released,omitempty"`
}

// over reports whether a session has ended, and when it was last alive.
func (p presence) over(session int64) (bool, time.Time) {
	if p.Session > session {
		return true, p.Before
	}
	return p.Session == session && p.Ended, p.At
}

// claim says who leads a queue, and holds what its next leader needs.
type claim struct {
	owner
	Handover time.Time    `json:"handover,omitzero"` // when the copy before last watched
	Memo     []byte       `json:"memo,omitzero"`
	Last     *event.Event `json:"last,omitempty"` // outlives the stream's retention
}

type versioned[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

// get reads a key; the revision is 0 if there is none. It may be out of date on
// a cluster, so only a put decides anything.
func get[T any](ctx context.Context, bucket jetstream.KeyValue, key string) (value T, revision uint64, err error) {
	entry, err := bucket.Get(ctx, key)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return value, 0, nil
	}
	if err != nil {
		return value, 0, err
	}
	var stored versioned[T]
	err = json.Unmarshal(entry.Value(), &stored)
	if stored.Format > format {
		return value, 0, fmt.Errorf("key %s of bucket %s is in format %d, from a newer blindspot: upgrade this one", key, bucket.Bucket(), stored.Format)
	}
	if err != nil {
		return value, 0, fmt.Errorf("key %s of bucket %s is damaged, delete it: %w", key, bucket.Bucket(), err)
	}
	return stored.Value, entry.Revision(), nil
}

// put writes a key if it still has this revision.
func put[T any](ctx context.Context, bucket jetstream.KeyValue, key string, value T, revision uint64) (uint64, error) {
	data, err := json.Marshal(versioned[T]{format, value})
	if err != nil {
		return 0, err
	}
	if revision == 0 {
		return bucket.Create(ctx, key, data)
	}
	return bucket.Update(ctx, key, data, revision)
}

// conflict reports whether a compare-and-set lost, or met another write in flight.
func conflict(err error) bool {
	const wrongLastSequence, replicatedWrongLastSequence, sameIDInFlight = 10071, 10164, 10158
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		switch api.ErrorCode {
		case wrongLastSequence, replicatedWrongLastSequence, sameIDInFlight:
			return true
		}
	}
	return errors.Is(err, jetstream.ErrKeyExists) || errors.Is(err, jetstream.ErrKeyRevisionMismatch)
}
