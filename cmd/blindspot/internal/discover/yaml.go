package discover

import (
	"cmp"
	"strings"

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
		p.worker(q.worker, s.access[q.OID].settings())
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
	if q.guess.likely {
		p.line("    # GUESS: a job table, going by %s.", q.guess.signs)
	}
	p.value("    table", q.Name)
	if q.guess.basis != "" {
		p.line("    # GUESS, from %s. It should match the worker's own WHERE.", q.guess.basis)
	}
	p.value("    pending", q.guess.pending)
	switch {
	case q.worker.deletes:
		p.line("    claim: delete # GUESS: the worker may delete jobs, and not update them")
	case q.guess.deleted:
		p.line("    # claim: [update, delete] # if the worker does delete them")
	}
}

func (p *page) worker(w worker, settings []string) {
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
