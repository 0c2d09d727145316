package slack

import (
	"maps"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
	"github.com/blindspot-pg/blindspot/notifier/slack/internal/api"
)

// form is how much of a message is sent. Each refusal leads to the next.
type form int

const (
	full     form = iota
	textOnly      // no blocks
	unmarked      // no metadata either, from here on, if Slack has blamed the payload
	bare          // only the queues, their states and the mention, outside any thread
)

// maxBackoff is the longest wait after a failure, in paces.
const maxBackoff = 15

// repeatWaits are the waits, in paces, after each post that Slack has not answered
// and the history cannot confirm. Slack may have made every one of them.
var repeatWaits = []int{2, 60, 4 * 60, 16 * 60, 60 * 60}

// attempt is the record of one alert's tries since its last delivery. It is not stored.
type attempt struct {
	running    bool
	failures   int
	refusals   int  // the failures that may be the message's fault
	unanswered int  // the failures that may each have left a copy in the channel
	shared     int  // how many alerts were in the last request
	badPayload bool // Slack has said that the last failure was the message's fault
	outlasted  bool // another post has succeeded since this one first failed
	unchecked  bool // the history cannot tell whether the last request arrived
	news       int  // how many of its replies were news for the channel, when last counted

	last, retryAt, repeatAt time.Time
}

func (s *sender) attempt(key string) *attempt {
	if s.attempts[key] == nil {
		s.attempts[key] = &attempt{}
	}
	return s.attempts[key]
}

func (a *attempt) form() form { return min(form(a.refusals), bare) }

func (a *attempt) fail(kind api.Kind, shared int, now time.Time, pace time.Duration) {
	a.failures++
	a.shared, a.last, a.unchecked, a.badPayload = shared, now, false, kind == api.BadPayload
	a.retryAt = now.Add(backoff(a.failures, pace))
	switch {
	case kind == api.Unanswered:
		a.repeatAt = now.Add(time.Duration(repeatWaits[min(a.unanswered, len(repeatWaits)-1)]) * pace)
		a.unanswered++
	case kind.Refused() || a.outlasted:
		a.refusals++
		if form(a.refusals) <= bare || shared > 1 {
			a.retryAt = now // the next request will differ
		}
	}
}

func backoff(failures int, pace time.Duration) time.Duration {
	return time.Duration(min(2*failures, maxBackoff)) * pace
}

// outlast ends the waits of a failed alert the first time that Slack is seen to work.
func (a *attempt) outlast() {
	if a.failures > 0 && !a.outlasted {
		a.outlasted, a.retryAt, a.repeatAt = true, time.Time{}, time.Time{}
	}
}

func unconfirmed(a ledger.Alert) bool { return !a.Unconfirmed.IsZero() }

// hopeless reports whether an alert that has ended keeps failing, and holds up its queue's next.
func (s *sender) hopeless(alert ledger.Alert) bool {
	a := s.attempts[alert.Key]
	return alert.Overtaken && a != nil && !a.running && (a.unanswered > 1 && s.unverifiable(a) || form(a.refusals) > bare && a.shared == 1)
}

// unverifiable reports whether an unconfirmed post is repeated without a search of the history.
func (s *sender) unverifiable(a *attempt) bool {
	return a.unchecked || s.slack.threads.webhook || !s.slack.api.MayRead()
}

// triage returns the alerts that may share the next post, and those to look up in the history now.
func (s *sender) triage(due []ledger.Alert, now time.Time) (ready, toLookUp []ledger.Alert) {
	isDue, unsettled := map[string]bool{}, map[string]bool{} // alerts; threads
	for _, alert := range due {
		a, news := s.attempt(alert.Key), countNews(alert)
		if news > a.news {
			a.retryAt, a.repeatAt = time.Time{}, time.Time{}
		}
		isDue[alert.Key], a.news = true, news
		switch {
		case a.running:
			unsettled[alert.Group] = true
		case unconfirmed(alert) && !s.unverifiable(a):
			unsettled[alert.Group] = true
			if lag := historyLag * s.slack.pace; now.Sub(a.last) >= lag && now.Sub(s.began) >= lag {
				toLookUp = append(toLookUp, alert)
			}
		case !now.Before(a.retryAt) && !now.Before(a.repeatAt):
			if a.unanswered > 0 && alert.Opening != nil && alert.Active() {
				alert.Opening = new(alert.Now) // its replies may never get their turn
			}
			ready = append(ready, alert)
		}
	}
	maps.DeleteFunc(s.attempts, func(key string, a *attempt) bool { return !isDue[key] && !a.running })
	if len(unsettled) == 0 {
		s.lookup.failingSince = time.Time{}
	}
	if s.lookup.running || now.Before(s.lookup.notBefore) {
		toLookUp = nil
	}
	// A second reply in a thread could be taken for the unconfirmed one.
	ready = slices.DeleteFunc(ready, func(a ledger.Alert) bool { return a.Opening == nil && unsettled[a.Group] && !a.Urgent() })
	return s.batch(ready), toLookUp
}

// batch picks the alerts that were tried longest ago, or never. Those that have fared
// differently are kept apart, and a batch that is refused in every form is halved.
func (s *sender) batch(ready []ledger.Alert) []ledger.Alert {
	if len(ready) == 0 {
		return nil
	}
	slices.SortStableFunc(ready, func(a, b ledger.Alert) int { return s.attempts[a.Key].last.Compare(s.attempts[b.Key].last) })
	first := s.attempts[ready[0].Key]
	ready = slices.DeleteFunc(ready, func(alert ledger.Alert) bool {
		a := s.attempts[alert.Key]
		return a.failures != first.failures || a.refusals != first.refusals
	})
	if form(first.refusals) > bare {
		return ready[:min(len(ready), (first.shared+1)/2)]
	}
	return ready
}

// countNews counts the waiting replies that are worth repeating an alert for.
func countNews(a ledger.Alert) (count int) {
	for _, reply := range a.Replies {
		if reply.Broadcast || reply.Kind == ledger.Ended {
			count++
		}
	}
	return count
}
