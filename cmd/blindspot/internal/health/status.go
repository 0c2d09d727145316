package health

import (
	"maps"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// Status is the whole installation at one moment.
type Status struct {
	Queues    []Queue   `json:"queues"` // in the order of the config
	Processes []Process `json:"processes"`
	Problems  []string  `json:"problems"`

	byName map[string]*Queue
}

// Queue is one configured queue. When it is not Watched, its state is unknown
// and LastStored may tell what was known last.
type Queue struct {
	event.Heartbeat
	Watched       bool      `json:"watched"`
	LastHeartbeat time.Time `json:"last_heartbeat,omitzero"` // when its detector answered
	SilencedUntil time.Time `json:"silenced_until,omitzero"` // when its alerts are sent again
	// LastStored is the last state event of a queue that is not known to be healthy.
	LastStored *event.Event `json:"last_stored,omitempty"`

	match match // of the verdict that was left out, if no other came
}

// Process is one running `blindspot run`.
type Process struct {
	Name         string `json:"name"`
	Leads        int    `json:"leads"`
	StandsBy     int    `json:"stands_by"`
	Unstored     int    `json:"unstored"`
	Notifier     bool   `json:"notifier"`
	SlackWaiting int    `json:"slack_waiting"`
	SlackPosted  uint64 `json:"slack_posted"`

	Receivers     []Receiver `json:"receivers,omitempty"`
	ReloadRefused bool       `json:"reload_refused,omitempty"`
}

// Verdict sums a status up.
type Verdict int

// The verdicts.
const (
	Healthy Verdict = iota
	Finding
	CannotTell
)

// newStatus joins the processes' answers. It leaves out each verdict that is about
// another database than the queue's own.
func newStatus(cfg *config.Config, answers []answer, own map[string]database) *Status {
	s := &Status{Queues: make([]Queue, len(cfg.Queues)), Processes: []Process{}, Problems: []string{}, byName: map[string]*Queue{}}
	for i, queue := range cfg.Queues {
		s.Queues[i].Heartbeat = event.Heartbeat{Queue: queue.Name, Table: queue.Table, Role: queue.Worker.Role, State: event.Unknown, Canary: event.Unproven, Notices: event.Silent}
		s.byName[queue.Name] = &s.Queues[i]
	}
	for _, part := range answers {
		s.addQueues(part, own)
		if part.Process != "" {
			s.addProcess(part)
		}
	}

	leftOut := map[match][]string{}
	for i := range s.Queues {
		queue := &s.Queues[i]
		if !queue.Watched {
			queue.State, queue.Pending, queue.Hidden, queue.OldestWaitSeconds, queue.Sources = event.Unknown, nil, nil, nil, nil
		}
		if queue.match != sameDatabase {
			leftOut[queue.match] = append(leftOut[queue.match], queue.Queue)
		}
	}
	for _, match := range slices.Sorted(maps.Keys(leftOut)) {
		s.Problems = append(s.Problems, match.explain(leftOut[match]))
	}
	if unserved := s.unserved(cfg); len(s.Processes) > 0 && len(unserved) > 0 {
		fix := "Start `blindspot run --only notifier`."
		if slices.ContainsFunc(s.Processes, func(p Process) bool { return p.Notifier }) || cfg.NATS.URL == "" {
			fix = "Reload or restart `blindspot run` with this config."
		}
		s.Problems = append(s.Problems, "No notifier is running for "+humanize.List(unserved)+", so no alert gets there. "+fix)
	}
	return s
}

func (s *Status) addQueues(part answer, own map[string]database) {
	now := event.Timestamp(time.Now())
	for _, heartbeat := range part.Queues {
		queue, match := s.byName[heartbeat.Queue], own[heartbeat.Queue].compare(part.Databases[heartbeat.Queue])
		switch {
		case queue == nil:
		case match != sameDatabase:
			if queue.LastHeartbeat.IsZero() {
				queue.match = match
			}
		// Just after a takeover two processes can answer for one queue.
		case !heartbeat.LookedAt.Before(queue.LookedAt):
			*queue = Queue{Heartbeat: heartbeat, LastHeartbeat: now, Watched: !slices.Contains(part.Overdue, heartbeat.Queue)}
		}
	}
}

func (s *Status) addProcess(part answer) {
	process := Process{
		Name: part.Process, Leads: part.Leads, StandsBy: len(part.Standby), Unstored: part.Unstored,
		Notifier: len(part.Receivers) > 0, Receivers: part.Receivers, ReloadRefused: part.ReloadRefused,
	}
	if slack, ok := receiverNamed(part.Receivers, "slack"); ok {
		process.SlackWaiting, process.SlackPosted = slack.Waiting, slack.Delivered
	}
	s.Processes = append(s.Processes, process)
	for _, problem := range part.Problems {
		if !slices.Contains(s.Problems, problem) {
			s.Problems = append(s.Problems, problem)
		}
	}
}

func (s *Status) allAnswered(cfg *config.Config) bool {
	return len(s.unserved(cfg)) == 0 && !slices.ContainsFunc(s.Queues, func(q Queue) bool { return q.LastHeartbeat.IsZero() })
}

// unserved names the config's receivers for which no process runs a notifier.
func (s *Status) unserved(cfg *config.Config) (titles []string) {
	var served []Receiver
	for _, process := range s.Processes {
		served = append(served, process.Receivers...)
	}
	for _, name := range cfg.Receivers() {
		if _, ok := receiverNamed(served, name); !ok {
			titles = append(titles, receiverTitles[name])
		}
	}
	return titles
}

var receiverTitles = map[string]string{"slack": "Slack", "pagerduty": "PagerDuty", "alertmanager": "Alertmanager", "webhook": "the webhook"}

func receiverNamed(receivers []Receiver, name string) (Receiver, bool) {
	if i := slices.IndexFunc(receivers, func(r Receiver) bool { return r.Name == name }); i >= 0 {
		return receivers[i], true
	}
	return Receiver{}, false
}

// Verdict ranks a fault in a queue above an unknown queue, and that above a
// problem of blindspot's own.
func (s *Status) Verdict() Verdict {
	switch {
	case slices.ContainsFunc(s.Queues, func(q Queue) bool { return !q.unknown() && !q.State.Healthy() }):
		return Finding
	case slices.ContainsFunc(s.Queues, Queue.unknown):
		return CannotTell
	case len(s.Problems) > 0:
		return Finding
	default:
		return Healthy
	}
}

func (q Queue) unknown() bool { return !q.Watched || q.State == event.Unknown }
