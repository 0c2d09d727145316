package pg

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// maxAge makes a changed password or pg_hba.conf show within a minute.
	maxAge = time.Minute
	// A failed connect is not repeated sooner than this, however many queues ask.
	// A refused password waits much longer; see backoff.go.
	retryUnreachable = 500 * time.Millisecond
	retryRefused     = 3 * time.Second
	rollbackTimeout  = time.Second
)

// Pool shares a few connections of one login.
//
// A session keeps state that a policy can see: the role defaults it was
// opened with, and every custom setting that was ever set on it, which from then
// on reads as empty instead of NULL. So each connection has a history, and is
// only handed to callers that ask for the same one.
type Pool struct {
	Login Login
	slots chan struct{}

	mu      sync.Mutex
	idle    []*Conn
	failure connectFailure
}

type connectFailure struct {
	err     error
	history string
	until   time.Time
}

// NewPool returns a pool of at most size connections, opened as they are needed.
func NewPool(login Login, size int) *Pool {
	return &Pool{Login: login, slots: make(chan struct{}, size)}
}

// Acquire waits for a connection with the given history.
func (p *Pool) Acquire(ctx context.Context, history string) (*Conn, error) {
	select {
	case p.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	conn, err := p.reuse(history)
	if conn == nil && err == nil {
		conn, err = p.open(ctx, history)
	}
	if err != nil {
		<-p.slots
	}
	return conn, err
}

func (p *Pool) reuse(history string) (*Conn, error) {
	var unwanted []*Conn
	defer func() { hangup(unwanted) }()
	p.mu.Lock()
	defer p.mu.Unlock()

	p.idle = slices.DeleteFunc(p.idle, func(c *Conn) bool {
		old := time.Since(c.opened) > maxAge
		if old {
			unwanted = append(unwanted, c)
		}
		return old
	})
	for i, conn := range slices.Backward(p.idle) {
		if conn.history == history {
			p.idle = slices.Delete(p.idle, i, i+1)
			return conn, nil
		}
	}
	if p.failure.history == history && time.Now().Before(p.failure.until) {
		return nil, p.failure.err
	}
	if len(p.idle) > 0 && len(p.idle)+len(p.slots) > cap(p.slots) {
		unwanted = append(unwanted, p.idle[0])
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	return nil, nil
}

func (p *Pool) open(ctx context.Context, history string) (*Conn, error) {
	conn, err := p.Login.Connect(ctx, Handlers{})
	if err == nil {
		conn.history = history
		return conn, nil
	}
	if ctx.Err() == nil {
		wait := retryUnreachable
		if LoginRefused(err) {
			wait = retryRefused
		}
		p.mu.Lock()
		p.failure = connectFailure{err: err, history: history, until: time.Now().Add(wait)}
		p.mu.Unlock()
	}
	return nil, err
}

// Release rolls back whatever the connection has open and takes it back.
func (p *Pool) Release(conn *Conn) {
	defer func() { <-p.slots }()
	Rollback(conn)
	if conn.IsClosed() {
		// What ended this connection has most likely ended the idle ones too.
		p.CloseIdle()
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, conn)
}

// Rollback ends the connections' transactions, if they have any, all in the time
// of one round trip. It closes a connection on which that fails.
func Rollback(conns ...*Conn) {
	conns = slices.DeleteFunc(conns, func(c *Conn) bool { return c == nil || c.IsClosed() || c.TxStatus() == 'I' })
	if len(conns) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), rollbackTimeout)
	defer cancel()
	answers := make([]*pgconn.MultiResultReader, len(conns))
	for i, conn := range conns {
		answers[i] = conn.Exec(ctx, "ROLLBACK")
	}
	for i, answer := range answers {
		if answer.Close() != nil {
			conns[i].Hangup()
		}
	}
}

// Row runs the statements on any plain connection and returns the first row of the last.
func (p *Pool) Row(ctx context.Context, timeout time.Duration, statements ...Statement) (Row, error) {
	conn, err := p.Acquire(ctx, "")
	if err != nil {
		return nil, err
	}
	defer p.Release(conn)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return conn.Row(ctx, statements...)
}

// CloseIdle closes the connections that are not in use.
func (p *Pool) CloseIdle() {
	p.mu.Lock()
	idle := p.idle
	p.idle = nil
	p.mu.Unlock()
	hangup(idle)
}

func hangup(conns []*Conn) {
	for _, conn := range conns {
		conn.Hangup()
	}
}
