package probe

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// losses is what one session failed to obtain of some jobs.
type losses struct {
	count int
	// keys holds some or all of them, under the command that each fails first.
	keys  map[event.Command][]Key
	fault *Fault
}

// obtain tries the result's keys as the worker and records what it cannot get.
func (s *session) obtain(ctx context.Context, sc scope) (err error) {
	var lost losses
	if len(s.probe.tenants) > 0 {
		lost, err = s.tryEachTenant(ctx, sc)
	} else {
		lost, err = s.tryKeys(ctx, sc, s.result.Keys, s.probe.KeepHidden)
	}
	if err != nil {
		return err
	}
	r := s.result
	r.Fault, r.Hidden = lost.fault, int64(lost.count)
	r.proven = len(r.Keys) > 0 || s.plan.Open(sc.claim)
	for _, command := range sc.claim {
		r.HiddenKeys = append(r.HiddenKeys, lost.keys[command]...)
	}
	if r.Fault.total() {
		r.HiddenKeys = r.Keys
	}
	r.HiddenKeys = slices.Clip(r.HiddenKeys[:min(len(r.HiddenKeys), s.probe.KeepHidden)])
	return nil
}

// tryKeys takes the jobs through each command of the claim, and names up to
// wanted of those that are lost on the way.
func (s *session) tryKeys(ctx context.Context, sc scope, keys []Key, wanted int) (losses, error) {
	lost := losses{keys: map[event.Command][]Key{}}
	failed := func(command event.Command, err error) (losses, error) {
		lost.count = len(keys)
		lost.fault, err = s.faultOf(command, err)
		return lost, err
	}

	visible, unseen, err := s.selectKeys(ctx, sc, keys)
	if err != nil {
		return failed(event.Select, err)
	}
	lost.keys[event.Select] = unseen
	left := len(visible)
	test := claimTest{session: s, where: sc.condition + " AND " + s.plan.amongKeys(), statement: s.plan.withKeys}

	for _, command := range sc.claim {
		before := left
		if command == event.Select {
			before = len(keys)
		} else if left, err = test.add(ctx, command, visible, left); err != nil {
			return failed(command, err)
		}
		left = min(left, before) // a key can recur in an inheriting table, or through a join
		if test.denied {
			return losses{count: len(keys), fault: &Fault{Kind: Denied, Command: command}}, nil
		}
		if lost.fault == nil && (left < before || s.shut(command, len(keys))) {
			lost.fault = &Fault{Kind: Filtered, Command: command}
		}
		if command != event.Select && left < before && len(keys)-before < wanted {
			if lost.keys[command], err = test.locate(ctx, visible, left, wanted); err != nil {
				return failed(command, err)
			}
			visible = without(visible, lost.keys[command])
		}
		if left == 0 && lost.fault != nil {
			break
		}
	}
	lost.count = len(keys) - left
	return lost, nil
}

// shut reports whether a command fails for certain although there is no row to show it.
func (s *session) shut(command event.Command, rows int) bool {
	return rows == 0 && !s.plan.rewritten(command) && s.plan.Base().PolicySet(command).Shut()
}

// selectKeys parts keys into those that the worker's SELECT returns and the rest.
func (s *session) selectKeys(ctx context.Context, sc scope, keys []Key) (visible, unseen []Key, err error) {
	columns := make([]string, len(s.plan.key))
	for i := range columns {
		columns[i] = fmt.Sprintf("blindspot_%d", i)
	}
	sql := fmt.Sprintf(`SELECT pg_catalog.json_agg(blindspot_place - 1)
FROM %s WITH ORDINALITY blindspot_key (%s, blindspot_place)
WHERE NOT EXISTS (SELECT FROM %s WHERE %s = (%[2]s) AND %[5]s)`,
		s.plan.keyList(), strings.Join(columns, ", "), s.plan.reads, s.plan.keyRow(), sc.condition)
	row, err := s.conn.Row(ctx, s.plan.withKeys(sql, keys))
	if err != nil || row[0] == nil {
		return keys, nil, err
	}

	var places []int
	if err := json.Unmarshal(row[0], &places); err != nil {
		return nil, nil, err
	}
	missing := make([]bool, len(keys))
	for _, place := range places {
		missing[place] = true
	}
	for i, key := range keys {
		if missing[i] {
			unseen = append(unseen, key)
		} else {
			visible = append(visible, key)
		}
	}
	return visible, unseen, nil
}

// tryEachTenant finds the jobs that no tenant's session obtains. A job counts
// under the furthest command that any tenant took it to.
func (s *session) tryEachTenant(ctx context.Context, sc scope) (losses, error) {
	remaining := s.result.Keys
	furthest := map[string]int{}
	var lost losses
	var raised *Fault
	if _, err := s.conn.Run(ctx, pg.SQL("SAVEPOINT tenant")); err != nil {
		return lost, s.probe.outage(err, "worker")
	}
	for i, tenant := range s.probe.tenants {
		if i > 0 && len(remaining) == 0 {
			break
		}
		_, err := s.conn.Run(ctx, pg.SQL("ROLLBACK TO tenant"), setLocal(s.probe.queue.Worker.Tenants.Setting, tenant))
		if err != nil {
			lost.fault, err = s.faultOf(event.Select, err)
			return lost, err
		}
		if lost, err = s.tryKeys(ctx, sc, remaining, math.MaxInt); err != nil || len(remaining) == 0 {
			return lost, err
		}
		if lost.fault.total() {
			raised = lost.fault // another tenant may fare better
			continue
		}
		remaining = nil
		for place, command := range sc.claim {
			for _, key := range lost.keys[command] {
				remaining = append(remaining, key)
				furthest[key.Joined()] = max(furthest[key.Joined()], place)
			}
		}
	}
	if raised != nil && len(remaining) == len(s.result.Keys) && len(furthest) == 0 {
		return losses{count: len(remaining), fault: raised}, nil
	}

	lost = losses{count: len(remaining), keys: map[event.Command][]Key{}}
	for _, key := range remaining {
		command := sc.claim[furthest[key.Joined()]]
		lost.keys[command] = append(lost.keys[command], key)
		if fault := (&Fault{Kind: Filtered, Command: command}); fault.outranks(lost.fault, sc.claim) {
			lost.fault = fault
		}
	}
	return lost, nil
}
