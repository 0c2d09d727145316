// Package pipeline starts and stops the parts of `blindspot run` in the right order.
package pipeline

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/health"
	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/listener"
	"github.com/blindspot-pg/blindspot/notifier"
	"github.com/blindspot-pg/blindspot/notifier/slack"
)

// The halves that can run alone.
const (
	Detector = "detector"
	Notifier = "notifier"
)

type parts struct {
	conn     *stream.Conn
	detector *detector.Detector
	notifier *notifier.Notifier
}

// Run runs the pipeline, or only the named half, until ctx ends.
func Run(ctx context.Context, cfg *config.Config, only string, log *slog.Logger) (err error) {
	if err := checkHalf(cfg, only); err != nil {
		return err
	}
	var p parts
	if only != Notifier {
		pg.RememberRefusedLogins(cfg.DataDir, log)
		if p.detector, err = detector.New(cfg, log); err != nil {
			return err
		}
	}
	if p.conn, err = stream.Serve(ctx, cfg, log); err != nil {
		return unlessStopped(ctx, err)
	}
	defer p.conn.Close()
	if p.detector != nil {
		if err = p.detector.Open(p.conn); err != nil {
			return err
		}
	}
	if only != Detector && cfg.Slack.Enabled() {
		p.notifier = notifier.New(cfg, p.conn, log, slack.New(cfg, log))
	}

	log.Info("started", "queues", len(cfg.Queues), "detector", p.detector != nil, "slack", p.notifier != nil)
	group, running := errgroup.WithContext(ctx)
	if p.detector != nil {
		defer p.detector.Close()
		group.Go(func() error { return p.detector.Run(running) })
		for _, database := range p.detector.Databases() {
			group.Go(func() error { listenTo(database, log).Run(running); return nil })
		}
	}
	if p.notifier != nil {
		group.Go(func() error { return p.notifier.Run(running) })
	}
	group.Go(func() error { return health.Serve(running, cfg, p.conn, p.report, log) })
	if err := unlessStopped(ctx, group.Wait()); err != nil {
		return err
	}
	log.Info("stopped")
	return nil
}

func listenTo(database *detector.Database, log *slog.Logger) *listener.Listener {
	return &listener.Listener{
		Login: database.ListenLogin, Sender: database.Watcher, Log: log.With("database", database.Watcher.Login.Database),
		OnNotice: database.Deliver, OnHearing: database.SetHearing,
	}
}

func checkHalf(cfg *config.Config, only string) error {
	switch {
	case only == "":
		return nil
	case only != Detector && only != Notifier:
		return fmt.Errorf("--only takes %s or %s, not %q", Detector, Notifier, only)
	case cfg.NATS.URL == "":
		return errors.New("--only runs half the pipeline, so both halves need the same outside NATS; set nats.url, or leave --only out")
	case only == Notifier && !cfg.Slack.Enabled():
		return errors.New("--only notifier has nowhere to post; set slack.token and slack.channel, or slack.webhook_url")
	}
	return nil
}

func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func (p *parts) report() health.Report {
	var report health.Report
	if p.detector != nil {
		status := p.detector.Status(time.Now())
		report = health.Report{
			Detector: true, Queues: status.Leading, Standby: status.Standby, Unconfirmed: status.Unconfirmed,
			Identities: status.Identities, Unstored: status.Unstored, Problems: status.Problems,
		}
	}
	if p.notifier != nil {
		alerts := p.notifier.Health()
		report.Notifier, report.SlackWaiting, report.SlackPosted = true, alerts.Waiting, alerts.Posted
		report.Problems = append(report.Problems, alerts.Problems...)
	}
	return report
}
