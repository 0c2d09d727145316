//go:build faults && linux

package faults

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/blindspot-pg/blindspot/internal/testutil/program"
)

const smallDiskSize = 16 << 20

// disk is a directory that a test can fill.
type disk struct {
	t     *testing.T
	dir   string
	small bool // it is a file system of its own
}

// newDisk mounts a small file system if asked to, and if this user may.
func newDisk(t *testing.T, small bool) disk {
	d := disk{t: t, dir: t.TempDir()}
	d.small = small && unix.Mount("tmpfs", d.dir, "tmpfs", 0, fmt.Sprint("mode=0700,size=", smallDiskSize)) == nil
	if d.small {
		t.Cleanup(func() { must(t, unix.Unmount(d.dir, unix.MNT_DETACH)) })
	}
	return d
}

// fill really fills a small disk. On any other it makes each of the user's writes
// fail, by a limit on file size that needs no privilege.
func (d disk) fill(user *program.Process) (heal func()) {
	if d.small {
		ballast := filepath.Join(d.dir, "ballast")
		if err := os.WriteFile(ballast, make([]byte, smallDiskSize), 0o600); !errors.Is(err, unix.ENOSPC) {
			d.t.Fatalf("the disk did not fill: %v", err)
		}
		return func() { must(d.t, os.Remove(ballast)) }
	}
	var roomy unix.Rlimit
	must(d.t, unix.Prlimit(user.PID(), unix.RLIMIT_FSIZE, nil, &roomy))
	must(d.t, unix.Prlimit(user.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Max: roomy.Max}, nil))
	return func() { must(d.t, unix.Prlimit(user.PID(), unix.RLIMIT_FSIZE, &roomy, nil)) }
}

// fillDisk is over once the outbox is on disk again. Until then a kill may lose events.
func (c *instance) fillDisk() (heal func()) {
	return all(c.disk.fill(c.Process), func() {
		c.rig.await("the outbox to be written", func() bool {
			log := c.Stderr()
			return strings.LastIndex(log, "cannot write the outbox") <= strings.LastIndex(log, "the outbox is on disk again")
		})
	})
}

// fillNATSDisk ends with a restart, which JetStream needs after a failed write.
func (r *rig) fillNATSDisk() (heal func()) {
	b := r.store.leader()
	return all(b.disk.fill(b.Process), func() { b.Stop() }, b.start)
}
