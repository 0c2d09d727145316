package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/blindspot-pg/blindspot/internal/pg"
)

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
	// Reading a block range again is quicker than looking up many of its jobs.
	byKeys := keys != nil && (!s.unnamed || !sc.all || len(keys) <= fewJobs)
	if byKeys {
		sc = sc.among(keys)
	}
	where += " AND " + sc.within(pl)
	limit := max(maxGroups, len(keys))
	read := func(sql string) (groupsByJob, error) {
		statement := pg.SQL(fmt.Sprintf("SELECT coalesce(pg_catalog.json_agg(blindspot_group), '[]') FROM (%s LIMIT %d) blindspot_group", sql, limit+1))
		if byKeys {
			statement = pl.withKeys(statement.SQL, keys)
		}
		// The default cost would have each probe of a backlog read the whole of a needed table.
		rows, err := try(ctx, c.watcher, setLocal("random_page_cost", "1"), statement)
		if err != nil {
			return nil, err
		}
		return readGroups(rows[1][0], limit)
	}

	var err error
	switch {
	case len(pl.stepColumns) == 0:
	case keys != nil && len(keys) == 0:
	default:
		s.rows, err = read(fmt.Sprintf(`SELECT %s AS "Values", %s AS "Jobs" FROM %s WHERE %s GROUP BY %s`,
			pl.textArray(pl.stepColumns), jobs, pl.Table.Name, where, texts(pl.Table.Bare, pl.stepColumns)))
		if err != nil {
			return c.supplyFailed(err, keys, func() error { return c.prober.watcherError(err, c.configKey) })
		}
	}
	for _, n := range pl.needs {
		if !sc.wholeJob {
			break
		}
		if s.err = cmp.Or(s.err, n.unknown); n.unknown != nil || keys != nil && len(keys) == 0 {
			continue
		}
		if s.unnamed && len(n.passed) > 0 {
			// Picking a row of each kind is much of the work, and is wasted on kinds that have passed.
			kinds, err := read(n.groupsSQL(pl, jobs, where, false))
			if err == nil && len(n.passed.untried(kinds[anyJob.Joined()])) == 0 {
				continue
			}
		}
		if s.needs[n], err = read(n.groupsSQL(pl, jobs, where, true)); err != nil {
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
	case errors.Is(err, errOverflow) && keys == nil:
		return err
	case errors.Is(err, errOverflow) || pg.Rejected(err):
		c.worker.supplied.err = cmp.Or(c.worker.supplied.err, word())
		return nil
	default:
		return c.prober.outage(err, "watcher")
	}
}

func readGroups(text []byte, limit int) (groupsByJob, error) {
	var groups []*group
	if err := json.Unmarshal(text, &groups); err != nil {
		return nil, err
	}
	if len(groups) > limit {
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
