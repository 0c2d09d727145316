package pgserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
)

// unprivilegedUser runs the server for root, whom PostgreSQL refuses.
const unprivilegedUser = "nobody"

// janitorScript waits for its input to close, which happens however this
// process ends, and then clears up.
const janitorScript = `read -r _
"$1/pg_ctl" stop --mode=immediate --pgdata "$2/data"
rm -rf "$2" || { sleep 1; rm -rf "$2"; }`

// workspace is a server's private directory, its programs and who runs them.
type workspace struct {
	dir    string
	binDir string
	owner  *syscall.Credential // nil for this process's own user
	remove func() error
}

func newWorkspace(ctx context.Context, opts Options) (*workspace, error) {
	owner, err := serverOwner()
	if err != nil {
		return nil, err
	}
	found, err := findBinaries(ctx, opts)
	if err != nil {
		return nil, err
	}
	w := &workspace{binDir: found.binDir, owner: owner}
	if w.dir, err = os.MkdirTemp(tempDir(), "blindspot-pg-"); err != nil {
		return nil, errors.Join(err, found.release())
	}
	dismiss, err := w.prepare(ctx, found)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(w.dir), found.release())
	}
	w.remove = sync.OnceValue(func() error { return errors.Join(dismiss(), found.release()) })
	return w, nil
}

// prepare hands the directory to its owner and starts the janitor process.
func (w *workspace) prepare(ctx context.Context, found binaries) (dismiss func() error, err error) {
	if w.owner != nil {
		if found.private {
			install := filepath.Join(w.dir, "install")
			if err := os.CopyFS(install, os.DirFS(filepath.Dir(found.binDir))); err != nil {
				return nil, err
			}
			w.binDir = filepath.Join(install, "bin")
		}
		if err := w.handOver(); err != nil {
			return nil, err
		}
	}
	janitor := w.command(context.WithoutCancel(ctx), "/bin/sh", "-c", janitorScript, "janitor", w.binDir, w.dir)
	lifeline, err := janitor.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := janitor.Start(); err != nil {
		return nil, err
	}
	return func() error {
		if err := errors.Join(lifeline.Close(), janitor.Wait()); err != nil {
			return os.RemoveAll(w.dir) // it may hold files that only this process can remove
		}
		return nil
	}, nil
}

// handOver changes the owner of the deepest files first, so that the new owner cannot enter until it is done.
func (w *workspace) handOver() error {
	var paths []string
	err := filepath.WalkDir(w.dir, func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	})
	for _, path := range slices.Backward(paths) {
		err = errors.Join(err, os.Lchown(path, int(w.owner.Uid), int(w.owner.Gid)))
	}
	return err
}

// command runs as the server's user, and in a session of its own so that the
// terminal's Ctrl-C reaches only this process.
func (w *workspace) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = "/"
	cmd.Env = append(slices.DeleteFunc(os.Environ(), isLibpqVariable), "LC_ALL=C", "HOME="+w.dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: w.owner}
	// Unlike SIGKILL, this lets initdb's own server give back its shared memory.
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	return cmd
}

func serverOwner() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	account, err := user.Lookup(unprivilegedUser)
	if err != nil {
		return nil, fmt.Errorf("PostgreSQL refuses to run as root, and there is no other user to run it as: %w", err)
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

// tempDir skips a TMPDIR that cannot hold the socket: a socket's path has
// at most 103 bytes, and root's own directory may be closed to the server.
func tempDir() string {
	const longest = 103 - len("/blindspot-pg-0123456789/.s.PGSQL.65535")
	if dir := os.TempDir(); filepath.IsAbs(dir) && len(dir) <= longest && os.Geteuid() != 0 {
		return dir
	}
	return "/tmp"
}
