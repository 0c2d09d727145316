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

const maxUnacked = 1000

// errSkipped means that a message was lost on its way, so reading must resume from the cursor.
var errSkipped = errors.New("a message was skipped")

// consume applies the stream's events to the ledger until ctx ends.
func (t *term) consume(ctx context.Context) {
	for ctx.Err() == nil {
		err := t.follow(ctx)
		if ctx.Err() == nil && !errors.Is(err, errSkipped) {
			t.n.reportNATS(reading, fmt.Errorf("read events: %w", err))
			timeutil.Sleep(ctx, t.n.timing.retry)
		}
		// A deposed leader must not take the consumer back.
		for ctx.Err() == nil && t.verify(ctx) != nil {
			timeutil.Sleep(ctx, t.n.timing.retry)
		}
	}
}

// follow applies events, in order, until something fails.
func (t *term) follow(ctx context.Context) error {
	consumer, err := t.newConsumer(ctx)
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(maxUnacked / 4))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	t.n.reportNATS(reading, nil)

	pending := consumer.CachedInfo().NumPending
	for count := uint64(1); ; count++ {
		if pending == 0 && !t.caughtUp.Swap(true) {
			t.startSending(ctx)
		}
		message, err := messages.Next()
		if err != nil {
			return err
		}
		place, err := message.Metadata()
		if err != nil {
			return err
		}
		if place.Sequence.Consumer != count {
			return errSkipped
		}
		t.apply(message, place)
		pending = place.NumPending
		t.unacked.Store(&message)
		if count%(maxUnacked/2) == 0 {
			t.acknowledge()
		}
	}
}

func (t *term) apply(message jetstream.Msg, place *jetstream.MsgMetadata) {
	e, ok := t.n.parse(message.Subject(), message.Data(), place.Sequence.Stream)
	t.dispatcher.Update(func(l *ledger.Ledger) bool {
		if place.Sequence.Stream <= l.Cursor {
			return false
		}
		l.Cursor, l.Stored = place.Sequence.Stream, place.Timestamp
		return ok && l.Apply(e)
	})
}

// acknowledge acknowledges the messages applied so far, and reports whether there were
// any. It need not wait for a save, because a new leader goes by the saved cursor.
func (t *term) acknowledge() bool {
	message := t.unacked.Swap(nil)
	if message != nil {
		_ = (*message).Ack()
	}
	return message != nil
}

func (t *term) startSending(ctx context.Context) {
	t.dispatcher.Update(func(l *ledger.Ledger) bool {
		if t.crashed {
			l.MarkAllUnconfirmed(l.Running)
		}
		t.crashed = false
		return true
	})
	t.dispatcher.Start(ctx)
}

func (n *Notifier) parse(subject string, data []byte, sequence uint64) (event.Event, bool) {
	e, err := event.Parse(data)
	switch {
	case err != nil:
	case e.State != nil && e.State.State == "":
		err = errors.New(`its data has no "state"`)
	case (e.State != nil || e.Change != nil) && (n.conn.Subjects.Of(e) != subject || e.Time.IsZero()):
		err = errors.New(`it needs a "time", and the queue of its NATS subject as "subject"`)
	}
	if err != nil {
		n.log.Warn("skipped a malformed event", "subject", subject, "sequence", sequence, "error", err)
	}
	return e, err == nil
}

// newConsumer makes the durable consumer anew, just after the ledger's cursor,
// so that whatever a former leader had been handed is delivered again at once.
func (t *term) newConsumer(ctx context.Context) (jetstream.Consumer, error) {
	n := t.n
	events, err := n.conn.Stream(ctx)
	if err != nil {
		return nil, err
	}
	settings := jetstream.ConsumerConfig{
		Durable: consumerName + n.receiver.Suffix(), Description: "blindspot's " + n.receiver.Name() + " notifier",
		AckPolicy: jetstream.AckAllPolicy, AckWait: 2*n.timing.tick + time.Second, MaxAckPending: maxUnacked,
		FilterSubjects: []string{n.conn.Subjects.State("*"), n.conn.Subjects.Change("*")},
	}
	stored := events.CachedInfo().State
	var passedOver uint64 // events up to this one were applied with other states chosen
	t.dispatcher.View(func(l *ledger.Ledger) {
		if l.Cursor > stored.LastSeq || l.Cursor > 0 && stored.FirstSeq <= l.Cursor && stored.FirstTime.After(l.Stored) {
			n.log.Warn("the stream was made anew; reading it from its recent events")
			l.Cursor, l.Horizon = 0, l.Stored
		}
		if l.Cursor == 0 {
			settings.DeliverPolicy, settings.OptStartTime = jetstream.DeliverByStartTimePolicy, new(l.Horizon)
		} else {
			settings.DeliverPolicy, settings.OptStartSeq = jetstream.DeliverByStartSequencePolicy, l.Cursor+1
		}
		if !slices.Equal(l.Chosen, l.States) {
			passedOver = l.Cursor
		}
	})
	switch {
	case settings.OptStartTime != nil: // a first start needs nothing else of the history
		err = t.applyLastStates(ctx, events, func(m *jetstream.RawStreamMsg, _ *event.State) bool { return m.Time.Before(*settings.OptStartTime) })
	case passedOver > 0:
		err = t.applyLastStates(ctx, events, func(m *jetstream.RawStreamMsg, s *event.State) bool { return m.Sequence <= passedOver && s.Open() })
	}
	if err != nil {
		return nil, err
	}
	t.dispatcher.View(func(l *ledger.Ledger) { l.Chosen = l.States })
	t.unacked.Store(nil)
	if err := events.DeleteConsumer(ctx, settings.Durable); err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return nil, err
	}
	return events.CreateConsumer(ctx, settings)
}

// applyLastStates applies the last state of each queue, if it is wanted.
func (t *term) applyLastStates(ctx context.Context, events jetstream.Stream, wanted func(*jetstream.RawStreamMsg, *event.State) bool) error {
	info, err := events.Info(ctx, jetstream.WithSubjectFilter(t.n.conn.Subjects.State("*")))
	if err != nil {
		return err
	}
	for _, subject := range slices.Sorted(maps.Keys(info.State.Subjects)) {
		last, err := events.GetLastMsgForSubject(ctx, subject)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			continue
		}
		if err != nil {
			return err
		}
		if e, ok := t.n.parse(subject, last.Data, last.Sequence); ok && e.State != nil && !e.State.Drill && wanted(last, e.State) {
			t.dispatcher.Update(func(l *ledger.Ledger) bool { return l.ApplyAt(e, last.Sequence) })
		}
	}
	return nil
}
