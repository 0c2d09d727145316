// Package demo plays two incidents through the production code, on servers that
// it starts and removes, and narrates what really happens.
package demo

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// Options say where the scenario goes.
type Options struct {
	Out    io.Writer
	Colour humanize.Colour
	// Paced leaves time to read between the scenes.
	Paced bool
	// Width is the number of columns to wrap at; zero means 100, which is also the most.
	Width int
}

// Run plays the scenario. It stops early if ctx ends or Out fails, and has removed
// all that it made when it returns.
func Run(ctx context.Context, options Options) error { return new(stage).run(ctx, options) }

func (s *stage) run(ctx context.Context, options Options) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	options.Width = min(max(cmp.Or(options.Width, maxWidth), minWidth), maxWidth)
	n := &narrator{Options: options, fail: stop}
	s.fail = stop

	err := (&scenario{narrator: n, stage: s}).play(ctx)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if leftover := s.close(); leftover != nil {
		return fmt.Errorf("could not clear up: %w", leftover)
	}
	if err != nil {
		return err
	}
	n.say("")
	n.say("The servers and their files are gone. For a database of your own: blindspot init URL")
	return context.Cause(ctx)
}

// maxWait bounds each wait, and is long enough for a heavily loaded machine.
const maxWait = 45 * time.Second

func awaiting(ctx context.Context, what string) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, maxWait, fmt.Errorf("the demo waited %s for %s", maxWait, what))
}

// receive returns the next value that matches.
func receive[T any](ctx context.Context, what string, from <-chan T, match func(T) bool) (T, error) {
	ctx, cancel := awaiting(ctx, what)
	defer cancel()
	for {
		select {
		case value := <-from:
			if match(value) {
				return value, nil
			}
		case <-ctx.Done():
			var none T
			return none, context.Cause(ctx)
		}
	}
}

// until returns once a condition that nothing signals holds.
func until(ctx context.Context, what string, holds func() bool) error {
	if holds() {
		return nil
	}
	_, err := receive(ctx, what, time.Tick(10*time.Millisecond), func(time.Time) bool { return holds() })
	return err
}
