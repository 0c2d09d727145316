package notifier

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

const (
	maxUnacked = 1000
	// clockSlack allows for a request in flight at a save, and for clocks that differ from Slack's.
	clockSlack = 5 * time.Minute
)

// errSkipped means that a delivery went astray, so reading must resume from the cursor.
var errSkipped = errors.New("a delivery was skipped")

func (t *term) consume(ctx context.Context) {
	for {
		err := t.follow(ctx)
		if ctx.Err() == nil && !errors.Is(err, errSkipped) {
			t.reportStore(aboutEvents, fmt.Errorf("read events: %w", err))
			timeutil.Sleep(ctx, t.timing.poll)
		}
		// A deposed leader must not take the consumer back.
		for ctx.Err() == nil && t.confirm(ctx) != nil {
			timeutil.Sleep(ctx, t.timing.poll)
		}
		if ctx.Err() != nil {
			return
		}
	}
}

// follow folds in events, in order, until something fails.
func (t *term) follow(ctx context.Context) error {
	consumer, err := t.rewind(ctx)
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(maxUnacked / 4))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	t.report(aboutEvents, "")
	if info := consumer.CachedInfo(); info.NumPending == 0 {
		t.change(t.goLive)
	}

	for delivery := uint64(1); ; delivery++ {
		message, err := messages.Next()
		if err != nil {
			return err
		}
		place, err := message.Metadata()
		if err != nil {
			return err
		}
		if place.Sequence.Consumer != delivery {
			return errSkipped
		}
		t.take(message, place)
		if delivery%(maxUnacked/2) == 0 {
			t.reportStore(aboutSaving, t.save(ctx, false))
		}
	}
}

func (t *term) take(message jetstream.Msg, place *jetstream.MsgMetadata) {
	e, ok := t.parse(message.Subject(), message.Data(), place.Sequence.Stream)
	t.change(func(l *ledger.Ledger) (changed bool) {
		t.unacked = message
		if place.Sequence.Stream > l.Cursor {
			l.Cursor, l.Stored = place.Sequence.Stream, place.Timestamp
			changed = ok && l.Fold(e)
		}
		return place.NumPending == 0 && t.goLive(l) || changed
	})
}

func (t *term) parse(subject string, data []byte, sequence uint64) (event.Event, bool) {
	e, err := event.Parse(data)
	switch {
	case err != nil:
	case e.State != nil && e.State.State == "":
		err = errors.New(`its data has no "state"`)
	case (e.State != nil || e.Change != nil) && (t.conn.Subjects.Of(e) != subject || e.Time.IsZero()):
		err = errors.New(`it needs a "time", and the queue of its NATS subject as "subject"`)
	}
	if err != nil {
		t.log.Warn("skipped a malformed event", "subject", subject, "sequence", sequence, "error", err)
	}
	return e, err == nil
}

// goLive lets posting begin. Until now it could not be known which incidents are already over.
func (t *term) goLive(l *ledger.Ledger) bool {
	if t.live {
		return false
	}
	if t.crashed {
		l.DoubtAll(l.Running.Add(-clockSlack))
	}
	t.live, t.crashed = true, false
	return true
}

// rewind makes the durable consumer anew, just after the ledger's cursor. That
// gives back at once whatever a former leader had been handed.
func (t *term) rewind(ctx context.Context) (jetstream.Consumer, error) {
	events, err := t.conn.Stream(ctx)
	if err != nil {
		return nil, err
	}
	settings := jetstream.ConsumerConfig{
		Durable: name, Description: "blindspot's Slack notifier",
		AckPolicy: jetstream.AckAllPolicy, AckWait: 2*t.timing.tick + time.Second, MaxAckPending: maxUnacked,
		DeliverPolicy:  jetstream.DeliverByStartSequencePolicy,
		FilterSubjects: []string{t.conn.Subjects.State("*"), t.conn.Subjects.Change("*")},
	}
	info := events.CachedInfo()
	t.change(func(l *ledger.Ledger) bool {
		if l.Cursor > info.State.LastSeq || l.Cursor > 0 && info.State.FirstSeq <= l.Cursor && info.State.FirstTime.After(l.Stored) {
			t.log.Warn("the stream was made anew; reading it from its recent events")
			l.Cursor, l.Horizon = 0, l.Stored
		}
		if settings.OptStartSeq = l.Cursor + 1; l.Cursor == 0 {
			settings.DeliverPolicy, settings.OptStartSeq, settings.OptStartTime = jetstream.DeliverByStartTimePolicy, 0, new(l.Horizon)
		}
		t.unacked = nil
		return false
	})
	if settings.OptStartTime != nil {
		if err := t.seed(ctx, events, *settings.OptStartTime); err != nil {
			return nil, err
		}
	}
	if err := events.DeleteConsumer(ctx, name); err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return nil, err
	}
	return events.CreateConsumer(ctx, settings)
}

// seed folds in the last state of each queue that has had none since the horizon,
// which is all that a first start needs of history.
func (t *term) seed(ctx context.Context, events jetstream.Stream, horizon time.Time) error {
	info, err := events.Info(ctx, jetstream.WithSubjectFilter(t.conn.Subjects.State("*")))
	if err != nil {
		return err
	}
	for _, subject := range slices.Sorted(maps.Keys(info.State.Subjects)) {
		last, err := events.GetLastMsgForSubject(ctx, subject)
		if errors.Is(err, jetstream.ErrMsgNotFound) || err == nil && !last.Time.Before(horizon) {
			continue
		}
		if err != nil {
			return err
		}
		if e, ok := t.parse(subject, last.Data, last.Sequence); ok && e.State != nil && !e.State.Drill {
			t.change(func(l *ledger.Ledger) bool { return l.Fold(e) })
		}
	}
	return nil
}
