package delivery

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/notifier/internal/ledger"
)

// rig is a receiver, a tracker with a destination for each queue, and a store.
// Each test runs in a synctest bubble, which also fails if a goroutine is left.
type rig struct {
	client     *Client
	dispatcher *Dispatcher
	stop       func()
	began      time.Time
	deposed    atomic.Bool
	answer     func(ctx context.Context, queue string) error

	mu    sync.Mutex
	tries map[string][]time.Duration // by queue
}

func newRig(t *testing.T, answer func(ctx context.Context, queue string) error) *rig {
	r := &rig{began: time.Now(), answer: answer, tries: map[string][]time.Duration{}}
	r.client = NewClient(r, slog.New(slog.DiscardHandler))
	r.dispatcher = r.client.NewDispatcher(ledger.New(nil, r, r.began), r)
	ctx, cancel := context.WithCancel(t.Context())
	r.dispatcher.Start(ctx)
	r.stop = func() {
		cancel()
		r.dispatcher.Wait()
	}
	t.Cleanup(r.stop)
	return r
}

func (*rig) Name() string                           { return "It" }
func (*rig) Suffix() string                         { return "-it" }
func (*rig) Place(a *ledger.Alert) ledger.Placement { return ledger.Placement{Destination: a.Queue} }
func (*rig) Record(*ledger.Alert, ledger.Receipt)   {}
func (*rig) Prune([]*ledger.Alert)                  {}
func (*rig) Save(context.Context) error             { return nil }
func (*rig) SaveSoon()                              {}

func (r *rig) Confirm(context.Context) error {
	if r.deposed.Load() {
		return errors.New("not the leader")
	}
	return nil
}

func (r *rig) Check(ctx context.Context) error { return r.answer(ctx, "") }

func (r *rig) Send(ctx context.Context, s *Sender, due []ledger.Alert) error {
	key, facts := due[0].Key, due[0].Next().Facts
	r.mu.Lock()
	r.tries[facts.Queue] = append(r.tries[facts.Queue], time.Since(r.began))
	r.mu.Unlock()
	err := r.answer(ctx, facts.Queue)
	if err == nil {
		s.Delivered(ledger.Receipt{Keys: []string{key}})
	}
	return err
}

func (r *rig) open(queue string) {
	e := event.NewState("", time.Now(), event.State{Queue: queue, State: event.Blind, Incident: queue})
	r.dispatcher.Update(func(l *ledger.Ledger) bool { return l.Apply(e) })
}

func (r *rig) expectTries(t *testing.T, queue string, milliseconds ...time.Duration) {
	t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	same := func(got, want time.Duration) bool { return got/time.Millisecond == want }
	if !slices.EqualFunc(r.tries[queue], milliseconds, same) {
		t.Errorf("%s was tried at %v, want %d ms", queue, r.tries[queue], milliseconds)
	}
}

func (r *rig) expectProblems(t *testing.T, want ...string) {
	t.Helper()
	synctest.Wait()
	if got := r.client.Problems(); !slices.Equal(got, want) {
		t.Errorf("after %v the problems are %q, want %q", time.Since(r.began), got, want)
	}
}

func TestAFailingRouteBacksOffAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixed := time.Now().Add(50 * time.Second)
		r := newRig(t, func(_ context.Context, queue string) error {
			if queue == "bad" && time.Now().Before(fixed) {
				return errors.New("503")
			}
			return nil
		})
		r.open("bad")
		time.Sleep(2 * time.Second)
		r.expectProblems(t)
		r.open("good")
		time.Sleep(time.Second)
		r.expectProblems(t, "It is failing (503). Alerts are kept and tried again.")
		time.Sleep(time.Hour)
		r.expectProblems(t)
		r.expectTries(t, "good", 2000)
		r.expectTries(t, "bad", 0, 1000, 2500, 4750, 8125, 13187, 20781, 32171, 47171, 62171)
		if waiting, delivered := r.client.Counts(); waiting != 0 || delivered != 2 {
			t.Errorf("%d wait and %d were delivered", waiting, delivered)
		}
	})
}

func TestRetryReplacesTheBackoffAndARefusalShowsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pace, throttled := &Retry{After: 100 * time.Millisecond}, &Retry{After: time.Minute, Err: errors.New("429")}
		answers := []error{pace, pace, pace, throttled, &Refusal{What: "the key", Fix: "replace it", Err: errors.New("401")}, nil}
		r := newRig(t, func(context.Context, string) (err error) {
			err, answers = answers[0], answers[1:]
			return err
		})
		r.open("jobs")
		time.Sleep(time.Minute)
		r.expectProblems(t)
		time.Sleep(time.Second)
		r.expectProblems(t, "It refuses the key (401): replace it. Alerts are kept until then.")
		time.Sleep(time.Hour)
		r.expectTries(t, "jobs", 0, 100, 200, 300, 60300, 61300)
	})
}

func TestNothingIsSentUntilTheLeadIsConfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(context.Context, string) error { return nil })
		r.deposed.Store(true)
		r.open("jobs")
		time.Sleep(9500 * time.Millisecond)
		r.deposed.Store(false)
		time.Sleep(time.Hour)
		r.expectTries(t, "jobs", 10000)
	})
}

func TestAShutdownWaitsBrieflyForRequestsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, func(ctx context.Context, queue string) error {
			if queue == "slow" {
				time.Sleep(time.Second)
			} else {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		r.open("slow")
		r.open("hung")
		synctest.Wait()
		r.stop()
		if _, delivered := r.client.Counts(); delivered != 1 || time.Since(r.began) != 2*time.Second {
			t.Errorf("stopped after %v with %d delivered", time.Since(r.began), delivered)
		}
	})
}

func TestRefusedCredentialsShowBeforeAnyAlert(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixed := time.Now().Add(time.Minute)
		r := newRig(t, func(context.Context, string) error {
			if time.Now().Before(fixed) {
				return &Refusal{What: "the key", Fix: "replace it", Err: errors.New("401")}
			}
			return nil
		})
		go r.client.Check(t.Context())
		r.expectProblems(t, "It refuses the key (401): replace it. Alerts are kept until then.")
		time.Sleep(time.Minute)
		r.expectProblems(t)
	})
}

type countingStore struct {
	rig
	saves int
}

func (s *countingStore) Save(context.Context) error {
	s.saves++
	return nil
}

func TestOneSaveServesAllTheEndsThatWereDue(t *testing.T) {
	store := &countingStore{}
	s := &Sender{dispatcher: &Dispatcher{store: store}}
	end := func(key string) ledger.Alert {
		return ledger.Alert{Replies: []ledger.Reply{{Key: key, Kind: ledger.Ended}}}
	}
	// The end of c needs a save of its own, which records that its opening was delivered.
	c := end("c")
	c.Key, c.Opening = "opening of c", &ledger.Facts{}
	due := []ledger.Alert{c, end("a"), end("b")}
	for i, want := range []int{0, 1, 1} {
		if !s.SaveBefore(t.Context(), &due[i], due) || store.saves != want {
			t.Errorf("%d saves after alert %d, want %d", store.saves, i, want)
		}
	}
	due[0].Opening = nil
	if !s.SaveBefore(t.Context(), &due[0], due) || store.saves != 2 {
		t.Errorf("%d saves before the end of c, want 2", store.saves)
	}
}
