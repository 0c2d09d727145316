package discover

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// maxListed is how many queues are listed on the terminal.
const maxListed = 30

// Findings says which queues were found, and what became of the configuration at path.
func (s *Survey) Findings(path string) string {
	var p page
	file := shellWord(path)
	if s.existing.File == nil {
		s.listQueues(&p)
		p.WriteString("\nWrote " + file + ".")
		if strings.Contains(s.File(), "# GUESS") {
			p.WriteString(" Check the lines marked GUESS: blindspot tests only the worker that the file names.")
		}
		p.line("")
		for _, q := range s.undecided() {
			p.line("\ninit cannot tell which rows of %s are ready: %s.", q.Name, q.guess.doubt)
			p.WriteString("Fill in its `pending` in " + file + ", or remove the queue, and run this again.\n")
		}
		return p.String()
	}

	p.WriteString("Left " + file + " as it is. ")
	p.line("It has %s of database %s.", humanize.Count(int64(len(s.configured)), "queue"), s.Database.Name)
	if len(s.elsewhere) > 0 {
		p.line("The file's `database` leads elsewhere for %s, which this run leaves out.", some(s.elsewhere))
	}
	if s.otherLogin != "" {
		p.line("The file logs in as %s, but init sets up %s. If the former is blindspot's own role, name it with --watcher-role.",
			pg.Ident(s.otherLogin), s.watcher.Name)
	}
	if len(s.queues) == 0 {
		p.line("There is no queue to add.")
		return p.String()
	}
	_, blocks, _ := strings.Cut(s.File(), "\nqueues:\n")
	blocks, _, _ = strings.Cut(blocks, "\n# slack:")
	p.line("\nIt lacks %s. Add those that you want under `queues`:\n", humanize.Count(int64(len(s.queues)), "queue"))
	return p.String() + blocks
}

// Steps says what is left to do by hand. path is the configuration's, and flagged says whether commands must name it.
func (s *Survey) Steps(path string, flagged bool) string {
	if len(s.cfg.Queues) == 0 {
		return ""
	}
	var p page
	p.line("\nRun this again with --apply to have the watcher set up and the triggers installed. Or do it by hand:")
	steps := 0
	step := func(format string, args ...any) {
		steps++
		p.line("\n%d. %s\n", steps, fmt.Sprintf(format, args...))
	}
	switch statements := s.joinedScripts(); {
	case !s.watcher.exists:
		step("Create the watcher, the role that blindspot logs in as. In psql:")
		p.WriteString(statements + strings.Join(s.passwordCommands(), "\n") + "\n")
	case statements != "":
		step("Give the watcher what it lacks for all these queues. In psql:")
		p.WriteString(statements)
	default:
		p.line("\nThe watcher, %s, lacks no grant.", s.watcher.Name)
	}
	step("Install, and start watching. ADMIN_URL is a login with the rights of %s that may grant the worker's role.", some(s.owners()))
	if s.login == "" {
		p.line("export DATABASE_URL=%s", shellWord(s.urlFor(s.watcher.Raw, blank)))
	}
	s.workerVariables(&p)
	p.WriteString(command(path, flagged) + ` install --admin "$ADMIN_URL"` + "\n" + command(path, flagged) + " run\n")
	s.advise(&p)
	return p.String()
}

// LastStep says what is left to do after Apply.
func (s *Survey) LastStep(path string, flagged bool) string {
	var p page
	s.advise(&p)
	p.line("\nStart watching. For alerts, first fill in the slack block of the file.\n")
	return p.String() + command(path, flagged) + " run\n"
}

func command(path string, flagged bool) string {
	if flagged {
		return "blindspot --config " + shellWord(path)
	}
	return "blindspot"
}

// advise adds what init never does by itself.
func (s *Survey) advise(p *page) {
	for _, g := range s.grants {
		if s.filtered(g) && g.RestrictsAll {
			p.line("\nA restrictive policy on %s applies to every role, including the watcher. Until that", g.Name)
			p.line("policy names its roles, or the watcher has BYPASSRLS, the watcher cannot count hidden jobs.")
		}
	}
	s.advisePublic(p)
	if surplus := s.surplus(); len(surplus) > 0 {
		p.line("\nThe watcher has more than this file needs. To take the rest away, run this as the role that granted it, and then `install` again:\n")
		p.line("BEGIN;\n%s\nCOMMIT;", strings.Join(surplus, "\n"))
	}
	if indexes := s.Indexes(); len(indexes) > 0 {
		p.line("\nWithout an index on the pending jobs, each scan reads the whole table. Run this outside a transaction:\n")
		p.WriteString(strings.Join(indexes, "\n") + "\n")
	}
}

// loginAdvice gives the watcher's login, once the role exists. password is empty unless init has just set it.
func (s *Survey) loginAdvice(password config.Secret) string {
	var p page
	switch commands := strings.Join(s.passwordCommands(), "\n"); {
	case s.login != "":
		return ""
	case password != "":
		p.line("\nCreated %s. This is the only time that its password is shown:\n", s.watcher.Name)
	case s.watcher.exists:
		p.line("\n%s keeps its password. If that is lost, set another in psql:\n\n%s", s.watcher.Name, commands)
	default:
		p.line("\nCreated %s. Neon takes a password only in clear text, so set one yourself, in psql:\n\n%s", s.watcher.Name, commands)
	}
	p.line("export DATABASE_URL=%s", shellWord(s.urlFor(s.watcher.Raw, cmp.Or(password.Reveal(), blank))))
	return p.String()
}

func (s *Survey) listQueues(p *page) {
	p.line("Found %s among the %s of database %s:\n", humanize.Count(int64(len(s.queues)), "queue"), humanize.Count(int64(len(s.Tables)), "table"), s.Database.Name)
	columns := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	row := func(cells ...string) { _, _ = fmt.Fprintln(columns, "  "+strings.Join(cells, "\t")) } // to memory
	row("TABLE", "KIND", "WORKER")
	for _, q := range s.queues[:min(len(s.queues), maxListed)] {
		kind, worker := "home-made (a guess)", "not known"
		if q.preset != nil {
			kind = q.preset.Name
		}
		if q.worker.role != nil {
			worker = q.worker.Name
		}
		if q.worker.reasons != "" {
			worker += " (a guess)"
		}
		row(printable(q.Name), kind, printable(worker))
	}
	_ = columns.Flush() // to memory
	if more := len(s.queues) - maxListed; more > 0 {
		p.line("  and %s more", humanize.Number(int64(more)))
	}
	if len(s.nearMisses) > 0 {
		p.line("\nLeft out, because they do not look enough like queues: %s. Use --table to choose the tables yourself.", some(s.nearMisses))
	}
}

func (s *Survey) workerVariables(p *page) {
	var listed []string
	for _, q := range s.queues {
		w := q.worker
		if w.variable == "" || slices.Contains(listed, w.variable) {
			continue
		}
		listed = append(listed, w.variable)
		user := "USER"
		if w.role != nil && w.CanLogin {
			user = w.Raw
		}
		if w.role != nil && w.NoPasswordVia != "" {
			p.line("# %s is in %s, so it has no password login, and blindspot cannot renew tokens. Use worker.role instead.", w.Name, w.NoPasswordVia)
		}
		p.line("export %s=%s", w.variable, shellWord(s.urlFor(user, blank)))
	}
}

func (s *Survey) owners() (names []string) {
	for _, q := range s.cfg.Queues {
		if t, err := s.tableNamed(q.Table); err == nil && !slices.Contains(names, s.Roles[t.Owner].Name) {
			names = append(names, s.Roles[t.Owner].Name)
		}
	}
	return names
}
