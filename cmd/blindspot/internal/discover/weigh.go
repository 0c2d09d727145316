package discover

import (
	"slices"
	"strings"
)

// The usual names of tables.
var (
	queueTable  = oneOf(`(.*_)?(jobs?|queues?|outbox(es)?)|(.*_)?(queue|outbox)_(items?|entries|entry|messages?|events?|tasks?|records?)`)
	workTable   = oneOf(`(.*_)?(tasks?|inbox|deliver(y|ies)|work_items?|schedules?|reminders?)`)
	waitingName = oneOf(`(pending|queued|scheduled|planned|outgoing|outbound)_.*`)
	recordTable = oneOf(`(.*_)?(logs?|history|histories|archived?|audits?|results?|attempts|errors|dlq|dead_?letters?|locks?|old|backup|bak)|(failed|dead|archived|completed|finished)_.*`)
	// These have attempts, locks and times too, but their rows are looked up, never claimed.
	lookupTable = oneOf(`(.*_)?(sessions?|tokens?|otps?|codes?|challenges?|verifications?|idempotency(_.*)?|rate_limits?|cache|users?|accounts?)`)
)

// likelyFrom is the weight of evidence from which a table is taken for a queue.
const likelyFrom = 3

// queueColumns returns one column of each sort that ordinary tables seldom need.
func (s *shape) queueColumns() (names []string) {
	for _, p := range []purpose{dueColumn, heldColumn, leaseColumn, attemptsColumn, payloadColumn, errorColumn, cronColumn} {
		if all := s.all(p); len(all) > 0 && snake(all[0].Raw) != "due_at" { // a to-do list has that too
			names = append(names, all[0].Name)
		}
	}
	return names
}

// byNames weighs the names of the table and its columns. A status counts for
// nothing, since orders and users have one too.
func (s *shape) byNames() int {
	weight := len(s.queueColumns())
	switch name := snake(s.Raw); {
	case recordTable.MatchString(name), lookupTable.MatchString(name):
		return 0
	case queueTable.MatchString(name):
		weight += likelyFrom
	case waitingName.MatchString(name), workTable.MatchString(name):
		weight++
	}
	if s.isSchedule() {
		weight++
	}
	return weight
}

// weigh says why the table looks like a queue, whether enough so to take it, and whether enough so to mention it.
func (s *shape) weigh() (signs []string, likely, possible bool) {
	weight, columns := s.weight, s.queueColumns()
	if weight > len(columns) {
		signs = append(signs, "its name")
	}
	signs = append(signs, columns...)
	runs := slices.ContainsFunc(s.states.known, isRunning) || s.states.any(failedState, deadState, retryState)
	if len(s.claims) > 0 && s.claims[0].skipsLocked {
		// Seats and coupons are handed out with SKIP LOCKED too, and rightly wait for ever.
		works := weight >= likelyFrom || s.has(dueColumn, attemptsColumn, payloadColumn, errorColumn, doneColumn) || s.states.any(failedState, retryState)
		return []string{s.claims[0].describe()}, works, true
	}
	if weight > 0 && runs {
		weight++
	}
	if weight > 0 && strings.HasPrefix(s.states.basis, "a partial index") && s.has(dueColumn, leaseColumn, attemptsColumn) {
		signs, weight = append(signs, "a partial index"), weight+1
	}
	// A job board has "jobs" too, which start as drafts, are published, and wait for people.
	outbox := strings.Contains(snake(s.Raw), "outbox")
	marked := s.states.any(waitingState) || s.states.complete && runs || len(s.states.ready) > 0 && s.status().Category == "N" ||
		slices.ContainsFunc(s.marks(doneColumn), func(c *column) bool { return !strings.Contains(snake(c.Raw), "published") })
	forPeople := s.has(humanColumn) && !s.has(leaseColumn, attemptsColumn, payloadColumn, errorColumn)
	unshown := s.status() != nil && len(s.states.known) == 0
	likely = weight >= likelyFrom && (marked || outbox || unshown || len(columns) > 0) && !forPeople
	return signs, likely, weight >= likelyFrom || weight > 0 && marked || len(s.claims) > 0
}
