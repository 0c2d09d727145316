package observer

import (
	"slices"
	"time"
)

// maxPollers bounds the sessions that are remembered. Some libraries give each process its own name.
const maxPollers = 32

// Session is what is known of the session that made a poll.
type Session struct {
	Role        string
	Acting      string // differs from Role inside a SECURITY DEFINER function
	Application string
	Table       string   // that the poll names
	Unset       []string // the names of settings
	// FromStatistics is true if only the role is known, from the counts of pg_stat_statements.
	FromStatistics bool
}

// alike reports whether the rules are likely to treat two sessions the same.
func (s Session) alike(other Session) bool {
	return s.Role == other.Role && s.Acting == other.Acting && slices.Equal(s.Unset, other.Unset)
}

// Outcome is what a poll says of the job that it was tried on.
type Outcome int

// The outcomes. Of those that miss the job, a later one says more.
const (
	Inconclusive Outcome = iota
	Obtained
	OtherTenant // it missed, and may have been for another tenant
	OtherJobs   // it missed, and can obtain other jobs
	Doubtful    // it could obtain nothing, but may be meant for other jobs, of which there are none now
	Missed      // it could obtain nothing
)

// Poll is one or more polls with the same outcome.
type Poll struct {
	Session Session
	Outcome Outcome
	Count   int
	Took    bool // it claimed some job
}

// misses sums up polls that could not obtain a job.
type misses struct {
	count       int
	missed      int // those whose outcome is Missed
	first, last time.Time
	// outcome is the one that says most, and session the latest to have had it.
	outcome Outcome
	session Session
}

func (m *misses) add(now time.Time, poll Poll) {
	if m.count == 0 {
		m.first = now
	}
	m.count, m.last = m.count+poll.Count, now
	if poll.Outcome == Missed {
		m.missed += poll.Count
	}
	if poll.Outcome >= m.outcome {
		m.outcome, m.session = poll.Outcome, poll.Session
	}
}

// poller is a session that has polled.
type poller struct {
	Session
	at       time.Time
	obtained string // the key of the last job that it could obtain
	// pool is true once it has missed a job while it could obtain others.
	pool bool
	// blamed is true from when it is reported blind until another kind of session
	// serves the queue, and relieved counts the times that this has happened.
	blamed   bool
	relieved int
}

// Poll takes a poll that was tried on the job with the given key, which was pending before and after it.
func (o *Observer) Poll(now time.Time, key string, poll Poll) {
	by, j := o.notePoller(now, poll.Session), o.jobs[key]
	if poll.Outcome >= Doubtful && (poll.Took || o.jobs[by.obtained] != nil || o.knownPool(poll.Session)) {
		poll.Outcome = OtherJobs
	}
	if poll.Outcome == Missed && o.besideSlowWorker(poll.Session) {
		poll.Outcome = Doubtful
	}
	by.pool = by.pool || poll.Outcome == OtherJobs
	if poll.Took {
		o.takenAt = now
	}
	if j == nil {
		poll.Outcome = Inconclusive
	}

	switch poll.Outcome {
	case Inconclusive:
	case Obtained:
		by.obtained = key
		o.Skip(now, key)
	case Doubtful, Missed:
		o.streak.add(now, poll)
		fallthrough
	default:
		j.misses.add(now, poll)
	}
	if poll.Took || poll.Outcome == Obtained || poll.Outcome == OtherJobs {
		o.served(now, o.jobs)
		o.disprove(poll.Outcome == Obtained)
		o.relieve(poll.Session)
	}
}

func (o *Observer) relieve(by Session) {
	for i := range o.pollers {
		if p := &o.pollers[i]; p.blamed && !p.alike(by) {
			p.blamed = false
			p.relieved++
		}
	}
}

// besideSlowWorker reports whether such a session seems to be an idle pool beside the jobs' own worker. At first
// that looks just like a bad deploy that was rolled back, and a second bad deploy must be found as quickly.
func (o *Observer) besideSlowWorker(session Session) bool {
	return o.stalledAfter > 0 && slices.ContainsFunc(o.pollers, func(p poller) bool { return p.relieved >= 2 && p.alike(session) })
}

// knownPool reports whether such a session serves other jobs, even if it has none at the moment.
func (o *Observer) knownPool(session Session) bool {
	return slices.ContainsFunc(o.pollers, func(p poller) bool { return p.pool && p.alike(session) })
}

// notePoller moves a session to the end of the list, and returns its entry.
func (o *Observer) notePoller(now time.Time, session Session) *poller {
	var entry poller
	if i := slices.IndexFunc(o.pollers, func(p poller) bool { return p.alike(session) && p.Application == session.Application }); i >= 0 {
		entry = o.pollers[i]
		o.pollers = slices.Delete(o.pollers, i, i+1)
	}
	entry.Session, entry.at = session, now
	o.pollers = append(o.pollers[max(len(o.pollers)+1-maxPollers, 0):], entry)
	return &o.pollers[len(o.pollers)-1]
}

// Pollers returns the sessions that have polled since a time, latest first.
func (o *Observer) Pollers(since time.Time) []Session {
	var sessions []Session
	for _, p := range slices.Backward(o.pollers) {
		if !p.at.Before(since) {
			sessions = append(sessions, p.Session)
		}
	}
	return sessions
}
