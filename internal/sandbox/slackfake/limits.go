package slackfake

import (
	"fmt"
	"regexp"
	"slices"
	"time"
	"unicode/utf16"
)

const (
	maxBlocks      = 50
	maxBlockText   = 3000
	maxHeader      = 150
	maxParts       = 10 // fields of a section, elements of a context
	maxField       = 2000
	maxBlocksTotal = 13000 // not documented, but observed
	maxText        = 4000
	maxMetadata    = 4000 // Slack has a limit but gives no figure; this one is cautious

	postsPerMinute = 300 // in the whole workspace
	callsPerMinute = 50  // of each other method
)

var eventType = regexp.MustCompile(`^[\w-]+$`)

// hold is a Retry-After in force.
type hold struct{ from, until time.Time }

// length counts as Slack does, in UTF-16 units.
func length(text string) int { return len(utf16.Encode([]rune(text))) }

func (s *Server) violate(format string, args ...any) {
	s.violations = append(s.violations, fmt.Sprintf(format, args...))
}

// checkContent returns Slack's error code for content that it would refuse.
func (s *Server) checkContent(c Content) string {
	total := 0
	for _, text := range c.texts() {
		total += length(text.Text)
	}
	code := ""
	switch {
	case c.Text == "" && len(c.Blocks) == 0:
		code = "no_text"
	case length(c.Text) > maxText:
		code = "msg_too_long"
	case len(c.Blocks) > maxBlocks || slices.ContainsFunc(c.Blocks, invalid):
		code = "invalid_blocks"
	case total > maxBlocksTotal:
		code = "msg_blocks_too_long"
	}
	if code != "" {
		s.violate("%s: %.80q", code, c.Text)
	}
	return code
}

func invalid(b Block) bool {
	outside := func(limit int) func(Text) bool {
		return func(t Text) bool {
			known := t.Type == "mrkdwn" || t.Type == "plain_text" && !t.Verbatim
			return !known || t.Text == "" || length(t.Text) > limit
		}
	}
	switch b.Type {
	case "header":
		return b.Text == nil || b.Text.Type != "plain_text" || outside(maxHeader)(*b.Text)
	case "section":
		return b.Text == nil && len(b.Fields) == 0 || b.Text != nil && outside(maxBlockText)(*b.Text) ||
			len(b.Fields) > maxParts || slices.ContainsFunc(b.Fields, outside(maxField))
	case "context":
		return len(b.Elements) == 0 || len(b.Elements) > maxParts || slices.ContainsFunc(b.Elements, outside(maxBlockText))
	default:
		return b.Type != "divider"
	}
}

// throttle counts a call, and returns how long the caller should have waited.
func (s *Server) throttle(method, channel string, now time.Time) time.Duration {
	if held := s.holds[method]; now.Before(held.until) {
		// A request that was already on its way is not at fault.
		if now.Sub(held.from) > 500*time.Millisecond {
			s.violate("%s: called %s before Retry-After had passed", method, held.until.Sub(now))
		}
		return held.until.Sub(now)
	}
	perMinute := callsPerMinute
	if method == Post || method == Webhook {
		perMinute = postsPerMinute
		if wait := s.count("posts to "+channel, 1, s.options.Pace, now); wait > 0 {
			return wait
		}
	}
	return s.count(method, perMinute, 60*s.options.Pace, now)
}

func (s *Server) count(what string, limit int, window time.Duration, now time.Time) time.Duration {
	recent := slices.DeleteFunc(s.recent[what], func(at time.Time) bool { return now.Sub(at) >= window })
	s.recent[what] = recent
	if len(recent) >= limit {
		s.violate("%s: more than %d in %s", what, limit, window)
		return window - now.Sub(recent[0])
	}
	s.recent[what] = append(recent, now)
	return 0
}
