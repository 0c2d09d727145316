package discover

import (
	"cmp"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// File returns the text of a configuration file. It holds no secret. It does not
// load until the user has filled in each `pending` that init could not tell.
func (s *Survey) File() string { return s.config(s.queues) }

// Config is File without the undecided queues, so it always parses.
func (s *Survey) Config() string { return s.config(s.decided()) }

func (s *Survey) config(queues []*queue) string {
	var p page
	p.line("# blindspot, for database %s. Check each line marked GUESS.", s.Database.Name)
	p.line("database: ${DATABASE_URL} # the login of %s", s.watcher.Name)
	if s.pooled {
		p.line("# listen_url: ${LISTEN_URL} # the same login without the pooler, so that inserts are noticed at once")
	}
	p.line("# data_dir: ~/.local/state/blindspot-%s # each config on one machine needs its own", notInName.ReplaceAllString(s.Database.Raw, "_"))
	p.line("")
	p.line("queues:")
	for _, q := range queues {
		p.value("  - name", q.name)
		if q.preset != nil {
			p.library(q)
		} else {
			p.homeMade(q)
		}
		p.claimFunction(s, q)
		if q.preset == nil {
			p.needs(s.access[q.OID].References)
		}
		p.worker(q.worker, s.access[q.OID].settings(), q.guess.tenants)
		p.line("")
	}
	p.line("# slack:")
	p.line("#   token: ${SLACK_BOT_TOKEN} # or, in place of both lines, webhook_url: ${SLACK_WEBHOOK_URL}")
	p.line(`#   channel: "#ops"`)
	return p.String()
}

func (p *page) value(key, text string) { p.WriteString(key + ": " + scalar(text) + "\n") }

func (p *page) library(q *queue) {
	p.value("    preset", q.preset.Name)
	p.value("    table", q.Name)
	usual, own := q.preset.For(q.Name, nil), q.preset.For(q.Name, q.columnNames())
	if own.Pending != usual.Pending {
		p.value("    pending", own.Pending)
	}
	if own.Paused != usual.Paused {
		p.value("    paused", cmp.Or(own.Paused, "false"))
	}
}

func (p *page) homeMade(q *queue) {
	g := q.guess
	if g.signs != "" {
		p.line("    # GUESS: a job table, going by %s.", g.signs)
	}
	p.value("    table", q.Name)
	if g.doubt != "" {
		p.line("    # DECIDE: init cannot tell which rows are ready, because %s.", g.doubt)
		p.line("    # Write the WHERE of the worker's own query, or remove this queue. It may be like this:")
		p.value("    # pending", g.pending)
		p.line("    pending:")
	} else {
		if g.basis != "" {
			p.line("    # GUESS, from %s. It should match the worker's own WHERE.", g.basis)
		}
		if len(g.leftOut) > 0 {
			p.line("    # Left out: the claim's condition on %s, whose value is not in the database.", humanize.List(slices.Compact(slices.Sorted(slices.Values(g.leftOut)))))
		}
		p.value("    pending", g.pending)
	}
	switch {
	case q.worker.deletes:
		p.line("    claim: delete # GUESS: the worker may delete jobs, and not update them")
	case q.guess.deleted:
		p.line("    # claim: [update, delete] # if the worker does delete them")
	}
}

func (p *page) worker(w worker, settings []string, t tenants) {
	p.line("    worker:")
	if w.reasons != "" {
		p.line("      # GUESS: %s %s.", w.Name, w.reasons)
	}
	if len(w.others) > 0 {
		p.line("      # It could also be %s.", some(w.others))
	}
	if w.variable == "" {
		p.value("      role", w.configName())
	} else {
		p.line("      url: ${%s} # the worker's own login, since %s", w.variable, w.whyLogin)
	}

	if t.setting != "" && !slices.Contains(settings, t.setting) {
		settings = append(settings, t.setting)
	}
	prefix := "# "
	switch {
	case w.variable != "" && w.role != nil && !w.CanLogin:
		p.line("      settings:")
		p.value("        role", w.Raw)
		prefix = "  # "
	case len(settings) > 0:
		p.line("      # settings:")
		prefix = "#   "
	}
	for _, name := range settings {
		// The query is left to the user: for a worker that sets no tenant, it would hide the very fault.
		if name == t.setting {
			p.line("      %s%s: # a policy compares it with %s; give this only if the worker sets it to each tenant in turn", prefix, name, t.column)
			p.value("      "+prefix+"  query", t.query)
			continue
		}
		p.line("      %s%s: VALUE # a policy reads it; give it only if the worker sets it", prefix, name)
	}
}

// configName quotes a role's name only where a configuration would read it as another.
func (r *role) configName() string {
	if strings.TrimSpace(r.Raw) != r.Raw || strings.HasPrefix(r.Raw, `"`) {
		return pg.Ident(r.Raw)
	}
	return r.Raw
}
