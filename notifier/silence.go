package notifier

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/internal/lease"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// silenceTimeout is how long Silence waits for the leaders to load a new silence.
const silenceTimeout = 2 * time.Second

// silences is the value of silencesKey. It applies to every receiver.
type silences struct {
	Format int                  `json:"format"`
	Until  map[string]time.Time `json:"until"`
}

// readSilences returns the silences that are in force. A missing or damaged value has none.
func readSilences(ctx context.Context, kv *stream.KV) (until map[string]time.Time, revision uint64, err error) {
	value, revision, err := kv.Get(ctx, silencesKey)
	if err == nil {
		err = ledger.CheckFormat(value)
	}
	if err != nil && !errors.Is(err, ledger.ErrDamaged) {
		return nil, 0, fmt.Errorf("read the silences: %w", err)
	}
	var stored silences
	_ = json.Unmarshal(value, &stored)
	until = map[string]time.Time{}
	for queue, end := range stored.Until {
		if end.After(time.Now()) {
			until[queue] = end
		}
	}
	return until, revision, nil
}

func (t *term) loadSilences(ctx context.Context) error {
	t.readingSilences.Lock()
	defer t.readingSilences.Unlock()
	until, _, err := readSilences(ctx, t.n.kv)
	if err == nil {
		t.dispatcher.Update(func(l *ledger.Ledger) bool { return l.SetSilences(until) })
	}
	return err
}

func (t *term) onSilence(ctx context.Context, request *nats.Msg) {
	_ = t.loadSilences(ctx) // the next tick tries again
	_ = request.Respond(nil)
}

// Silences returns, for each silenced queue, when its silence ends. It creates nothing in NATS.
func Silences(ctx context.Context, conn *stream.Conn) (map[string]time.Time, error) {
	_, err := conn.JS.KeyValue(ctx, conn.BucketName(bucketName))
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		return map[string]time.Time{}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the silences: %w", conn.Explain(err))
	}
	until, _, err := readSilences(ctx, conn.KV(bucketName))
	return until, err
}

// Silence holds back a queue's alerts until a time, in place of any silence that it
// had. The zero time lifts the silence. It reports whether the queue was silenced before.
func Silence(ctx context.Context, conn *stream.Conn, queue string, until time.Time) (was bool, err error) {
	return silence(ctx, conn, queue, until, silenceTimeout)
}

func silence(ctx context.Context, conn *stream.Conn, queue string, until time.Time, timeout time.Duration) (was bool, err error) {
	kv := conn.KV(bucketName)
	for stored := false; !stored; {
		all, revision, err := readSilences(ctx, kv)
		if err != nil {
			return false, err
		}
		_, was = all[queue]
		delete(all, queue)
		if !until.IsZero() {
			all[queue] = until
		}
		value, err := json.Marshal(silences{ledger.Format, all})
		if err == nil {
			_, err = kv.Put(ctx, silencesKey, value, revision)
		}
		if err != nil && !errors.Is(err, stream.ErrConflict) {
			return false, fmt.Errorf("store the silence: %w", err)
		}
		stored = err == nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_ = announceSilences(ctx, conn, kv) // a leader that misses it loads the silences at its next tick
	return was, nil
}

// announceSilences waits until the leader for each receiver has loaded the silences.
func announceSilences(ctx context.Context, conn *stream.Conn, kv *stream.KV) error {
	answers, err := conn.NATS.SubscribeSync(conn.NATS.NewInbox())
	if err != nil {
		return err
	}
	defer func() { _ = answers.Unsubscribe() }()
	if err := conn.NATS.PublishRequest(requestSubject(conn, silencesKey), answers.Subject, nil); err != nil {
		return err
	}
	keys, err := kv.List(ctx, "")
	for _, key := range keys {
		if !strings.HasPrefix(key, leaderKey) {
			continue
		}
		if _, held, _ := lease.New[holder](kv, key, lease.Timing{Request: silenceTimeout}).Read(ctx); held && err == nil {
			_, err = answers.NextMsgWithContext(ctx)
		}
	}
	return err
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
