// Package notifier turns the events in JetStream into alerts for a receiver, such as Slack.
//
// Of the notifiers for one receiver and one stream, the one that holds a lease
// leads. It applies each event to a ledger in memory, sends what the ledger says
// is due, and only then saves the ledger, so that no write delays an alert. After
// a crash an alert may therefore be sent again, but it is never lost.
package notifier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/lease"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/notifier/internal/delivery"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// Names in NATS. The receiver's suffix is added to the consumer's name, and to the first two keys.
const (
	bucketName   = "notifier"
	consumerName = "notifier"
	leaderKey    = "leader"
	ledgerKey    = "ledger"
	silencesKey  = "silences"
)

// Receiver is a service to which alerts are sent. Each is a package below this one.
type Receiver = delivery.Receiver

// timing holds the waits that tests change.
type timing struct {
	lease     lease.Timing
	retry     time.Duration // between tries to reach NATS
	answer    time.Duration // the limit on a leader's answer to a request
	tick      time.Duration // between checks of reminders, heartbeats and silences
	unwatched time.Duration // without a heartbeat, before an alert
	lookBack  time.Duration // at the very first start, an incident that ended this recently is still sent
}

// Notifier sends alerts to one receiver. Each receiver has a notifier of its own,
// with its own lease and position in the stream, so one that is down delays no other.
type Notifier struct {
	cfg        *config.Config
	conn       *stream.Conn
	kv         *stream.KV
	log        *slog.Logger
	receiver   Receiver
	client     *delivery.Client
	timing     timing
	onlyDrills bool

	term atomic.Pointer[term] // nil unless this notifier leads
}

// Health is a notifier's report on itself.
type Health struct {
	Leading  bool     // false for a standby
	Waiting  int      // openings and replies not yet delivered
	Posted   uint64   // deliveries since the start
	Problems []string // whole sentences that name the fix and hold no secret
}

// New returns a notifier. It does nothing until Run.
func New(cfg *config.Config, conn *stream.Conn, log *slog.Logger, receiver Receiver) *Notifier {
	n := &Notifier{
		cfg: cfg, conn: conn, kv: conn.KV(bucketName), log: log, receiver: receiver, client: delivery.NewClient(receiver, log),
		timing: timing{
			lease: lease.Timing{Renew: time.Second, Valid: 3 * time.Second, Takeover: 4 * time.Second, Poll: 250 * time.Millisecond, Request: 2 * time.Second},
			retry: time.Second, answer: 500 * time.Millisecond, tick: 5 * time.Second, unwatched: 3 * event.HeartbeatEvery, lookBack: 5 * time.Minute,
		},
	}
	if cfg.NATS.URL == "" {
		n.timing.lease = lease.Embedded
	}
	return n
}

// Run sends alerts until ctx ends, and then returns nil. It outlasts any failure
// of NATS or of the receiver, which shows in the log and in Health. Close the
// connection only after Run has returned.
func (n *Notifier) Run(ctx context.Context) error {
	horizon := time.Now().Add(-n.timing.lookBack)
	var checking sync.WaitGroup
	defer checking.Wait()
	checking.Go(func() { n.client.Check(ctx) })

	for {
		err := n.leadOnce(ctx, horizon)
		switch {
		case ctx.Err() != nil:
		case errors.Is(err, lease.ErrDeposed):
			n.log.Warn("another notifier has taken the lead")
		case errors.Is(err, lease.ErrMissing):
			n.log.Warn("NATS has lost the notifier's bucket; open alerts are kept, and silences are gone")
		default:
			n.reportNATS(leasing, err)
		}
		if !timeutil.Sleep(ctx, n.timing.retry) {
			return nil
		}
	}
}

// Health may be called at any time, from any goroutine.
func (n *Notifier) Health() Health {
	waiting, posted := n.client.Counts()
	return Health{Leading: n.term.Load() != nil, Waiting: waiting, Posted: posted, Problems: n.client.Problems()}
}

// Shown returns the queues on which the receiver has an open alert from this notifier.
func (n *Notifier) Shown() (queues []string) {
	if t := n.term.Load(); t != nil {
		t.dispatcher.View(func(l *ledger.Ledger) {
			for _, a := range l.Shown() {
				queues = append(queues, a.Queue)
			}
		})
	}
	return queues
}

// activity is a use of NATS that can have a problem.
type activity int

const (
	leasing activity = iota
	reading
	saving
)

// reportNATS sets an activity's problem, or clears it if err is nil.
func (n *Notifier) reportNATS(a activity, err error) {
	problem := ""
	if err != nil {
		problem = fmt.Sprintf("The notifier cannot use NATS: %v.", cmp.Or(n.conn.Down(), err))
	}
	n.client.SetProblem(a, problem)
}
