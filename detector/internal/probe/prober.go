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

// Prober probes one queue. It is not safe for concurrent use.
type Prober struct {
	// KeepHidden is how many hidden jobs' keys a result holds.
	KeepHidden int
	// Snapshot is the last pg_snapshot in which the rules were found unchanged.
	Snapshot string

	queue   config.Queue
	timeout time.Duration
	watcher *watcherPool
	worker  *workerPool
	actor   actor

	// neededBy is the job table, if this prober's table is one that the jobs need.
	neededBy string

	subject   rules.Subject
	plan      *plan // nil until the rules are loaded, and once they are known to be stale
	lastRules *rules.Rules
	// harmfulRules is the fingerprint of rules whose functions lock or write jobs.
	harmfulRules string
	// workerFormats is the worker's formatSettings as JSON, from its latest session.
	workerFormats string
	// tenants is the latest result of the tenants query. It is nil until that has run.
	tenants []string

	load     load
	pace     pace
	poll     pollCheck
	empty    emptyQueue
	activity activityBaseline
}

// New returns a prober. It connects when first used.
func New(connections *Connections, queue config.Queue, timeout time.Duration) (*Prober, error) {
	p := &Prober{KeepHidden: 16, queue: queue, timeout: timeout, pace: pace{firstBusy: span{blockRange: wholeTable}, lastBusy: span{blockRange: wholeTable}}}
	var err error
	if p.watcher, err = connections.watcher(queue.Database); err != nil {
		return nil, queue.Errorf("database", "%w", err)
	}
	if p.actor, p.worker, err = newActor(connections, queue); err != nil {
		return nil, queue.Errorf("worker.url", "%w", err)
	}
	p.subject = p.subjectFor(p.actor.configuredLogin())
	return p, nil
}

// Watcher returns the watcher's connections, which all queues of its login share.
func (p *Prober) Watcher() *pg.Pool { return p.watcher.Pool }

// Role returns the role that the worker queries as, as far as it is known.
func (p *Prober) Role() string { return p.subject.Acting }

// subjectFor says whose rules to load for a worker with this login. It is a
// first guess, which the worker's session corrects.
func (p *Prober) subjectFor(login string) rules.Subject {
	acting := p.queue.Worker.Settings["role"]
	if acting == "" || acting == "none" {
		acting = login
	}
	return rules.Subject{
		Table: p.queue.Table, Pending: p.queue.Pending, Reads: p.queue.Reads, Library: p.queue.Library,
		ClaimFunction: p.queue.ClaimFunction, Writes: p.queue.Writes, Needs: p.queue.Needs, Login: login, Acting: acting,
		ProbeFunctions: p.neededFunctions,
	}
}

// Rules returns the rules as last read, reading them if need be.
func (p *Prober) Rules(ctx context.Context) (*rules.Rules, error) {
	if err := p.prepare(ctx); err != nil {
		return nil, err
	}
	return p.plan.Rules, nil
}

// LastRules returns the rules that were read last, even if no probe could use
// them. It returns nil until some have been read.
func (p *Prober) LastRules() *rules.Rules { return p.lastRules }

// Installable takes the worker through its claim with no job, and returns the rules and the
// raw names of the key's columns. A watcher that cannot yet act as the worker is no error.
func (p *Prober) Installable(ctx context.Context) (*rules.Rules, []string, error) {
	_, err := p.Rehearse(ctx)
	if failure, ok := errors.AsType[*Error](err); p.lastRules == nil || ok && failure.Key != "" && !failure.CannotImitate {
		return nil, nil, err
	}
	pl, err := p.planTable(p.lastRules)
	if err != nil || slices.Equal(pl.key, physicalKey) {
		return p.lastRules, nil, err
	}
	return p.lastRules, pl.keyColumns(), nil
}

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

// prepare loads the rules and makes the plan, unless there is a current one.
func (p *Prober) prepare(ctx context.Context) error {
	for range maxRetries {
		if p.plan != nil {
			return nil
		}
		if err := p.tryToPlan(ctx); err != nil {
			return err
		}
	}
	return misconfigured("worker.role", "The role that %s takes at login does not exist, or keeps changing.", pg.Ident(p.subject.Login))
}

// tryToPlan leaves no plan if the rules must be read again.
func (p *Prober) tryToPlan(ctx context.Context) error {
	loaded, err := p.loadRules(ctx)
	_, missing := errors.AsType[*rules.MissingError](err)
	if missing || err == nil && loaded.Named() == nil {
		// The role or relation that an earlier session reported may have been dropped.
		p.subject = p.subjectFor(p.actor.discoverLogin(ctx, p.timeout))
		loaded, err = p.loadRules(ctx)
	}
	if err != nil {
		return p.watcherError(err, "table")
	}
	p.lastRules = loaded
	pl, err := p.newPlan(loaded)
	if err != nil {
		return err
	}
	if pl.actsAs != "" && pl.actsAs != p.subject.Acting {
		p.subject.Acting = pl.actsAs // no session will say that the worker takes this role at login
		return nil
	}
	p.plan = pl
	p.poll.restart()
	if err := p.verifyNeeds(ctx); err != nil {
		p.plan = nil
		return err
	}
	return nil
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
