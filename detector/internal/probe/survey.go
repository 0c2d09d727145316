package probe

import (
	"cmp"
	"context"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// This file serves the audits that go beyond one table. They work with a queue that names none.

// catalogTimeout limits one reading of the catalog, which may cover thousands of tables.
const catalogTimeout = time.Minute

// ReadCatalog calls read in a transaction of the watcher.
func (p *Prober) ReadCatalog(ctx context.Context, read func(context.Context, *rules.Catalog) error) error {
	ctx, cancel := context.WithTimeout(ctx, catalogTimeout)
	defer cancel()
	conn, err := p.watcher.Acquire(ctx, "")
	if err != nil {
		return p.watcherError(err, "database")
	}
	defer p.watcher.Release(conn)
	limit := milliseconds(catalogTimeout / 4)
	catalog, err := rules.OpenCatalog(ctx, conn, pg.Fixed(watcherLimitsSQL, limit, limit, "true"), p.subject.Login, p.subject.Acting)
	if err == nil {
		err = read(ctx, catalog)
	}
	if err != nil {
		return p.watcherError(err, "database")
	}
	return nil
}

// Session runs read-only statements as the worker.
type Session struct {
	// SearchPath is the worker's, even if it has no session.
	SearchPath string
	// Unavailable is why the worker has no session, if it has none.
	Unavailable error

	prober  *Prober
	setup   sessionSetup
	conn    *pg.Conn
	release func()
}

// OpenSession finds out who the worker is, and starts a session as it if that is possible.
func (p *Prober) OpenSession(ctx context.Context) (*Session, error) {
	if p.lastRules == nil {
		p.subject = p.subjectFor(p.actor.discoverLogin(ctx, p.timeout))
	}
	var r *rules.Rules
	if err := p.ReadCatalog(ctx, func(_ context.Context, c *rules.Catalog) error { r = c.Rules; return nil }); err != nil {
		return nil, err
	}
	s := &Session{prober: p, setup: p.actor.setup(r), release: func() {}}
	configured := func(name string) string { return cmp.Or(p.queue.Worker.Settings[name], r.Login.Defaults[name]) }
	s.SearchPath = cmp.Or(configured("search_path"), serverDefaults["search_path"])
	if role := configured("role"); role != "" && role != "none" && p.lastRules == nil {
		p.subject.Acting = role
	}

	s.Unavailable = s.connect(ctx, r)
	row, err := s.Ask(ctx, "SELECT current_user, pg_catalog.current_setting('search_path')")
	if s.Unavailable = err; err == nil {
		p.subject.Acting, s.SearchPath = row.Text(0), row.Text(1)
	}
	return s, ctx.Err()
}

func (s *Session) connect(ctx context.Context, r *rules.Rules) error {
	p := s.prober
	watcher, err := p.watcher.Acquire(ctx, "")
	if err != nil {
		return err
	}
	defer p.watcher.Release(watcher)
	defer func(kept *plan) { p.plan = kept }(p.plan)
	p.plan = &plan{Rules: r, session: s.setup}
	conn, release, err := p.connectAsWorker(ctx, watcher)
	if err == nil {
		s.conn, s.release = conn, release
	}
	return err
}

// Close gives the connection back.
func (s *Session) Close() { s.release() }

// Ask runs a query in a transaction of its own. settings are those that it reads.
func (s *Session) Ask(ctx context.Context, query string, settings ...string) (pg.Row, error) {
	if s.Unavailable != nil {
		return nil, s.Unavailable
	}
	statements := []pg.Statement{pg.SQL("BEGIN READ ONLY")}
	if !s.conn.Direct {
		statements = append(statements, pg.Fixed(resetSQL, pg.Array(append([]string{"role", "search_path", "row_security"}, settings...))))
	}
	statements = append(append(statements, s.setup.statements()...), s.prober.workerLimits(), pg.SQL(query))
	ctx, done := s.prober.work(ctx)
	defer done()
	defer pg.Rollback(s.conn)
	return s.conn.Row(ctx, statements...)
}

// AskWatcher runs a query as the watcher. It fails if a policy would hide a row from that.
func (s *Session) AskWatcher(ctx context.Context, query string, args ...string) (pg.Row, error) {
	return s.prober.watcher.Row(ctx, s.prober.timeout, pg.SQL("BEGIN READ ONLY"), s.prober.watcherLimits(false), pg.SQL(query, args...))
}
