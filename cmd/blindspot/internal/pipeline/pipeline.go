// Package pipeline starts, reloads and stops the parts of `blindspot run` in the right order.
package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/health"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/stream"
)

// The halves that can run alone.
const (
	Detector = "detector"
	Notifier = "notifier"
)

// Run runs the pipeline, or only the named half, until ctx ends.
func Run(ctx context.Context, cfg *config.Config, only string, log *slog.Logger) error {
	return RunReloading(ctx, cfg, only, log, Reloads{})
}

// RunReloading is Run with a config that can be replaced.
func RunReloading(ctx context.Context, cfg *config.Config, only string, log *slog.Logger, reloads Reloads) error {
	if only != Notifier {
		pg.RememberRefusedLogins(cfg.DataDir, log)
	}
	p := &pipeline{only: only, log: log}
	first, err := p.prepare(cfg)
	if err != nil {
		return err
	}
	if p.conn, err = stream.Serve(ctx, cfg, log); err != nil {
		return unlessStopped(ctx, err)
	}
	defer p.conn.Close()
	if err := p.start(ctx, first); err != nil {
		return err
	}
	log.Info("started", first.summary()...)
	p.serve(ctx, first)

	err = p.supervise(ctx, reloads)
	if err := unlessStopped(ctx, cmp.Or(err, p.server.stop(), p.parts.task.stop())); err != nil {
		return err
	}
	log.Info("stopped")
	return nil
}

// pipeline is what outlasts a reload.
type pipeline struct {
	only string
	log  *slog.Logger
	conn *stream.Conn

	parts  *parts
	server task // the health server, which reports on the parts
	// previous is the config to go back to if the parts fail after a reload.
	previous *config.Config
	refused  atomic.Bool // the last reload left an older config in force
}

// supervise returns when ctx ends, or something fails for good.
func (p *pipeline) supervise(ctx context.Context, reloads Reloads) (err error) {
	for err == nil && ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-reloads.Signals:
			err = p.reload(ctx, reloads.Load)
		case <-p.server.done:
			return p.server.stop()
		case <-p.parts.task.done:
			err = p.goBack(ctx, p.parts.task.stop())
		}
	}
	return err
}

// serve starts a health server that reports on the given parts. Any earlier one must have stopped.
func (p *pipeline) serve(ctx context.Context, current *parts) {
	report := func() health.Report {
		r := current.report()
		r.ReloadRefused = p.refused.Load()
		return r
	}
	p.server = spawn(ctx, func(ctx context.Context) error { return health.Serve(ctx, current.cfg, p.conn, report, p.log) })
}

// task is a goroutine that can be stopped.
type task struct {
	done <-chan struct{}
	// stop waits for it to end, and returns its error. It may be called again.
	stop func() error
}

func spawn(ctx context.Context, run func(context.Context) error) task {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	var err error
	go func() {
		defer close(done)
		err = unlessStopped(ctx, run(ctx))
	}()
	return task{done: done, stop: func() error {
		cancel()
		<-done
		return err
	}}
}

func checkHalf(cfg *config.Config, only string) error {
	switch {
	case only == "":
		return nil
	case only != Detector && only != Notifier:
		return fmt.Errorf("--only takes %s or %s, not %q", Detector, Notifier, only)
	case cfg.NATS.URL == "":
		return errors.New("--only runs half the pipeline, so both halves need the same outside NATS; set nats.url, or leave --only out")
	case only == Notifier && len(cfg.Receivers()) == 0:
		return errors.New("--only notifier has nowhere to post; " + AddReceiver)
	}
	return nil
}

func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}
