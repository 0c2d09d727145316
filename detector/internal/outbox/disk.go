package outbox

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/blindspot-pg/blindspot/event"
)

const (
	logName = "outbox.jsonl"
	// logSlack is how much the log may grow, beyond doubling, before it is compacted.
	logSlack = 1 << 20
)

// record is a line of the log after the header. One write makes it atomic.
type record struct {
	WatchedAt time.Time `json:"watched_at,omitzero"` // a pulse, for every queue being watched

	Queue  string        `json:"queue,omitempty"`
	Whole  *queueState   `json:"whole,omitempty"`
	Add    []event.Event `json:"add,omitempty"`
	Memo   []byte        `json:"memo,omitzero"`
	Stored string        `json:"stored,omitempty"` // an event's ID
	Forget bool          `json:"forget,omitempty"`
}

// disk is a slot's outboxes, and the log that they are rebuilt from. After a
// failed write the memory is all there is, until the log can be written anew.
type disk struct {
	header   header
	outboxes map[string]*queueState
	fresh    bool // the slot has no past

	dir           string
	lock          *flock.Flock
	log           *slog.Logger
	file          *os.File // nil after a failure, and once closed
	size          int64
	compactedSize int64
	trouble       error
}

// readDisk reads a slot's log up to its first damaged line, which a kill or a
// full disk leaves at the end. The stream has the rest of the truth.
func readDisk(dir string, log *slog.Logger) (*disk, error) {
	d := &disk{dir: dir, log: log, outboxes: map[string]*queueState{}}
	path := filepath.Join(dir, logName)
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	first, rest, _ := bytes.Cut(text, []byte("\n"))
	err = json.Unmarshal(first, &d.header)
	if d.header.Format > format {
		return nil, fmt.Errorf("%s is in format %d, from a newer blindspot: upgrade this one", path, d.header.Format)
	}
	d.fresh = err != nil
	for line := range bytes.Lines(rest) {
		var r record
		if err := json.Unmarshal(line, &r); err != nil {
			log.Warn("the outbox is damaged; it was read up to there", "file", path)
			break
		}
		d.apply(r)
	}
	return d, nil
}

func (d *disk) outbox(queue string) *queueState {
	if d.outboxes[queue] == nil {
		d.outboxes[queue] = new(queueState)
	}
	return d.outboxes[queue]
}

func (d *disk) apply(r record) {
	switch {
	case r.Queue == "":
		for _, o := range d.outboxes {
			if o.Watching {
				o.WatchedUntil = latest(o.WatchedUntil, r.WatchedAt)
			}
		}
	case r.Forget:
		delete(d.outboxes, r.Queue)
	case r.Whole != nil:
		*d.outbox(r.Queue) = *r.Whole
	case r.Stored != "":
		d.outbox(r.Queue).markStored(r.Stored)
	default:
		o := d.outbox(r.Queue)
		o.Waiting = append(o.Waiting, r.Add...)
		if r.Memo != nil {
			o.Memo = r.Memo
		}
	}
}

// write applies a record and logs it, without an fsync.
func (d *disk) write(r record) {
	d.apply(r)
	if d.file == nil {
		return
	}
	line, err := json.Marshal(r)
	if err == nil {
		_, err = d.file.Write(append(line, '\n'))
	}
	if d.size += int64(len(line)); err != nil {
		d.fail(err)
	}
}

// rewrite logs an outbox that was changed in place.
func (d *disk) rewrite(queue string) { d.write(record{Queue: queue, Whole: d.outbox(queue)}) }

func (d *disk) fail(err error) {
	if d.trouble == nil {
		d.log.Error("cannot write the outbox; events that wait for NATS are in memory only", "error", err)
	}
	d.trouble = fmt.Errorf("the outbox cannot be written: %w", err)
	d.closeFile()
}

func (d *disk) tidy() {
	if _, err := os.Stat(d.lock.Path()); errors.Is(err, fs.ErrNotExist) {
		d.fail(errors.New("its directory was deleted"))
		_ = d.lock.Unlock()
		if locked, _ := takeSlot(d.lock); !locked {
			return
		}
	}
	if d.trouble != nil || d.size > 2*d.compactedSize+logSlack {
		d.compact()
	}
}

// compact replaces the log with a line for each queue.
func (d *disk) compact() {
	path := filepath.Join(d.dir, logName)
	file, err := os.OpenFile(path+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		d.fail(err)
		return
	}
	size, err := d.snapshot(file)
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_, _ = file.Close(), os.Remove(file.Name())
		d.fail(err)
		return
	}
	if dir, err := os.Open(d.dir); err == nil {
		_, _ = dir.Sync(), dir.Close() // not every file system can
	}
	if d.trouble != nil {
		d.log.Info("the outbox is on disk again")
	}
	d.closeFile()
	d.file, d.size, d.compactedSize, d.trouble = file, size, size, nil
}

func (d *disk) snapshot(file *os.File) (size int64, err error) {
	buffer := bufio.NewWriter(file)
	lines := json.NewEncoder(buffer)
	if err := lines.Encode(d.header); err != nil {
		return 0, err
	}
	for queue, o := range d.outboxes {
		if err := lines.Encode(record{Queue: queue, Whole: o}); err != nil {
			return 0, err
		}
	}
	if err := errors.Join(buffer.Flush(), file.Sync()); err != nil {
		return 0, err
	}
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (d *disk) closeFile() {
	if d.file != nil {
		_ = d.file.Close() // what matters was synced, or is written again
		d.file = nil
	}
}

func (d *disk) close() error {
	if !d.lock.Locked() {
		return nil
	}
	if d.file == nil || d.file.Sync() != nil {
		d.compact()
	}
	d.closeFile()
	return errors.Join(d.trouble, d.lock.Unlock())
}
