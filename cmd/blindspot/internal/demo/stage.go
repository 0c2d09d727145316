package demo

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/health"
	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/installer"
	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/pipeline"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/sandbox/slackfake"
	"github.com/blindspot-pg/blindspot/internal/stream"
)

//go:embed schema.sql
var schemaSQL string

const (
	queue   = "jobs"
	channel = "#ops"

	queuesYAML = `queues:
  - table: jobs
    pending: status = 'pending'
    worker: {role: worker}
`
	// recover_after keeps the scenario short, and probe_timeout keeps a busy machine out of it.
	settingsYAML = `database: %q
data_dir: blindspot
recover_after: 1s
probe_timeout: 20s
slack: {token: %q, channel: %q, api_url: %q}
`
)

// stage is everything that runs during the scenario.
type stage struct {
	fail     context.CancelCauseFunc
	cleanups []func() error

	postgres   *pgserver.Postgres
	admin, web *pgx.Conn
	slack      *slackfake.Server
	cfg        *config.Config
	nats       *stream.Conn
	events     chan event.Event
	polls      chan poll
	stopWorker func()
}

// close undoes the set-up in reverse order.
func (s *stage) close() (err error) {
	for _, cleanup := range slices.Backward(s.cleanups) {
		err = errors.Join(err, cleanup())
	}
	return err
}

func (s *stage) onClose(cleanup func()) {
	s.cleanups = append(s.cleanups, func() error { cleanup(); return nil })
}

// background runs a part until it is stopped or the stage closes. If it fails sooner, so does the scenario.
func (s *stage) background(ctx context.Context, name string, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := run(ctx); err != nil && ctx.Err() == nil {
			s.fail(fmt.Errorf("%s: %w", name, err))
		}
	}()
	stop = func() { cancel(); <-done }
	s.onClose(stop)
	return stop
}

func (s *stage) url(role string) string {
	return fmt.Sprintf("%s&connect_timeout=%.0f", s.postgres.URL(role, pgserver.Superuser), maxWait.Seconds())
}

func (s *stage) connect(ctx context.Context, role string) (*pgx.Conn, error) {
	conn, err := pgx.Connect(ctx, s.url(role))
	if err == nil {
		s.onClose(func() { conn.Close(context.WithoutCancel(ctx)) })
	}
	return conn, err
}

func (s *stage) startDatabase(ctx context.Context, progress func(string)) (err error) {
	pgserver.ForgetEnvironment()
	if s.postgres, err = pgserver.StartPostgres(ctx, pgserver.Options{Progress: progress}); err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, s.postgres.Close)
	if s.admin, err = s.connect(ctx, pgserver.Superuser); err != nil {
		return err
	}
	if _, err := s.admin.Exec(ctx, schemaSQL); err != nil {
		return err
	}
	s.web, err = s.connect(ctx, "web")
	return err
}

// startBlindspot does what `install` and `run` do, and returns once notices arrive.
func (s *stage) startBlindspot(ctx context.Context) (err error) {
	if s.slack, err = slackfake.Start(slackfake.Options{}); err != nil {
		return err
	}
	s.onClose(s.slack.Close)

	// The data directory lies in the server's, and goes with it.
	text := fmt.Sprintf(settingsYAML, s.url("watcher"), slackfake.Token, channel, s.slack.APIURL()) + queuesYAML
	if s.cfg, err = config.Parse(filepath.Join(s.postgres.Dir, "blindspot.yaml"), []byte(text)); err != nil {
		return err
	}
	scripts, err := installer.Install(ctx, s.cfg)
	if err != nil {
		return err
	}
	if _, err := scripts[0].Apply(ctx, config.Secret(s.url(pgserver.Superuser)), func() {}); err != nil {
		return err
	}

	s.background(ctx, "blindspot run", func(ctx context.Context) error {
		return pipeline.Run(ctx, s.cfg, "", slog.New(slog.DiscardHandler))
	})
	// Asked any sooner, Survey would open the store itself.
	err = until(ctx, "NATS", func() bool {
		_, err := os.Stat(filepath.Join(s.cfg.DataDir, "nats.url"))
		return err == nil
	})
	if err != nil {
		return err
	}
	return until(ctx, "the detector", func() bool {
		status, err := health.Survey(ctx, s.cfg)
		return err == nil && status.Queues[0].State == event.Idle && status.Queues[0].Notices == event.Arriving
	})
}

// subscribe feeds s.events with the stored events, from the first on.
func (s *stage) subscribe(ctx context.Context) (err error) {
	if s.nats, err = stream.Open(ctx, s.cfg); err != nil {
		return err
	}
	s.onClose(s.nats.Close)
	// On a slow disk the detector starts without the stream.
	if err := until(ctx, "the stream", func() bool { _, err := s.nats.Stream(ctx); return err == nil }); err != nil {
		return err
	}
	s.events = make(chan event.Event)
	s.background(ctx, "the subscriber", func(ctx context.Context) error {
		follow := history.Replay{CaughtUp: func() error { return nil }}
		return s.replay(ctx, follow, func(r history.Record) error { return send(ctx, s.events, r.Event) })
	})
	return nil
}

func (s *stage) replay(ctx context.Context, replay history.Replay, visit func(history.Record) error) error {
	store, err := history.OpenStore(ctx, s.nats, func(string) {})
	if err != nil {
		return err
	}
	return replay.Play(ctx, store, visit)
}

// deploy replaces any worker that is running.
func (s *stage) deploy(ctx context.Context, w worker) error {
	if s.stopWorker != nil {
		s.stopWorker()
	}
	conn, err := pgx.Connect(ctx, s.url(w.role)+"&application_name=mailer")
	if err != nil {
		return err
	}
	polls := make(chan poll, 1024)
	s.polls = polls
	s.stopWorker = s.background(ctx, "the worker", func(ctx context.Context) error {
		defer conn.Close(context.WithoutCancel(ctx))
		return w.work(ctx, conn, polls)
	})
	return nil
}

// enqueue inserts a job as the web application does for a signed-in user.
func (s *stage) enqueue(ctx context.Context, user, task string) (id int64, err error) {
	err = pgx.BeginFunc(ctx, s.web, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SELECT set_config('app.user_id', $1, true)", user); err != nil {
			return err
		}
		return tx.QueryRow(ctx, "INSERT INTO jobs (user_id, task) VALUES ($1, $2) RETURNING id", user, task).Scan(&id)
	})
	return id, err
}

func (s *stage) awaitMessage(ctx context.Context, what string, match func(slackfake.Message) bool) (slackfake.Message, error) {
	ctx, cancel := awaiting(ctx, what)
	defer cancel()
	message, err := s.slack.Wait(ctx, match)
	if err != nil {
		err = context.Cause(ctx)
	}
	return message, err
}

func send[T any](ctx context.Context, to chan<- T, value T) error {
	select {
	case to <- value:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
