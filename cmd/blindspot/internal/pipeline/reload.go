package pipeline

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// firstVerdicts is the longest that the last verdicts before a reload stand in for the first ones after it.
const firstVerdicts = 3 * time.Second

// Reloads says when and how to read the config again. The zero value never does.
type Reloads struct {
	Signals <-chan os.Signal
	Load    func() (*config.Config, error)
}

// reload tests a new config while the old one runs, and then restarts all but NATS. Incidents
// carry on as they do over any restart. It fails only if neither config can be run.
func (p *pipeline) reload(ctx context.Context, load func() (*config.Config, error)) error {
	next, err := p.admit(ctx, load)
	if err != nil {
		p.refuse(ctx, err)
		return nil
	}
	p.previous = p.parts.cfg
	for i, n := range p.parts.notifiers {
		if name, queues := p.previous.Receivers()[i], n.Shown(); queues != nil && !slices.Contains(next.cfg.Receivers(), name) {
			p.log.Warn("a receiver has left the config with alerts open; end them there by hand", "receiver", name, "queues", queues)
		}
	}
	if err := p.replace(ctx, next); err != nil {
		return p.goBack(ctx, err)
	}
	p.refused.Store(false)
	p.log.Info("reloaded the config", next.summary()...)
	return nil
}

// admit returns the parts for the new config, if it passes every test that can be made beside the old ones.
func (p *pipeline) admit(ctx context.Context, load func() (*config.Config, error)) (*parts, error) {
	cfg, err := load()
	if err != nil {
		return nil, err
	}
	old := p.parts
	if cfg.NATS != old.cfg.NATS || cfg.DataDir != old.cfg.DataDir {
		return nil, errors.New("a change to `nats` or `data_dir` needs a restart")
	}
	if cfg.HTTP != "" && cfg.HTTP != old.cfg.HTTP {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.HTTP)
		if err != nil {
			return nil, fmt.Errorf("http: %w; give a free address, or restart to keep the port", err)
		}
		_ = listener.Close()
	}
	next, err := p.prepare(cfg)
	if err != nil || next.detector == nil {
		return next, err
	}
	if err := next.detector.VerifyBeside(ctx, old.detector); err != nil {
		next.detector.Close()
		return nil, err
	}
	return next, nil
}

// replace puts new parts in place of the running ones. Until they have verdicts of
// their own, health checks get the last ones, so that a reload fails none.
func (p *pipeline) replace(ctx context.Context, next *parts) error {
	p.parts.frozen.Store(new(p.parts.report()))
	if err := p.parts.task.stop(); err != nil {
		p.log.Error("stopped with an error", "error", err)
	}
	if err := p.start(ctx, next); err != nil {
		return err
	}
	for deadline := time.Now().Add(firstVerdicts); !next.hasVerdicts() && time.Now().Before(deadline) && timeutil.Sleep(ctx, 20*time.Millisecond); {
		select {
		case <-next.task.done:
			return next.task.stop()
		default:
		}
	}
	if err := p.server.stop(); err != nil {
		return err
	}
	p.serve(ctx, next)
	return nil
}

func (p *parts) hasVerdicts() bool {
	r := p.report()
	return len(r.Standby) == 0 && !slices.ContainsFunc(r.Queues, func(h event.Heartbeat) bool { return h.State == event.Unknown })
}

// goBack runs the config from before the last reload, after the new one has failed. If there is none, it returns the failure.
func (p *pipeline) goBack(ctx context.Context, failure error) error {
	if p.previous == nil || ctx.Err() != nil {
		return failure
	}
	p.refuse(ctx, failure)
	back, err := p.prepare(p.previous)
	if err != nil {
		return err
	}
	p.previous = nil
	return p.replace(ctx, back)
}

func (p *pipeline) refuse(ctx context.Context, reason error) {
	if ctx.Err() == nil {
		p.refused.Store(true)
		p.log.Error("refused to reload the config; the old one stays in force", "error", reason)
	}
}
