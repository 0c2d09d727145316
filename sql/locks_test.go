package sql_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/sql"
)

func TestWhatASmallLockTableLetsInCanBeReplacedAndRemoved(t *testing.T) {
	t.Parallel()
	settings := map[string]string{"max_locks_per_transaction": "10", "max_connections": "20"}
	bed := &testbed.Bed{DB: pgtest.NewCluster(t, pgserver.Options{Settings: settings}), Dir: t.TempDir()}
	bed.Exec(t, jobs)
	admin, template := bed.Connect(t, "postgres"), bed.Config(t, "", queue).Queues[0]
	login, _ := pg.ParseLogin(config.Secret(bed.URL("postgres")))
	queues := make([]sql.Queue, 36)
	for i := range queues {
		name := fmt.Sprint("jobs", i)
		bed.Exec(t, "create table "+name+" (like jobs)")
		queues[i] = sql.Queue{Config: template, Table: "public." + name, Bare: name, Worker: "worker", Watcher: "watcher"}
		queues[i].Config.Name = name
	}
	install := func(queues []sql.Queue) error {
		warnings, err := sql.Apply(t.Context(), login, sql.InstallScript(queues), func() {})
		if strings.Contains(fmt.Sprint(warnings), "again") {
			t.Error(warnings)
		}
		return err
	}
	empty := value[string](t, admin, catalog)

	if err := install(queues[:32]); err == nil || !strings.Contains(err.Error(), "31 queues") || !strings.Contains(err.Error(), "transaction to 11") {
		t.Fatal(err)
	}
	var catalogs [3]string
	for i, some := range [][]sql.Queue{queues[31:], queues[:31], queues[31:]} {
		if err := install(some); err != nil {
			t.Fatal(i, err)
		}
		catalogs[i] = value[string](t, admin, catalog)
	}
	if catalogs[2] != catalogs[0] {
		t.Errorf("replacing the queues left %s, want %s", catalogs[2], catalogs[0])
	}
	if err := install(queues[:31]); err != nil {
		t.Fatal(err)
	}

	exec(t, admin, sql.UninstallScript())
	if value[string](t, admin, catalog) == empty || value[int](t, admin, "select count(*) from pg_trigger") != 0 {
		t.Error("one run should drop every trigger, and leave some of the rest")
	}
	if err := uninstall(t, bed); err != nil || value[string](t, admin, catalog) != empty {
		t.Errorf("uninstall left %s, want %s: %v", value[string](t, admin, catalog), empty, err)
	}
}
