package slack

import (
	"context"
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
	// historyPatience is how long alerts wait for a history that fails while Slack is otherwise up, in paces.
	historyPatience = 60

	testPostKey  = "probe"
	testPostText = "blindspot is checking this channel. This message can be deleted."
)

// lookup is the state of the search for a channel's unconfirmed posts.
type lookup struct {
	failingSince time.Time
	// refused lets the next post go ahead although the channel refused a read. If that
	// post fails too, the search is repeated, since the channel may be back by then.
	refused bool
}

// findUnconfirmed searches the channel's history for posts that arrived although
// Slack never said so, so that they are not repeated. It always returns an error,
// which is errNextStep once posting may go on.
func (s *sender) findUnconfirmed(ctx context.Context, channel ledger.Destination) error {
	switch {
	case s.slack.threads.webhook || !s.slack.api.MayRead():
	case channel.ID == "":
		return s.learnChannelID(ctx)
	default:
		if err := s.searchWithPatience(ctx, channel); err != nil {
			return err
		}
	}
	s.lookup.failingSince = time.Time{}
	if !s.lookup.refused {
		s.out.Update(func(l *ledger.Ledger) { l.Destination(s.channel).Unconfirmed = time.Time{} })
		s.out.Save(ctx)
	}
	return errNextStep
}

// learnChannelID posts a line and deletes it. The history can be read only by
// the channel's ID, and without further scopes only a post reveals that.
func (s *sender) learnChannelID(ctx context.Context) error {
	post := api.Post{Message: wording.Message{Text: testPostText}, Channel: s.channel, Keys: []string{testPostKey}}
	ts, err := s.post(ctx, post)
	if err != nil {
		return s.reroute(&request{post: post}, err)
	}
	s.slack.api.Delete(ctx, s.destination().ID, ts)
	return errNextStep
}

// searchWithPatience returns nil once the search has succeeded or is given up.
func (s *sender) searchWithPatience(ctx context.Context, channel ledger.Destination) error {
	client, patience := s.slack.api, historyPatience*s.slack.pace
	if s.lookup.failingSince.IsZero() {
		s.lookup.failingSince = time.Now()
	}
	left := patience - time.Since(s.lookup.failingSince)
	if held := client.Held(api.Reading); held > 0 {
		if left <= 0 {
			return nil
		}
		return &delivery.Retry{After: min(held, left)}
	}
	// If Slack as a whole is down, a repeat would not get through either, so the search goes on.
	lastTry := left <= 0 && client.TestToken(ctx) == nil
	err := s.search(ctx, channel)
	kind := api.KindOf(err)
	switch {
	case err == nil:
		return nil
	case kind.Temporary() && !lastTry, kind == api.TokenRefused && client.TestToken(ctx) != nil:
		return s.slack.explain(s.channel, err)
	}
	s.lookup.refused = kind == api.ChannelRefused
	s.slack.log.Warn("cannot read the channel's history, so an alert may be repeated", "channel", s.channel, "error", err)
	return nil
}

func (s *sender) search(ctx context.Context, channel ledger.Destination) error {
	client := s.slack.api
	found, err := client.History(ctx, channel.ID, channel.Unconfirmed)
	if err != nil {
		return err
	}
	for _, message := range found {
		if slices.Contains(message.Keys, testPostKey) {
			client.Delete(ctx, channel.ID, message.TS)
		}
		// The history lists a reply only if it was broadcast.
		s.confirm(ledger.Receipt{Keys: message.Keys, ID: message.TS, Broadcast: message.IsReply})
	}
	var threads []thread
	s.out.View(func(*ledger.Ledger) { threads = s.slack.threads.unconfirmed(s.channel) })
	for _, thread := range threads {
		replies, err := client.Replies(ctx, channel.ID, thread.TS, thread.LastReply, thread.Tried)
		if err != nil {
			return err
		}
		for _, reply := range replies {
			s.confirm(ledger.Receipt{Keys: reply.Keys, ID: reply.TS})
		}
	}
	return nil
}

func (s *sender) confirm(r ledger.Receipt) {
	if s.out.Delivered(r) {
		s.slack.log.Info("an unconfirmed post had reached Slack; not repeating it", "channel", s.channel)
	}
}
