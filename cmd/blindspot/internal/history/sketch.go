package history

import (
	"bytes"

	"github.com/blindspot-pg/blindspot/event"
)

// ownStart is how blindspot begins each event that it writes.
const ownStart = `{"specversion":"`

// ownLine reports whether a line looks like one whole event as blindspot wrote it.
func ownLine(line []byte) bool {
	return bytes.HasPrefix(line, []byte(ownStart)) && bytes.HasSuffix(line, []byte("}}")) && !bytes.Contains(line[1:], []byte(`{"spec`))
}

// sketcher reads from such lines the little that a search needs, at a tenth of
// the cost of decoding them.
type sketcher struct {
	last  event.Event // its strings are used again
	calm  event.State // stands for every state outside an incident
	valid bool
}

// sketch returns the envelope without its ID and, of a state, no more than its
// incident, opening time and mark of a drill. It fails on a line laid out otherwise.
func (s *sketcher) sketch(line []byte) (e event.Event, ok bool) {
	s.valid = true
	_, rest := s.field(line, ownStart+event.SpecVersion+`","id":"`)
	source, rest := s.field(rest, `,"source":"`)
	kind, rest := s.field(rest, `,"type":"`)
	queue, rest := s.field(rest, `,"subject":"`)
	at, data := s.field(rest, `,"time":"`)
	if !s.valid || s.last.Time.UnmarshalText(at) != nil {
		return e, false
	}
	reuse(&s.last.Source, source)
	reuse(&s.last.Type, kind)
	reuse(&s.last.Queue, queue)
	if e = s.last; e.Type != event.TypeState {
		return e, true
	}
	place := bytes.Index(data, []byte(`incident"`))
	if place < 0 {
		e.State = &s.calm
		return e, true
	}
	incident, rest := s.field(data[max(place-2, 0):], `,"incident":"`)
	_, rest = s.field(rest, `,"phase":"`)
	opened, rest := s.field(rest, `,"opened_at":"`)
	e.State = &event.State{Incident: string(incident), Drill: bytes.HasSuffix(rest, []byte(`,"drill":true}}`))}
	if !e.State.Drill && bytes.Contains(rest, []byte(`drill"`)) {
		return e, false
	}
	return e, s.valid && e.State.OpenedAt.UnmarshalText(opened) == nil
}

// field returns the string that follows lead, which must have no escapes.
func (s *sketcher) field(text []byte, lead string) (value, rest []byte) {
	rest, found := bytes.CutPrefix(text, []byte(lead))
	end := bytes.IndexByte(rest, '"')
	if !found || end < 0 || bytes.IndexByte(rest[:end], '\\') >= 0 {
		s.valid = false
		return nil, nil
	}
	return rest[:end], rest[end+1:]
}

func reuse(text *string, value []byte) {
	if *text != string(value) {
		*text = string(value)
	}
}

// skipper returns what tells the lines that a filter does not need decoded, or nil if it needs all.
func skipper(filter Filter) func(line []byte) bool {
	narrow := len(filter.Queues) > 0 || !filter.Since.IsZero() || !filter.Until.IsZero() || filter.sketched != nil
	if !narrow && filter.containing == nil {
		return nil
	}
	var sketcher sketcher
	return func(line []byte) bool {
		if wanted := bytes.Contains(line, filter.containing); !wanted || !narrow {
			return !wanted
		}
		e, ok := sketcher.sketch(line)
		return ok && (!filter.Matches(e) || filter.sketched != nil && filter.sketched(e))
	}
}
