package main

import (
	"context"
	"os"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
)

// otherTable is an application's table that is no queue.
const otherTable = `CREATE TABLE records%d (id bigint PRIMARY KEY, tenant text, name text, status text, created_at timestamptz);
	ALTER TABLE records%[1]d ENABLE ROW LEVEL SECURITY;
	CREATE POLICY own_rows ON records%[1]d USING (tenant = current_setting('app.tenant', true));
	GRANT SELECT, UPDATE ON records%[1]d TO worker`

func otherCommands(ctx context.Context, l *lab) error {
	d, err := l.startDatabase(ctx, nil)
	if err != nil {
		return err
	}
	tables, queues := l.size(5000, 300), queueNames(10)
	if err := d.createQueues(ctx, shape{Pending: 20}, queues...); err != nil {
		return err
	}
	for i := range tables - len(queues) {
		if err := d.exec(ctx, otherTable, i); err != nil {
			return err
		}
	}
	if err := d.exec(ctx, "ANALYZE"); err != nil {
		return err
	}
	timeCommand := func(h home, args ...string) error {
		took, err := h.invoke(ctx, 0, args...)
		if err == nil {
			l.show("`"+args[0]+"`, "+count(len(queues), "queue")+" among "+count(tables, "table"), took.time())
		}
		return err
	}

	h, err := d.configure("", queues...)
	if err != nil {
		return err
	}
	admin := d.url(pgserver.Superuser)
	for _, args := range [][]string{{"install", "--admin", admin}, {"audit"}, {"check"}, {"uninstall", "--admin", admin}} {
		if err := timeCommand(h, args...); err != nil {
			return err
		}
	}
	p, err := d.startPipeline(ctx, "", queues...)
	if err != nil {
		return err
	}
	if err := timeCommand(p.home, "status"); err != nil {
		return err
	}
	p.stop()
	if err := os.Remove(h.configFile()); err != nil {
		return err
	}
	return timeCommand(h, "init", admin)
}
