package ledger

import (
	"maps"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/notifier/internal/wording"
)

// Tick queues the reminders that are due and forgets what is done with. It
// reports whether anything changed.
func (l *Ledger) Tick(now time.Time) bool {
	changed := false
	for _, s := range l.Stories {
		if !s.open() || s.waiting() > 0 || s.Muted || now.Sub(s.Alerted) < remindEvery || l.webhook() {
			continue
		}
		// While a queue is unwatched nobody knows that its incident goes on.
		if s.topic() == heartbeats || s.topic() == incidents && !l.latest(s.Queue, heartbeats).open() {
			l.note(s, reminder(s, now))
			changed = true
		}
	}
	return l.prune(now) || changed
}

func reminder(s *Story, now time.Time) Note {
	return Note{Key: key(s.Key, now.UnixNano()), Kind: wording.Reminder, Facts: s.Now, Loud: true}
}

func (l *Ledger) prune(now time.Time) bool {
	// A message is edited from all its stories, so they leave together.
	needed := map[string]bool{}
	for _, s := range l.Stories {
		if thread := l.Threads[s.Thread]; thread != nil && (!l.done(s, now) || l.stale(thread) && !s.Now.Drill) {
			needed[s.Thread] = true
		}
	}
	before := len(l.Stories)
	l.Stories = slices.DeleteFunc(l.Stories, func(s *Story) bool { return !needed[s.Thread] && l.done(s, now) })
	maps.DeleteFunc(l.Threads, func(id string, _ *Thread) bool { return !needed[id] })

	backlog := map[string]int{}
	for _, s := range slices.Backward(slices.Clone(l.Stories)) {
		if channel := l.channel(s); s.Opening != nil && !s.open() {
			if backlog[channel]++; backlog[channel] > maxBacklog {
				l.Channel(channel).Dropped++
				l.forget(s)
			}
		}
	}
	return len(l.Stories) < before
}

func (l *Ledger) done(s *Story, now time.Time) bool {
	switch {
	case s.topic() == drills:
		return now.Sub(s.Now.Opened) > drillLife
	case s.topic() == headsUps:
		return now.Sub(s.Now.Since) > headsUpEvery && (s.waiting() == 0 || now.Sub(s.Now.Since) > forgetAfter)
	case s.open():
		return false
	}
	// The extra minute lets a return that is on its way find the thread.
	return now.Sub(s.Closed) > returnWindow+time.Minute && (s.waiting() == 0 || s.Muted && !l.owesEnd(s))
}

// owesEnd reports whether a message says that the story is open, and cannot be edited.
func (l *Ledger) owesEnd(s *Story) bool {
	thread := l.Threads[s.Thread]
	return thread != nil && thread.TS == "" && !s.open()
}

// SetSilences replaces the silences: for each queue, when its silence ends.
func (l *Ledger) SetSilences(silences map[string]time.Time) { l.silences = silences }

// hush mutes the stories of silenced queues. When a silence is over, what
// happened under it stays unsaid, and what is still open is said as it stands.
func (l *Ledger) hush(now time.Time) (changed bool) {
	l.Stories = slices.DeleteFunc(l.Stories, func(s *Story) bool {
		silenced := now.Before(l.silences[s.Queue]) && !s.Now.Drill
		if silenced == s.Muted {
			return false
		}
		s.Muted, changed = silenced, true
		if silenced {
			return false
		}
		s.Notes = slices.DeleteFunc(s.Notes, func(n Note) bool { return n.Kind != wording.Ended || !l.owesEnd(s) })
		switch {
		case s.Opening != nil && (!s.open() || s.topic() == headsUps):
			return true
		case s.Opening != nil:
			s.Opening = new(s.Now)
		case s.open() && s.topic() != headsUps:
			s.Notes = append(s.Notes, reminder(s, now))
		}
		return false
	})
	return changed
}

// Expected lists the queues whose heartbeats should be arriving.
func (l *Ledger) Expected() []string {
	var queues []string
	for queue := range l.routes {
		if _, known := l.Queues[queue]; !known {
			queues = append(queues, queue)
		}
	}
	for queue, watched := range l.Queues {
		if watched {
			queues = append(queues, queue)
		}
	}
	slices.Sort(queues)
	return queues
}

// Unheard records that a queue has sent no heartbeat since a time, and reports
// whether that changed anything.
func (l *Ledger) Unheard(queue string, since, now time.Time) bool {
	story, facts, id := l.latest(queue, heartbeats), wording.OfUnwatched(queue, since), key(queue, now.UnixNano())
	switch {
	case story.open():
		if _, listed := l.routes[queue]; listed || now.Sub(story.Now.Opened) < forgetAfter {
			return false
		}
		// No config that is known here lists the queue, and no detector is left to say so.
		delete(l.Queues, queue)
		for _, s := range []*Story{story, l.latest(queue, incidents)} {
			if s.open() {
				s.Now.Removed = true
				l.end(s, id+s.Key, now, now)
			}
		}
	case l.resumable(story, now):
		l.resume(story, id, facts)
	default:
		l.begin(queue, id, facts, now)
	}
	return true
}

// Heard records a queue's heartbeat, and reports whether it had been missed.
func (l *Ledger) Heard(queue string, now time.Time) bool {
	story := l.latest(queue, heartbeats)
	if !story.open() {
		return false
	}
	l.end(story, key(queue, now.UnixNano(), "heard"), now, now)
	return true
}
