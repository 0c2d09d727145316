//go:build hosts

package hosts

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/blindspot-pg/blindspot/event"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
	"github.com/blindspot-pg/blindspot/test/hosts/usertest"
)

// pooler is a PgBouncer that resets nothing between its clients.
type pooler struct {
	db         *pgtest.DB
	port, size int
}

func startPooler(t *testing.T, db *pgtest.DB, settings string, size int) pooler {
	port, err := pgserver.FreePort()
	usertest.Must(t, err)
	writeAsServer(t, db, "users.txt", `"admin" ""`+"\n"+`"watcher" ""`+"\n"+`"blindspot_watcher" ""`+"\n"+`"worker" ""`+"\n"+`"authenticator" ""`+"\n")
	owner := writeAsServer(t, db, "pgbouncer.ini", fmt.Sprintf(`
[databases]
* = host=%s port=%d
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = trust
auth_file = users.txt
default_pool_size = %d
%s
`, db.Server.Dir, db.Server.Port, port, size, settings))
	cmd := exec.Command("pgbouncer", "pgbouncer.ini")
	cmd.Dir = db.Server.DataDir()
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: owner.Uid, Gid: owner.Gid}}
	}
	process := usertest.Start(t, cmd)
	t.Cleanup(process.Kill)
	wait.For(t, "PgBouncer", func() bool { return strings.Contains(process.Stderr(), "process up") })
	return pooler{db: db, port: port, size: size}
}

func (p pooler) url(role string) string {
	return fmt.Sprintf("postgres://%s@127.0.0.1:%d/postgres?sslmode=disable", role, p.port)
}

const sessionState = `select concat_ws(' ', current_user, nullif(current_setting('app.tenant', true), ''),
	(select string_agg(name || '=' || setting, ' ') from pg_settings where source = 'session'
		and name not in ('application_name', 'client_encoding', 'DateStyle', 'TimeZone', 'standard_conforming_strings')),
	(select string_agg('listens', ' ') from pg_listening_channels()),
	(select string_agg('prepared ' || name, ' ') from pg_prepared_statements),
	(select string_agg('advisory lock', ' ') from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()))`

// wantCleanSessions holds all of a role's server sessions at once, as the pool's next clients.
func (p pooler) wantCleanSessions(t *testing.T, role string) {
	t.Helper()
	for range p.size {
		conn, err := pgx.Connect(t.Context(), p.url(role)+"&default_query_exec_mode=simple_protocol")
		usertest.Must(t, err)
		defer conn.Close(t.Context())
		tx, err := conn.Begin(t.Context())
		usertest.Must(t, err)
		defer tx.Rollback(t.Context())
		var state string
		usertest.Must(t, tx.QueryRow(t.Context(), sessionState).Scan(&state))
		if state != role {
			t.Errorf("the next client of %s finds: %s", role, state)
		}
	}
}

func TestPgBouncer(t *testing.T) {
	t.Parallel()
	const transactions = "pool_mode = transaction"
	for name, c := range map[string]struct {
		settings          string
		size              int
		listenURL, byRole bool
		hears             bool
	}{
		"with listen_url":         {settings: transactions, size: 4, listenURL: true, hears: true},
		"with listen_url by role": {settings: transactions, size: 4, listenURL: true, hears: true, byRole: true},
		"without":                 {settings: transactions, size: 4},
		"without, by role":        {settings: transactions, size: 4, byRole: true},
		"without, in rotation":    {settings: transactions + "\nserver_round_robin = 1", size: 4},
		"without, one session":    {settings: transactions, size: 1},
		"session mode":            {settings: "pool_mode = session", size: 10, hears: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, user := newQueue(t, pgserver.Options{}), usertest.New(t)
			db.Exec(t, "grant worker to watcher")
			pool := startPooler(t, db, c.settings, c.size)
			worker := fmt.Sprintf("url: %q", pool.url("worker"))
			if c.byRole {
				worker = "role: worker"
			}
			interval, by := "100ms", event.BySweep
			if c.hears {
				interval, by = "1h", event.ByNotice
			}
			config := jobsConfig(interval, pool.url("watcher"), "{"+worker+", settings: {app.tenant: a}}")
			if c.listenURL {
				config += fmt.Sprintf("listen_url: %q\n", db.URL("watcher"))
			}
			user.Configure(config)
			user.Do(0, "install", "--admin", pool.url("admin"))
			// A pool in use has all its sessions open.
			pool.wantCleanSessions(t, "watcher")

			run := user.Run()
			if !c.hears {
				wait.For(t, "advice to set listen_url", func() bool {
					return strings.Contains(run.Stderr(), "hearing no notices") && strings.Contains(run.Stderr(), "listen_url")
				})
				user.AwaitNotices("jobs", event.Silent)
			}
			incident := goBlind(t, user, db, "jobs", by)
			// A worker with a tenant setting is offered no SQL that would let it reach other tenants.
			usertest.ExecAs(t, db, "admin", "create policy tenant_a on jobs to worker using (current_setting('app.tenant', true) = 'a')")
			user.AwaitEnd(incident)
			user.Do(0, "check")
			user.Do(0, "audit")
			if !c.hears && strings.Contains(run.Stderr(), `"hearing notices"`) {
				t.Error("it claimed to hear notices")
			}

			run.Stop()
			user.Do(0, "uninstall", "--admin", pool.url("admin"))
			wantNoTrace(t, db)
			for _, role := range []string{"admin", "watcher", "worker"} {
				pool.wantCleanSessions(t, role)
			}
		})
	}
}

func TestInitThroughPgBouncer(t *testing.T) {
	t.Parallel()
	db := newHost(t, pgserver.Options{})
	usertest.ExecAs(t, db, "admin", privateJobs+"grant select, update on jobs to worker")
	pool := startPooler(t, db, "pool_mode = transaction", 4)
	user := setUp(t, db, pool.url("admin"), "100ms")
	wantLeastPrivilege(t, db, "worker")

	run := user.Run()
	blindThenFix(t, user, db, "jobs", event.BySweep)
	run.Stop()
	pool.wantCleanSessions(t, "admin")
	pool.wantCleanSessions(t, "blindspot_watcher")

	t.Log("a role that the pooler does not know is set up all the same")
	said := usertest.New(t).Do(2, "init", pool.url("admin"), "--apply", "--yes", "--watcher-role", "second_watcher")
	if !strings.Contains(said.Stdout(), "Installed in") || !strings.Contains(said.Stderr(), "the pooler's list of users") {
		t.Errorf("init said:\n%s%s", said.Stdout(), said.Stderr())
	}
}
