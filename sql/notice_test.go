package sql_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
	"github.com/blindspot-pg/blindspot/sql"
)

// resetThrottles lets the next insert or miss notify, however recent the last.
const resetThrottles = `select setval(oid, 1) from pg_class where relkind = 'S' and relnamespace = 'blindspot'::regnamespace`

// listen returns a function that waits for the next notice.
func listen(t *testing.T, bed *testbed.Bed) func() sql.Notice {
	conn := bed.Connect(t, "watcher")
	exec(t, conn, sql.Listen.SQL)
	return func() sql.Notice {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		notification, err := conn.WaitForNotification(ctx)
		if err != nil {
			t.Fatal(err)
		}
		notice, err := sql.ParseNotice(notification.Payload)
		if err != nil {
			t.Fatal(err, notification.Payload)
		}
		return notice
	}
}

func TestANoticeNamesKeysAndNothingElse(t *testing.T) {
	t.Parallel()
	bed := installed(t, jobs, queue)
	next := listen(t, bed)
	bed.Exec(t, "insert into jobs select from jobs where false; insert into jobs (tenant) select 'private' from generate_series(1, 5000)")
	if notice := next(); notice.Kind != sql.Insert || notice.Table != "public.jobs" || len(notice.Keys) != 20 || fmt.Sprint(notice.Keys[0]) != "[1]" {
		t.Errorf("%+v", notice)
	}
	bed.Exec(t, "alter table jobs rename id to job_id;"+resetThrottles+"; insert into jobs default values")
	if notice := next(); notice.Kind != sql.Insert || notice.Keys != nil {
		t.Errorf("without its key column: %+v", notice)
	}
}

func TestANoticeNamesTheKeysThatCameFromASequence(t *testing.T) {
	t.Parallel()
	bed := installed(t, jobs+"create table uuids (id uuid primary key default gen_random_uuid()); grant all on uuids to worker, watcher",
		queue, `{table: uuids, pending: "true", worker: {role: worker}}`)
	next := listen(t, bed)
	for _, step := range []struct{ insert, keys string }{
		{"insert into jobs default values", "[[1]]"},
		{"insert into jobs (tenant) values ('a'), ('b'), ('c')", "[[2] [3] [4]]"},
		{"set track_counts = off; insert into jobs default values", "[[5]]"},
		{"insert into jobs (id) overriding system value values (99)", "[]"},
		{"insert into uuids default values", "[]"},
	} {
		bed.Exec(t, resetThrottles+";"+step.insert)
		if notice := next(); notice.Kind != sql.Insert || fmt.Sprint(notice.Keys) != step.keys {
			t.Errorf("%s: %+v, want the keys %s", step.insert, notice, step.keys)
		}
	}
}

func TestAKeyTooLongForANoticeIsLeftOut(t *testing.T) {
	t.Parallel()
	bed := installed(t, partitioned+"create table jobs_rest partition of jobs default", `{table: jobs, key: [tenant], pending: "true", worker: {role: worker}}`)
	next := listen(t, bed)
	bed.Exec(t, "insert into jobs (tenant) values (repeat('é', 9000))")
	if notice := next(); notice.Kind != sql.Insert || notice.Keys != nil {
		t.Errorf("%+v", notice)
	}
}

func TestTheThrottleHoldsBackAllButOneNoticeIn50ms(t *testing.T) {
	t.Parallel()
	bed := installed(t, jobs, queue)
	next, admin := listen(t, bed), bed.Connect(t, "postgres")
	for range 500 {
		exec(t, admin, "insert into jobs default values")
	}
	exec(t, admin, "select blindspot.send_test('end')")
	var last int64
	for notice := next(); notice.Kind != sql.Test; notice = next() {
		if notice.Throttle-last < sql.Throttle.Milliseconds() {
			t.Fatalf("notices %d ms apart", notice.Throttle-last)
		}
		last = notice.Throttle
	}
	if last == 0 {
		t.Error("no notice")
	}
}

func TestAnInsertIntoANewPartitionNotifies(t *testing.T) {
	t.Parallel()
	bed := installed(t, partitioned, queue)
	next := listen(t, bed)
	bed.Exec(t, "create table jobs_c partition of jobs for values in ('c\"d'); insert into jobs_c values (7, 'c\"d')")
	if notice := next(); notice.Table != "public.jobs" || fmt.Sprint(notice.Keys) != `[[7 c"d]]` {
		t.Errorf("%+v", notice)
	}
}

func FuzzParseNotice(f *testing.F) {
	for _, seed := range []string{
		`{"kind":"insert","table":"public.jobs","gate":1,"columns":["id"],"keys":[["1"],["2"]]}`,
		`{"kind":"insert","table":"t","columns":["a","b"],"keys":[["1"]]}`, `{"kind":"insert","table":"t","keys":[[],null]}`,
		`{"kind":"miss","queue":"jobs","role":"anon","application":"","stamp":"1"}`, `{"kind":"test","token":"x"}`, `[[[[`, ``,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, payload string) {
		notice, err := sql.ParseNotice(payload)
		if err != nil {
			return
		}
		for _, key := range notice.Keys {
			if len(key) == 0 || len(key) != len(notice.Columns) {
				t.Fatalf("key %q for columns %q", key, notice.Columns)
			}
		}
		if again, _ := json.Marshal(notice); len(notice.Keys) > 20 || len(again) > 60_000 {
			t.Fatalf("an unbounded notice: %s", again)
		}
	})
}
