package probe

import (
	"cmp"
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/sql"
)

// A watcher that cannot become the worker asks the probe functions that install made. Each
// runs as one role on one table. Where there is none, only the catalog is judged.

// probeFunction describes the function through which a role is asked about the plan's table.
func (p *Prober) probeFunction(pl *plan, role rules.Role) sql.ProbeFunction {
	f := sql.ProbeFunction{
		Role: role.Raw, Table: pl.Table.Name, Jobs: cmp.Or(p.neededBy, pl.Table.Name), From: pl.reads, Reads: pl.readsName,
		Alias: pl.Table.Bare, Key: pl.keyColumns(), Login: pl.Login.Raw, Writes: map[string][]string{},
		Conditions: []string{pg.Condition("true"), p.pending().workerCondition},
	}
	if p.queue.CanaryRow != "" {
		f.Conditions = append(f.Conditions, pg.Condition(p.queue.CanaryRow))
	}
	for _, write := range p.queue.Writes {
		for _, set := range write.Assignments {
			if set.Expr != "" && !slices.Contains(f.Writes[set.Column], set.Expr) {
				f.Writes[set.Column] = append(f.Writes[set.Column], set.Expr)
			}
		}
	}
	if claim := pl.ClaimFunction; claim != nil {
		f.ClaimFunction = claim.Schema + "." + pg.Ident(claim.Raw)
	}
	if path, ok := p.queue.Worker.Settings["search_path"]; ok {
		f.SearchPath = &path
	}
	if tenants := p.queue.Worker.Tenants; tenants != nil && isCustom(tenants.Setting) {
		f.TenantSetting = tenants.Setting
	}
	return f
}

// ProbeFunctions returns the functions that the queue needs if the watcher cannot become the worker.
// None runs as a superuser, whom no policy binds.
func (p *Prober) ProbeFunctions(r *rules.Rules) []sql.ProbeFunction {
	if p.queue.Worker.Role == "" {
		return nil
	}
	pl, err := p.planTable(r)
	if err != nil {
		return nil
	}
	var functions []sql.ProbeFunction
	// The worker has one beside its claim function's owner, in case that stops being SECURITY DEFINER.
	for _, role := range slices.CompactFunc([]rules.Role{pl.Acting, pl.Claimer}, func(a, b rules.Role) bool { return a.OID == b.OID }) {
		if !role.Superuser {
			functions = append(functions, p.probeFunction(pl, role))
		}
	}
	for _, n := range pl.Needs {
		functions = append(functions, p.proberOf(r, n, nil).ProbeFunctions(n.Rules)...)
	}
	return functions
}

// chooseFunction decides how the plan asks what the claimer gets.
func (p *Prober) chooseFunction(pl *plan) {
	pl.byText = pl.AsOwner()
	if pl.actsAs = p.actor.outOfReach(pl.Rules); pl.actsAs == "" {
		return
	}
	pl.session.values["role"] = "none"
	wanted := p.probeFunction(pl, pl.Claimer)
	// Its owner could have altered it, and would then get the verdict of its choice.
	found := pl.Installed[wanted.Name()]
	if pl.byText = found.Source != wanted.Source() || found.Owner != pl.Claimer.OID || !found.Unaltered; !pl.byText {
		pl.function = wanted.Name()
	}
}

// neededFunctions names the probe functions that are to be read with the rules.
func (p *Prober) neededFunctions(r *rules.Rules) (names []string) {
	if p.actor.outOfReach(r) != "" {
		for _, f := range p.ProbeFunctions(r) {
			names = append(names, f.Name())
		}
	}
	return names
}

// notInstalled returns the error of a plan that needs a probe function and has none, or nil.
func (pl *plan) notInstalled() error {
	if pl.actsAs == "" || !pl.byText {
		return nil
	}
	e := cannotTell(event.QueryFailed, "The catalog alone does not show which rows of %s role %s gets, and no probe function for it is installed with the present configuration.",
		pl.Table.Name, pl.Claimer.Name)
	e.CannotImitate, e.fromRules = true, true
	if !pl.Claimer.Superuser {
		e = e.withFix("Run `blindspot install`.", "")
	}
	return e.withFix("To probe with nothing installed, give the worker's own login in worker.url.", "")
}

// request is [plan.statement] as a probe function takes it, with an array for each key column.
func (pl *plan) request(action sql.Action, q query, keys []Key) (request sql.ProbeRequest, arrays []string) {
	request, arrays = sql.ProbeRequest{Action: action, Rows: q.condition, ByKey: q.byKey}, pl.withKeys("", keys).Args
	switch part := q.span; {
	case part == nil:
	case part.ofKeys():
		request.After, request.Until = part.after != nil, part.until != nil
		// An end that is not asked for is never read.
		arrays = []string{pg.Array([]string{*cmp.Or(part.after, new("")), *cmp.Or(part.until, new(""))})}
	default:
		from, to := part.bounds()
		request.Blocks = []string{from, to}
	}
	if q.policies != "" {
		request.Condition, request.Parts = takeApart(q.policies)
	}
	return request, arrays
}

// takeApart returns a condition with "(%s)" in place of each part of a policy, and those parts.
func takeApart(condition string) (joined string, parts []string) {
	joined = replaceParts(parenthesize(tokenize(condition)), func(part tokens) string {
		parts = append(parts, part.bare().String())
		return "(%s)"
	})
	return joined, parts
}
