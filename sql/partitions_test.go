package sql_test

import (
	"fmt"
	osexec "os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/internal/config"
	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/sql"
)

const (
	// partitionedByID has a key that comes from a sequence, so it gets statement triggers.
	partitionedByID = jobs + `drop table jobs;
		create table jobs (id bigserial primary key, tenant text default 'a', status text default 'pending') partition by range (id);
		create table jobs_a partition of jobs for values from (0) to (1e9);
		create table jobs_b partition of jobs for values from (1e9) to (3e9) partition by range (id);
		create table jobs_b1 partition of jobs_b for values from (1e9) to (2e9);
		grant all on jobs to worker, watcher;`

	// firingForEachRow lists the tables on which inserts pay for a row trigger.
	firingForEachRow = `select coalesce(string_agg(relname, ' ' order by relname), '') from pg_trigger join pg_class c on c.oid = tgrelid
		where tgtype & 1 = 1 and tgenabled = 'O' and relkind = 'r'`
)

func TestInsertsIntoPartitionsNotifyAsTheyComeAndGo(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, partitionedByID)
	cfg, admin := bed.Config(t, "probe_timeout: 20s", queue), bed.Connect(t, "postgres")
	bed.Install(t, cfg)
	next := listen(t, bed)
	for _, step := range []struct{ change, insert, keys, slow string }{
		{"", "insert into jobs (tenant) values ('a'), ('b')", "[[1] [2]]", ""},
		{"", "insert into jobs_a default values", "[[3]]", ""},
		{"select setval('jobs_id_seq', 1000000000)", "insert into jobs_b default values", "[[1000000001]]", ""},
		{"", "insert into jobs (tenant) values ('a'), ('b')", "[[1000000002] [1000000003]]", ""},
		{"create table jobs_b2 partition of jobs_b for values from (2e9) to (3e9)", "insert into jobs_b2 values (2e9)", "[[2000000000]]", "jobs_b2"},
		{"alter table jobs detach partition jobs_a; alter table jobs attach partition jobs_a default", "insert into jobs_a values (9)", "[[9]]", "jobs_a"},
		{"alter table jobs disable trigger user; alter table jobs enable trigger user", "insert into jobs_a values (10)", "", "*"},
		{"create table everything (like jobs) partition by range (id); alter table everything attach partition jobs default", "", "", ""},
	} {
		bed.Exec(t, step.change+";"+resetThrottles)
		if slow := value[string](t, admin, firingForEachRow); slow != step.slow && step.slow != "*" {
			t.Errorf("after %q row triggers fire on %q, want %q", step.change, slow, step.slow)
		}
		if step.insert == "" {
			break
		}
		bed.Exec(t, step.insert)
		if notice := next(); notice.Table != "public.jobs" || step.keys != "" && fmt.Sprint(notice.Keys) != step.keys {
			t.Errorf("%s: %+v, want the keys %s", step.insert, notice, step.keys)
		}
		if !readStatus(t, newInspector(t, bed)).Notifies(cfg.Queues[0]) {
			t.Errorf("after %q the trigger is not reported as enabled", step.change)
		}
		if step.change != "" {
			bed.Install(t, cfg)
		}
	}

	// Only a row trigger sees the inserts that come through a parent.
	if readStatus(t, newInspector(t, bed)).Notifies(cfg.Queues[0]) {
		t.Error("the new parent went unnoticed")
	}
	bed.Install(t, cfg)
	bed.Exec(t, resetThrottles+"; insert into everything values (11)")
	if notice := next(); fmt.Sprint(notice.Keys) != "[[11]]" {
		t.Errorf("through a parent: %+v", notice)
	}
}

func TestInstallRepairsAPartitionedTablesTriggers(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, partitionedByID)
	cfg, admin := bed.Config(t, "probe_timeout: 20s", queue), bed.Connect(t, "postgres")
	empty := value[string](t, admin, catalog)
	bed.Install(t, cfg)
	fresh, id := value[string](t, admin, catalog), value[string](t, admin, "select blindspot.queues() #>> '{jobs,trigger_id}'")
	for _, damage := range []string{
		"alter table jobs disable trigger user", "alter table jobs_a disable trigger user", "alter table jobs_b disable trigger blindspot_row_@",
		"drop trigger blindspot_insert_@ on jobs", "drop trigger blindspot_insert_@ on jobs_b1", "drop trigger blindspot_row_@ on jobs",
		// This is version 1's trigger.
		"drop trigger blindspot_row_@ on jobs; create trigger blindspot_notice after insert on jobs for each row execute function blindspot.inserted_@();" +
			"alter table jobs disable trigger blindspot_notice",
	} {
		bed.Exec(t, strings.ReplaceAll(damage, "@", id))
		if readStatus(t, newInspector(t, bed)).Notifies(cfg.Queues[0]) {
			t.Errorf("%s went unnoticed", damage)
		}
		bed.Install(t, cfg)
		lacks, slow := readStatus(t, newInspector(t, bed)).Lacks(cfg.Queues[0]), value[string](t, admin, firingForEachRow)
		if now := value[string](t, admin, catalog); lacks != "" || slow != "" || now != fresh {
			t.Errorf("after %s, install left %q, row triggers on %q and %s, want %s", damage, lacks, slow, now, fresh)
		}
	}
	if err := uninstall(t, bed); err != nil || value[string](t, admin, catalog) != empty {
		t.Errorf("uninstall left %s, want %s: %v", value[string](t, admin, catalog), empty, err)
	}
}

func TestAKeyWithoutASequenceKeepsTheRowTrigger(t *testing.T) {
	t.Parallel()
	bed := installed(t, partitionedByID+"drop sequence jobs_id_seq cascade", queue)
	next := listen(t, bed)
	bed.Exec(t, "insert into jobs values (7)")
	if notice := next(); fmt.Sprint(notice.Keys) != "[[7]]" {
		t.Errorf("%+v", notice)
	}
}

func TestAPartitionCanBeAQueueBesideItsParent(t *testing.T) {
	t.Parallel()
	bed := installed(t, partitionedByID+"grant all on jobs_a to worker, watcher", queue, `{table: jobs_a, pending: "true", worker: {role: worker}}`)
	next := listen(t, bed)
	bed.Exec(t, "insert into jobs_a default values")
	if first, second := next(), next(); first.Kind != sql.Insert || first.Table+" "+second.Table != "public.jobs public.jobs_a" {
		t.Errorf("%+v, %+v", first, second)
	}
}

func TestARestoreKeepsAPartitionedTablesTriggers(t *testing.T) {
	t.Parallel()
	bed := installed(t, partitionedByID, queue)
	bin := value[string](t, bed.Connect(t, "postgres"), "select setting from pg_config where name = 'BINDIR'")
	dump, err := osexec.CommandContext(t.Context(), filepath.Join(bin, "pg_dump"), bed.URL("postgres")).Output()
	if err != nil {
		t.Fatal(err)
	}
	bed.Exec(t, "drop table jobs; drop schema blindspot cascade")
	restore := osexec.CommandContext(t.Context(), filepath.Join(bin, "psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", bed.URL("postgres"))
	restore.Stdin = strings.NewReader(string(dump))
	if printed, err := restore.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, printed)
	}
	admin := bed.Connect(t, "postgres")
	state := value[string](t, admin, "select blindspot.status() #>> '{queues,jobs,trigger}'")
	if slow := value[string](t, admin, firingForEachRow); state != "enabled" || slow != "" {
		t.Errorf("the trigger is %s, and fires for each row on %q", state, slow)
	}
}

func TestATablesOwnerCanInstallOnPartitions(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, partitionedByID+`create role installer login; grant worker, watcher to installer;
		alter table jobs owner to installer; alter table jobs_a owner to installer; grant all on jobs_b, jobs_b1 to installer`)
	admin := bed.Connect(t, "postgres")
	exec(t, admin, "grant create on database "+pg.Ident(value[string](t, admin, "select current_database()::text"))+" to installer")
	login, _ := pg.ParseLogin(config.Secret(bed.URL("installer")))
	if _, err := sql.Apply(t.Context(), login, sql.InstallScript([]sql.Queue{{
		Config: bed.Config(t, "", queue).Queues[0], Table: "public.jobs", Bare: "jobs", Partitioned: true, Key: []string{"id"}, Worker: "worker", Watcher: "watcher",
	}}), func() {}); err != nil {
		t.Fatal(err)
	}
	want := "jobs_b1" // which has another owner
	if value[int](t, admin, "select current_setting('server_version_num')::int") < 150000 {
		want = "jobs_a jobs_b1"
	}
	if slow := value[string](t, admin, firingForEachRow); slow != want {
		t.Errorf("row triggers fire on %q, want %q", slow, want)
	}
}
