package history

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/stream"
)

const (
	// clockSkew is how far a detector's clock may be ahead of the NATS server's.
	clockSkew = time.Hour
	// prefetch bounds the messages held in memory.
	prefetch = 2048
	// idleTimeout is how long a read waits for a message before it asks whether any is left.
	idleTimeout = time.Second
	// progressEvery is how many messages a read takes between two reports.
	progressEvery = 1000
	// forever, as the end of a read, waits for new events.
	forever = math.MaxUint64
)

// Store is the stream, as it stood when it was opened.
type Store struct {
	conn        *stream.Conn
	stream      jetstream.Stream
	first, last uint64
	warn        func(string)
	progress    func(string)
	read        int64 // messages so far, for progress
}

// OpenStore reads from a connection's stream. warn is called for each stored
// message that is skipped because it is not an event.
func OpenStore(ctx context.Context, conn *stream.Conn, warn func(string)) (*Store, error) {
	stored, err := conn.Stream(ctx)
	if err != nil {
		return nil, err
	}
	state := stored.CachedInfo().State
	return &Store{conn: conn, stream: stored, first: max(state.FirstSeq, 1), last: state.LastSeq, warn: warn}, nil
}

// OnProgress implements Source.
func (s *Store) OnProgress(report func(step string)) { s.progress = report }

func (s *Store) countMessage() {
	s.read++
	if s.progress != nil && s.read%progressEvery == 0 {
		// A search can read a message twice.
		stored := int64(s.stream.CachedInfo().State.Msgs)
		s.progress("read " + humanize.Number(min(s.read, stored)) + " of " + humanize.Count(stored, "stored event"))
	}
}

// Read implements Source.
func (s *Store) Read(ctx context.Context, filter Filter, visit func(Record) error) error {
	from := s.first
	if !filter.Since.IsZero() {
		// An event can be stored long after its own time, but not before it. So the
		// time of storing shows where to start, but not where to stop.
		var err error
		from, _, err = s.seek(ctx, "", s.last, func(r Record, storedAt time.Time) bool {
			return !storedAt.Add(clockSkew).Before(filter.Since) || !r.Time.Before(filter.Since)
		})
		if err != nil {
			return err
		}
	}
	return s.scan(ctx, s.subjects(filter.Queues), from, s.last, filter, visit)
}

func (s *Store) subjects(queues []string) []string {
	var subjects []string
	for _, queue := range slices.Compact(slices.Sorted(slices.Values(queues))) {
		subjects = append(subjects, s.conn.Subjects.State(queue), s.conn.Subjects.Change(queue))
	}
	return subjects
}

// scan visits the events at positions from to to, inclusive, on some subjects or on all.
func (s *Store) scan(ctx context.Context, subjects []string, from, to uint64, filter Filter, visit func(Record) error) error {
	if from > to {
		return nil
	}
	consumer, err := s.stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{
		FilterSubjects: subjects, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from,
		InactiveThreshold: 30 * time.Second,
	})
	if err != nil {
		return s.unreadable(err)
	}
	defer s.deleteConsumer(ctx, consumer)
	if to != forever && consumer.CachedInfo().NumPending == 0 {
		return nil
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(int(min(to-from, prefetch-1) + 1)))
	if err != nil {
		return s.unreadable(err)
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()

	var waitLimit []jetstream.NextOpt
	if to != forever {
		waitLimit = append(waitLimit, jetstream.NextMaxWait(idleTimeout))
	}
	for from <= to {
		message, err := messages.Next(waitLimit...)
		if errors.Is(err, nats.ErrTimeout) {
			// The remaining messages may have expired meanwhile.
			if left, err := s.anyLeft(ctx, subjects, from, to); !left {
				return err
			}
			continue
		}
		if err != nil {
			return errors.Join(ctx.Err(), s.unreadable(err))
		}
		metadata, err := message.Metadata()
		if err != nil || metadata.Sequence.Stream > to {
			return err
		}
		if err := s.deliver(message, metadata.Sequence.Stream, filter, visit); err != nil {
			return err
		}
		from = metadata.Sequence.Stream + 1
		if to != forever {
			s.countMessage()
			if metadata.NumPending == 0 {
				break
			}
		}
	}
	return nil
}

// deliver visits a message if it is an event that the filter selects.
func (s *Store) deliver(message jetstream.Msg, position uint64, filter Filter, visit func(Record) error) error {
	if !bytes.Contains(message.Data(), filter.containing) || !s.owns(message.Subject()) {
		return nil
	}
	r, err := parseRecord(message.Data(), position)
	if err != nil {
		s.warn(fmt.Sprintf("skipped message %d of the stream: %v", position, err))
		return nil
	}
	if !filter.Matches(r.Event) {
		return nil
	}
	return visit(r)
}

// owns reports whether a subject is blindspot's. A stream that an operator created may hold others.
func (s *Store) owns(subject string) bool {
	rest, ok := strings.CutPrefix(subject, s.conn.Subjects.Prefix)
	return ok && (strings.HasPrefix(rest, ".state.") || strings.HasPrefix(rest, ".change."))
}

// deleteConsumer does not wait for the consumer to expire, because hosted accounts limit their number.
func (s *Store) deleteConsumer(ctx context.Context, consumer jetstream.Consumer) {
	if info := consumer.CachedInfo(); info != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = s.stream.DeleteConsumer(ctx, info.Name)
	}
}

func (s *Store) anyLeft(ctx context.Context, subjects []string, from, to uint64) (bool, error) {
	if len(subjects) == 0 {
		subjects = []string{""}
	}
	for _, subject := range subjects {
		message, err := s.next(ctx, subject, from)
		if err != nil {
			return false, err
		}
		if message != nil && message.Sequence <= to {
			return true, nil
		}
	}
	return false, nil
}

// next returns the first message from a position on, on one subject or on any;
// nil if there is none.
func (s *Store) next(ctx context.Context, subject string, from uint64) (*jetstream.RawStreamMsg, error) {
	if subject == "" {
		subject = ">"
	}
	message, err := s.stream.GetMsg(ctx, from, jetstream.WithGetMsgSubject(subject))
	if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, s.unreadable(err)
	}
	return message, nil
}

func (s *Store) unreadable(err error) error {
	return fmt.Errorf("read the stored events: %w", s.conn.Explain(err))
}
