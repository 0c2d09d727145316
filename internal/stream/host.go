package stream

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats.go"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

const (
	lockRetry = 20 * time.Millisecond
	// guestGrace lets a short command finish before `run` takes the store from it.
	guestGrace = 2 * time.Second
	// restartPause keeps a store that stays broken from being reopened in a loop.
	restartPause = 10 * time.Second
)

var (
	// guestPatience is how long a command waits for the process that has the store.
	guestPatience = 15 * time.Second
	// guestLinger is how long a command that has finished keeps serving others.
	guestLinger = 5 * time.Second
)

// host is one process's part in keeping an embedded store served. NATS takes no
// lock on its files, so whoever holds store.lock runs the one server and all
// others are its clients. `run` has priority; short commands, the guests,
// serve only while there is no `run`.
type host struct {
	dir   string
	log   *slog.Logger
	guest bool

	runLock   *flock.Flock // held by `run` for as long as it lives
	storeLock *flock.Flock // held by the process that serves
	guestLock *flock.Flock // shared by the guests

	server      *embedded // nil unless this process serves
	restartedAt time.Time
	stopKeeping func()
}

func newHost(dataDir string, log *slog.Logger) *host {
	lock := func(name string) *flock.Flock { return flock.New(filepath.Join(storeDir(dataDir), name)) }
	return &host{
		dir: dataDir, log: log, stopKeeping: func() {},
		runLock: lock("run.lock"), storeLock: lock("store.lock"), guestLock: lock("guest.lock"),
	}
}

func storeDir(dataDir string) string { return filepath.Join(dataDir, "nats") }

func hostForRun(ctx context.Context, dataDir string, log *slog.Logger) (*host, error) {
	h := newHost(dataDir, log)
	if err := h.lockForRun(ctx); err != nil {
		return nil, err
	}
	if err := within(ctx, 2*guestGrace, h.storeLock.TryLockContext); err != nil {
		log.Warn("another blindspot command has the store open; events wait if it is suspended", "data_dir", dataDir)
	} else if err := h.serve(); err != nil {
		log.Error("the embedded NATS server did not start; events wait until it does", "error", err)
	}
	h.keep(time.Second, h.tendForRun)
	return h, nil
}

// lockForRun makes the store's directory, and keeps any other `run` out of it.
func (h *host) lockForRun(ctx context.Context) error {
	// The guests' lock is made here so that it belongs to the store's owner.
	err := os.MkdirAll(storeDir(h.dir), 0o700)
	if err == nil {
		err = os.WriteFile(h.guestLock.Path(), nil, 0o600)
	}
	if err != nil {
		return fmt.Errorf("data_dir must be a directory that this user can write: %w", err)
	}
	// A guest holds the lock for an instant when it checks for `run`.
	if err := within(ctx, time.Second, h.runLock.TryLockContext); errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the store in %s is locked by another `blindspot run`: stop it, give this one its own data_dir, or point both at an outside NATS with nats.url", h.dir)
	} else if err != nil {
		return fmt.Errorf("lock the store: %w", err)
	}
	return nil
}

// visit makes h a guest. It returns once connect succeeds, serving the store if nobody does.
func (h *host) visit(ctx context.Context, connect func(...nats.Option) error) error {
	if _, err := os.Stat(storeDir(h.dir)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w in %s: start `blindspot run`, or check data_dir", ErrNoStore, h.dir)
	}
	h.guest = true
	ctx, cancel := context.WithTimeout(ctx, guestPatience)
	defer cancel()
	if _, err := h.guestLock.TryRLockContext(ctx, lockRetry); err != nil {
		return fmt.Errorf("open the store in %s, as the user that runs blindspot: %w", h.dir, err)
	}
	for {
		if !h.runIsUp() {
			if err := h.serve(); err != nil {
				return err
			}
		}
		err := connect()
		if err == nil {
			break
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the process that has the store in %s open does not answer (is it suspended?): %w", h.dir, err)
		case <-time.After(lockRetry):
		}
	}
	alone := time.Now()
	h.keep(100*time.Millisecond, func() {
		if !h.runIsUp() {
			alone = time.Now()
			_ = h.serve() // the command's own requests report a store that stays away
		} else if time.Since(alone) > guestGrace {
			h.release()
		}
	})
	return nil
}

func within(ctx context.Context, limit time.Duration, lock func(context.Context, time.Duration) (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_, err := lock(ctx, lockRetry)
	return err
}

func (h *host) runIsUp() bool {
	free, _ := h.runLock.TryRLock()
	_ = h.runLock.Unlock()
	return !free
}

// serve starts the server, unless this process or another already runs it.
func (h *host) serve() error {
	if h.server != nil {
		return nil
	}
	locked, err := h.storeLock.TryLock()
	if !locked {
		return err
	}
	if h.guest {
		err = h.checkOwner()
	}
	if err == nil {
		h.server, err = startEmbedded(h.dir, h.log)
	}
	if err != nil {
		h.release()
	}
	return err
}

// checkOwner keeps `sudo blindspot status` from leaving files that `run` cannot open.
func (h *host) checkOwner() error {
	info, err := os.Stat(h.guestLock.Path())
	if err != nil {
		return err
	}
	if owner := info.Sys().(*syscall.Stat_t).Uid; int(owner) != os.Geteuid() {
		return fmt.Errorf("the store in %s belongs to user %d: run this as that user (sudo -u '#%d'), or start `blindspot run`", h.dir, owner, owner)
	}
	return nil
}

// tendForRun reopens the store after a failed write, such as on a full disk,
// from which JetStream does not recover by itself; and after its deletion, which
// JetStream does not notice.
func (h *host) tendForRun() {
	if _, err := os.Stat(h.runLock.Path()); errors.Is(err, fs.ErrNotExist) && h.runLock.Locked() {
		h.log.Error("the embedded store was deleted, and its events with it; starting an empty one", "data_dir", h.dir)
		h.release()
		_ = h.runLock.Unlock()
	}
	if !h.runLock.Locked() && h.lockForRun(context.Background()) != nil {
		return // meanwhile the outbox reports that it cannot store
	}
	if h.server != nil && h.server.healthy() {
		return
	}
	if time.Since(h.restartedAt) < restartPause || !hasRoom(storeDir(h.dir)) {
		return
	}
	if h.server != nil {
		h.log.Warn("reopening the embedded store after a failed write")
		h.server.stop()
		h.server = nil
		h.restartedAt = time.Now()
	}
	if err := h.serve(); err != nil {
		h.restartedAt = time.Now()
		h.log.Error("the embedded NATS server did not start", "error", err)
	}
}

func hasRoom(dir string) bool {
	probe := filepath.Join(dir, "room.tmp")
	err := os.WriteFile(probe, make([]byte, 256<<10), 0o600)
	return errors.Join(err, os.Remove(probe)) == nil
}

func (h *host) keep(every time.Duration, tend func()) {
	stop, stopped := make(chan struct{}), make(chan struct{})
	h.stopKeeping = func() { close(stop); <-stopped }
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			case <-timeutil.Tick(every):
				tend()
			}
		}
	}()
}

func (h *host) release() {
	if h.server != nil {
		h.server.stop()
		h.server = nil
	}
	_ = h.storeLock.Unlock()
}

func (h *host) close() {
	h.stopKeeping()
	_ = h.guestLock.Unlock()
	if h.guest && h.server != nil && !h.runIsUp() {
		// Other guests finish first, and new ones wait until the server is gone.
		// One that outstays the wait reconnects and serves the store itself.
		_ = within(context.Background(), guestLinger, h.guestLock.TryLockContext)
	}
	h.release()
	_ = h.guestLock.Unlock()
	_ = h.runLock.Unlock()
}
