//go:build faults && linux

package faults

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

// audit ends a test. Once every fault is healed it waits for recovery, and then
// holds the stream against the truth and the logs, and the receivers against the stream.
// It goes by the order of things and not by their speed, so a busy machine cannot fail it.
func (r *rig) audit() {
	r.t.Helper()
	r.awaitRecovery()
	for _, queue := range r.queues {
		r.awaitState(queue, event.Working)
	}
	observed := map[*instance][]observation{}
	for _, c := range r.instances {
		observed[c] = c.observations()
	}
	r.awaitRecovery()

	events := r.rereadStream()
	for _, queue := range r.queues {
		states := r.store.states(queue)
		r.checkLifeCycle(states)
		r.checkVerdicts(states)
		r.checkSlack(queue)
		r.checkPagerAndWebhook(queue)
	}
	dropped := r.checkNothingLost(observed, events)
	// A Retry-After is known only to the process that was told it.
	replaced := len(r.instances) > 1 || len(r.instances[0].lives) > 1
	violations := slices.DeleteFunc(r.slack.Violations(), func(v string) bool { return replaced && strings.Contains(v, "Retry-After") })
	if len(violations) > 0 {
		r.t.Errorf("Slack's limits were broken: %q", violations)
	}
	incidents := len(slices.DeleteFunc(slices.Clone(events), func(e event.Event) bool { return e.State == nil || e.State.Phase != event.Opened }))
	r.t.Logf("%d lockouts, %d incidents, %d events, %d dropped by an instance that did not lead, %d Slack messages, %d inserts",
		len(r.truth.windows), incidents, len(events), dropped, len(r.slack.Messages()), r.db.inserted.Load())
}

// rereadStream proves that what was once read is still there, and there once.
func (r *rig) rereadStream() []event.Event {
	r.await("the stream", r.store.catchUp)
	before, again := r.store.all(), &store{rig: r}
	defer again.close()
	r.await("the stream, from its start", again.catchUp)
	events := again.all()
	if len(events) < len(before) || !slices.EqualFunc(before, events[:len(before)], func(a, b event.Event) bool { return a.ID == b.ID }) {
		r.t.Errorf("the stream no longer begins with the %d events that were read from it", len(before))
	}
	ids := map[string]bool{}
	for _, e := range events {
		if ids[e.ID] {
			r.t.Errorf("event %s is stored twice", e.ID)
		}
		ids[e.ID] = true
	}
	return events
}

func (r *rig) reject(e event.Event, why string) {
	r.t.Helper()
	r.t.Errorf("%s: %s seq %d (%s after %s, %s): %s", clock(e.Time), e.Queue, e.State.Seq, e.State.State, e.State.Previous, e.State.Phase, why)
}

// checkLifeCycle holds one queue's states to the life cycle of incidents.
func (r *rig) checkLifeCycle(states []event.Event) {
	before, incidents := event.Event{State: new(event.State)}, map[string]bool{}
	for _, e := range states {
		s, last := e.State, before.State
		switch {
		case s.Seq != last.Seq+1 || s.Previous != last.State || e.Time.Before(before.Time):
			r.reject(e, "does not follow the event before it")
		case last.Open() && (s.Incident != last.Incident || s.Phase == event.Opened):
			r.reject(e, "does not carry on the open incident")
		case !last.Open() && s.Incident != "" && (s.Phase != event.Opened || incidents[s.Incident]):
			r.reject(e, "belongs to an incident that is not open")
		case s.State.Hiding() && !s.Open(), s.State.Healthy() && s.Open(), s.Phase == event.Resolved && !s.State.Healthy():
			r.reject(e, "its phase does not fit its state")
		}
		before, incidents[s.Incident] = e, true
	}
}

// checkVerdicts holds one queue's states to what was really done to it. The probe
// that confirms a state comes after its since, and before its time.
func (r *rig) checkVerdicts(states []event.Event) {
	const rounding, probeToVerdict = time.Millisecond, probeTimeout
	for i, e := range states {
		s, from := e.State, e.State.Since
		if i > 0 && s.State == s.Previous {
			from = states[i-1].Time
		}
		hid := r.truth.any(func(w window) bool {
			return w.queue == e.Queue && w.state == s.State && w.sent.Before(e.Time.Add(rounding)) && w.undone.After(from)
		})
		hidThroughout := r.truth.any(func(w window) bool {
			return w.queue == e.Queue && w.committed.Before(from.Add(-probeToVerdict)) && w.undoing.After(e.Time)
		})
		// An incident stays open, with no job hidden, while health has yet to last.
		recovering := s.State == s.Previous && s.Hidden != nil && *s.Hidden == 0
		switch {
		case s.State.Hiding() && !hid && !recovering:
			r.reject(e, "false alarm")
		case s.State.Healthy() && hidThroughout:
			r.reject(e, "healthy by mistake")
		case s.State == event.Idle || s.State == event.Stalled:
			r.reject(e, "the queue always has jobs, and cannot stall")
		}
	}
}

// checkNothingLost finds each logged event in the stream. An instance may drop one
// if another has led meanwhile. It must then say so in its log, and the stream must
// have the same state or a gap for that time, unless the leader need not have seen it.
func (r *rig) checkNothingLost(observed map[*instance][]observation, events []event.Event) (dropped int) {
	logged := 0
	for c, observations := range observed {
		missing := 0
		for _, o := range observations {
			switch {
			case slices.ContainsFunc(events, func(e event.Event) bool { return e.ID == o.ID }):
			case len(r.instances) > 1 && (accountedFor(o, r.store.states(o.Queue)) || r.fleeting(o)):
				missing++
			default:
				r.t.Errorf("%s: %s was logged as %s (%s, id %q), and that is not stored", clock(o.Time), o.Queue, o.State, o.Phase, o.ID)
			}
		}
		if admitted := c.droppedEvents(); missing > admitted {
			r.t.Errorf("%d of an instance's events are not stored, and it logged dropping %d", missing, admitted)
		}
		logged, dropped = logged+len(observations), dropped+missing
	}
	if logged == 0 {
		r.t.Error("no state was logged")
	}
	return dropped
}

// fleeting reports whether one instance can see this while another does not: a failure
// of its own connections, or a lockout that ends before a sweep has confirmed it.
func (r *rig) fleeting(o observation) bool {
	return o.State == event.Unknown || r.truth.any(func(w window) bool {
		return w.queue == o.Queue && w.state == o.State && w.undoing.Sub(w.committed) < 3*interval && o.Time.Sub(w.sent).Abs() < probeTimeout+3*interval
	})
}

func accountedFor(o observation, states []event.Event) bool {
	// Two instances probe at different moments.
	const apart = 2 * probeTimeout
	for i, e := range states {
		inForce := e.State.Since.Before(o.Time.Add(apart)) && (i == len(states)-1 || states[i+1].Time.After(o.Time.Add(-apart)))
		gap := e.State.Gap
		if inForce && e.State.State == o.State || gap != nil && gap.From.Before(o.Time) && gap.To.After(o.Time.Add(-apart)) {
			return true
		}
	}
	return false
}

var (
	saysOpened = regexp.MustCompile(`(?:Queue \w+ is|already over: queue \w+ was) (blind|partial|unknown)(?: again)?:`)
	saysEnded  = regexp.MustCompile(`Queue \w+ recovered after`)
)

// leftOut stands for the replies that Slack was told it has missed.
const leftOut = "..."

// toldSlack lists the openings and ends of incidents in a queue's channel.
func (r *rig) toldSlack(queue string) (told []string) {
	for _, message := range r.slack.Messages() {
		for line := range strings.Lines(message.Posted().Render()) {
			if message.Channel != "#"+queue {
				break
			} else if match := saysOpened.FindStringSubmatch(line); match != nil {
				told = append(told, match[1])
			} else if saysEnded.MatchString(line) {
				told = append(told, "ended")
			} else if strings.Contains(line, "Some updates on queue "+queue+" are left out") {
				told = append(told, leftOut)
			}
		}
	}
	return told
}

// checkSlack waits for Slack to have each of a queue's incidents, once and in order,
// apart from those in whose place it says that some were left out.
func (r *rig) checkSlack(queue string) {
	r.t.Helper()
	var want, told []string
	agree := func() bool {
		pattern := strings.ReplaceAll(strings.Join(told, " ")+" ", leftOut+" ", `(\w+ )*`)
		return regexp.MustCompile("^" + pattern + "$").MatchString(strings.Join(want, " ") + " ")
	}
	eventually(r.t.Context(), func() bool {
		want, told = nil, r.toldSlack(queue)
		for _, e := range r.store.states(queue) {
			switch e.State.Phase {
			case event.Opened:
				want = append(want, string(e.State.State))
			case event.Resolved:
				want = append(want, "ended")
			}
		}
		return agree()
	})
	if !agree() {
		r.t.Errorf("Slack's account of %s is not the stream's:\n  Slack: %s\n stream: %s", queue, told, want)
	}
}
