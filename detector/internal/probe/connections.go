package probe

import (
	"context"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

const (
	// poolSize keeps a login within ten connections: the watcher's, as many
	// again where it imitates the worker, and the listener's.
	poolSize = 4
	// Slow queues share two of a pool's connections, and queues that keep failing
	// share one. That leaves one which only healthy queues can use.
	slowAtOnce, failingAtOnce = 2, 1
)

// Connections holds the pools that probers share. The zero value is ready. Make
// all probers before using any.
type Connections struct {
	watchers map[config.Secret]*watcherPool
	workers  map[config.Secret]*workerPool
}

// watcherPool is the connections of one watcher's login.
type watcherPool struct {
	*pg.Pool
	slow, failing limiter
}

// workerPool is the connections of one login on which sessions act as a worker.
type workerPool struct {
	*pg.Pool
	headroom headroom
}

func (c *Connections) watcher(url config.Secret) (*watcherPool, error) {
	if pool := c.watchers[url]; pool != nil {
		return pool, nil
	}
	login, err := pg.ParseLogin(url)
	if err != nil {
		return nil, err
	}
	if c.watchers == nil {
		c.watchers = map[config.Secret]*watcherPool{}
	}
	c.watchers[url] = &watcherPool{Pool: pg.NewPool(login, poolSize), slow: make(limiter, slowAtOnce), failing: make(limiter, failingAtOnce)}
	return c.watchers[url], nil
}

func (c *Connections) worker(url config.Secret) (*workerPool, error) {
	if pool := c.workers[url]; pool != nil {
		return pool, nil
	}
	login, err := pg.ParseWorkerLogin(url)
	if err != nil {
		return nil, err
	}
	pool := &workerPool{Pool: pg.NewPool(login, poolSize), headroom: headroom{turn: make(limiter, 1)}}
	if c.workers == nil {
		c.workers = map[config.Secret]*workerPool{}
	}
	c.workers[url] = pool
	return pool, nil
}

// Close closes the connections. Call it once no prober is in use.
func (c *Connections) Close() {
	for _, pool := range c.watchers {
		pool.CloseIdle()
	}
	for _, pool := range c.workers {
		pool.CloseIdle()
	}
}

// limiter bounds how many queues do something at once. A nil limiter has no bound.
type limiter chan struct{}

func (l limiter) enter(ctx context.Context) (leave func(), err error) {
	if l == nil {
		return func() {}, nil
	}
	select {
	case l <- struct{}{}:
		return func() { <-l }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
