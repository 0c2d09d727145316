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

// report is what both formats print. Its text is plain, and escaped by the format.
type report struct {
	*history.IncidentEvents
	Title    string
	Overview string
	Caveats  []string
	Figures  []figure
	Impact   []string
	Cause    *event.Cause
	Before   changeSection
	Fix      changeSection
	Timeline []row
	LeftOut  int // count updates that the timeline leaves out

	states  []history.Record
	opening *history.Record // nil if it has expired
	worst   history.Record  // the first event in the worst state
	// waited is stalled_after if the incident opened as a stall. The fault began
	// that long before OpenedAt.
	waited time.Duration
}

func newReport(incident *history.IncidentEvents) *report {
	r := &report{IncidentEvents: incident}
	for _, record := range r.Records {
		if record.State != nil {
			r.states = append(r.states, record)
		}
	}
	if r.states[0].State.Phase == event.Opened {
		r.opening = &r.states[0]
	}
	r.worst = r.states[max(slices.IndexFunc(r.states, func(s history.Record) bool { return s.State.State == r.State }), 0)]
	if first := r.states[0].State; !first.Since.After(r.OpenedAt) {
		r.waited = first.StalledAfter()
	}
	r.Cause = r.worst.State.Cause
	r.Before, r.Fix = r.changesBefore(), r.whatFixedIt()
	r.Title, r.Overview = r.summary()
	r.Caveats, r.Impact = r.caveats(), r.impact()
	r.Figures = []figure{r.peak(), r.foundBy(), r.timeToDetect(), r.timeToRecover()}
	r.Timeline, r.LeftOut = r.timeline()
	return r
}

func stamp(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" }

// start is the first sign of the fault.
func (r *report) start() time.Time { return r.OpenedAt.Add(-r.waited) }

func (r *report) end() time.Time { return cmp.Or(r.EndedAt, r.LastEventAt) }

func (r *report) summary() (title, overview string) {
	lasted := humanize.Duration(r.end().Sub(r.start()))
	title = fmt.Sprintf("Queue %s was %s for %s", r.Queue, r.State, lasted)
	if r.Open || r.Removed || len(r.timeByState()) > 1 {
		title = fmt.Sprintf("Queue %s went %s on %s", r.Queue, r.State, r.start().UTC().Format("2 January 2006"))
	}
	if r.Drill {
		title = "Drill: " + title
	}
	seen := r.OpenedAt
	if r.worst.State.Phase != event.Resolved {
		seen = cmp.Or(r.worst.State.Since, seen)
	}
	overview = fmt.Sprintf("At %s blindspot found that %s. ", stamp(seen), r.finding())
	if r.waited > 0 {
		overview += fmt.Sprintf("No job had been taken since %s. ", stamp(r.start()))
	}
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

// finding says what the worker could not do in the incident's worst state.
func (r *report) finding() string {
	var code event.Code
	if r.Cause != nil {
		code = r.Cause.Code
	}
	worker := "the role " + r.Role
	if code == event.SessionDiffers {
		worker = "the running worker"
	}
	unable := humanize.Unable(humanize.StageOf(r.worst.State))
	switch {
	case r.State == event.Blind && unable != "":
		return fmt.Sprintf("%s could not %s any job in %s", worker, unable, r.Table)
	case r.State == event.Partial && unable != "":
		return fmt.Sprintf("%s could not %s some of the pending jobs in %s", worker, unable, r.Table)
	case r.State == event.Blind:
		return fmt.Sprintf("%s could obtain no job from %s", worker, r.Table)
	case r.State == event.Partial:
		return fmt.Sprintf("%s could obtain only some of the pending jobs in %s", worker, r.Table)
	case r.State == event.Stalled && code == event.NoWorker:
		return fmt.Sprintf("jobs were waiting in %s with no worker connected", r.Table)
	case r.State == event.Stalled:
		return fmt.Sprintf("%s could obtain the pending jobs in %s, yet none was being taken", worker, r.Table)
	}
	return fmt.Sprintf("it could not tell whether %s could obtain the jobs in %s", worker, r.Table)
}

// Fate is the word for the jobs that the events count as hidden.
func (r *report) Fate() string { return history.Fate(r.worst.State) }

func (r *report) caveats() []string {
	var caveats []string
	if r.Drill {
		caveats = append(caveats, "This was a drill. No real queue was affected.")
	}
	if r.opening == nil {
		caveats = append(caveats, fmt.Sprintf("The opening of this incident has expired, or is not in the file. The events begin at %s.", stamp(r.states[0].Time)))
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

func (r *report) impact() []string {
	var impact []string
	at := slices.IndexFunc(r.states, func(s history.Record) bool {
		return s.State.Open() && s.State.Hidden != nil && *s.State.Hidden > 0 && *s.State.Hidden == *r.PeakHidden
	})
	switch {
	case at >= 0:
		counts := humanize.Counts(r.states[at].State)
		if humanize.StageOf(r.states[at].State) == event.StageClaim {
			counts += " from the worker"
		}
		impact = append(impact, fmt.Sprintf("At the worst, at %s: %s.", stamp(r.states[at].Time), counts))
	case r.PeakPending == nil || r.State.Hiding() && r.HiddenUnknown():
		impact = append(impact, "The number of jobs affected is not known.")
	case *r.PeakPending == 0:
		impact = append(impact, "No stored event shows a job waiting.")
	default:
		impact = append(impact, fmt.Sprintf("Pending jobs reached %s; no stored event shows one %s.", humanize.Jobs(r.PeakPending, r.Complete), r.Fate()))
	}
	if !r.Complete && !r.HiddenUnknown() {
		impact = append(impact, "Counts marked + are lower bounds, because not every job could be counted.")
	}
	if longest := r.longestWait(); longest > 0 {
		impact = append(impact, "A job waited for at least "+humanize.Duration(longest)+".")
	}
	if spans := r.timeByState(); len(spans) > 1 {
		impact = append(impact, "The queue was "+humanize.List(spans)+".")
	}
	if last := r.states[len(r.states)-1].State; last.Pending != nil && !r.Removed {
		when := "When the recovery was confirmed"
		if r.Open {
			when = "At the last stored event"
		}
		impact = append(impact, when+": "+history.Counts(last)+".")
	}
	return impact
}

func (r *report) longestWait() (longest time.Duration) {
	for _, s := range r.states {
		if seconds := s.State.OldestWaitSeconds; seconds != nil {
			longest = max(longest, time.Duration(*seconds)*time.Second)
		}
	}
	return longest
}

// timeByState says how long the queue was in each state, and how long it was not watched.
func (r *report) timeByState() []string {
	var order []string
	spent := map[string]time.Duration{}
	add := func(state string, from, to time.Time) {
		if !slices.Contains(order, state) {
			order = append(order, state)
		}
		spent[state] += max(to.Sub(from), 0)
	}
	state, from := "", r.start()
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
			if s.State.Since.After(r.OpenedAt) {
				from = s.State.Since
			}
			state = now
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

// CauseReads lists what the blamed policies depend on.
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
