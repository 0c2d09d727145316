// Package detector turns notices and sweeps into events.
//
// Each queue has a monitor. While this instance leads the queue, the monitor runs
// a leader loop: the scheduler says what to do next, the checker does it in the
// database, and the recorder makes events of the verdict, for the outbox to store.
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
	cfg         *config.Config
	log         *slog.Logger
	connections probe.Connections
	databases   []*Database
	monitors    []*monitor
	outbox      *outbox.Outbox
}

// New returns a detector. It connects to nothing yet.
func New(cfg *config.Config, log *slog.Logger) (*Detector, error) {
	d := &Detector{cfg: cfg, log: log}
	checkers, err := newCheckers(&d.connections, cfg)
	if err != nil {
		return nil, err
	}
	byLogins := map[[2]config.Secret]*Database{}
	for _, c := range checkers {
		queue := c.Queue()
		logins := [2]config.Secret{queue.Database, queue.ListenURL}
		if byLogins[logins] == nil {
			database, err := newDatabase(cfg, queue, c.Watcher(), log)
			if err != nil {
				return nil, err
			}
			byLogins[logins], d.databases = database, append(d.databases, database)
		}
		d.monitors = append(d.monitors, byLogins[logins].addMonitor(c))
	}
	return d, nil
}

// Databases returns the databases that hold the queues. Each needs a listener.
func (d *Detector) Databases() []*Database { return d.databases }

// Open opens the outbox. Call it once, before Run.
func (d *Detector) Open(conn *stream.Conn) (err error) {
	d.outbox, err = outbox.Open(d.cfg, conn, d.log)
	return err
}

// Run watches until ctx ends. It fails if a database that it reaches at the start shows a
// queue's settings to be wrong, or if a queue's leader watches another database.
func (d *Detector) Run(ctx context.Context) error {
	// The outbox outlives the monitors, to store what they handed over last.
	storing, stopStoring := context.WithCancel(context.WithoutCancel(ctx))
	stored := make(chan error, 1)
	go func() { stored <- d.outbox.Run(storing) }()

	group, ctx := errgroup.WithContext(ctx)
	for _, database := range d.databases {
		group.Go(func() error { database.run(ctx, d.outbox); return nil })
	}
	for _, m := range d.monitors {
		group.Go(func() error { return m.run(ctx, d.outbox) })
	}
	group.Go(func() error {
		for timeutil.Sleep(ctx, event.HeartbeatEvery) {
			d.sendHeartbeats(time.Now())
		}
		return nil
	})
	err := group.Wait()
	stopStoring()
	return errors.Join(err, <-stored)
}

// Close closes the database connections, once Run and the listeners have returned.
func (d *Detector) Close() { d.connections.Close() }

func (d *Detector) sendHeartbeats(now time.Time) {
	level := slog.LevelInfo
	if len(d.monitors) > maxHeartbeatLines {
		level = slog.LevelDebug
	}
	states := map[event.Status]int{}
	for _, m := range d.monitors {
		switch heartbeat, duty := m.heartbeat(now); duty {
		case leads:
			d.outbox.Heartbeat(event.NewHeartbeat(m.database.source, now, heartbeat))
			logHeartbeat(m.log, level, heartbeat)
			states[heartbeat.State]++
		case stuck:
			m.log.Error("the queue's probe is long overdue, so no heartbeat is sent; restart blindspot if this lasts")
		}
	}
	if level == slog.LevelDebug {
		d.log.Info("heartbeat", "queues", states)
	}
}
