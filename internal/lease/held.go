package lease

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/blindspot-pg/blindspot/internal/stream"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// Held is a lease that this process has taken. Its methods may be called concurrently.
type Held[T any] struct {
	lease *Lease[T]
	// renewedAt is when the last renewal was sent, or nil if that failed.
	renewedAt atomic.Pointer[time.Time]

	writing  sync.Mutex // held over a write; guards the rest
	revision uint64
	lost     error
}

// Lost reports whether an error means that the lease is lost for good.
func Lost(err error) bool { return errors.Is(err, ErrDeposed) || errors.Is(err, ErrMissing) }

// Valid reports whether the holder may act: the last renewal succeeded, and is
// so recent that nobody can have ended the lease for silence. It never blocks.
func (h *Held[T]) Valid() bool {
	renewedAt := h.renewedAt.Load()
	return renewedAt != nil && elapsed(*renewedAt) < h.lease.timing.Valid
}

// Keep renews the lease until it is lost or ctx ends, and returns the reason. It
// outlasts any outage of NATS, and passes the outcome of each other renewal to report.
func (h *Held[T]) Keep(ctx context.Context, report func(error)) error {
	timing := h.lease.timing
	for pause := timing.Renew; timeutil.Sleep(ctx, pause); {
		start := time.Now()
		err := h.Renew(ctx)
		if Lost(err) {
			return err
		}
		if ctx.Err() != nil {
			break
		}
		report(err)
		pause = timing.Renew - time.Since(start)
		if err != nil {
			pause = timing.Poll
		}
	}
	return ctx.Err()
}

// Renew writes the key at once. Success proves that NATS is in reach and the lease still held.
func (h *Held[T]) Renew(ctx context.Context) error {
	h.writing.Lock()
	defer h.writing.Unlock()
	sent := time.Now()
	if err := h.write(ctx, false); err != nil {
		h.renewedAt.Store(nil)
		return err
	}
	h.renewedAt.Store(&sent)
	return nil
}

// Release ends the lease, so that a waiting process takes it at its next read.
// If it fails, that process waits for Takeover.
func (h *Held[T]) Release(ctx context.Context) error {
	h.writing.Lock()
	defer h.writing.Unlock()
	h.renewedAt.Store(nil)
	err := h.write(ctx, true)
	if Lost(err) {
		return nil
	}
	h.lost = ErrDeposed
	return err
}

func (h *Held[T]) write(ctx context.Context, ended bool) error {
	if h.lost != nil {
		return h.lost
	}
	own := h.lease.own(h.revision)
	own.Ended = ended
	revision, err := h.lease.write(ctx, own)
	if errors.Is(err, stream.ErrConflict) {
		own.revision, err = h.reread(ctx)
		if err == nil {
			revision, err = h.lease.write(ctx, own)
		}
	}
	if err == nil {
		h.revision = revision
	} else if Lost(err) {
		h.lost = err
	}
	return err
}

// reread explains a conflict. It returns the key's revision if the cause was an
// earlier write of this holder's, whose reply was lost.
func (h *Held[T]) reread(ctx context.Context) (uint64, error) {
	found, err := h.lease.read(ctx)
	switch {
	case err != nil:
		return 0, err
	case found.missing:
		return 0, ErrMissing
	case found.Ended || found.Holder != h.lease.token:
		return 0, ErrDeposed
	}
	return found.revision, nil
}
