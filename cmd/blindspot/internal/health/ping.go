package health

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

const (
	pingEvery   = 15 * time.Second
	pingTimeout = 10 * time.Second
)

// keepPinging calls the dead-man service while all is being watched.
func (s *server) keepPinging(ctx context.Context) {
	failing := false
	// The waits start short, so that the first ping follows the first probe.
	for wait := 100 * time.Millisecond; timeutil.Sleep(ctx, wait); wait = min(2*wait, pingEvery) {
		if !s.allWatched(ctx) {
			continue
		}
		err := ping(ctx, s.cfg.PingURL.Reveal())
		switch {
		case err == nil && failing:
			s.log.Info("ping_url answers again")
		case err != nil && !failing && ctx.Err() == nil:
			s.log.Warn("cannot call ping_url", "error", err)
		}
		failing = err != nil
		if !failing {
			wait = pingEvery
		}
	}
}

// allWatched asks the other processes where this one does not lead every queue,
// so that a standby or a notifier never vouches for a detector that is gone.
func (s *server) allWatched(ctx context.Context) bool {
	r := s.report()
	if len(s.problems(r)) > 0 {
		return false
	}
	if len(r.Queues) == len(s.cfg.Queues) && len(r.Receivers) == len(s.cfg.Receivers()) {
		return true
	}
	answers, err := ask(ctx, s.cfg, s.conn)
	if err != nil {
		return false
	}
	status := newStatus(s.cfg, answers, databasesOf(s.logins, r.Identities))
	return len(status.Problems) == 0 && !slices.ContainsFunc(status.Queues, Queue.unknown)
}

// ping returns errors that leave out the URL, which is a secret.
func ping(ctx context.Context, target string) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return errors.New("it is not a URL")
	}
	response, err := http.DefaultClient.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("it answered HTTP %d", response.StatusCode)
	}
	return nil
}
