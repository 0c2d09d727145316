package sql_test

import (
	_ "embed"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/sql"
)

// format1 is what the release with version 1 of the installed objects printed for testbed.Queue.
//
//go:embed testdata/format1.sql
var format1 string

const largeInsert = `set work_mem = '64kB'; set temp_file_limit = '64kB';
	insert into jobs (tenant) select repeat('x', 100) || generate_series(1, 5000)`

func newInspector(t *testing.T, bed *testbed.Bed) *sql.Inspector {
	login, err := pg.ParseLogin(config.Secret(bed.URL("watcher")))
	if err != nil {
		t.Fatal(err)
	}
	pool := pg.NewPool(login, 1)
	t.Cleanup(pool.CloseIdle)
	return &sql.Inspector{Watcher: pool}
}

func TestInstallUpgradesVersion1InPlace(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, jobs)
	cfg, admin, inspector := bed.Config(t, "probe_timeout: 20s", queue), bed.Connect(t, "postgres"), newInspector(t, bed)
	empty := value[string](t, admin, catalog)
	expectUninstall := func() {
		t.Helper()
		if err := uninstall(t, bed); err != nil || value[string](t, admin, catalog) != empty {
			t.Errorf("uninstall left %s, want %s: %v", value[string](t, admin, catalog), empty, err)
		}
	}
	bed.Install(t, cfg)
	fresh := value[string](t, admin, catalog)
	expectUninstall()
	bed.Exec(t, format1)
	expectUninstall()

	bed.Exec(t, format1)
	bed.Exec(t, "create view mine as table blindspot.canary")
	next := listen(t, bed)
	status := readStatus(t, inspector)
	if lacks := status.Lacks(cfg.Queues[0]); !status.Notifies(cfg.Queues[0]) || !strings.Contains(lacks, "earlier release; run `blindspot install`") {
		t.Errorf("on version 1: %+v lacks %q", status, lacks)
	}
	if _, err := admin.Exec(t.Context(), largeInsert); pg.Code(err) != "53400" {
		t.Errorf("version 1 should exceed temp_file_limit: %v", err)
	}

	bed.Install(t, cfg)
	exec(t, admin, resetThrottles+";"+largeInsert)
	if notice := next(); notice.Kind != sql.Insert || len(notice.Keys) == 0 {
		t.Errorf("a listener from before the upgrade got %+v", notice)
	}
	if lacks := readStatus(t, inspector).Lacks(cfg.Queues[0]); lacks != "" {
		t.Error(lacks)
	}
	bed.Exec(t, "drop view mine")
	if upgraded := value[string](t, admin, catalog); upgraded != fresh {
		t.Errorf("the upgrade left %s, and a new installation %s", upgraded, fresh)
	}
	expectUninstall()
}

func TestALargeInsertIntoPartitionsNeedsNoTemporaryFile(t *testing.T) {
	t.Parallel()
	installed(t, partitioned+"create table jobs_rest partition of jobs default", queue).Exec(t, largeInsert)
}
