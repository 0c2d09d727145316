package pg

import (
	"context"
	"log/slog"
	"net"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// Hosted services ban an address, with every worker behind it, after as few as
	// three wrong passwords. The wait grows by backoffStep with each refusal in a row.
	backoffStep = 5 * time.Minute
	maxBackoff  = 15 * time.Minute
	// maxTurnWait keeps a login that hangs from holding up the others for long.
	maxTurnWait = 2 * time.Second
)

// passwords is shared by the whole process, because the server counts failed
// logins without regard to which pool made them.
var passwords = newPasswordBackoff(time.Now)

// RememberRefusedLogins keeps the backoff after a refused password in a file in
// dir, so that it outlasts a restart, and logs each refusal. Call it before the
// first login.
func RememberRefusedLogins(dir string, log *slog.Logger) {
	passwords.remember(dir, log)
}

// NoteRoleState passes on what the catalog says about the login's role, such as
// when its password expires. If that differs from the previous call, a refused
// password is tried once more without waiting for its backoff.
func (l Login) NoteRoleState(state string) {
	passwords.noteRoleState(credentialOf(l.config), state)
}

// passwordError is the server's answer to a wrong password.
type passwordError struct{ server *pgconn.PgError }

func (e passwordError) Error() string { return e.server.Error() }
func (e passwordError) Unwrap() error { return e.server }

// credential is what a server checks at login. The database plays no part in it.
type credential struct {
	login    string // user@host:port
	password string
}

func credentialOf(cfg *pgconn.Config) credential {
	return credential{login: cfg.User + "@" + net.JoinHostPort(cfg.Host, strconv.Itoa(int(cfg.Port))), password: cfg.Password}
}

// refusal records that a credential was refused. The zero value means that it was not.
type refusal struct {
	Count   int       `json:"count"` // refusals in a row
	RetryAt time.Time `json:"retry_at"`
	Code    string    `json:"sqlstate"`
	Message string    `json:"message"`
}

type credentialState struct {
	// turn is held while the credential is being checked, so that connections
	// which are opened together present a wrong password only once.
	turn      chan struct{}
	refusal   refusal
	roleState string
}

// passwordBackoff keeps a refused password from being presented again for some minutes.
type passwordBackoff struct {
	now func() time.Time

	mu     sync.Mutex
	states map[credential]*credentialState
	file   *refusalFile // nil unless refusals are remembered across restarts
}

func newPasswordBackoff(now func() time.Time) *passwordBackoff {
	return &passwordBackoff{now: now, states: map[credential]*credentialState{}}
}

func (b *passwordBackoff) remember(dir string, log *slog.Logger) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.file = openRefusalFile(dir, log, b.now())
}

// connect opens a connection, which cfg.AfterConnect receives. It changes cfg.
func (b *passwordBackoff) connect(ctx context.Context, cfg *pgconn.Config) error {
	key := credentialOf(cfg)
	turn, err := b.check(key)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	// The turn is taken only once the server has answered, so that logins to an
	// unreachable server do not wait for each other.
	endTurn := func() {}
	defer func() { endTurn() }()
	var refused error
	cfg.AfterNetConnect = func(ctx context.Context, _ *pgconn.Config, conn net.Conn) (net.Conn, error) {
		endTurn()
		endTurn = takeTurn(ctx, turn)
		_, refused = b.check(key)
		if refused != nil {
			cancel()
		}
		return conn, refused
	}

	loggingIn := true
	keepOpen, validate := cfg.OnPgError, cfg.ValidateConnect
	cfg.OnPgError = func(conn *pgconn.PgConn, server *pgconn.PgError) bool {
		if loggingIn && refusesPassword(server, key) {
			refused = passwordError{server}
			b.recordRefusal(key, server)
			cancel() // or pgx would try the same password on each other address and TLS mode
		}
		return keepOpen(conn, server)
	}
	cfg.ValidateConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		endTurn()
		return validate(ctx, conn)
	}

	_, err = pgconn.ConnectConfig(ctx, cfg)
	loggingIn = false
	switch {
	case refused != nil:
		return refused
	case err == nil:
		b.recordSuccess(key)
	}
	return err
}

// takeTurn waits for turn, up to maxTurnWait. The result ends the turn, and may be called again.
func takeTurn(ctx context.Context, turn chan struct{}) (end func()) {
	select {
	case turn <- struct{}{}:
		return sync.OnceFunc(func() { <-turn })
	case <-time.After(maxTurnWait):
	case <-ctx.Done():
	}
	return func() {}
}

// Poolers and proxies have no SQLSTATE of their own for a wrong password.
var poolerRefusal = regexp.MustCompile(`(?i)authentication failed|wrong password|password .*is wrong`)

// refusesPassword is false for refusals that have another cause, such as NOLOGIN,
// a missing CONNECT privilege or pg_hba.conf.
func refusesPassword(server *pgconn.PgError, key credential) bool {
	switch {
	case server.Code == invalidPassword:
		return true
	case server.Routine == "auth_failed":
		// LDAP, PAM and IAM check a password too. Peer and certificate logins have none.
		return key.password != "" && strings.HasPrefix(server.Code, "28")
	default:
		return server.Routine == "" && poolerRefusal.MatchString(server.Message)
	}
}

// state must be called with mu held.
func (b *passwordBackoff) state(key credential) *credentialState {
	state := b.states[key]
	if state == nil {
		state = &credentialState{turn: make(chan struct{}, 1)}
		if b.file != nil {
			state.refusal = b.file.load(key, b.now())
		}
		b.states[key] = state
	}
	return state
}

// check returns the credential's turn, and its last refusal if the backoff has not passed.
func (b *passwordBackoff) check(key credential) (turn chan struct{}, refused error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	state := b.state(key)
	if last := state.refusal; b.now().Before(last.RetryAt) {
		refused = passwordError{&pgconn.PgError{Severity: "FATAL", Code: last.Code, Message: last.Message}}
	}
	return state.turn, refused
}

func (b *passwordBackoff) recordRefusal(key credential, server *pgconn.PgError) {
	b.mu.Lock()
	defer b.mu.Unlock()
	state := b.state(key)
	count := state.refusal.Count + 1
	wait := min(time.Duration(count)*backoffStep, maxBackoff)
	state.refusal = refusal{Count: count, RetryAt: b.now().Add(wait), Code: server.Code, Message: server.Message}
	if b.file != nil {
		b.file.store(key, state.refusal)
	}
}

func (b *passwordBackoff) recordSuccess(key credential) {
	b.mu.Lock()
	defer b.mu.Unlock()
	state := b.state(key)
	if state.refusal.Count > 0 && b.file != nil {
		b.file.remove(key)
	}
	state.refusal = refusal{}
}

func (b *passwordBackoff) noteRoleState(key credential, roleState string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	state := b.state(key)
	if state.roleState != "" && state.roleState != roleState {
		state.refusal.RetryAt = time.Time{}
	}
	state.roleState = roleState
}
