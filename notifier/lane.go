package notifier

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/internal/slackapi"
)

const (
	// maxRetry is the longest wait between tries, in paces.
	maxRetry = 15
	// tolerated is how many passing failures in a row are not yet a problem.
	tolerated = 2
)

// lane makes one channel's posts, or its edits, one at a time. Each lane has a
// goroutine while it has work, so one that is stuck holds up no other.
type lane struct {
	*term
	id      ledger.Lane
	running bool // guarded by term.state

	notBefore  time.Time
	retry      *backoff.ExponentialBackOff
	failures   int
	plainer    int       // how many times in a row Slack has refused the payload
	unreadable time.Time // since when the channel's history has been failing
	unsettled  time.Time // a doubt that was given up because the channel refused a read
}

// dispatch starts the lanes that have work. The caller holds t.state.
func (t *term) dispatch() []ledger.Lane {
	if !t.live {
		return nil
	}
	due, changed := t.ledger.Due(time.Now())
	if changed {
		t.wantSave()
	}
	t.waiting.Store(int64(t.ledger.Waiting()))
	for _, id := range due {
		if t.lanes[id] == nil {
			t.lanes[id] = t.newLane(id)
		}
		if l := t.lanes[id]; !l.running {
			l.running = true
			t.startLane(l)
		}
	}
	return due
}

func (t *term) newLane(id ledger.Lane) *lane {
	l := &lane{term: t, id: id, retry: backoff.NewExponentialBackOff()}
	l.retry.InitialInterval, l.retry.MaxInterval, l.retry.RandomizationFactor = t.timing.pace, maxRetry*t.timing.pace, 0
	switch channel := t.ledger.Channel(id.Channel); {
	case id.Edits:
	case !channel.Doubt.IsZero():
		l.holdOff(historyLag * t.timing.pace)
	default:
		l.holdOff(t.timing.pace - max(time.Since(channel.Posted), 0))
	}
	return l
}

func (l *lane) holdOff(d time.Duration) {
	if until := time.Now().Add(d); until.After(l.notBefore) {
		l.notBefore = until
	}
}

func (l *lane) drain(ctx context.Context) {
	// A request in flight may finish, so that a shutdown leaves no post in doubt.
	requests, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(l.timing.grace, cancel) })()

	for l.hasWork() && l.awaitTurn(ctx) {
		if l.confirm(ctx) != nil {
			l.holdOff(l.timing.poll)
		} else if l.id.Edits || l.settleDoubt(requests) {
			l.sendNext(requests)
		}
	}
}

func (l *lane) hasWork() bool {
	l.state.Lock()
	defer l.state.Unlock()
	if l.running = slices.Contains(l.dispatch(), l.id); !l.running {
		l.succeeded()
	}
	return l.running
}

func (l *lane) awaitTurn(ctx context.Context) bool {
	method, workspace := slackapi.Posting, l.posts
	if l.id.Edits {
		method, workspace = slackapi.Editing, l.edits
	}
	if !timeutil.Sleep(ctx, time.Until(l.notBefore)) || workspace.Wait(ctx) != nil {
		return false
	}
	for wait := l.slack.Held(method); wait > 0 && timeutil.Sleep(ctx, wait); {
		wait = l.slack.Held(method)
	}
	return ctx.Err() == nil
}

func (l *lane) sendNext(ctx context.Context) {
	var send *ledger.Send
	var channelID string
	l.change(func(book *ledger.Ledger) bool {
		if send, channelID = book.Next(l.id, time.Now()), l.channelID(book); send != nil {
			book.Trying(send)
		}
		return false
	})
	if send == nil {
		return
	}
	if !send.Edits && !send.Urgent {
		// A failed save risks a repeat after a crash, which is better than no post.
		// A slow one may have outlasted the lead.
		if l.save(ctx, false) != nil && l.confirm(ctx) != nil {
			return
		}
	}

	post := slackapi.Post{Message: send.Message, Channel: send.Channel, TS: send.TS, Broadcast: send.Broadcast, Keys: send.Keys}
	if send.TS != "" {
		post.Channel = channelID
	}
	var ts string
	var err error
	if send.Edits {
		err = l.slack.Edit(ctx, l.simplify(post))
	} else {
		ts, err = l.post(ctx, post)
	}
	if err != nil {
		l.handle(send, err)
		return
	}
	if !send.Edits {
		l.posted.Add(1)
		l.log.Info("posted to Slack", "channel", send.Channel, "queues", strings.Join(send.Queues, ","), "reply", send.TS != "")
	}
	l.succeeded()
	l.report(aboutToken, "")
	l.change(func(book *ledger.Ledger) bool {
		book.Sent(send, ts, time.Now())
		return true
	})
}

// simplify leaves out the blocks, and then the metadata, of what Slack has refused.
func (l *lane) simplify(post slackapi.Post) slackapi.Post {
	if l.plainer > 0 {
		post.Blocks = nil
	}
	if l.plainer > 1 {
		post.Keys = nil
	}
	return post
}

// post keeps the pace, and records the channel's ID or that the outcome is in doubt.
func (l *lane) post(ctx context.Context, post slackapi.Post) (ts string, err error) {
	began := time.Now()
	channelID, ts, err := l.slack.Post(ctx, l.simplify(post))
	// Counted from the answer, since Slack may have taken the request as late as that.
	l.holdOff(l.timing.pace)
	l.change(func(book *ledger.Ledger) bool {
		switch kind := slackapi.KindOf(err); {
		case err == nil:
			book.Channel(l.id.Channel).ID, l.unsettled = channelID, time.Time{}
		case kind == slackapi.Unsure:
			book.Doubt(l.id.Channel, began.Add(-clockSlack))
			l.holdOff(historyLag * l.timing.pace)
			return true
		case kind == slackapi.ChannelRefused && !l.unsettled.IsZero():
			// It refuses posts too, so it may be readable again by the time that it takes one.
			book.Doubt(l.id.Channel, l.unsettled)
			return true
		}
		return false
	})
	return ts, err
}

// handle tries another way where the failure leaves one.
func (l *lane) handle(send *ledger.Send, err error) {
	kind, rerouted := slackapi.KindOf(err), true
	l.change(func(book *ledger.Ledger) bool {
		switch {
		case kind == slackapi.BadPayload && l.plainer < 2:
			l.plainer++
		case kind == slackapi.NoReplies && !send.Edits && send.TS != "":
			book.NoReplies(send)
		case kind == slackapi.Gone && send.TS != "":
			book.Gone(send)
		default:
			rerouted = kind == slackapi.ChannelRefused && book.Refused(send)
		}
		return rerouted
	})
	if rerouted {
		l.log.Warn("Slack refused a request; trying another way", "channel", l.id.Channel, "error", err)
	} else {
		l.failed(err)
	}
}

func (l *lane) failed(err error) {
	kind := slackapi.KindOf(err)
	if kind != slackapi.Throttled {
		l.holdOff(l.retry.NextBackOff())
	}
	if l.failures++; kind.Passing() && l.failures <= tolerated {
		l.log.Warn("a request to Slack failed; trying again", "channel", l.id.Channel, "error", err)
		return
	}
	l.report(l.id, l.explain(l.id.Channel, err))
}

func (l *lane) succeeded() {
	l.failures, l.plainer = 0, 0
	l.retry.Reset()
	l.report(l.id, "")
}
