package probe

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// actor is a way to act as the worker. The rest of the package does not know which is in use.
type actor interface {
	// loginKey is the config key that names the worker's login.
	loginKey() string
	// configuredLogin is the worker's login role according to the config.
	configuredLogin() string
	// discoverLogin is like configuredLogin, but may ask the server.
	discoverLogin(ctx context.Context, timeout time.Duration) string
	// sessionLogin is the worker's login role, given the session_user of its session.
	sessionLogin(sessionUser string) string
	// loginRole is the worker's role if the sessions really log in as it, and otherwise 0.
	loginRole(r *rules.Rules) pg.OID

	// with returns the same way for a worker with other settings.
	with(worker config.Worker) actor

	// outOfReach returns the raw name of the role that the worker queries as, if no session of this
	// way can become it. Otherwise it returns "".
	outOfReach(r *rules.Rules) string
	// check returns an error if this way cannot tell what the worker gets under the plan.
	check(pl *plan) error
	// setup says what turns a fresh connection into the worker's session.
	setup(r *rules.Rules) sessionSetup
	// faultInCatalog returns the fault of a worker that could not start a session,
	// where connecting would not show it.
	faultInCatalog(r *rules.Rules) *Fault
	// connectionFailed turns a failure to start the session into the worker's fault or into an error.
	connectionFailed(p *Prober, err error) (*Fault, error)
}

func newActor(connections *Connections, queue config.Queue) (actor, *workerPool, error) {
	if queue.Worker.URL != "" {
		pool, err := connections.worker(queue.Worker.URL)
		return byLogin{pool: pool, worker: queue.Worker}, pool, err
	}
	pool, err := connections.worker(queue.Database)
	return bySetRole{pool: pool, worker: queue.Worker}, pool, err
}

// byLogin logs in with the worker's own connection string.
type byLogin struct {
	pool   *workerPool
	worker config.Worker
}

func (byLogin) loginKey() string                       { return "worker.url" }
func (a byLogin) configuredLogin() string              { return a.pool.Login.User }
func (byLogin) sessionLogin(sessionUser string) string { return sessionUser }
func (byLogin) loginRole(r *rules.Rules) pg.OID        { return r.Login.OID }
func (byLogin) outOfReach(*rules.Rules) string         { return "" }
func (byLogin) check(*plan) error                      { return nil }
func (byLogin) faultInCatalog(*rules.Rules) *Fault     { return nil }

func (a byLogin) with(worker config.Worker) actor { return byLogin{a.pool, worker} }

// discoverLogin asks the server, because behind a pooler the user in a URL need not be a role's name.
func (a byLogin) discoverLogin(ctx context.Context, timeout time.Duration) string {
	defer a.pool.CloseIdle() // the role may have a CONNECTION LIMIT
	row, err := a.pool.Row(ctx, timeout, pg.SQL("SELECT session_user"))
	if err != nil {
		return a.configuredLogin()
	}
	return row.Text(0)
}

func (a byLogin) setup(r *rules.Rules) sessionSetup {
	values := map[string]string{}
	// The name that blindspot gives at login overrides the role's default.
	if name, ok := r.Login.Defaults[applicationName]; ok && !a.pool.setsAtLogin(applicationName) {
		values[applicationName] = name
	}
	return newSessionSetup(values, a.worker, fmt.Sprint(r.Login.CanLogin, r.Login.Connect, r.Login.Defaults))
}

func (byLogin) connectionFailed(p *Prober, err error) (*Fault, error) {
	switch {
	case pg.LoginRefused(err):
		return &Fault{Kind: Refused, Err: err}, nil
	case pg.IsStandby(err) || pg.Code(err) == pg.FeatureNotSupported:
		// The latter is a standby's answer to BEGIN READ WRITE, after a pooler has been pointed at it.
		return &Fault{Kind: Standby, Err: err}, nil
	case pg.Code(err) == pg.InvalidCatalogName:
		return nil, misconfigured("worker.url", "The worker's login fails: %s.", pg.Describe(err)).
			withFix("Give it the same database as the watcher.", "")
	default:
		return nil, p.outage(err, "worker")
	}
}

// bySetRole logs in as the watcher and switches to the worker's role. If it may not, it calls probe functions.
type bySetRole struct {
	pool   *workerPool
	worker config.Worker
}

func (bySetRole) loginKey() string                                      { return "worker.role" }
func (a bySetRole) configuredLogin() string                             { return a.worker.Role }
func (a bySetRole) discoverLogin(context.Context, time.Duration) string { return a.worker.Role }
func (a bySetRole) sessionLogin(string) string                          { return a.worker.Role }

func (a bySetRole) with(worker config.Worker) actor { return bySetRole{a.pool, worker} }

func (bySetRole) loginRole(r *rules.Rules) pg.OID {
	if r.Watcher.OID == r.Login.OID {
		return r.Login.OID
	}
	return 0
}

func (a bySetRole) outOfReach(r *rules.Rules) string {
	if r.Watcher.OID == r.Login.OID || r.Watcher.CanAssume(r.Acting) {
		return ""
	}
	return a.setup(r).values["role"]
}

func (bySetRole) check(pl *plan) error {
	setsRoleAlike := pl.Acting.OID != pl.Login.OID && pl.actsAs == ""
	if pl.Watcher.OID == pl.Login.OID || !pl.inputs.ReadsLogin && (setsRoleAlike || !slices.Contains(pl.inputs.Settings, "role")) {
		return nil
	}
	e := cannotTell(event.QueryFailed,
		"The rules of %s read session_user or the setting role, which the watcher cannot imitate, so only a real login as %s can tell what it gets.",
		pl.Table.Name, pl.Login.Name).
		withFix("Replace worker.role with worker.url, the worker's own connection string.", "")
	e.CannotImitate, e.fromRules = true, true
	return e
}

// setup makes up for SET ROLE, which neither loads the worker's defaults nor drops the watcher's.
func (a bySetRole) setup(r *rules.Rules) sessionSetup {
	values := map[string]string{}
	for name := range r.Watcher.Defaults {
		if isCustom(name) {
			values[name] = ""
		}
	}
	for name, value := range serverDefaults {
		_, ownDefault := r.Watcher.Defaults[name]
		if ownDefault || isFormatSetting(name) && r.Watcher.OID != r.Login.OID && a.pool.setsAtLogin(name) {
			values[name] = value
		}
	}
	values["role"] = "none"
	for name, value := range r.Login.Defaults {
		if affectsPolls(name) {
			values[name] = value
		}
	}

	setup := newSessionSetup(values, a.worker, fmt.Sprint(r.Watcher.Defaults))
	if setup.values["role"] == "none" {
		setup.values["role"] = r.Login.Raw
	}
	return setup
}

func (bySetRole) faultInCatalog(r *rules.Rules) *Fault {
	switch {
	case r.Login.Barred():
		return &Fault{Kind: Refused}
	case !r.Login.CanAssume(r.Acting):
		return &Fault{Kind: Denied, Command: event.Select}
	default:
		return nil
	}
}

func (bySetRole) connectionFailed(p *Prober, err error) (*Fault, error) {
	if pg.Rejected(err) {
		return nil, p.outage(err, "watcher")
	}
	return nil, p.watcherError(err, "database")
}
