package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// The watcher finds the rows that the jobs need. Rows that agree in every column which
// the policies read fare alike, so the worker looks up one of each kind, as it does a job.

// need is a needed table in which the worker may fail to reach some row.
type need struct {
	rules.Need
	item int
	// plan takes the table for a job table whose claim is the need's commands.
	plan *plan
	// settingColumns are the job's columns from which the handler sets something.
	settingColumns []rules.Column
	// jobColumns are all that the watcher reads of a job to find its rows.
	jobColumns []rules.Column
	// unknown says why it cannot be tested, if it cannot.
	unknown error
	// kind are the columns that tell its rows apart.
	kind   []rules.Column
	passed passed
}

// proberOf returns a prober of a needed table, whose worker has the given settings too.
func (p *Prober) proberOf(jobs *rules.Rules, n rules.Need, settings map[string]string) *Prober {
	queue := config.Queue{Table: n.Table.Name, Pending: "true", Claim: n.Config.Commands, Worker: p.queue.Worker}
	queue.Worker.Settings = map[string]string{}
	maps.Copy(queue.Worker.Settings, p.queue.Worker.Settings)
	maps.Copy(queue.Worker.Settings, settings)
	other := &Prober{queue: queue, neededBy: jobs.Table.Name, timeout: p.timeout, watcher: p.watcher, worker: p.worker, actor: p.actor.with(queue.Worker), tenants: p.tenants}
	other.subject = rules.Subject{Table: queue.Table, Login: n.Login.Raw, Acting: n.Acting.Raw, ProbeFunctions: other.neededFunctions}
	return other
}

func (p *Prober) planNeeds(pl *plan) error {
	for i, configured := range pl.Needs {
		n := &need{Need: configured, item: i}
		for _, setting := range n.Config.Settings {
			column, found := columnNamed(pl.Table.Columns, setting.Column)
			if found {
				n.settingColumns = append(n.settingColumns, column)
			} else if setting.Column != "" {
				return noSuchColumn(n.Config.Key+".settings", pl.Base(), setting.Column)
			}
		}
		if n.Open(n.Config.Commands) && n.denied() == nil {
			continue
		}

		n.jobColumns = n.findJobColumns(pl)
		var err error
		if n.plan, err = p.proberOf(pl.Rules, configured, nil).newPlan(n.Rules); err != nil {
			n.unknown = n.lookUpError()
		} else if reading := n.Base().Privileges[event.Select]; reading.Any() && len(reading.Lacks(n.plan.key)) > 0 {
			n.unknown = n.lookUpError()
		} else if filtered := n.Filtering(rules.ForWatcher); filtered != nil {
			n.unknown = p.watcherFiltered(filtered)
		} else {
			n.unknown = cmp.Or(p.actor.check(n.plan), n.plan.notInstalled())
			p.chooseKind(n)
			n.plan.readOnly = n.plan.readOnly || pl.touchesJobs(n.plan.inputs.Functions)
			pl.watcherBound = pl.watcherBound || n.plan.watcherBound
			pl.alsoReads(n.plan.inputs.Settings)
		}
		pl.needs = append(pl.needs, n)
		for _, setting := range n.Config.Settings {
			pl.session.history += " " + setting.Name
			_, alwaysSet := pl.session.values[setting.Name]
			pl.spoilsSession = pl.spoilsSession || !alwaysSet && tellsEmptyFromUnset(pl.inputs.Text, setting.Name)
		}
	}
	return nil
}

func (n *need) lookUpError() error {
	return misconfigured(n.Config.Key, "%s may read only some columns of %s and no key among them, so its rows cannot be looked up.", n.Acting.Name, n.Table.Name).
		withFix("Grant it the table's primary key, or leave the table out of `needs`.", "")
}

// tellsEmptyFromUnset reports whether SQL may treat a setting that was never set otherwise
// than an empty one, which is what a session is left with once it has set it.
func tellsEmptyFromUnset(sql, setting string) bool {
	read := `current_setting\('` + regexp.QuoteMeta(setting) + `'(::text)?, true\)`
	alike := regexp.MustCompile(`(?i)nullif\(` + read + `, ''|= ` + read + `\)`)
	return rules.Mentions(alike.ReplaceAllString(sql, ""), setting)
}

// denied returns the fault of a worker who lacks a privilege on the table, or nil.
func (n *need) denied() *Fault {
	table := n.Base()
	for _, command := range n.Config.Commands {
		if !table.SchemaUsage || !table.Privileges[command].Any() {
			return &Fault{Kind: Denied, Command: command}
		}
	}
	return nil
}

// verifyNeeds has the server parse each `where`, without running it.
func (p *Prober) verifyNeeds(ctx context.Context) error {
	for _, configured := range p.plan.Needs {
		if configured.Config.Where == "" {
			continue
		}
		n := &need{Need: configured}
		_, err := p.asWatcher(ctx, n.Config.Key+".where", pg.SQL(fmt.Sprintf("SELECT FROM %s JOIN %s ON %s WHERE false", p.plan.Table.Name, n.Table.Name, pg.Condition(n.Join))))
		// Any other error matters only once there are rows to look for.
		if failure, ok := errors.AsType[*Error](err); ok && failure.rejected != nil {
			return p.needError(n, failure.rejected)
		}
	}
	return nil
}

func (p *Prober) needError(n *need, err error) error {
	switch {
	case errors.Is(err, errOverflow):
		return misconfigured(n.Config.Key, "The jobs of one probe need more than %d rows of %s that its policies tell apart.", maxGroups, n.Table.Name).
			withFix("Narrow them with `where`.", "")
	case pg.RefusedFiltering(err):
		return p.watcherError(err, n.Config.Key)
	case pg.Code(err) == pg.InsufficientPrivilege:
		var grants []string
		for _, read := range []struct {
			*plan
			columns []rules.Column
		}{{p.plan, n.jobColumns}, {n.plan, slices.Concat(n.plan.key, n.Table.ColumnsIn(n.Join))}} {
			if missing := read.WatcherPrivilege().Lacks(read.columns); len(missing) > 0 {
				grants = append(grants, fmt.Sprintf("GRANT SELECT (%s) ON %s TO %s;", strings.Join(missing, ", "), read.Table.Name, read.Watcher.Name))
			}
		}
		return misconfigured(n.Config.Key, "The watcher cannot find the rows of %s that the jobs need: %s.", n.Table.Name, pg.Describe(err)).
			withFix("Let it read the columns that lead from a job to its rows.", strings.Join(grants, "\n"))
	case strings.HasPrefix(pg.Code(err), "22") && !pg.InOwnText(err): // a data exception
		return misconfigured(n.Config.Key+".where", "The condition for %s raises an error on some pending job: %s.", n.Table.Name, pg.Describe(err)).
			withFix("Have it pass over such jobs, as in "+rules.GuardedCast+".", "")
	default:
		return misconfigured(n.Config.Key+".where", "PostgreSQL rejects the condition for %s: %s.", n.Table.Name, pg.Describe(err)).
			withFix(fmt.Sprintf("Correct it so that it works for every job in SELECT FROM %s JOIN %s ON ...", p.plan.Table.Name, n.Table.Name), "")
	}
}

func (n *need) findJobColumns(pl *plan) []rules.Column {
	var columns []rules.Column
	others := n.Table.ColumnsIn(n.Join)
	for _, column := range slices.Concat(pl.key, pl.Table.ColumnsIn(n.Join), n.settingColumns) {
		// A name in the condition may be that of the other table's column.
		theirs := slices.ContainsFunc(others, func(c rules.Column) bool { return c.Raw == column.Raw })
		unread := theirs && !pl.watcherMayRead(column.Name) && !strings.Contains(n.Join, pl.Table.Bare+"."+column.Name)
		if !slices.Contains(columns, column) && (!unread || slices.Contains(n.settingColumns, column)) {
			columns = append(columns, column)
		}
	}
	return columns
}

func (p *Prober) chooseKind(n *need) {
	policies := n.Base().Deciding(n.Config.Commands)
	n.kind, n.passed = rules.ColumnsOf(policies), p.newPassed(n.Rules, policies)
	wholeRow := slices.ContainsFunc(policies, func(p rules.Policy) bool { return strings.Contains(p.Using, n.Table.Bare+".*") })
	if wholeRow || len(n.plan.WatcherPrivilege().Lacks(n.kind)) > 0 {
		n.kind, n.passed = n.plan.key, nil
	}
}

// groupsSQL finds the needed rows of the jobs that match a condition. jobs is the aggregate that names those.
func (n *need) groupsSQL(pl *plan, jobs, where string, withRow bool) string {
	version, row := "'0'", "NULL"
	if n.plan.watcherMayRead("xmin") {
		version = n.Alias + ".xmin"
	}
	if withRow {
		row = fmt.Sprintf(`pg_catalog.min((%s || %s::text) COLLATE "C")`, textArray(n.Alias, n.plan.key), version)
	}
	// The constant keeps the list from being empty, and makes no group of no rows.
	grouping := slices.DeleteFunc([]string{"true::bool", texts(pl.Table.Bare, n.settingColumns), texts(n.Alias, n.kind)}, func(list string) bool { return list == "" })
	return fmt.Sprintf(`SELECT %s AS "Values", %s AS "Kind", %s AS "Jobs", %s AS "Row"
FROM (SELECT %s FROM %s WHERE %s) %s JOIN %s %s ON %s GROUP BY %s`,
		textArray(pl.Table.Bare, n.settingColumns), textArray(n.Alias, n.kind), jobs, row,
		columnList(n.jobColumns), pl.Table.Name, where, pl.Table.Bare, n.Table.Name, n.Alias, pg.Condition(n.Join), strings.Join(grouping, ", "))
}

// settings returns what the handler sets for a group's jobs.
func (n *need) settings(g *group) map[string]string {
	values, settings := g.Values, map[string]string{}
	for _, setting := range n.Config.Settings {
		settings[setting.Name] = setting.Value
		if setting.Column != "" {
			settings[setting.Name], values = *cmp.Or(values[0], new("")), values[1:]
		}
	}
	return settings
}

func neededRows(groups []*group) []Key {
	keys := make([]Key, len(groups))
	for i, g := range groups {
		keys[i] = g.Row[:len(g.Row)-1]
	}
	return keys
}
