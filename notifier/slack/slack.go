// Package slack is the notifier's receiver for Slack. An alert is a message, its
// replies are the message's thread, and the message is edited as the facts change.
// An incoming webhook has no threads or edits.
package slack

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/notifier/internal/delivery"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/slack/internal/api"
)

// Receiver posts alerts to Slack. It serves one notifier.
type Receiver struct {
	cfg  *config.Config
	log  *slog.Logger
	api  *api.Client
	pace time.Duration
	// patience is how long a post may hold up the next one.
	patience time.Duration

	// These are made anew for each term as the leader.
	threads             *threads
	posts, edits, reads *rate.Limiter // Slack's limits for the whole workspace
	senders             sync.Map      // a *sender for each ledger.Route
}

// New returns a receiver for the Slack settings of a config.
func New(cfg *config.Config, log *slog.Logger) *Receiver {
	return NewWithTiming(cfg, log, time.Second, 30*time.Second)
}

// NewWithTiming is New for a server that allows a channel one post in each pace,
// and may take timeout over a request. All other waits follow from those two.
func NewWithTiming(cfg *config.Config, log *slog.Logger, pace, timeout time.Duration) *Receiver {
	return &Receiver{cfg: cfg, log: log, api: api.New(cfg.Slack, timeout), pace: pace, patience: timeout / 15}
}

// Name implements notifier.Receiver.
func (r *Receiver) Name() string { return "Slack" }

// Suffix is empty, since Slack's names in NATS are the plain ones.
func (r *Receiver) Suffix() string { return "" }

// Damped implements delivery.Damping.
func (r *Receiver) Damped() bool { return true }

// Track implements delivery.Tracking.
func (r *Receiver) Track() ledger.Tracker {
	// Rate and burst together stay below 300 posts, 50 edits and 50 reads a minute.
	minute := 60 * r.pace
	r.posts, r.edits = rate.NewLimiter(rate.Every(minute/180), 100), rate.NewLimiter(rate.Every(minute/40), 8)
	r.reads = rate.NewLimiter(rate.Every(minute/35), 8)
	// The last leader may just have used its burst. Edits can wait for a new one, but alerts cannot.
	r.edits.AllowN(time.Now(), r.edits.Burst())
	r.senders.Clear()
	r.threads = newThreads(r.cfg, r.api.ThreadURL)
	return r.threads
}

// Check implements delivery.Checking.
func (r *Receiver) Check(ctx context.Context) error {
	if r.cfg.Slack.Token == "" {
		return nil
	}
	err := r.api.TestToken(ctx)
	if api.KindOf(err) == api.TokenRefused {
		return r.explain("", err)
	}
	if err == nil && !r.api.MayRead() {
		r.log.Warn("the Slack token has neither channels:history nor groups:history, so an alert is repeated if Slack's answer is lost")
	}
	return err
}

// Send makes a route's next request.
func (r *Receiver) Send(ctx context.Context, out *delivery.Sender, due []ledger.Alert) error {
	found, _ := r.senders.LoadOrStore(out.Route, &sender{})
	s := found.(*sender)
	if s.out != out {
		// The route has had no work, which ended its requests.
		s = &sender{slack: r, out: out, channel: out.Route.Destination, notBefore: s.notBefore, attempts: map[string]*attempt{}}
		r.senders.Store(out.Route, s)
	}
	if out.Route.Edits {
		return s.edit(ctx)
	}
	return s.postNext(ctx, due)
}

// tokenFixes has the fixes for the errors that a new token would not cure.
var tokenFixes = map[string]string{
	"accesslimited":            "allow this address in the app's OAuth settings, under Restrict API Token Usage",
	"app_access_restricted":    "ask an admin of the workspace to approve the app",
	"enterprise_is_restricted": "install the app in one workspace, not in the whole organization, and put that token in slack.token",
}

// explain turns a failed request into the error that tells the notifier what to do.
func (r *Receiver) explain(channel string, err error) error {
	kind := api.KindOf(err)
	var what, fix string
	switch {
	case kind == api.Throttled:
		return &delivery.Retry{Err: err} // the next Send waits out the Retry-After
	case kind.Temporary():
		return err
	case r.cfg.Slack.WebhookURL != "":
		what, fix = "the webhook", "check that it and its channel still exist, or put a new one in slack.webhook_url"
	case tokenFixes[err.Error()] != "":
		what, fix = "the token", tokenFixes[err.Error()]
	case kind == api.TokenRefused:
		what, fix = "the token", "put in slack.token the Bot User OAuth Token of an installed app that has chat:write"
	case err.Error() == "is_archived":
		what, fix = "channel "+channel, "unarchive it, or name another channel in the config"
	case err.Error() == "is_inactive":
		what, fix = "channel "+channel, "name another channel in the config, since this conversation is no longer active"
	case kind == api.ChannelRefused:
		what, fix = "channel "+channel, "check its name in the config, and invite the app there with /invite @blindspot"
	default:
		what, fix = "a message to "+channel, "check slack.api_url, and that the app may post there"
	}
	return &delivery.Refusal{What: what, Fix: fix, Err: err}
}
