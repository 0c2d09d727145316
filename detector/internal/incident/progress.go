package incident

import (
	"slices"
	"time"
)

// Progress tells a queue that nobody works from one that is merely long.
type Progress struct {
	after time.Duration

	since   time.Time // of the last sign of progress; zero while nothing waits
	jobs    []uint64  // pending at the last probe, sorted
	crowded bool      // too many to list

	askedAt time.Time // of the last call of Learn
}

// NewProgress returns a tracker that calls a queue stalled after the given time;
// never, if that is zero. stalledAt is when it is known to have been stalled, or zero.
func NewProgress(after time.Duration, stalledAt time.Time) *Progress {
	p := &Progress{after: after}
	if !stalledAt.IsZero() {
		p.since = stalledAt.Add(-after)
	}
	return p
}

// Reset starts the wait afresh, as when the worker could not have taken a job.
func (p *Progress) Reset() { *p = Progress{after: p.after} }

// See takes the hashes of the pending jobs' keys, which it keeps. With crowded,
// there are too many and the list means nothing.
func (p *Progress) See(now time.Time, jobs []uint64, crowded bool) {
	if len(jobs) == 0 && !crowded {
		p.Reset()
		return
	}
	slices.Sort(jobs)
	gone := func(job uint64) bool {
		_, found := slices.BinarySearch(jobs, job)
		return !found
	}
	// It is progress if a listed job has gone, or if the queue has become short enough to list.
	if p.since.IsZero() || !crowded && (p.crowded || slices.ContainsFunc(p.jobs, gone)) {
		p.since = now
	}
	p.jobs, p.crowded = jobs, crowded
}

// Due returns when Learn should next be called; zero if it need not be.
func (p *Progress) Due() time.Time {
	if p.after == 0 || p.since.IsZero() {
		return time.Time{}
	}
	const checks = 10
	due := p.since.Add(p.after / checks)
	if p.askedAt.After(p.since) {
		due = p.askedAt.Add(p.after / checks)
	}
	// The verdict itself rests on a fresh answer.
	if deadline := p.since.Add(p.after); p.askedAt.Before(deadline) && deadline.Before(due) {
		return deadline
	}
	return due
}

// Learn takes what the list of jobs does not show: whether a job is locked or was
// taken from a crowded queue, or all wait on purpose.
func (p *Progress) Learn(now time.Time, active bool) {
	if active {
		p.since = now
	}
	p.askedAt = now
}

// Quiet returns how long jobs have waited with no sign of progress.
func (p *Progress) Quiet(now time.Time) time.Duration {
	if p.since.IsZero() {
		return 0
	}
	return now.Sub(p.since)
}

// Stalled reports whether no job has been taken for the whole time.
func (p *Progress) Stalled() bool {
	return p.after > 0 && !p.since.IsZero() && p.askedAt.Sub(p.since) >= p.after
}
