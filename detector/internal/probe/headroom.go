package probe

import (
	"context"
	_ "embed"
	"strconv"
	"sync/atomic"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

//go:embed headroom.sql
var headroomSQL string

const (
	// With ampleHeadroom free connections, the worker's are pooled as usual. With
	// fewer, only one is open at a time, and it is closed after each probe.
	ampleHeadroom = 50
	// minHeadroom is one connection for the probe and one for a real worker.
	minHeadroom = 2

	tooManyConnections = "53300"
)

// headroom keeps one login's probes from using up a CONNECTION LIMIT that real workers share.
type headroom struct {
	// unlimited is true when the latest probe saw no limit on the role or the database.
	unlimited atomic.Bool

	turn limiter // guards the fields below
	// route says what the latest connection led to.
	route   route
	lastPID uint32
}

type route int

const (
	unknownRoute route = iota
	toServer
	toPooler // which shares its server sessions with the real workers
)

// connectAsWorker returns a connection for the worker's session, and the function
// that gives it back. watcher must have no transaction open.
func (p *Prober) connectAsWorker(ctx context.Context, watcher *pg.Conn) (*pg.Conn, func(), error) {
	h := &p.worker.headroom
	if h.unlimited.Load() {
		return p.acquirePooled(ctx, func() bool { return h.unlimited.Load() })
	}
	leave, err := h.turn.enter(ctx)
	if err != nil {
		return nil, nil, err
	}
	free, err := p.freeConnections(ctx, watcher)
	if err != nil {
		leave()
		return nil, nil, err
	}
	if free >= ampleHeadroom {
		leave()
		return p.acquirePooled(ctx, func() bool { return true })
	}
	conn, release, err := p.acquireScarce(ctx, free, watcher.Direct)
	if err != nil {
		leave()
		return nil, nil, err
	}
	return conn, func() {
		release()
		leave()
	}, nil
}

// acquirePooled takes a connection from the pool. When it is given back, keep says whether it may stay open.
func (p *Prober) acquirePooled(ctx context.Context, keep func() bool) (*pg.Conn, func(), error) {
	conn, err := p.worker.Acquire(ctx, p.plan.session.history)
	return conn, func() {
		if conn.Direct && !keep() {
			conn.Hangup()
		}
		p.worker.Release(conn)
	}, err
}

// acquireScarce connects unless that would take the last free connection.
func (p *Prober) acquireScarce(ctx context.Context, free int64, watcherIsDirect bool) (*pg.Conn, func(), error) {
	h := &p.worker.headroom
	pooled := h.route == toPooler || h.route == unknownRoute && !watcherIsDirect
	// With none free, a login takes nothing from anyone, and shows whether a pooler is in the way.
	findingOut := h.route == unknownRoute && free <= 0
	if free < minHeadroom && !pooled && !findingOut {
		p.worker.CloseIdle()
		return nil, nil, p.noHeadroom()
	}

	conn, release, err := p.acquirePooled(ctx, func() bool { return false })
	switch {
	case pg.Code(err) == tooManyConnections:
		h.route = toServer
		return nil, nil, p.noHeadroom()
	case err != nil:
		return nil, nil, err
	case conn.Direct:
		h.route, h.lastPID = toServer, conn.PID()
	default:
		h.route = toPooler
	}
	return conn, release, nil
}

func (p *Prober) freeConnections(ctx context.Context, watcher *pg.Conn) (int64, error) {
	h := &p.worker.headroom
	ctx, done := p.work(ctx)
	defer done()
	row, err := watcher.Row(ctx, pg.Fixed(headroomSQL, p.actor.loginRole(p.plan.Rules).String(), strconv.FormatUint(uint64(h.lastPID), 10)))
	if err != nil {
		return 0, p.watcherError(err, "database")
	}
	if row[0] == nil {
		h.unlimited.Store(true)
		return ampleHeadroom, nil
	}
	return row.Int(0), nil
}

func (p *Prober) noHeadroom() *Error {
	return busy("At most one connection is free under the CONNECTION LIMIT of role %s or of database %s. blindspot leaves it to the real worker, so it cannot probe.",
		p.plan.Login.Name, p.plan.Database).
		withFix("Raise the limit to two more than the application needs. If it is the role's limit, worker.role in place of worker.url uses none of it.", "")
}
