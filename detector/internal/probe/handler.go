package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/sql"
)

// This file looks up needed rows as a job's handler would.

// tryNeeds takes away the jobs for which the worker cannot reach a row that they need.
func (s *session) tryNeeds(ctx context.Context, jobs *jobSet, withoutJobs bool) error {
	for _, n := range s.plan.needs {
		var losses []needLoss
		certain, err := s.shutOut(ctx, n, withoutJobs)
		if err != nil {
			return err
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

// shutOut returns the fault of a worker who can reach no row of a needed table, or nil. With no
// job to try, it also looks for a proof in the session, if that is the handler's as it stands.
func (s *session) shutOut(ctx context.Context, n *need, withoutJobs bool) (*Fault, error) {
	if fault := n.denied(); fault != nil || n.plan == nil {
		return fault, nil
	}
	f := s.plan.ClaimFunction
	provable := withoutJobs && n.Required && n.unknown == nil && len(n.Config.Settings) == 0 && (f == nil || len(customNames(f.Settings)) == 0)
	return n.plan.lockOut(n.Config.Commands, func(policy rules.Policy) (bool, error) {
		if !provable {
			return policy.PassesNone(), nil
		}
		return s.asHandler(n).alwaysFalse(ctx, policy)
	})
}

func (s *session) asHandler(n *need) *session {
	return &session{prober: s.prober, plan: n.plan, conn: s.conn, result: s.result}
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
	handler := s.asHandler(n)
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
	wanted := keySet(keys)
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
	if anyAsksMore(n.Base(), n.Config.Commands) || s.plan.raisedLately() {
		return sets, nil
	}
	statements, answers := s.leaveClaim(claim), make([]int, len(sets))
	for i, alike := range sets {
		statements = append(statements, setAll(n.settings(alike[0]))...)
		answers[i], statements = len(statements), append(statements, s.plan.statement(sql.Unseen, query{}.among(), neededRows(alike)))
	}
	rows, err := s.try(ctx, append(statements, s.plan.touchedJobs(claim.Table.OID)...)...)
	switch {
	case pg.Code(err) == sql.Harmful:
		return nil, s.stopRunningRules()
	case pg.Rejected(err):
		return sets, nil
	case err != nil:
		return nil, s.prober.outage(err, "worker")
	case len(rows) > len(statements):
		if err := s.judgeWrites(rows[len(statements)]); err != nil {
			return nil, err
		}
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
	return p.proberOf(result.Rules, n.Need, n.settings(example)).Try(ctx, policies, neededRows([]*group{example}))
}
