package health

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/notifier"
)

// Survey asks the running processes for their state, and the stream for the last
// state of queues that are not healthy or that nobody answers for.
func Survey(ctx context.Context, cfg *config.Config) (*Status, error) {
	conn, err := stream.Open(ctx, cfg)
	if errors.Is(err, stream.ErrNoStore) {
		return newStatus(cfg, nil, nil), nil
	}
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	status, err := askAndVerify(ctx, cfg, conn)
	if err != nil {
		return nil, err
	}
	// What the processes said stands even when the stream cannot be read.
	err = status.addLastStored(ctx, conn, cfg.NATS.URL != "")
	if err == nil {
		err = status.addSilences(ctx, conn)
	}
	if err != nil {
		status.Problems = append(status.Problems, fmt.Sprintf("What NATS stores cannot be read: %v.", err))
	}
	return status, ctx.Err()
}

// askAndVerify asks again for a few seconds if PostgreSQL may just have restarted,
// since a detector reads its database's identity only every 5 s.
func askAndVerify(ctx context.Context, cfg *config.Config, conn *stream.Conn) (*Status, error) {
	logins := loginsOf(cfg)
	for deadline := time.Now().Add(7 * time.Second); ; {
		answers, err := ask(ctx, cfg, conn)
		if err != nil {
			return nil, err
		}
		status := newStatus(cfg, answers, databasesOf(logins, identify(ctx, logins, answers)))
		unsettled := slices.ContainsFunc(status.Queues, func(q Queue) bool { return q.match == restartedOrClone })
		if !unsettled || time.Now().After(deadline) || !timeutil.Sleep(ctx, time.Second) {
			return status, nil
		}
	}
}

func (s *Status) addSilences(ctx context.Context, conn *stream.Conn) error {
	silences, err := notifier.Silences(ctx, conn)
	for name, queue := range s.byName {
		queue.SilencedUntil = event.Timestamp(silences[name])
	}
	return err
}

// addLastStored leaves out a state that may be another deployment's. A stored event does not
// identify its database, so on a NATS that may be shared only a process's answer vouches for it.
func (s *Status) addLastStored(ctx context.Context, conn *stream.Conn, shared bool) error {
	stored, err := conn.Stream(ctx)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for _, queue := range s.byName {
		if queue.State.Healthy() || queue.match != sameDatabase || shared && queue.LastHeartbeat.IsZero() {
			continue
		}
		group.Go(func() error {
			message, err := stored.GetLastMsgForSubject(ctx, conn.Subjects.State(queue.Queue))
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				return nil
			}
			if err != nil {
				return err
			}
			if last, err := event.Parse(message.Data); err == nil && last.State != nil {
				detector.MaskEvent(last)
				queue.LastStored = &last
			}
			return nil
		})
	}
	return group.Wait()
}
