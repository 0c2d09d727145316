// Package notifier carries stored events from JetStream to Slack.
//
// Of the notifiers on one stream, one leads. It folds each event into a ledger
// in memory, posts what the ledger says is due, and only then saves the ledger,
// so that no write delays an alert. A post that a crash or a lost reply leaves
// in doubt is looked for in the channel's history before it is made again.
package notifier

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/notifier/internal/slackapi"
)

// name is that of the bucket and of the durable consumer.
const name = "notifier"

// timing holds the waits that tests change.
type timing struct {
	pace     time.Duration // Slack's, between posts to a channel; other waits on Slack are multiples of it
	request  time.Duration // limit on one request to Slack
	poll     time.Duration // between a standby's pings, and between tries to reach NATS
	answer   time.Duration // limit on the leader's answer to a ping
	grace    time.Duration // what a request in flight, and then the last save, may take of a shutdown
	tick     time.Duration // between looks at the clock and the silences
	unheard  time.Duration // without a heartbeat, before an alert
	lookBack time.Duration // how far before its very first start the notifier's duty begins
}

// Notifier posts incidents to Slack.
type Notifier struct {
	cfg        *config.Config
	conn       *stream.Conn
	log        *slog.Logger
	timing     timing
	onlyDrills bool

	leading atomic.Bool
	waiting atomic.Int64
	posted  atomic.Uint64

	mu       sync.Mutex
	problems map[any]string // by what has the problem
}

// Health is a notifier's report on itself.
type Health struct {
	Leading  bool     `json:"leading"`  // false for a standby
	Waiting  int      `json:"waiting"`  // alerts and replies not yet posted
	Posted   uint64   `json:"posted"`   // messages, since the start
	Problems []string `json:"problems"` // whole sentences, with the mend; free of secrets
}

// New returns a notifier that has yet to be run.
func New(cfg *config.Config, conn *stream.Conn, log *slog.Logger) *Notifier {
	return &Notifier{
		cfg: cfg, conn: conn, log: log, problems: map[any]string{},
		timing: timing{
			pace: time.Second, request: 10 * time.Second, poll: time.Second, answer: time.Second, grace: 2 * time.Second,
			tick: 5 * time.Second, unheard: 3 * event.HeartbeatEvery, lookBack: 5 * time.Minute,
		},
	}
}

// Run posts until ctx ends, and then returns nil. It outlasts any trouble with
// NATS or Slack, which shows in the log and in Health. With no Slack in the
// config it does nothing. Close the connection only after Run has returned.
func (n *Notifier) Run(ctx context.Context) error {
	if !n.cfg.Slack.Enabled() {
		<-ctx.Done()
		return nil
	}
	horizon := time.Now().Add(-n.timing.lookBack)
	slack := slackapi.New(n.cfg.Slack, n.timing.request)
	var checking sync.WaitGroup
	defer checking.Wait()
	checking.Go(func() { n.checkToken(ctx, slack) })

	for {
		err := n.serve(ctx, slack, horizon)
		switch {
		case ctx.Err() != nil:
		case errors.Is(err, errDeposed):
			n.log.Warn("another notifier has taken the lead")
		case errors.Is(err, errWiped):
			n.log.Warn("NATS has lost the notifier's bucket; its threads are kept, and its silences are gone")
		default:
			n.reportStore(aboutLead, err)
		}
		if !timeutil.Sleep(ctx, n.timing.poll) {
			return nil
		}
	}
}

// Health may be called at any time, from any goroutine.
func (n *Notifier) Health() Health {
	n.mu.Lock()
	defer n.mu.Unlock()
	return Health{
		Leading: n.leading.Load(), Waiting: int(n.waiting.Load()), Posted: n.posted.Load(),
		Problems: slices.Compact(slices.Sorted(maps.Values(n.problems))),
	}
}

// checkToken shows a refused token before there is an alert to be held up by it.
func (n *Notifier) checkToken(ctx context.Context, slack *slackapi.Client) {
	for n.cfg.Slack.Token != "" && n.posted.Load() == 0 {
		err := slack.TestToken(ctx)
		if err == nil {
			n.report(aboutToken, "")
			if !slack.MayRead() {
				n.log.Warn("the Slack token has neither channels:history nor groups:history, so a lost reply can repeat an alert")
			}
			return
		}
		if slackapi.KindOf(err) == slackapi.TokenRefused {
			n.report(aboutToken, n.explain("", err))
		}
		if !timeutil.Sleep(ctx, maxRetry*n.timing.pace) {
			return
		}
	}
}
