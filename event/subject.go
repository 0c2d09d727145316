package event

// DefaultPrefix is the first token of every subject, unless nats.prefix sets another.
const DefaultPrefix = "blindspot"

// Subjects names the NATS subjects under a prefix. Pass "*" as the queue to
// subscribe to every queue.
type Subjects struct {
	Prefix string
}

// State is the stored subject for a queue's states.
func (s Subjects) State(queue string) string { return s.Prefix + ".state." + queue }

// Change is the stored subject for changes to a queue's access rules.
func (s Subjects) Change(queue string) string { return s.Prefix + ".change." + queue }

// Heartbeat is the subject for a queue's heartbeats, which are not stored.
func (s Subjects) Heartbeat(queue string) string { return s.Prefix + ".heartbeat." + queue }

// Replay returns the subjects that `replay --publish` uses. No subscriber to the
// live prefix receives them.
func (s Subjects) Replay() Subjects { return Subjects{Prefix: s.Prefix + "-replay"} }

// Of returns the subject on which an event is published.
func (s Subjects) Of(e Event) string {
	switch {
	case e.Change != nil:
		return s.Change(e.Queue)
	case e.Heartbeat != nil:
		return s.Heartbeat(e.Queue)
	default:
		return s.State(e.Queue)
	}
}
