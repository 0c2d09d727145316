//go:build faults && linux

package faults

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/eventtest"
)

// junkHeader marks the malformed events that the tests themselves store.
const junkHeader = "Test-Junk"

// store reads the stream as a subscriber would, with none of blindspot's code.
type store struct {
	rig *rig

	mu     sync.Mutex
	conn   *nats.Conn
	stream jetstream.Stream
	read   uint64 // the last sequence read
	readAt time.Time
	events []event.Event
}

func (s *store) open(ctx context.Context) error {
	if s.stream != nil && s.conn.IsConnected() {
		return nil
	}
	s.close()
	var addresses []string
	for _, b := range s.rig.brokers {
		addresses = append(addresses, b.address)
	}
	if addresses == nil {
		url, err := os.ReadFile(s.rig.instances[0].disk.dir + "/nats.url")
		if err != nil || len(url) == 0 {
			return errors.New("the embedded server has no URL yet")
		}
		addresses = []string{strings.TrimSpace(string(url))}
	}
	var err error
	if s.conn, err = nats.Connect(strings.Join(addresses, ","), nats.NoReconnect(), nats.Timeout(time.Second)); err != nil {
		return err
	}
	js, err := jetstream.New(s.conn)
	if err == nil {
		s.stream, err = js.Stream(ctx, "BLINDSPOT")
	}
	return err
}

func (s *store) close() {
	s.conn.Close()
	s.stream = nil
}

// use reports whether do succeeded on the stream.
func (s *store) use(do func(context.Context) error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if s.open(ctx) != nil || do(ctx) != nil {
		s.close()
		return false
	}
	return true
}

// catchUp reports whether it has read to the end of the stream.
func (s *store) catchUp() bool {
	return s.use(func(ctx context.Context) error {
		for time.Since(s.readAt) > 20*time.Millisecond {
			message, err := s.stream.GetMsg(ctx, s.read+1)
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				s.readAt = time.Now()
				return nil
			} else if err != nil {
				return err
			}
			if s.read++; message.Header.Get(junkHeader) == "" {
				eventtest.Validate(s.rig.t, message.Data)
				e, _ := event.Parse(message.Data)
				s.events = append(s.events, e)
			}
		}
		return nil
	})
}

// all returns the events that could be read so far.
func (s *store) all() []event.Event {
	s.catchUp()
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.events)
}

func (s *store) states(queue string) []event.Event {
	return slices.DeleteFunc(s.all(), func(e event.Event) bool { return e.State == nil || e.Queue != queue })
}

// last returns the zero state for a queue that has none.
func (s *store) last(queue string) *event.State {
	if states := s.states(queue); len(states) > 0 {
		return states[len(states)-1].State
	}
	return new(event.State)
}

// leader returns the server that leads the stream.
func (s *store) leader() (leader *broker) {
	s.rig.await("a leader of the stream", func() bool {
		return s.use(func(ctx context.Context) error {
			info, err := s.stream.Info(ctx)
			for _, b := range s.rig.brokers {
				if err == nil && (len(s.rig.brokers) == 1 || info.Cluster.Leader == b.name) {
					leader = b
				}
			}
			return err
		}) && leader != nil
	})
	return leader
}

func (s *store) addJunk(subject, data string) {
	s.rig.await("NATS to store a malformed event", func() bool {
		return s.use(func(ctx context.Context) error {
			_, err := s.conn.RequestMsgWithContext(ctx, &nats.Msg{Subject: subject, Data: []byte(data), Header: nats.Header{junkHeader: {"1"}}})
			return err
		})
	})
}
