package probe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Error says why there is no verdict. Its cause is fit to publish.
type Error struct {
	Cause event.Cause
	// Key names the setting of the queue that is probably at fault, if any is.
	Key string
	// Busy is true of an error that usually passes within moments, such as a migration's lock.
	Busy bool
	// CannotImitate is true when SET ROLE cannot stand in for the worker's login.
	CannotImitate bool
	// Slow is true when the probe kept the server at work until a time limit ran out.
	Slow bool

	linkLost bool // the pooled connections are suspect
	waited   bool // for an answer that never came
	// mayStopWorker is true when the watcher met a policy that fails every statement, or has lost a
	// privilege. The same migration has often done so to the worker.
	mayStopWorker bool
	// fromRules is true when the error may be due to stale rules.
	fromRules bool
	// rejected is the server's error, if it found fault with the text of a setting.
	rejected error
}

func (e *Error) Error() string {
	if len(e.Cause.Fixes) == 0 {
		return e.Cause.Summary
	}
	fix := e.Cause.Fixes[0]
	return strings.TrimSpace(e.Cause.Summary + " " + fix.Summary + "\n    " + fix.SQL)
}

func cannotTell(code event.Code, format string, args ...any) *Error {
	return &Error{Cause: event.Cause{Code: code, Summary: fmt.Sprintf(format, args...)}}
}

func misconfigured(key, format string, args ...any) *Error {
	e := cannotTell(event.QueryFailed, format, args...)
	e.Key, e.fromRules = key, true
	return e
}

func busy(format string, args ...any) *Error {
	e := cannotTell(event.QueryFailed, format, args...)
	e.Busy = true
	return e
}

func (e *Error) withFix(summary, sql string) *Error {
	e.Cause.Fixes = append(e.Cause.Fixes, event.Fix{Summary: summary, SQL: sql})
	return e
}

func tooSlow(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.Slow
}

func cannotImitate(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.CannotImitate
}

// outage words a failure that is not about what the statement said. who is
// "watcher" or "worker".
func (p *Prober) outage(err error, who string) error {
	var e *Error
	switch {
	case errors.Is(err, context.Canceled):
		return err
	case pg.CannotConnect(err):
		e = cannotTell(event.Unreachable, "blindspot cannot connect to the database as the %s: %s.", who, pg.Describe(err))
	case pg.Locked(err):
		e = busy("Another session holds or awaits an exclusive lock on %s or on a table that its rules read.", p.queue.Table)
	case pg.TooSlow(err):
		e = cannotTell(event.QueryFailed, "Probing %s as the %s takes longer than probe_timeout allows (%s).",
			p.queue.Table, who, humanize.Duration(p.timeout)).
			withFix("Look for a slow policy function or a missing index, or raise probe_timeout.", "")
		e.Slow = true
	case errors.Is(err, context.DeadlineExceeded) || pgconn.Timeout(err):
		e = cannotTell(event.Unreachable, "The database did not answer the %s within %s.", who, humanize.Duration(p.timeout))
		// The watcher's few statements would have met the server's own limit first.
		e.Slow, e.linkLost, e.waited = who == "worker", true, true
	default:
		e = cannotTell(event.Unreachable, "The %s's connection to the database failed: %s.", who, pg.Describe(err))
		e.linkLost = true
	}
	return e
}

// watcherError words an error on the watcher's connection. key is the config key
// that the statement was built from.
func (p *Prober) watcherError(err error, key string) error {
	if missing, ok := errors.AsType[*rules.MissingError](err); ok {
		return p.missing(missing)
	}
	if wrong, ok := errors.AsType[*rules.SettingError](err); ok {
		return misconfigured(wrong.Key, "%s", wrong.Problem).withFix(wrong.Fix, "")
	}
	switch {
	case pg.LoginRefused(err) || pg.Code(err) == pg.InvalidCatalogName:
		e := cannotTell(event.Unreachable, "The server refuses the watcher's login: %s.", pg.Describe(err))
		e.Key = "database"
		return e.withFix("Check the user, password and database name in `database`.", "")
	case !pg.Rejected(err):
		return p.outage(err, "watcher")
	case pg.RefusedFiltering(err) || pg.Recursive(err):
		e := p.watcherFiltered(nil)
		e.mayStopWorker = pg.Recursive(err)
		e.Cause.Summary = "The watcher cannot see every row: " + pg.Describe(err) + "."
		return e
	case pg.Code(err) == pg.InsufficientPrivilege:
		e := misconfigured("database", "The watcher lacks a privilege that %s needs: %s.", key, pg.Describe(err))
		e.mayStopWorker = true
		return e.withFix("Grant it the columns that the queue's settings name. `blindspot init` prints all the grants that it lacks.", p.watcherGrants(err))
	case key == "table":
		return misconfigured(key, "The table cannot be read: %s.", pg.Describe(err)).
			withFix("Write its name as in SQL: schema.table, with double quotes around a part that has capitals.", "")
	default:
		e := misconfigured(key, "PostgreSQL rejects %s: %s.", key, pg.Describe(err))
		e.rejected = err
		return e.withFix("Correct it so that it runs in psql as the watcher.", "")
	}
}

// watcherGrants returns the grants on the job table, if that is what the error is about.
func (p *Prober) watcherGrants(err error) string {
	if p.plan == nil || !rules.Mentions(pg.Describe(err), strings.Trim(p.plan.Table.Bare, `"`)) {
		return ""
	}
	table, watcher := p.plan.Table, p.plan.Watcher.Name
	read := p.plan.ownRead(slices.Concat(p.plan.key, table.ColumnsIn(p.queue.Pending+"\n"+p.queue.Paused+"\n"+p.queue.CanaryRow)), rowVersion)
	return fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s; GRANT SELECT (%s) ON %s TO %[2]s;", table.Schema, watcher, strings.Join(read.Columns, ", "), table.Name)
}

func (p *Prober) missing(missing *rules.MissingError) *Error {
	if missing.Role == "" {
		return misconfigured("table", "There is no table %s in database %s.", p.queue.Table, p.watcher.Login.Database).
			withFix("Write its name as in SQL: schema.table, with double quotes around a part that has capitals.", "")
	}
	key := p.actor.loginKey()
	if missing.Role == p.queue.Worker.Settings["role"] {
		key = "worker.settings"
	}
	return misconfigured(key, "There is no role %s.", pg.Ident(missing.Role)).
		withFix(`Name the role that the worker uses; psql's \du lists them.`, "")
}

// watcherFiltered says that the watcher cannot be trusted to see all of a relation.
func (p *Prober) watcherFiltered(rel *rules.Relation) *Error {
	watcher := pg.Ident(p.watcher.Login.User)
	if p.plan != nil {
		watcher = p.plan.Watcher.Name
	}
	e := cannotTell(event.WatcherFiltered, "")
	e.fromRules = true
	if rel != nil {
		e.Cause.Summary = fmt.Sprintf("Row-level security on %s can hide rows from the watcher %s too, so blindspot cannot know which jobs exist.",
			rel.Name, watcher)
		if restrictive := restrictivePolicies(rel); len(restrictive) > 0 {
			e.Cause.Summary += " " + describeRestrictive(restrictive)
		} else {
			e = e.withFix("Give the watcher a policy that shows it every row.",
				fmt.Sprintf("CREATE POLICY %s ON %s FOR SELECT TO %s USING (true);", rel.FreePolicyName("blindspot_watches"), rel.Name, watcher))
		}
	}
	return e.withFix("Exempt the watcher from row-level security. That holds on every table that it, or PUBLIC, was granted.",
		fmt.Sprintf("ALTER ROLE %s BYPASSRLS;", watcher))
}

func describeRestrictive(policies []rules.Policy) string {
	names := make([]string, len(policies))
	for i, policy := range policies {
		names[i] = policy.Name
	}
	if len(names) == 1 {
		return "The restrictive policy " + names[0] + " applies to the watcher."
	}
	return "The restrictive policies " + humanize.List(names) + " apply to the watcher."
}
