package lease_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blindspot-pg/blindspot/internal/lease"
	"github.com/blindspot-pg/blindspot/internal/stream"
)

var (
	timing  = lease.Timing{Renew: 2 * time.Second, Valid: 5 * time.Second, Takeover: 7 * time.Second, Poll: 250 * time.Millisecond, Request: 2 * time.Second}
	errDown = errors.New("NATS is down")
)

// key is a store of one key in memory, so that the tests can run in virtual time.
type key struct {
	mu       sync.Mutex
	value    []byte
	revision uint64
	writes   uint64
}

func (k *key) set(value []byte, revision uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.value, k.revision = value, revision
}

func (k *key) countWrites() uint64 {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.writes
}

// process is a contender with a link of its own to the key.
type process struct {
	*lease.Lease[string]
	key                  *key
	down, losesNextReply atomic.Bool
	pause                atomic.Int64 // how long its next request is frozen for
	held                 atomic.Pointer[lease.Held[string]]
	lost                 atomic.Pointer[error]
	failedRenewals       atomic.Int64
	kill                 context.CancelFunc
}

func (p *process) reach() error {
	time.Sleep(time.Duration(p.pause.Swap(0)))
	if p.down.Load() {
		return errDown
	}
	return nil
}

func (p *process) Get(context.Context, string) ([]byte, uint64, error) {
	if err := p.reach(); err != nil {
		return nil, 0, err
	}
	p.key.mu.Lock()
	defer p.key.mu.Unlock()
	return p.key.value, p.key.revision, nil
}

func (p *process) Put(_ context.Context, _ string, value []byte, revision uint64) (uint64, error) {
	if err := p.reach(); err != nil {
		return 0, err
	}
	p.key.mu.Lock()
	defer p.key.mu.Unlock()
	if revision != p.key.revision {
		return 0, stream.ErrConflict
	}
	p.key.writes++
	p.key.value, p.key.revision = value, p.key.writes
	if p.losesNextReply.Swap(false) {
		return 0, context.DeadlineExceeded
	}
	return p.key.revision, nil
}

func newProcess(k *key, name string) *process {
	p := &process{key: k}
	p.Lease = lease.New[string](p, "leader", timing)
	p.Value = func() string { return name }
	return p
}

// start has the process take the lease once, and keep it for as long as it can.
func (p *process) start(t *testing.T) *process {
	ctx, cancel := context.WithCancel(t.Context())
	p.kill = cancel
	go func() {
		held, err := p.Acquire(ctx)
		for err != nil && ctx.Err() == nil {
			time.Sleep(timing.Poll)
			held, err = p.Acquire(ctx)
		}
		if err != nil {
			return
		}
		p.held.Store(held)
		err = held.Keep(ctx, func(err error) {
			if err != nil {
				p.failedRenewals.Add(1)
			}
		})
		p.lost.Store(&err)
	}()
	synctest.Wait()
	return p
}

func (p *process) leads() bool {
	held := p.held.Load()
	return held != nil && held.Valid()
}

func (p *process) lostBy(want error) bool {
	err := p.lost.Load()
	return err != nil && errors.Is(*err, want)
}

// pass lets time go by, and fails the test if two processes ever lead at once.
func pass(t *testing.T, d time.Duration, a, b *process) {
	t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); {
		time.Sleep(50 * time.Millisecond)
		synctest.Wait()
		if a.leads() && b.leads() {
			t.Fatal("both processes lead")
		}
	}
}

// withPair runs a test in virtual time, with a leader that has just renewed and a standby.
func withPair(t *testing.T, test func(t *testing.T, leader, standby *process)) {
	synctest.Test(t, func(t *testing.T) {
		k := new(key)
		leader := newProcess(k, "first").start(t)
		standby := newProcess(k, "second").start(t)
		pass(t, 10*timing.Renew, leader, standby)
		if !leader.leads() || k.countWrites() != 11 {
			t.Fatalf("the first process leads: %t, after %d writes", leader.leads(), k.countWrites())
		}
		test(t, leader, standby)
		leader.kill()
		standby.kill()
		time.Sleep(time.Minute)
	})
}

func TestAStandbyTakesOverAfterTheTakeoverTime(t *testing.T) {
	for name, fault := range map[string]func(*process){
		"killed":  func(p *process) { p.kill() },
		"cut off": func(p *process) { p.down.Store(true) },
		"frozen":  func(p *process) { p.pause.Store(int64(10 * time.Second)) },
	} {
		t.Run(name, func(t *testing.T) {
			withPair(t, func(t *testing.T, leader, standby *process) {
				fault(leader)
				pass(t, timing.Takeover-timing.Poll, leader, standby)
				if leader.leads() || standby.leads() {
					t.Fatalf("just before the takeover, the leader leads: %t, and the standby: %t", leader.leads(), standby.leads())
				}
				pass(t, 2*timing.Poll, leader, standby)
				if !standby.leads() {
					t.Fatal("the standby did not take over")
				}
				leader.down.Store(false)
				pass(t, time.Minute, leader, standby)
				if name != "killed" && !leader.lostBy(lease.ErrDeposed) {
					t.Error("the old leader did not learn that it was deposed")
				}
			})
		})
	}
}

func TestAReleasedLeaseIsTakenAtOnce(t *testing.T) {
	withPair(t, func(t *testing.T, leader, standby *process) {
		if err := leader.held.Load().Release(t.Context()); err != nil {
			t.Fatal(err)
		}
		pass(t, timing.Poll, leader, standby)
		if value, held, _ := leader.Read(t.Context()); !standby.leads() || !held || value != "second" {
			t.Errorf("the holder is %q", value)
		}
	})
}

func TestTheLeaderKeepsTheLeaseThroughAnOutage(t *testing.T) {
	withPair(t, func(t *testing.T, leader, standby *process) {
		leader.down.Store(true)
		standby.down.Store(true)
		pass(t, time.Minute, leader, standby)
		if leader.leads() || leader.failedRenewals.Load() == 0 {
			t.Error("the leader did not notice the outage")
		}
		standby.down.Store(false)
		pass(t, timing.Valid, leader, standby) // the leader is slower to reconnect
		leader.down.Store(false)
		pass(t, time.Minute, leader, standby)
		if !leader.leads() {
			t.Error("the leader lost the lease")
		}
	})
}

func TestASharedPauseIsNotTheLeadersSilence(t *testing.T) {
	withPair(t, func(t *testing.T, leader, standby *process) {
		leader.pause.Store(int64(21 * time.Second))
		standby.pause.Store(int64(20 * time.Second))
		pass(t, time.Minute, leader, standby)
		if !leader.leads() {
			t.Error("the leader lost the lease")
		}
	})
}

func TestALostReplyDoesNotCostTheLease(t *testing.T) {
	withPair(t, func(t *testing.T, leader, standby *process) {
		leader.losesNextReply.Store(true)
		pass(t, time.Minute, leader, standby)
		if !leader.leads() || leader.failedRenewals.Load() != 1 {
			t.Errorf("the leader leads: %t, after %d failed renewals", leader.leads(), leader.failedRenewals.Load())
		}
	})
	synctest.Test(t, func(t *testing.T) {
		p := newProcess(new(key), "first")
		p.losesNextReply.Store(true)
		p.start(t)
		time.Sleep(2 * timing.Poll)
		if !p.leads() {
			t.Error("the process waits for its own lease")
		}
	})
}

func TestARestartedHolderResumesOnlyALeaseThatHasNotEnded(t *testing.T) {
	withPair(t, func(t *testing.T, leader, standby *process) {
		leader.kill()
		pass(t, timing.Valid, leader, standby)
		held, err := newProcess(leader.key, "first again").Resume(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		pass(t, timing.Valid-time.Second, leader, standby)
		if !held.Valid() || standby.leads() {
			t.Fatal("the restarted process does not lead")
		}
		standby.kill()
		value, err := newProcess(leader.key, "observer").AwaitEnd(t.Context())
		if err != nil || value != "first again" {
			t.Fatalf("the lease ended with %q, %v", value, err)
		}
		if _, err := newProcess(leader.key, "late").Resume(t.Context()); !errors.Is(err, lease.ErrDeposed) {
			t.Errorf("resuming an ended lease gave %v", err)
		}
	})
}

func TestAnAbandonedLeaseIsTakenAtOnce(t *testing.T) {
	withPair(t, func(t *testing.T, leader, _ *process) {
		leader.kill()
		next := newProcess(leader.key, "third")
		next.Abandoned = func(_ context.Context, holder string) bool { return holder == "first" }
		if !next.start(t).leads() {
			t.Error("it waited")
		}
		next.kill()
	})
}

func TestTheHolderLearnsThatTheKeyIsGone(t *testing.T) {
	withPair(t, func(t *testing.T, leader, standby *process) {
		standby.kill()
		leader.key.set(nil, 0)
		pass(t, timing.Renew, leader, standby)
		if leader.leads() || !leader.lostBy(lease.ErrMissing) {
			t.Error("the leader did not notice")
		}
	})
}

func TestADamagedValueIsReplacedAndANewerOneIsNot(t *testing.T) {
	k := &key{value: []byte("{"), revision: 1, writes: 1}
	if _, err := newProcess(k, "first").Acquire(t.Context()); err != nil {
		t.Errorf("a damaged value gave %v", err)
	}
	k.set([]byte(`{"format":3,"ended":true,"value":{}}`), 2)
	if _, err := newProcess(k, "first").Acquire(t.Context()); err == nil || !strings.Contains(err.Error(), "newer blindspot") {
		t.Errorf("a newer format gave %v", err)
	}
}
