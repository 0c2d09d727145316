package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/sql"
)

// session is one transaction as the worker. It is always rolled back.
type session struct {
	prober  *Prober
	plan    *plan
	conn    *pg.Conn // nil when the worker has a fault that keeps it from connecting
	release func()
	result  *Result
	// byIndex is true once lookUpByIndex has been called.
	byIndex bool

	supplied supplied
	// spoiled is true when the connection must not serve another probe.
	spoiled bool

	// These are set by begin.
	server   string
	snapshot string
}

// openSession gets a connection for the worker, or records in result why the
// worker cannot have one. watcher must have no transaction open.
func (p *Prober) openSession(ctx context.Context, watcher *pg.Conn, result *Result) (*session, error) {
	s := &session{prober: p, plan: p.plan, result: result, release: func() {}}
	result.ByText = p.plan.byText
	if result.Fault == nil {
		result.Fault = p.actor.faultInCatalog(p.plan.Rules)
	}
	if result.Fault != nil {
		return s, nil
	}
	conn, release, err := p.connectAsWorker(ctx, watcher)
	if err == nil {
		s.conn, s.release = conn, release
		return s, nil
	}
	if _, worded := errors.AsType[*Error](err); !worded {
		result.Fault, err = p.actor.connectionFailed(p, err)
	}
	return s, err
}

// asWorker runs ask as the worker, with no transaction of the watcher beside it.
// If the worker cannot get that far, the result's fault says why.
func (p *Prober) asWorker(ctx context.Context, result *Result, ask func(context.Context, *session) error) error {
	if err := p.canRunRules(); err != nil {
		return err
	}
	watcher, err := p.watcher.Acquire(ctx, p.plan.watcherSession.history)
	if err != nil {
		return p.watcherError(err, "database")
	}
	worker, err := p.openSession(ctx, watcher, result)
	p.watcher.Release(watcher)
	if err != nil {
		return err
	}
	defer worker.release()

	ctx, done := p.work(ctx)
	defer done()
	if err := worker.begin(ctx); err != nil || result.Fault != nil {
		return err
	}
	return ask(ctx, worker)
}

// serverID is the same in two sessions only if they are in one database of one running server.
const serverID = `pg_catalog.concat(pg_catalog.date_part('epoch', pg_catalog.pg_postmaster_start_time())::numeric, ' ', pg_catalog.current_database())`

const identitySQL = `SELECT session_user, current_user, pg_catalog.to_regclass($1::text)::oid,
	(SELECT pg_catalog.json_agg(name) FROM pg_catalog.unnest($2::text[]) name
	 WHERE coalesce(pg_catalog.current_setting(name, true), '') = ''),
	(SELECT pg_catalog.json_object_agg(name, ` + formatValue + `) FROM pg_catalog.unnest($3::text[]) name),
	pg_catalog.pg_current_snapshot(), ` + serverID

// begin starts the worker's transaction, and checks that the rules were read for
// the role and relation that the session really has.
func (s *session) begin(ctx context.Context) error {
	if s.conn == nil {
		return nil
	}
	p := s.prober
	// It is READ WRITE only because FOR UPDATE is refused otherwise.
	statements := []pg.Statement{pg.SQL("BEGIN ISOLATION LEVEL REPEATABLE READ READ WRITE")}
	if s.plan.readOnly {
		statements = append(statements, pg.SQL("SET TRANSACTION READ ONLY"))
	}
	if !s.conn.Direct {
		statements = append(statements, p.resetLeftovers())
	}
	begun := len(statements)
	statements = append(statements, s.plan.session.statements()...)
	set := len(statements)
	identity := pg.Fixed(identitySQL, s.plan.readsName, pg.Array(s.plan.inputs.Settings), pg.Array(formatSettings))
	identity.Nulls = []bool{s.plan.byText || s.plan.function != ""} // this session need have no right to the name
	statements = append(statements, p.workerLimits(), identity)
	if s.plan.function != "" && p.queue.Reads != "" {
		statements = append(statements, s.plan.statement(sql.Resolve, query{}, nil))
	}

	rows, err := s.conn.Run(ctx, statements...)
	failed := len(rows)
	switch {
	case err == nil:
		return s.checkIdentity(rows[set+1], rows[set+2:])
	case !pg.Rejected(err):
		return p.outage(err, "worker")
	case failed > set+1:
		s.result.Fault, err = s.faultOf(event.Select, err)
		return err
	case failed < begun:
		s.result.Fault, err = p.actor.connectionFailed(p, err)
		return err
	case pg.Code(err) == pg.InsufficientPrivilege && (failed >= set || statements[failed].Args[0] == "role"):
		s.result.Fault = &Fault{Kind: Denied, Command: event.Select, Err: err}
		return nil
	case failed < set:
		return misconfigured("worker.settings", "PostgreSQL rejects the setting %s: %s.", statements[failed].Args[0], pg.Describe(err)).
			withFix("Give it as the worker's own SET or set_config does.", "")
	default:
		return misconfigured("reads", "The worker cannot resolve %s: %s.", s.plan.readsName, pg.Describe(err))
	}
}

// restart begins the transaction again, with a new snapshot.
func (s *session) restart(ctx context.Context) error {
	if _, err := s.conn.Run(ctx, pg.SQL("ROLLBACK")); err != nil {
		return s.prober.outage(err, "worker")
	}
	s.byIndex = false
	return s.begin(ctx)
}

// checkIdentity takes the row of identitySQL, and what the probe function resolved, if it was asked.
func (s *session) checkIdentity(row pg.Row, resolved []pg.Row) error {
	p := s.prober
	login, acting, reads := p.actor.sessionLogin(row.Text(0)), cmp.Or(s.plan.actsAs, row.Text(1)), pg.OID(row.Int(2))
	if len(resolved) > 0 {
		reads = pg.OID(resolved[0].Int(0))
	} else if s.plan.byText || s.plan.function != "" {
		reads = s.plan.Reads
	}
	unset, formats := row[3], row.Text(4)
	s.snapshot, s.server = row.Text(5), row.Text(6)

	formatsChanged := formats != p.workerFormats
	p.workerFormats = formats
	if login != s.plan.Login.Raw || acting != s.plan.Acting.Raw || reads != 0 && reads != s.plan.Reads {
		p.subject.Login, p.subject.Acting, p.subject.ReadsOID = login, acting, reads
		return errStale
	}
	if formatsChanged {
		return errRetry
	}

	if unset != nil {
		if err := json.Unmarshal(unset, &s.result.Unset); err != nil {
			return err
		}
	}
	// The tenants query supplies its setting, unless it is known to return nothing.
	if tenants := p.queue.Worker.Tenants; tenants != nil && (p.tenants == nil || len(p.tenants) > 0) {
		s.result.Unset = slices.DeleteFunc(s.result.Unset, func(name string) bool { return strings.EqualFold(name, tenants.Setting) })
	}
	switch f := s.plan.ClaimFunction; {
	case f != nil && !f.Callable():
		s.result.Fault = &Fault{Kind: Denied}
	case reads == 0 && !s.plan.Named().SchemaUsage:
		// The search path skips a schema that the role may not use.
		s.result.Fault = &Fault{Kind: Denied, Command: event.Select}
	case reads == 0 || s.plan.Base() == nil:
		s.result.Fault = &Fault{Kind: Misdirected}
	case len(p.queue.Claim) > 1 && s.plan.ReadOnly(p.queue.Worker.Settings):
		s.result.Fault = &Fault{Kind: Denied, Command: p.queue.Claim[1]}
	}
	return nil
}

// try runs statements inside a savepoint, so that an error does not end the
// transaction. What they set is undone afterwards.
func (s *session) try(ctx context.Context, statements ...pg.Statement) ([]pg.Row, error) {
	return try(ctx, s.conn, statements...)
}

func try(ctx context.Context, conn *pg.Conn, statements ...pg.Statement) ([]pg.Row, error) {
	undo := []pg.Statement{pg.SQL("ROLLBACK TO try"), pg.SQL("RELEASE try")}
	rows, err := conn.Run(ctx, slices.Concat([]pg.Statement{pg.SQL("SAVEPOINT try")}, statements, undo)...)
	if err == nil {
		return rows[1 : 1+len(statements)], nil
	}
	if pg.Rejected(err) {
		if _, err := conn.Run(ctx, undo...); err != nil {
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
		return nil, s.prober.outage(err, "worker")
	case s.plan.readOnly && pg.Code(err) == readOnlyTransaction, pg.Code(err) == sql.Harmful:
		return nil, s.stopRunningRules()
	case s.plan.function != "" && !pg.Relayed(err):
		// Either install has just replaced the function, or somebody has damaged those that it calls.
		e := cannotTell(event.QueryFailed, "The probe function of %s does not work: %s.", s.plan.Table.Name, pg.Describe(err))
		e.fromRules = true
		return nil, e.withFix("Run `blindspot install`.", "")
	case pg.Code(err) == pg.InsufficientPrivilege && !pg.RaisedByFunction(err):
		return &Fault{Kind: Denied, Command: command, Err: err}, nil
	case pg.InOwnText(err) || !s.plan.anyFilter():
		key := "pending"
		if s.prober.queue.Reads != "" {
			key = "reads"
		}
		return nil, misconfigured(key, "The queue's condition and key do not work on %s for the worker: %s.", s.plan.readsName, pg.Describe(err)).
			withFix("Use only columns that the worker's relation has, and write functions and types with their schema.", "")
	default:
		return &Fault{Kind: Raised, Command: command, Err: err}, nil
	}
}

// faultOfJobs is faultOf for a statement about some pending jobs. Its plan may
// have run a policy on other rows, which the worker's poll never reads. So an
// error that a policy raises counts only once the jobs are looked up by index.
func (s *session) faultOfJobs(command event.Command, cause error) (*Fault, error) {
	fault, err := s.faultOf(command, cause)
	if fault == nil || fault.Kind != Raised {
		return fault, err
	}
	s.plan.raisedAt = time.Now()
	if !s.byIndex {
		s.prober.poll.restart()
		return nil, errRetry
	}
	return fault, nil
}

// lookUpByIndex keeps the following statements off all rows but those whose keys they name.
func (s *session) lookUpByIndex(ctx context.Context) error {
	statements := []pg.Statement{setLocal("enable_seqscan", "off")}
	if s.plan.keyProven {
		statements = append(statements, setLocal("enable_hashjoin", "off"), setLocal("enable_mergejoin", "off"))
	}
	if _, err := s.conn.Run(ctx, statements...); err != nil {
		return s.prober.outage(err, "worker")
	}
	s.byIndex = true
	return nil
}
