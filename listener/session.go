package listener

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/timeutil"
	"github.com/blindspot-pg/blindspot/sql"
)

// evictAfter makes the server drop a listener that has hung. It would otherwise
// hold up the notification queue until that filled and commits failed.
const evictAfter = "20s"

// session is one listening connection. It never opens a transaction, because a
// listener inside one holds up the notification queue.
type session struct {
	listener *Listener
	conn     *pg.Conn
	database pg.Identity

	channel  string // identifies the installed channel; empty while there is none
	verified health // as it was when notices were last known to arrive
	received bool   // a real notice has come since the last check
	token    string // of the test notice that is awaited
}

// health holds the values of sql.Health that are compared between checks.
type health struct {
	route     string // the server's session, and the functions that send
	throttles string // changes whenever a notice is sent
}

// listen serves one connection until it fails.
func (l *Listener) listen(ctx context.Context) error {
	s := &session{listener: l}
	var err error
	s.conn, err = l.Login.Connect(ctx, pg.Handlers{Notification: s.receive})
	if err != nil {
		return err
	}
	defer s.conn.Hangup()
	if s.conn.Direct {
		err = s.evictIfHung(ctx)
	} else {
		err = l.rejectTransactionPooler(ctx, s.conn)
	}
	if err != nil {
		return err
	}
	s.database, err = s.conn.Identify(ctx)
	if err != nil {
		return err
	}

	for {
		if err := s.check(ctx); err != nil {
			return err
		}
		wait := timeutil.UntilTick(time.Now(), l.CheckEvery)
		if s.channel == "" {
			wait = l.CheckEvery / 10 // so that an install is noticed soon
		}
		if err := s.waitForNotices(ctx, wait, func() bool { return false }); err != nil {
			return err
		}
	}
}

// check makes sure that notices arrive. A test notice uses a transaction ID, which
// would keep an idle server writing and archiving WAL. So one is sent only at the
// start, and when something gives reason for doubt.
func (s *session) check(ctx context.Context) error {
	l := s.listener
	channel, err := s.subscribe(ctx)
	if err != nil {
		return err
	}
	if channel != s.channel || channel == "" {
		l.setHearing(false)
	}
	s.channel = channel
	if channel == "" {
		return nil
	}

	row, err := l.query(ctx, s.conn, sql.Health)
	if err != nil {
		return err
	}
	if row.Bool(0) {
		return errQueueFull
	}
	now := health{route: row.Text(1), throttles: row.Text(2)}
	noticeMissing := now.throttles != s.verified.throttles && !s.received
	s.received = false

	sending, cancel := context.WithTimeout(ctx, l.Patience)
	defer cancel()
	sender, err := pg.Identify(sending, l.Sender)
	switch {
	case err != nil:
		return s.senderFailed(err)
	case !sender.SameDatabase(s.database):
		return errOtherDatabase
	case l.hearing && now.route == s.verified.route && !noticeMissing:
		s.verified = now
		return nil
	}
	return s.test(ctx, now)
}

// senderFailed ignores a failure of the sender's connection while notices arrive,
// since it is no reason to stop listening. The check is repeated next time.
func (s *session) senderFailed(err error) error {
	if s.listener.hearing && !pg.Rejected(err) {
		return nil
	}
	return err
}

// subscribe listens on the installed channel, and returns "" if there is none.
// As a round trip with a deadline, it also detects a half-open connection.
func (s *session) subscribe(ctx context.Context) (channel string, err error) {
	row, err := s.listener.query(ctx, s.conn, sql.Usable)
	if err != nil || !row.Bool(0) {
		return "", err
	}
	row, err = s.listener.query(ctx, s.conn, sql.Listen)
	if err != nil {
		return "", err
	}
	return row.Text(0), nil
}

// test sends a notice from another connection, and waits for it to arrive.
func (s *session) test(ctx context.Context, now health) error {
	l := s.listener
	s.token = rand.Text()
	sending, cancel := context.WithTimeout(ctx, l.Patience)
	defer cancel()
	if err := sql.SendTest(sending, l.Sender, s.token); err != nil {
		return s.senderFailed(err)
	}
	arrived := func() bool { return s.token == "" }
	if err := s.waitForNotices(ctx, l.Patience, arrived); err != nil {
		return err
	}
	if !arrived() {
		// Behind a pooler, this may reach the server session that was left listening.
		_, _ = l.query(ctx, s.conn, pg.SQL("UNLISTEN *"))
		return errLostTest
	}
	s.verified = now
	if l.hearing {
		return nil
	}

	// Behind a pooler, only the test shows that no other client shares this session.
	if err := s.evictIfHung(ctx); err != nil {
		return err
	}
	l.setHearing(true)
	return nil
}

func (s *session) evictIfHung(ctx context.Context) error {
	// tcp_user_timeout covers a server that is stuck writing to a full TCP socket. For a
	// Unix socket blindspot.send() ends the session, which it recognises by the alias.
	_, err := s.listener.query(ctx, s.conn, pg.SQL(
		"SELECT set_config('idle_session_timeout', $1, false), set_config('tcp_user_timeout', $1, false) AS blindspot", evictAfter))
	return err
}

func (l *Listener) query(ctx context.Context, conn *pg.Conn, statements ...pg.Statement) (pg.Row, error) {
	ctx, cancel := context.WithTimeout(ctx, l.Patience)
	defer cancel()
	return conn.Row(ctx, statements...)
}

// waitForNotices receives notifications for the given time, or until done.
func (s *session) waitForNotices(ctx context.Context, limit time.Duration, done func() bool) error {
	waiting, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !done() {
		if err := s.conn.WaitForNotification(waiting); err != nil {
			if waiting.Err() != nil && !s.conn.IsClosed() {
				return ctx.Err()
			}
			return err
		}
	}
	return nil
}

func (s *session) receive(payload string) {
	notice, err := sql.ParseNotice(payload)
	switch {
	case err != nil:
		s.listener.Log.Debug("ignored a notification", "reason", err)
	case notice.Kind != sql.Test:
		s.received = true
		s.listener.OnNotice(notice)
	case notice.Token == s.token:
		s.token = ""
	}
}
