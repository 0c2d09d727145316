package notifier

import (
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/internal/slackapi"
	"github.com/blindspot-pg/blindspot/notifier/internal/wording"
)

const (
	// historyLag is the time that a post is given to show in history, in paces.
	historyLag = 2
	// historyPatience is how long alerts wait on a failing history while Slack is otherwise up, in paces.
	historyPatience = 60

	probeKey  = "probe"
	probeText = "blindspot is checking this channel. This message can be deleted."
)

var looksLikeID = regexp.MustCompile(`^[CGD][A-Z0-9]{2,}$`)

func (l *lane) channelID(book *ledger.Ledger) string {
	if id := book.Channel(l.id.Channel).ID; id != "" || !looksLikeID.MatchString(l.id.Channel) {
		return id
	}
	return l.id.Channel
}

// settleDoubt crosses off posts that arrived although Slack never said so. It
// reports whether the lane may go on to post.
func (l *lane) settleDoubt(ctx context.Context) bool {
	var since time.Time
	var channelID string
	l.change(func(book *ledger.Ledger) bool {
		since, channelID = book.Channel(l.id.Channel).Doubt, l.channelID(book)
		return false
	})
	switch {
	case since.IsZero():
		return true
	case !l.slack.MayRead():
	case channelID == "":
		l.probe(ctx)
		return false
	case !l.readBack(ctx, channelID, since):
		return false
	}
	l.unreadable = time.Time{}
	l.change(func(book *ledger.Ledger) bool {
		book.Channel(l.id.Channel).Doubt = time.Time{}
		return true
	})
	if !l.unsettled.IsZero() {
		return l.confirm(ctx) == nil // only the post can tell whether the doubt must come back
	}
	l.reportStore(aboutSaving, l.save(ctx, false))
	// Reading took time, in which the lead may have been lost or a Retry-After begun.
	return false
}

// probe learns the ID of a channel to which no post was ever acknowledged.
// History wants the ID, and without further scopes only a post gives it.
func (l *lane) probe(ctx context.Context) {
	ts, err := l.post(ctx, slackapi.Post{Message: wording.Message{Text: probeText}, Channel: l.id.Channel, Keys: []string{probeKey}})
	if slackapi.KindOf(err) == slackapi.BadPayload {
		l.plainer++
	}
	if err != nil {
		l.failed(err)
		return
	}
	var channelID string
	l.change(func(book *ledger.Ledger) bool {
		channelID = l.channelID(book)
		return true
	})
	l.slack.Delete(ctx, channelID, ts)
}

// readBack reports whether reading is done with: it worked, or never will.
func (l *lane) readBack(ctx context.Context, channelID string, since time.Time) bool {
	overdue := !l.unreadable.IsZero() && time.Since(l.unreadable) > historyPatience*l.timing.pace
	if held := l.slack.Held(slackapi.Reading); held > 0 {
		l.holdOff(min(held, historyPatience*l.timing.pace))
		l.noteUnreadable()
		return overdue
	}
	lastTry := overdue && l.slack.TestToken(ctx) == nil
	err := l.read(ctx, channelID, since)
	if l.unsettled = (time.Time{}); slackapi.KindOf(err) == slackapi.ChannelRefused {
		l.unsettled = since
	}
	switch {
	case err == nil:
		return true
	case slackapi.KindOf(err).Passing() && !lastTry, slackapi.KindOf(err) == slackapi.TokenRefused && l.slack.TestToken(ctx) != nil:
		l.noteUnreadable()
		l.failed(err)
		return false
	}
	l.log.Warn("cannot read the channel's history, so an alert may be repeated", "channel", l.id.Channel, "error", err)
	return true
}

func (l *lane) noteUnreadable() {
	if l.unreadable.IsZero() {
		l.unreadable = time.Now()
	}
}

func (l *lane) read(ctx context.Context, channelID string, since time.Time) error {
	found, err := l.slack.History(ctx, channelID, since)
	if err != nil {
		return err
	}
	for _, message := range found {
		if slices.Contains(message.Keys, probeKey) {
			l.slack.Delete(ctx, channelID, message.TS)
		}
	}
	// Replies that history lists are those that showed in the channel too.
	for _, thread := range l.crossOff(found, true) {
		if found, err = l.slack.Replies(ctx, channelID, thread.TS, thread.LastReply, thread.Tried); err != nil {
			return err
		}
		l.crossOff(found, false)
	}
	return nil
}

// crossOff returns the threads that are still in doubt.
func (l *lane) crossOff(found []slackapi.Found, inChannel bool) (unsure []ledger.Thread) {
	l.change(func(book *ledger.Ledger) bool {
		for _, m := range found {
			if book.Found(l.id.Channel, ledger.Receipt{TS: m.TS, Keys: m.Keys, Broadcast: inChannel && m.IsReply}, time.Now()) {
				l.posted.Add(1)
				l.log.Info("a post had reached Slack unacknowledged; not repeating it", "channel", l.id.Channel)
			}
		}
		unsure = book.Unsure(l.id.Channel)
		return true
	})
	return unsure
}
