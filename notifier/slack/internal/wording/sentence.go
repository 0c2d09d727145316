package wording

import (
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"

	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// The kinds of item that are not replies.
const (
	Standing ledger.Kind = "standing" // how things stand: a thread's first message
	Late     ledger.Kind = "late"     // the same, posted only after the incident ended
)

// Item is one thing to say about one queue.
type Item struct {
	Kind ledger.Kind
	ledger.Facts
	At      time.Time // of a reminder
	Mention string    // Slack markup
	Runbook string
}

// Sentence says the item in one line.
func (i Item) Sentence() string {
	var text string
	switch {
	case i.Kind == ledger.RulesChanged:
		text = fmt.Sprintf("The rules for %s on queue %s changed: %s", i.role(), i.Queue, strings.Join(i.Changes, "; "))
	case i.Kind == ledger.LeftOut:
		text = fmt.Sprintf("Some updates on queue %s are left out; blindspot replay has them all", i.Queue)
	case i.Kind == ledger.Gap:
		text = fmt.Sprintf("Queue %s is still %s after a break in watching: %s", i.Queue, i.State, i.finding())
	case i.Over():
		text = i.ending()
	case i.State == ledger.Unproven:
		text = fmt.Sprintf("Heads-up: row-level security now applies to %s on queue %s", i.role(), i.Queue)
	case i.Kind == Late:
		text = fmt.Sprintf("Late alert, already over: queue %s was %s: %s", i.Queue, i.State, i.finding())
	case i.Kind == ledger.NewState:
		text = fmt.Sprintf("Queue %s is now %s: %s", i.Queue, i.State, i.finding())
	case i.Kind == ledger.NewCause:
		text = fmt.Sprintf("Queue %s is %s for another reason: %s", i.Queue, i.State, i.finding())
	case i.Kind == ledger.Returned:
		text = fmt.Sprintf("Queue %s is %s again: %s", i.Queue, i.State, i.finding())
	case i.Kind == ledger.Reminder:
		text = fmt.Sprintf("Queue %s is still %s after %s: %s", i.Queue, i.State, humanize.Duration(i.At.Sub(i.Opened)), i.finding())
	default:
		text = fmt.Sprintf("Queue %s is %s: %s", i.Queue, i.State, i.finding())
	}
	if i.Drill {
		return "🧪 DRILL, not a real incident. " + text
	}
	return i.icon() + " " + text
}

// row is the item's line in a message about several.
func (i Item) row() string {
	switch {
	case !i.opens():
		return i.Sentence()
	case i.Removed:
		return fmt.Sprintf("%s %s: removed from the config", i.icon(), i.Queue)
	case i.Over():
		return fmt.Sprintf("%s %s: resolved after %s", i.icon(), i.Queue, i.lasted())
	case i.State == ledger.Unwatched:
		return i.icon() + " " + i.Queue
	case i.State == ledger.Unproven:
		return fmt.Sprintf("%s %s: %s", i.icon(), i.Queue, i.role())
	}
	return fmt.Sprintf("%s %s: %s", i.icon(), i.Queue, i.finding())
}

var icons = map[event.Status]string{event.Blind: "🔴", event.Partial: "🟠", event.Stalled: "🟡", ledger.Unproven: "ℹ️"}

func (i Item) icon() string {
	switch {
	case i.Kind == ledger.RulesChanged:
		return "🔧"
	case i.Kind == ledger.LeftOut:
		return "⏩"
	case i.Removed:
		return "➖"
	case i.Over():
		return "✅"
	}
	return cmp.Or(icons[i.State], "⚪")
}

func (i Item) role() string {
	if i.Role == "" {
		return "the worker"
	}
	return "role " + i.Role
}

func (i Item) lasted() string { return humanize.Duration(i.Ended.Sub(i.Opened)) }

// finding says what was found, without a tense, so that it serves for the past too.
func (i Item) finding() string {
	empty := i.Pending != nil && *i.Pending == 0
	switch {
	case i.State == ledger.Unwatched:
		return "no heartbeat from its detector"
	case i.State.Hiding():
		return i.hiddenJobs()
	case i.State != event.Stalled:
		return fmt.Sprintf("cannot tell whether %s can obtain its jobs", i.role())
	case empty && !i.AtLeast:
		return "no job pending for " + i.role()
	case empty || i.Pending == nil:
		return fmt.Sprintf("jobs visible to %s, but none taken", i.role())
	}
	return fmt.Sprintf("%s visible to %s, but none taken", jobs(*i.Pending, i.AtLeast), i.role())
}

// hiddenJobs words the counts of a blind or partial queue, and says no more than they show.
func (i Item) hiddenJobs() string {
	hidden := "hidden from " + i.role()
	counted := i.Hidden != nil && *i.Hidden > 0
	uncounted := i.Pending == nil || *i.Pending == 0 && i.AtLeast
	switch {
	case counted && (i.Pending == nil || i.State == event.Partial && *i.Hidden >= *i.Pending):
		return jobs(*i.Hidden, i.AtLeast) + " " + hidden
	case counted && i.AtLeast:
		return fmt.Sprintf("at least %s of %s or more jobs %s", humanize.Number(*i.Hidden), humanize.Number(*i.Pending), hidden)
	case counted:
		return fmt.Sprintf("%s of %s %s", humanize.Number(*i.Hidden), jobs(*i.Pending, false), hidden)
	case uncounted && i.State == event.Blind:
		return i.role() + " locked out (number of pending jobs not known)"
	case uncounted:
		return fmt.Sprintf("jobs %s (count not known)", hidden)
	case *i.Pending == 0 && i.Code.ByRows():
		return fmt.Sprintf("no job pending, but the rules that hide jobs from %s still stand", i.role())
	case *i.Pending == 0:
		return fmt.Sprintf("no job pending, but any would be %s", hidden)
	case i.Hidden != nil && !i.AtLeast:
		return fmt.Sprintf("%s pending, none %s at the last probe", jobs(*i.Pending, false), hidden)
	}
	return fmt.Sprintf("jobs %s (%s pending, how many hidden is not known)", hidden, jobs(*i.Pending, i.AtLeast))
}

func (i Item) ending() string {
	impact := ""
	if peak := i.Peak; peak.Hidden > 0 {
		impact = fmt.Sprintf("%s hidden from %s at the peak", jobs(peak.Hidden, peak.AtLeast), i.role())
	} else if peak.Waiting > 0 {
		impact = fmt.Sprintf("%s waiting for %s at the peak", jobs(peak.Waiting, peak.AtLeast), i.role())
	}
	switch {
	case i.Removed:
		return fmt.Sprintf("Queue %s was removed from the config, which closes its incident after %s; it was not seen to recover", i.Queue, i.lasted())
	case i.State == ledger.Unwatched:
		return fmt.Sprintf("Queue %s is watched again: heartbeats are back after %s", i.Queue, i.lasted())
	case i.Kind == Standing:
		return fmt.Sprintf("Resolved after %s: queue %s was %s (%s)", i.lasted(), i.Queue, cmp.Or(i.Peak.State, i.State), cmp.Or(impact, i.role()))
	}
	return fmt.Sprintf("Queue %s recovered after %s: %s", i.Queue, i.lasted(), cmp.Or(impact, "all is well for "+i.role()))
}

func jobs(n int64, atLeast bool) string {
	if atLeast {
		return "at least " + humanize.Count(n, "job")
	}
	return humanize.Count(n, "job")
}
