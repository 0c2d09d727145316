package detector

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/listener"
	"github.com/blindspot-pg/blindspot/sql"
)

const (
	// inspectEvery is how often the installation is checked for a dropped or disabled trigger.
	inspectEvery = 5 * time.Second
	// listenerHeadStart is the longest that the first look waits for notices to arrive.
	listenerHeadStart = time.Second
)

// site is one database as one watcher reaches it: its listener, what is
// installed in it, and the queues that share them.
type site struct {
	cfg      *config.Config
	source   string
	watcher  *pg.Pool
	listener listener.Listener
	watches  []*watch
	log      *slog.Logger

	hearing   atomic.Bool
	installed atomic.Pointer[sql.Status] // nil until first read
	// ready is closed once notices arrive, or it is known that none will soon.
	ready     chan struct{}
	markReady func()
}

func newSite(first *examiner, log *slog.Logger) (*site, error) {
	watcher := first.probe.Watcher()
	login, err := pg.ParseLogin(first.queue.ListenURL)
	if err != nil {
		return nil, first.queue.Errorf("listen_url", "%w", err)
	}
	s := &site{cfg: first.cfg, source: event.Source(watcher.Login.Database), watcher: watcher, log: log, ready: make(chan struct{})}
	s.markReady = sync.OnceFunc(func() { close(s.ready) })
	s.listener = listener.Listener{
		Login: login, Sender: watcher, Log: log.With("database", watcher.Login.Database),
		OnNotice: s.deliver, OnHearing: s.setHearing,
	}
	return s, nil
}

func (s *site) add(e *examiner) *watch {
	w := &watch{examiner: e, site: s, inbox: newInbox(), log: s.log.With("queue", e.queue.Name)}
	s.watches = append(s.watches, w)
	return w
}

func (s *site) run(ctx context.Context) {
	var listening sync.WaitGroup
	defer listening.Wait()
	listening.Go(func() { s.listener.Run(ctx) })
	defer time.AfterFunc(listenerHeadStart, s.markReady).Stop()

	// Where sweeps are rare, the gates are what shows an insert whose notice never came.
	every := inspectEvery
	if s.cfg.Interval > time.Second {
		every = time.Second
	}
	for s.inspect(ctx); timeutil.Sleep(ctx, timeutil.UntilTick(time.Now(), every)); {
		s.inspect(ctx)
	}
}

func (s *site) deliver(notice sql.Notice) {
	for _, w := range s.watches {
		switch table := w.table.Load(); {
		case notice.Kind == sql.Miss && notice.Queue == w.queue.Name:
			w.inbox.missed(notice)
		case notice.Kind == sql.Insert && w.queue.Notify && table != nil && *table == notice.Table:
			w.inbox.inserted(notice)
		}
	}
}

func (s *site) setHearing(hearing bool) {
	s.hearing.Store(hearing)
	if hearing {
		for _, w := range s.watches {
			w.inbox.requestSweep()
		}
		s.markReady()
	}
}

// inspect reads what is installed, and says what has changed about it.
func (s *site) inspect(ctx context.Context) {
	status, err := sql.ReadStatus(ctx, s.watcher)
	if err != nil {
		s.log.Debug("cannot read the installation", "reason", pg.Describe(err))
		return // the queues' own looks report an outage
	}
	before := s.installed.Swap(&status)
	if status.Version == 0 {
		s.markReady()
	}

	lacking := map[string][]string{}
	for _, w := range s.watches {
		w.inbox.gateAt(status.Queues[w.queue.Name].Throttle)
		lacks := status.Lacks(w.queue)
		if before == nil && lacks != "" || before != nil && lacks != before.Lacks(w.queue) {
			lacking[lacks] = append(lacking[lacks], w.queue.Name)
			w.inbox.requestSweep()
		}
	}
	for lacks, queues := range lacking {
		if lacks == "" {
			s.log.Info("the trigger and canary are in place", "queues", queues)
		} else {
			s.log.Warn(lacks+". Sweeps do the watching meanwhile", "queues", queues)
		}
	}
}

func (s *site) notices(queue config.Queue) event.Notices {
	status := s.installed.Load()
	switch {
	case !queue.Notify:
		return event.Off
	case status != nil && !status.Notifies(queue):
		return event.NotInstalled
	case s.hearing.Load():
		return event.Arriving
	default:
		return event.Silent
	}
}
