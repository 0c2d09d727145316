package probe_test

import (
	"strings"
	"testing"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/testutil/testbed"
)

func TestAQueueThatTurnsSlowGivesWayAndThenGetsTheFullTimeout(t *testing.T) {
	t.Parallel()
	// The function sleeps for as long as the statement has the brief timeout.
	bed := testbed.New(t, testbed.Jobs+rowSecurity+`insert into jobs default values;
		create function slow() returns bool language sql as $$
			select pg_sleep(case current_setting('statement_timeout') when '10s' then 0 else 60 end) is not null $$;
		create policy p on jobs using (slow())`)
	expectScan(t, newProber(t, bed, testbed.Queue), event.Working, 1, 0)
	if !strings.Contains(bed.Server.Log(), "statement timeout") {
		t.Error("the first attempt was not cut short")
	}
}
