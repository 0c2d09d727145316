package discover

import (
	"context"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/migration"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// Existing is what the user has set up already.
type Existing struct {
	File *config.Config // nil if there is no configuration yet
}

// setup is the watcher and what it is to be granted.
type setup struct {
	watcher   *role
	histories []migration.Table
}

func (s *Survey) takeExisting(context.Context, *pg.Conn, Existing) error {
	s.watcher = &role{Raw: Watcher, Name: Watcher}
	return nil
}

func (s *Survey) planGrants(ctx context.Context, conn *pg.Conn) (err error) {
	s.histories, err = s.findHistories(ctx, conn)
	return err
}
