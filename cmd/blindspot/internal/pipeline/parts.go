package pipeline

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/health"
	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/listener"
	"github.com/blindspot-pg/blindspot/notifier"
	"github.com/blindspot-pg/blindspot/notifier/alertmanager"
	"github.com/blindspot-pg/blindspot/notifier/pagerduty"
	"github.com/blindspot-pg/blindspot/notifier/slack"
	"github.com/blindspot-pg/blindspot/notifier/webhook"
)

// AddReceiver is the fix for a config that has no receiver.
const AddReceiver = "set slack.token and slack.channel, or slack.webhook_url, or add pagerduty, alertmanager or webhook"

// Receivers returns the config's receivers, in the order of cfg.Receivers.
func Receivers(cfg *config.Config, conn *stream.Conn, log *slog.Logger) (receivers []notifier.Receiver) {
	for _, name := range cfg.Receivers() {
		switch name {
		case "slack":
			receivers = append(receivers, slack.New(cfg, log))
		case "pagerduty":
			receivers = append(receivers, pagerduty.New(cfg))
		case "alertmanager":
			receivers = append(receivers, alertmanager.New(cfg, log))
		case "webhook":
			receivers = append(receivers, webhook.New(cfg, conn))
		}
	}
	return receivers
}

// parts is what runs for one config.
type parts struct {
	cfg       *config.Config
	detector  *detector.Detector   // nil with --only notifier
	notifiers []*notifier.Notifier // in the order of cfg.Receivers
	task      task
	// frozen stands in for the report while a reload replaces these parts.
	frozen atomic.Pointer[health.Report]
}

// prepare returns parts that have connected to nothing yet.
func (p *pipeline) prepare(cfg *config.Config) (next *parts, err error) {
	next, err = &parts{cfg: cfg}, checkHalf(cfg, p.only)
	if err == nil && p.only != Notifier {
		next.detector, err = detector.New(cfg, p.log)
	}
	return next, err
}

// start runs the parts. Any earlier ones must have stopped.
func (p *pipeline) start(ctx context.Context, next *parts) error {
	p.conn.Environment = next.cfg.Environment
	if next.detector != nil {
		if err := next.detector.Open(p.conn); err != nil {
			next.detector.Close()
			return err
		}
	}
	if p.only != Detector {
		for i, receiver := range Receivers(next.cfg, p.conn, p.log) {
			next.notifiers = append(next.notifiers, notifier.New(next.cfg, p.conn, p.log.With("receiver", next.cfg.Receivers()[i]), receiver))
		}
	}
	next.task = spawn(ctx, func(ctx context.Context) error { return next.run(ctx, p.log) })
	p.parts = next
	return nil
}

func (p *parts) run(ctx context.Context, log *slog.Logger) error {
	group, ctx := errgroup.WithContext(ctx)
	if p.detector != nil {
		defer p.detector.Close()
		group.Go(func() error { return p.detector.Run(ctx) })
		for _, database := range p.detector.Databases() {
			group.Go(func() error { listenTo(database, log).Run(ctx); return nil })
		}
	}
	for _, n := range p.notifiers {
		group.Go(func() error { return n.Run(ctx) })
	}
	return group.Wait()
}

func listenTo(database *detector.Database, log *slog.Logger) *listener.Listener {
	return &listener.Listener{
		Login: database.ListenLogin, Sender: database.Watcher, Log: log.With("database", database.Watcher.Login.Database),
		OnNotice: database.Deliver, OnHearing: database.SetHearing,
	}
}

// summary returns attributes for the log.
func (p *parts) summary() []any {
	receivers := p.cfg.Receivers()[:len(p.notifiers)]
	return []any{"queues", len(p.cfg.Queues), "detector", p.detector != nil, "receivers", strings.Join(receivers, ",")}
}

func (p *parts) report() health.Report {
	if frozen := p.frozen.Load(); frozen != nil {
		return *frozen
	}
	var report health.Report
	if p.detector != nil {
		status := p.detector.Status(time.Now())
		report = health.Report{
			Detector: true, Queues: status.Leading, Standby: status.Standby, Unconfirmed: status.Unconfirmed,
			Identities: status.Identities, Unstored: status.Unstored, Problems: status.Problems,
		}
	}
	for i, n := range p.notifiers {
		alerts := n.Health()
		report.Receivers = append(report.Receivers, health.Receiver{Name: p.cfg.Receivers()[i], Waiting: alerts.Waiting, Delivered: alerts.Posted})
		for _, problem := range alerts.Problems {
			if !slices.Contains(report.Problems, problem) { // every notifier reports an outage of NATS
				report.Problems = append(report.Problems, problem)
			}
		}
	}
	return report
}
