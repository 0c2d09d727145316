package ledger

import (
	"slices"
	"time"
)

// Receipt is a message that Slack has.
type Receipt struct {
	TS        string // empty from a webhook
	Keys      []string
	Broadcast bool
}

// Trying records a reply that is about to be posted, so that it can be
// recognised even where threads cannot be read.
func (l *Ledger) Trying(send *Send) {
	if thread := l.Threads[send.thread]; thread != nil && !send.Edits && send.TS != "" {
		thread.Tried = send.Keys
	}
}

// Sent records that Slack took a request. A post comes back with a ts.
func (l *Ledger) Sent(send *Send, ts string, now time.Time) {
	if !send.Edits {
		channel := l.Channel(send.Channel)
		channel.Posted, channel.Dropped = now, channel.Dropped-send.dropped
		l.Found(send.Channel, Receipt{TS: ts, Keys: send.Keys, Broadcast: send.Broadcast}, now)
	} else if thread := l.Threads[send.thread]; thread != nil {
		thread.Shown = send.revision
	}
}

// Found crosses off whatever a message carries, and reports whether any of it was waiting.
func (l *Ledger) Found(channel string, r Receipt, now time.Time) (news bool) {
	for _, s := range l.Stories {
		if s.Opening != nil && slices.Contains(r.Keys, s.Key) {
			l.posted(s, channel, r, now)
			news = true
		}
		// Notes are posted in order, so those before one that arrived have arrived too.
		arrived := 0
		for i, note := range s.Notes {
			if slices.Contains(r.Keys, note.Key) {
				arrived = i + 1
			}
		}
		if arrived == 0 {
			continue
		}
		if slices.ContainsFunc(s.Notes[:arrived], Note.loud) {
			s.Alerted = now
		}
		s.Notes, s.Aired, news = slices.Delete(s.Notes, 0, arrived), s.Aired || r.Broadcast, true
		if thread := l.Threads[s.Thread]; thread != nil {
			thread.LastReply, thread.Tried = max(thread.LastReply, r.TS), nil
		}
	}
	return news
}

func (l *Ledger) posted(s *Story, channel string, r Receipt, now time.Time) {
	s.Opening, s.Thread, s.Alerted = nil, r.Keys[0], now
	if l.Threads[s.Thread] == nil {
		l.Threads[s.Thread] = &Thread{Channel: channel, TS: r.TS}
	}
	if s.Revised {
		l.revise(s)
	}
}

// Doubt records that posts to a channel since a time may have arrived unacknowledged.
func (l *Ledger) Doubt(channel string, since time.Time) {
	if c := l.Channel(channel); !l.webhook() && (c.Doubt.IsZero() || since.Before(c.Doubt)) {
		c.Doubt = since
	}
}

// DoubtAll records that anything now waiting may have been posted since a time.
func (l *Ledger) DoubtAll(since time.Time) {
	for _, s := range l.Stories {
		if s.waiting() > 0 {
			l.Doubt(l.channel(s), since)
		}
	}
}

// Unsure returns copies of a channel's threads that may have a reply of ours unacknowledged.
func (l *Ledger) Unsure(channel string) (threads []Thread) {
	for _, thread := range l.Threads {
		if thread.Channel == channel && thread.TS != "" && len(thread.Tried) > 0 {
			threads = append(threads, *thread)
		}
	}
	return threads
}

// NoReplies records that Slack refuses replies in a request's thread. They go to the channel instead.
func (l *Ledger) NoReplies(send *Send) {
	if thread := l.Threads[send.thread]; thread != nil {
		thread.Flat, thread.Tried = true, nil
	}
}

// Gone gives up a request's thread. Its open stories are posted afresh.
func (l *Ledger) Gone(send *Send) {
	thread := l.Threads[send.thread]
	if thread == nil {
		return
	}
	thread.TS = ""
	for _, s := range l.Stories {
		if s.Thread == send.thread && s.open() {
			s.Key, s.Thread, s.Opening, s.Notes, s.Revised = key(s.Key), "", new(s.Now), nil, false
		}
	}
}

// Refused records that a request's channel was refused. If the config has since
// named another channel, the thread moves there, and Refused reports true.
func (l *Ledger) Refused(send *Send) bool {
	moved := func(s *Story) bool { return s.Thread == send.thread && l.route(s).Channel != send.Channel }
	if send.thread == "" || !slices.ContainsFunc(l.Stories, moved) {
		return false
	}
	l.Gone(send)
	return true
}
