package probe

import (
	"context"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/sql"
)

// claimTest counts the jobs that the worker could claim, without claiming any.
// It starts as a SELECT, and each command added makes it stricter.
type claimTest struct {
	session *session
	query   query

	// selected is the test before any command was added.
	selected *claimTest

	locking bool // FOR UPDATE is part of it
	none    bool // no row can pass
	denied  bool // a privilege is missing
}

// add makes the test cover a command too, and returns how many of the keys pass
// it. passing is how many passed before.
func (t *claimTest) add(ctx context.Context, command event.Command, keys []Key, passing int) (int, error) {
	if t.selected == nil {
		t.selected = new(*t)
	}
	add := t.addUpdate
	if command == event.Delete {
		add = t.addDelete
	}
	stricter, err := add(ctx, keys)
	if err != nil || t.denied {
		return 0, err
	}
	if t.session.plan.shut(command) {
		t.none = true
		t.session.result.Untested = slices.DeleteFunc(t.session.result.Untested, func(c event.Command) bool { return c == command })
		return 0, nil
	}
	if !stricter || passing == 0 {
		return passing, nil
	}
	rows, err := t.count(ctx, keys)
	if err != nil || rows == 0 || len(t.session.plan.Views()) == 0 || !t.query.byKey {
		return rows, err
	}

	// A view with a join can show one job twice, and then rows do not count jobs. A checksum has ruled that out.
	switch shown, err := t.selected.count(ctx, keys); {
	case err != nil || shown == len(keys):
		return rows, err
	case rows < shown:
		t.session.leaveUntested(command)
	}
	return passing, nil
}

func (t *claimTest) addUpdate(ctx context.Context, keys []Key) (stricter bool, err error) {
	pl := t.session.plan
	base := pl.Base()
	direct := len(pl.Views()) == 0
	if direct && !asksMore(base, event.Update) {
		// The policies add nothing to SELECT's, which leaves the privilege.
		t.denied = !base.Privileges[event.Update].Any()
		return false, nil
	}
	if pl.readOnly || pl.unlockable {
		t.session.leaveUntested(event.Update)
		return false, nil
	}
	// A view can be replaced without the table's lock, so its plan is checked each time.
	if !direct || !pl.lockFree {
		rows, err := t.session.try(ctx, fixJoinOrder, pl.statement(sql.PlanClaim, t.query, keys))
		unlockable := pg.Code(err) == pg.FeatureNotSupported || pg.Code(err) == pg.WrongObjectType
		if err != nil && !unlockable {
			return false, err
		}
		pl.unlockable = unlockable
		pl.lockFree = err == nil && locksNothing(rows[1][0])
		if !pl.lockFree || pl.rewritten(event.Update) {
			t.session.leaveUntested(event.Update)
			return false, nil
		}
	}
	t.locking = true
	// FOR UPDATE brings in the policies of every table beneath a view. If none adds anything, its plan has shown the privileges.
	return slices.ContainsFunc(pl.Used(rules.OnPath), func(rel *rules.Relation) bool { return asksMore(rel, event.Update) }), nil
}

// addDelete puts the policies' text into the SELECT, because even a DELETE that
// matches nothing fires the application's statement triggers.
func (t *claimTest) addDelete(ctx context.Context, _ []Key) (stricter bool, err error) {
	pl := t.session.plan
	base := pl.Base()
	needed := append(pl.Views(), base)
	if pl.rewritten(event.Delete) {
		needed = []*rules.Relation{pl.Named()}
		t.session.leaveUntested(event.Delete)
	}
	t.denied = slices.ContainsFunc(needed, func(rel *rules.Relation) bool { return !rel.Privileges[event.Delete].Whole })
	policies := base.PolicySet(event.Delete)
	if t.denied || pl.deletesLast || pl.rewritten(event.Delete) || !asksMore(base, event.Delete) ||
		t.locking && policies.Follows(base.PolicySet(event.Update)) {
		return false, nil
	}
	runs, err := t.session.textRuns(ctx, event.Delete)
	if !runs {
		t.session.leaveUntested(event.Delete)
		return false, err
	}
	t.query.policies = policies.Condition()
	return true, nil
}

// textRuns reports whether the text of a command's policies can stand in for them in the worker's SELECT.
func (s *session) textRuns(ctx context.Context, command event.Command) (bool, error) {
	pl := s.plan
	base := pl.Base()
	// Beneath a view, a policy looks in other tables with the view owner's rights,
	// and at the table's columns where the view may have its own of the same name.
	differs := func(p rules.Policy) bool {
		return base.Actor != pl.Claimer.OID && len(p.Reads) > 0 || pl.viewRenames() && len(p.Columns) > 0
	}
	policies := base.PolicySet(command)
	if pl.textRejected[command] || slices.ContainsFunc(policies.Deciding(), differs) {
		return false, nil
	}
	// The real policy needs no right to the columns and schemas that its text names.
	_, err := s.try(ctx, pl.statement(sql.Count, query{policies: policies.Condition()}.among(), nil))
	if pg.Rejected(err) {
		pl.textRejected[command] = true
		return false, nil
	}
	return err == nil, err
}

// asksMore reports whether a command's policies can reject a row that SELECT's pass.
func asksMore(rel *rules.Relation, command event.Command) bool {
	return !rel.PolicySet(command).Follows(rel.PolicySet(event.Select))
}

func anyAsksMore(rel *rules.Relation, commands []event.Command) bool {
	return slices.ContainsFunc(commands, func(command event.Command) bool { return asksMore(rel, command) })
}

func (s *session) leaveUntested(command event.Command) {
	if !slices.Contains(s.result.Untested, command) {
		s.result.Untested = append(s.result.Untested, command)
	}
}

// viewRenames reports whether a view may have columns of its own making.
func (pl *plan) viewRenames() bool {
	return slices.ContainsFunc(pl.Views(), func(view *rules.Relation) bool { return strings.Contains(view.Definition, " AS ") })
}

// rewritten reports whether a trigger or rule on a view does the command's work.
func (pl *plan) rewritten(command event.Command) bool {
	return command != event.Select && slices.ContainsFunc(pl.Views(), func(view *rules.Relation) bool { return view.Rewritten })
}

func (t *claimTest) count(ctx context.Context, keys []Key) (int, error) {
	switch {
	case t.none:
		return 0, nil
	case t.locking:
		row, err := t.session.conn.Row(ctx, fixJoinOrder, t.session.plan.statement(sql.CountClaim, t.query, keys))
		if err != nil {
			return 0, err
		}
		return rowsThatReachedTheLock(row[0])
	default:
		row, err := t.session.conn.Row(ctx, t.session.plan.statement(sql.Count, t.query, keys))
		if err != nil {
			return 0, err
		}
		return int(row.Int(0)), nil
	}
}

// locate names up to wanted of the keys that fail the test, given how many pass.
// The test only counts, so it halves the keys until a part fails as a whole.
func (t *claimTest) locate(ctx context.Context, keys []Key, passing, wanted int) ([]Key, error) {
	switch {
	case wanted <= 0 || passing >= len(keys):
		return nil, nil
	case passing <= 0:
		return keys, nil
	}
	left, right := keys[:len(keys)/2], keys[len(keys)/2:]
	passingLeft, err := t.count(ctx, left)
	if err != nil {
		return nil, err
	}
	first, err := t.locate(ctx, left, passingLeft, wanted)
	if err != nil {
		return nil, err
	}
	rest, err := t.locate(ctx, right, passing-passingLeft, wanted-len(first))
	return slices.Concat(first, rest), err
}
