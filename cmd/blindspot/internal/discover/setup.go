package discover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Reads is what init reads of a configuration. It can do without the logins.
const Reads = config.Definition | config.Triggers

// Existing is what the user has set up already.
type Existing struct {
	Path string
	File *config.Config // nil if there is no configuration yet
	// FileOnly gives the watcher nothing for a queue that an existing File leaves out.
	FileOnly    bool
	WatcherRole string
}

// setup is the watcher, the queues that it is to watch, and what it lacks for them.
type setup struct {
	existing Existing
	watcher  watcher
	// login is the file's own for the watcher, if that works.
	login config.Secret
	// otherLogin is the role that the file logs in as, if that is not the watcher.
	otherLogin string
	// configured are the file's queues in this database, and elsewhere the names of the rest.
	configured []config.Queue
	elsewhere  []string
	// cfg holds the queues to set up.
	cfg    *config.Config
	grants []grant
	// unparsed are the queues whose grants are only estimated, and parseError says why for the first.
	unparsed   []string
	parseError error
	byName     map[string]*table
}

// takeExisting chooses the watcher, and leaves in s.queues only those that the file lacks.
func (s *Survey) takeExisting(ctx context.Context, conn *pg.Conn, existing Existing) error {
	s.existing, s.byName = existing, map[string]*table{}
	for _, t := range s.Tables {
		s.byName[t.Name] = t
	}
	fileLogin, err := s.findConfigured(ctx, conn)
	if err != nil {
		return err
	}
	if err := s.chooseWatcher(ctx, conn, existing.WatcherRole, fileLogin); err != nil {
		return err
	}
	if fileLogin != s.watcher.Raw {
		s.login, s.otherLogin = "", fileLogin
	}
	if existing.File == nil {
		return nil
	}

	has := map[*table]bool{}
	for _, q := range s.configured {
		t, err := s.tableNamed(q.Table)
		if err != nil {
			return q.Errorf("table", "%w", err)
		}
		has[t] = true
	}
	s.queues = slices.DeleteFunc(s.queues, func(q *queue) bool { return has[q.table] })
	s.nearMisses = nil
	taken := map[string]bool{}
	for _, q := range existing.File.Queues {
		taken[strings.ToLower(q.Name)] = true
	}
	for _, q := range s.queues {
		for stem, n := q.name, 2; taken[strings.ToLower(q.name)]; n++ {
			q.name = fmt.Sprintf("%s_%d", stem, n)
		}
		taken[strings.ToLower(q.name)] = true
	}
	return nil
}

// findConfigured sorts the file's queues by database, and returns the role that it logs in as here, if it says.
func (s *Survey) findConfigured(ctx context.Context, conn *pg.Conn) (role string, err error) {
	if s.existing.File == nil {
		return "", nil
	}
	identity, err := conn.Identify(ctx)
	if err != nil {
		return "", fmt.Errorf("cannot read the catalog: %s", pg.Describe(err))
	}
	here := map[config.Secret]bool{"": true}
	for _, q := range s.existing.File.Queues {
		if q.Database == "" && !q.SameDatabaseKey(s.existing.File.Queues[0]) {
			return "", q.Errorf("database", "the file names several databases, so set this one's variable to let init tell them apart")
		}
		if _, known := here[q.Database]; !known {
			reached, err := s.tryLogin(ctx, q.Database, identity)
			if err != nil {
				return "", q.Errorf("database", "%w", err)
			}
			here[q.Database], role = reached != "", cmp.Or(reached, role)
		}
		if here[q.Database] {
			s.configured = append(s.configured, q)
		} else {
			s.elsewhere = append(s.elsewhere, q.Name)
		}
	}
	return role, nil
}

// tryLogin returns the role as which a URL reaches the surveyed database, or "" if it leads to another.
func (s *Survey) tryLogin(ctx context.Context, url config.Secret, surveyed pg.Identity) (string, error) {
	login, err := pg.ParseLogin(url)
	if err != nil {
		return "", err
	}
	conn, err := login.Connect(ctx, pg.Handlers{})
	if err != nil {
		// The role may not exist yet, so the address has to do.
		return s.roleAtSameAddress(url), ctx.Err()
	}
	defer conn.Hangup()
	identity, err := conn.Identify(ctx)
	if err != nil || !identity.SameDatabase(surveyed) {
		return "", err
	}
	row, err := conn.Row(ctx, pg.SQL("SELECT session_user"))
	if err != nil {
		return "", err
	}
	s.login = url
	return row.Text(0), nil
}

// tableNamed finds a table by the name that a configuration gives it.
func (s *Survey) tableNamed(name string) (*table, error) {
	if t := s.byName[name]; t != nil {
		return t, nil
	}
	if !strings.Contains(name, `"`) {
		name = strings.ToLower(name)
	}
	tables, _ := s.resolve([]string{name}) // its error is about a flag
	if i := slices.IndexFunc(tables, func(t *table) bool { return t.Schema == "public" || len(tables) == 1 }); i >= 0 {
		return tables[i], nil
	}
	return nil, fmt.Errorf("database %s has no table %s, or several; write it as schema.table", s.Database.Name, name)
}

// plannedConfig returns the file's queues in this database, and those to add to it.
func (s *Survey) plannedConfig() (*config.Config, error) {
	queues := s.decided()
	if s.existing.FileOnly && s.existing.File != nil {
		queues = nil
	}
	// Whatever DATABASE_URL holds now is not the watcher's login.
	text := strings.Replace(s.config(queues), "database: ${DATABASE_URL}", "database: postgres://", 1)
	added, err := config.ParseFor(cmp.Or(s.existing.Path, "blindspot.yaml"), []byte(text), Reads)
	if err != nil {
		return nil, err
	}
	cfg := *cmp.Or(s.existing.File, added)
	cfg.Queues = slices.Concat(s.configured, added.Queues)
	return &cfg, nil
}

// through returns the queues to set up, with another login in place of the watcher's.
func (s *Survey) through(login config.Secret) *config.Config {
	cfg := *s.cfg
	cfg.Queues = slices.Clone(cfg.Queues)
	for i := range cfg.Queues {
		cfg.Queues[i].Database = login
	}
	return &cfg
}

// found returns what init found out about a queue, or nil if the queue comes from the file.
func (s *Survey) found(q config.Queue) *queue {
	if i := slices.IndexFunc(s.queues, func(found *queue) bool { return found.name == q.Name }); i >= 0 {
		return s.queues[i]
	}
	return nil
}

// workerOf returns a queue's worker. While the login of one that init found is not known, its role stands in.
func (s *Survey) workerOf(q config.Queue) config.Worker {
	if found := s.found(q); found != nil && found.worker.role != nil && lacksWorkerLogin(q) {
		q.Worker.Role = found.worker.Raw
	}
	return q.Worker
}

// actingRole returns the role as which a worker.role queries, or nil if there is none.
func (s *Survey) actingRole(q config.Queue) *role {
	if q.Worker.Role == "" {
		return nil
	}
	return s.Roles[cmp.Or(q.Worker.Settings["role"], q.Worker.Role)]
}

// lacksWorkerLogin reports whether a queue's worker.url has a variable that is not set.
func lacksWorkerLogin(q config.Queue) bool { return q.Worker.URL == "" && q.Worker.Role == "" }
