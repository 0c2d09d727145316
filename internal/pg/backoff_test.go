package pg_test

import (
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/blindspot-pg/blindspot/internal/pg"
	"github.com/blindspot-pg/blindspot/internal/sandbox/pgserver"
	"github.com/blindspot-pg/blindspot/internal/testutil/logtest"
	"github.com/blindspot-pg/blindspot/internal/testutil/pgtest"
)

// passwordServer has a role "app" whose password is "correct-horse".
type passwordServer struct {
	*pgtest.DB
	now time.Time
}

func newPasswordServer(t *testing.T) *passwordServer {
	s := &passwordServer{now: time.Now(), DB: pgtest.NewCluster(t, pgserver.Options{TCP: true, HBA: "host all all 127.0.0.1/32 scram-sha-256"})}
	s.Exec(t, "create role app login password 'correct-horse'")
	pg.Restart(t, s.clock)
	return s
}

func (s *passwordServer) clock() time.Time { return s.now }

func (s *passwordServer) url(password string) string {
	return fmt.Sprintf("postgres://app:%s@127.0.0.1:%d/postgres?connect_timeout=60", password, s.Server.Port)
}

func (s *passwordServer) expectFailedLogins(t *testing.T, want int) {
	t.Helper()
	if got := strings.Count(s.Server.Log(), "password authentication failed"); got != want {
		t.Fatalf("the server logged %d failed logins, want %d", got, want)
	}
}

func tryLogin(t *testing.T, login pg.Login) error {
	conn, err := login.Connect(t.Context(), pg.Handlers{})
	if err == nil {
		conn.Hangup()
	}
	return err
}

func TestAWrongPasswordIsPresentedOncePerBackoff(t *testing.T) {
	s := newPasswordServer(t)
	tryEverywhere := func() {
		var attempts sync.WaitGroup
		for i := range 8 {
			pool := pg.NewPool(parse(t, s.url("wrong")).In([]string{"postgres", "template1"}[i%2]), 1)
			attempts.Go(func() {
				_, err := pool.Acquire(t.Context(), fmt.Sprint("history ", i))
				if !pg.PasswordRefused(err) || !pg.LoginRefused(err) || pg.Describe(err) != `password authentication failed for user "app"` {
					t.Errorf("got %v", err)
				}
			})
		}
		attempts.Wait()
	}
	for i, wait := range []time.Duration{5 * time.Minute, 10 * time.Minute, 15 * time.Minute, 15 * time.Minute} {
		tryEverywhere()
		s.now = s.now.Add(wait - time.Second)
		tryEverywhere()
		s.expectFailedLogins(t, i+1)
		s.now = s.now.Add(time.Second)
	}
	if err := tryLogin(t, parse(t, s.url("correct-horse"))); err != nil {
		t.Error(err)
	}
}

func TestTheBackoffOutlastsARestart(t *testing.T) {
	s := newPasswordServer(t)
	var log logtest.Buffer
	dir := t.TempDir()
	file := filepath.Join(dir, "refused-logins.json")
	restartAndTry := func(password string) error {
		pg.Restart(t, s.clock)
		pg.RememberRefusedLogins(dir, slog.New(slog.NewTextHandler(&log, nil)))
		return tryLogin(t, parse(t, s.url(password)))
	}
	if err := os.WriteFile(file, []byte("{damaged"), 0o600); err != nil {
		t.Fatal(err)
	}
	for range 3 {
		if err := restartAndTry("old-secret"); !pg.PasswordRefused(err) {
			t.Fatal(err)
		}
	}
	s.expectFailedLogins(t, 1)
	text, err := os.ReadFile(file)
	if err != nil || !regexp.MustCompile(`"app@[\d.:]+ #[0-9a-f]{2}"`).Match(text) || strings.Contains(string(text)+log.String(), "old-secret") {
		t.Errorf("%v\nfile: %s\nlog: %s", err, text, log.String())
	}
	if !strings.Contains(log.String(), "next_attempt") {
		t.Errorf("the log does not say when the next attempt is: %s", log.String())
	}

	// One new password in 256 is mistaken for the old one, so several are tried.
	accepted := 0
	for _, password := range []string{"new-1", "new-2", "new-3", "new-4", "new-5"} {
		s.Exec(t, "alter role app password '"+password+"'")
		if restartAndTry(password) == nil {
			accepted++
		}
	}
	if accepted < 3 {
		t.Errorf("only %d of 5 changed passwords were tried at once", accepted)
	}

	s.Exec(t, "alter role app password 'old-secret'")
	s.now = s.now.Add(5 * time.Minute)
	if err := restartAndTry("old-secret"); err != nil {
		t.Error(err)
	}
	if _, err := os.Stat(file); !os.IsNotExist(err) {
		t.Errorf("the file outlasts the last refusal: %v", err)
	}
}

func TestOtherRefusalsRecoverWithoutABackoff(t *testing.T) {
	s := newPasswordServer(t)
	login := parse(t, s.url("correct-horse"))
	for _, step := range []struct{ refuse, fix string }{
		{"alter role app nologin", "alter role app login"},
		{"revoke connect on database postgres from public", "grant connect on database postgres to app"},
	} {
		s.Exec(t, step.refuse)
		if err := tryLogin(t, login); !pg.LoginRefused(err) || pg.PasswordRefused(err) {
			t.Errorf("after %s: %v", step.refuse, err)
		}
		s.Exec(t, step.fix)
		if err := tryLogin(t, login); err != nil {
			t.Errorf("after %s: %v", step.fix, err)
		}
	}

	s.Exec(t, "alter role app valid until '2000-01-01'")
	for range 3 {
		login.NoteRoleState("expired")
		if err := tryLogin(t, login); !pg.PasswordRefused(err) {
			t.Error(err)
		}
	}
	s.expectFailedLogins(t, 1)
	s.Exec(t, "alter role app valid until 'infinity'")
	login.NoteRoleState("valid")
	if err := tryLogin(t, login); err != nil {
		t.Errorf("after the password was renewed: %v", err)
	}
}

// PgBouncer refuses a password with a SQLSTATE after which pgx goes on to its fallbacks.
func TestAPoolersRefusalIsNotRepeatedOnFallbacks(t *testing.T) {
	pg.Restart(t, time.Now)
	pooler, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer pooler.Close()
	var logins atomic.Int64
	go func() {
		for conn, err := pooler.Accept(); err == nil; conn, err = pooler.Accept() {
			backend := pgproto3.NewBackend(conn, conn)
			if _, err := backend.ReceiveStartupMessage(); err == nil {
				logins.Add(1)
				backend.Send(&pgproto3.ErrorResponse{Severity: "FATAL", Code: "08P01", Message: "SASL authentication failed"})
				_ = backend.Flush()
			}
			_ = conn.Close()
		}
	}()
	login := parse(t, fmt.Sprintf("postgres://app:wrong@%[1]s,%[1]s/app?sslmode=allow&connect_timeout=60", pooler.Addr()))
	for range 2 {
		if err := tryLogin(t, login); !pg.PasswordRefused(err) {
			t.Error(err)
		}
	}
	if logins.Load() != 1 {
		t.Errorf("the pooler saw %d logins", logins.Load())
	}
}
