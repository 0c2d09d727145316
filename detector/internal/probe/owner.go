package probe

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// This file judges a claim that nothing can run: that of a SECURITY DEFINER function's owner,
// or of the worker, where neither a session nor a probe function has that role. The catalog settles
// the privileges, and the policies' text is evaluated by another role wherever that gives the same answer.

// chooseEvaluator says as whom a session evaluates the owner's policies, if not as the worker.
func (p *Prober) chooseEvaluator(pl *plan) {
	login := pl.Watcher
	if p.actor.loginRole(pl.Rules) != 0 {
		login = pl.Login
	}
	pl.imitatesLogin = login.OID != pl.Login.OID
	switch {
	case !pl.byText:
	case slices.Contains(pl.inputs.Settings, "role"): // a function does not change that setting
		pl.standsIn = true
	case pl.Base().Bound && login.CanAssume(pl.Claimer):
		pl.evaluator = pl.Claimer.Raw
	case pl.imitatesLogin:
		// Unlike the worker, the watcher may use the table's schema.
		pl.evaluator, pl.standsIn = "none", true
	default:
		pl.standsIn = true
	}
}

// asClaimer writes out the owner's name where SQL asks for the current user.
func (pl *plan) asClaimer(sql tokens) tokens {
	if !pl.standsIn {
		return sql
	}
	return pl.withClaimersName(sql)
}

func (pl *plan) withClaimersName(sql tokens) tokens {
	sql = slices.Clone(sql)
	for i, token := range sql {
		if isOneOf(token, "current_user", "current_role", "user") && sql.at(i-1) != "." && !isOneOf(sql.at(i-1), "as") {
			sql[i] = "(" + pg.Literal(pl.Claimer.Raw) + "::pg_catalog.name)"
		}
	}
	return sql
}

// asClaimerText leaves SQL as it was written unless it names the current user.
func (pl *plan) asClaimerText(sql string) string {
	written := tokenize(sql)
	if replaced := pl.asClaimer(written); !slices.Equal(written, replaced) {
		return replaced.String()
	}
	return sql
}

// dependsOnRole reports whether an expression of a write could have another value for the stand-in than for the owner.
func (pl *plan) dependsOnRole(expression tokens) bool {
	return pl.standsIn && slices.ContainsFunc(expression, func(token string) bool { return isOneOf(token, "select", "table") })
}

var (
	asksAboutRole = regexp.MustCompile(`(?i)\b(pg_has_role|has_\w+_privilege|row_security_active|current_schemas?|to_reg\w+|\w+_to_xml|information_schema|pg_stat_\w+)\b`)
	// In a function's body the current user cannot be replaced, and dynamic SQL can do anything.
	opaqueBody    = regexp.MustCompile(`(?i)\b(current_user|current_role|user|getpgusername|execute)\b`)
	knownLanguage = regexp.MustCompile(`(?m)^ LANGUAGE (sql|plpgsql)$`)
	definer       = regexp.MustCompile(`(?m)^ [A-Z ]*SECURITY DEFINER`)
)

// mayEvaluate reports whether a policy's text means the same in the probe's session as the policy does for the claimer.
func (pl *plan) mayEvaluate(policy rules.Policy) bool {
	inputs := pl.Inputs([]rules.Policy{policy}, nil)
	switch {
	case pl.byText && !pl.AsOwner(): // the watcher does not stand in for the worker
		return false
	case pl.imitatesLogin && inputs.ReadsLogin:
		return false
	case pl.Base().Actor != pl.Claimer.OID && len(policy.Reads) > 0: // with the rights of a view's owner
		return false
	default:
		return !pl.standsIn || pl.sameForAnyRole(policy)
	}
}

// sameForAnyRole reports whether a policy gives the claimer the same answer as any role that may
// read all of the tables in it, once the current user is written out.
func (pl *plan) sameForAnyRole(policy rules.Policy) bool {
	return !asksAboutRole.MatchString(policy.Using) && pl.usesAlike(policy.Calls, policy.Reads, 0)
}

func (pl *plan) usesAlike(calls, reads []pg.OID, depth int) bool {
	for _, table := range pl.Used(rules.InPolicy) {
		if slices.Contains(reads, table.OID) && table.Actor == pl.Claimer.OID &&
			(table.IsView() || !table.PolicySet(event.Select).Open() || !table.Privileges[event.Select].Whole) {
			return false
		}
	}
	return !slices.ContainsFunc(pl.Functions, func(f rules.Function) bool {
		switch {
		case !slices.Contains(calls, f.OID):
			return false
		case !f.Executable || depth == maxInlineDepth:
			return true
		case definer.MatchString(f.Definition):
			return false
		default:
			body := stringLiteral.ReplaceAllString(f.Definition, "''")
			return !knownLanguage.MatchString(body) || opaqueBody.MatchString(body) || asksAboutRole.MatchString(body) ||
				!pl.usesAlike(f.Calls, f.Reads, depth+1)
		}
	})
}

var stringLiteral = regexp.MustCompile(`'[^'\n]*'`)

// ownerDenied returns the fault of an owner who lacks a privilege of the claim, or nil.
func (pl *plan) ownerDenied(claim []event.Command, pending string) *Fault {
	for _, rel := range pl.Used(rules.OnPath, rules.InPending) {
		reading := rel.Privileges[event.Select]
		lacksColumn := rel == pl.Base() && !reading.Whole && len(reading.Lacks(pl.columnsIn(tokenize(pending)))) > 0
		if !reading.Any() || lacksColumn || rel == pl.Named() && !rel.SchemaUsage {
			return &Fault{Kind: Denied, Command: event.Select}
		}
	}
	if pl.RefusesFiltering(pl.session.values) {
		return &Fault{Kind: Denied, Command: event.Select}
	}
	for _, command := range claim {
		if !pl.Named().Privileges[command].Any() {
			return &Fault{Kind: Denied, Command: command}
		}
	}
	return nil
}

// ownerUnknown returns an error if more than the job table's policies can keep jobs from the owner.
func (pl *plan) ownerUnknown(claim []event.Command) error {
	if !pl.Open(claim) && (!pl.AsOwner() || len(pl.Views()) > 0) && pl.notInstalled() != nil {
		return pl.notInstalled()
	}
	if views := pl.Views(); len(views) > 0 {
		e := misconfigured("reads", "blindspot cannot read %s as %s, who owns %s.", views[0].Name, pl.Claimer.Name, pl.ClaimFunction.Signature)
		return e.withFix("Leave `reads` out, and put the view's filter in `pending`.", "")
	}
	if rel := pl.Filtering(rules.InPending); rel != nil {
		return pl.cannotActAsOwner("policies on "+rel.Name+" apply to it").
			withFix("Leave that table out of `pending`.", "")
	}
	return nil
}

func (pl *plan) cannotActAsOwner(why string) *Error {
	e := cannotTell(event.QueryFailed, "blindspot cannot tell which jobs %s obtains: it runs as %s, and %s.",
		pl.ClaimFunction.Signature, pl.Claimer.Name, why)
	e.CannotImitate, e.fromRules = true, true
	return e
}

// ownerUntestable says that the owner's policies need a session of the owner, and how to do without one.
func (pl *plan) ownerUntestable(st *step) error {
	if err := pl.notInstalled(); err != nil {
		return err
	}
	names := make([]string, len(st.fault.Policies))
	for i, policy := range st.fault.Policies {
		names[i] = policy.Name
	}
	why := "only that role can evaluate policy " + strings.Join(names, " or ")
	if st.untestable != nil {
		why = fmt.Sprintf("evaluating policy %s fails: %s", strings.Join(names, " or "), pg.Describe(st.untestable))
	}
	e := pl.cannotActAsOwner(why)
	if pg.Code(st.untestable) == pg.InsufficientPrivilege && !pg.RefusedFiltering(st.untestable) && pl.standsIn {
		advice := "Let the watcher read what the policy reads, since it evaluates the policy in the owner's place."
		if pl.evaluator == "" {
			advice = "Let the watcher read what the policy reads, and use worker.role, so that it evaluates the policy in the owner's place."
		}
		e = e.withFix(advice, "")
	}
	return e.
		withFix("If the function is meant to see every job, give it an owner of its own with USING (true) policies, which the catalog can prove.", "").
		withFix("Otherwise move what the policy looks up into a SECURITY DEFINER function that the watcher may execute, and use worker.role.", "")
}

// withFunctionSettings adds what the claim function sets to the worker's session.
func (s sessionSetup) withFunctionSettings(f *rules.ClaimFunction) sessionSetup {
	if f == nil {
		return s
	}
	for name, value := range f.Settings {
		if affectsPolls(name) {
			s.values[name] = value
		}
	}
	s.history += " " + strings.Join(customNames(f.Settings), " ")
	return s
}

// computedSetting returns an error if the policies read a setting that the claim
// function computes and that the config does not give.
func (p *Prober) computedSetting(pl *plan) error {
	if pl.ClaimFunction == nil {
		return nil
	}
	worker := p.queue.Worker
	for _, name := range pl.ClaimInputs(p.queue.Claim).Settings {
		_, given := worker.Settings[name]
		if slices.Contains(pl.ClaimFunction.Computed, name) && !given && (worker.Tenants == nil || !strings.EqualFold(worker.Tenants.Setting, name)) {
			return misconfigured("claim_function", "%s sets %s, which the policies read, to a value that blindspot cannot know.", pl.ClaimFunction.Signature, name).
				withFix("Give the value in worker.settings, or `{query: ...}` for one of each tenant.", "")
		}
	}
	return nil
}
