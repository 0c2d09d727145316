package wording

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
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
	Thread  string // the address of its thread, if it is posted outside that
}

var channelMention = regexp.MustCompile(`<!(here|channel|everyone)\b`)

// CallsChannel reports whether the item has a mention that notifies nobody from inside a thread.
func (i Item) CallsChannel() bool { return channelMention.MatchString(i.Mention) }

// resting reports whether the queue flaps, and is between two incidents.
func (i Item) resting() bool { return !i.Recovered.IsZero() && !i.Over() }

// flapping reports whether the item is told as a series of incidents. A reminder is
// not, once the last of them has lasted.
func (i Item) flapping() bool {
	lasting := i.Kind == ledger.Reminder && i.At.Sub(i.Since) > 10*time.Minute
	return i.Flapping() && i.hasState() && !i.Over() && i.Kind != Late && !lasting
}

// status is the item's state in a word.
func (i Item) status() event.Status {
	if i.resting() || i.flapping() && !i.opens() {
		return "flapping"
	}
	return i.State
}

func (i Item) flaps() string { return humanize.Count(int64(i.Flaps), "incident") }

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
	case i.resting():
		text = fmt.Sprintf("Queue %s is flapping, with %s so far, and is healthy at present", i.Queue, i.flaps())
	case i.flapping():
		text = fmt.Sprintf("Queue %s is flapping, with %s so far, and is now %s: %s", i.Queue, i.flaps(), i.State, i.finding())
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
		began := i.Opened
		if i.Flapping() {
			began = i.Since // the queue has been healthy at times since its alert opened
		}
		text = fmt.Sprintf("Queue %s is still %s after %s: %s", i.Queue, i.State, humanize.Duration(i.At.Sub(began)), i.finding())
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
	case i.resting():
		return fmt.Sprintf("%s %s: flapping, healthy at present", i.icon(), i.Queue)
	case i.flapping():
		return fmt.Sprintf("%s %s: flapping, %s", i.icon(), i.Queue, i.finding())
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
	case i.resting():
		return "🔁"
	case i.NoWorker():
		return icons[event.Blind]
	}
	return cmp.Or(icons[i.State], "⚪")
}

func (i Item) role() string {
	if i.Role == "" {
		return "the worker"
	}
	return "role " + i.Role
}

// worker names whom the jobs are hidden from. Where the real session differs, the
// configured role sees them, and the cause names the real one.
func (i Item) worker() string {
	if i.Code == event.SessionDiffers {
		return "the running worker"
	}
	return i.role()
}

// stopped says what is wrong with some jobs.
func (i Item) stopped(jobs string) string {
	switch {
	case i.Stage == "":
		return jobs + " hidden from " + i.worker()
	case i.Over() || i.Kind == Late:
		return fmt.Sprintf("%s could not %s %s", i.worker(), humanize.Unable(i.Stage), jobs)
	}
	return fmt.Sprintf("%s cannot %s %s", i.worker(), humanize.Unable(i.Stage), jobs)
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
	}
	waiting := "jobs"
	if !empty && i.Pending != nil {
		waiting = jobs(*i.Pending, i.AtLeast)
	}
	if i.NoWorker() {
		return waiting + " waiting, and no worker connected"
	}
	return fmt.Sprintf("%s visible to %s, but none taken", waiting, i.role())
}

// hiddenJobs words the counts of a blind or partial queue, and says no more than they show.
func (i Item) hiddenJobs() string {
	counted := i.Hidden != nil && *i.Hidden > 0
	uncounted := i.Pending == nil || *i.Pending == 0 && i.AtLeast
	switch {
	case counted && (i.Pending == nil || i.State == event.Partial && *i.Hidden >= *i.Pending):
		return i.stopped(jobs(*i.Hidden, i.AtLeast))
	case counted && i.AtLeast:
		return i.stopped(fmt.Sprintf("at least %s of %s or more jobs", humanize.Number(*i.Hidden), humanize.Number(*i.Pending)))
	case counted:
		return i.stopped(humanize.Number(*i.Hidden) + " of " + jobs(*i.Pending, false))
	case i.Stage != "" && !uncounted && *i.Pending == 0:
		return "no job pending, but " + i.stopped("jobs")
	case i.Stage != "":
		return i.stopped("jobs")
	case uncounted && i.State == event.Blind:
		return i.worker() + " locked out (number of pending jobs not known)"
	case uncounted:
		return i.stopped("jobs") + " (count not known)"
	case *i.Pending == 0 && i.Code.ByRows():
		return fmt.Sprintf("no job pending, but the rules that hide jobs from %s still stand", i.worker())
	case *i.Pending == 0:
		return "no job pending, but " + i.stopped("any would be")
	case i.Hidden != nil && !i.AtLeast:
		return fmt.Sprintf("%s pending, %s at the last probe", jobs(*i.Pending, false), i.stopped("none"))
	}
	return fmt.Sprintf("%s (%s pending, how many hidden is not known)", i.stopped("jobs"), jobs(*i.Pending, i.AtLeast))
}

func (i Item) ending() string {
	impact := ""
	if peak := i.Peak; peak.Hidden > 0 {
		i.Code, i.Stage = peak.Code, peak.Stage
		impact = i.stopped(jobs(peak.Hidden, peak.AtLeast)) + " at the peak"
	} else if peak.Waiting > 0 {
		impact = fmt.Sprintf("%s waiting for %s at the peak", jobs(peak.Waiting, peak.AtLeast), i.role())
	}
	switch {
	case i.Removed:
		return fmt.Sprintf("Queue %s was removed from the config, which closes its incident after %s; it was not seen to recover", i.Queue, i.lasted())
	case i.Flapping():
		return fmt.Sprintf("Queue %s recovered after flapping for %s, with %s: %s", i.Queue, i.lasted(), i.flaps(), cmp.Or(impact, "all is well"))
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
