// Package postmortem writes the report on one incident, as Markdown or as an
// HTML page. It says only what the stored events prove.
package postmortem

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// sameLook is how long after a look's verdict the change that it found may be stamped.
const sameLook = 5 * time.Second

// report is what both formats print. Its text is plain, and escaped by the format.
type report struct {
	*history.Story
	Title    string
	Overview string
	Caveats  []string
	Figures  []figure
	Impact   []string
	Cause    *event.Cause
	Before   changeSection
	Mend     changeSection
	Timeline []row
	LeftOut  int // count updates that the timeline leaves out

	states  []history.Record
	opening *history.Record // nil if it has expired
	worst   history.Record  // the first event in the worst state
}

type figure struct{ Name, Value, Note string }

type changeSection struct {
	Heading string
	Intro   string
	Changes []event.RecentChange
}

func newReport(story *history.Story) *report {
	r := &report{Story: story}
	for _, record := range story.Records {
		if record.State != nil {
			r.states = append(r.states, record)
		}
	}
	if r.states[0].State.Phase == event.Opened {
		r.opening = &r.states[0]
	}
	r.worst = r.states[max(slices.IndexFunc(r.states, func(s history.Record) bool { return s.State.State == story.State }), 0)]
	r.Cause = r.worst.State.Cause
	r.Before, r.Mend = r.changesBefore(), r.mend()
	r.Title, r.Overview = r.summary()
	r.Caveats, r.Impact = r.caveats(), r.impact()
	r.Figures = []figure{r.peak(), r.foundBy(), r.timeToDetect(), r.timeToRecover()}
	r.Timeline, r.LeftOut = timeline(story)
	return r
}

func stamp(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" }

func (r *report) end() time.Time { return cmp.Or(r.EndedAt, r.LastEventAt) }

func (r *report) summary() (title, overview string) {
	lasted := humanize.Duration(r.end().Sub(r.OpenedAt))
	title = fmt.Sprintf("Queue %s was %s for %s", r.Queue, r.State, lasted)
	if r.Open || r.Removed || len(r.timeByState()) > 1 {
		title = fmt.Sprintf("Queue %s went %s on %s", r.Queue, r.State, r.OpenedAt.UTC().Format("2 January 2006"))
	}
	if r.Drill {
		title = "Drill: " + title
	}
	what := map[event.Status]string{
		event.Blind:   "the role %s could obtain no job from %s",
		event.Partial: "the role %s could obtain only some of the pending jobs in %s",
		event.Stalled: "the role %s could obtain the pending jobs in %s, yet none was being taken",
	}[r.State]
	what = fmt.Sprintf(cmp.Or(what, "it could not tell whether the role %s could obtain the jobs in %s"), r.Role, r.Table)
	seen := r.OpenedAt
	if r.worst.State.Phase != event.Resolved {
		seen = cmp.Or(r.worst.State.Since, seen)
	}
	overview = fmt.Sprintf("At %s blindspot found that %s. ", stamp(seen), what)
	switch {
	case r.Open:
		overview += fmt.Sprintf("The incident was still open at its last stored event, at %s, after %s.", stamp(r.LastEventAt), lasted)
	case r.Removed:
		overview += fmt.Sprintf("The incident was closed at %s, after %s, when the queue was taken out of the config.", stamp(r.EndedAt), lasted)
	default:
		overview += fmt.Sprintf("The queue was healthy again at %s, %s after the first sign of the fault.", stamp(r.EndedAt), lasted)
	}
	return title, overview
}

func (r *report) caveats() []string {
	var caveats []string
	if r.Drill {
		caveats = append(caveats, "This was a drill. No real queue was affected.")
	}
	if r.opening == nil {
		caveats = append(caveats, fmt.Sprintf("The opening of this incident has expired, or is not in the file. The record begins at %s.", stamp(r.states[0].Time)))
	}
	for _, s := range r.states {
		if gap := s.State.Gap; gap != nil {
			caveat := "The queue was " + humanize.Unwatched(gap) + " UTC."
			if s.State.Phase == event.Opened {
				caveat += " The fault may have begun at any moment of that gap."
			} else {
				caveat += " What happened in that gap is not known."
			}
			caveats = append(caveats, caveat)
		}
	}
	return caveats
}

func (r *report) foundBy() figure {
	const name = "Found by"
	switch {
	case r.opening == nil:
		return figure{name, "not known", "the opening event is missing"}
	case r.opening.State.FoundBy == event.ByNotice:
		return figure{name, "a notice", "sent by the trigger when a job was inserted"}
	case r.opening.State.FoundBy == event.ByWorker:
		return figure{name, "the worker", "whose own canary missed"}
	default:
		return figure{name, "a sweep", "one of the regular looks at the queue"}
	}
}

func (r *report) peak() figure {
	name, peak := "Jobs hidden", r.PeakHidden
	if r.State == event.Stalled {
		name, peak = "Jobs pending", r.PeakPending
	}
	if peak == nil {
		return figure{name, "not known", "no stored event has a count"}
	}
	return figure{name, humanize.Jobs(peak, r.Complete), "the most in any stored event"}
}

func (r *report) timeToDetect() figure {
	const name = "Time to detect"
	if r.opening == nil {
		return figure{name, "not known", "the opening event is missing"}
	}
	note := "from first observation to confirmation"
	if named := history.NamedChanges(r.opening.State); len(named) > 0 {
		if noticed := named[len(named)-1].Time; r.OpenedAt.Sub(noticed) >= time.Second {
			note += "; " + humanize.Duration(r.opening.Time.Sub(noticed)) + " from the noticed change"
		}
	}
	if r.opening.State.Gap != nil {
		note += "; a gap came before it"
	}
	return figure{name, humanize.Duration(r.opening.Time.Sub(r.OpenedAt)), note}
}

func (r *report) timeToRecover() figure {
	const name = "Time to recover"
	switch {
	case r.Open:
		return figure{name, "still open", "no recovery is recorded"}
	case r.Removed:
		return figure{name, "not known", "the queue was taken out of the config"}
	case r.opening == nil:
		return figure{name, humanize.Duration(r.EndedAt.Sub(r.OpenedAt)), "from first observation until health began"}
	default:
		return figure{name, humanize.Duration(r.EndedAt.Sub(r.opening.Time)), "from confirmation until health began"}
	}
}

func (r *report) impact() []string {
	var impact []string
	at := slices.IndexFunc(r.states, func(s history.Record) bool {
		return s.State.Open() && s.State.Hidden != nil && *s.State.Hidden > 0 && *s.State.Hidden == *r.PeakHidden
	})
	switch {
	case at >= 0:
		impact = append(impact, fmt.Sprintf("At the worst, at %s: %s from the worker.", stamp(r.states[at].Time), humanize.Counts(r.states[at].State)))
	case r.PeakPending == nil:
		impact = append(impact, "The number of jobs affected is not known.")
	case *r.PeakPending == 0:
		impact = append(impact, "No stored event shows a job waiting.")
	default:
		impact = append(impact, fmt.Sprintf("Pending jobs reached %s; no stored event shows one hidden.", humanize.Jobs(r.PeakPending, r.Complete)))
	}
	if !r.Complete {
		impact = append(impact, "Counts marked + are lower bounds, as counting stopped early.")
	}
	if spans := r.timeByState(); len(spans) > 1 {
		impact = append(impact, "The queue was "+humanize.List(spans)+".")
	}
	if last := r.states[len(r.states)-1].State; last.Pending != nil && !r.Removed {
		when := "When the recovery was confirmed"
		if r.Open {
			when = "At the last stored event"
		}
		impact = append(impact, when+": "+humanize.Counts(last)+".")
	}
	return impact
}

// timeByState spells how long the queue was in each state, and not watched.
func (r *report) timeByState() []string {
	var order []string
	spent := map[string]time.Duration{}
	add := func(state string, from, to time.Time) {
		if !slices.Contains(order, state) {
			order = append(order, state)
		}
		spent[state] += max(to.Sub(from), 0)
	}
	state, from := "", r.OpenedAt
	for _, s := range r.states {
		if gap := s.State.Gap; gap != nil && state != "" {
			add(state, from, gap.From)
			add("not watched", gap.From, gap.To)
			from = gap.To
		}
		if now := string(s.State.State); s.State.Open() && now != state {
			if state != "" {
				add(state, from, s.State.Since)
			}
			state, from = now, cmp.Or(s.State.Since, from)
		}
	}
	if state != "" {
		add(state, from, r.end())
	}
	for i, state := range order {
		order[i] += " for " + humanize.Duration(spent[state])
	}
	return order
}

// CauseReads spells what the blamed policies depend on.
func (r *report) CauseReads() string {
	var reads []string
	for _, setting := range r.Cause.Settings {
		read := "the setting " + setting.Name
		if setting.Unset {
			read += " (not set in the worker's session)"
		}
		reads = append(reads, read)
	}
	for _, function := range r.Cause.Functions {
		reads = append(reads, "the function "+function)
	}
	for _, table := range r.Cause.Tables {
		reads = append(reads, "the table "+table)
	}
	return humanize.List(reads)
}

func sentence(text string) string { return strings.TrimSuffix(text, ".") + "." }
