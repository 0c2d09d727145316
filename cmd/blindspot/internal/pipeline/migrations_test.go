package pipeline_test

import (
	"testing"

	"github.com/blindspot-pg/blindspot/cmd/blindspot/internal/pipeline/pipelinetest"
	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func TestAChangeNamesItsMigration(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+`
		create table schema_migrations (version text);
		grant select (version, xmin, cmin) on schema_migrations to watcher`)
	run := pipelinetest.Start(t, bed.Config(t, testbed.Brisk, testbed.Queue))
	run.AwaitState(t, event.Idle)
	want := func(sql string, want event.Migration) {
		t.Helper()
		bed.Exec(t, sql)
		if change := run.AwaitChange(t); change.Migration != want {
			t.Errorf("%+v\nwant %+v", change, want)
		}
	}

	first := event.Migration{Name: "1", Exact: true}
	want(testbed.Hide+"insert into schema_migrations values ('1')", first)
	bed.Exec(t, "insert into jobs default values")
	changes := run.AwaitState(t, event.Blind).Cause.Changes
	if len(changes) != 2 || changes[0].Migration != first || changes[1].Migration != first {
		t.Errorf("the cause has %+v", changes)
	}

	want("drop policy own_jobs on jobs; create policy a on jobs using (true); insert into schema_migrations values ('2')", event.Migration{Name: "2"})
	want("drop policy a on jobs", event.Migration{})
	want(`create policy b on jobs using (true); insert into schema_migrations values ('3');
		create policy c on jobs using (true); insert into schema_migrations values ('4')`, event.Migration{})
}
