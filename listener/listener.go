// Package listener keeps LISTEN alive and turns notifications into typed notices.
package listener

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/sql"
)

const (
	defaultCheckEvery = 5 * time.Second
	defaultPatience   = 3 * time.Second
	// evictAfter has the server drop a listener that has hung, which would
	// otherwise pin the notification queue until it filled and commits failed.
	evictAfter = "20s"
	// A pooler that passes on no notices will not start to by itself.
	retryDeafPooler = time.Minute
)

// Listener hears one database's notices.
type Listener struct {
	Login pg.Login
	// Sender sends the test notices. A listener that heard its own would prove nothing.
	Sender *pg.Pool
	Log    *slog.Logger

	// OnNotice gets each Insert and Miss. It must not block.
	OnNotice func(sql.Notice)
	// OnHearing is called when the listener has proved that it hears, after a
	// time in which notices may have been lost; and with false when it is not hearing.
	OnHearing func(hearing bool)

	// CheckEvery is the time between tests of the link, and Patience how long
	// one may take. Zero means 5 s and 3 s.
	CheckEvery, Patience time.Duration

	hearing bool
	problem string // the last one logged
	token   string // of the test notice that is awaited
}

var (
	errDeaf       = errors.New("a test notice did not arrive; none is sent while pg_notification_queue_usage() is above 0.01")
	errDeafPooler = errors.New("a transaction pooler passes on no notices; set listen_url to a direct connection")
)

// Run listens until ctx ends, reconnecting for ever.
func (l *Listener) Run(ctx context.Context) {
	if l.CheckEvery == 0 {
		l.CheckEvery, l.Patience = defaultCheckEvery, defaultPatience
	}
	retry := backoff.NewExponentialBackOff()
	retry.InitialInterval, retry.MaxInterval = 50*time.Millisecond, 2*time.Second
	for {
		err := l.listen(ctx)
		if ctx.Err() != nil {
			return
		}
		if l.hearing {
			retry.Reset()
		}
		l.notHearing()
		if problem := pg.Describe(err); problem != l.problem {
			l.problem = problem
			l.Log.Warn("hearing no notices; watching by sweeps", "reason", problem)
		}

		wait := retry.NextBackOff()
		if errors.Is(err, errDeafPooler) {
			wait = retryDeafPooler
		}
		if !timeutil.Sleep(ctx, wait) {
			return
		}
	}
}

func (l *Listener) notHearing() {
	l.hearing = false
	l.OnHearing(false)
}

// listen serves one connection until it fails. It never opens a transaction,
// since a listener inside one holds up the notification queue.
func (l *Listener) listen(ctx context.Context) error {
	conn, err := l.Login.Connect(ctx, pg.Handlers{Notification: l.receive})
	if err != nil {
		return err
	}
	defer conn.Hangup()
	if conn.Direct {
		err = l.evictIfHung(ctx, conn)
	} else {
		err = l.keepsItsSession(ctx, conn)
	}
	if err != nil {
		return err
	}

	var channel string
	for {
		now, err := l.subscribe(ctx, conn)
		if err != nil {
			return err
		}
		if now != channel || now == "" {
			l.notHearing()
		}
		wait := l.CheckEvery / 10 // for an install
		if channel = now; channel != "" {
			if err := l.prove(ctx, conn); err != nil {
				return err
			}
			wait = timeutil.UntilTick(time.Now(), l.CheckEvery)
		}
		if err := drain(ctx, conn, wait, func() bool { return false }); err != nil {
			return err
		}
	}
}

// keepsItsSession fails behind a pooler that hands the session to others between
// transactions. That has to be known first, or they would be left listening.
func (l *Listener) keepsItsSession(ctx context.Context, conn *pg.Conn) error {
	rival, err := l.Login.Connect(ctx, pg.Handlers{})
	if err != nil {
		return err
	}
	defer rival.Hangup()

	// Such a pooler gives the rival the session that conn has just used, or gives
	// conn another. Other clients can hide that by chance, though not every time.
	const rounds = 10
	backend := pg.SQL("SELECT pg_catalog.pg_backend_pid()")
	var own int64
	for range rounds {
		for _, asker := range []*pg.Conn{conn, rival, conn} {
			statements := []pg.Statement{backend}
			if asker == rival {
				statements = []pg.Statement{pg.SQL("BEGIN"), backend}
			}
			row, err := l.ask(ctx, asker, statements...)
			if err != nil {
				return err
			}
			if own = cmp.Or(own, row.Int(0)); (row.Int(0) == own) != (asker == conn) {
				return errDeafPooler
			}
		}
		if _, err := l.ask(ctx, rival, pg.SQL("ROLLBACK")); err != nil {
			return err
		}
	}
	return nil
}

// subscribe listens on the installed channel, and returns "" if there is none.
// As a round trip with a deadline, it also finds a half-open link.
func (l *Listener) subscribe(ctx context.Context, conn *pg.Conn) (channel string, err error) {
	row, err := l.ask(ctx, conn, sql.Usable)
	if err != nil || !row.Bool(0) {
		return "", err
	}
	if row, err = l.ask(ctx, conn, sql.Listen); err != nil {
		return "", err
	}
	return row.Text(0), nil
}

// prove has a notice sent from another connection, and waits to hear it.
func (l *Listener) prove(ctx context.Context, conn *pg.Conn) error {
	l.token = rand.Text()
	sending, cancel := context.WithTimeout(ctx, l.Patience)
	defer cancel()
	if err := sql.SendTest(sending, l.Sender, l.token); err != nil {
		if l.hearing {
			return nil // the sender's trouble is no reason to stop listening
		}
		return err
	}
	if err := drain(ctx, conn, l.Patience, func() bool { return l.token == "" }); err != nil {
		return err
	}
	switch {
	case l.token != "" && conn.Direct || l.token != "" && l.hearing:
		return errDeaf
	case l.token != "":
		// With luck this reaches the pooled session that was left listening.
		_, _ = l.ask(ctx, conn, pg.SQL("UNLISTEN *"))
		return errDeafPooler
	case l.hearing:
		return nil
	}

	// Only now is it known that a pooler gave this session to nobody else.
	if err := l.evictIfHung(ctx, conn); err != nil {
		return err
	}
	l.hearing, l.problem = true, ""
	l.OnHearing(true)
	l.Log.Info("hearing notices")
	return nil
}

func (l *Listener) evictIfHung(ctx context.Context, conn *pg.Conn) error {
	// The second covers a server that is stuck writing to a full socket. The
	// trigger, which does so for a Unix socket, knows the listener by the alias.
	_, err := l.ask(ctx, conn, pg.SQL(
		"SELECT set_config('idle_session_timeout', $1, false), set_config('tcp_user_timeout', $1, false) AS blindspot", evictAfter))
	return err
}

func (l *Listener) ask(ctx context.Context, conn *pg.Conn, statements ...pg.Statement) (pg.Row, error) {
	ctx, cancel := context.WithTimeout(ctx, l.Patience)
	defer cancel()
	return conn.Row(ctx, statements...)
}

// drain receives notifications for the given time, or until done.
func drain(ctx context.Context, conn *pg.Conn, limit time.Duration, done func() bool) error {
	waiting, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !done() {
		if err := conn.WaitForNotification(waiting); err != nil {
			if waiting.Err() != nil && !conn.IsClosed() {
				return ctx.Err()
			}
			return err
		}
	}
	return nil
}

func (l *Listener) receive(payload string) {
	notice, err := sql.ParseNotice(payload)
	switch {
	case err != nil:
		l.Log.Debug("ignored a notification", "reason", err)
	case notice.Kind != sql.Test:
		l.OnNotice(notice)
	case notice.Token == l.token:
		l.token = ""
	}
}
