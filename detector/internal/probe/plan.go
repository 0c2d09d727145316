package probe

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// plan is what follows from the queue and one reading of its rules.
type plan struct {
	*rules.Rules
	jobPlan
	key []rules.Column
	// keyProven is true when a constraint makes the key unique and never null.
	keyProven bool
	// reads is the worker's FROM item, under the table's own name so that the
	// queue's conditions mean the same through a view.
	reads     string
	readsName string
	inputs    rules.Inputs
	// session and watcherSession are what the two sessions of a probe set.
	session, watcherSession sessionSetup
	// actsAs is the raw name of the worker's role if the worker's session cannot become it. function then
	// names the probe function that answers for the claimer, if that is installed.
	actsAs, function string
	// byText is true when nothing can run the claim, which is judged by the catalog and the policies' text.
	byText bool
	// watcherBound is true when the watcher relies on an allow-all policy.
	watcherBound bool
	// mayRaise is true when a policy could raise an error on some row.
	mayRaise bool
	// readOnly is true when the worker's session must be read-only to be harmless.
	readOnly bool

	// The rest is what probes have learned under these rules.

	// lockFree is true once the test of the claim is known to stop short of locking.
	lockFree bool
	// writesElsewhere is true when a policy's function has written to a table other than the jobs'.
	writesElsewhere bool
	// unlockable is true when the server rejects that test.
	unlockable bool
	// textRejected holds the commands whose policies' text the worker cannot run.
	textRejected map[event.Command]bool
	// alwaysFalse holds the outcome of each proof, by the policy's text.
	alwaysFalse    map[string]bool
	raisedAt       time.Time // when a policy last raised an error
	tenantRotation tenantRotation
	watcherSources sources
}

// physicalKey identifies a version of a row when nothing else does.
var physicalKey = []rules.Column{
	{Raw: "tableoid", Name: "tableoid", ArrayType: pgtype.OIDArrayOID},
	{Raw: "ctid", Name: "ctid", ArrayType: pgtype.TIDArrayOID},
}

// planTable returns as much of a plan as says what the worker reads, and by which key.
func (p *Prober) planTable(r *rules.Rules) (*plan, error) {
	if r.Table.Kind != "r" && r.Table.Kind != "p" {
		return nil, misconfigured("table", "%s is not a table.", r.Table.Name).
			withFix("Name the table that holds the jobs, and put the view that the worker queries in `reads`.", "")
	}
	if r.Named() == nil {
		return nil, misconfigured("reads", "There is no table or view %s.", p.queue.Reads).
			withFix("Write the name as the worker's query spells it.", "")
	}
	if named := r.Named(); named.Kind == "m" || slices.Contains(named.Parents, r.Table.OID) {
		return nil, misconfigured("reads", "%s is a partition or a materialized view, so it holds only some of the jobs in %s.", named.Name, r.Table.Name).
			withFix("Put the table that the worker claims from in `table`, and leave `reads` out.", "")
	}
	pl := &plan{Rules: r, readsName: r.Table.Name, reads: r.Table.Name}
	if p.queue.Reads != "" {
		pl.readsName, pl.reads = p.queue.Reads, p.queue.Reads+" AS "+r.Table.Bare
	}
	return pl, pl.chooseKey(p.queue.Key)
}

func (p *Prober) newPlan(r *rules.Rules) (*plan, error) {
	pl, err := p.planTable(r)
	if err != nil {
		return nil, err
	}
	pl.inputs = r.ClaimInputs(p.queue.Claim)
	pl.watcherBound = slices.ContainsFunc(r.Used(rules.ForWatcher), func(rel *rules.Relation) bool { return rel.Bound })
	pl.session, pl.watcherSession = p.actor.setup(r).withFunctionSettings(r.ClaimFunction), p.watcherSetup(r)
	pl.textRejected, pl.alwaysFalse = map[event.Command]bool{}, map[string]bool{}
	pl.tenantRotation.raising = map[string]bool{}
	p.chooseFunction(pl)
	pl.mayRaise, pl.readOnly = !pl.byText && pl.policiesMayRaise(p.queue.Claim), pl.touchesJobs(pl.inputs.Functions)
	return pl, p.planJob(pl)
}

func (pl *plan) chooseKey(configured []string) error {
	names := configured
	usable := func(key []string) bool {
		return !slices.ContainsFunc(pl.Table.Columns, func(c rules.Column) bool { return c.ArrayType == 0 && slices.Contains(key, c.Raw) })
	}
	if i := slices.IndexFunc(pl.Table.Keys, usable); len(names) == 0 && i >= 0 {
		names = pl.Table.Keys[i]
	}
	if len(names) == 0 {
		named := pl.Named()
		if reading := named.Privileges[event.Select]; named.IsView() || reading.Any() && !reading.Whole {
			return misconfigured("key", "%s has no primary key of ordinary types, so its jobs cannot be looked up through a view or column grants.", pl.Table.Name).
				withFix("Set `key` to the columns that identify a job.", "")
		}
		pl.key, pl.keyProven = physicalKey, true
		return nil
	}

	var all []string
	for _, column := range pl.Table.Columns {
		all = append(all, column.Raw)
	}
	for _, name := range names {
		i := slices.Index(all, name)
		if i < 0 {
			return misconfigured("key", "%s has no column %s.", pl.Table.Name, pg.Ident(name)).
				withFix("Choose from "+humanize.List(all)+".", "")
		}
		if pl.Table.Columns[i].ArrayType == 0 {
			return misconfigured("key", "Column %s cannot be part of the key: it is an array or a composite, or its type is not on the search path.", pg.Ident(name)).
				withFix("Set `key` to other columns that identify a job.", "")
		}
		pl.key = append(pl.key, pl.Table.Columns[i])
	}
	pl.keyProven = !pl.Table.Inherited && slices.ContainsFunc(pl.Table.Keys, func(unique []string) bool {
		return !slices.ContainsFunc(unique, func(name string) bool { return !slices.Contains(names, name) })
	})
	return nil
}

func (pl *plan) keyColumns() []string {
	names := make([]string, len(pl.key))
	for i, column := range pl.key {
		names[i] = column.Raw
	}
	return names
}

// anyFilter reports whether any policy or view stands between the worker and the jobs.
func (pl *plan) anyFilter() bool {
	return slices.ContainsFunc(pl.Used(rules.OnPath, rules.InPending), func(rel *rules.Relation) bool { return rel.Bound || rel.IsView() })
}

// shut reports whether the catalog alone shows that a command passes no row.
func (pl *plan) shut(command event.Command) bool {
	return !pl.rewritten(command) && pl.Base().PolicySet(command).Shut()
}

// raisedLately reports whether a policy has raised an error in the last minute.
func (pl *plan) raisedLately() bool { return time.Since(pl.raisedAt) < time.Minute }

// workerMayNameBlocks reports whether the worker's query can be narrowed to a block
// range. It can if the worker has no privilege at all, since it fails either way.
func (pl *plan) workerMayNameBlocks() bool {
	reading := pl.Named().Privileges[event.Select]
	return pl.byText || pl.Reads == pl.Table.OID && (reading.Whole || !reading.Any())
}

// keyRow is the key as a SQL row value.
func (pl *plan) keyRow() string {
	columns := make([]string, len(pl.key))
	for i, column := range pl.key {
		columns[i] = pl.Table.Bare + "." + column.Name
	}
	return "(" + strings.Join(columns, ", ") + ")"
}

// keyList is a FROM item with a row for each key that withKeys passes.
func (pl *plan) keyList() string {
	arrays := make([]string, len(pl.key))
	for i := range arrays {
		arrays[i] = fmt.Sprintf("pg_catalog.unnest($%d)", i+1)
	}
	return "ROWS FROM (" + strings.Join(arrays, ", ") + ")"
}

// amongKeys is the condition that a row has one of the keys that withKeys passes.
func (pl *plan) amongKeys() string {
	if len(pl.key) == 1 {
		// Unlike a join, this stays quick when the table's statistics say that nothing is pending.
		return pl.keyRow() + " = ANY ($1)"
	}
	return pl.keyRow() + " IN (SELECT * FROM " + pl.keyList() + " blindspot_key)"
}

// withKeys passes keys to a statement, as an array for each column. The types go
// by OID, since the worker may have no right to name them.
func (pl *plan) withKeys(sql string, keys []Key) pg.Statement {
	statement := pg.Statement{SQL: sql}
	values := make([]string, len(keys))
	for c, column := range pl.key {
		for i, key := range keys {
			values[i] = key[c]
		}
		statement.Args = append(statement.Args, pg.Array(values))
		statement.Types = append(statement.Types, uint32(column.ArrayType))
	}
	return statement
}

// textArray is a SQL array of the text of the table's given columns.
func (pl *plan) textArray(columns []rules.Column) string { return textArray(pl.Table.Bare, columns) }

func textArray(table string, columns []rules.Column) string {
	return "ARRAY[" + texts(table, columns) + "]::text[]"
}

func texts(table string, columns []rules.Column) string {
	texts := make([]string, len(columns))
	for i, column := range columns {
		texts[i] = table + "." + column.Name + "::text"
	}
	return strings.Join(texts, ", ")
}

// watcherMayRead reports whether the watcher may read a column of the job table, given its quoted name.
func (pl *plan) watcherMayRead(column string) bool {
	reading := pl.WatcherPrivilege()
	return reading.Whole || slices.Contains(reading.Columns, column)
}

// provenWithoutJobs reports whether nothing can keep a job from the worker, whatever the job holds.
func (pl *plan) provenWithoutJobs(sc scope) bool {
	return pl.Open(sc.claim) && (!sc.wholeJob || pl.onlyClaim())
}

// onlyClaim reports whether a job that the worker can claim has nothing left to fail.
func (pl *plan) onlyClaim() bool {
	return len(pl.needs) == 0 && !slices.ContainsFunc(pl.steps, func(st *step) bool { return st.fault.Stage != "" })
}
