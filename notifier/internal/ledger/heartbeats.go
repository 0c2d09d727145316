package ledger

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// HeartbeatMonitor raises an alert when a queue's heartbeats stop, and ends it
// when they return. Its own state is not stored.
type HeartbeatMonitor struct {
	ledger *Ledger
	limit  time.Duration
	last   map[string]time.Time // heartbeat, by queue

	listening  time.Time // since when this process has been awake and connected
	lastCheck  time.Time
	reconnects uint64
}

// NewHeartbeatMonitor returns a monitor that lets a queue go for limit without a heartbeat.
func NewHeartbeatMonitor(l *Ledger, limit time.Duration) *HeartbeatMonitor {
	return &HeartbeatMonitor{ledger: l, limit: limit, last: map[string]time.Time{}}
}

// Heartbeat records a queue's heartbeat, and reports whether that ended an alert.
func (m *HeartbeatMonitor) Heartbeat(queue string, now time.Time) bool {
	m.last[queue] = now
	alert := m.ledger.latest(queue, Heartbeats)
	if !alert.Active() {
		return false
	}
	m.ledger.end(alert, key(queue, now.UnixNano(), "heard"), now, now)
	return true
}

// Check raises alerts for the queues that are overdue, and reports whether the
// ledger changed. Only time in which this process was awake and connected counts,
// so Check must be called at least twice in each limit.
func (m *HeartbeatMonitor) Check(now time.Time, connected bool, reconnects uint64) (changed bool) {
	if !connected || reconnects != m.reconnects || now.Sub(m.lastCheck) > m.limit/2 {
		m.listening = now
	}
	m.lastCheck, m.reconnects = now, reconnects

	for _, known := range []map[string]bool{m.ledger.listed, m.ledger.Queues} {
		for queue := range known {
			m.last[queue] = cmp.Or(m.last[queue], now)
		}
	}
	maps.DeleteFunc(m.last, func(queue string, _ time.Time) bool { return !m.ledger.expects(queue) })

	if !m.raise(m.limit, now) {
		return false
	}
	// A detector's queues send heartbeats at different moments. Once one is
	// overdue, those that are nearly so are reported with it.
	m.raise(m.limit*3/5, now)
	return true
}

// raise reports the queues that have sent no heartbeat for the given time.
func (m *HeartbeatMonitor) raise(quiet time.Duration, now time.Time) (changed bool) {
	if now.Sub(m.listening) < quiet {
		return false
	}
	for _, queue := range slices.Sorted(maps.Keys(m.last)) {
		if last := m.last[queue]; now.Sub(last) >= quiet && m.ledger.expects(queue) {
			changed = m.ledger.unwatched(queue, last, now) || changed
		}
	}
	return changed
}

// expects reports whether a queue should be sending heartbeats.
func (l *Ledger) expects(queue string) bool {
	watched, hasState := l.Queues[queue]
	return watched || !hasState && l.listed[queue]
}

// unwatched records that a queue has sent no heartbeat since a time, and reports whether that is news.
func (l *Ledger) unwatched(queue string, since, now time.Time) bool {
	alert, id := l.latest(queue, Heartbeats), key(queue, now.UnixNano())
	facts := Facts{Queue: clean(queue, maxName), State: Unwatched, Opened: since, Since: since, Origin: l.origin(queue)}
	l.settle(alert, now)
	switch {
	case alert.Open() && !alert.Active():
		l.update(alert, id, facts, now)
	case alert.Open() && (l.listed[queue] || now.Sub(alert.Now.Since) < forgetAfter):
		return false
	case alert.Open():
		// This config does not list the queue, and no detector is left to say that it was removed.
		delete(l.Queues, queue)
		delete(l.Origins, queue)
		for _, a := range []*Alert{alert, l.latest(queue, Incidents)} {
			if a.Open() {
				a.Now.Removed, a.Now.Event = true, EventRef{}
				l.end(a, id+a.Key, now, now)
			}
		}
	case !l.wants(facts):
		return false
	default:
		l.start(alert, queue, id, facts, now)
	}
	return true
}
