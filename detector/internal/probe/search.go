package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/sql"
)

// Taking jobs through the claim as one tenant costs several round trips. So tenants are asked
// in batches which of the jobs they select, with the text of the other commands' policies as the
// condition. Only those whose answer does not settle it are then tried in full.

// firstTurns is the size of the first batches, which find out how best to ask.
const firstTurns = 8

// search looks for a tenant that obtains each of some jobs.
type search struct {
	*session
	scope   scope
	tenants []string
	likely  int // how many of them come first because the jobs name them
	// left is the jobs that no tenant has obtained yet.
	left []Key
	// furthest is the place in the claim of the furthest command that any tenant took a job to.
	furthest  map[string]int
	pastClaim map[string]*Fault
	// proven is true once a tenant that was tried in full has obtained a job, which shows
	// all that does not depend on the tenant, such as the privileges.
	proven bool
	// stopped is a fault that every tenant would have.
	stopped *Fault
	// spanCost is the time that a tenant last took for the scope's span, and keyCost for each key that it was sent.
	spanCost, keyCost time.Duration
}

// tryEachTenant finds the jobs that no tenant's session obtains. A job counts
// under the furthest command that any tenant took it to.
func (s *session) tryEachTenant(ctx context.Context, sc scope, keys []Key) (losses, error) {
	rotation := &s.plan.tenantRotation
	var first losses
	fault, err := s.asAnyTenant(ctx, rotation, func() (fault *Fault, err error) {
		first, fault, err = s.tryInFull(ctx, sc, keys)
		return fault, err
	})
	if err != nil || fault != nil {
		return losses{count: len(keys), fault: fault}, err
	}
	if len(keys) == 0 {
		return first, nil
	}

	tenants := s.prober.tenants
	f := &search{session: s, scope: sc, left: keys, furthest: map[string]int{}, pastClaim: map[string]*Fault{},
		tenants: slices.Concat(tenants[rotation.first+1:], tenants[:rotation.first])}
	f.note(keys, first)
	if err := f.run(ctx); err != nil || f.stopped != nil {
		return losses{count: len(keys), fault: f.stopped}, err
	}
	return f.losses(), nil
}

// tryInFull returns the losses of the present tenant, or its fault if that hides every job.
func (s *session) tryInFull(ctx context.Context, sc scope, keys []Key) (losses, *Fault, error) {
	lost, err := s.tryKeys(ctx, sc, keys, math.MaxInt)
	if lost.fault.total() {
		return lost, lost.fault, err
	}
	return lost, nil, err
}

// note takes what a tenant lost of some jobs.
func (f *search) note(tried []Key, lost losses) {
	var all []Key
	for place, command := range f.scope.claim {
		all = append(all, lost.keys[command]...)
		f.reached(place, lost.keys[command])
	}
	for _, l := range lost.later {
		all = append(all, l.keys...)
		for _, key := range l.keys {
			if before := f.pastClaim[key.Joined()]; before == nil || before.rank < l.fault.rank {
				f.pastClaim[key.Joined()] = l.fault
			}
		}
	}
	if obtained := without(tried, all); len(obtained) > 0 {
		f.left, f.proven = without(f.left, obtained), true
	}
}

func (f *search) reached(place int, keys []Key) {
	for _, key := range keys {
		f.furthest[key.Joined()] = max(f.furthest[key.Joined()], place)
	}
}

func (f *search) losses() losses {
	lost := losses{count: len(f.left), keys: map[event.Command][]Key{}}
	for _, key := range f.left {
		if fault := f.pastClaim[key.Joined()]; fault != nil {
			lost.later = append(lost.later, loss{fault, []Key{key}})
			continue
		}
		command := f.scope.claim[f.furthest[key.Joined()]]
		lost.keys[command] = append(lost.keys[command], key)
	}
	slices.SortStableFunc(lost.later, func(a, b loss) int { return a.fault.rank - b.fault.rank })
	lost.blameFirstCommand(f.scope.claim)
	return lost
}

// run asks for the jobs that pass the whole claim. For those that are left, it
// asks again with one command fewer each time, to find the one that they fail.
func (f *search) run(ctx context.Context) error {
	if len(f.left) == 0 || len(f.tenants) == 0 {
		return nil
	}
	if err := f.likelyFirst(ctx); err != nil {
		return err
	}
	texts, whole, err := f.policyTexts(ctx)
	if err != nil {
		return f.prober.outage(err, "worker")
	}
	err = f.askAll(ctx, texts, func() []Key { return f.left }, func(found []finding) error { return f.settle(ctx, found, whole) })
	for place := len(texts) - 1; place > 0 && err == nil; place-- {
		if texts[place] == "" {
			continue
		}
		short := func() []Key {
			return slices.DeleteFunc(slices.Clone(f.left), func(key Key) bool { return f.furthest[key.Joined()] >= place })
		}
		err = f.askAll(ctx, texts[:place], short, func(found []finding) error {
			for _, one := range found {
				f.reached(place, one.keys)
			}
			return nil
		})
	}
	return err
}

// likelyFirst puts first the tenants that the jobs name in a column which the policies read, if the watcher may read it.
func (f *search) likelyFirst(ctx context.Context) error {
	pl := f.plan
	columns := slices.DeleteFunc(rules.ColumnsOf(pl.Base().Deciding(f.scope.claim)), func(column rules.Column) bool { return !pl.watcherMayRead(column.Name) })
	if len(columns) == 0 || len(f.tenants) <= firstTurns {
		return nil
	}
	row, err := f.supplied.watcher.Row(ctx, pl.withKeys(fmt.Sprintf(
		"SELECT coalesce(pg_catalog.json_object_agg(blindspot_value, true), '{}') FROM (SELECT DISTINCT pg_catalog.unnest(%s) FROM %s WHERE %s) blindspot_named (blindspot_value) WHERE pg_catalog.length(blindspot_value) < 256",
		pl.textArray(columns), pl.Table.Name, pl.amongKeys()), f.left))
	if err != nil {
		return f.prober.watcherError(err, f.scope.configKey)
	}
	var named map[string]bool
	err = json.Unmarshal(row[0], &named)
	likely := slices.DeleteFunc(slices.Clone(f.tenants), func(tenant string) bool { return !named[tenant] })
	others := slices.DeleteFunc(f.tenants, func(tenant string) bool { return named[tenant] })
	f.tenants, f.likely = slices.Concat(likely, others), len(likely)
	return err
}

// policyTexts returns what each command of the claim asks beyond SELECT. whole is false if it had to leave one out.
func (f *search) policyTexts(ctx context.Context) (texts []string, whole bool, err error) {
	pl, base := f.plan, f.plan.Base()
	for _, command := range f.scope.claim {
		text := ""
		if !pl.byText && asksMore(base, command) && !pl.rewritten(command) && (command != event.Delete || !pl.deletesLast) {
			var runs bool
			_, err := f.asTenant(ctx, f.prober.tenants[pl.tenantRotation.first], func() (_ *Fault, err error) {
				runs, err = f.textRuns(ctx, command)
				return nil, err
			})
			if !runs || err != nil {
				return texts, false, err
			}
			text = base.PolicySet(command).Condition()
		}
		texts = append(texts, text)
	}
	// A view may join a table with UPDATE policies of its own.
	joined := func(rel *rules.Relation) bool { return rel.OID != base.OID && asksMore(rel, event.Update) }
	return texts, !slices.ContainsFunc(pl.Used(rules.OnPath), joined), nil
}

// finding is the jobs that a tenant selects.
type finding struct {
	tenant string
	keys   []Key
}

// askAll asks batch after batch of tenants for the wanted jobs, until none is wanted.
func (f *search) askAll(ctx context.Context, texts []string, wanted func() []Key, take func([]finding) error) error {
	q := query{condition: f.scope.workerCondition, policies: strings.Join(slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return text == "" }), " AND ")}
	for start, done := time.Now(), 0; done < len(f.tenants) && f.stopped == nil; {
		keys := wanted()
		if len(keys) == 0 {
			break
		}
		// With no index on the tenant, each one reads every job. A scan can then take fewer at a time.
		expected := len(f.tenants)
		if done < f.likely {
			expected = f.likely
		}
		divisible := f.scope.span != nil && f.scope.limit == pageSize && len(keys) > pageSize/10
		if divisible && done >= maxTurns && time.Since(start)/time.Duration(done)*time.Duration(expected) > f.prober.timeout*2/3 {
			return errOverflow
		}
		batch := f.tenants[done:min(done+min(max(done, firstTurns), maxTurns), len(f.tenants))]
		done += len(batch)
		found, unanswered, err := f.ask(ctx, q, keys, batch)
		if err == nil {
			err = take(found)
		}
		for _, tenant := range unanswered {
			if err == nil {
				err = f.tryTenant(ctx, tenant, wanted())
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ask returns which of the keys each tenant selects, and the tenants whose answer it could not get.
func (f *search) ask(ctx context.Context, q query, keys []Key, batch []string) (found []finding, unanswered []string, err error) {
	pl := f.plan
	var asked []string
	for _, tenant := range batch {
		if pl.byText || pl.tenantRotation.raising[tenant] {
			unanswered = append(unanswered, tenant)
		} else {
			asked = append(asked, tenant)
		}
	}
	if len(asked) == 0 {
		return nil, unanswered, nil
	}

	// Which way is quicker depends on the indexes, so both are timed.
	part, cost, units := f.scope.span, &f.keyCost, len(asked)*len(keys)
	if part != nil && len(keys) > fewJobs && f.spanCost < f.keyCost*time.Duration(len(keys)) && !f.byIndex && pl.keyIsPlain() && part.fits(pl) &&
		(part.whole() || part.ofKeys() || pl.workerMayNameBlocks()) {
		q, cost, units = q.within(*part), &f.spanCost, len(asked)
	} else {
		q = q.among()
	}
	start, sent := time.Now(), keys
	if !q.byKey {
		sent = nil
	}
	answers, err := f.keysInTurn(ctx, q, sent, turnsOf(asked, nil))
	*cost = time.Since(start) / time.Duration(units)
	if pg.Rejected(err) && !q.byKey {
		f.spanCost = math.MaxInt64 // a policy may have met a row that is no job
		return f.ask(ctx, query{condition: q.condition, policies: q.policies}, keys, batch)
	} else if err != nil {
		return nil, batch, f.batchFailed(err)
	}

	wanted := keySet(keys)
	for i, answer := range answers {
		var selected []Key
		if answer != nil {
			if err := json.Unmarshal(answer, &selected); err != nil {
				return nil, nil, err
			}
		}
		all := len(selected)
		selected = slices.DeleteFunc(selected, func(key Key) bool { return !wanted[key.Joined()] })
		if q.byKey && len(selected) < all {
			unanswered = append(unanswered, asked[i]) // its session writes the keys in another style
		} else if len(selected) > 0 {
			found = append(found, finding{asked[i], selected})
		}
	}
	return found, unanswered, nil
}

// batchFailed returns nil for an error that trying each tenant in full will explain.
func (f *search) batchFailed(err error) error {
	if _, worded := errors.AsType[*Error](err); worded {
		return err
	}
	if pg.Rejected(err) && pg.Code(err) != sql.Harmful {
		return nil
	}
	_, err = f.faultOf(event.Select, err)
	return err
}

// settle takes the jobs that some tenants select through the rest. whole says that they have passed the whole claim.
func (f *search) settle(ctx context.Context, found []finding, whole bool) error {
	for i, one := range found {
		if f.proven && whole {
			passed, err := f.passRest(ctx, found[i:])
			if err != nil || passed {
				return err
			}
			whole = false
		}
		left := keySet(f.left)
		if err := f.tryTenant(ctx, one.tenant, slices.DeleteFunc(one.keys, func(key Key) bool { return !left[key.Joined()] })); err != nil {
			return err
		}
	}
	return nil
}

// passRest counts the jobs as obtained if, in one batch for each step, nothing is found wrong with any of them.
func (f *search) passRest(ctx context.Context, found []finding) (bool, error) {
	pl := f.plan
	if f.scope.wholeJob && len(pl.needs) > 0 {
		return false, nil
	}
	var keys []Key
	turns := make([]sql.Turn, len(found))
	for i, one := range found {
		keys, turns[i].Tenant = append(keys, one.keys...), one.tenant
		for _, g := range (&jobSet{left: one.keys}).groups(f.supplied.rows) {
			turns[i].Values = append(turns[i].Values, g.Values)
		}
		if len(turns[i].Values) == 0 {
			turns[i].Values = [][]*string{nil}
		}
	}
	for _, st := range pl.steps {
		if !st.partOf(f.scope) || (st.inconclusive || st.untestable != nil) && slices.Contains(f.result.Untested, st.fault.Statement()) {
			continue
		}
		if st.test.sql == "" {
			return false, nil
		}
		answers, err := f.failingInTurn(ctx, f.asEvaluator(), st.test, turns)
		if err != nil {
			return false, f.batchFailed(err)
		}
		if slices.ContainsFunc(answers, func(failing []byte) bool { return failing != nil }) {
			return false, nil
		}
	}
	f.left = without(f.left, keys)
	return true, nil
}

// tryTenant tries some jobs in full as one tenant.
func (f *search) tryTenant(ctx context.Context, tenant string, keys []Key) error {
	if len(keys) == 0 || f.stopped != nil {
		return nil
	}
	var lost losses
	fault, err := f.asTenant(ctx, tenant, func() (fault *Fault, err error) {
		lost, fault, err = f.tryInFull(ctx, f.scope, keys)
		return fault, err
	})
	rotation := &f.plan.tenantRotation
	switch {
	case err != nil:
	case fault == nil:
		delete(rotation.raising, tenant)
		f.note(keys, lost)
	case f.stopsEveryTenant(fault):
		f.stopped = fault
	case len(rotation.raising) < maxTenants:
		rotation.raising[tenant] = true
	}
	return err
}
