// Package probe finds out, from PostgreSQL alone, which pending jobs a worker
// can obtain. It never writes, deletes or locks a row.
//
// The unit of work is a look: the watcher reads some pending jobs' keys and
// exports its snapshot, and a session that is the worker looks them up in that
// same snapshot. A [Scan] is as many short looks as it takes to cover the table.
package probe

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Prober looks at one queue. It is not safe for concurrent use.
type Prober struct {
	// KeepHidden is how many hidden jobs' keys a result holds.
	KeepHidden int

	queue   config.Queue
	timeout time.Duration
	watcher *watcherPool
	worker  *pg.Pool

	subject   rules.Subject
	plan      *plan // nil until the rules are loaded, and once they are known to be stale
	lastRules *rules.Rules
	pace      pace
	quiet     quiet
	// harmfulRules is the fingerprint of rules under which a look touched a job.
	harmfulRules string
	tenants      []string // as of the last look
	worked       time.Duration
	lane         lane // for the next look, going by the last
	failed       bool
	slowInPass   bool
}

// New returns a probe. It connects when first used.
func New(connections *Connections, queue config.Queue, timeout time.Duration) (*Prober, error) {
	p := &Prober{KeepHidden: 16, queue: queue, timeout: timeout, pace: pace{busy: stretch{0, tableEnd}}}
	var err error
	if p.watcher, err = connections.watcher(queue.Database); err != nil {
		return nil, queue.Errorf("database", "%w", err)
	}
	workerURL := queue.Worker.URL
	if p.byRole() {
		workerURL = queue.Database
	}
	if p.worker, err = connections.worker(workerURL); err != nil {
		return nil, queue.Errorf("worker.url", "%w", err)
	}
	p.subject = p.configuredSubject()
	return p, nil
}

// Watcher returns the watcher's connections, which all queues of its login share.
func (p *Prober) Watcher() *pg.Pool { return p.watcher.Pool }

// Role returns the role that the worker queries as, as far as it is known.
func (p *Prober) Role() string { return p.subject.Acting }

// byRole reports whether the worker is imitated by SET ROLE.
func (p *Prober) byRole() bool { return p.queue.Worker.URL == "" }

// configuredSubject is a first guess, which the worker's session corrects.
func (p *Prober) configuredSubject() rules.Subject {
	login := p.queue.Worker.Role
	if !p.byRole() {
		login = p.worker.Login.User
	}
	acting := p.queue.Worker.Settings["role"]
	if acting == "" || acting == "none" {
		acting = login
	}
	return rules.Subject{Table: p.queue.Table, Pending: p.queue.Pending, Reads: p.queue.Reads, Login: login, Acting: acting}
}

// Rules returns the rules as last read, reading them if need be.
func (p *Prober) Rules(ctx context.Context) (*rules.Rules, error) {
	if err := p.prepare(ctx); err != nil {
		return nil, err
	}
	return p.plan.Rules, nil
}

// LastRules returns the rules that were read last, even if no look could use them; nil before any.
func (p *Prober) LastRules() *rules.Rules { return p.lastRules }

// KeyColumns returns the raw names of the columns that make a [Key]. There are
// none before the rules have been read, or if jobs are known only by their place on disk.
func (p *Prober) KeyColumns() []string {
	if p.plan == nil || slices.Equal(p.plan.key, physicalKey) {
		return nil
	}
	return p.plan.keyColumns()
}

// Verify tries each of the queue's settings on the database, reading no job.
func (p *Prober) Verify(ctx context.Context) error {
	if _, err := p.LookUp(ctx, []Key{}); err != nil {
		return err
	}
	for key, condition := range map[string]string{"canary_row": p.queue.CanaryRow, "paused": p.queue.Paused} {
		if condition == "" {
			continue
		}
		if _, err := p.asWatcher(ctx, key, pg.SQL("SELECT FROM "+p.plan.Table.Name+" WHERE false AND "+pg.Condition(condition))); err != nil {
			return err
		}
	}
	return nil
}

func (p *Prober) prepare(ctx context.Context) error {
	if p.plan != nil {
		return nil
	}
	loaded, err := p.loadRules(ctx)
	_, missing := errors.AsType[*rules.MissingError](err)
	if missing || err == nil && loaded.Named() == nil {
		// What was learnt from the worker's session may be what has gone.
		p.subject = p.configuredSubject()
		p.askWhoTheWorkerIs(ctx)
		loaded, err = p.loadRules(ctx)
	}
	if err != nil {
		return p.watcherError(err, "table")
	}
	p.lastRules = loaded
	pl, err := p.newPlan(loaded)
	if err == nil {
		p.plan = pl
	}
	return err
}

func (p *Prober) loadRules(ctx context.Context) (*rules.Rules, error) {
	conn, err := p.watcher.Acquire(ctx, "")
	if err != nil {
		return nil, err
	}
	defer p.watcher.Release(conn)
	ctx, done := p.work(ctx)
	defer done()
	return rules.Load(ctx, conn, p.watcherLimits(true), p.subject)
}

// askWhoTheWorkerIs covers poolers, where the user in a URL need not be a role's name.
func (p *Prober) askWhoTheWorkerIs(ctx context.Context) {
	if p.byRole() {
		return
	}
	row, err := p.worker.Row(ctx, p.timeout, pg.SQL("SELECT session_user"))
	if err != nil {
		return // the role's absence is then reported
	}
	if p.subject.Acting == p.subject.Login {
		p.subject.Acting = row.Text(0)
	}
	p.subject.Login = row.Text(0)
}

// errStale says that the rules changed since they were loaded.
var errStale = errors.New("the rules changed")

// attempt runs try with current rules, again if they turn out to be stale or the
// pooled connections to be dead.
func (p *Prober) attempt(ctx context.Context, try func() error) (err error) {
	leave, err := p.lane.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	cost := p.Stopwatch()
	defer func() {
		switch {
		case cost() > troubledAfter:
			p.lane, p.slowInPass = p.watcher.slow, true
		case p.lane == p.watcher.slow:
			// Only a whole pass shows that it is over: an empty stretch is always quick.
		case err != nil && p.failed: // one brush with a migration's lock does not count
			p.lane = p.watcher.failing
		default:
			p.lane = nil
		}
		p.failed = err != nil
	}()

	const maxReloads = 6
	reconnected := false
	for range maxReloads {
		fresh := p.plan == nil
		if err = p.prepare(ctx); err == nil {
			err = try()
		}
		failure, _ := errors.AsType[*Error](err)
		switch {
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
			// Only rules read since the error can explain it.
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
