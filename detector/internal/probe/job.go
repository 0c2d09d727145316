package probe

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
)

// This file takes jobs through what follows the worker's own statements: the steps
// and the needs. The watcher groups the jobs by the values that the policies read, and
// each group is tried once.

// jobPlan is the part of a plan that goes beyond the worker's own claim.
type jobPlan struct {
	writes []config.Write
	// steps are tried on jobs, and stepsWithoutJobs when there is none.
	steps, stepsWithoutJobs []*step
	// stepColumns are the columns whose values the steps take.
	stepColumns []rules.Column
	// deletesLast is true when the claim's DELETE is a step, since the writes change its outcome.
	deletesLast bool
	// writeFault is set if a privilege of the writes is missing.
	writeFault *Fault
	needs      []*need
	// spoilsSession is true when the claim would fare otherwise on a connection that has had a need's settings.
	spoilsSession bool
	// watcherError says why the watcher cannot supply the steps, if it cannot.
	watcherError error

	// evaluator is the role to switch to for the steps, if any. standsIn is true if that is not the claimer.
	evaluator          string
	standsIn           bool
	imitatesLogin      bool // session_user is not the worker's
	policiesReadTables bool

	writesVerified bool
	// lostAt is when a step or a need last lost some jobs and not others, which takes their keys to tell.
	lostAt time.Time
}

func (p *Prober) planJob(pl *plan) error {
	if pl.Base() == nil {
		return nil
	}
	if err := cmp.Or(pl.fitWrites(p.queue.Writes), p.computedSetting(pl)); err != nil {
		return err
	}
	p.chooseEvaluator(pl)
	inputs := pl.Inputs(slices.Concat(pl.Base().Deciding(p.queue.Claim), pl.Base().CheckSet().Deciding()), nil)
	pl.policiesReadTables = len(inputs.Tables) > 0
	pl.writeFault, pl.watcherError = pl.writeDenied(), p.watcherLacksColumns(pl)
	pl.stepsWithoutJobs, _ = p.planSteps(pl, nil)
	p.planStepsOnJobs(pl)
	if len(pl.steps) > 0 {
		pl.inputs.Text += inputs.Text
		pl.alsoReads(inputs.Settings)
	}
	return p.planNeeds(pl)
}

// planStepsOnJobs has the watcher supply the jobs' values. If it may not read them and the claimer may, it supplies
// the keys, and each job is tried by itself. Without a probe function, that is only for writes that the config itself gives.
func (p *Prober) planStepsOnJobs(pl *plan) {
	steps, rows := p.planSteps(pl, func(rules.Column) bool { return true })
	switch {
	case len(pl.WatcherPrivilege().Lacks(rows.supplied)) == 0:
		pl.steps, pl.stepColumns = steps, rows.supplied
	case (pl.function != "" || pl.watcherError != nil && !pl.byText && !slices.Equal(pl.key, physicalKey)) &&
		len(pl.Named().Privileges[event.Select].Lacks(rows.supplied)) == 0:
		pl.steps, pl.stepColumns, pl.watcherError = steps, pl.key, nil
		for _, st := range steps {
			st.test.byKey, st.test.supplied, st.passed = true, rows.supplied, nil
		}
	default:
		pl.steps, rows = p.planSteps(pl, func(column rules.Column) bool { return pl.watcherMayRead(column.Name) })
		pl.stepColumns = rows.supplied
	}
}

// alsoReads has the worker's session report on more settings.
func (pl *plan) alsoReads(settings []string) {
	pl.inputs.Settings = slices.Compact(slices.Sorted(slices.Values(slices.Concat(pl.inputs.Settings, settings))))
}

// loss is some jobs that have the same fault.
type loss struct {
	fault *Fault
	keys  []Key
}

// jobSet is some jobs on their way through the steps and the needs.
type jobSet struct {
	left   []Key
	losses []loss
	// unknown says why the jobs that are left may be hidden all the same.
	unknown error
	// unnamed is as in supplied. needsNames is true once that has kept some jobs from being judged.
	unnamed, needsNames bool
}

func (j *jobSet) empty() bool { return len(j.left) == 0 }

// groups returns the groups of the jobs that are left.
func (j *jobSet) groups(byJob groupsByJob) []*group {
	if j.unnamed && !j.empty() {
		return byJob[anyJob.Joined()]
	}
	var groups []*group
	seen := map[*group]bool{}
	for _, job := range j.left {
		for _, g := range byJob[job.Joined()] {
			if !seen[g] {
				seen[g], groups = true, append(groups, g)
			}
		}
	}
	return groups
}

func (j *jobSet) outside(groups []*group) []Key {
	j.needsNames = j.needsNames || j.unnamed
	var keys []Key
	for _, g := range groups {
		keys = append(keys, g.Jobs...)
	}
	return without(j.left, keys)
}

func (j *jobSet) anyIn(groups []*group) bool {
	return len(groups) > 0 && len(j.outside(groups)) < len(j.left)
}

// lose takes away the jobs of some groups, or all jobs.
func (j *jobSet) lose(fault Fault, groups []*group, all bool) {
	if len(groups) == 0 && !all {
		return
	}
	var left []Key
	if !all {
		left = j.outside(groups)
	}
	if len(j.losses) > 0 && fault.Stage != event.StageNeeds {
		first := j.losses[0].fault
		first.Further = slices.Concat(first.Further, []Fault{fault}, fault.Further)
	}
	if len(left) < len(j.left) {
		j.losses = append(j.losses, loss{&fault, without(j.left, left)})
	}
	j.left = left
}

// errNeedsNames says that a probe must be repeated with the keys of each group's jobs.
var errNeedsNames = errors.New("only some jobs fail")

// tryRest takes jobs that the worker's own statements obtain through the steps and
// the needs. With no job, it finds what would stop any.
func (s *session) tryRest(ctx context.Context, sc scope, keys []Key) (*jobSet, error) {
	pl := s.plan
	jobs, steps := &jobSet{left: keys, unnamed: s.supplied.unnamed && len(keys) > 0}, pl.steps
	if len(keys) == 0 {
		jobs.left, steps = []Key{anyJob}, pl.stepsWithoutJobs
	}
	if pl.byText {
		if fault := pl.ownerDenied(sc.claim, s.prober.queue.Pending); fault != nil {
			jobs.lose(*fault, nil, true)
			return jobs, nil
		}
		jobs.unknown = pl.ownerUnknown(sc.claim)
	}
	if err := s.verifyWrites(ctx); err != nil {
		return nil, err
	}
	groups := []*group{{Jobs: jobs.left}}
	if len(keys) > 0 && len(pl.stepColumns) > 0 {
		groups = jobs.groups(s.supplied.rows)
	}
	if err := s.trySteps(ctx, sc, steps, groups, jobs); err != nil {
		return nil, err
	}
	if sc.wholeJob && !jobs.empty() {
		if len(pl.writes) > 0 && pl.writesHidden() && pl.Base().Bound {
			s.leaveUntested(event.Update)
		}
		if pl.writeFault != nil {
			jobs.lose(*pl.writeFault, nil, true)
		}
		if err := s.tryNeeds(ctx, jobs, len(keys) == 0); err != nil {
			return nil, err
		}
	}
	if jobs.needsNames {
		return nil, errNeedsNames
	}
	if len(jobs.losses) == 0 && jobs.unknown != nil {
		return nil, cmp.Or(s.supplied.err, jobs.unknown)
	}
	return jobs, nil
}

// fault returns the first of the faults, or one that hides every job.
func (j *jobSet) fault() *Fault {
	if len(j.losses) == 0 {
		return nil
	}
	return j.losses[max(slices.IndexFunc(j.losses, func(l loss) bool { return l.fault.total() }), 0)].fault
}
