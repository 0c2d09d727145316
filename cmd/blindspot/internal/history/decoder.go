package history

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxEventBytes is far above the 1 MiB that NATS accepts by default.
const maxEventBytes = 16 << 20

// specVersionKey occurs once in every event.
var specVersionKey = []byte(`"specversion"`)

var errCutOff = errors.New("the event is cut off")

// decoder splits a file into JSON objects, whether they are on a line each,
// indented or in arrays.
type decoder struct {
	json    *json.Decoder
	text    *io.LimitedReader
	unread  *bytes.Buffer // what an earlier json.Decoder had read ahead
	newline lineCounter
	object  json.RawMessage
}

type lineCounter int

func (c *lineCounter) Write(text []byte) (int, error) {
	*c += lineCounter(bytes.Count(text, []byte("\n")))
	return len(text), nil
}

func newDecoder(file io.Reader) *decoder {
	d := &decoder{unread: new(bytes.Buffer)}
	d.text = &io.LimitedReader{R: io.TeeReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), &d.newline)}
	d.json = json.NewDecoder(d.text)
	return d
}

// next returns the next object, or io.EOF after the last.
func (d *decoder) next() ([]byte, error) {
	d.object, d.text.N = nil, maxEventBytes
	if err := d.skipToValue(); err != nil {
		return nil, err
	}
	if err := d.json.Decode(&d.object); err != nil {
		return nil, d.explain(err)
	}
	switch {
	case d.object[0] != '{':
		return nil, errors.New("not a JSON object")
	case !utf8.Valid(d.object):
		return nil, errors.New("the text is neither UTF-8 nor UTF-16 with a byte order mark")
	}
	return d.object, nil
}

// skipToValue passes over the brackets of arrays, and over the byte order marks
// and end-of-file characters that Windows leaves between joined files.
func (d *decoder) skipToValue() error {
	for {
		more := d.json.More() // it also skips white space
		var first [1]byte
		_, _ = d.json.Buffered().Read(first[:]) // at the end of the file there is none
		switch {
		case !more || first[0] == '[':
			if _, err := d.json.Token(); err != nil {
				return err
			}
		case first[0] == '\x1a' || bytes.IndexByte([]byte("\ufeff"), first[0]) >= 0:
			d.unread = bytes.NewBuffer(d.readAhead()[1:])
			d.json = json.NewDecoder(io.MultiReader(d.unread, d.text))
		default:
			return nil
		}
	}
}

// readAhead returns the text that has been read from the file and not yet decoded.
func (d *decoder) readAhead() []byte {
	text, _ := io.ReadAll(d.json.Buffered()) // reading from memory cannot fail
	return append(text, d.unread.Bytes()...)
}

// line returns the line on which the current object, or the invalid text, begins.
func (d *decoder) line() int {
	rest := bytes.TrimLeft(append(bytes.Clone(d.object), d.readAhead()...), ", \t\r\n")
	return 1 + int(d.newline) - bytes.Count(rest, []byte("\n"))
}

// explain tells a file that ends inside its last event from one that is damaged.
func (d *decoder) explain(err error) error {
	if d.text.N == 0 {
		return fmt.Errorf("the event is longer than %d MiB", maxEventBytes>>20)
	}
	if _, err := d.unread.ReadFrom(d.text); err != nil {
		return err
	}
	// An editor may have added a newline in the middle of a string.
	rest := bytes.TrimSpace(d.readAhead())
	unfinished := errors.Is(json.NewDecoder(bytes.NewReader(rest)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF)
	if unfinished && bytes.Count(rest, specVersionKey) <= 1 {
		return errCutOff
	}
	return fmt.Errorf("not valid JSON (%w); if an event is cut off here, delete what is left of it", err)
}
