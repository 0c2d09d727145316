package detector

import (
	"context"
	"time"

	"github.com/blindspot-pg/blindspot/detector/internal/checker"
	"github.com/blindspot-pg/blindspot/detector/internal/rules"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/migration"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// migrationFinder names the migrations behind a queue's changes, for one term.
// The zero value is ready.
type migrationFinder struct {
	// since is a snapshot in which the rules that the recorder had last still held.
	since   string
	sinceAt time.Time
}

// follow must be called after each NoteRules. It uses the database only if that found changes.
func (f *migrationFinder) follow(ctx context.Context, l *leader, seen checker.Observation) {
	l.recorder.NameMigrations(func(changes []event.Difference) {
		window := migration.Window{Since: f.since, Length: time.Since(f.sinceAt)}
		f.since = ""
		if err := nameMigrations(ctx, l, window, changes); err != nil && ctx.Err() == nil {
			l.monitor.log.Info("cannot tell which migration made the change", "error", pg.Describe(err))
		}
	})
	if snapshot := l.checker.TakeSnapshot(); snapshot != "" && seen.Failure == nil {
		f.since, f.sinceAt = snapshot, time.Now()
	}
}

func nameMigrations(ctx context.Context, l *leader, window migration.Window, changes []event.Difference) error {
	// An alert may be waiting, and matters more than the name.
	timeout := l.monitor.cfg.ProbeTimeout / 8
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := l.checker.Watcher().Acquire(ctx, "")
	if err != nil {
		return err
	}
	defer l.checker.Watcher().Release(conn)
	return migration.Name(ctx, conn, timeout/2, scopeOf(l.checker.Rules()), window, changes)
}

func scopeOf(known *rules.Rules) (scope migration.Scope) {
	for _, relation := range known.Relations {
		scope.Schemas, scope.Relations = append(scope.Schemas, relation.Schema), append(scope.Relations, relation.OID)
	}
	for _, function := range known.Functions {
		scope.Functions = append(scope.Functions, function.OID)
	}
	for _, role := range known.Roles {
		scope.Roles = append(scope.Roles, role.OID)
	}
	return scope
}
