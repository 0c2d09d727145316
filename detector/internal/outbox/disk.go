package outbox

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

const (
	fileName = "outbox.jsonl"
	// fileSlack is how much the file may grow, beyond doubling, before it is written anew.
	fileSlack = 1 << 20
	// syncAfter is how long an event may wait for NATS before the file is fsynced.
	syncAfter = 50 * time.Millisecond
)

// readFile reads a slot's file up to its first damaged line, which a kill or a full
// disk leaves at the end. A missing file gives empty contents with no header.
func readFile(dir string, log *slog.Logger) (*contents, error) {
	c, path := newContents(log), filepath.Join(dir, fileName)
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	first, rest, _ := bytes.Cut(text, []byte("\n"))
	_ = json.Unmarshal(first, &c.header) // the records are worth having even without it
	if c.header.Format > format {
		return nil, fmt.Errorf("%s is in format %d, from a newer blindspot: upgrade this one", path, c.header.Format)
	}
	for line := range bytes.Lines(rest) {
		var r record
		if err := json.Unmarshal(line, &r); err != nil {
			log.Warn("the outbox is damaged; it was read up to there", "file", path)
			break
		}
		c.apply(r)
	}
	if c.header.Format == 1 { // a slot had one instance ID for life
		for _, s := range c.queues {
			s.Leader = c.header.Instance
		}
	}
	return c, nil
}

// disk copies the contents to the file in a locked slot. Only its own goroutines
// wait for the file system. After a failed write the memory is all there is, until
// the file can be written anew.
type disk struct {
	contents *contents
	dir      string
	lock     *flock.Flock
	log      *slog.Logger
	fresh    bool // the slot has no past

	file     atomic.Pointer[os.File] // nil after a failure
	err      atomic.Pointer[error]
	appended chan struct{} // wakes syncLateEvents

	size, sizeWhenNew int // used by run alone
}

// run writes each change as it comes, and once a second sees if the file must be replaced.
func (d *disk) run(ctx context.Context) {
	tick := timeutil.Tick(time.Second)
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.contents.changed:
			d.write(false)
			signal(d.appended)
		case <-tick:
			tick = timeutil.Tick(time.Second)
			if d.keepLock() && (d.file.Load() == nil || d.size > 2*d.sizeWhenNew+fileSlack) {
				d.write(true)
			}
		}
	}
}

// syncLateEvents guards against a power cut those events that NATS is slow to take.
// It has its own goroutine so that writes go on during an fsync.
func (d *disk) syncLateEvents(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.appended:
		}
		if d.contents.waiting() == 0 || !timeutil.Sleep(ctx, syncAfter) || d.contents.waiting() == 0 {
			continue
		}
		if file := d.file.Load(); file != nil {
			if err := file.Sync(); err != nil && file == d.file.Load() {
				d.fail(err)
			}
		}
	}
}

// keepLock takes the slot again if its directory was deleted, and reports whether it is held.
func (d *disk) keepLock() bool {
	if _, err := os.Stat(d.lock.Path()); errors.Is(err, fs.ErrNotExist) {
		d.fail(errors.New("its directory was deleted"))
		_ = d.lock.Unlock()
	}
	if !d.lock.Locked() {
		_, _ = takeSlot(d.lock) // the failure above stands until this works
	}
	return d.lock.Locked()
}

// write appends the unwritten changes or, if whole, replaces the file.
func (d *disk) write(whole bool) {
	batch := d.contents.takeUnwritten(whole)
	defer close(batch.written)
	file := d.file.Load()
	if file == nil && !whole {
		return // the next whole write covers it
	}
	text, err := batch.encode()
	switch {
	case err != nil:
	case batch.header != nil:
		err = d.replace(text)
	default:
		_, err = file.Write(text)
		d.size += len(text)
	}
	if err != nil {
		d.fail(err)
	}
}

func (b batch) encode() ([]byte, error) {
	var text bytes.Buffer
	var err error
	lines := json.NewEncoder(&text)
	if b.header != nil {
		err = lines.Encode(b.header)
	}
	for _, r := range b.records {
		err = errors.Join(err, lines.Encode(r))
	}
	return text.Bytes(), err
}

func (d *disk) replace(text []byte) error {
	path := filepath.Join(d.dir, fileName)
	file, err := os.OpenFile(path+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err == nil {
		err = file.Sync()
	}
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_, _ = file.Close(), os.Remove(file.Name())
		return err
	}
	if dir, err := os.Open(d.dir); err == nil {
		_, _ = dir.Sync(), dir.Close() // not every file system can
	}
	d.setFile(file)
	d.size, d.sizeWhenNew = len(text), len(text)
	if d.err.Swap(nil) != nil {
		d.log.Info("the outbox is on disk again")
	}
	return nil
}

func (d *disk) setFile(file *os.File) {
	if old := d.file.Swap(file); old != nil {
		_ = old.Close() // what matters was synced, or is written again
	}
}

func (d *disk) fail(err error) {
	if d.err.Swap(new(fmt.Errorf("the outbox cannot be written: %w", err))) == nil {
		d.log.Error("cannot write the outbox; events that wait for NATS are in memory only", "error", err)
	}
	d.setFile(nil)
}

// failure returns why the file is behind the memory, or nil.
func (d *disk) failure() error {
	if err := d.err.Load(); err != nil {
		return *err
	}
	return nil
}

// close writes and fsyncs what is left, and frees the slot. Call it once run has returned.
func (d *disk) close() error {
	if !d.lock.Locked() {
		return d.failure()
	}
	d.write(false)
	if file := d.file.Load(); file == nil || file.Sync() != nil {
		d.write(true)
	}
	d.setFile(nil)
	return errors.Join(d.failure(), d.lock.Unlock())
}
