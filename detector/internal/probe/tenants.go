package probe

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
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

// tenantRotation says with which tenant a probe starts.
type tenantRotation struct {
	first int
	// allFailed is true when the latest probe ended in an error for every tenant.
	// The server logs each error, so later probes try one tenant each, in turn,
	// until one gets through.
	allFailed bool
}

// forEachTenant calls try as one tenant after another, until it says that it is done.
// It returns a fault if try returned one for every tenant.
func (s *session) forEachTenant(ctx context.Context, rotation *tenantRotation, try func() (fault *Fault, done bool, err error)) (*Fault, error) {
	p := s.prober
	if _, err := s.conn.Run(ctx, pg.SQL("SAVEPOINT tenant")); err != nil {
		return nil, p.outage(err, "worker")
	}
	var last *Fault
	allFailed, first := true, rotation.first
	for i := range p.tenants {
		tenant := p.tenants[(first+i)%len(p.tenants)]
		if _, err := s.conn.Run(ctx, pg.SQL("ROLLBACK TO tenant"), setLocal(p.queue.Worker.Tenants.Setting, tenant)); err != nil {
			return s.faultOf(event.Select, err)
		}
		fault, done, err := try()
		if err != nil {
			return nil, err
		}
		last, allFailed = fault, allFailed && fault != nil
		if allFailed {
			rotation.first = (first + i + 1) % len(p.tenants)
		}
		if done || allFailed && rotation.allFailed {
			break
		}
	}
	rotation.allFailed = allFailed
	if allFailed {
		return last, nil
	}
	// A function that locked a job shows only in the locks of the latest tenant's
	// subtransaction, so that is rolled back only if it has failed.
	if last != nil {
		if _, err := s.conn.Run(ctx, pg.SQL("ROLLBACK TO tenant")); err != nil {
			return nil, p.outage(err, "worker")
		}
	}
	return nil, nil
}

// tryEachTenant finds the jobs that no tenant's session obtains. A job counts
// under the furthest command that any tenant took it to.
func (s *session) tryEachTenant(ctx context.Context, sc scope, keys []Key) (losses, error) {
	remaining := keys
	furthest := map[string]int{}
	pastClaim := map[string]*Fault{}
	var latest losses
	fault, err := s.forEachTenant(ctx, &s.plan.tenantRotation, func() (*Fault, bool, error) {
		var err error
		latest, err = s.tryKeys(ctx, sc, remaining, math.MaxInt)
		if err != nil || latest.fault.total() {
			return latest.fault, false, err // another tenant may get through
		}
		remaining = nil
		for place, command := range sc.claim {
			for _, key := range latest.keys[command] {
				remaining = append(remaining, key)
				furthest[key.Joined()] = max(furthest[key.Joined()], place)
			}
		}
		for _, l := range latest.later {
			for _, key := range l.keys {
				remaining = append(remaining, key)
				if before := pastClaim[key.Joined()]; before == nil || before.rank < l.fault.rank {
					pastClaim[key.Joined()] = l.fault
				}
			}
		}
		return nil, len(remaining) == 0, nil
	})
	switch {
	case err != nil || fault != nil:
		return losses{count: len(keys), fault: fault}, err
	case len(keys) == 0:
		return latest, nil
	}

	lost := losses{count: len(remaining), keys: map[event.Command][]Key{}}
	for _, key := range remaining {
		if fault := pastClaim[key.Joined()]; fault != nil {
			lost.later = append(lost.later, loss{fault, []Key{key}})
			continue
		}
		command := sc.claim[furthest[key.Joined()]]
		lost.keys[command] = append(lost.keys[command], key)
	}
	slices.SortStableFunc(lost.later, func(a, b loss) int { return a.fault.rank - b.fault.rank })
	lost.blameFirstCommand(sc.claim)
	return lost, nil
}
