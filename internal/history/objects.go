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

// maxEventBytes is far above the 1 MiB that NATS takes by default.
const maxEventBytes = 16 << 20

var errCutOff = errors.New("the event is cut off")

// objects splits text into JSON objects, whether they stand a line each, are
// indented, or are in arrays. The decoders at hand do not tell lines, and stop
// at the byte order marks in the middle of files that were joined.
type objects struct {
	*bufio.Scanner
	line  int // on which the current object begins
	count int

	newlines int // in the current object
}

func newObjects(text io.Reader) *objects {
	o := &objects{Scanner: bufio.NewScanner(transform.NewReader(text, unicode.BOMOverride(transform.Nop))), line: 1}
	o.Buffer(make([]byte, 64<<10), maxEventBytes+1)
	o.Split(o.split)
	return o
}

func (o *objects) split(data []byte, atEOF bool) (int, []byte, error) {
	rest := bytes.TrimLeft(data, " \t\r\n[],\x1a\ufeff")
	skipped := len(data) - len(rest)
	o.line += o.newlines + bytes.Count(data[:skipped], []byte("\n"))
	o.newlines = 0
	if len(rest) == 0 || !utf8.FullRune(rest) && !atEOF {
		return skipped, nil, nil
	}
	if rest[0] != '{' {
		return 0, nil, errors.New("not a JSON object")
	}
	object := rest[:objectLength(rest)]
	switch {
	case len(object) > 0 && !utf8.Valid(object):
		return 0, nil, errors.New("the text is neither UTF-8 nor UTF-16 with a byte order mark")
	case len(object) > 0:
		o.newlines = bytes.Count(object, []byte("\n"))
		o.count++
		return skipped + len(object), object, nil
	case !atEOF && len(rest) < maxEventBytes:
		return skipped, nil, nil
	case bytes.Contains(rest, []byte("\n{")) || bytes.Count(rest, []byte(`"specversion"`)) > 1:
		return 0, nil, errors.New("the event is cut off, and others follow: delete what is left of it")
	case atEOF:
		return 0, nil, errCutOff
	default:
		return 0, nil, fmt.Errorf("the event is longer than %d MiB", maxEventBytes>>20)
	}
}

// objectLength returns the length of the object with which text begins, or 0 if it does not end.
func objectLength(text []byte) int {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return i + 1
			}
		}
	}
	return 0
}
