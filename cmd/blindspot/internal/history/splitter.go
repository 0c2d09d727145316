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
	// maxEventBytes is far above the 1 MiB that NATS accepts by default.
	maxEventBytes = 16 << 20
	// separators include the byte order marks and end-of-file characters that Windows leaves between joined files.
	separators = " \t\r\n,[]\ufeff\x1a"
)

// specVersionKey occurs once in every event.
var specVersionKey = []byte(`"specversion"`)

var (
	errCutOff  = errors.New("the event is cut off")
	errDamaged = errors.New("not valid JSON; if an event is cut off here, delete what is left of it")
)

// splitter cuts a file into JSON objects, whether they are on a line each, indented or
// in arrays. It only matches braces, which is several times as fast as a json.Decoder.
type splitter struct {
	scanner *bufio.Scanner
	// line is where the current object, or the invalid text, begins.
	line int
}

func newSplitter(file io.Reader) *splitter {
	s := &splitter{scanner: bufio.NewScanner(fullReader{transform.NewReader(file, unicode.BOMOverride(transform.Nop))}), line: 1}
	s.scanner.Buffer(make([]byte, 64<<10), maxEventBytes)
	s.scanner.Split(s.split)
	return s
}

// fullReader fills each buffer, since a Scanner reads a long object from its start again after each read.
type fullReader struct{ io.Reader }

func (r fullReader) Read(buffer []byte) (int, error) {
	n, err := io.ReadFull(r.Reader, buffer)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	return n, err
}

// next returns the next object, which is valid until the next call, or io.EOF after the last.
func (s *splitter) next() ([]byte, error) {
	s.line += bytes.Count(s.scanner.Bytes(), []byte("\n"))
	switch {
	case s.scanner.Scan() && utf8.Valid(s.scanner.Bytes()):
		return s.scanner.Bytes(), nil
	case errors.Is(s.scanner.Err(), bufio.ErrTooLong):
		return nil, fmt.Errorf("the event is longer than %d MiB", maxEventBytes>>20)
	case s.scanner.Err() != nil:
		return nil, s.scanner.Err()
	case s.scanner.Bytes() != nil:
		return nil, errors.New("the text is neither UTF-8 nor UTF-16 with a byte order mark")
	}
	return nil, io.EOF
}

// split is a bufio.SplitFunc.
func (s *splitter) split(text []byte, atEOF bool) (advance int, object []byte, err error) {
	rest := bytes.TrimLeft(text, separators)
	skipped := len(text) - len(rest)
	s.line += bytes.Count(text[:skipped], []byte("\n"))
	if len(rest) == 0 || !atEOF && !utf8.FullRune(rest) {
		return skipped, nil, nil
	}
	if rest[0] != '{' {
		return 0, nil, errors.New("not a JSON object")
	}
	length, closed := objectLength(rest)
	switch {
	case bytes.Count(rest[:length], specVersionKey) > 1:
		return 0, nil, errDamaged
	case closed:
		return skipped + length, rest[:length], nil
	case len(bytes.TrimSpace(rest[length:])) > 0:
		return 0, nil, errDamaged
	case atEOF:
		return 0, nil, errCutOff
	}
	return skipped, nil, nil
}

// objectLength finds the brace that closes the first. It gives up at a line break within a string.
func objectLength(text []byte) (length int, closed bool) {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '{':
			depth++
		case '}':
			depth--
			if depth == 0 {
				return i + 1, true
			}
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				switch text[i] {
				case '\\':
					i++
				case '\n':
					return i, false
				}
			}
		}
	}
	return len(text), false
}
