package humanize

import (
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// Colour says whether text may carry a terminal's colours.
type Colour bool

// Paint gives text the colour of a state. Every colour takes the same number of
// bytes, so painted columns stay aligned.
func (c Colour) Paint(state event.Status, text string) string {
	if !c {
		return text
	}
	code := "39"
	switch state {
	case event.Working, event.Idle:
		code = "32"
	case event.Blind, event.Partial:
		code = "31"
	case event.Stalled, event.Unknown:
		code = "33"
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

// Jobs spells a count for a table: "1,200", "1,200+" for a lower bound, "?" when not known.
func Jobs(n *int64, complete bool) string {
	switch {
	case n == nil:
		return "?"
	case complete:
		return Number(*n)
	default:
		return Number(*n) + "+"
	}
}

// Unable returns what a worker cannot do to jobs that it can see, as the words between
// "cannot" and the jobs. It is empty for the claim, where the jobs are called hidden.
func Unable(stage event.Stage) string {
	switch stage {
	case event.StageWrite:
		return "finish"
	case event.StageNeeds:
		return "reach the rows needed by"
	}
	return ""
}

// StageOf returns the stage of a state's cause. It is the claim unless the cause names another.
func StageOf(state *event.State) event.Stage {
	if state.Cause == nil || Unable(state.Cause.Stage) == "" {
		return event.StageClaim
	}
	return state.Cause.Stage
}

// Counts spells what a state event says of its jobs, such as "3 of 5 jobs hidden".
// It is empty where the counts are not known.
func Counts(state *event.State) string {
	if state.Pending == nil {
		return ""
	}
	pending := Jobs(state.Pending, state.Complete) + " jobs"
	if *state.Pending == 1 && state.Complete {
		pending = "1 job"
	}
	switch {
	case *state.Pending == 0 && state.Complete:
		return "no job pending"
	case state.Hidden == nil || *state.Hidden == 0:
		return pending + " pending"
	}
	jobs := Jobs(state.Hidden, state.Complete) + " of " + pending
	if stage := StageOf(state); stage != event.StageClaim {
		return "the worker cannot " + Unable(stage) + " " + jobs
	}
	return jobs + " hidden"
}

// Unwatched spells a gap.
func Unwatched(gap *event.Gap) string {
	return "not watched for " + Duration(gap.To.Sub(gap.From)) + ", from " + gap.From.UTC().Format(time.DateTime)
}
