// Package observer judges the real worker by its polls. It follows how long each
// job has waited, chooses the job that polls should be tried on, and says when
// their outcomes show a session that cannot obtain jobs. It is pure; time is passed in.
package observer

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// askAfter is how long a job waits before polls are tried on it. Most are taken sooner.
	askAfter = time.Second
	// MaxCandidates bounds the jobs that are searched for one that is not paused.
	MaxCandidates = 1000
)

// job is a pending job.
type job struct {
	since time.Time // when it was first seen
	// answeredAt is when a poll last obtained it, or it was found to wait on purpose.
	answeredAt time.Time
	misses     misses // since then
	// overdue is true if it was already waiting in an incident that an earlier leader opened.
	overdue bool
}

// Observer observes one queue.
type Observer struct {
	stalledAfter time.Duration

	jobs   map[string]*job // by key
	newest time.Time       // when the latest new job was seen

	// servedAt is the last sign that some worker obtains jobs, and takenAt the last that one took a job.
	servedAt, takenAt time.Time
	// pace is how long new jobs have lately waited for such a sign, while there has been a backlog.
	pace time.Duration
	// streak is the polls since servedAt that could obtain nothing.
	streak misses
	// answeredAt is the latest job.answeredAt.
	answeredAt time.Time

	pollers []poller
	// finding is the last one, until a poll disproves it.
	finding *Finding
	// held is a finding that stands without polls, until a time.
	held      *Finding
	heldUntil time.Time
}

// New returns an observer. A stalledAfter of 0 means that jobs may wait for any time.
func New(stalledAfter time.Duration) *Observer {
	return &Observer{stalledAfter: stalledAfter}
}

// See takes the keys of the pending jobs. One that was given before and is missing has left the queue.
func (o *Observer) See(now time.Time, keys []string) {
	before, stayed := o.jobs, 0
	o.jobs = make(map[string]*job, len(keys))
	var arrived bool
	for _, key := range keys {
		if o.jobs[key] != nil {
			continue
		}
		if j := before[key]; j != nil {
			o.jobs[key] = j
			stayed++
		} else {
			o.jobs[key], arrived = &job{since: now, overdue: before == nil && o.finding != nil}, true
		}
	}
	if stayed < len(before) {
		o.served(now, before)
		o.takenAt = now
	}
	if arrived {
		o.newest = now
	}
	if stayed == 0 && before != nil {
		o.pace, o.finding = 0, nil
	}
}

// Keys returns the keys that See was last given.
func (o *Observer) Keys() []string { return slices.Collect(maps.Keys(o.jobs)) }

// OldestWait returns the longest time that a job has been seen to be pending.
func (o *Observer) OldestWait(now time.Time) time.Duration {
	return now.Sub(firstSince(o.jobs, time.Time{}, now))
}

// firstSince returns when the first of the jobs that came at or after from was seen; otherwise none.
func firstSince(jobs map[string]*job, from, none time.Time) time.Time {
	first := none
	for _, j := range jobs {
		if !j.since.Before(from) && j.since.Before(first) {
			first = j.since
		}
	}
	return first
}

// served takes a sign that some worker obtains jobs, and the jobs that waited for it.
func (o *Observer) served(now time.Time, waiting map[string]*job) {
	if o.finding == nil {
		o.pace = max(now.Sub(firstSince(waiting, o.servedAt, now)), o.pace/2)
	}
	o.servedAt, o.streak = now, misses{}
}

// Due returns when polls should next be tried on a job, which may be in the past; zero if never.
func (o *Observer) Due() time.Time {
	var due time.Time
	for _, j := range o.jobs {
		if at := o.dueAt(j); !at.IsZero() && (due.IsZero() || at.Before(due)) {
			due = at
		}
	}
	return due
}

// dueAt keeps the trigger quiet for most of the time in a backlog that polls can
// obtain. Only a job that came after the last answer is asked about soon.
func (o *Observer) dueAt(j *job) time.Time {
	switch {
	case j.since.After(o.answeredAt) || j.misses.count > 0:
		return j.since.Add(askAfter)
	case o.finding != nil || o.newest.After(o.answeredAt) && j.answeredAt.IsZero():
		return o.answeredAt.Add(askAfter)
	case o.stalledAfter == 0:
		return time.Time{}
	default:
		return o.answeredAt.Add(o.stalledAfter / 10)
	}
}

// Candidates returns the jobs that polls should now be tried on, best first: the
// oldest that no poll has obtained, and then the one that has gone longest without.
func (o *Observer) Candidates(now time.Time) []string {
	var keys []string
	for key, j := range o.jobs {
		if at := o.dueAt(j); !at.IsZero() && !at.After(now) {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b string) int {
		x, y := o.jobs[a], o.jobs[b]
		// Keys that are numbers usually rise with time.
		return cmp.Or(x.answeredAt.Compare(y.answeredAt), x.since.Compare(y.since), len(a)-len(b), strings.Compare(a, b))
	})
	return keys[:min(len(keys), MaxCandidates)]
}

// Skip takes a candidate that waits on purpose, or has gone.
func (o *Observer) Skip(now time.Time, key string) {
	if j := o.jobs[key]; j != nil {
		if j.misses.count > 0 {
			o.streak = misses{}
		}
		j.answeredAt, j.misses, j.overdue, o.answeredAt = now, misses{}, false, now
	}
}

// Taken takes a sign from outside the list of jobs that a worker has one, such as its lock.
func (o *Observer) Taken(now time.Time) {
	o.finding = nil
	o.served(now, o.jobs)
	o.takenAt = now
}

// TakenAt returns when a job was last seen to be taken.
func (o *Observer) TakenAt() time.Time { return o.takenAt }

// Forget drops what polls have shown, as when the rules that they ran under have changed.
func (o *Observer) Forget() {
	for _, j := range o.jobs {
		j.misses = misses{}
	}
	for i := range o.pollers {
		o.pollers[i].blamed, o.pollers[i].relieved = false, 0
	}
	o.streak, o.held = misses{}, nil
}
