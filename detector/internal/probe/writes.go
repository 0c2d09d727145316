package probe

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// fitWrites checks the writes' columns. A preset's write loses those that this version of its library lacks.
func (pl *plan) fitWrites(writes []config.Write) error {
	named := pl.Named()
	for _, write := range writes {
		var kept []config.Assignment
		for _, assignment := range write.Assignments {
			column, found := columnNamed(named.Columns, assignment.Column)
			switch {
			case found && (!column.Generated || assignment.Expr == ""):
				kept = append(kept, assignment)
			case write.Preset:
			case found:
				return misconfigured(write.Key, "Column %s of %s is generated, so no UPDATE can set it.", column.Name, named.Name).
					withFix("Set the columns that it is computed from.", "")
			default:
				return noSuchColumn(write.Key, named, assignment.Column)
			}
		}
		write.Assignments = kept
		pl.writes = append(pl.writes, write)
	}
	return nil
}

func columnNamed(columns []rules.Column, raw string) (rules.Column, bool) {
	if i := slices.IndexFunc(columns, func(column rules.Column) bool { return column.Raw == raw }); i >= 0 {
		return columns[i], true
	}
	return rules.Column{}, false
}

func noSuchColumn(key string, table *rules.Relation, raw string) *Error {
	return misconfigured(key, "%s has no column %s.", table.Name, pg.Ident(raw)).
		withFix("Choose from "+humanize.List(rules.Privilege{}.Lacks(table.Columns))+".", "")
}

// writesHidden reports whether a view keeps what a write does to the table from being known.
func (pl *plan) writesHidden() bool { return pl.rewritten(event.Update) || pl.viewRenames() }

// writesChange reports whether the writes can change which rows pass some policies.
func (pl *plan) writesChange(set rules.PolicySet) bool {
	return !pl.writesHidden() && pl.afterWrites().changedSince(0, pl.columnsIn(tokenize(set.Condition())))
}

// afterWrites returns the versions of a job of which every column is known.
func (pl *plan) afterWrites() *computedRows {
	rows := newComputedRows(pl, func(rules.Column) bool { return true })
	for _, write := range pl.writes {
		rows.apply(write.Assignments)
	}
	return rows
}

// writeDenied returns the fault of a worker who lacks a privilege on a column of its writes, or nil.
func (pl *plan) writeDenied() *Fault {
	named := pl.Named()
	var set, read []rules.Column
	for _, write := range pl.writes {
		for _, assignment := range write.Assignments {
			column, _ := columnNamed(named.Columns, assignment.Column)
			set = append(set, column)
			// In a subquery the same name may be another table's.
			if !write.Preset && !assignment.Unknown && !pl.writesHidden() && !rules.Mentions(assignment.Expr, "select") {
				read = append(read, pl.columnsIn(tokenize(assignment.Expr))...)
			}
		}
	}
	missing := map[event.Command][]string{
		event.Update: named.Privileges[event.Update].Lacks(set), event.Select: named.Privileges[event.Select].Lacks(read),
	}
	if len(missing[event.Update])+len(missing[event.Select]) == 0 {
		return nil
	}
	return &Fault{Kind: Denied, Stage: event.StageWrite, Command: event.Update, Columns: missing, rank: 1}
}

// watcherLacksColumns returns an error if the config asks for a test that the watcher's grants prevent.
func (p *Prober) watcherLacksColumns(pl *plan) error {
	asked := pl.AsOwner() || slices.ContainsFunc(pl.writes, func(write config.Write) bool { return !write.Preset })
	if !asked || pl.actsAs != "" {
		return nil
	}
	_, rows := p.planSteps(pl, func(rules.Column) bool { return true })
	missing := pl.WatcherPrivilege().Lacks(rows.supplied)
	if len(missing) == 0 {
		return nil
	}
	return misconfigured("database", "The watcher may not read %s of %s, which it needs to try the policies.", humanize.List(missing), pl.Table.Name).
		withFix("Grant it those columns.", fmt.Sprintf("GRANT SELECT (%s) ON %s TO %s;", strings.Join(missing, ", "), pl.Table.Name, pl.Watcher.Name))
}

// verifyWrites has the server parse the user's expressions, once for each plan. None is run.
func (s *session) verifyWrites(ctx context.Context) error {
	pl := s.plan
	if pl.writesVerified || pl.writesHidden() {
		return nil
	}
	for _, write := range pl.writes {
		if write.Preset {
			continue
		}
		tests := []string{"false"}
		for _, assignment := range write.Assignments {
			if column, found := columnNamed(pl.Base().Columns, assignment.Column); found && assignment.Expr != "" {
				tests = append(tests, asColumn(assignment.Expr, column)+" IS NULL")
			}
		}
		condition := strings.Join(tests, " AND ")
		_, err := s.evaluate(ctx, pg.SQL(newComputedRows(pl, func(rules.Column) bool { return true }).test(condition).sql, "[]"))
		switch {
		case err == nil, pg.Code(err) == pg.InsufficientPrivilege, (pl.standsIn || pl.actsAs != "") && outOfReach(err):
		case pg.Rejected(err):
			return misconfigured(write.Key, "PostgreSQL rejects this write: %s.", pg.Describe(err)).
				withFix("Correct it so that it would run after UPDATE "+pl.Table.Name+" SET, with values in place of parameters.", "")
		default:
			return s.prober.outage(err, "worker")
		}
	}
	pl.writesVerified = true
	return nil
}

// outOfReach reports whether an error may be only that a stand-in's search path skips the schemas that it may not use.
func outOfReach(err error) bool {
	return slices.Contains([]string{pg.UndefinedFunction, pg.UndefinedTable, "42704"}, pg.Code(err)) && !pg.UndefinedSetting(err)
}

// WritesAtRisk returns the faults that a write can have for some jobs and not for others.
func (p *Prober) WritesAtRisk(ctx context.Context) []Fault {
	if p.prepare(ctx) != nil || p.plan.Base() == nil {
		return nil
	}
	// A step whose outcome the writes alone decide has been tried without jobs.
	decided := func(st *step) bool {
		return slices.ContainsFunc(p.plan.stepsWithoutJobs, func(other *step) bool { return other.test.sql == st.test.sql })
	}
	var faults []Fault
	for _, st := range p.plan.steps {
		if st.fault.Stage == event.StageWrite && !st.inconclusive && len(st.fault.Policies) > 0 && !decided(st) {
			faults = append(faults, st.fault)
		}
	}
	return faults
}
