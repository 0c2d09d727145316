// Package installer works out which SQL goes into which of a configuration's databases.
package installer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/blindspot-pg/blindspot/detector"
	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/sql"
)

// ErrOtherServer says that the admin login leads to another server than a script is for.
var ErrOtherServer = errors.New("it is on another server")

// Script is the SQL for one database.
type Script struct {
	Database string
	Queues   []string
	SQL      string

	identity pg.Identity
	watcher  pg.Login
	queues   []sql.Queue
}

// Install returns the scripts that add the triggers and canaries.
func Install(ctx context.Context, cfg *config.Config) ([]*Script, error) {
	return InstallFor(ctx, cfg, "")
}

// InstallFor is Install where the configuration's login stands in for the named watcher's.
func InstallFor(ctx context.Context, cfg *config.Config, watcher string) ([]*Script, error) {
	queues, err := detector.Installable(ctx, cfg)
	if err != nil {
		return nil, err
	}
	for i := range queues {
		queues[i].Watcher = cmp.Or(watcher, queues[i].Watcher)
	}
	return byDatabase(ctx, queues, sql.InstallScript)
}

// Uninstall returns the scripts that remove them. The job tables need not exist any more.
func Uninstall(ctx context.Context, cfg *config.Config) ([]*Script, error) {
	if len(cfg.Queues) == 0 {
		return nil, errors.New("the configuration lists no queues, and so no database to uninstall from")
	}
	queues := make([]sql.Queue, len(cfg.Queues))
	for i, queue := range cfg.Queues {
		queues[i].Config = queue
	}
	return byDatabase(ctx, queues, func([]sql.Queue) string { return sql.UninstallScript() })
}

// byDatabase groups the queues by their database's identity, since two URLs can lead to one database.
func byDatabase(ctx context.Context, queues []sql.Queue, render func([]sql.Queue) string) ([]*Script, error) {
	var scripts []*Script
	identities := map[config.Secret]sql.Identity{}
	for _, queue := range queues {
		url := queue.Config.Database
		login, err := pg.ParseLogin(url)
		if _, known := identities[url]; !known && err == nil {
			identities[url], err = sql.Identify(ctx, login)
		}
		if err != nil {
			return nil, queue.Config.Errorf("database", "%w", err)
		}

		identity := identities[url]
		i := slices.IndexFunc(scripts, func(s *Script) bool { return s.identity.SameDatabase(identity.Database) })
		if i < 0 {
			i = len(scripts)
			scripts = append(scripts, &Script{Database: identity.Database.Database, identity: identity.Database, watcher: login})
		}
		queue.SearchPath = identity.SearchPath
		scripts[i].queues = append(scripts[i].queues, queue)
		scripts[i].Queues = append(scripts[i].Queues, queue.Config.Name)
	}
	for _, script := range scripts {
		script.SQL = render(script.queues)
	}
	return scripts, nil
}

// Apply runs the script as admin, or as the watcher if that is empty, and
// returns the server's warnings. waiting is called each time it times out on a lock.
func (s *Script) Apply(ctx context.Context, admin config.Secret, waiting func()) ([]string, error) {
	login := s.watcher
	if admin != "" {
		var err error
		if login, err = s.adminLogin(ctx, admin); err != nil {
			return nil, fmt.Errorf("--admin: %w", err)
		}
	}
	return sql.Apply(ctx, login, s.SQL, waiting)
}

// adminLogin points the admin's login at the script's database, on the same server.
func (s *Script) adminLogin(ctx context.Context, admin config.Secret) (pg.Login, error) {
	login, err := pg.ParseLogin(admin)
	if err != nil {
		return login, err
	}
	identity, err := sql.Identify(ctx, login)
	if err != nil || s.identity.SameServer(identity.Database) && !s.identity.SameDatabase(identity.Database) {
		login = login.In(s.Database)
		identity, err = sql.Identify(ctx, login)
	}
	if err == nil && !s.identity.SameServer(identity.Database) {
		err = ErrOtherServer
	}
	return login, err
}
