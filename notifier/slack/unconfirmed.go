package slack

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/notifier/internal/delivery"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/slack/internal/api"
	"github.com/blindspot-pg/blindspot/notifier/slack/internal/wording"
)

const (
	// historyLag is how long a post may take to show in the channel's history, in paces.
	historyLag = 2
	// historyPatience is how long an alert waits for a history that fails while Slack is otherwise up, in paces.
	historyPatience = 60

	maxTestPosts = 3 // that Slack leaves unanswered
	testPostKey  = "probe"
	testPostText = "blindspot is checking this channel. This message can be deleted."
)

var errNoID = errors.New("the channel's ID is not known")

// lookup is the state of the search for a channel's unconfirmed posts.
type lookup struct {
	running      bool
	failures     int // in a row
	notBefore    time.Time
	failingSince time.Time
	testPosts    int // unanswered, and so perhaps in the channel
}

// lookUp takes the next step to find out whether some alerts arrived although Slack never said so.
func (s *sender) lookUp(ctx context.Context, alerts []ledger.Alert, channel ledger.Destination, now time.Time) error {
	client, l, pace := s.slack.api, &s.lookup, s.slack.pace
	if l.failingSince.IsZero() {
		l.failingSince = now
	}
	overdue := now.Sub(l.failingSince) >= historyPatience*pace
	switch held := client.Held(api.Reading) > 0; {
	case overdue && held:
		return s.giveUp(alerts, errors.New("ratelimited"))
	case overdue:
	case held, channel.ID == "" && l.testPosts >= maxTestPosts:
		l.notBefore = now.Add(pace)
		return errNextStep
	case channel.ID == "":
		return s.learnChannelID(ctx, now)
	}
	l.running = true
	return s.start(pace, func() outcome {
		// If Slack as a whole is down, a repeat would not get through either, so the search goes on.
		lastTry := overdue && client.TestToken(ctx) == nil
		found, err := s.search(ctx, channel.ID, alerts)
		kind := api.KindOf(err)
		goOn := kind.Temporary() && !lastTry || kind == api.TokenRefused && client.TestToken(ctx) != nil
		return func() error {
			l.running, l.notBefore = false, time.Now().Add(historyLag*pace)
			s.confirm(found)
			switch {
			case err == nil:
				return s.settle(ctx, alerts)
			case !goOn:
				return s.giveUp(alerts, err)
			}
			return s.lookupFailed(err)
		}
	})
}

func (s *sender) lookupFailed(err error) error {
	s.lookup.failures++
	s.lookup.notBefore = time.Now().Add(backoff(s.lookup.failures, s.slack.pace))
	if api.KindOf(err).Temporary() {
		return &delivery.Retry{Err: err} // other alerts need not wait
	}
	return s.slack.explain(s.channel, err)
}

func (s *sender) confirm(found []ledger.Receipt) {
	for _, receipt := range found {
		if s.out.Delivered(receipt) {
			s.slack.log.Info("an unconfirmed post had reached Slack; not repeating it", "channel", s.channel)
		}
	}
}

// settle records that what the search has not found did not arrive.
func (s *sender) settle(ctx context.Context, alerts []ledger.Alert) error {
	s.lookup.failures, s.lookup.failingSince = 0, time.Time{}
	settled := map[string]time.Time{}
	for _, alert := range alerts {
		a := s.attempt(alert.Key)
		settled[alert.Key], a.unanswered, a.repeatAt = time.Time{}, 0, time.Time{}
	}
	s.setUnconfirmed(settled)
	s.out.Save(ctx)
	return errNextStep
}

// giveUp lets alerts be repeated. They stay unconfirmed, so if that fails too they are looked up again.
func (s *sender) giveUp(alerts []ledger.Alert, err error) error {
	s.lookup.failures, s.lookup.failingSince = 0, time.Time{}
	for _, alert := range alerts {
		s.attempt(alert.Key).unchecked = true
	}
	s.slack.log.Warn("cannot read the channel's history, so an alert may be repeated", "channel", s.channel, "error", err)
	return errNextStep
}

// learnChannelID posts a line and deletes it. The history can be read only by
// the channel's ID, and without further scopes only a post reveals that.
func (s *sender) learnChannelID(ctx context.Context, now time.Time) error {
	if wait := s.turn(api.Posting, s.slack.posts, now); wait > 0 {
		return &delivery.Retry{After: min(wait, s.slack.pace)}
	}
	l := &s.lookup
	l.running = true
	post := api.Post{Message: wording.Message{Text: testPostText}, Channel: s.channel, Keys: []string{testPostKey}}
	return s.post(ctx, post, func(ts string, err error) error {
		l.running = false
		if err == nil {
			ctx, cancel := context.WithTimeout(ctx, s.slack.patience)
			defer cancel()
			s.slack.api.Delete(ctx, s.destination().ID, ts) // or else the search does
			l.testPosts = 0
			return errNextStep
		}
		if api.KindOf(err) == api.Unanswered {
			l.testPosts++
			l.failures += 2 * l.testPosts // so that the few tries are spread out
		}
		return s.lookupFailed(err)
	})
}

// removeTestPosts deletes those that Slack made without answering, once an alert has revealed the channel's ID.
func (s *sender) removeTestPosts(ctx context.Context) {
	if s.lookup.testPosts == 0 {
		return
	}
	s.lookup.testPosts, s.lookup.notBefore = 0, time.Time{}
	for _, a := range s.attempts {
		a.unchecked = false
	}
	ctx, cancel := context.WithTimeout(ctx, s.slack.patience)
	defer cancel()
	_, _ = s.search(ctx, s.destination().ID, []ledger.Alert{{Unconfirmed: s.began.Add(-time.Minute)}})
}

// search returns blindspot's posts since the alerts became unconfirmed, and deletes
// the test posts among them. It may run in the background.
func (s *sender) search(ctx context.Context, channelID string, alerts []ledger.Alert) (found []ledger.Receipt, err error) {
	if channelID == "" {
		return nil, errNoID
	}
	client := s.slack.api
	oldest := slices.MinFunc(alerts, func(a, b ledger.Alert) int { return a.Unconfirmed.Compare(b.Unconfirmed) })
	if err := s.slack.reads.Wait(ctx); err != nil {
		return nil, err
	}
	messages, err := client.History(ctx, channelID, oldest.Unconfirmed)
	if err != nil {
		return nil, err
	}
	for _, message := range messages {
		if slices.Contains(message.Keys, testPostKey) {
			client.Delete(ctx, channelID, message.TS)
		}
		// The history lists a reply only if it was broadcast.
		found = append(found, ledger.Receipt{Keys: message.Keys, ID: message.TS, Broadcast: message.ThreadTS != ""})
	}
	var threads []thread
	s.out.View(func(*ledger.Ledger) { threads = s.slack.threads.unconfirmed(alerts) })
	for _, thread := range threads {
		if err := s.slack.reads.Wait(ctx); err != nil {
			return found, err
		}
		// A reply that the history has shown must not be taken for the one that was tried after it.
		for _, message := range messages {
			if message.ThreadTS == thread.TS {
				thread.LastReply = max(thread.LastReply, message.TS)
			}
		}
		replies, err := client.Replies(ctx, channelID, thread.TS, thread.LastReply, thread.Tried)
		if err != nil {
			return found, err
		}
		for _, reply := range replies {
			found = append(found, ledger.Receipt{Keys: reply.Keys, ID: reply.TS})
		}
	}
	return found, nil
}
