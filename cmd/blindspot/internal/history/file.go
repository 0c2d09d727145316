package history

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"math"
	"os"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// File is a kept file of events, as `replay --json` writes it.
type File struct {
	name string
	warn func(string)
	// kept holds the events. For a pipe it is a temporary copy of what has been
	// read from rest so far, since a story takes two passes.
	kept *os.File
	rest io.ReadCloser

	size     int64 // 0 for a pipe
	passes   int
	progress func(string)
	warned   bool
}

// OpenFile opens a kept file, or stdin if path is "-". It tells warn if the last
// event is cut off.
func OpenFile(ctx context.Context, path string, stdin io.Reader, warn func(string)) (*File, error) {
	f, pipe := &File{name: "standard input", warn: warn}, io.NopCloser(stdin)
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return &File{name: path, warn: warn, kept: file, size: info.Size()}, nil
		}
		f.name, pipe = path, file
	}
	var err error
	if f.kept, err = os.CreateTemp("", "blindspot-"); err != nil {
		return nil, errors.Join(fmt.Errorf("reading a pipe needs a temporary file: %w; set TMPDIR, or name a file", err), pipe.Close())
	}
	// A read of a terminal cannot be interrupted, so it is left to a goroutine.
	rest, feed := io.Pipe()
	f.rest = rest
	go func() {
		defer pipe.Close()
		defer context.AfterFunc(ctx, func() { feed.CloseWithError(ctx.Err()) })()
		_, err := io.Copy(feed, pipe)
		feed.CloseWithError(err)
	}()
	return f, os.Remove(f.kept.Name())
}

// Close releases the file.
func (f *File) Close() {
	_ = f.kept.Close()
	if f.rest != nil {
		_ = f.rest.Close()
	}
}

// OnProgress implements Source.
func (f *File) OnProgress(tell func(step string)) { f.progress = tell }

// Read implements Source. An event that the file holds twice is visited once.
func (f *File) Read(ctx context.Context, filter Filter, visit func(Record) error) error {
	seen := repeats{latest: map[string]*instant{}, seed: maphash.MakeSeed()}
	return f.scan(ctx, filter, math.MaxUint64, func(r Record) error {
		if seen.all == nil && !seen.advances(r) {
			seen.all = map[uint64]struct{}{}
			err := f.scan(ctx, filter, r.position-1, func(earlier Record) error { seen.add(earlier); return nil })
			if err != nil {
				return err
			}
		}
		if seen.all != nil && !seen.add(r) {
			return nil
		}
		return visit(r)
	})
}

// scan visits the selected events among the file's first so many, repeats included.
func (f *File) scan(ctx context.Context, filter Filter, most uint64, visit func(Record) error) error {
	var text io.Reader = io.NewSectionReader(f.kept, 0, math.MaxInt64)
	if f.rest != nil && most == math.MaxUint64 {
		text = io.MultiReader(text, io.TeeReader(f.rest, f.kept))
	}
	f.passes++
	objects := newObjects(&pass{ctx: ctx, text: text, file: f, number: f.passes})
	objects.skip = skipper(filter)
	for objects.Scan() {
		position := objects.count
		if position > most || ctx.Err() != nil {
			return ctx.Err()
		}
		// The first is always decoded, to refuse a file of something else.
		if position > 1 && !bytes.Contains(objects.Bytes(), filter.containing) {
			continue
		}
		message := bytes.Clone(objects.Bytes())
		e, err := decode(message)
		if err != nil {
			return f.badAt(objects.line, err)
		}
		if filter.Matches(e) {
			if err := visit(Record{e, message, position}); err != nil {
				return err
			}
		}
	}
	err := objects.Err()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, errCutOff) && objects.count > 0:
		if !f.warned {
			f.warn(fmt.Sprintf("%s:%d: the last event is cut off, and is left out", f.name, objects.line))
		}
		f.warned = true
	case err != nil:
		return f.badAt(objects.line, err)
	}
	return nil
}

// pass is one reading of a file, which tells its progress and ends with its context.
type pass struct {
	ctx    context.Context
	text   io.Reader
	file   *File
	number int
	read   int64
}

func (p *pass) Read(buffer []byte) (int, error) {
	const megabyte = 1_000_000
	n, err := p.text.Read(buffer)
	before := p.read / megabyte
	if p.read += int64(n); p.file.progress != nil && p.read/megabyte > before {
		read := humanize.Number(p.read / megabyte)
		if p.file.size >= p.read {
			read += " of " + humanize.Number(p.file.size/megabyte)
		}
		step := fmt.Sprintf("%s: read %s MB", p.file.name, read)
		if p.number > 1 {
			step += fmt.Sprintf(" (pass %d)", p.number)
		}
		p.file.progress(step)
	}
	return n, cmp.Or(p.ctx.Err(), err)
}

func (f *File) badAt(line int, err error) error {
	return fmt.Errorf("%s:%d: %w; the file must hold what `blindspot replay --json` writes", f.name, line, err)
}

func (f *File) find(ctx context.Context, id string) (Record, error) {
	found, filter := finder{id: id}, ofIncident(id)
	if id == "" {
		filter.sketched = func(e event.Event) bool { return found.visit(Record{Event: e}) == nil }
	}
	err := f.scan(ctx, filter, math.MaxUint64, found.visit)
	return found.best, unlessEnough(err)
}

func (f *File) gather(ctx context.Context, anchor Record, visit func(Record) error) error {
	own := func(r Record) error {
		// Files can be joined from installations that each have a queue of this name.
		if r.Source != anchor.Source {
			return nil
		}
		return visit(r)
	}
	return f.Read(ctx, Filter{Queues: []string{anchor.Queue}, containing: []byte(anchor.Queue), sketched: func(e event.Event) bool {
		return e.State != nil && e.State.Incident != anchor.incident() && own(Record{Event: e}) == nil
	}}, own)
}
