package access

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/blindspot-pg/blindspot/detector/internal/cause"
	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/finding"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Report is the audit of a queue, or of one table of a role, with what a later audit compares itself with.
type Report struct {
	cause.Report
	Counts *Counts `json:"counts,omitempty"`
	// Losses are what the worker may have lost since an earlier audit. They are also the first of Findings.
	Losses []finding.Finding `json:"-"`
	Access *Snapshot         `json:"access,omitempty"`
}

// Options say how much an audit does.
type Options struct {
	// Record fills in each queue's Access and Counts.
	Record bool
	// Against, if set, is an earlier audit to compare with.
	Against *File
}

func newComparison(ctx context.Context, is *Snapshot, session *probe.Session, queue config.Queue) *comparison {
	return &comparison{
		is: is, queue: queue, worker: is.live.Acting.Raw, unsetIsKnown: true,
		ask:     func(query string, settings ...string) (pg.Row, error) { return session.Ask(ctx, query, settings...) },
		results: map[string]*result{}, answers: map[[2]any]answer{}, reading: map[any]bool{},
	}
}

// AuditQueue examines a queue's rules.
func AuditQueue(ctx context.Context, p *probe.Prober, queue config.Queue, options Options) (*Report, error) {
	plain, err := cause.Audit(ctx, p, queue)
	if err != nil {
		return nil, err
	}
	report := &Report{Report: *plain}
	if !options.Record && options.Against == nil {
		return report, nil
	}
	r := p.LastRules()
	report.Counts = countJobs(ctx, p)
	session, err := p.OpenSession(ctx)
	if err != nil {
		return nil, err
	}
	// Other queues hold a watcher's connection while they wait for a worker's, so the reverse would deadlock.
	session.Close()
	if report.Access, err = takeSnapshot(ctx, p, session.SearchPath, queue, queueTargets(r, queue)); err != nil || options.Against == nil {
		return report, err
	}
	if session, err = p.OpenSession(ctx); err != nil {
		return nil, err
	}
	defer session.Close()

	earlier := options.Against.queues[queue.Name]
	c := newComparison(ctx, report.Access, session, queue)
	c.was = earlier.Access
	if err := options.Against.match(queue.Name, c.was, c.is); err != nil {
		return nil, err
	}
	if tenants := queue.Worker.Tenants; tenants != nil {
		c.varying = append(c.varying, tenants.Setting)
	}
	for _, need := range queue.Needs {
		for _, setting := range need.Settings {
			c.varying = append(c.varying, setting.Name)
		}
	}
	if f := r.ClaimFunction; f != nil {
		c.varying = append(c.varying, f.Computed...)
		for name := range f.Settings {
			c.varying = append(c.varying, name)
		}
	}
	report.lose(c.lostByQueue(), earlier.Counts)
	if len(report.Losses) == 0 {
		report.lose(seenLosses(earlier, report), earlier.Counts)
	}
	return report, ctx.Err()
}

func (c *comparison) byName() map[[2]string][]*Target {
	byName := map[[2]string][]*Target{}
	for i, target := range c.is.Targets {
		key := [2]string{target.Use, c.is.relations[target.Relation].Name}
		byName[key] = append(byName[key], &c.is.Targets[i])
	}
	return byName
}

func (c *comparison) lostByQueue() []finding.Finding {
	// The claim function and the condition can be why anything is lost.
	was := append(slices.Clone(c.was.Config["pending"].Uses), c.was.Worker.ClaimFunction)
	is := append(slices.Clone(c.is.Config["pending"].Uses), c.is.Worker.ClaimFunction)
	byName := c.byName()
	var found []finding.Finding
	claimed := c.is.Config["table"].SQL
	for _, target := range c.was.Targets {
		now := c.successorOf(target, byName)
		if now == nil && target.Use == "library" && !c.is.live.exists[splitName(c.was.relations[target.Relation].Name)] {
			continue // a new version of the library has dropped it
		}
		ids := is
		if now != nil {
			ids = append(slices.Clip(is), now.Relation)
		}
		found = append(found, c.findings(c.queue.Name, c.lostOn(target, now), append(slices.Clip(was), target.Relation), ids)...)
	}
	return append(c.findings(c.queue.Name, slices.Concat(c.lostLogin(), c.lostInCondition(), c.lostInFunction(claimed)), was, is), found...)
}

// seenLosses lists the losses that show in the worker's session, though the rules gave no sign of them.
func seenLosses(earlier Report, now *Report) []finding.Finding {
	var found []finding.Finding
	for _, f := range now.Findings {
		if f.Severity == finding.Critical && !earlier.LockedOut() {
			f.Before, f.After = "no certain lock-out", "it is locked out"
			found = append(found, f)
		}
	}
	if was, is := earlier.Counts, now.Counts; len(found) == 0 && was != nil && is != nil && was.Obtainable == was.Rows && is.Obtainable < is.Rows {
		found = append(found, finding.Finding{Severity: finding.Critical, Subject: now.Queue, Before: "all pending jobs", After: "not all of them",
			Cause: event.Cause{Code: event.PolicyFilter, Fixes: []event.Fix{{Summary: "Run `blindspot check` to see which policy hides them."}},
				Summary: fmt.Sprintf("%s can no longer obtain every pending job of %s, though its rules are as they were, so rows must have changed.", now.Role, now.Table)}})
	}
	return found
}

// lose puts losses before the report's other findings.
func (r *Report) lose(losses []finding.Finding, earlier *Counts) {
	for i := range losses {
		losses[i].Before += earlier.note()
		losses[i].After += r.Counts.note()
	}
	r.Losses = losses
	r.Findings = slices.Concat(losses, slices.DeleteFunc(r.Findings, func(f finding.Finding) bool {
		return slices.ContainsFunc(losses, func(l finding.Finding) bool { return l.Summary == f.Summary })
	}))
	if r.Findings == nil {
		r.Findings = []finding.Finding{}
	}
}

// RoleReport is the audit of all that a role was granted.
type RoleReport struct {
	Role string `json:"role"`
	// Findings are about the role as a whole, and Losses are those since an earlier audit.
	Findings []finding.Finding `json:"findings"`
	Losses   []finding.Finding `json:"-"`
	// Access has what is not on the line of a table.
	Access *Snapshot `json:"access"`
	// Tables are sorted by name.
	Tables []*Report `json:"-"`
}

// AuditRole examines every table and view that a role was granted. queue has only the logins and settings.
func AuditRole(ctx context.Context, p *probe.Prober, queue config.Queue, against *File) (*RoleReport, error) {
	session, err := p.OpenSession(ctx)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	was := &Snapshot{}
	if against != nil {
		was = against.role
	}
	is, err := takeSnapshot(ctx, p, session.SearchPath, queue, roleTargets(was))
	if err != nil {
		return nil, err
	}
	c := newComparison(ctx, is, session, queue)
	report, tables := c.surveyAll(session.Unavailable)
	countRows(ctx, session, report.Tables)
	if against == nil {
		return report, ctx.Err()
	}

	// The role's code may set what no flag mentions.
	c.was, c.unsetIsKnown = was, false
	if err := against.match("", was, is); err != nil {
		return nil, err
	}
	report.Losses = c.findings(report.Role, c.lostLogin(), nil, nil)
	byName := c.byName()
	for _, target := range was.Targets {
		now, ids := c.successorOf(target, byName), []string{}
		if now != nil {
			ids = append(ids, now.Relation)
		}
		losses := c.findings(was.relations[target.Relation].Name, c.lostOn(target, now), []string{target.Relation}, ids)
		if table := tables[now]; table != nil {
			table.lose(losses, against.counts[target.Relation])
		} else {
			report.Losses = append(report.Losses, losses...)
		}
	}
	report.Findings = append(slices.Clip(report.Losses), report.Findings...)
	if report.Findings == nil {
		report.Findings = []finding.Finding{}
	}
	return report, ctx.Err()
}

// surveyAll shares the snapshot out among the reports.
func (c *comparison) surveyAll(noSession error) (*RoleReport, map[*Target]*Report) {
	is, role := c.is, c.is.live.Acting.Raw
	report := &RoleReport{Role: role, Findings: []finding.Finding{}}
	tables, granted := map[*Target]*Report{}, map[*Relation]bool{}
	for i := range is.Targets {
		target, rel := &is.Targets[i], is.relations[is.Targets[i].Relation]
		target.Commands = slices.DeleteFunc(slices.Clone(allCommands), func(command event.Command) bool { return len(rel.Privileges[command]) == 0 })
		if len(target.Commands) > 0 {
			tables[target] = &Report{Report: c.survey(*target), Access: &Snapshot{Targets: []Target{*target}, Relations: []*Relation{rel}}}
			report.Tables, granted[rel] = append(report.Tables, tables[target]), true
		}
	}
	report.Access = &Snapshot{Format: format, Config: is.Config, Tables: len(tables), Worker: is.Worker, Roles: is.Roles, Functions: is.Functions,
		Relations: slices.DeleteFunc(slices.Clone(is.Relations), func(rel *Relation) bool { return granted[rel] })}

	about := func(severity finding.Severity, code event.Code, summary string) {
		report.Findings = append(report.Findings, finding.Finding{Severity: severity, Subject: role, Cause: event.Cause{Code: code, Summary: summary},
			Objects: []finding.Object{{Kind: event.KindRoleAttribute, Name: role}}})
	}
	if !is.Worker.Connects {
		about(finding.Critical, event.LoginFailed, "No session can be "+is.Worker.Role+": it cannot log in to this database, and no login can switch to it.")
	}
	if len(tables) == 0 {
		about(finding.Warning, event.PrivilegeMissing, is.Worker.Role+" has no privilege on any table or view in database "+is.live.Database+".")
	}
	if noSession != nil && is.Worker.Connects {
		about(finding.Info, event.QueryFailed, "Only the catalog was read, because there is no session as "+is.Worker.Role+": "+pg.Describe(noSession)+".")
	}
	return report, tables
}

// Counts say how many of a table's rows, or of a queue's pending jobs, the worker obtains.
type Counts struct {
	Rows       int64 `json:"rows"`
	Obtainable int64 `json:"obtainable"`
}

func (c *Counts) String() string {
	return humanize.Number(c.Obtainable) + " of " + humanize.Number(c.Rows)
}

func (c *Counts) note() string {
	return humanize.If(c != nil, " ("+cmp.Or(c, &Counts{}).String()+" obtainable)")
}
