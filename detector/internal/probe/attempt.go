package probe

import (
	"context"
	"errors"
	"time"
)

const (
	// slowAfter is the cost from which a queue counts as slow.
	slowAfter = 250 * time.Millisecond
	// briefTimeout is the statement timeout of a queue that is not known to be slow.
	// If it runs out, the queue tries again among the slow ones with the full
	// timeout. So queues that turn slow together hold the shared connections only briefly.
	briefTimeout = 500 * time.Millisecond
	maxRetries   = 8
)

var (
	// errStale says that the rules changed since they were loaded.
	errStale = errors.New("the rules changed")
	// errRetry says that a probe learned something that it should have started with.
	errRetry = errors.New("the probe must be repeated")
)

// load is what a queue's probes have cost, and how they are limited for it.
type load struct {
	worked     time.Duration
	limiter    limiter // that the next attempt must pass
	brief      bool    // the attempt under way has briefTimeout
	lastFailed bool
	slowInScan bool
}

// Stopwatch returns a function that tells how long the prober has kept the
// database at work since now. Waiting for a connection does not count.
func (p *Prober) Stopwatch() func() time.Duration {
	start := p.load.worked
	return func() time.Duration { return p.load.worked - start }
}

// work bounds a use of open connections by the probe timeout, and counts the
// time until done is called.
func (p *Prober) work(ctx context.Context) (_ context.Context, done func()) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	return ctx, func() {
		cancel()
		// Anything longer means that this process was not running.
		p.load.worked += min(time.Since(start), p.timeout)
	}
}

// attempt runs try with a current plan. It may run it more than once.
func (p *Prober) attempt(ctx context.Context, try func() error) error {
	brief := p.load.limiter != p.watcher.slow && briefTimeout < p.timeout/2
	err := p.attemptWithinLimiter(ctx, brief, try)
	if failure, ok := errors.AsType[*Error](err); ok && brief && failure.Slow && !failure.waited {
		return p.attemptWithinLimiter(ctx, false, try)
	}
	return err
}

// attemptWithinLimiter waits for the queue's limiter, and chooses the next one from the outcome.
func (p *Prober) attemptWithinLimiter(ctx context.Context, brief bool, try func() error) error {
	load := &p.load
	leave, err := load.limiter.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()

	cost := p.Stopwatch()
	load.brief = brief
	err = p.retry(ctx, try)
	load.brief = false

	switch {
	case cost() > slowAfter:
		load.limiter, load.slowInScan = p.watcher.slow, true
	case load.limiter == p.watcher.slow:
		// An empty block range is always quick, so only a whole quick scan lifts this limit.
	case err != nil && load.lastFailed:
		// A single failure may be no more than a migration's lock.
		load.limiter = p.watcher.failing
	default:
		load.limiter = nil
	}
	load.lastFailed = err != nil
	return err
}

// retry runs try again if the rules turn out to be stale or the pooled connections to be dead.
func (p *Prober) retry(ctx context.Context, try func() error) error {
	reconnected, fresh := false, false
	for range maxRetries {
		fresh = fresh || p.plan == nil
		err := p.prepare(ctx)
		if err == nil {
			err = try()
		}
		failure, _ := errors.AsType[*Error](err)
		switch {
		case errors.Is(err, errRetry):
		case errors.Is(err, errStale):
			p.plan = nil
		case failure == nil:
			return err
		case failure.linkLost:
			p.watcher.CloseIdle()
			p.worker.CloseIdle()
			if reconnected || failure.waited {
				return err
			}
			reconnected = true
		case failure.fromRules:
			// The error stands only if it also occurs with freshly loaded rules.
			p.plan = nil
			if fresh {
				return err
			}
		default:
			return err
		}
	}
	return busy("The rules of %s are changing too fast to be read.", p.queue.Table)
}
