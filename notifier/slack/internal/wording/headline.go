package wording

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// latestOfEach merges a reply's items into one for each queue, which says where that queue stands.
func latestOfEach(items []Item) (latest []Item) {
	for _, item := range items {
		i := slices.IndexFunc(latest, func(other Item) bool { return other.Queue == item.Queue })
		if i < 0 || item.opens() {
			latest = append(latest, item)
		} else {
			latest[i] = latest[i].then(item)
		}
	}
	return latest
}

// then merges two items of one queue. The result has the later facts, state and counts
// alike, and the more important kind.
func (i Item) then(next Item) Item {
	switch {
	case !next.hasState():
		if !i.hasState() && next.Kind == ledger.RulesChanged {
			return next
		}
		next = i
	case next.Over():
		return next
	case !i.hasState() || i.Over():
	case i.State != next.State:
		next.Kind = ledger.NewState
	case i.Kind == ledger.NewState || i.Kind == ledger.Returned || i.Kind == ledger.Reopened || i.Kind == ledger.NewCause && next.Kind != ledger.NewState:
		next.Kind = i.Kind
	}
	return next
}

func (i Item) opens() bool { return i.Kind == Standing || i.Kind == Late }

func (i Item) hasState() bool { return i.Kind != ledger.RulesChanged && i.Kind != ledger.LeftOut }

// headline is a message's first line, which is all that a notification may show.
func headline(items, latest []Item) string {
	switch {
	case len(items) == 1:
		return items[0].Sentence()
	case items[0].opens():
		return openingSummary(items)
	case len(latest) == 1:
		return outcome(latest[0], items)
	}
	return replySummary(latest)
}

// withOrigin puts the items' environments, or else their databases, after a line's icon.
func withOrigin(line string, items []Item) string {
	const most = 3
	origins := distinct(items, func(i Item) string {
		if i.Drill {
			return i.Environment // a drill has no database
		}
		return cmp.Or(i.Environment, i.Database)
	})
	if len(origins) == 0 {
		return line
	}
	if len(origins) > most {
		origins = append(origins[:most], "…")
	}
	icon, rest, _ := strings.Cut(line, " ")
	return fmt.Sprintf("%s [%s] %s", icon, strings.Join(origins, ", "), rest)
}

// outcome says where one queue stands after several updates, which are listed below it.
func outcome(now Item, items []Item) string {
	switch now.Kind {
	case ledger.Ended:
		now.Kind = Standing
	case ledger.Returned, ledger.Reopened:
		now.Kind = ledger.NewState
	}
	text := now.Sentence()
	// People may be called for a fault that the latest state no longer shows.
	if worst := gravest(items); worst.NeedsPeople() && !worst.Over() && !now.NeedsPeople() && !now.Over() {
		text += fmt.Sprintf("; before that it was %s: %s", worst.State, worst.finding())
	}
	return text
}

func openingSummary(items []Item) string {
	first := items[0]
	queues := humanize.Count(int64(len(items)), "queue")
	var open []Item
	for _, item := range items {
		if !item.Over() {
			open = append(open, item)
		}
	}
	switch {
	case len(open) == 0:
		return fmt.Sprintf("✅ Resolved: the alert for %s is over", queues)
	case first.State == ledger.Unproven:
		return fmt.Sprintf("%s Heads-up: row-level security now applies to the workers of %s", first.icon(), queues)
	case len(open) < len(items):
		return fmt.Sprintf("%s Of %s, %s", gravest(open).icon(), queues, countStates(open, false))
	case !slices.ContainsFunc(items, func(i Item) bool { return i.Kind != Late }):
		return fmt.Sprintf("%s Late alert, already over for %s", gravest(open).icon(), queues)
	}
	return gravest(open).icon() + " " + countStates(open, true)
}

var leadIns = map[ledger.Kind]string{ledger.Reminder: "Still open: ", ledger.Returned: "Back again: ", ledger.NewState: "Now ", ledger.Reopened: "Now "}

// replySummary counts the queues by where they stand, the open ones first.
func replySummary(latest []Item) string {
	var open []Item
	var fates []string
	counts := map[string]int64{}
	for _, item := range latest {
		if item.hasState() && !item.Over() {
			open = append(open, item)
			continue
		}
		fate := item.fate()
		counts[fate]++
		if counts[fate] == 1 {
			fates = append(fates, fate)
		}
	}
	icon, parts := latest[0].icon(), []string{}
	if len(open) > 0 {
		news := leadIns[open[0].Kind]
		if slices.ContainsFunc(open, func(i Item) bool { return leadIns[i.Kind] != news }) {
			news = ""
		}
		icon, parts = gravest(open).icon(), append(parts, news+countStates(open, true))
	}
	for _, fate := range fates {
		parts = append(parts, humanize.Count(counts[fate], "queue")+" "+fate)
	}
	return icon + " " + strings.Join(parts, "; ")
}

// fate says what became of a queue, in words that suit one or many.
func (i Item) fate() string {
	switch {
	case i.Kind == ledger.RulesChanged:
		return "had a change of rules"
	case i.Kind == ledger.LeftOut:
		return "had updates left out"
	case i.Removed:
		return "left the config"
	case i.State == ledger.Unwatched:
		return "came back under watch"
	}
	return "recovered"
}

// countStates spells "40 queues are blind and 2 are partial: 90 jobs hidden".
func countStates(items []Item, named bool) string {
	counts := map[event.Status]int64{}
	var states []event.Status
	var hidden int64
	atLeast, fate := false, "hidden"
	for _, item := range items {
		counts[item.status()]++
		if counts[item.status()] == 1 {
			states = append(states, item.status())
		}
		if item.State.Hiding() && !item.resting() {
			hidden += *cmp.Or(item.Hidden, new(int64))
			atLeast = atLeast || item.AtLeast || item.Hidden == nil
			if item.Stage != "" {
				fate = "affected"
			}
		}
	}
	var parts []string
	for i, state := range states {
		subject, verb := humanize.Number(counts[state]), " are "
		if named && i == 0 {
			subject = humanize.Count(counts[state], "queue")
		}
		if counts[state] == 1 {
			verb = " is "
		}
		parts = append(parts, subject+verb+string(state))
	}
	if hidden == 0 {
		return humanize.List(parts)
	}
	return fmt.Sprintf("%s: %s %s", humanize.List(parts), jobs(hidden, atLeast), fate)
}
