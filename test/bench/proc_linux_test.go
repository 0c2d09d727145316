package main

import (
	"context"
	"os"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

func TestDatabaseCPUOutlivesItsBackend(t *testing.T) {
	pgserver.ForgetEnvironment()
	l := &lab{report: &report{}, dir: t.TempDir()}
	err := l.try(t.Context(), scenario{run: func(ctx context.Context, l *lab) error {
		d, err := l.startDatabase(ctx, map[string]string{"shared_buffers": "16MB"})
		if err != nil {
			return err
		}
		read := func() reading {
			r, err := d.read(ctx, []int{os.Getpid()})
			if err != nil {
				t.Fatal(err)
			}
			return r
		}
		watcher, err := d.connect(ctx, "watcher")
		if err != nil {
			return err
		}

		const burnt = 0.2
		start := read()
		if start.connections != 1 || start.rss == 0 {
			t.Errorf("got %+v, want one connection and some memory", start)
		}
		wait.For(t, "the backend's CPU time to show", func() bool {
			_, err = watcher.Exec(ctx, "SELECT count(md5(n::text)) FROM generate_series(1, 50000) n")
			return err != nil || read().databaseCPU >= start.databaseCPU+burnt
		})
		watcher.Close(ctx)
		wait.For(t, "the same once it has ended", func() bool {
			r := read()
			return r.connections == 0 && r.databaseCPU >= start.databaseCPU+burnt/2
		})
		return err
	}})
	if err != nil {
		t.Fatal(err)
	}
}
