package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/internal/timeutil"
)

// patience bounds the wait for any one thing that should happen.
const patience = 3 * time.Minute

// lab is where one scenario runs.
type lab struct {
	*report
	binary   string
	dir      string
	quick    bool
	cleanups []func()
}

// try runs a scenario in a directory of its own, and clears up after it.
func (l *lab) try(ctx context.Context, s scenario) (err error) {
	if l.dir, err = os.MkdirTemp(l.dir, s.name); err != nil {
		return err
	}
	defer os.RemoveAll(l.dir)
	defer func() {
		for _, cleanup := range slices.Backward(l.cleanups) {
			cleanup()
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, scenarioLimit)
	defer cancel()
	return s.run(ctx, l)
}

func (l *lab) cleanUp(f func()) { l.cleanups = append(l.cleanups, f) }

// size chooses between the real value and the one for --quick.
func (l *lab) size(full, quick int) int {
	if l.quick {
		return quick
	}
	return full
}

// span is size for a time.
func (l *lab) span(full, quick time.Duration) time.Duration {
	return time.Duration(l.size(int(full), int(quick)))
}

// contender takes one round's samples.
type contender func() (samples, error)

// alternate gives each contender a turn in each round, in an order that reverses
// every round, so that a drift of the machine favours none.
func alternate(rounds int, contenders ...contender) ([]samples, error) {
	all := make([]samples, len(contenders))
	for round := range rounds {
		for i := range contenders {
			if round%2 == 1 {
				i = len(contenders) - 1 - i
			}
			taken, err := contenders[i]()
			if err != nil {
				return nil, err
			}
			all[i] = append(all[i], taken...)
		}
	}
	return all, nil
}

// repeat takes n samples.
func repeat(n int, sample func(i int) (float64, error)) (samples, error) {
	taken := make(samples, n)
	for i := range taken {
		var err error
		if taken[i], err = sample(i); err != nil {
			return nil, err
		}
	}
	return taken, nil
}

// timed returns the milliseconds that work takes.
func timed(work func() error) (float64, error) {
	start := time.Now()
	err := work()
	return millis(time.Since(start)), err
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }

// pauseAbout adds a random wait, so that samples fall at every phase of a periodic sweep.
func pauseAbout(ctx context.Context, least, spread time.Duration) {
	timeutil.Sleep(ctx, least+rand.N(spread))
}

// await returns the first value from a channel that matches.
func await[T any](ctx context.Context, what string, values <-chan T, match func(T) bool) (value T, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		select {
		case value = <-values:
			if match(value) {
				return value, nil
			}
		case <-ctx.Done():
			return value, fmt.Errorf("waiting for %s: %w", what, ctx.Err())
		}
	}
}
