package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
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
	needs       []*need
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
	pl.watcherError = p.watcherLacksColumns(pl)
	pl.stepsWithoutJobs, _ = p.planSteps(pl, nil)
	var rows *computedRows
	pl.steps, rows = p.planSteps(pl, func(column rules.Column) bool { return pl.watcherMayRead(column.Name) })
	pl.stepColumns = rows.supplied
	if len(pl.steps) > 0 {
		pl.inputs.Text += inputs.Text
		pl.alsoReads(inputs.Settings)
	}
	return p.planNeeds(pl)
}

// alsoReads has the worker's session report on more settings.
func (pl *plan) alsoReads(settings []string) {
	pl.inputs.Settings = slices.Compact(slices.Sorted(slices.Values(slices.Concat(pl.inputs.Settings, settings))))
}

// group is some jobs that a test cannot tell apart.
type group struct {
	Values []*string
	Jobs   []Key
	// Row is the key of one of the rows that they need, followed by its version.
	Row Key
	// Kind is what the policies read of that row.
	Kind []*string
}

// groupsByJob holds groups under the joined key of each of their jobs.
type groupsByJob map[string][]*group

// anyJob stands for all jobs where their keys are not fetched, and for any job where there is none.
var anyJob = Key{}

// supplied is what the watcher has read for the steps and the needs.
type supplied struct {
	watcher *pg.Conn
	// unnamed is true when the groups do not say which jobs are in them.
	unnamed bool
	rows    groupsByJob
	needs   map[*need]groupsByJob
	// err says why some of it is missing. That matters only if no job is hidden anyway.
	err error
}

// maxGroups bounds the groups that one statement returns.
const maxGroups = 4 * pageSize

// supply reads the groups of the scope's rows. Those are the rows with the keys, unless that is nil.
func (c *comparison) supply(ctx context.Context, sc scope, keys []Key) error {
	pl, s := c.plan, &c.worker.supplied
	s.watcher, s.needs = c.watcher, map[*need]groupsByJob{}
	if c.result.Fault != nil {
		return nil
	}
	if sc.wholeJob {
		s.err = pl.watcherError
	}
	jobs, where := "'[[]]'::json", sc.condition
	s.unnamed = keys == nil || len(c.prober.tenants) == 0 && time.Since(pl.lostAt) > time.Minute
	if !s.unnamed {
		jobs = "pg_catalog.json_agg(" + pl.textArray(pl.key) + ")"
	}
	if keys != nil {
		sc = sc.among(keys)
	}
	where += " AND " + sc.within(pl)
	read := func(sql string) (groupsByJob, error) {
		statement := pg.SQL(fmt.Sprintf("SELECT coalesce(pg_catalog.json_agg(blindspot_group), '[]') FROM (%s LIMIT %d) blindspot_group", sql, maxGroups+1))
		if keys != nil {
			statement = pl.withKeys(statement.SQL, keys)
		}
		// The default cost would have each probe of a backlog read the whole of a needed table.
		rows, err := try(ctx, c.watcher, setLocal("random_page_cost", "1"), statement)
		if err != nil {
			return nil, err
		}
		return readGroups(rows[1][0])
	}

	var err error
	switch {
	case len(pl.stepColumns) == 0:
	case keys != nil && len(keys) == 0:
	default:
		s.rows, err = read(fmt.Sprintf(`SELECT %s AS "Values", %s AS "Jobs" FROM %s WHERE %s GROUP BY 1`,
			pl.textArray(pl.stepColumns), jobs, pl.Table.Name, where))
		if err != nil {
			return c.supplyFailed(err, keys, func() error { return c.prober.watcherError(err, c.configKey) })
		}
	}
	for _, n := range pl.needs {
		if !sc.wholeJob || keys != nil && len(keys) == 0 {
			break
		}
		if s.err = cmp.Or(s.err, n.unknown); n.unknown != nil {
			continue
		}
		if s.needs[n], err = read(n.groupsSQL(pl, jobs, where)); err != nil {
			if err := c.supplyFailed(err, keys, func() error { return c.prober.needError(n, err) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// supplyFailed returns the errors that end the probe, and keeps the others for its end.
func (c *comparison) supplyFailed(err error, keys []Key, word func() error) error {
	switch {
	case err == errOverflow && keys == nil: //nolint:errorlint // readGroups does not wrap it
		return err
	case err == errOverflow || pg.Rejected(err): //nolint:errorlint // likewise
		c.worker.supplied.err = cmp.Or(c.worker.supplied.err, word())
		return nil
	default:
		return c.prober.outage(err, "watcher")
	}
}

func readGroups(text []byte) (groupsByJob, error) {
	var groups []*group
	if err := json.Unmarshal(text, &groups); err != nil {
		return nil, err
	}
	if len(groups) > maxGroups {
		return nil, errOverflow
	}
	byJob := groupsByJob{}
	for _, g := range groups {
		for _, job := range g.Jobs {
			joined := job.Joined()
			if of := byJob[joined]; len(of) == 0 || of[len(of)-1] != g {
				byJob[joined] = append(of, g)
			}
		}
	}
	return byJob, nil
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
		first.Further = append(first.Further, fault)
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
	if pl.AsOwner() {
		if fault := pl.ownerDenied(sc.claim, s.prober.queue.Pending); fault != nil {
			jobs.lose(*fault, nil, true)
			return jobs, nil
		}
		jobs.unknown = pl.ownerUnknown()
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
		if fault := pl.writeDenied(); fault != nil {
			jobs.lose(*fault, nil, true)
		}
		if err := s.tryNeeds(ctx, jobs); err != nil {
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
