package detector

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
)

// VerifyBeside says whether d, which is not open yet, can replace a running detector.
// It fails where Run would at the start. It also fails if a new or changed queue
// cannot be tried at all, since that would trade working settings for an alert.
func (d *Detector) VerifyBeside(ctx context.Context, running *Detector) error {
	before, workerLogins := map[string]*monitor{}, map[config.Secret]bool{"": true}
	for _, m := range running.monitors {
		before[m.queue.Name], workerLogins[m.queue.Worker.URL] = m, true
	}
	// A probe takes a refused login of the worker for a finding, and not for a wrong setting.
	for _, m := range d.monitors {
		if url := m.queue.Worker.URL; !workerLogins[url] {
			workerLogins[url] = true
			if err := tryLogin(ctx, url); err != nil {
				return m.queue.Errorf("worker.url", "the worker's login fails: %s", pg.Describe(err))
			}
		}
	}

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentQueues)
	for _, m := range d.monitors {
		group.Go(func() error {
			old := before[m.queue.Name]
			if old != nil && old.queue.SameProbes(m.queue) {
				return m.verify(ctx, running.outbox)
			}
			seen := m.checker.Verify(ctx)
			if err := m.checker.ConfigError(seen); err != nil || seen.Failure == nil {
				return err
			}
			return m.queue.Errorf("database", "the new settings cannot be tried: %w", seen.Failure)
		})
	}
	return group.Wait()
}

func tryLogin(ctx context.Context, url config.Secret) error {
	login, err := pg.ParseLogin(url)
	if err != nil {
		return err
	}
	conn, err := login.Connect(ctx, pg.Handlers{})
	if err == nil {
		_ = conn.Close(ctx)
	}
	return err
}
