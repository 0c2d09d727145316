package probe

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/sql"
)

// maxTenants bounds the values of a setting that come from a query.
const maxTenants = 5000

// listTenants runs the tenants query, if there is one, in the watcher's transaction.
func (c *comparison) listTenants(ctx context.Context) error {
	p := c.prober
	tenants := p.queue.Worker.Tenants
	if tenants == nil {
		return nil
	}
	row, err := c.watcher.Row(ctx, pg.SQL(fmt.Sprintf(`SELECT coalesce(pg_catalog.json_agg(value), '[]')
FROM (SELECT DISTINCT value::text FROM %s tenant (value) WHERE value IS NOT NULL LIMIT %d) tenants`,
		pg.Condition(tenants.Query), maxTenants+1)))
	if err != nil {
		return p.watcherError(err, "worker.settings")
	}
	var values []string
	if err := json.Unmarshal(row[0], &values); err != nil {
		return err
	}
	if len(values) > maxTenants {
		return misconfigured("worker.settings", "The query for %s returns more than %d values.", tenants.Setting, maxTenants).
			withFix("Narrow it, for instance to the tenants that have pending jobs.", "")
	}
	p.tenants = values
	return nil
}

// tenantRotation is what probes have learned about the tenants' errors.
type tenantRotation struct {
	// first is the place of the tenant with which a probe starts.
	first int
	// failed counts the tenants in a row that have ended in an error. The server logs each
	// error, so once all have, a probe tries one tenant, in turn, until one gets through.
	failed int
	// raising holds the tenants that last ended in an error, which would spoil a batch.
	raising map[string]bool
}

// asTenant calls try as one tenant, and undoes what that set.
func (s *session) asTenant(ctx context.Context, tenant string, try func() (*Fault, error)) (*Fault, error) {
	p := s.prober
	var fault *Fault
	_, err := s.conn.Run(ctx, pg.SQL("SAVEPOINT tenant"), setLocal(p.queue.Worker.Tenants.Setting, tenant))
	if err != nil {
		fault, err = s.faultOf(event.Select, err)
	} else if fault, err = try(); err == nil {
		err = s.checkHarmless(ctx, s.plan.Table.OID)
	}
	if err != nil {
		return nil, err
	}
	if _, err := s.conn.Run(ctx, pg.SQL("ROLLBACK TO tenant"), pg.SQL("RELEASE tenant")); err != nil {
		return nil, p.outage(err, "worker")
	}
	return fault, nil
}

// asAnyTenant calls try as one tenant after another, until it returns no fault. If it does for all, it returns the last.
func (s *session) asAnyTenant(ctx context.Context, rotation *tenantRotation, try func() (*Fault, error)) (*Fault, error) {
	tenants := s.prober.tenants
	for {
		rotation.first %= len(tenants)
		fault, err := s.asTenant(ctx, tenants[rotation.first], try)
		switch {
		case err != nil:
			return nil, err
		case fault == nil:
			rotation.failed = 0
			return nil, nil
		case s.stopsEveryTenant(fault):
			return fault, nil
		}
		rotation.first++
		if rotation.failed++; rotation.failed >= len(tenants) {
			return fault, nil
		}
	}
}

// stopsEveryTenant reports whether a fault is a privilege that the catalog shows to be missing.
func (s *session) stopsEveryTenant(fault *Fault) bool {
	return fault.total() && fault.Kind == Denied && (fault.Err == nil || !s.plan.Named().Privileges[fault.Command].Any())
}

// maxTurns is the most tenants in one batch.
const maxTurns = 128

func turnsOf(tenants []string, values [][]*string) []sql.Turn {
	turns := make([]sql.Turn, len(tenants))
	for i, tenant := range tenants {
		turns[i] = sql.Turn{Tenant: tenant, Values: values}
	}
	return turns
}

// keysInTurn returns, for each tenant, the keys of a query as JSON.
func (s *session) keysInTurn(ctx context.Context, q query, keys []Key, turns []sql.Turn) ([][]byte, error) {
	request, arrays := s.plan.request(sql.Keys, q, keys)
	statement := s.plan.statement(sql.Keys, q, keys)
	// The default cost would have each tenant read a whole span, where an index finds its few jobs.
	return s.inTurn(ctx, []pg.Statement{setLocal("random_page_cost", "1")}, turns, request, arrays, func(sql.Turn) pg.Statement { return statement })
}

// failingInTurn returns, for each tenant, the places of its values that fail a test, as JSON.
func (s *session) failingInTurn(ctx context.Context, opening []pg.Statement, test rowTest, turns []sql.Turn) ([][]byte, error) {
	return s.inTurn(ctx, opening, turns, test.request(nil), nil, func(turn sql.Turn) pg.Statement { return s.plan.failing(test, turn.Values) })
}

// inTurn asks the same as several tenants, in one round trip. A probe function that may set
// the tenant is given the request once. Otherwise each tenant has a statement.
func (s *session) inTurn(ctx context.Context, opening []pg.Statement, turns []sql.Turn,
	request sql.ProbeRequest, arrays []string, statement func(sql.Turn) pg.Statement,
) ([][]byte, error) {
	pl, setting := s.plan, s.prober.queue.Worker.Tenants.Setting
	answers := make([][]byte, len(turns))
	if pl.function != "" && isCustom(setting) {
		request.Turns = turns
		rows, err := s.try(ctx, append(opening, request.Call(pl.function, arrays))...)
		if err != nil {
			return nil, err
		}
		var texts []*string
		err = json.Unmarshal(rows[len(opening)][0], &texts)
		for i, text := range texts {
			if text != nil {
				answers[i] = []byte(*text)
			}
		}
		return answers, err
	}

	// A policy's function may keep what it has found out about one tenant in a setting.
	statements := slices.Concat(opening, []pg.Statement{pg.SQL("SAVEPOINT turn")})
	touched, places := pl.touchedJobs(pl.Table.OID), make([]int, len(turns))
	for i, turn := range turns {
		places[i] = len(statements) + 1
		statements = append(statements, setLocal(setting, turn.Tenant), statement(turn))
		statements = append(append(statements, touched...), pg.Fixed("ROLLBACK TO turn"))
	}
	rows, err := s.try(ctx, statements...)
	if err != nil {
		return nil, err
	}
	for i, place := range places {
		if answers[i] = rows[place][0]; len(touched) > 0 {
			if err := s.judgeWrites(rows[place+1]); err != nil {
				return nil, err
			}
		}
	}
	return answers, nil
}
