// Package pgserver runs real PostgreSQL servers that leave nothing behind, for
// the demo, the tests and the benchmark.
package pgserver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// Superuser is the role, and also the database, that every server starts with.
const Superuser = "postgres"

// Options shape a server. The zero value is a good one.
type Options struct {
	// Settings go into postgresql.conf, over fsync=off and max_connections=300.
	Settings map[string]string
	// TCP makes the server listen on loopback too. Unless HBA says otherwise,
	// every local user can log in there, so it is for tests only.
	TCP bool
	// HBA is the pg_hba.conf lines for TCP. The default trusts 127.0.0.1.
	HBA string
	// Progress is told of each step that takes a while.
	Progress func(string)
}

func (o Options) report(step string) {
	if o.Progress != nil {
		o.Progress(step)
	}
}

// Postgres is one server. Its socket is in a directory that no other user can
// enter, and takes any role without a password.
type Postgres struct {
	Port   int
	Dir    string // holds the socket, "data" and "postgres.log"
	BinDir string

	tcp       bool
	workspace *workspace

	mu      sync.Mutex
	running *postmaster // nil while stopped
}

// StartPostgres creates a cluster and returns once it takes connections. The
// server outlives ctx, until Close or the end of this process.
func StartPostgres(ctx context.Context, opts Options) (*Postgres, error) {
	return launch(ctx, opts, func(p *Postgres) error {
		opts.report("Starting a throwaway PostgreSQL")
		return p.run(ctx, p.tool("initdb"), "--pgdata", p.DataDir(), "--username", Superuser, "--auth=trust",
			"--encoding=UTF8", "--locale=C", "--wal-segsize=1", "--no-sync")
	})
}

// Clone starts a server on a copy of p's data, which is much quicker than
// StartPostgres. p must be stopped.
func (p *Postgres) Clone(ctx context.Context, opts Options) (*Postgres, error) {
	if p.PID() != 0 {
		return nil, errors.New("stop the server before cloning it")
	}
	return launch(ctx, opts, func(clone *Postgres) error {
		return clone.run(ctx, "cp", "-Rp", p.DataDir(), clone.DataDir())
	})
}

// StartStandby starts a hot standby that streams from p.
func (p *Postgres) StartStandby(ctx context.Context, opts Options) (*Postgres, error) {
	return launch(ctx, opts, func(standby *Postgres) error {
		return standby.run(ctx, standby.tool("pg_basebackup"), "--pgdata", standby.DataDir(),
			"--host", p.Dir, "--port", strconv.Itoa(p.Port), "--username", Superuser,
			"--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	})
}

// Promote turns a standby into a primary, and returns once it takes writes.
func (p *Postgres) Promote(ctx context.Context) error {
	return p.run(ctx, p.tool("pg_ctl"), "promote", "--wait", "--pgdata", p.DataDir())
}

// launch starts a server on the data directory that fill creates.
func launch(ctx context.Context, opts Options, fill func(*Postgres) error) (_ *Postgres, err error) {
	w, err := newWorkspace(ctx, opts)
	if err != nil {
		return nil, err
	}
	p := &Postgres{Dir: w.dir, BinDir: w.binDir, tcp: opts.TCP, workspace: w}
	defer func() {
		if err != nil {
			err = errors.Join(err, p.Close())
		}
	}()
	if err := fill(p); err != nil {
		return nil, err
	}
	// Another process can take a free port before the server binds it.
	for range 5 {
		if p.Port, err = FreePort(); err != nil {
			return nil, err
		}
		if err := p.configure(opts); err != nil {
			return nil, err
		}
		if err = p.Start(ctx); err == nil {
			return p, nil
		}
		if !strings.Contains(err.Error(), "could not bind") {
			break
		}
	}
	return nil, err
}

func (p *Postgres) configure(opts Options) error {
	settings := map[string]string{
		"fsync":                   "off",
		"max_connections":         "300",
		"shared_buffers":          "32MB",
		"wal_keep_size":           "64MB", // lets a standby catch up after a pause
		"authentication_timeout":  "20s",  // a stop can wait this long for a client that connects and says nothing
		"timezone":                "UTC",
		"listen_addresses":        "",
		"port":                    strconv.Itoa(p.Port),
		"unix_socket_directories": `"` + p.Dir + `"`,
	}
	hba := "local all all trust\nlocal replication all trust\n"
	if opts.TCP {
		settings["listen_addresses"] = "127.0.0.1"
		hba += opts.HBA
		if opts.HBA == "" {
			hba += "host all all 127.0.0.1/32 trust"
		}
	}
	maps.Copy(settings, opts.Settings)

	var conf strings.Builder
	escape := strings.NewReplacer(`'`, `''`, `\`, `\\`)
	for name, value := range settings {
		fmt.Fprintf(&conf, "%s = '%s'\n", name, escape.Replace(value))
	}
	// Both files exist, so they keep their owner.
	return errors.Join(
		os.WriteFile(filepath.Join(p.DataDir(), "postgresql.conf"), []byte(conf.String()), 0o600),
		os.WriteFile(filepath.Join(p.DataDir(), "pg_hba.conf"), []byte(hba+"\n"), 0o600))
}

// FreePort returns an unused loopback port. It lies below the range for
// outgoing connections, so none takes it while a server restarts.
func FreePort() (port int, err error) {
	for range 100 {
		port = 12000 + rand.IntN(20000)
		if err = tryBind(port); err == nil {
			return port, nil
		}
	}
	return 0, fmt.Errorf("find a free port: %w", err)
}

// tryBind keeps forks out, unlike net.Listen: a child would hold the port until its exec.
func tryBind(port int) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	return errors.Join(syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}), syscall.Close(socket))
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

// URL logs in as any role that has LOGIN, over the private socket.
func (p *Postgres) URL(role, database string) string {
	dir := strings.NewReplacer("+", "%20", "%2F", "/").Replace(url.QueryEscape(p.Dir))
	return loginURL(role, "", database, fmt.Sprintf("host=%s&port=%d&", dir, p.Port))
}

// TCPURL is URL over loopback. It panics unless Options.TCP was set.
func (p *Postgres) TCPURL(role, database string) string {
	if !p.tcp {
		panic("pgserver: TCPURL needs Options.TCP")
	}
	return loginURL(role, loopback(p.Port), database, "")
}

func loginURL(role, host, database, query string) string {
	u := url.URL{Scheme: "postgres", User: url.User(role), Host: host, Path: "/" + database, RawQuery: query + "sslmode=disable"}
	return u.String()
}

// DataDir is the cluster's data directory.
func (p *Postgres) DataDir() string { return filepath.Join(p.Dir, "data") }

// Log returns all that the server has logged.
func (p *Postgres) Log() string {
	text, _ := os.ReadFile(p.logPath()) // no file is no log
	return string(text)
}

func (p *Postgres) logPath() string { return filepath.Join(p.Dir, "postgres.log") }

func (p *Postgres) tool(name string) string { return filepath.Join(p.BinDir, name) }

// Close ends the server and removes its files. It is harmless when repeated.
func (p *Postgres) Close() error {
	return errors.Join(p.Stop(Crash), p.workspace.remove())
}

// ForgetEnvironment unsets this process's PG* variables. Clients add them to
// any URL, so PGOPTIONS or PGSERVICE meant for a real server would otherwise
// apply to a throwaway one. The servers themselves never see them.
func ForgetEnvironment() {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); isLibpqVariable(name) {
			_ = os.Unsetenv(name) // cannot fail on Unix
		}
	}
}

func isLibpqVariable(entry string) bool { return strings.HasPrefix(entry, "PG") }
