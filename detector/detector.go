// Package detector is the loop from notices to events. For each queue it compares
// what was inserted with what the worker can obtain, confirms a difference,
// finds its cause and hands the event to the journal.
package detector

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blindspot-pg/blindspot/detector/internal/outbox"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// Beyond this many queues their heartbeats share one log line.
const maxHeartbeatLines = 20

// Detector watches the queues of a configuration.
type Detector struct {
	connections probe.Connections
	watches     []*watch
	sites       []*site
	log         *slog.Logger
	cfg         *config.Config
	outbox      *outbox.Outbox
}

// New returns a detector. It connects to nothing yet.
func New(cfg *config.Config, log *slog.Logger) (*Detector, error) {
	d := &Detector{log: log, cfg: cfg}
	examiners, err := newExaminers(&d.connections, cfg)
	if err != nil {
		return nil, err
	}
	sites := map[[2]config.Secret]*site{}
	for _, e := range examiners {
		logins := [2]config.Secret{e.queue.Database, e.queue.ListenURL}
		if sites[logins] == nil {
			if sites[logins], err = newSite(e, log); err != nil {
				return nil, err
			}
			d.sites = append(d.sites, sites[logins])
		}
		d.watches = append(d.watches, sites[logins].add(e))
	}
	return d, nil
}

// Open opens the outbox. Call it once, before Run.
func (d *Detector) Open(conn *stream.Conn) (err error) {
	d.outbox, err = outbox.Open(d.cfg, conn, d.log)
	return err
}

// Backlog returns how many events are not yet stored, and what keeps them back.
func (d *Detector) Backlog() (int, error) { return d.outbox.Backlog() }

// Run watches until ctx ends. It fails only if a database that it reaches at the
// start shows a queue's settings to be wrong.
func (d *Detector) Run(ctx context.Context) error {
	// The outbox outlives the monitors, to store what they handed over last.
	flushing, stop := context.WithCancel(context.WithoutCancel(ctx))
	flushed := make(chan error, 1)
	go func() { flushed <- d.outbox.Run(flushing) }()
	err := d.watch(ctx, d.outbox)
	stop()
	return errors.Join(err, <-flushed)
}

func (d *Detector) watch(ctx context.Context, j *outbox.Outbox) error {
	defer d.connections.Close()
	group, ctx := errgroup.WithContext(ctx)
	for _, s := range d.sites {
		group.Go(func() error { s.run(ctx); return nil })
	}
	for _, w := range d.watches {
		group.Go(func() error { return w.run(ctx, j) })
	}
	group.Go(func() error {
		for timeutil.Sleep(ctx, event.HeartbeatEvery) {
			d.beat(j)
		}
		return nil
	})
	return group.Wait()
}

// Report returns the latest word on each queue that this copy leads, and the
// names of those that it stands by for.
func (d *Detector) Report() (leading []event.Heartbeat, standby []string) {
	for _, w := range d.watches {
		if beat, leads := w.heartbeat(); leads {
			leading = append(leading, beat)
		} else {
			standby = append(standby, w.queue.Name)
		}
	}
	return leading, standby
}

func (d *Detector) beat(j *outbox.Outbox) {
	level := slog.LevelInfo
	if len(d.watches) > maxHeartbeatLines {
		level = slog.LevelDebug
	}
	states := map[event.Status]int{}
	for _, w := range d.watches {
		if beat, leads := w.heartbeat(); leads {
			j.Heartbeat(event.NewHeartbeat(w.site.source, time.Now(), beat))
			w.logHeartbeat(level, beat)
			states[beat.State]++
		}
	}
	if level == slog.LevelDebug {
		d.log.Info("heartbeat", "queues", states)
	}
}
