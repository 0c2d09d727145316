package postmortem

import (
	"time"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/history"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// figure is one of the measures below the summary.
type figure struct{ Name, Value, Note string }

func (r *report) foundBy() figure {
	const name = "Found by"
	switch {
	case r.opening == nil:
		return figure{name, "not known", "the opening event is missing"}
	case r.opening.State.FoundBy == event.ByNotice:
		return figure{name, "a notice", "sent by the trigger when a job was inserted"}
	case r.opening.State.FoundBy == event.ByWorker:
		return figure{name, "the worker", "in whose own session the jobs could not be obtained"}
	default:
		return figure{name, "a sweep", "one of the regular probes of the queue"}
	}
}

func (r *report) peak() figure {
	name, peak := "Jobs "+r.Fate(), r.PeakHidden
	if r.State == event.Stalled {
		name, peak = "Jobs pending", r.PeakPending
	}
	if peak == nil || r.State.Hiding() && r.HiddenUnknown() {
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
	if r.waited > 0 {
		note = "from the start of the wait to confirmation, including stalled_after (" + humanize.Duration(r.waited) + ")"
	}
	if named := history.NamedChanges(r.opening.State); len(named) > 0 && r.waited == 0 {
		if noticed := named[len(named)-1].Time; r.OpenedAt.Sub(noticed) >= time.Second {
			note += "; " + humanize.Duration(r.opening.Time.Sub(noticed)) + " from the noticed change"
		}
	}
	if r.opening.State.Gap != nil {
		note += "; a gap came before it"
	}
	return figure{name, humanize.Duration(r.opening.Time.Sub(r.start())), note}
}

func (r *report) timeToRecover() figure {
	const name = "Time to recover"
	switch {
	case r.Open:
		return figure{name, "still open", "no recovery is recorded"}
	case r.Removed:
		return figure{name, "not known", "the queue was taken out of the config"}
	case r.opening == nil:
		return figure{name, humanize.Duration(r.EndedAt.Sub(r.start())), "from the first sign of the fault until health began"}
	default:
		return figure{name, humanize.Duration(r.EndedAt.Sub(r.opening.Time)), "from confirmation until health began"}
	}
}
