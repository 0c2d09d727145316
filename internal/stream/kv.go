package stream

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// ErrConflict means that a compare-and-set lost: the key has another revision,
// or another write to it is in flight.
var ErrConflict = errors.New("the key was changed by another write")

// KV reads and writes one bucket by compare-and-set. It opens the bucket on first
// use and again after any failure, so a bucket that NATS has lost is made anew.
// Its methods may be called concurrently.
type KV struct {
	conn   *Conn
	name   string
	opened atomic.Pointer[openBucket]
}

type openBucket struct {
	keys   jetstream.KeyValue
	stream jetstream.Stream // the one that holds the keys
}

// KV returns one of blindspot's buckets. It makes no request.
func (c *Conn) KV(name string) *KV { return &KV{conn: c, name: name} }

// Get returns a key's value, or nil if it has none, and the revision to pass to Put.
// In a cluster it asks the bucket's leader, so it fails while writes would.
func (kv *KV) Get(ctx context.Context, key string) (value []byte, revision uint64, err error) {
	err = kv.use(ctx, func(ctx context.Context, bucket *openBucket) error {
		message, err := bucket.stream.GetLastMsgForSubject(ctx, kv.subject(key))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		revision = message.Sequence
		if len(message.Data) > 0 { // a key deleted with the nats tool leaves an empty marker
			value = message.Data
		}
		return nil
	})
	return value, revision, err
}

// Put writes a key if it still has the revision, and returns the new one.
// Otherwise it fails with ErrConflict. Revision 0 creates the key.
func (kv *KV) Put(ctx context.Context, key string, value []byte, revision uint64) (written uint64, err error) {
	err = kv.use(ctx, func(ctx context.Context, bucket *openBucket) error {
		written, err = bucket.keys.Update(ctx, key, value, revision)
		return err
	})
	return written, err
}

// Delete removes a key without leaving a marker, unless it was written after the revision.
func (kv *KV) Delete(ctx context.Context, key string, revision uint64) error {
	return kv.use(ctx, func(ctx context.Context, bucket *openBucket) error {
		return bucket.stream.Purge(ctx, jetstream.WithPurgeSubject(kv.subject(key)), jetstream.WithPurgeSequence(revision+1))
	})
}

// List returns what follows the prefix in each key that has it. The prefix ends in a dot.
func (kv *KV) List(ctx context.Context, prefix string) (names []string, err error) {
	err = kv.use(ctx, func(ctx context.Context, _ *openBucket) error {
		// Info changes its receiver, so it cannot be called on the shared handle.
		stream, err := kv.conn.JS.Stream(ctx, kv.streamName())
		if err != nil {
			return err
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(kv.subject(prefix+">")))
		if err != nil {
			return err
		}
		for subject := range info.State.Subjects {
			names = append(names, strings.TrimPrefix(subject, kv.subject(prefix)))
		}
		return nil
	})
	return names, err
}

func (kv *KV) streamName() string { return "KV_" + kv.conn.BucketName(kv.name) }

func (kv *KV) subject(key string) string { return "$KV." + kv.conn.BucketName(kv.name) + "." + key }

func (kv *KV) use(ctx context.Context, request func(context.Context, *openBucket) error) error {
	if err := kv.conn.Down(); err != nil {
		return err
	}
	limit := kv.conn.JS.Options().DefaultTimeout
	if deadline, set := ctx.Deadline(); set {
		limit = time.Until(deadline)
	}
	ctx, cancel := kv.conn.Request(ctx, limit)
	defer cancel()
	bucket, err := kv.open(ctx)
	if err != nil {
		return err
	}
	err = request(ctx, bucket)
	switch {
	case err == nil:
		return nil
	case IsConflict(err):
		return ErrConflict
	default:
		kv.opened.Store(nil)
		return kv.explain(err)
	}
}

func (kv *KV) open(ctx context.Context) (*openBucket, error) {
	if bucket := kv.opened.Load(); bucket != nil {
		return bucket, nil
	}
	keys, err := kv.conn.Bucket(ctx, kv.name)
	if err != nil {
		return nil, err
	}
	stream, err := kv.conn.JS.Stream(ctx, kv.streamName())
	if err != nil {
		return nil, kv.explain(err)
	}
	bucket := &openBucket{keys: keys, stream: ReadFromLeader(stream)}
	kv.opened.Store(bucket)
	return bucket, nil
}

func (kv *KV) explain(err error) error {
	return fmt.Errorf("bucket %s: %w", kv.conn.BucketName(kv.name), kv.conn.Explain(err))
}

// ReadFromLeader makes a stream's handle fetch messages from the stream's leader.
// Otherwise any replica may answer, even one that lags.
func ReadFromLeader(stream jetstream.Stream) jetstream.Stream {
	stream.CachedInfo().Config.AllowDirect = false
	return stream
}

// IsConflict reports whether a compare-and-set on a key or a subject lost, or met
// another write in flight.
func IsConflict(err error) bool {
	const wrongLastSequence, replicatedWrongLastSequence, sameIDInFlight = 10071, 10164, 10158
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		switch api.ErrorCode {
		case wrongLastSequence, replicatedWrongLastSequence, sameIDInFlight:
			return true
		}
	}
	return errors.Is(err, ErrConflict) || errors.Is(err, jetstream.ErrKeyRevisionMismatch)
}
