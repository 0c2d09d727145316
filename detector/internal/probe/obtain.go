package probe

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/sql"
)

// losses is what the worker failed to obtain of some jobs.
type losses struct {
	count int
	// keys holds them under the first command that each fails. It has all of those
	// that fail SELECT, and at least one for each other command that loses any.
	keys  map[event.Command][]Key
	fault *Fault
	// later holds the jobs that fail a step or a need.
	later []loss
}

// narrowUnseen keeps only the given ones of the jobs that failed SELECT.
func (l *losses) narrowUnseen(hidden []Key, claim []event.Command) {
	l.count -= len(l.keys[event.Select]) - len(hidden)
	l.keys[event.Select] = hidden
	l.blameFirstCommand(claim)
}

func (l *losses) blameFirstCommand(claim []event.Command) {
	l.fault = nil
	if i := slices.IndexFunc(claim, func(command event.Command) bool { return len(l.keys[command]) > 0 }); i >= 0 {
		l.fault = &Fault{Kind: Filtered, Command: claim[i]}
	} else if len(l.later) > 0 {
		l.fault = l.later[0].fault
	}
}

// tryJobs takes jobs through the claim, as each tenant if there are any.
func (s *session) tryJobs(ctx context.Context, sc scope, keys []Key) (losses, error) {
	if s.plan.raisedLately() && !s.byIndex {
		if err := s.lookUpByIndex(ctx); err != nil {
			return losses{}, err
		}
	}
	if len(s.prober.tenants) > 0 {
		return s.tryEachTenant(ctx, sc, keys)
	}
	return s.tryKeys(ctx, sc, keys, s.prober.KeepHidden)
}

// unseen returns the jobs that the worker's SELECT does not return. The worker has
// been through them once without an error, so a new one makes the probe start over.
func (s *session) unseen(ctx context.Context, sc scope, keys []Key) ([]Key, error) {
	lost, err := s.tryJobs(ctx, sc, keys)
	if err == nil && lost.fault.total() {
		err = errRetry
	}
	return lost.keys[event.Select], err
}

// tryWithoutJobs takes the worker through its claim with no job, which finds a
// missing privilege or policy.
func (s *session) tryWithoutJobs(ctx context.Context) error {
	sc := s.prober.pending()
	lost, err := s.tryJobs(ctx, sc, nil)
	if err == nil {
		s.record(lost, sc)
	}
	return err
}

// record puts the losses into the result.
func (s *session) record(lost losses, sc scope) {
	r := s.result
	r.Fault, r.Hidden = lost.fault, int64(lost.count)
	r.proven = len(r.Keys) > 0 || s.plan.provenWithoutJobs(sc)
	keep := func(keys []Key) {
		r.HiddenKeys = append(r.HiddenKeys, keys[:min(len(keys), s.prober.KeepHidden-len(r.HiddenKeys))]...)
	}
	for _, command := range sc.claim {
		keep(lost.keys[command])
	}
	for _, l := range lost.later {
		keep(l.keys)
	}
}

// tryKeys takes the jobs through each command of the claim and all that follows it, and
// names about wanted of those that are lost on the way.
func (s *session) tryKeys(ctx context.Context, sc scope, keys []Key, wanted int) (losses, error) {
	lost := losses{keys: map[event.Command][]Key{}}
	if s.plan.byText {
		return s.addRest(ctx, sc, lost, keys)
	}
	failed := func(command event.Command, cause error) (losses, error) {
		fault, err := s.faultOfJobs(command, cause)
		return losses{count: len(keys), fault: fault}, err
	}

	visible, unseen, err := s.selectKeys(ctx, sc, keys)
	if err != nil {
		return failed(event.Select, err)
	}
	lost.keys[event.Select] = unseen
	left := len(visible)
	test := claimTest{session: s, query: query{condition: sc.workerCondition}.among()}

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
		if lost.fault == nil && (left < before || len(keys) == 0 && s.plan.shut(command)) {
			lost.fault = &Fault{Kind: Filtered, Command: command}
		}
		if command != event.Select && left < before {
			stillWanted := max(wanted-(len(keys)-before), 1)
			if lost.keys[command], err = test.locate(ctx, visible, left, stillWanted); err != nil {
				return failed(command, err)
			}
			visible = without(visible, lost.keys[command])
		}
		if left == 0 && lost.fault != nil {
			break
		}
	}
	lost.count = len(keys) - left
	if !sc.wholeJob || left == 0 && lost.fault != nil {
		return lost, nil
	}

	if lost, err = s.addRest(ctx, sc, lost, visible); err != nil || lost.fault.total() || len(lost.later) == 0 || left == len(visible) {
		return lost, err
	}
	// Some jobs that fail the claim were only counted, and may have been lost a second time.
	for _, l := range lost.later {
		visible = without(visible, l.keys)
	}
	if left, err = test.count(ctx, visible); err != nil {
		return failed(sc.claim[len(sc.claim)-1], err)
	}
	lost.count = len(keys) - min(left, len(visible))
	return lost, nil
}

// addRest adds to the losses those of the given jobs that fail a step or a need.
func (s *session) addRest(ctx context.Context, sc scope, lost losses, keys []Key) (losses, error) {
	jobs, err := s.tryRest(ctx, sc, keys)
	if errors.Is(err, errNeedsNames) {
		s.plan.lostAt, err = time.Now(), errRetry
	}
	if err != nil {
		return lost, err
	}
	if fault := jobs.fault(); lost.fault == nil || fault.total() {
		lost.fault = fault
	}
	if len(keys) > 0 {
		lost.later, lost.count = jobs.losses, lost.count+len(keys)-len(jobs.left)
	}
	return lost, nil
}

// selectKeys splits keys into those that the worker's SELECT returns and the rest.
func (s *session) selectKeys(ctx context.Context, sc scope, keys []Key) (visible, unseen []Key, err error) {
	row, err := s.conn.Row(ctx, s.plan.statement(sql.Unseen, query{condition: sc.workerCondition}.among(), keys))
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
