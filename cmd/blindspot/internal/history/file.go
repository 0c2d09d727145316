package history

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// File is a file of events, as `replay --json` writes it.
type File struct {
	name     string
	file     *os.File
	warn     func(string)
	warned   bool
	progress func(string)
}

// OpenFile opens a file, or stdin if path is "-". A pipe is first copied to a
// temporary file, because finding an incident takes two reads. warn is called
// if the last event is cut off.
func OpenFile(ctx context.Context, path string, stdin io.Reader, warn func(string)) (*File, error) {
	name, pipe := "standard input", stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return &File{name: path, file: file, warn: warn}, nil
		}
		defer file.Close()
		name, pipe = path, file
	}
	file, err := copyToTemp(ctx, pipe)
	if err != nil {
		return nil, err
	}
	return &File{name: name, file: file, warn: warn}, nil
}

func copyToTemp(ctx context.Context, pipe io.Reader) (*os.File, error) {
	file, err := os.CreateTemp("", "blindspot-")
	if err != nil {
		return nil, fmt.Errorf("reading a pipe needs a temporary file: %w; set TMPDIR, or name a file", err)
	}
	_ = os.Remove(file.Name()) // it lasts while it is open

	// A read from a terminal cannot be interrupted, so it may outlive this call.
	copied := make(chan error, 1)
	go func() {
		_, err := io.Copy(file, pipe)
		copied <- err
	}()
	select {
	case err = <-copied:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// Close releases the file.
func (f *File) Close() { _ = f.file.Close() }

// OnProgress implements Source.
func (f *File) OnProgress(report func(step string)) { f.progress = report }

// Read implements Source. An event that the file holds twice is visited once.
func (f *File) Read(ctx context.Context, filter Filter, visit func(Record) error) error {
	order := timeOrder{}
	var seen *eventSet // nil while the file is in order, and so cannot repeat an event
	return f.scan(ctx, filter, math.MaxUint64, func(r Record) error {
		if seen == nil && !order.advances(r) {
			seen = newEventSet()
			err := f.scan(ctx, filter, r.position-1, func(earlier Record) error {
				seen.add(earlier)
				return nil
			})
			if err != nil {
				return err
			}
		}
		if seen != nil && !seen.add(r) {
			return nil
		}
		return visit(r)
	})
}

// scan visits the selected events up to a position, duplicates included.
func (f *File) scan(ctx context.Context, filter Filter, last uint64, visit func(Record) error) error {
	objects := newSplitter(io.NewSectionReader(f.file, 0, math.MaxInt64))
	for position := uint64(1); position <= last && ctx.Err() == nil; position++ {
		message, err := objects.next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, errCutOff) && position > 1:
			f.warnCutOff(objects.line)
			return nil
		case err != nil:
			return f.errorAt(objects.line, err)
		}
		if f.progress != nil && position%progressEvery == 0 {
			f.progress(f.name + ": read " + humanize.Count(int64(position), "event"))
		}
		// An object that is not an event is always parsed, so that it is refused.
		if !bytes.Contains(message, filter.containing) && bytes.Contains(message, specVersionKey) {
			continue
		}
		r, err := parseRecord(bytes.Clone(message), position)
		if err != nil {
			return f.errorAt(objects.line, err)
		}
		if !filter.Matches(r.Event) {
			continue
		}
		if err := visit(r); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (f *File) warnCutOff(line int) {
	if !f.warned {
		f.warn(fmt.Sprintf("%s:%d: the last event is cut off, and is left out", f.name, line))
	}
	f.warned = true
}

func (f *File) errorAt(line int, err error) error {
	return fmt.Errorf("%s:%d: %w; the file must hold what `blindspot replay --json` writes", f.name, line, err)
}

func (f *File) find(ctx context.Context, id string) (Record, error) {
	var found Record
	err := f.scan(ctx, ofIncident(id), math.MaxUint64, func(r Record) error {
		if id == "" || r.incident() == id {
			found = preferred(found, r)
		}
		return nil
	})
	return found, err
}

func (f *File) readAround(ctx context.Context, first Record, visit func(Record) error) error {
	return f.Read(ctx, Filter{Queues: []string{first.Queue}, containing: []byte(first.Queue)}, func(r Record) error {
		// Joined files can come from databases that each have a queue of this name.
		if r.Source != first.Source {
			return nil
		}
		return visit(r)
	})
}
