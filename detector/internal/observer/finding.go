package observer

import (
	"time"

	"github.com/blindspot-pg/blindspot/event"
)

const (
	// minMisses is how many polls must miss, over at least minSpan, so that one burst proves nothing.
	minMisses = 3
	minSpan   = 2 * time.Second
	// blindAfter is how long jobs wait with no sign of a worker that obtains them. It gives a
	// second pool with a usual poll interval, or the next instance of a deploy, time to show itself.
	blindAfter = 6 * time.Second
	// paceFactor lengthens that wait for a worker that is known to be slower.
	paceFactor = 2
	// resumeFor is how long an incident stays open for a new leader to observe its polls.
	resumeFor = time.Minute
)

// Finding is a session that cannot obtain jobs which the configured one can.
type Finding struct {
	Status  event.Status // blind or partial
	Session Session
	// Resumed is true if it is only known from the last leader's event, and has no Session.
	Resumed bool
}

// Resume carries on an incident that an earlier leader opened. Call it before See.
func (o *Observer) Resume(now time.Time, status event.Status) {
	o.finding = &Finding{Status: status, Resumed: true}
	o.held, o.heldUntil = o.finding, now.Add(resumeFor)
}

// CanaryFailed takes a worker's own report that it can obtain none of the pending
// jobs. That needs no further polls, and no other worker's poll disproves it.
func (o *Observer) CanaryFailed(session Session, until time.Time) {
	o.held, o.heldUntil = &Finding{Status: event.Blind, Session: session}, until
}

// disprove takes a poll that can obtain other jobs, which ends blind, or the job itself, which ends partial too.
func (o *Observer) disprove(obtained bool) {
	if o.finding != nil && (obtained || o.finding.Status == event.Blind) {
		o.finding = nil
		if o.held != nil && o.held.Resumed {
			o.held = nil
		}
	}
}

// Finding returns what the polls show, or nil if they show no fault.
func (o *Observer) Finding(now time.Time) *Finding {
	held := o.held
	if now.After(o.heldUntil) {
		held = nil
	}
	switch {
	case held != nil && !held.Resumed:
		return held
	case o.blind(now):
		return &Finding{Status: event.Blind, Session: o.streak.session}
	}
	if j := o.neglected(now); j != nil {
		return &Finding{Status: event.Partial, Session: j.misses.session}
	}
	return held
}

// Report notes that a finding has become the queue's state. Until a poll disproves
// it, a job that leaves the queue in some other way does not start the wait again.
func (o *Observer) Report(finding *Finding) {
	o.finding = finding
	for i := range o.pollers {
		p := &o.pollers[i]
		p.blamed = p.blamed || o.reported(event.Blind) && p.alike(finding.Session)
	}
}

func (o *Observer) reported(status event.Status) bool {
	return o.finding != nil && o.finding.Status == status
}

func (m misses) enough() bool { return m.count >= minMisses && m.last.Sub(m.first) >= minSpan }

func (o *Observer) blind(now time.Time) bool {
	if !o.streak.enough() || len(o.jobs) == 0 {
		return false
	}
	if o.reported(event.Blind) {
		return true
	}
	wait := max(blindAfter, paceFactor*o.pace)
	if o.streak.session.FromStatistics {
		wait += blindAfter
	}
	if o.streak.missed < minMisses {
		// The jobs may have a worker of their own, which is as slow as the config allows.
		if o.stalledAfter == 0 {
			return false
		}
		wait = max(wait, o.stalledAfter)
	}
	// Jobs that were there when a worker last obtained one may simply be its backlog.
	waited := now.Sub(firstSince(o.jobs, o.servedAt, now))
	return waited >= wait || o.stalledAfter > 0 && now.Sub(o.streak.first) >= max(o.stalledAfter, blindAfter)
}

// neglected returns the oldest job that no poll could obtain for stalledAfter, while polls obtained others.
func (o *Observer) neglected(now time.Time) *job {
	if o.stalledAfter == 0 {
		return nil
	}
	var oldest *job
	for _, j := range o.jobs {
		m := j.misses
		if !m.enough() || oldest != nil && oldest.since.Before(j.since) {
			continue
		}
		waited := j.overdue || min(now.Sub(j.since), now.Sub(j.answeredAt)) >= o.stalledAfter
		observed := o.reported(event.Partial) || m.last.Sub(m.first) >= o.stalledAfter/2
		// A poll for another tenant that takes nothing shows only that its tenant is idle.
		others := o.takenAt.After(j.since) || m.outcome > OtherTenant && o.servedAt.After(j.since)
		// Where polls have long obtained nothing at all, the queue is about to be blind.
		others = others && (o.reported(event.Partial) || !o.streak.enough() || now.Sub(o.streak.first) < o.stalledAfter/2)
		if waited && observed && others {
			oldest = j
		}
	}
	return oldest
}
