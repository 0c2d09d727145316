// Package listener keeps LISTEN alive and turns notifications into typed notices.
package listener

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/sql"
)

const (
	defaultCheckEvery = 5 * time.Second
	defaultPatience   = 3 * time.Second

	minRetry, maxRetry = 50 * time.Millisecond, 2 * time.Second
	// A transaction pooler will not start to pass on notices by itself.
	retryPooler = time.Minute
	// Each test notice uses a transaction ID, so those that get lost are repeated ever more rarely.
	maxRetryLostTest = 15 * time.Minute
)

// Listener receives one database's notices.
type Listener struct {
	Login pg.Login
	// Sender sends the test notices. One sent on the listening connection would prove nothing.
	Sender *pg.Pool
	Log    *slog.Logger

	// OnNotice gets every notice but the test notices. It must not block.
	OnNotice func(sql.Notice)
	// OnHearing is called with true when a test notice has arrived after a time in
	// which notices may have been lost, and with false when notices do not arrive.
	OnHearing func(hearing bool)

	// CheckEvery is the time between checks of the connection, and Patience how
	// long one may take. Zero means 5 s and 3 s.
	CheckEvery, Patience time.Duration

	hearing     bool
	lastProblem string // the last one that was logged
}

var (
	errLostTest      = errors.New("a test notice did not arrive; if there is a proxy in between, set listen_url to a direct connection")
	errQueueFull     = errors.New("no notices are sent while pg_notification_queue_usage() is above 0.01; end the session that listens without reading")
	errOtherDatabase = errors.New("listen_url leads to another database than the watcher's; point both at the same primary")
	errPooler        = errors.New("a transaction pooler passes on no notices; set listen_url to a direct connection")
)

// Run listens until ctx ends, and reconnects whenever it has to.
func (l *Listener) Run(ctx context.Context) {
	if l.CheckEvery == 0 {
		l.CheckEvery, l.Patience = defaultCheckEvery, defaultPatience
	}
	retry := newRetryPolicy()
	for {
		err := l.listen(ctx)
		if ctx.Err() != nil {
			return
		}
		if l.hearing {
			retry = newRetryPolicy()
		}
		l.setHearing(false)
		if problem := pg.Describe(err); problem != l.lastProblem {
			l.lastProblem = problem
			l.Log.Warn("hearing no notices; hidden jobs will be found by the periodic sweeps", "reason", problem)
		}
		if !timeutil.Sleep(ctx, retry.waitAfter(err)) {
			return
		}
	}
}

func (l *Listener) setHearing(hearing bool) {
	l.hearing = hearing
	l.OnHearing(hearing)
	if hearing {
		l.lastProblem = ""
		l.Log.Info("hearing notices")
	}
}

// retryPolicy says how long to wait before connecting again.
type retryPolicy struct {
	usual, lostTest *backoff.ExponentialBackOff
}

func newRetryPolicy() retryPolicy {
	return retryPolicy{
		usual:    &backoff.ExponentialBackOff{InitialInterval: minRetry, MaxInterval: maxRetry, Multiplier: 1.5, RandomizationFactor: 0.5},
		lostTest: &backoff.ExponentialBackOff{InitialInterval: minRetry, MaxInterval: maxRetryLostTest, Multiplier: 4},
	}
}

func (r retryPolicy) waitAfter(err error) time.Duration {
	switch {
	case errors.Is(err, errPooler):
		return retryPooler
	case errors.Is(err, errLostTest):
		return r.lostTest.NextBackOff()
	default:
		return r.usual.NextBackOff()
	}
}
