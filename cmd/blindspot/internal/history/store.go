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
	// quiet is the silence after which a read asks whether anything is left.
	quiet = time.Second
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
	// patience is the wait for a request that a read can do without.
	patience time.Duration

	progress func(string)
	read     int64 // messages, by all reads but Follow
}

// OpenStore reads from a connection's stream. It tells warn of each stored
// message that it skips as not being an event.
func OpenStore(ctx context.Context, conn *stream.Conn, warn func(string)) (*Store, error) {
	stored, err := conn.Stream(ctx)
	if err != nil {
		return nil, err
	}
	state := stored.CachedInfo().State
	return &Store{conn: conn, stream: stored, first: max(state.FirstSeq, 1), last: state.LastSeq, warn: warn, patience: time.Second}, nil
}

// OnProgress implements Source.
func (s *Store) OnProgress(tell func(step string)) { s.progress = tell }

func (s *Store) countMessage() {
	if s.read++; s.progress != nil && s.read%progressEvery == 0 {
		// A search can come by a message twice.
		stored := int64(s.stream.CachedInfo().State.Msgs)
		s.progress("read " + humanize.Number(min(s.read, stored)) + " of " + humanize.Count(stored, "stored event"))
	}
}

// Read implements Source.
func (s *Store) Read(ctx context.Context, filter Filter, visit func(Record) error) error {
	from := s.first
	if !filter.Since.IsZero() {
		// An event can be stored long after its time, but not before it. So the
		// time of storing tells where to begin, though never where to end.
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

// Follow visits the events stored since the Store was opened, until ctx ends.
func (s *Store) Follow(ctx context.Context, filter Filter, visit func(Record) error) error {
	return s.scan(ctx, s.subjects(filter.Queues), s.last+1, forever, filter, visit)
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
	defer s.discard(ctx, consumer)
	if to != forever && consumer.CachedInfo().NumPending == 0 {
		return nil
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(int(min(to-from, prefetch-1) + 1)))
	if err != nil {
		return s.unreadable(err)
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()

	var patience []jetstream.NextOpt
	if to != forever {
		patience = append(patience, jetstream.NextMaxWait(quiet))
	}
	for from <= to {
		message, err := messages.Next(patience...)
		if errors.Is(err, nats.ErrTimeout) {
			// What was pending may have expired meanwhile.
			if left, err := s.anyLeft(ctx, subjects, from, to); !left {
				return err
			}
			continue
		}
		if err != nil {
			return errors.Join(ctx.Err(), s.unreadable(err))
		}
		place, err := message.Metadata()
		if err != nil || place.Sequence.Stream > to {
			return err
		}
		if from = place.Sequence.Stream + 1; to != forever {
			s.countMessage()
		}
		if bytes.Contains(message.Data(), filter.containing) && s.owns(message.Subject()) {
			e, err := decode(message.Data())
			if err != nil {
				s.warn(fmt.Sprintf("skipped message %d of the stream: %v", place.Sequence.Stream, err))
			} else if filter.Matches(e) {
				if err := visit(Record{e, message.Data(), place.Sequence.Stream}); err != nil {
					return err
				}
			}
		}
		if to != forever && place.NumPending == 0 {
			break
		}
	}
	return nil
}

// owns leaves out what else a stream made beforehand may hold.
func (s *Store) owns(subject string) bool {
	rest, ok := strings.CutPrefix(subject, s.conn.Subjects.Prefix)
	return ok && (strings.HasPrefix(rest, ".state.") || strings.HasPrefix(rest, ".change."))
}

// discard frees the consumer now, as hosted accounts limit their number.
func (s *Store) discard(ctx context.Context, consumer jetstream.Consumer) {
	if info := consumer.CachedInfo(); info != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.patience)
		defer cancel()
		_ = s.stream.DeleteConsumer(ctx, info.Name)
	}
}

func (s *Store) anyLeft(ctx context.Context, subjects []string, from, to uint64) (bool, error) {
	if len(subjects) == 0 {
		subjects = []string{""}
	}
	for _, subject := range subjects {
		if message, err := s.next(ctx, subject, from); err != nil || message != nil && message.Sequence <= to {
			return err == nil, err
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

// seek searches, by halving, for the first position up to last from which a
// subject's events have reached some point. It also returns the event before that.
func (s *Store) seek(ctx context.Context, subject string, last uint64, reached func(Record, time.Time) bool) (uint64, Record, error) {
	var before Record
	low, high := s.first, last+1
	for low < high {
		middle := low + (high-low)/2
		message, err := s.next(ctx, subject, middle)
		if err != nil {
			return 0, before, err
		}
		if message != nil && message.Sequence < high {
			// A message that is no event counts as reached: beginning early loses nothing.
			e, err := decode(message.Data)
			if r := (Record{e, message.Data, message.Sequence}); err == nil && !reached(r, message.Time) {
				low, before = message.Sequence+1, r
				continue
			}
		}
		high = middle
	}
	return low, before, nil
}

func (s *Store) unreadable(err error) error {
	return fmt.Errorf("read the stored events: %w", s.conn.Explain(err))
}
