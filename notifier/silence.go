package notifier

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

const (
	silencesKey = "silences"
	// askPatience is how long Silence waits for the leader to take note.
	askPatience = 2 * time.Second
)

// silences is the value of silencesKey.
type silences struct {
	Format int                  `json:"format"`
	Until  map[string]time.Time `json:"until"`
}

func readSilences(ctx context.Context, bucket jetstream.KeyValue) (map[string]time.Time, uint64, error) {
	var stored silences
	revision, err := readKey(ctx, bucket, silencesKey, &stored)
	if err != nil {
		return nil, 0, fmt.Errorf("read the silences: %w", err)
	}
	inForce := map[string]time.Time{}
	for queue, until := range stored.Until {
		if until.After(time.Now()) {
			inForce[queue] = until
		}
	}
	return inForce, revision, nil
}

func (t *term) readSilences(ctx context.Context) error {
	t.reading.Lock()
	defer t.reading.Unlock()
	until, _, err := readSilences(ctx, t.bucket)
	if err != nil {
		return err
	}
	t.state.Lock()
	defer t.state.Unlock()
	if t.ledger != nil {
		t.ledger.SetSilences(until)
		t.dispatch()
	}
	return nil
}

// Silences returns, for each silenced queue, when its silence ends. It creates nothing in NATS.
func Silences(ctx context.Context, conn *stream.Conn) (map[string]time.Time, error) {
	bucket, err := conn.JS.KeyValue(ctx, conn.BucketName(name))
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		return map[string]time.Time{}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the silences: %w", conn.Explain(err))
	}
	until, _, err := readSilences(ctx, bucket)
	return until, err
}

// Silence keeps a queue out of Slack until a time, in place of any silence that
// it had; the zero time lifts it. It reports whether the queue was silenced before.
func Silence(ctx context.Context, conn *stream.Conn, queue string, until time.Time) (was bool, err error) {
	return silence(ctx, conn, queue, until, askPatience)
}

func silence(ctx context.Context, conn *stream.Conn, queue string, until time.Time, patience time.Duration) (was bool, err error) {
	bucket, err := conn.Bucket(ctx, name)
	if err != nil {
		return false, err
	}
	for raced := true; raced; {
		all, revision, err := readSilences(ctx, bucket)
		if err != nil {
			return false, err
		}
		_, was = all[queue]
		if all[queue] = until; until.IsZero() {
			delete(all, queue)
		}
		value, err := json.Marshal(silences{ledger.Format, all})
		if err == nil {
			_, err = swap(ctx, bucket, silencesKey, value, revision)
		}
		if raced = lostRace(err); err != nil && !raced {
			return false, fmt.Errorf("store the silence: %w", conn.Explain(err))
		}
	}
	// A leader that misses this reads the silences at its next tick.
	if holder, _, err := readLeader(ctx, bucket); err == nil {
		_, _ = holder.ask(ctx, conn, reloadRequest, patience)
	}
	return was, nil
}

// HasEvents reports whether the stream holds a state of a queue by that name.
func HasEvents(ctx context.Context, conn *stream.Conn, queue string) (bool, error) {
	events, err := conn.Stream(ctx)
	if err != nil {
		return false, err
	}
	info, err := events.Info(ctx, jetstream.WithSubjectFilter(conn.Subjects.State("*")))
	if err != nil {
		return false, err
	}
	return info.State.Subjects[conn.Subjects.State(queue)] > 0, nil
}
