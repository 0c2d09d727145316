// Package wording turns facts into Slack messages. It does no I/O.
//
// Text from a database goes only into plain_text objects, a verbatim code block
// or, escaped, the notification text, so it can neither mention nor link.
package wording

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

const (
	// Room is the greatest total Weight of the items in one message.
	Room = 7500

	maxRunbooks    = 3
	maxRunbook     = 500
	maxOtherCauses = 2
	maxOtherCause  = 250 // bytes
)

// Weight is the room that an item takes in a message beside others. A first
// message is edited later, so there it allows for the line to grow.
func Weight(item Item, beside []Item) int {
	weight := len(item.row()) + 1
	if item.opens() {
		weight = max(weight, len(item.Queue)+len(item.Role)+55)
	}
	// Mentions must also fit into the notification text, which is far smaller.
	if !slices.ContainsFunc(beside, func(other Item) bool { return other.Mention == item.Mention }) {
		weight += 5 * len(item.Mention)
	}
	return weight
}

// Compose words one message about one or more items.
func Compose(items []Item) Message {
	var m draft
	latest := latestOfEach(items)
	lead, first := gravest(latest), withOrigin(headline(items, latest), items)
	if lead.opens() {
		m.add(heading, first)
	} else {
		m.add(prose, first)
	}
	m.add(markup, strings.TrimSpace(when(lead)+" "+mentions(items)))
	m.add(markup, threadLink(items[0]))
	explain(&m, lead, items)
	if len(items) > 1 {
		var rows []string
		for _, item := range items {
			rows = append(rows, item.row())
		}
		m.list(rows, brief(items, rows))
	} else {
		m.add(footnote, pointer(lead))
	}
	return m.message()
}

// Dropped words the message about ended incidents that did not fit into the backlog.
func Dropped(environment string, count int64) Message {
	line := "⏩ " + humanize.Count(count, "incident") + " began and ended while Slack could not be reached, beyond what could be kept for it. blindspot incidents lists them."
	return Message{Text: escape(withOrigin(line, []Item{{Facts: ledger.Facts{Origin: ledger.Origin{Environment: environment}}}}))}
}

// Bare words a message that Slack has refused in every other form. Of the
// database's text it has only the name of the database.
func Bare(items []Item) Message {
	latest := latestOfEach(items)
	var states []string
	for _, item := range latest {
		state := "is " + string(item.status())
		switch {
		case item.Kind == Late:
			state = "was " + string(item.State)
		case item.Over() || !item.hasState():
			state = item.fate()
		}
		states = append(states, "Queue "+item.Queue+" "+state)
	}
	line := gravest(latest).icon() + " "
	if items[0].Drill {
		line = "🧪 DRILL, not a real incident. "
	}
	var m draft
	m.add(prose, withOrigin(line+strings.Join(states, ". "), items))
	m.add(markup, mentions(items))
	m.add(markup, threadLink(items[0]))
	m.add(prose, "Slack refused the full message. blindspot incidents has the details.")
	return Message{Text: m.message().Text}
}

func mentions(items []Item) string {
	return strings.Join(distinct(items, func(i Item) string { return i.Mention }), " ")
}

func threadLink(i Item) string {
	if i.Thread == "" {
		return ""
	}
	return "<" + escape(i.Thread) + "|Open the incident's thread>"
}

// brief is the list as the notification text has it: names alone, when it is long.
func brief(items []Item, rows []string) string {
	if all := strings.Join(rows, "\n"); len(all) <= maxText/2 {
		return all
	}
	return "Queues: " + strings.Join(distinct(items, func(i Item) string { return i.Queue }), ", ")
}

// gravest picks the item whose details a message gives. Of one queue's items it
// prefers the latest, and of equals the first queue.
func gravest(items []Item) Item {
	rank := func(i Item) int {
		if i.Over() || !i.explains() {
			return 0
		}
		if i.resting() {
			return 1
		}
		if i.NoWorker() {
			return 3
		}
		return 1 + map[event.Status]int{event.Stalled: 1, event.Partial: 3, event.Blind: 4}[i.State]
	}
	best := items[0]
	for _, item := range items[1:] {
		if rank(item) > rank(best) || rank(item) == rank(best) && item.Queue == best.Queue {
			best = item
		}
	}
	return best
}

func (i Item) explains() bool {
	return !slices.Contains([]ledger.Kind{ledger.RulesChanged, ledger.LeftOut, ledger.Gap, ledger.Ended}, i.Kind)
}

func when(i Item) string {
	var text string
	switch {
	case !i.hasState():
		return ""
	case i.Over():
		text = fmt.Sprintf("From %s to %s.", date(i.Opened), date(i.Ended))
	case i.resting():
		text = fmt.Sprintf("Healthy since %s; the flapping began %s.", date(i.Recovered), date(i.Opened))
	case i.Flapping():
		text = fmt.Sprintf("Since %s; the flapping began %s.", date(i.Since), date(i.Opened))
	case i.Since.After(i.Opened):
		text = fmt.Sprintf("Since %s; the incident began %s.", date(i.Since), date(i.Opened))
	default:
		text = fmt.Sprintf("Since %s.", date(i.Opened))
	}
	if i.Gap != nil {
		text += fmt.Sprintf(" Nobody was watching from %s to %s.", date(i.Gap.From), date(i.Gap.To))
	}
	return text
}

// date shows in each reader's own time zone.
func date(t time.Time) string {
	return fmt.Sprintf("<!date^%d^{date_short_pretty} at {time_secs}|%s>", t.Unix(), t.UTC().Format("2006-01-02 15:04:05 UTC"))
}

func explain(m *draft, lead Item, items []Item) {
	if !lead.explains() {
		return
	}
	changed := strings.Join(lead.Changes, "; ")
	if changed != "" {
		changed += "."
	}
	if lead.flapping() {
		m.add(prose, "Further incidents are not posted one by one. The alert ends once the queue has been healthy for 10 minutes.")
	}
	m.labelled("Cause"+scope(lead, items), lead.Cause)
	m.labelled("What changed", changed)
	switch {
	case lead.Over():
		return
	case lead.State == ledger.Unwatched:
		m.add(prose, "Hidden jobs go unnoticed until heartbeats return. The detector has stopped, is stuck or cannot reach NATS. Check the log of blindspot run, and restart it if need be.")
	case lead.State == ledger.Unproven:
		m.add(prose, "No job is pending to try the policies on, so the worker's access is unproven. blindspot audit shows what can lock it out.")
	case lead.Kind != Late:
		m.labelled("Fix", lead.Fix)
		m.labelled("Or", lead.Or)
		m.add(code, lead.SQL)
	}
	codes := []event.Code{lead.Code}
	for _, item := range items {
		if len(codes) <= maxOtherCauses && !item.Over() && item.Cause != "" && !slices.Contains(codes, item.Code) {
			codes = append(codes, item.Code)
			m.labelled("Another cause"+scope(item, items), ledger.Clip(item.Cause, maxOtherCause))
		}
	}
	runbooks := distinct(items, func(i Item) string { return i.Runbook })
	for _, runbook := range runbooks[:min(len(runbooks), maxRunbooks)] {
		if link := "Runbook: <" + escape(strings.ReplaceAll(runbook, "|", "%7C")) + ">"; len(link) <= maxRunbook || len(runbooks) == 1 {
			m.add(markup, link)
		}
	}
}

// scope says whose cause is shown, in a message about several queues.
func scope(shown Item, items []Item) string {
	alike := distinct(items, func(i Item) string {
		if i.Code != shown.Code || i.Queue == shown.Queue {
			return ""
		}
		return i.Queue
	})
	switch {
	case len(alike) > 0:
		return fmt.Sprintf(" (%s, and %s of the same kind)", shown.Queue, humanize.Count(int64(len(alike)), "other"))
	case slices.ContainsFunc(items, func(i Item) bool { return i.Queue != shown.Queue }):
		return " (" + shown.Queue + ")"
	}
	return ""
}

// pointer says where to read on.
func pointer(i Item) string {
	switch {
	case i.Incident == "" || i.Drill:
		return ""
	case i.Over():
		return "Report: blindspot postmortem " + i.Incident
	case i.opens():
		table := i.Table
		if i.Database != "" {
			table += " in database " + i.Database
		}
		return fmt.Sprintf("Table %s · Timeline: blindspot replay --incident %s", table, i.Incident)
	}
	return ""
}

// distinct returns a field's non-empty values, each once, in order.
func distinct(items []Item, field func(Item) string) (values []string) {
	for _, item := range items {
		if value := field(item); value != "" && !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	return values
}
