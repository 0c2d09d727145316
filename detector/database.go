package detector

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/checker"
	"github.com/blindspot-pg/blindspot/detector/internal/outbox"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/sql"
)

const (
	// inspectEvery is how often the installation is checked for a dropped or disabled trigger.
	inspectEvery = 5 * time.Second
	// listenerHeadStart is the longest that the first sweep waits for the listener.
	listenerHeadStart = time.Second
)

// Database is one database as one watcher reaches it. It passes notices to its
// queues' monitors and keeps track of what is installed.
type Database struct {
	// Watcher is the watcher's connections, and ListenLogin the login for LISTEN.
	Watcher     *pg.Pool
	ListenLogin pg.Login

	cfg       *config.Config
	source    string // of its queues' events
	monitors  []*monitor
	log       *slog.Logger
	inspector sql.Inspector

	hearing    atomic.Bool
	installed  atomic.Pointer[sql.Status]     // nil until first read
	statistics atomic.Pointer[sql.Statistics] // nil until first read
	identity   atomic.Pointer[pg.Identity]    // nil until first read
	// ready is closed once notices arrive, or it is known that none will soon.
	ready     chan struct{}
	markReady func()
}

func newDatabase(cfg *config.Config, first config.Queue, watcher *pg.Pool, log *slog.Logger) (*Database, error) {
	login, err := pg.ParseLogin(first.ListenURL)
	if err != nil {
		return nil, first.Errorf("listen_url", "%w", err)
	}
	d := &Database{Watcher: watcher, ListenLogin: login, cfg: cfg, source: event.Source(watcher.Login.Database), log: log, ready: make(chan struct{})}
	d.inspector.Watcher = watcher
	d.markReady = sync.OnceFunc(func() { close(d.ready) })
	return d, nil
}

func (d *Database) addMonitor(c *checker.Checker) *monitor {
	m := &monitor{cfg: d.cfg, queue: c.Queue(), database: d, checker: c, inbox: newInbox(), log: d.log.With("queue", c.Queue().Name)}
	d.monitors = append(d.monitors, m)
	return m
}

// Deliver passes a notice to the queues that it is about. It never blocks.
func (d *Database) Deliver(notice sql.Notice) {
	for _, m := range d.monitors {
		switch known := m.known.Load(); {
		case notice.Kind == sql.Miss && notice.Queue == m.queue.Name:
			m.inbox.missed(notice)
		case notice.Kind == sql.Poll && notice.Queue == m.queue.Name:
			m.inbox.polled(notice)
		case notice.Kind == sql.Insert && m.queue.Notify && known != nil && known.table == notice.Table:
			m.inbox.inserted(notice)
		}
	}
}

// SetHearing says whether notices arrive. When they begin to, a sweep covers those that were lost.
func (d *Database) SetHearing(hearing bool) {
	d.hearing.Store(hearing)
	if hearing {
		for _, m := range d.monitors {
			m.inbox.requestSweep()
		}
		d.markReady()
	}
}

func (d *Database) run(ctx context.Context, box *outbox.Outbox) {
	defer time.AfterFunc(listenerHeadStart, d.markReady).Stop()
	// Where sweeps are rare, only the throttles show an insert whose notice never came.
	every := inspectEvery
	if d.cfg.Interval > time.Second {
		every = time.Second
	}
	for ctx.Err() == nil {
		d.identify(ctx, box)
		d.inspect(ctx)
		timeutil.Sleep(ctx, timeutil.UntilTick(time.Now(), every))
	}
}

// identify reads which database the watcher's login reaches. The queues' own probes report an outage.
func (d *Database) identify(ctx context.Context, box *outbox.Outbox) {
	if identity, err := pg.Identify(ctx, d.Watcher); err == nil {
		d.identity.Store(&identity)
		box.SetDatabase(d.Watcher.Login, identity)
	}
}

// id identifies the database through restarts and failovers. It is empty if that is not known.
func (d *Database) id() string {
	identity := d.identity.Load()
	if identity == nil || identity.System == "" {
		return ""
	}
	return identity.System + "/" + identity.DatabaseOID.String()
}

// inspect reads what is installed, and logs what has changed about it.
func (d *Database) inspect(ctx context.Context) {
	status, err := d.inspector.Read(ctx)
	if err != nil {
		d.log.Debug("cannot read the installation", "reason", pg.Describe(err))
		return // the queues' own probes report an outage
	}
	if statistics, err := sql.FindStatistics(ctx, d.Watcher); err == nil {
		d.statistics.Store(&statistics)
	}
	before := d.installed.Swap(&status)
	if status.Version == 0 {
		d.markReady()
	}

	lacking := map[string][]string{}
	for _, m := range d.monitors {
		observes, _ := status.Observes(m.queue)
		m.hasPollTrigger.Store(observes)
		m.inbox.throttleAt(status.Queues[m.queue.Name].Throttle)
		lacks := status.Lacks(m.queue)
		if before == nil && lacks != "" || before != nil && lacks != before.Lacks(m.queue) {
			lacking[lacks] = append(lacking[lacks], m.queue.Name)
			m.inbox.requestSweep()
		}
	}
	for lacks, queues := range lacking {
		if lacks == "" {
			d.log.Info("the trigger and canary are in place", "queues", queues)
		} else {
			d.log.Warn(lacks+". Sweeps still check the queue", "queues", queues)
		}
	}
}

func (d *Database) notices(queue config.Queue) event.Notices {
	status := d.installed.Load()
	switch {
	case !queue.Notify:
		return event.Off
	case status != nil && !status.Notifies(queue):
		return event.NotInstalled
	case d.hearing.Load():
		return event.Arriving
	default:
		return event.Silent
	}
}
