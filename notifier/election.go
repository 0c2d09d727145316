package notifier

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/internal/slackapi"
)

const (
	leaderKey = "leader"
	// maxMisses is how many pings in a row a leader may leave unanswered.
	maxMisses = 3
	// reloadRequest asks the leader to read the silences before it answers.
	reloadRequest = "reload"
)

var (
	errDeposed = errors.New("another notifier leads")
	errWiped   = errors.New("NATS has lost the notifier's bucket")
)

// leader is the value of leaderKey. The lead lasts while its holder answers on
// Subject, so an idle notifier writes nothing and a killed one is replaced at once.
type leader struct {
	Format  int    `json:"format"`
	Subject string `json:"subject"`
}

// readLeader returns revision 0 when nobody has led yet.
func readLeader(ctx context.Context, bucket jetstream.KeyValue) (l leader, revision uint64, err error) {
	revision, err = readKey(ctx, bucket, leaderKey, &l)
	return l, revision, err
}

// readKey decodes a key's value. A missing or damaged one leaves value as it is.
func readKey(ctx context.Context, bucket jetstream.KeyValue, key string, value any) (revision uint64, err error) {
	entry, err := bucket.Get(ctx, key)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	if err := ledger.CheckFormat(entry.Value()); err != nil && !errors.Is(err, ledger.ErrDamaged) {
		return 0, err
	}
	_ = json.Unmarshal(entry.Value(), value)
	return entry.Revision(), nil
}

// swap writes a key only if it still has the revision that was read.
func swap(ctx context.Context, bucket jetstream.KeyValue, key string, value []byte, revision uint64) (uint64, error) {
	if revision == 0 {
		return bucket.Create(ctx, key, value)
	}
	return bucket.Update(ctx, key, value, revision)
}

func lostRace(err error) bool {
	return errors.Is(err, jetstream.ErrKeyExists) || errors.Is(err, jetstream.ErrKeyRevisionMismatch)
}

// ask returns the leader's health. It fails with nats.ErrNoResponders when none is running.
func (l leader) ask(ctx context.Context, conn *stream.Conn, request string, patience time.Duration) (h Health, err error) {
	if l.Subject == "" {
		return h, nats.ErrNoResponders
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reply, err := conn.NATS.RequestWithContext(ctx, l.Subject, []byte(request))
	if err != nil {
		return h, err
	}
	return h, json.Unmarshal(reply.Data, &h)
}

// serve stands by until the lead is free, and then leads for as long as it can.
func (n *Notifier) serve(ctx context.Context, slack *slackapi.Client, horizon time.Time) error {
	bucket, err := n.conn.Bucket(ctx, name)
	if err != nil {
		return err
	}
	revision, err := n.standBy(ctx, bucket)
	if err != nil {
		return err
	}
	t := newTerm(n, slack, bucket)
	// Outside "<prefix>.>", so that subscribers to events do not see the pings.
	t.subject = n.conn.Subjects.Prefix + "-notifier." + rand.Text()
	pings, err := n.conn.NATS.Subscribe(t.subject, func(ping *nats.Msg) {
		if string(ping.Data) == reloadRequest {
			_ = t.readSilences(ctx) // the next tick reads them again
		}
		if health, err := json.Marshal(n.Health()); err == nil {
			_ = ping.Respond(health)
		}
	})
	if err != nil {
		return err
	}
	defer func() { _ = pings.Unsubscribe() }()

	if err := t.claim(ctx, revision); lostRace(err) {
		return nil
	} else if err != nil {
		return err
	}
	return t.lead(ctx, horizon)
}

// claim takes the lead, if leaderKey still has the revision.
func (t *term) claim(ctx context.Context, revision uint64) error {
	value, err := json.Marshal(leader{ledger.Format, t.subject})
	if err == nil {
		_, err = swap(ctx, t.bucket, leaderKey, value, revision)
	}
	return err
}

// standBy returns the revision of leaderKey once its holder is gone.
func (n *Notifier) standBy(ctx context.Context, bucket jetstream.KeyValue) (uint64, error) {
	var watched uint64
	for misses := 0; ; {
		holder, revision, err := readLeader(ctx, bucket)
		if err != nil {
			return 0, err
		}
		_, err = holder.ask(ctx, n.conn, "", n.timing.answer)
		if misses++; err == nil || revision != watched {
			misses = 0
		}
		if errors.Is(err, nats.ErrNoResponders) || misses == maxMisses {
			return revision, nil
		}
		if watched == 0 {
			n.log.Info("another notifier leads; standing by")
		}
		watched = revision
		n.report(aboutLead, "")
		if err == nil && !timeutil.Sleep(ctx, n.timing.poll) {
			return 0, ctx.Err()
		}
	}
}

// confirm proves that NATS is in reach and the lead still ours. Otherwise it
// fails, and if the lead is lost it also ends the term.
func (t *term) confirm(ctx context.Context) error {
	holder, revision, err := readLeader(ctx, t.bucket)
	switch {
	case err != nil:
		// If NATS has lost the bucket, this makes an empty one for the next look to find.
		_, _ = t.conn.Bucket(ctx, name)
	case revision == 0:
		// The term's last save then hands its threads and waiting alerts to the next.
		if err = t.claim(ctx, revision); err == nil {
			t.end(errWiped)
			return errWiped
		}
	case holder.Subject != t.subject:
		t.end(errDeposed)
		return errDeposed
	}
	if ctx.Err() == nil {
		t.reportStore(aboutLead, err)
	}
	return err
}
