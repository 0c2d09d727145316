package pgserver_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/wait"
)

const ownerVariable = "THROWAWAY_TEST_OWNER"

func TestMain(m *testing.M) {
	if os.Getenv(ownerVariable) != "" {
		ownServerUntilKilled()
		return
	}
	pgtest.Main(m)
}

func ownServerUntilKilled() {
	server, err := pgserver.StartPostgres(context.Background(), pgserver.Options{})
	if err != nil {
		panic(err)
	}
	fmt.Println(server.Dir, server.Port, server.PID())
	_, _ = io.Copy(io.Discard, os.Stdin)
	_ = server.Close()
}

func queryText(t *testing.T, url, sql string) string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	defer conn.Close(t.Context())
	var text string
	must(t, conn.QueryRow(t.Context(), sql).Scan(&text))
	return text
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnyRoleLogsIn(t *testing.T) {
	t.Parallel()
	db := pgtest.NewCluster(t, pgserver.Options{TCP: true, Settings: map[string]string{"app.motto": `it's a \`}})
	const name = "Wörker @:/?#+%&"
	db.Exec(t, `create role "`+name+`" login`)
	db.Exec(t, `create database "`+name+`"`)
	for _, url := range []string{db.Server.URL(name, name), db.Server.TCPURL(name, name)} {
		got := queryText(t, url, "select current_user || current_database() || current_setting('app.motto')")
		if want := name + name + `it's a \`; got != want {
			t.Errorf("%s: got %q, want %q", url, got, want)
		}
	}
}

func TestClosedToOtherUsers(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	info, err := os.Stat(db.Server.Dir)
	must(t, err)
	if info.Mode().Perm() != 0o700 {
		t.Errorf("the socket's directory has mode %v", info.Mode())
	}
	if got := queryText(t, db.URL("postgres"), "show listen_addresses"); got != "" {
		t.Errorf("listens on %q", got)
	}
}

func TestDataOutlastsAStopAndACrash(t *testing.T) {
	t.Parallel()
	db := pgtest.NewCluster(t, pgserver.Options{})
	db.Exec(t, "create table stops (mode int)")
	for i, mode := range []pgserver.StopMode{pgserver.Fast, pgserver.Crash} {
		db.Exec(t, "insert into stops values (1)")
		must(t, db.Server.Stop(mode))
		if _, err := pgx.Connect(t.Context(), db.URL("postgres")); err == nil {
			t.Fatal("a stopped server took a connection")
		}
		must(t, db.Server.Start(t.Context()))
		if got := queryText(t, db.URL("postgres"), "select count(*)::text from stops"); got != strconv.Itoa(i+1) {
			t.Errorf("%s rows after stop %d", got, i+1)
		}
		if recovered := strings.Contains(db.Server.Log(), "automatic recovery"); recovered != (mode == pgserver.Crash) {
			t.Errorf("mode %d: recovered is %t", mode, recovered)
		}
	}
}

func TestStandbyFollowsAndIsPromoted(t *testing.T) {
	t.Parallel()
	primary := pgtest.NewCluster(t, pgserver.Options{})
	server, err := primary.Server.StartStandby(t.Context(), pgserver.Options{})
	must(t, err)
	standby := &pgtest.DB{Name: primary.Name, Server: server}
	primary.Exec(t, "create table jobs ()")
	wait.For(t, "the table to reach the standby", func() bool {
		return queryText(t, standby.URL("postgres"), "select (to_regclass('jobs') is not null)::text") == "true"
	})
	must(t, primary.Server.Stop(pgserver.Crash))
	must(t, server.Promote(t.Context()))
	standby.Exec(t, "insert into jobs default values")

	must(t, server.Close())
	must(t, server.Close())
	if _, err := os.Stat(server.Dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("Close left the directory: %v", err)
	}
}

func TestBadSettingIsReported(t *testing.T) {
	t.Parallel()
	_, err := pgtest.Server().StartStandby(t.Context(), pgserver.Options{Settings: map[string]string{"no_such_setting": "1"}})
	if err == nil || !strings.Contains(err.Error(), "no_such_setting") {
		t.Errorf("got %v", err)
	}
}

func TestNothingOutlivesAKilledOwner(t *testing.T) {
	t.Parallel()
	owner := exec.CommandContext(t.Context(), os.Args[0])
	owner.Env = append(os.Environ(), ownerVariable+"=1", "PGDATA=/nonexistent", "PGPORT=x", "PGDATESTYLE=x")
	owner.Stderr = os.Stderr
	_, err := owner.StdinPipe()
	must(t, err)
	output, err := owner.StdoutPipe()
	must(t, err)
	must(t, owner.Start())
	var dir string
	var port, pid int
	_, err = fmt.Fscanln(bufio.NewReader(output), &dir, &port, &pid)
	must(t, err)

	if group, err := syscall.Getpgid(pid); err != nil || group == syscall.Getpgrp() {
		t.Errorf("the server would get the terminal's Ctrl-C: group %d, %v", group, err)
	}
	session, err := pgx.Connect(t.Context(), (&pgserver.Postgres{Dir: dir, Port: port}).URL("postgres", "postgres"))
	must(t, err)
	defer session.Close(t.Context())
	must(t, owner.Process.Kill())
	_ = owner.Wait()

	wait.For(t, "the directory to go", func() bool {
		_, err := os.Stat(dir)
		return errors.Is(err, os.ErrNotExist)
	})
	wait.For(t, "the server to end its sessions", func() bool { return session.Ping(t.Context()) != nil })
}

// A child holds its parent's sockets from its fork until its exec.
func TestWrongBinDirIsNamed(t *testing.T) {
	t.Setenv("BLINDSPOT_PG_BIN", t.TempDir())
	_, err := pgserver.StartPostgres(t.Context(), pgserver.Options{})
	if err == nil || !strings.Contains(err.Error(), "BLINDSPOT_PG_BIN") {
		t.Errorf("got %v", err)
	}
}
