package slack

import (
	"context"
	"regexp"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/blindspot-pg/blindspot/notifier/internal/delivery"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/slack/internal/api"
)

// errNextStep asks to be called again at once. The notifier first confirms that it still leads.
var errNextStep = &delivery.Retry{}

var looksLikeID = regexp.MustCompile(`^[CGD][A-Z0-9]{2,}$`)

// sender makes one channel's posts, or its edits.
type sender struct {
	slack   *Receiver
	out     *delivery.Sender
	channel string // as the config names it

	notBefore time.Time
	refusals  int // how many times in a row Slack has refused the payload
	lookup    lookup
}

// destination returns a copy of the channel's record.
func (s *sender) destination() (d ledger.Destination) {
	s.out.View(func(l *ledger.Ledger) { d = *l.Destination(s.channel) })
	if d.ID == "" && looksLikeID.MatchString(s.channel) {
		d.ID = s.channel
	}
	return d
}

// turn returns how long to wait before a request. If that is zero, the request is counted.
func (s *sender) turn(method api.Method, workspace *rate.Limiter, now time.Time) time.Duration {
	if wait := max(s.notBefore.Sub(now), s.slack.api.Held(method)); wait > 0 {
		return wait
	}
	reservation := workspace.ReserveN(now, 1)
	wait := reservation.DelayFrom(now)
	if wait > 0 {
		reservation.CancelAt(now)
	}
	return wait
}

func (s *sender) postNext(ctx context.Context, due []ledger.Alert) error {
	channel, threads, now := s.destination(), s.slack.threads, time.Now()
	if s.notBefore.IsZero() {
		// The last leader may just have posted, perhaps without recording it.
		s.notBefore = now.Add(s.slack.pace - max(now.Sub(channel.Delivered), 0))
		if !channel.Unconfirmed.IsZero() && !threads.webhook {
			s.notBefore = now.Add(historyLag * s.slack.pace)
		}
	}
	if wait := s.turn(api.Posting, s.slack.posts, now); wait > 0 {
		return &delivery.Retry{After: wait}
	}
	if !channel.Unconfirmed.IsZero() && !s.lookup.refused {
		return s.findUnconfirmed(ctx, channel)
	}

	var r *request
	s.out.Update(func(*ledger.Ledger) {
		r = threads.planPost(due, channel.Dropped, now)
		if r.post.TS != "" {
			threads.byGroup[r.group].Tried = r.post.Keys
		}
	})
	if !r.urgent && !s.out.Save(ctx) {
		return errNextStep
	}
	r.post.Channel = s.channel
	if r.post.TS != "" {
		r.post.Channel = channel.ID
	}
	ts, err := s.post(ctx, r.post)
	if err != nil {
		return s.reroute(r, err)
	}
	s.refusals = 0
	s.out.Delivered(ledger.Receipt{Keys: r.post.Keys, ID: ts, Broadcast: r.post.Broadcast})
	s.out.Update(func(l *ledger.Ledger) {
		record := l.Destination(s.channel)
		record.Dropped, record.Unconfirmed = record.Dropped-r.dropped, time.Time{}
	})
	s.slack.log.Info("posted to Slack", "channel", s.channel, "queues", strings.Join(r.queues, ","), "reply", r.post.TS != "")
	return nil
}

// post makes one post, and records the channel's ID, or else that the outcome is unknown.
func (s *sender) post(ctx context.Context, post api.Post) (ts string, err error) {
	began := time.Now()
	channelID, ts, err := s.slack.api.Post(ctx, s.simplify(post))
	// The pace is counted from the answer, since Slack may have taken the request as late as that.
	answered := time.Now()
	s.notBefore, s.lookup.refused = answered.Add(s.slack.pace), false
	s.out.Update(func(l *ledger.Ledger) {
		switch record := l.Destination(s.channel); {
		case err == nil:
			record.ID, record.Delivered = channelID, answered
		case api.KindOf(err) == api.Unconfirmed:
			record.MarkUnconfirmed(began)
			s.notBefore = answered.Add(historyLag * s.slack.pace)
		}
	})
	return ts, err
}

func (s *sender) edit(ctx context.Context) error {
	if wait := s.turn(api.Editing, s.slack.edits, time.Now()); wait > 0 {
		return &delivery.Retry{After: wait}
	}
	var r *request
	s.out.Update(func(l *ledger.Ledger) { r = s.slack.threads.planEdit(l, s.channel) })
	if r == nil {
		return nil
	}
	r.post.Channel = s.destination().ID
	if err := s.slack.api.Edit(ctx, s.simplify(r.post)); err != nil {
		return s.reroute(r, err)
	}
	s.refusals = 0
	s.out.Update(func(*ledger.Ledger) {
		if thread := s.slack.threads.byGroup[r.group]; thread != nil {
			thread.Shown = r.revision
		}
	})
	return nil
}

// simplify leaves out the blocks, and then the metadata, of a payload that Slack has refused.
func (s *sender) simplify(post api.Post) api.Post {
	if s.refusals > 0 {
		post.Blocks = nil
	}
	if s.refusals > 1 {
		post.Keys = nil
	}
	return post
}

// reroute prepares another way to send a request that failed. If there is none, it returns the failure.
func (s *sender) reroute(r *request, err error) error {
	kind, threads, rerouted := api.KindOf(err), s.slack.threads, true
	s.out.Update(func(l *ledger.Ledger) {
		switch thread := threads.live(r.group); {
		case kind == api.BadPayload && s.refusals < 2:
			s.refusals++
		case thread == nil:
			rerouted = false
		case kind == api.NoReplies && !s.out.Route.Edits && r.post.TS != "":
			thread.Flat, thread.Tried = true, nil
		case kind == api.Gone && r.post.TS != "", kind == api.ChannelRefused && threads.moved(l, r.group, s.channel):
			thread.TS = ""
			l.Reopen(r.group)
		default:
			rerouted = false
		}
	})
	if !rerouted {
		return s.slack.explain(s.channel, err)
	}
	s.slack.log.Warn("Slack refused a request; trying another way", "channel", s.channel, "error", err)
	return errNextStep
}
