package history

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxEventBytes is far above the 1 MiB that NATS takes by default.
	maxEventBytes = 16 << 20
	// maxSkipped bounds the search for a line's end, as a file may have none.
	maxSkipped = 8 << 10
)

var errCutOff = errors.New("the event is cut off")

// objects splits text into JSON objects, whether they stand a line each, are
// indented, or are in arrays. The decoders at hand do not tell lines, and stop
// at the byte order marks in the middle of files that were joined.
type objects struct {
	*bufio.Scanner
	line  int    // on which the current object begins
	count uint64 // with those that were skipped
	// skip, if set, may pass over a line that blindspot wrote, which is far
	// quicker than finding an object's end.
	skip func(line []byte) bool

	// How far the current object has been read.
	length, depth, newlines int
	quoted                  bool
}

func newObjects(text io.Reader) *objects {
	// Only UTF-16 goes through the decoder, which would read UTF-8 in small pieces.
	buffered := bufio.NewReader(text)
	if first, _ := buffered.Peek(1); len(first) == 1 && first[0] >= 0xfe {
		text = transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
	} else {
		text = buffered
	}
	o := &objects{Scanner: bufio.NewScanner(text), line: 1}
	o.Buffer(make([]byte, 64<<10), maxEventBytes+1)
	o.Split(o.split)
	return o
}

func (o *objects) split(data []byte, atEOF bool) (int, []byte, error) {
	rest := bytes.TrimLeft(data, " \t\r\n[],\x1a\ufeff")
	o.line += o.newlines + bytes.Count(data[:len(data)-len(rest)], []byte("\n"))
	o.newlines = 0
	if after := o.skipLines(rest); len(after) < len(rest) {
		advance, object, err := o.split(after, atEOF)
		return len(data) - len(after) + advance, object, err
	}
	skipped := len(data) - len(rest)
	if len(rest) == 0 || !utf8.FullRune(rest) && !atEOF {
		return skipped, nil, nil
	}
	if rest[0] != '{' {
		return 0, nil, errors.New("not a JSON object")
	}
	ended := o.advance(rest)
	object := rest[:min(o.length, len(rest))]
	switch {
	case ended && o.depth == 0:
		if !utf8.Valid(object) {
			return 0, nil, errors.New("the text is neither UTF-8 nor UTF-16 with a byte order mark")
		}
		o.newlines, o.length = bytes.Count(object, []byte("\n")), 0
		o.count++
		return skipped + len(object), object, nil
	case !atEOF && len(rest) < maxEventBytes && (!ended || len(bytes.TrimSpace(rest[o.length:])) == 0):
		return skipped, nil, nil
	case ended && len(bytes.TrimSpace(rest[o.length:])) > 0 || bytes.Count(rest, []byte(`"specversion"`)) > 1:
		return 0, nil, errors.New("the event is cut off, and more follows: delete what is left of it")
	case atEOF:
		return 0, nil, errCutOff
	default:
		return 0, nil, fmt.Errorf("the event is longer than %d MiB", maxEventBytes>>20)
	}
}

// skipLines returns what follows the skipped lines with which text begins. The
// first object is never skipped, so that a file of something else is refused.
func (o *objects) skipLines(text []byte) []byte {
	for o.skip != nil && o.count > 0 && o.length == 0 {
		end := bytes.IndexByte(text[:min(len(text), maxSkipped)], '\n')
		if line := bytes.TrimSuffix(text[:max(end, 0)], []byte("\r")); !ownLine(line) || !o.skip(line) {
			break
		}
		text = text[end+1:]
		o.line++
		o.count++
	}
	return text
}

// advance goes on through the object with which text begins. It reports whether
// it has ended: at its last brace, or at a line's end within a string.
func (o *objects) advance(text []byte) (ended bool) {
	i, quoted := o.length, o.quoted
	for ; i < len(text) && !ended; i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted && c == '\n':
			o.length, o.quoted = i, quoted
			return true
		case quoted:
		case c == '{':
			o.depth++
		case c == '}':
			o.depth--
			ended = o.depth == 0
		}
	}
	o.length, o.quoted = i, quoted
	return ended
}
