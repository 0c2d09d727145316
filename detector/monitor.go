package detector

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/checker"
	"github.com/blindspot-pg/blindspot/detector/internal/outbox"
	"github.com/blindspot-pg/blindspot/detector/internal/recorder"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/sql"
)

// monitor looks after one queue, whether this instance leads it or stands by.
type monitor struct {
	cfg      *config.Config
	queue    config.Queue
	database *Database
	checker  *checker.Checker // only for the monitor's own goroutine
	inbox    *inbox
	log      *slog.Logger

	known  atomic.Pointer[known]           // nil until the rules have been read
	latest atomic.Pointer[event.Heartbeat] // nil while standing by
	// hasPollTrigger is true when the latest inspection found that trigger able to observe the queue.
	hasPollTrigger atomic.Bool
	// nextTaskAt is when the leader loop's present or next task was due.
	nextTaskAt atomic.Pointer[time.Time]
}

// run leads the queue whenever it can, until ctx ends.
func (m *monitor) run(ctx context.Context, box *outbox.Outbox) error {
	if err := m.verify(ctx, box); err != nil {
		return err
	}
	m.learn()
	select {
	case <-m.database.ready:
	case <-ctx.Done():
	}
	for {
		term, err := box.Lead(ctx, m.queue.Name)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		newLeader(m, box, term).run(ctx)
		m.latest.Store(nil)
	}
}

// verify fails if the database shows the queue's settings to be wrong. If they once
// worked, the database has changed under them: that makes this queue unknown, and
// is no reason to leave the others unwatched.
func (m *monitor) verify(ctx context.Context, box *outbox.Outbox) error {
	seen := m.checker.Verify(ctx)
	err := m.checker.ConfigError(seen)
	if err == nil {
		return nil
	}
	onlyLoginRefused := seen.Failure.Cause.Code == event.Unreachable && len(m.database.monitors) == len(m.cfg.Queues)
	if onlyLoginRefused || !recorder.WorkedBefore(box.Checkpoint(m.queue.Name), m.settingsDigest()) {
		return err
	}
	m.log.Error("the queue's settings no longer fit the database", "error", err)
	return nil
}

// settingsDigest identifies the queue's settings that the database can reject, apart from passwords.
func (m *monitor) settingsDigest() string {
	q, watcher := m.queue, m.database.Watcher.Login
	settings := fmt.Appendln(nil, sql.Digest(q), q.CanaryRow, q.Paused, q.Worker.Tenants,
		slices.Sorted(maps.Keys(q.Worker.Settings)), watcher.User, watcher.Database)
	// Format 1 had none of these, and its digests must stay the same.
	if q.ClaimFunction != "" || len(q.Needs) > 0 || slices.ContainsFunc(q.Writes, func(w config.Write) bool { return !w.Preset }) {
		settings = fmt.Appendln(settings, q.ClaimFunction, q.Writes, q.Needs)
	}
	sum := sha256.Sum256(settings)
	return fmt.Sprintf("%x", sum[:8])
}

// known is what other goroutines need of the checker's knowledge.
type known struct {
	table  string // as notices spell it
	worker checker.Worker
	// locateGrant is the statement that the watcher needs to use the poll trigger, if any.
	locateGrant string
}

func (m *monitor) learn() {
	r := m.checker.Rules()
	if r == nil {
		return
	}
	k := known{table: r.Table.Name, worker: m.checker.Worker()}
	if !m.checker.MayLocate() {
		k.locateGrant = fmt.Sprintf("GRANT SELECT (ctid, tableoid) ON %s TO %s", r.Table.Name, r.Watcher.Name)
	}
	m.known.Store(&k)
}

// duty is what this instance is doing for a queue.
type duty int

const (
	standsBy duty = iota
	leads
	// stuck means that it leads, and its leader loop has stopped making progress.
	stuck
)

// heartbeat returns the latest verdict if this instance leads the queue. A stuck
// loop has none, so that the notifier reports the queue as unwatched.
func (m *monitor) heartbeat(now time.Time) (event.Heartbeat, duty) {
	latest := m.latest.Load()
	if latest == nil {
		return event.Heartbeat{}, standsBy
	}
	// One task can be several probes with settle between them, after a wait for a connection.
	longestTask := 30*time.Second + 5*m.cfg.Settle + 15*m.cfg.ProbeTimeout
	if now.Sub(*m.nextTaskAt.Load()) > longestTask {
		return event.Heartbeat{}, stuck
	}
	heartbeat := *latest
	heartbeat.Notices = m.database.notices(m.queue)
	heartbeat.Sources = m.describeSources()
	return heartbeat, leads
}
