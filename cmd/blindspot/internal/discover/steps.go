package discover

import (
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/blindspot-pg/blindspot/internal/humanize"
)

// maxListed is how many queues are listed on the terminal.
const maxListed = 30

// Steps returns what to tell the user: what was found, and what to do next.
// path is where the configuration was written, and flagged whether commands must name it.
func (s *Survey) Steps(path string, flagged bool) string {
	var p page
	s.findings(&p)
	file := shellWord(path)
	p.WriteString("\nWrote " + file + ".")
	if strings.Contains(s.Config(), "# GUESS") {
		p.WriteString(" Check the lines marked GUESS: blindspot tests only the worker that the file names.")
	}

	steps := 0
	step := func(format string, args ...any) {
		steps++
		p.line("\n%d. %s\n", steps, fmt.Sprintf(format, args...))
	}
	p.line("")
	if s.Roles[Watcher] == nil {
		step("Create the watcher, which reads the job tables. In psql:")
		p.WriteString(s.joinedScripts())
		p.WriteString(strings.Join(s.passwordCommands(), "\n") + "\n")
	} else {
		step("Let the watcher, which exists already, read the job tables. In psql:")
		p.WriteString(s.joinedScripts())
	}
	for _, t := range s.watched() {
		if !s.bypassesRLS() && s.access[t.OID].RestrictsAll {
			p.line("-- A restrictive policy on %s applies to every role, including the watcher. Until that", t.Name)
			p.line("-- policy names its roles, or the watcher has BYPASSRLS, the watcher cannot count hidden jobs.")
		}
	}
	if indexes := s.Indexes(); len(indexes) > 0 {
		step("Index the pending jobs, or each scan reads the whole table. Run this outside a transaction:")
		p.WriteString(strings.Join(indexes, "\n") + "\n")
	}

	command := "blindspot"
	if flagged {
		command += " --config " + file
	}
	step("See whether the workers can obtain their jobs:")
	p.line("export DATABASE_URL=%s", shellWord(s.urlFor(Watcher)))
	s.workerVariables(&p)
	p.WriteString(command + " check\n")

	step("Add the triggers and keep watching. ADMIN_URL is a login with the rights of %s.", some(s.owners()))
	p.WriteString(command + ` install --admin "$ADMIN_URL"` + "\n" + command + " run\n")

	step("For alerts, fill in the slack block of the file, start `run` again, and try it:")
	p.WriteString(command + " drill\n")
	return p.String()
}

func (s *Survey) findings(p *page) {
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
			p.line("# %s is in %s, so it has no password login, and blindspot cannot renew tokens. Move its", w.Name, w.NoPasswordVia)
			p.line("# grants and policies to a role that is not, make it a member of that role, and name that role in worker.role.")
		}
		p.line("export %s=%s", w.variable, shellWord(s.urlFor(user)))
	}
}

func (s *Survey) owners() (names []string) {
	for _, q := range s.queues {
		if name := s.Roles[q.Owner].Name; !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// tlsOption matches the options that another login needs too, and that hold no secret.
var tlsOption = regexp.MustCompile(`[?&\s](sslmode=[a-z-]+|sslrootcert=[\w./%~-]+|channel_binding=[a-z]+)`)

// urlFor is the survey's own URL for another role, with a blank for its password.
func (s *Survey) urlFor(user string) string {
	given, err := pgconn.ParseConfig(s.url.Reveal())
	if err != nil {
		return "postgres://USER:PASSWORD@HOST:5432/DATABASE"
	}
	// Some poolers route by a suffix of the user's name.
	if suffix, ok := strings.CutPrefix(given.User, s.Login); ok {
		user += suffix
	}
	u := url.URL{Scheme: "postgres", User: url.UserPassword(user, "PASSWORD"), Path: "/" + s.Database.Raw}
	var options []string
	if port := strconv.Itoa(int(given.Port)); strings.HasPrefix(given.Host, "/") {
		options = []string{"host=" + (&url.URL{Path: given.Host}).EscapedPath(), "port=" + port}
	} else {
		u.Host = net.JoinHostPort(given.Host, port)
	}
	for _, match := range tlsOption.FindAllStringSubmatch(" "+s.url.Reveal(), -1) {
		options = append(options, match[1])
	}
	u.RawQuery = strings.Join(options, "&")
	return u.String()
}
