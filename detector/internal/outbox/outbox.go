// Package outbox is everything between the detector and NATS. It keeps events on
// disk until they are stored, stores each once and in order, says where to resume,
// and decides which of several instances leads a queue.
//
// The parts are:
//   - contents, the queues' states in memory, and disk, which copies them to a file;
//   - instance, which keeps this process's lease, and peers, which watches the others';
//   - queue, which takes the lead of one queue, and publisher, which stores its events.
//
// No mutex is held over a call to NATS or to the disk.
package outbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/lease"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/stream"
)

// format is the version of the outbox file and of the bucket's values.
const format = 2

type timing struct {
	lease   lease.Timing
	freeze  time.Duration // a pause of this process that counts as not watching
	request time.Duration // the limit of a request about one queue
	write   time.Duration // the longest that Append waits for the disk
	flush   time.Duration // the limit of the last flush
}

func timingFor(embedded bool) timing {
	t := timing{
		lease:  lease.Timing{Renew: 2 * time.Second, Valid: 5 * time.Second, Takeover: 7 * time.Second, Poll: 250 * time.Millisecond, Request: 2 * time.Second},
		freeze: 5 * time.Second, request: 5 * time.Second, write: time.Second, flush: 3 * time.Second,
	}
	if embedded {
		t.lease = lease.Embedded
	}
	return t
}

// Outbox is one instance's outbox and leadership. Its methods may be called concurrently.
type Outbox struct {
	conn     *stream.Conn
	log      *slog.Logger
	timing   timing
	embedded bool

	contents  *contents
	disk      *disk
	bucket    *bucket
	databases *databases
	instance  *instance
	peers     *peers
	freezes   *freezeDetector
	queues    map[string]*queue // those of the config

	heartbeats chan event.Event
	stopping   chan struct{} // closed when the last flush begins
}

// Open takes a slot in the data directory and reads what the slot's last user
// left there. It does not need NATS.
func Open(cfg *config.Config, conn *stream.Conn, log *slog.Logger) (*Outbox, error) {
	return openWith(cfg, conn, log, timingFor(cfg.NATS.URL == ""))
}

func openWith(cfg *config.Config, conn *stream.Conn, log *slog.Logger, timing timing) (*Outbox, error) {
	databases, err := newDatabases(cfg.Queues)
	if err != nil {
		return nil, err
	}
	disk, err := openSlot(cfg, log)
	if err != nil {
		return nil, fmt.Errorf("open the outbox in data_dir: %w", err)
	}
	o := &Outbox{
		conn: conn, log: log, timing: timing, embedded: cfg.NATS.URL == "",
		contents: disk.contents, disk: disk, bucket: newBucket(conn, timing), databases: databases, queues: map[string]*queue{},
		heartbeats: make(chan event.Event, 2*len(cfg.Queues)+64), stopping: make(chan struct{}),
	}
	o.instance = newInstance(o.bucket, o.contents, databases, log)
	o.peers = newPeers(o.bucket, databases, o.embedded, log)
	o.freezes = &freezeDetector{limit: timing.freeze, onFreeze: o.endTerms, log: log}
	for _, q := range cfg.Queues {
		o.queues[q.Name] = newQueue(o, q.Name)
	}
	return o, nil
}

// Run stores events and keeps this instance's lease until ctx ends. Then it ends
// every term, flushes for at most 3 s, hands its queues to any standby and closes
// the outbox. Call it once.
func (o *Outbox) Run(ctx context.Context) error {
	outlasting := context.WithoutCancel(ctx)
	flushed, stop := o.start(outlasting)
	<-ctx.Done()

	o.freezes.check()
	close(o.stopping)
	o.endTerms(time.Now())
	select {
	case <-flushed:
	case <-time.After(o.timing.flush):
	}
	stop()
	// The embedded server has no standby, and resuming a lease saves an fsync for each queue.
	if !o.embedded {
		o.instance.release(outlasting)
	}
	if waiting := o.contents.waiting(); waiting > 0 {
		o.log.Warn("events wait in the data directory for the next start", "events", waiting)
	}
	return o.Close()
}

// start begins the background work. Once o.stopping is closed, flushed is closed
// when every queue has stored what it can.
func (o *Outbox) start(ctx context.Context) (flushed <-chan struct{}, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var queues, tasks sync.WaitGroup
	for _, q := range o.queues {
		queues.Go(func() { q.run(ctx) })
	}
	queues.Go(func() { o.removeQueues(ctx) })
	done := make(chan struct{})
	tasks.Go(func() { queues.Wait(); close(done) })
	tasks.Go(func() { o.freezes.run(ctx, o.timing.lease.Renew, o.contents.markWatched) })
	for _, task := range []func(context.Context){o.disk.run, o.disk.syncLateEvents, o.instance.run, o.deleteOldKeys, o.sendHeartbeats} {
		tasks.Go(func() { task(ctx) })
	}
	return done, func() {
		cancel()
		tasks.Wait()
		o.peers.watchers.Wait()
	}
}

func (o *Outbox) endTerms(watchedUntil time.Time) {
	for _, q := range o.queues {
		q.terms.end(watchedUntil)
	}
}

// Close frees the slot of an outbox that is not run; Run does it otherwise. It
// fails if events are lost because neither NATS nor the disk would take them.
func (o *Outbox) Close() error {
	err := o.disk.close()
	if waiting := o.contents.waiting(); err != nil && waiting > 0 {
		return fmt.Errorf("%d events are lost: NATS did not store them, and %w", waiting, err)
	}
	return nil
}

// Lead blocks until this instance leads a queue of the config. While NATS is down
// an instance leads any queue that it does not know to be another's. Lead needs
// Run, and fails only when ctx ends or with ErrOtherDatabase.
func (o *Outbox) Lead(ctx context.Context, name string) (*Term, error) {
	q := o.queues[name]
	q.markWanted()
	for {
		o.freezes.check()
		state := o.instance.state()
		if term := q.terms.begin(state); term != nil {
			return term, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-o.peers.refusal.Done():
			return nil, context.Cause(o.peers.refusal)
		case <-q.terms.changed:
		case <-state.changed:
		}
	}
}

// Checkpoint returns the queue's checkpoint as this instance last knew it, or nil.
// It needs neither NATS nor Run.
func (o *Outbox) Checkpoint(name string) []byte { return o.contents.get(name).Checkpoint }

// SetDatabase says which database a watcher's login has just been seen to reach.
// Call it every few seconds, leading or not, and only after a successful read.
func (o *Outbox) SetDatabase(login pg.Login, identity pg.Identity) {
	o.databases.set(login.Address(), identity)
}

// Identities returns the database of each queue for which SetDatabase has been called.
func (o *Outbox) Identities() map[string]pg.Identity { return o.databases.byQueue() }

// Unconfirmed names the queues for which this instance has stood by for a while
// without proof that their leader watches the same database.
func (o *Outbox) Unconfirmed() []string { return o.peers.unconfirmedQueues() }

// Backlog returns how many events are not yet stored, and what is wrong with
// NATS or the disk, even if none waits. Without an error they are on their way.
func (o *Outbox) Backlog() (waiting int, err error) {
	err = o.instance.state().err
	for _, q := range o.queues {
		if err == nil {
			err = q.terms.getRole().err
		}
	}
	return o.contents.waiting(), errors.Join(err, o.disk.failure())
}

// Heartbeat publishes an event that is not stored. It never blocks: one that
// cannot be sent is dropped.
func (o *Outbox) Heartbeat(e event.Event) {
	select {
	case o.heartbeats <- e:
	default:
	}
}

func (o *Outbox) sendHeartbeats(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-o.heartbeats:
			if message, err := o.conn.Message(e); err == nil {
				_ = o.conn.NATS.PublishMsg(message) // the next one is due soon
			}
		}
	}
}

// signal wakes the receiver of a channel with a buffer of one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
