package probe

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// session is one transaction as the worker. It is always rolled back.
type session struct {
	probe  *Prober
	plan   *plan
	conn   *pg.Conn // nil when the worker cannot log in
	result *Result
}

// canImitate says why SET ROLE cannot stand in for the worker's login.
func (p *Prober) canImitate() error {
	pl := p.plan
	var e *Error
	switch {
	case !p.byRole() || pl.Watcher.OID == pl.Login.OID:
		return nil
	case !pl.Watcher.CanAssume(pl.Acting):
		e = misconfigured("worker.role", "The watcher %s may not SET ROLE to %s.", pl.Watcher.Name, pl.Acting.Name).
			mend("Grant it the role, or give the worker's own login in worker.url.",
				fmt.Sprintf("GRANT %s TO %s;", pl.Acting.Name, pl.Watcher.Name))
	case pl.inputs.ReadsLogin || slices.Contains(pl.inputs.Settings, "role") && pl.Acting.OID == pl.Login.OID:
		e = cannotTell(event.QueryFailed,
			"The rules of %s read session_user or the setting role, which SET ROLE cannot imitate, so only a real login as %s can tell what it gets.",
			pl.Table.Name, pl.Login.Name).
			mend("Replace worker.role with worker.url, the worker's own connection string.", "")
	default:
		return nil
	}
	e.CannotImitate, e.fromRules = true, true
	return e
}

// openSession gets a connection for the worker, or records in result why it could not have one.
func (p *Prober) openSession(ctx context.Context, result *Result) (*session, error) {
	s := &session{probe: p, plan: p.plan, result: result}
	login := p.plan.Login
	if p.byRole() && login.Barred() {
		result.Fault = &Fault{Kind: Refused}
		return s, nil
	}
	if p.byRole() && !login.CanAssume(p.plan.Acting) {
		result.Fault = &Fault{Kind: Denied, Command: event.Select}
		return s, nil
	}

	var err error
	s.conn, err = p.worker.Acquire(ctx, p.plan.history)
	switch {
	case err == nil:
		return s, nil
	case p.byRole():
		return nil, p.watcherError(err, "database")
	case pg.LoginRefused(err):
		result.Fault = &Fault{Kind: Refused, Err: err}
		return s, nil
	case pg.Code(err) == pg.InvalidCatalogName:
		return nil, misconfigured("worker.url", "The worker's login fails: %s.", pg.Describe(err)).
			mend("Give it the same database as the watcher.", "")
	default:
		return nil, p.outage(err, "worker")
	}
}

func (s *session) close() {
	if s.conn != nil {
		s.probe.worker.Release(s.conn)
	}
}

const identitySQL = `SELECT session_user, current_user, pg_catalog.to_regclass($1::text)::oid,
	(SELECT pg_catalog.json_agg(name) FROM pg_catalog.unnest($2::text[]) name
	 WHERE coalesce(pg_catalog.current_setting(name, true), '') = '')`

// begin becomes the worker, in the given snapshot if there is one, and checks
// that the rules were read for the role and relation that the session really has.
func (s *session) begin(ctx context.Context, snapshot string) error {
	if s.conn == nil {
		return nil
	}
	// READ WRITE only because FOR UPDATE is refused otherwise.
	statements := []pg.Statement{pg.SQL("BEGIN ISOLATION LEVEL REPEATABLE READ READ WRITE")}
	if snapshot != "" {
		statements = append(statements, pg.SQL("SET TRANSACTION SNAPSHOT "+pg.Literal(snapshot)))
	}
	begun := len(statements)
	for _, setting := range s.plan.settings {
		statements = append(statements, setLocal(setting.name, setting.value))
	}
	set := len(statements)
	statements = append(statements, s.probe.workerLimits(), pg.Fixed(identitySQL, s.plan.readsName, pg.Array(s.plan.inputs.Settings)))

	rows, err := s.conn.Run(ctx, statements...)
	switch {
	case err == nil:
		return s.checkIdentity(rows[len(rows)-1])
	case !pg.Rejected(err):
		return s.probe.outage(err, "worker")
	case len(rows) < begun:
		return s.snapshotError(err)
	case pg.Code(err) == pg.InsufficientPrivilege && (len(rows) >= set || statements[len(rows)].Args[0] == "role"):
		s.result.Fault = &Fault{Kind: Denied, Command: event.Select, Err: err}
		return nil
	case len(rows) < set:
		return misconfigured("worker.settings", "PostgreSQL rejects the setting %s: %s.", statements[len(rows)].Args[0], pg.Describe(err)).
			mend("Give it as the worker's own SET or set_config does.", "")
	default:
		return misconfigured("reads", "The worker cannot resolve %s: %s.", s.plan.readsName, pg.Describe(err))
	}
}

func (s *session) snapshotError(err error) error {
	if s.probe.byRole() {
		return s.probe.outage(err, "worker")
	}
	e := cannotTell(event.QueryFailed, "The worker's session cannot share the watcher's snapshot: %s.", pg.Describe(err))
	return e.mend("Point worker.url and database at the same database on the same primary server.", "")
}

func setLocal(name, value string) pg.Statement {
	return pg.Fixed("SELECT pg_catalog.set_config($1, $2, true)", name, value)
}

func (s *session) checkIdentity(row pg.Row) error {
	subject := &s.probe.subject
	login, acting, reads := row.Text(0), row.Text(1), pg.OID(row.Int(2))
	if s.probe.byRole() {
		login = subject.Login
	}
	if login != s.plan.Login.Raw || acting != s.plan.Acting.Raw || reads != 0 && reads != s.plan.Reads {
		subject.Login, subject.Acting, subject.ReadsOID = login, acting, reads
		return errStale
	}

	if row[3] != nil {
		if err := json.Unmarshal(row[3], &s.result.Unset); err != nil {
			return err
		}
	}
	if tenants := s.probe.queue.Worker.Tenants; len(s.probe.tenants) > 0 {
		s.result.Unset = slices.DeleteFunc(s.result.Unset, func(name string) bool { return strings.EqualFold(name, tenants.Setting) })
	}
	switch {
	case reads == 0 && !s.plan.Named().SchemaUsage:
		// The search path skips a schema that the role may not use.
		s.result.Fault = &Fault{Kind: Denied, Command: event.Select}
	case reads == 0 || s.plan.Base() == nil:
		s.result.Fault = &Fault{Kind: Misdirected}
	case len(s.probe.queue.Claim) > 1 && s.plan.ReadOnly(s.probe.queue.Worker.Settings):
		s.result.Fault = &Fault{Kind: Denied, Command: s.probe.queue.Claim[1]}
	}
	return nil
}

// try runs statements that the server may reject without that ending the transaction.
func (s *session) try(ctx context.Context, statements ...pg.Statement) (pg.Row, error) {
	rows, err := s.conn.Run(ctx, slices.Concat([]pg.Statement{pg.SQL("SAVEPOINT try")}, statements, []pg.Statement{pg.SQL("RELEASE try")})...)
	if err == nil {
		return rows[len(statements)], nil
	}
	if pg.Rejected(err) {
		if _, err := s.conn.Run(ctx, pg.SQL("ROLLBACK TO try"), pg.SQL("RELEASE try")); err != nil {
			return nil, err
		}
	}
	return nil, err
}

// faultOf sorts an error from one of the worker's statements into the worker's
// own fault, and an error that leaves no verdict.
func (s *session) faultOf(command event.Command, err error) (*Fault, error) {
	switch {
	case !pg.Rejected(err):
		return nil, s.probe.outage(err, "worker")
	case pg.Code(err) == pg.InsufficientPrivilege && !pg.RaisedByFunction(err):
		return &Fault{Kind: Denied, Command: command, Err: err}, nil
	case pg.InOwnText(err) || !s.plan.anyFilter():
		key := "pending"
		if s.probe.queue.Reads != "" {
			key = "reads"
		}
		return nil, misconfigured(key, "The queue's condition and key do not work on %s for the worker: %s.", s.plan.readsName, pg.Describe(err)).
			mend("Use only columns that the worker's relation has, and write functions and types with their schema.", "")
	default:
		return &Fault{Kind: Raised, Command: command, Err: err}, nil
	}
}

// anyFilter reports whether any policy or view stands between the worker and the jobs.
func (pl *plan) anyFilter() bool {
	return slices.ContainsFunc(pl.Used(rules.OnPath, rules.InPending), func(rel *rules.Relation) bool { return rel.Bound || rel.IsView() })
}
