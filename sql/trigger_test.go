package sql_test

import (
	_ "embed"
	"fmt"
	"testing"
)

//go:embed testdata/shadows.sql
var shadows string

// The trigger runs with its installer's rights under its caller's search path.
func TestTheTriggerUsesNothingOnItsCallersSearchPath(t *testing.T) {
	t.Parallel()
	for setup, keys := range map[string]string{jobs: "[[1]]", partitioned: "[[1 a]]", partitionedByID: "[[1]]"} {
		bed := installed(t, setup+"grant insert on jobs to worker; grant usage on all sequences in schema public to worker", queue)
		bed.Exec(t, shadows)
		next, admin, caller := listen(t, bed), bed.Connect(t, "postgres"), bed.Connect(t, "worker")
		used := func() bool { return value[bool](t, admin, "select is_called from shadow.used") }
		exec(t, caller, "create temp table inserted (id int); set search_path = shadow, pg_catalog")

		exec(t, caller, "insert into public.jobs default values")
		if notice := next(); fmt.Sprint(notice.Keys) != keys || used() {
			t.Errorf("keys %v, want %s; a shadow was used: %v", notice.Keys, keys, used())
		}
		bed.Exec(t, "alter table jobs rename id to job_id;"+resetThrottles)
		exec(t, caller, "insert into public.jobs default values")
		if notice := next(); notice.Keys != nil || used() {
			t.Errorf("without its key column: keys %v; a shadow was used: %v", notice.Keys, used())
		}

		for _, careless := range []string{"abs(1)", "1 < 2", "'x'::text", "job.id from (select) job"} {
			exec(t, admin, "alter sequence shadow.used restart")
			if exec(t, caller, "select "+careless); !used() {
				t.Errorf("no shadow would notice %s", careless)
			}
		}
	}
}
