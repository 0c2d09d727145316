package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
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
	// unknown says why it cannot be tested, if it cannot.
	unknown error
	// kind are the columns that tell its rows apart.
	kind   []rules.Column
	passed passed
}

// proberOf returns a prober of a needed table, whose worker has the given settings too.
func (p *Prober) proberOf(n rules.Need, settings map[string]string) *Prober {
	queue := config.Queue{Table: n.Table.Name, Pending: "true", Claim: n.Config.Commands, Worker: p.queue.Worker}
	queue.Worker.Settings = map[string]string{}
	maps.Copy(queue.Worker.Settings, p.queue.Worker.Settings)
	maps.Copy(queue.Worker.Settings, settings)
	other := &Prober{queue: queue, timeout: p.timeout, watcher: p.watcher, worker: p.worker, actor: p.actor.with(queue.Worker), tenants: p.tenants}
	other.subject = rules.Subject{Table: queue.Table, Login: n.Login.Raw, Acting: n.Acting.Raw}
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

		var err error
		if n.plan, err = p.proberOf(configured, nil).newPlan(n.Rules); err != nil {
			n.unknown = n.lookUpError()
		} else if reading := n.Base().Privileges[event.Select]; reading.Any() && len(lacking(reading, n.plan.key)) > 0 {
			n.unknown = n.lookUpError()
		} else if filtered := n.Filtering(rules.ForWatcher); filtered != nil {
			n.unknown = p.watcherFiltered(filtered)
		} else {
			n.unknown = p.actor.check(n.plan)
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
		}{{p.plan, n.jobColumns(p.plan)}, {n.plan, slices.Concat(n.plan.key, n.Table.ColumnsIn(n.Join))}} {
			if missing := lacking(read.watcherPrivilege(), read.columns); len(missing) > 0 {
				grants = append(grants, fmt.Sprintf("GRANT SELECT (%s) ON %s TO %s;", strings.Join(missing, ", "), read.Table.Name, read.Watcher.Name))
			}
		}
		return misconfigured(n.Config.Key, "The watcher cannot find the rows of %s that the jobs need: %s.", n.Table.Name, pg.Describe(err)).
			withFix("Let it read the columns that lead from a job to its rows.", strings.Join(grants, "\n"))
	default:
		return misconfigured(n.Config.Key+".where", "PostgreSQL rejects the condition for %s: %s.", n.Table.Name, pg.Describe(err)).
			withFix(fmt.Sprintf("Correct it so that it works for every job in SELECT FROM %s JOIN %s ON ...", p.plan.Table.Name, n.Table.Name), "")
	}
}

func (n *need) jobColumns(pl *plan) []rules.Column {
	var columns []rules.Column
	for _, column := range slices.Concat(pl.key, pl.Table.ColumnsIn(n.Join), n.settingColumns) {
		// A name in the condition may be that of the other table's column.
		theirs := slices.ContainsFunc(n.Table.ColumnsIn(n.Join), func(c rules.Column) bool { return c.Raw == column.Raw })
		unread := theirs && !pl.watcherMayRead(column.Name) && !strings.Contains(n.Join, pl.Table.Bare+"."+column.Name)
		if !slices.Contains(columns, column) && (!unread || slices.Contains(n.settingColumns, column)) {
			columns = append(columns, column)
		}
	}
	return columns
}

func (p *Prober) chooseKind(n *need) {
	policies := n.Base().Deciding(n.Config.Commands)
	n.kind, n.passed = columnsOf(policies), p.newPassed(n.Rules, policies)
	wholeRow := slices.ContainsFunc(policies, func(p rules.Policy) bool { return strings.Contains(p.Using, n.Table.Bare+".*") })
	if wholeRow || len(lacking(n.plan.watcherPrivilege(), n.kind)) > 0 {
		n.kind, n.passed = n.plan.key, nil
	}
}

// groupsSQL finds the needed rows of the jobs that match a condition. jobs is the aggregate that names those.
func (n *need) groupsSQL(pl *plan, jobs, where string) string {
	version := "'0'"
	if n.plan.watcherMayRead("xmin") {
		version = n.Alias + ".xmin::text"
	}
	return fmt.Sprintf(`SELECT %s AS "Values", %s AS "Kind", %s AS "Jobs", pg_catalog.min((%s || %s::text) COLLATE "C") AS "Row"
FROM (SELECT %s FROM %s WHERE %s) %s JOIN %s %s ON %s GROUP BY 1, 2`,
		textArray(pl.Table.Bare, n.settingColumns), textArray(n.Alias, n.kind), jobs, textArray(n.Alias, n.plan.key), version,
		columnList(n.jobColumns(pl)), pl.Table.Name, where, pl.Table.Bare, n.Table.Name, n.Alias, pg.Condition(n.Join))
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

// tryNeeds takes away the jobs for which the worker cannot reach a row that they need.
func (s *session) tryNeeds(ctx context.Context, jobs *jobSet) error {
	for _, n := range s.plan.needs {
		var losses []needLoss
		var err error
		certain := n.denied()
		for _, command := range n.Config.Commands {
			if certain == nil && n.Base().PolicySet(command).Shut() {
				certain = &Fault{Kind: Filtered, Command: command}
			}
		}
		groups := jobs.groups(s.supplied.needs[n])
		if certain != nil {
			losses = []needLoss{{*certain, groups}}
		} else if losses, err = s.tryNeed(ctx, n, groups); err != nil {
			return err
		}
		for _, l := range losses {
			all := certain != nil && n.Required
			l.fault.Stage, l.fault.Item, l.fault.someJobs, l.fault.rank = event.StageNeeds, n.item, true, len(s.plan.steps)+2+n.item
			if len(l.groups) > 0 {
				l.fault.example = l.groups[0]
			}
			jobs.lose(l.fault, l.groups, all)
		}
	}
	return nil
}

// needLoss is some groups whose needed rows have the same fault.
type needLoss struct {
	fault  Fault
	groups []*group
}

func (s *session) tryNeed(ctx context.Context, n *need, groups []*group) ([]needLoss, error) {
	if groups = n.passed.untried(groups); len(groups) == 0 {
		return nil, nil
	}
	s.spoiled = s.spoiled || s.plan.spoilsSession
	handler := &session{prober: s.prober, plan: n.plan, conn: s.conn, result: s.result}
	suspects, err := handler.withoutPassing(ctx, s.plan, n, bySettings(groups))
	var losses []needLoss
	errorCount := 0
	add := func(fault Fault, groups []*group) {
		i := slices.IndexFunc(losses, func(l needLoss) bool { return l.fault.Kind == fault.Kind && l.fault.Command == fault.Command })
		if i < 0 {
			i, losses = len(losses), append(losses, needLoss{fault: fault})
		}
		losses[i].groups = append(losses[i].groups, groups...)
	}
	for i, alike := range suspects {
		var raised raising
		var last Fault
		err = cmp.Or(err, raised.isolate(alike, func(part []*group) (raised, err error) {
			lost, err := handler.tryAsHandler(ctx, s.plan, n, part)
			if err == nil && lost.fault.total() {
				last = *lost.fault
				errorCount++
				return cmp.Or(last.Err, errRetry), nil
			}
			if err == nil && lost.fault == nil && len(s.result.Untested) == 0 {
				n.passed.add(part)
			}
			for _, command := range n.Config.Commands {
				if keys := lost.keys[command]; len(keys) > 0 {
					add(Fault{Kind: Filtered, Command: command}, withRows(part, keys))
				}
			}
			return nil, err
		}))
		if err != nil {
			return nil, err
		}
		if raised.err != nil {
			add(last, raised.groups)
		}
		if errorCount >= maxErrors && len(losses) == 1 && len(losses[0].groups) == len(slices.Concat(suspects[:i+1]...)) {
			// Every row so far has raised an error. The rest are taken to, so as to spare the server's log.
			add(last, slices.Concat(suspects[i+1:]...))
			break
		}
	}
	if err != nil {
		return nil, err
	}
	return s.confirmNeeded(ctx, n, losses)
}

// bySettings puts together the groups for which the handler sets the same values.
func bySettings(groups []*group) [][]*group {
	var sets [][]*group
	places := map[string]int{}
	for _, g := range groups {
		text, _ := json.Marshal(g.Values) // strings cannot fail
		place, seen := places[string(text)]
		if !seen {
			place, places[string(text)], sets = len(sets), len(sets), append(sets, nil)
		}
		sets[place] = append(sets[place], g)
	}
	return sets
}

func withRows(groups []*group, keys []Key) []*group {
	wanted := map[string]bool{}
	for _, key := range keys {
		wanted[key.Joined()] = true
	}
	return slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return !wanted[g.Row[:len(g.Row)-1].Joined()] })
}

// leaveClaim returns the statements that turn the claim's session into the handler's.
func (s *session) leaveClaim(claim *plan) []pg.Statement {
	var statements []pg.Statement
	if s.plan.readOnly {
		statements = append(statements, pg.Fixed("SET LOCAL transaction_read_only = on"))
	}
	if claim.ClaimFunction == nil {
		return statements
	}
	for name := range claim.ClaimFunction.Settings {
		value, set := s.plan.session.values[name]
		if affectsPolls(name) {
			restore := setLocal(name, value)
			restore.Nulls = []bool{false, !set || value == "" && !isCustom(name)}
			statements = append(statements, restore)
		}
	}
	return statements
}

func setAll(settings map[string]string) []pg.Statement {
	return sessionSetup{values: settings}.statements()
}

// withoutPassing drops, in one round trip, the sets of groups for which a SELECT proves that all is well.
func (s *session) withoutPassing(ctx context.Context, claim *plan, n *need, sets [][]*group) ([][]*group, error) {
	table := n.Base()
	asksMore := func(command event.Command) bool {
		return !table.PolicySet(command).Follows(table.PolicySet(event.Select))
	}
	if slices.ContainsFunc(n.Config.Commands, asksMore) || s.plan.raisedLately() {
		return sets, nil
	}
	statements, answers := s.leaveClaim(claim), make([]int, len(sets))
	for i, alike := range sets {
		statements = append(statements, setAll(n.settings(alike[0]))...)
		answers[i], statements = len(statements), append(statements, s.plan.unseenStatement("true", neededRows(alike)))
	}
	rows, err := s.try(ctx, append(statements, s.plan.touchedJobs(claim.Table.OID)...)...)
	switch {
	case pg.Rejected(err):
		return sets, nil
	case err != nil:
		return nil, s.prober.outage(err, "worker")
	case len(rows) > len(statements) && rows[len(statements)].Bool(0):
		return nil, s.stopRunningRules()
	}
	var suspects [][]*group
	for i, alike := range sets {
		if rows[answers[i]][0] != nil {
			suspects = append(suspects, alike)
		} else {
			n.passed.add(alike)
		}
	}
	return suspects, nil
}

// tryAsHandler takes the needed rows of groups with the same settings through the need's commands.
func (s *session) tryAsHandler(ctx context.Context, claim *plan, n *need, groups []*group) (losses, error) {
	opening := slices.Concat([]pg.Statement{pg.SQL("SAVEPOINT need")}, s.leaveClaim(claim), setAll(n.settings(groups[0])))
	if _, err := s.conn.Run(ctx, opening...); err != nil {
		return losses{}, s.prober.outage(err, "worker")
	}
	// By index, a policy runs on no other row, so any error is about these.
	if err := s.lookUpByIndex(ctx); err != nil {
		return losses{}, err
	}
	lost, err := s.tryKeys(ctx, matching("true", n.Config.Key, n.Config.Commands), neededRows(groups), math.MaxInt)
	if err == nil {
		err = s.checkHarmless(ctx, claim.Table.OID)
	}
	if err != nil {
		return lost, err
	}
	if _, err := s.conn.Run(ctx, pg.SQL("ROLLBACK TO need"), pg.SQL("RELEASE need")); err != nil {
		return lost, s.prober.outage(err, "worker")
	}
	return lost, nil
}

// confirmNeeded keeps the groups whose row is unchanged, and so was there when the worker missed it.
func (s *session) confirmNeeded(ctx context.Context, n *need, losses []needLoss) ([]needLoss, error) {
	for i, l := range losses {
		sc := matching("true", n.Config.Key, nil).among(neededRows(l.groups))
		sc.limit = maxGroups
		row, err := s.supplied.watcher.Row(ctx, n.plan.listStatement(sc))
		if err != nil {
			return nil, s.prober.watcherError(err, n.Config.Key)
		}
		now, err := n.plan.readListing(row, sc)
		if err != nil {
			return nil, err
		}
		versions := make([]string, len(l.groups))
		for i, g := range l.groups {
			versions[i] = g.Row[len(g.Row)-1]
		}
		losses[i].groups = withRows(l.groups, now.unchangedSince(listing{keys: sc.keys, versions: strings.Join(versions, ",")}))
	}
	return losses, nil
}

// TryNeeded is [Prober.Try] for the policies of the needed table in a fault, on a row that the worker missed.
func (p *Prober) TryNeeded(ctx context.Context, result Result, policies []rules.Policy) []PolicyResult {
	n, example := &need{Need: result.Rules.Needs[result.Fault.Item]}, result.Fault.example
	if example == nil {
		return make([]PolicyResult, len(policies))
	}
	return p.proberOf(n.Need, n.settings(example)).Try(ctx, policies, neededRows([]*group{example}))
}
