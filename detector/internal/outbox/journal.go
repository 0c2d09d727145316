// Package outbox is everything between the detector and NATS. It keeps events
// on disk until they are stored, stores each once and in order, says where to
// resume, and decides which of several copies leads a queue.
package outbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

const (
	// format is the version of the data directory's log and of the bucket's values.
	format = 1

	pulseEvery = time.Second
	// syncAfter is how long an event may wait before the log is forced to disk.
	syncAfter = 50 * time.Millisecond
)

// timing holds the periods of leadership, and the time limits. A leader stops
// storing, at lease, before anybody may replace it, at takeover.
type timing struct {
	renew    time.Duration // between renewals of presence
	lease    time.Duration // how long a renewal allows storing
	takeover time.Duration // how long a copy must be silent to be replaced
	freeze   time.Duration // a pause of this process that counts as not watching

	request  time.Duration // the limit of a task
	presence time.Duration // the limit of a renewal, or of a look at another copy's
	flush    time.Duration // the limit of the last flush
}

func timingFor(embedded bool) timing {
	t := timing{
		renew: 2 * time.Second, lease: 5 * time.Second, takeover: 7 * time.Second, freeze: 5 * time.Second,
		request: 5 * time.Second, presence: 2 * time.Second, flush: 3 * time.Second,
	}
	if embedded { // there is no standby to keep waiting, and each renewal is an fsync
		t.renew, t.lease, t.takeover = 10*time.Second, 25*time.Second, 30*time.Second
	}
	return t
}

// Outbox is one copy's outbox and leadership. Its methods may be called concurrently.
type Outbox struct {
	conn     *stream.Conn
	log      *slog.Logger
	timing   timing
	bound    int // of waiting events
	embedded bool
	process  string // tells this process from others with the same copy's ID

	heartbeats chan event.Event
	appended   chan struct{}
	attendNow  chan struct{}
	// chores keeps the claims and saves of many queues from crowding out events.
	chores *semaphore.Weighted
	rivals map[owner]rival // used by attend alone

	// mu guards all below, and every queue. It is never held over a call to NATS.
	mu       sync.Mutex
	disk     *disk
	queues   map[string]*queue
	start    func(*queue) // starts a queue's worker; nil unless running
	pulsedAt time.Time    // when this process was last seen to be running
	stopping bool
	link     *link // nil until the first renewal
	trouble  error // why the last renewal failed
}

// Open takes a slot in the data directory and reads what the slot's last user
// left there. It does not need NATS.
func Open(cfg *config.Config, conn *stream.Conn, log *slog.Logger) (*Outbox, error) {
	disk, err := openDisk(cfg, log)
	if err != nil {
		return nil, fmt.Errorf("open the outbox in data_dir: %w", err)
	}
	embedded := cfg.NATS.URL == ""
	j := &Outbox{
		conn: conn, log: log, timing: timingFor(embedded), bound: maxWaiting, embedded: embedded, process: rand.Text(),
		heartbeats: make(chan event.Event, 2*len(cfg.Queues)+64),
		appended:   make(chan struct{}, 1),
		attendNow:  make(chan struct{}, 1),
		chores:     semaphore.NewWeighted(16),
		disk:       disk, queues: map[string]*queue{}, rivals: map[owner]rival{},
	}
	for name := range disk.outboxes {
		j.queue(name).removed = true
	}
	for _, q := range cfg.Queues {
		j.queue(q.Name).removed = false
	}
	disk.compact()
	return j, nil
}

// Run stores events and keeps this copy's leadership until ctx ends. Then it
// ends every term, flushes for at most 3 s, hands its queues to any standby and
// closes the journal. Call it once.
func (j *Outbox) Run(ctx context.Context) error {
	outlasting := context.WithoutCancel(ctx)
	stop := j.work(outlasting)
	<-ctx.Done()

	j.mu.Lock()
	j.checkPulse()
	j.stopping = true
	for _, q := range j.queues {
		j.endTerm(q)
		signal(q.work)
	}
	j.mu.Unlock()
	for start := time.Now(); j.flushing() && time.Since(start) < j.timing.flush; {
		time.Sleep(5 * time.Millisecond)
	}
	stop()
	if !j.embedded {
		j.leave(outlasting)
	}
	if waiting, _ := j.Backlog(); waiting > 0 {
		j.log.Warn("events wait in the data directory for the next start", "events", waiting)
	}
	return j.Close()
}

// work starts the background tasks, and returns what stops them.
func (j *Outbox) work(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	j.mu.Lock()
	defer j.mu.Unlock()
	j.pulsedAt = time.Now()
	j.start = func(q *queue) { tasks.Go(func() { j.serve(ctx, q) }) }
	for _, q := range j.queues {
		j.start(q)
	}
	for _, task := range []func(context.Context){j.attend, j.pulse, j.syncLateEvents, j.sendHeartbeats, j.survey} {
		tasks.Go(func() { task(ctx) })
	}
	return func() {
		j.mu.Lock()
		j.start = nil
		j.mu.Unlock()
		cancel()
		tasks.Wait()
	}
}

// flushing reports whether something is left to store and may well be stored soon.
func (j *Outbox) flushing() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, q := range j.queues {
		if j.trouble == nil && q.trouble == nil && q.leader == nil && (len(q.Waiting) > 0 || j.holds(q) && !q.saveAt.IsZero()) {
			return true
		}
	}
	return false
}

// Close frees the slot of a journal that is not run; Run does it otherwise. It
// fails if events are lost because neither NATS nor the disk would take them.
func (j *Outbox) Close() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	err := j.disk.close()
	if waiting := j.waiting(); err != nil && waiting > 0 {
		return fmt.Errorf("%d events are lost: NATS did not store them, and %w", waiting, err)
	}
	return nil
}

// Heartbeat publishes an event that is not stored. It never blocks: one that
// cannot be sent is dropped.
func (j *Outbox) Heartbeat(e event.Event) {
	select {
	case j.heartbeats <- e:
	default:
	}
}

func (j *Outbox) sendHeartbeats(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-j.heartbeats:
			if message, err := stream.Message(j.conn.Subjects, e); err == nil {
				_ = j.conn.NATS.PublishMsg(message) // the next one is due soon
			}
		}
	}
}

// Backlog returns how many events are not yet stored, and what is wrong with
// NATS or the disk, even if none waits. Without an error they are on their way.
func (j *Outbox) Backlog() (waiting int, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	err = j.trouble
	for _, q := range j.queues {
		if err == nil {
			err = q.trouble
		}
	}
	return j.waiting(), errors.Join(err, j.disk.trouble)
}

func (j *Outbox) waiting() (events int) {
	for _, q := range j.queues {
		events += len(q.Waiting)
	}
	return events
}

// pulse proves that this process is running, and looks after the log.
func (j *Outbox) pulse(ctx context.Context) {
	var noted time.Time
	for await(ctx, timeutil.Tick(pulseEvery)) {
		j.mu.Lock()
		j.checkPulse()
		if time.Since(noted) >= j.timing.renew {
			noted = time.Now()
			j.disk.write(record{WatchedAt: noted})
		}
		j.disk.tidy()
		j.mu.Unlock()
	}
}

// checkPulse ends every term if the process has been frozen: what the detector
// holds may be stale, and the time is a gap.
func (j *Outbox) checkPulse() {
	if j.start == nil {
		return
	}
	now := time.Now()
	// The monotonic clock stands still while the machine sleeps.
	if pause := max(now.Sub(j.pulsedAt), now.Round(0).Sub(j.pulsedAt)); pause > j.timing.freeze {
		j.log.Warn("this process was not running", "for", pause.Round(time.Second))
		for _, q := range j.queues {
			j.endTerm(q)
		}
		if j.link != nil {
			j.link.renewedAt = time.Time{}
		}
		signal(j.attendNow)
	}
	j.pulsedAt = now
}

// syncLateEvents guards against a power cut those events that NATS is slow to
// take. The others never pay for an fsync here.
func (j *Outbox) syncLateEvents(ctx context.Context) {
	for await(ctx, j.appended) && await(ctx, time.After(syncAfter)) {
		j.mu.Lock()
		file, late := j.disk.file, j.waiting() > 0
		j.mu.Unlock()
		if late && file != nil {
			if err := file.Sync(); err != nil {
				j.mu.Lock()
				if file == j.disk.file {
					j.disk.fail(err)
				}
				j.mu.Unlock()
			}
		}
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// await receives from c, and returns false if ctx ends first.
func await[T any](ctx context.Context, c <-chan T) bool {
	select {
	case <-ctx.Done():
		return false
	case <-c:
		return true
	}
}
