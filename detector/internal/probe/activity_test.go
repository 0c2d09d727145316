package probe_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/detector/internal/probe"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func activity(t *testing.T, p *probe.Prober) probe.Activity {
	t.Helper()
	found, err := p.Activity(t.Context(), scan(t, p))
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func TestOnlyAConsumersLockHoldsAJob(t *testing.T) {
	t.Parallel()
	// Each is an open transaction, as "role: statements". %d is a pending job.
	const (
		producer = "app: insert into jobs default values"
		referrer = "app: insert into notes values (%d)"
		consumer = "worker: select from jobs where id = %d for no key update"
	)
	bed := testbed.New(t, testbed.Jobs+`create role app login;
		create table notes (job bigint references jobs); grant all on jobs, notes to app, worker`)
	cases := map[string]struct {
		open []string
		held bool
	}{
		"an old lock and a producer":     {[]string{"worker: select from jobs where id = %d for update; commit", producer}, false},
		"a rollback and a producer":      {[]string{producer, "worker: delete from jobs where id = %d; rollback"}, false},
		"a foreign key's lock":           {[]string{referrer}, false},
		"one taken in a savepoint":       {[]string{producer, "app: savepoint s; insert into notes values (%d); release s"}, false},
		"two foreign keys' locks":        {[]string{referrer, referrer}, false},
		"a lock on a finished job":       {[]string{"worker: select from jobs where id = 1 and id < %d for update"}, false},
		"a lock":                         {[]string{consumer}, true},
		"a delete":                       {[]string{"worker: delete from jobs where id = %d"}, true},
		"a lock in a savepoint":          {[]string{"worker: savepoint s; select from jobs where id = %d for update; release s"}, true},
		"a lock beside a foreign key's":  {[]string{referrer, consumer}, true},
		"a consumer that adds notes too": {[]string{consumer + "; insert into notes values (%d)"}, true},
		"another login's shared lock":    {[]string{"app: select from jobs where id = %d for share; insert into jobs default values"}, false},
		"another login's key lock":       {[]string{"app: select from jobs where id = %d for key share"}, false},
		"another login's update":         {[]string{"app: update jobs set run_at = now() where id = %d"}, true},
	}
	for _, size := range []int{3, 5200} {
		bed.Exec(t, fmt.Sprintf(`truncate jobs, notes restart identity;
			insert into jobs (status) select case n when 1 then 'done' else 'pending' end from generate_series(1, %d) n`, size))
		p := newProber(t, bed, queue(pending, byRole, "stalled_after: 1ms"))
		for name, c := range cases {
			t.Run(fmt.Sprint(name, " among ", size), func(t *testing.T) {
				for _, transaction := range c.open {
					role, sql, _ := strings.Cut(strings.ReplaceAll(transaction, "%d", fmt.Sprint(size)), ": ")
					conn := bed.Connect(t, role)
					if _, err := conn.Exec(t.Context(), "begin;"+sql); err != nil {
						t.Fatal(err)
					}
					defer func() { _, _ = conn.Exec(t.Context(), "rollback") }()
				}
				first, second := activity(t, p), activity(t, p)
				if first.Held && !c.held || second.Held != c.held || second.Taken {
					t.Errorf("got %+v and then %+v", first, second)
				}
			})
		}
	}
}

func TestAProducersBriefLocksHoldNoJobEvenUnderTheWorkersLogin(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+`create table notes (job bigint references jobs); grant all on jobs, notes to worker;
		create unique index on jobs (tenant); insert into jobs default values`)
	p, producer := newProber(t, bed, testbed.Queue), bed.Connect(t, "worker")
	activity(t, p)
	const upsert = "rollback; begin; insert into jobs default values on conflict (tenant) do update set run_at = now()"
	for _, step := range []struct {
		sql  string
		held bool
	}{
		{upsert, false}, {upsert, false},
		{"rollback; begin; insert into notes values (1)", false}, {"select", false},
		{"rollback; begin; select from jobs for update", false}, {"select", true},
	} {
		if _, err := producer.Exec(t.Context(), step.sql); err != nil {
			t.Fatal(err)
		}
		if got := activity(t, p); got.Held != step.held {
			t.Errorf("after %s: %+v", step.sql, got)
		}
	}
}

func TestOnlyAJobThatLeavesABacklogIsTaken(t *testing.T) {
	t.Parallel()
	bed := testbed.New(t, testbed.Jobs+"insert into jobs (tenant) select case when n % 2 = 0 then 'a' else 'b' end from generate_series(1, 12000) n")
	p := newProber(t, bed, queue(pending+" and tenant = 'a'", byRole, "paused: id < 11000"))
	activity(t, p)
	for _, step := range []struct {
		sql   string
		taken bool
	}{
		{"update jobs set run_at = now() where id in (2, 9000)", false},
		{"delete from jobs where tenant = 'b'", false},
		{"insert into jobs default values", false},
		{"update jobs set status = 'done' where id = 8000; insert into jobs default values; insert into jobs default values", true},
		{"select", false},
		{"delete from jobs where id = 4", true},
		{"select", false},
	} {
		bed.Exec(t, step.sql)
		if got := activity(t, p); got != (probe.Activity{Taken: step.taken}) {
			t.Errorf("after %s: %+v", step.sql, got)
		}
	}
}
