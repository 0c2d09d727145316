package wording

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// Kind is the reason for saying something about a queue. It is stored.
type Kind string

// The kinds.
const (
	Standing     Kind = "standing" // how things stand: a thread's first message
	Late         Kind = "late"     // the same, posted only after the incident ended
	NewState     Kind = "state"
	NewCause     Kind = "cause"
	RulesChanged Kind = "rules"
	Gap          Kind = "gap"
	Reminder     Kind = "reminder"
	Returned     Kind = "returned" // a new incident in the state in which the last one ended
	Reopened     Kind = "reopened" // a new incident in another state
	Ended        Kind = "ended"
	LeftOut      Kind = "left_out" // stands in for updates that were dropped
)

// Item is one thing to say about one queue.
type Item struct {
	Kind Kind
	Facts
	At      time.Time // of a reminder
	Mention string    // Slack markup
	Runbook string
}

// Sentence says the item in one line.
func (i Item) Sentence() string {
	var text string
	switch {
	case i.Kind == RulesChanged:
		text = fmt.Sprintf("The rules for %s on queue %s changed: %s", i.role(), i.Queue, strings.Join(i.Changes, "; "))
	case i.Kind == LeftOut:
		text = fmt.Sprintf("Some updates on queue %s are left out; blindspot replay has them all", i.Queue)
	case i.Kind == Gap:
		text = fmt.Sprintf("Queue %s is still %s after a break in watching: %s", i.Queue, i.State, i.finding())
	case i.Over():
		text = i.ending()
	case i.State == Unproven:
		text = fmt.Sprintf("Heads-up: row-level security now applies to %s on queue %s", i.role(), i.Queue)
	case i.Kind == Late:
		text = fmt.Sprintf("Late alert, already over: queue %s was %s: %s", i.Queue, i.State, i.finding())
	case i.Kind == NewState:
		text = fmt.Sprintf("Queue %s is now %s: %s", i.Queue, i.State, i.finding())
	case i.Kind == NewCause:
		text = fmt.Sprintf("Queue %s is %s for another reason: %s", i.Queue, i.State, i.finding())
	case i.Kind == Returned:
		text = fmt.Sprintf("Queue %s is %s again: %s", i.Queue, i.State, i.finding())
	case i.Kind == Reminder:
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
	case i.State == Unwatched:
		return i.icon() + " " + i.Queue
	case i.State == Unproven:
		return fmt.Sprintf("%s %s: %s", i.icon(), i.Queue, i.role())
	}
	return fmt.Sprintf("%s %s: %s", i.icon(), i.Queue, i.finding())
}

var icons = map[event.Status]string{event.Blind: "🔴", event.Partial: "🟠", event.Stalled: "🟡", Unproven: "ℹ️"}

func (i Item) icon() string {
	switch {
	case i.Kind == RulesChanged:
		return "🔧"
	case i.Kind == LeftOut:
		return "⏩"
	case i.Removed:
		return "➖"
	case i.Over():
		return "✅"
	}
	return cmp.Or(icons[i.State], "⚪")
}

func (f Facts) role() string {
	if f.Role == "" {
		return "the worker"
	}
	return "role " + f.Role
}

func (f Facts) lasted() string { return humanize.Duration(f.Ended.Sub(f.Opened)) }

// finding says what was found, without a tense, so that it serves for the past too.
func (f Facts) finding() string {
	empty := f.Pending != nil && *f.Pending == 0
	switch {
	case f.State == Unwatched:
		return "no heartbeat from its detector"
	case f.State.Hiding():
		return f.hiddenJobs()
	case f.State != event.Stalled:
		return fmt.Sprintf("cannot tell whether %s can obtain its jobs", f.role())
	case empty && !f.AtLeast:
		return "no job pending for " + f.role()
	case empty || f.Pending == nil:
		return fmt.Sprintf("jobs visible to %s, but none taken", f.role())
	}
	return fmt.Sprintf("%s visible to %s, but none taken", jobs(*f.Pending, f.AtLeast), f.role())
}

// hiddenJobs words the counts of a blind or partial queue, and says no more than they show.
func (f Facts) hiddenJobs() string {
	hidden := "hidden from " + f.role()
	counted := f.Hidden != nil && *f.Hidden > 0
	uncounted := f.Pending == nil || *f.Pending == 0 && f.AtLeast
	switch {
	case counted && (f.Pending == nil || f.State == event.Partial && *f.Hidden >= *f.Pending):
		return jobs(*f.Hidden, f.AtLeast) + " " + hidden
	case counted && f.AtLeast:
		return fmt.Sprintf("at least %s of %s or more jobs %s", humanize.Number(*f.Hidden), humanize.Number(*f.Pending), hidden)
	case counted:
		return fmt.Sprintf("%s of %s %s", humanize.Number(*f.Hidden), jobs(*f.Pending, false), hidden)
	case uncounted && f.State == event.Blind:
		return f.role() + " locked out (number of pending jobs not known)"
	case uncounted:
		return fmt.Sprintf("jobs %s (count not known)", hidden)
	case *f.Pending == 0 && f.Code.ByRows():
		return fmt.Sprintf("no job pending, but the rules that hide jobs from %s still stand", f.role())
	case *f.Pending == 0:
		return fmt.Sprintf("no job pending, but any would be %s", hidden)
	case f.Hidden != nil && !f.AtLeast:
		return fmt.Sprintf("%s pending, none %s at the last probe", jobs(*f.Pending, false), hidden)
	}
	return fmt.Sprintf("jobs %s (%s pending, how many hidden is not known)", hidden, jobs(*f.Pending, f.AtLeast))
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
	case i.State == Unwatched:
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
