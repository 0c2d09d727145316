package history

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

const (
	bookmarkBucket = "bookmark"
	bookmarkKey    = "latest-incident-v1"
	bookmarkEvery  = 10 * time.Minute
)

// bookmark says where the latest incident is, since NATS cannot search by
// content and months of health can follow it. Without one, a search only takes longer.
type bookmark struct {
	Stream   time.Time `json:"stream"`   // when the stream was made, which tells it from its successor
	Through  uint64    `json:"through"`  // the last position searched
	Position uint64    `json:"position"` // of an event of the incident; 0 if there is none
}

// KeepBookmark moves the bookmark on from time to time, until ctx ends.
func KeepBookmark(ctx context.Context, conn *stream.Conn, log *slog.Logger) {
	for timeutil.Sleep(ctx, bookmarkEvery) {
		store, err := OpenStore(ctx, conn, func(string) {})
		if err == nil {
			err = store.MoveBookmark(ctx)
		}
		if err != nil {
			log.Debug("the latest incident is not bookmarked", "error", err)
		}
	}
}

// MoveBookmark notes where the latest incident is now.
func (s *Store) MoveBookmark(ctx context.Context) error {
	bucket, err := s.conn.Bucket(ctx, bookmarkBucket)
	if err != nil {
		return err
	}
	mark := s.readBookmark(ctx)
	if mark.Through == s.last {
		return nil
	}
	latest, err := s.latest(ctx, mark)
	if err != nil {
		return err
	}
	value, err := json.Marshal(bookmark{s.stream.CachedInfo().Created, s.last, latest.position})
	if err == nil {
		_, err = bucket.Put(ctx, bookmarkKey, value)
	}
	return err
}

// readBookmark returns the zero bookmark unless there is one for this very stream.
func (s *Store) readBookmark(ctx context.Context) bookmark {
	ctx, cancel := context.WithTimeout(ctx, s.patience) // a login that may not read it gets no answer
	defer cancel()
	info := s.stream.CachedInfo()
	bucket, err := s.conn.JS.KeyValue(ctx, s.conn.BucketName(bookmarkBucket)) // Conn.Bucket would create it
	if err != nil {
		return bookmark{}
	}
	var mark bookmark
	entry, err := bucket.Get(ctx, bookmarkKey)
	if err != nil || json.Unmarshal(entry.Value(), &mark) != nil || !mark.Stream.Equal(info.Created) || mark.Through > s.last {
		return bookmark{}
	}
	return mark
}
