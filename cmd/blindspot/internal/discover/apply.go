package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/installer"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/humanize"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/sql"
)

// Plan says what Apply will do, or else why it could not finish.
func (s *Survey) Plan() (string, error) {
	if err := s.obstacle(); err != nil {
		return "", fmt.Errorf("the database was not changed, because %s", printable(err.Error()))
	}
	var p page
	p.line("\nAs %s, in database %s, init will:\n", s.me().Name, s.Database.Name)
	if statements := s.joinedScripts(); statements != "" {
		p.line("- run this, in one transaction:\n")
		p.WriteString(statements + "\n")
	}
	switch {
	case s.watcher.exists:
		p.line("- leave the password of %s, which exists already, as it is;", s.watcher.Name)
	case !s.onNeon():
		p.line("- give %s a random password, and show it once;", s.watcher.Name)
	}
	var names []string
	for _, q := range s.cfg.Queues {
		names = append(names, q.Name)
	}
	p.line("- run `install` for %s, which puts functions in the schema blindspot and triggers on the job tables.", some(names))
	if _, installed := s.Schemas["blindspot"]; installed {
		p.line("  That replaces the present installation, so any queue that this file lacks loses its triggers and functions.")
	}
	if !s.me().Superuser {
		p.line("  Some will belong to the worker and to the watcher, so %s joins those roles for that transaction.", s.me().Name)
	}
	return p.String(), nil
}

func (s *Survey) obstacle() error {
	if undecided := s.undecided(); len(undecided) > 0 && s.existing.File == nil {
		return fmt.Errorf("queue %s has no `pending` yet; fill it in or remove the queue, and run this again", undecided[0].name)
	}
	if len(s.cfg.Queues) == 0 {
		return fmt.Errorf("the file has no queue in database %s; add one, or check the file's `database`", s.Database.Name)
	}
	if w := s.watcher; w.OnlyIn != "" && !w.named && s.login == "" {
		return fmt.Errorf("role %s serves database %s, and whoever has its password could read this one too; "+
			"name a new role with --watcher-role, or name this one to share it", w.Name, w.OnlyIn)
	}
	const byHand = "give init a login that may, or leave out --apply to get the SQL"
	for _, script := range s.Scripts() {
		if first, _, _ := strings.Cut(script.SQL, ";\n"); script.RunAs != "" {
			return fmt.Errorf("%s may not run %s, which takes %s; %s", s.me().Name, first, script.RunAs, byHand)
		}
	}
	for _, q := range s.cfg.Queues {
		t, err := s.tableNamed(q.Table)
		if err != nil {
			return err
		}
		if !s.Roles[t.Owner].Inherited {
			return fmt.Errorf("%s may not put triggers on %s, which belongs to %s; %s", s.me().Name, t.Name, s.Roles[t.Owner].Name, byHand)
		}
		if worker := s.actingRole(q); worker != nil && !s.mayProbeAs(worker, t) {
			return fmt.Errorf("%s may not create functions that run as %s, which takes the right to grant that role; give init a login that has it, or use worker.url",
				s.me().Name, worker.Name)
		}
		if found := s.found(q); found != nil && lacksWorkerLogin(q) {
			return fmt.Errorf("queue %s needs the worker's own login, since %s; set %s to it, or write worker.role in the file, and run this again",
				q.Name, found.worker.whyLogin, found.worker.variable)
		} else if lacksWorkerLogin(q) {
			return fmt.Errorf("queue %s needs the worker's own login; set the variable in its worker.url, and run this again", q.Name)
		}
	}
	return s.parseError
}

// Apply creates the watcher and installs, in a transaction each, so that a second
// run can finish what a first began. It returns the server's warnings.
func (s *Survey) Apply(ctx context.Context, out io.Writer, waiting func()) ([]string, error) {
	admin, err := pg.ParseLogin(s.url)
	if err != nil {
		return nil, err
	}
	statements := s.joinedScripts()
	var password config.Secret
	if !s.watcher.exists && !s.onNeon() {
		var verifier string
		if password, verifier, err = newPassword(); err != nil {
			return nil, err
		}
		statements += fmt.Sprintf("ALTER ROLE %s PASSWORD %s;\n", s.watcher.Name, pg.Literal(verifier))
	}
	var warnings []string
	if statements != "" {
		// CREATE POLICY locks the table, and the application's statements wait behind it.
		warnings, err = sql.Apply(ctx, admin, "SET LOCAL lock_timeout = '250ms';\n"+statements, waiting)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot set up the watcher: %w", err)
	}
	if _, err := io.WriteString(out, s.loginAdvice(password)); err != nil {
		return warnings, err
	}

	var refused error
	if password != "" {
		refused = s.useLogin(ctx, config.Secret(s.urlFor(s.watcher.Raw, password.Reveal())))
	}
	more, err := s.install(ctx, waiting)
	if err != nil {
		return warnings, fmt.Errorf("the watcher is set up, but install failed: %w\nRun the same command again to finish; the password stays as it is", err)
	}
	_, err = fmt.Fprintf(out, "\nInstalled in database %s (%s).\n", printable(s.Database.Name), humanize.Count(int64(len(s.cfg.Queues)), "queue"))
	return append(warnings, more...), errors.Join(err, refused)
}

// useLogin has the later steps go through the new watcher's login, unless that fails.
func (s *Survey) useLogin(ctx context.Context, url config.Secret) error {
	login, err := pg.ParseLogin(url)
	if err == nil {
		_, err = sql.Identify(ctx, login)
	}
	if err != nil {
		return fmt.Errorf("all is set up, but init %w; let that role in, in pg_hba.conf or the pooler's list of users, before `run`", err)
	}
	s.login = url
	return nil
}

func (s *Survey) install(ctx context.Context, waiting func()) ([]string, error) {
	scripts, err := installer.InstallFor(ctx, s.through(cmp.Or(s.login, s.url)), s.watcher.Raw)
	if err != nil {
		return nil, err
	}
	return scripts[0].Apply(ctx, s.url, waiting) // the queues share one login
}
