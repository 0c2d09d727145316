package probe

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

// asEvaluator returns what comes before a statement over computed rows. That is read-only, whatever an expression calls.
func (s *session) asEvaluator() []pg.Statement {
	statements := []pg.Statement{pg.Fixed("SET LOCAL transaction_read_only = on")}
	if s.plan.evaluator != "" {
		statements = append(statements, setLocal("role", s.plan.evaluator))
	}
	if s.plan.standsIn && s.plan.policiesReadTables {
		// The owner sees all of those tables, so the stand-in must fail if it does not.
		statements = append(statements, setLocal("row_security", "off"))
	}
	return statements
}

func (s *session) evaluate(ctx context.Context, statement pg.Statement) (pg.Row, error) {
	statements := s.asEvaluator()
	rows, err := s.try(ctx, append(statements, statement)...)
	if err != nil {
		return nil, err
	}
	return rows[len(statements)], nil
}

// trySteps takes jobs through the steps. It tries every step on all of them, so that
// one fix can remove every obstacle.
func (s *session) trySteps(ctx context.Context, sc scope, steps []*step, groups []*group, jobs *jobSet) error {
	for _, st := range steps {
		ofClaim := st.fault.Stage == ""
		if !st.partOf(sc) || st.inconclusive && jobs.empty() {
			continue
		}
		failed, raised, err := s.tryStep(ctx, st, groups)
		if err != nil {
			return err
		}
		if st.untestable != nil || st.inconclusive {
			if st.untestable == nil && st.test.sql != "" && !jobs.anyIn(failed) && raised.err == nil {
				continue
			}
			if ofClaim {
				jobs.unknown = s.plan.ownerUntestable(st)
			}
			s.leaveUntested(st.fault.Statement())
			continue
		}

		fault := st.fault
		if fault.Err = raised.err; raised.err != nil {
			fault.Kind = Raised
			if !raisedByEvaluation(raised.err) {
				fault.Kind = Denied
			}
			// An error fails the whole poll, but only its own job's write.
			fault.someJobs = !ofClaim && fault.Kind == Raised
			jobs.lose(fault, raised.groups, !fault.someJobs)
		}
		jobs.lose(st.fault, failed, st.test.sql == "" || len(failed) == len(groups) && len(groups) > 0)
	}
	return nil
}

// partOf reports whether a scope's jobs go through the step.
func (st *step) partOf(sc scope) bool {
	if st.fault.Stage == "" {
		return slices.Contains(sc.claim, st.fault.Command)
	}
	return sc.wholeJob
}

// raising is the groups of jobs for which a test raised an error.
type raising struct {
	groups []*group
	err    error
}

// maxErrors bounds the errors that one test leaves in the server's log.
const maxErrors = 16

// isolate calls try on ever smaller parts of the groups, to find those for which it returns an error.
func (r *raising) isolate(groups []*group, try func([]*group) (raised, err error)) error {
	parts := [][]*group{groups}
	for errors := 0; len(parts) > 0; parts = parts[1:] {
		part := parts[0]
		raised, err := try(part)
		if err != nil {
			return err
		}
		if raised == nil {
			continue
		}
		errors++
		r.err = raised
		if len(part) > 1 && errors+len(parts) < maxErrors {
			parts = append(parts, part[:len(part)/2], part[len(part)/2:])
		} else {
			r.groups = append(r.groups, part...)
		}
	}
	return nil
}

func (s *session) tryStep(ctx context.Context, st *step, groups []*group) (failed []*group, raised raising, err error) {
	groups = st.passed.untried(groups)
	if st.test.sql == "" || st.untestable != nil || len(groups) == 0 {
		return nil, raised, nil
	}
	err = raised.isolate(groups, func(part []*group) (raised, err error) {
		values := make([][]*string, len(part))
		for i, g := range part {
			values[i] = g.Values
		}
		row, err := s.evaluate(ctx, s.plan.failing(st.test, values))
		// A policy needs the rights to the tables and functions that it uses, but not to their schemas.
		denied := !s.plan.standsIn && pg.Code(err) == pg.InsufficientPrivilege && !pg.InOwnText(err)
		switch {
		case err != nil && !pg.Rejected(err):
			return nil, s.prober.outage(err, "worker")
		case err != nil && s.plan.function != "" && !pg.Relayed(err):
			_, err = s.faultOf(st.fault.Command, err)
			return nil, err
		case err != nil && (denied || raisedByEvaluation(err)) && pg.Code(err) != readOnlyTransaction:
			return err, nil
		case err != nil:
			st.untestable = err
			return nil, nil
		case row[0] == nil:
			st.passed.add(part)
			return nil, nil
		}
		var places []int
		err = json.Unmarshal(row[0], &places)
		for _, place := range places {
			failed = append(failed, part[place])
		}
		return nil, err
	})
	return failed, raised, err
}
