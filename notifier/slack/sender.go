package slack

import (
	"context"
	"errors"
	"regexp"
	"slices"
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

// sender makes one channel's posts, or its edits, for as long as the route has work.
// A slow request goes on in the background, and a failure counts against the
// alerts in the request and not against the channel, so no alert waits for another.
type sender struct {
	slack   *Receiver
	out     *delivery.Sender
	channel string // as the config names it

	began     time.Time
	notBefore time.Time           // the next post
	attempts  map[string]*attempt // by the alert's key
	running   []chan outcome      // the requests in the background
	lookup    lookup
}

// outcome records the result of a request, and returns what Send should. It runs in the sender's goroutine.
type outcome func() error

// start makes a request and waits for it for a while. If it takes longer, a later Send has its outcome.
func (s *sender) start(patience time.Duration, request func() outcome) error {
	done := make(chan outcome, 1)
	s.out.Go(func() { done <- request() })
	select {
	case record := <-done:
		return record()
	case <-time.After(patience):
		s.running = append(s.running, done)
		return errNextStep
	}
}

// finished returns the outcome of a request that has ended in the background, or nil.
func (s *sender) finished() outcome {
	for i, done := range s.running {
		if len(done) > 0 {
			s.running = slices.Delete(s.running, i, i+1)
			return <-done
		}
	}
	return nil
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
	if record := s.finished(); record != nil {
		return record()
	}
	channel, now, pace := s.destination(), time.Now(), s.slack.pace
	if s.began.IsZero() {
		// The last leader may just have posted, perhaps without recording it.
		s.began = now
		wait := pace - max(now.Sub(channel.Delivered), 0)
		if slices.ContainsFunc(due, unconfirmed) {
			wait = pace
		}
		s.notBefore = now.Add(max(wait, s.notBefore.Sub(now)))
	}
	if i := slices.IndexFunc(due, s.hopeless); i >= 0 {
		return s.skip(due[i])
	}
	ready, toLookUp := s.triage(due, now)
	wait := pace / 2 // a new alert cannot wake the sender
	if len(ready) > 0 {
		wait = s.turn(api.Posting, s.slack.posts, now)
	}
	switch {
	case wait == 0:
		return s.postAlerts(ctx, ready, channel, now)
	case len(toLookUp) > 0:
		return s.lookUp(ctx, toLookUp, channel, now)
	}
	return &delivery.Retry{After: min(wait, pace)}
}

func (s *sender) postAlerts(ctx context.Context, ready []ledger.Alert, channel ledger.Destination, now time.Time) error {
	threads, first := s.slack.threads, s.attempt(ready[0].Key)
	if first.failures > 0 || len(s.running) > 0 {
		channel.Dropped = 0 // so that its notice neither holds up alerts nor is sent twice
	}
	var r *request
	before := map[string]time.Time{}
	s.out.Update(func(l *ledger.Ledger) {
		r = threads.planPost(ready, channel, first.form(), now)
		for _, a := range l.Alerts {
			if slices.Contains(r.alerts, a.Key) {
				before[a.Key] = a.Unconfirmed
				a.MarkUnconfirmed(now)
			}
		}
		if r.post.TS != "" {
			threads.tryReply(l, r, before)
		}
	})
	if !r.urgent && !s.out.Save(ctx) {
		s.setUnconfirmed(before)
		return errNextStep
	}
	for _, key := range r.alerts {
		s.attempt(key).running = true
	}
	if r.form >= unmarked && first.badPayload {
		r.post.Keys = nil
	}
	r.post.Channel = s.channel
	if r.post.TS != "" {
		r.post.Channel = channel.ID
	}
	return s.post(ctx, r.post, func(ts string, err error) error {
		if err == nil {
			s.posted(ctx, r, ts)
			return nil
		}
		if !api.KindOf(err).MayHavePosted() {
			s.setUnconfirmed(before)
		}
		return s.failed(r, err)
	})
}

// post makes one post, records the channel's ID, and then calls done.
func (s *sender) post(ctx context.Context, post api.Post, done func(ts string, err error) error) error {
	s.notBefore = time.Now().Add(s.slack.pace)
	return s.start(s.slack.patience, func() outcome {
		channelID, ts, err := s.slack.api.Post(ctx, post)
		return func() error {
			// The pace is counted from the answer, since Slack may have taken the request as late as that.
			answered := time.Now()
			s.notBefore = answered.Add(s.slack.pace)
			if err == nil {
				s.out.Update(func(l *ledger.Ledger) {
					record := l.Destination(s.channel)
					record.ID, record.Delivered = channelID, answered
				})
			}
			return done(ts, err)
		}
	})
}

func (s *sender) posted(ctx context.Context, r *request, ts string) {
	s.removeTestPosts(ctx)
	s.out.Delivered(ledger.Receipt{Keys: r.keys, ID: ts, Broadcast: r.post.Broadcast})
	s.out.Update(func(l *ledger.Ledger) {
		l.Destination(s.channel).Dropped -= r.dropped
		for _, a := range l.Alerts {
			if slices.Contains(r.alerts, a.Key) {
				// An edit may yet add what a plain opening left out.
				a.Unconfirmed, a.Revised = time.Time{}, a.Revised || r.form != full
			}
		}
	})
	for _, key := range r.alerts {
		delete(s.attempts, key)
	}
	for _, other := range s.attempts {
		other.outlast()
	}
	s.slack.log.Info("posted to Slack", "channel", s.channel, "queues", strings.Join(r.queues, ","), "reply", r.post.TS != "")
}

func (s *sender) failed(r *request, err error) error {
	kind := api.KindOf(err)
	ownFault := kind == api.BadPayload || kind.MayHavePosted()
	for _, key := range r.alerts {
		a := s.attempt(key)
		a.running = false
		if ownFault {
			a.fail(kind, len(r.alerts), time.Now(), s.slack.pace)
		}
	}
	switch {
	case !ownFault:
		return s.reroute(r, err)
	case r.form == bare && len(r.queues) == 1:
		return errors.Join(&delivery.Retry{Err: err}, &delivery.Refusal{
			What: "even the plainest message about queue " + r.queues[0], Err: err,
			Fix: "check that the app may post there, and that no proxy or filter refuses it",
		})
	}
	return &delivery.Retry{Err: err}
}

// skip gives up on an alert that has ended, for the sake of its queue's next one.
func (s *sender) skip(a ledger.Alert) error {
	keys := []string{a.Key}
	for _, reply := range a.Replies {
		keys = append(keys, reply.Key)
	}
	s.out.Update(func(l *ledger.Ledger) { l.Delivered(ledger.Receipt{Destination: s.channel, Keys: keys}, time.Now()) })
	s.slack.log.Warn("gave up on posting an incident that has ended, since its queue has another", "queue", a.Queue, "incident", a.Incident)
	return errNextStep
}

// setUnconfirmed sets since when some alerts are unconfirmed, by their keys.
func (s *sender) setUnconfirmed(times map[string]time.Time) {
	s.out.Update(func(l *ledger.Ledger) {
		for _, a := range l.Alerts {
			if since, found := times[a.Key]; found {
				a.Unconfirmed = since
			}
		}
	})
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
	err := s.slack.api.Edit(ctx, r.post)
	s.out.Update(func(*ledger.Ledger) {
		if thread := s.slack.threads.byGroup[r.group]; thread != nil {
			thread.edited(r.revision, err)
		}
	})
	switch {
	case err == nil:
		return nil
	case api.KindOf(err).Refused():
		return &delivery.Retry{After: s.slack.pace, Err: err}
	}
	return s.reroute(r, err)
}

// reroute prepares another way to send a request that failed. If there is none, it returns the failure.
func (s *sender) reroute(r *request, err error) error {
	kind, threads, rerouted := api.KindOf(err), s.slack.threads, true
	s.out.Update(func(l *ledger.Ledger) {
		switch thread := threads.live(r.group); {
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
