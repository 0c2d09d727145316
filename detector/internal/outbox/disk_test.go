package outbox

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/streamtest"
)

var quiet = slog.New(slog.DiscardHandler)

func TestTheFileFollowsTheContents(t *testing.T) {
	t.Parallel()
	cfg := watching(streamtest.Config(t), "jobs")
	d, err := openSlot(cfg, quiet)
	must(t, err)
	w := &watcher{name: "jobs"}
	first := w.next(idle)
	d.contents.change(record{Instance: "A"})
	d.contents.add("jobs", []byte("notes"), first, w.next(blind))
	d.contents.markStored("jobs", first.ID)
	d.contents.add("old", []byte("notes"))
	d.contents.forget("old")

	for _, whole := range []bool{false, true} {
		d.write(whole)
		read, err := readFile(d.dir, quiet)
		must(t, err)
		jobs := read.get("jobs")
		if read.instanceID() != "A" || len(read.names()) != 1 || idOf(jobs.Stored) != first.ID || summary(jobs.Waiting) != "2:blind/opened" || string(jobs.Checkpoint) != "notes" {
			t.Errorf("read %+v of %q", jobs, read.names())
		}
	}
	if _, err := openSlot(cfg, quiet); err == nil || !strings.Contains(err.Error(), "locked by another") {
		t.Errorf("opening a locked slot gave %v", err)
	}
	must(t, d.close())

	path := filepath.Join(d.dir, fileName)
	if text, _ := os.ReadFile(path); strings.Contains(string(text), "hunter2") {
		t.Error("the file holds a password")
	}
	must(t, os.WriteFile(path, []byte(`{"format":3,"copy":{}}`), 0o600))
	if _, err := openSlot(cfg, quiet); err == nil || !strings.Contains(err.Error(), "newer blindspot") {
		t.Errorf("a newer format gave %v", err)
	}
}

// Nothing here takes the unwritten changes, as when the disk hangs.
func TestAHungDiskIsNotAFreeze(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, limits := newContents(quiet), timingFor(false)
		ts := &terms{name: "jobs", contents: c, writeLimit: limits.write, role: role{err: os.ErrDeadlineExceeded}}
		ts.freezes = &freezeDetector{limit: limits.freeze, onFreeze: ts.end, log: quiet}
		go ts.freezes.run(t.Context(), limits.lease.Renew, c.markWatched)
		w := &watcher{Term: ts.begin(new(instanceState)), t: t, name: "jobs"}

		began := time.Now()
		for range 30 {
			w.see(event.Blind)
		}
		if took := time.Since(began); took != 30*limits.write || w.over() || c.waiting() != 30 {
			t.Errorf("30 events took %s, %d wait, and the term is over: %t", took, c.waiting(), w.over())
		}
	})
}
