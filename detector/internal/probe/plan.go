package probe

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// plan is what follows from the queue and one reading of its rules.
type plan struct {
	*rules.Rules
	key []rules.Column
	// keyProven is true when a constraint makes the key unique and never null.
	keyProven bool
	// reads is the worker's FROM item, under the table's own name so that the
	// queue's conditions mean the same through a view.
	reads     string
	readsName string
	inputs    rules.Inputs
	settings  []setting
	// history names what a pooled session must have been through to serve as the worker.
	history string
	// watcherBound is true when the watcher relies on an allow-all policy.
	watcherBound bool
	// lockFree is true once the claim's probe is known to stop short of locking.
	lockFree bool
}

type setting struct{ name, value string }

// physicalKey identifies a row within one snapshot when nothing else does.
var physicalKey = []rules.Column{
	{Raw: "tableoid", Name: "tableoid", ArrayType: pgtype.OIDArrayOID},
	{Raw: "ctid", Name: "ctid", ArrayType: pgtype.TIDArrayOID},
}

func (p *Prober) newPlan(r *rules.Rules) (*plan, error) {
	if r.Table.Kind != "r" && r.Table.Kind != "p" {
		return nil, misconfigured("table", "%s is not a table.", r.Table.Name).
			mend("Name the table that holds the jobs, and put the view that the worker queries in `reads`.", "")
	}
	if r.Named() == nil {
		return nil, misconfigured("reads", "There is no table or view %s.", p.queue.Reads).
			mend("Write the name as the worker's query spells it.", "")
	}
	if named := r.Named(); named.Kind == "m" || slices.Contains(named.Parents, r.Table.OID) {
		return nil, misconfigured("reads", "%s is a partition or a materialized view, so it holds only some of the jobs in %s.", named.Name, r.Table.Name).
			mend("Put the table that the worker claims from in `table`, and leave `reads` out.", "")
	}
	pl := &plan{Rules: r, readsName: r.Table.Name, inputs: r.ClaimInputs(p.queue.Claim)}
	pl.reads = r.Table.Name
	if p.queue.Reads != "" {
		pl.readsName, pl.reads = p.queue.Reads, p.queue.Reads+" AS "+r.Table.Bare
	}
	pl.watcherBound = slices.ContainsFunc(r.Used(rules.ForWatcher), func(rel *rules.Relation) bool { return rel.Bound })
	p.planSession(pl)
	return pl, pl.chooseKey(p.queue.Key)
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
				mend("Set `key` to the columns that identify a job.", "")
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
				mend("Choose from "+humanize.List(all)+".", "")
		}
		if pl.Table.Columns[i].ArrayType == 0 {
			return misconfigured("key", "Column %s cannot be part of the key: it is an array or a composite, or its type is not on the search path.", pg.Ident(name)).
				mend("Set `key` to other columns that identify a job.", "")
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

// builtIn are PostgreSQL's own settings that can change which rows a query
// gets, with what they are when no role or database sets them.
var builtIn = map[string]string{"search_path": `"$user", public`, "row_security": "on", "role": "none", "timezone": ""}

// planSession works out what to set so that a pooled session is the worker's.
func (p *Prober) planSession(pl *plan) {
	values := map[string]string{}
	history := fmt.Sprint(pl.Login.CanLogin, pl.Login.Connect, pl.Login.Defaults)
	if p.byRole() {
		// SET ROLE neither loads the worker's defaults nor drops the watcher's.
		history = fmt.Sprint(pl.Watcher.Defaults)
		for name := range pl.Watcher.Defaults {
			if builtIn[name] != "" || custom(name) {
				values[name] = builtIn[name]
			}
		}
		values["role"] = "none"
		for name, value := range pl.Login.Defaults {
			if _, ok := builtIn[name]; ok || custom(name) {
				values[name] = value
			}
		}
	}
	maps.Copy(values, p.queue.Worker.Settings)
	if p.byRole() && values["role"] == "none" {
		values["role"] = pl.Login.Raw
	}

	for _, name := range slices.Sorted(maps.Keys(values)) {
		pl.settings = append(pl.settings, setting{name, values[name]})
		if custom(name) {
			history += " " + name
		}
	}
	if tenants := p.queue.Worker.Tenants; tenants != nil {
		history += " " + tenants.Setting
	}
	pl.history = history
}

func custom(setting string) bool { return strings.Contains(setting, ".") }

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
func (pl *plan) textArray(columns []rules.Column) string {
	texts := make([]string, len(columns))
	for i, column := range columns {
		texts[i] = pl.Table.Bare + "." + column.Name + "::text"
	}
	return "ARRAY[" + strings.Join(texts, ", ") + "]::text[]"
}

// watcherMayRead reports whether the watcher may read a system column of the job table.
func (pl *plan) watcherMayRead(column string) bool {
	return slices.ContainsFunc(pl.Used(rules.ForWatcher), func(rel *rules.Relation) bool {
		reading := rel.Privileges[event.Select]
		return rel.OID == pl.Table.OID && (reading.Whole || slices.Contains(reading.Columns, column))
	})
}
