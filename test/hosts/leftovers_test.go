//go:build hosts

package hosts

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

func TestWhatAnotherClientLeftOnAPooledSessionIsNotTheWorkers(t *testing.T) {
	t.Parallel()
	db, user := newQueue(t, pgserver.Options{}), usertest.New(t)
	db.Exec(t, `create role visitor; grant visitor to worker, watcher; alter role worker set app.tenant = 'a';
		alter table jobs enable row level security;
		create policy fence on jobs as restrictive to worker using (current_setting('app.tenant', true) = 'a');
		create policy anything on jobs to worker using (true); insert into jobs default values`)
	pool := startPooler(t, db, "pool_mode = transaction", 1)
	user.Configure(jobsConfig("100ms", pool.url("watcher"), fmt.Sprintf("{url: %q}", pool.url("worker"))))
	user.Do(0, "check")

	for _, role := range []string{"worker", "watcher"} {
		conn, err := pgx.Connect(t.Context(), pool.url(role)+"&default_query_exec_mode=simple_protocol")
		usertest.Must(t, err)
		defer conn.Close(t.Context())
		_, err = conn.Exec(t.Context(), "set role visitor; set app.tenant = 'b'; set row_security = off")
		usertest.Must(t, err)

		user.Do(0, "check")
		var left string
		usertest.Must(t, conn.QueryRow(t.Context(), "select current_user || ' ' || current_setting('app.tenant')").Scan(&left))
		if left != "visitor b" {
			t.Errorf("the session of %s was changed to %s", role, left)
		}
	}
}
