package stream

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const loopback = "127.0.0.1"

// address is what <data_dir>/nats.url says. It is kept from one start to the
// next, so that subscribers reconnect.
type address struct {
	token string
	port  int
}

func addressFile(dataDir string) string { return filepath.Join(dataDir, "nats.url") }

// readAddress returns the zero address if the file is missing or damaged.
func readAddress(dataDir string) address {
	text, _ := os.ReadFile(addressFile(dataDir))
	parsed, err := url.Parse(strings.TrimSpace(string(text)))
	if err != nil {
		return address{}
	}
	port, _ := strconv.Atoi(parsed.Port())
	return address{token: parsed.User.Username(), port: port}
}

func (a address) hostPort() string { return net.JoinHostPort(loopback, strconv.Itoa(a.port)) }

func (a address) write(dataDir string) error {
	path := addressFile(dataDir)
	if err := os.WriteFile(path+".tmp", []byte("nats://"+a.token+"@"+a.hostPort()+"\n"), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".tmp", path)
}

// Dial connects to the embedded server, whichever process runs it now.
func (h *host) Dial(network, _ string) (net.Conn, error) {
	return net.DialTimeout(network, readAddress(h.dir).hostPort(), time.Second)
}

func (h *host) token() string { return readAddress(h.dir).token }

// embedded is a running server, and its logger.
type embedded struct {
	server      *server.Server
	log         *slog.Logger
	fatal       atomic.Pointer[string]
	writeFailed atomic.Bool
	atStart     []server.HealthzError
}

func startEmbedded(dataDir string, log *slog.Logger) (*embedded, error) {
	before := readAddress(dataDir)
	now := before
	if now.token == "" {
		now.token = rand.Text()
	}
	if listener, err := net.Listen("tcp", now.hostPort()); err != nil || listener.Close() != nil || now.port == 0 {
		now.port = server.RANDOM_PORT
	}
	srv, err := server.NewServer(&server.Options{
		ServerName: "blindspot", Host: loopback, Port: now.port, NoSigs: true,
		Authorization: now.token, AuthTimeout: 30, // seconds; a busy machine can outlast the usual 2
		JetStream: true, StoreDir: storeDir(dataDir), SyncAlways: true, DisableJetStreamBanner: true,
		// The streams carry the limits. Left to itself, the server would refuse
		// any whose limit is more than the disk has free.
		JetStreamMaxStore: 1 << 60, JetStreamMaxMemory: 64 << 20,
	})
	if err != nil {
		return nil, fmt.Errorf("embedded NATS server: %w", err)
	}
	e := &embedded{server: srv, log: log.With("component", "nats")}
	srv.SetLogger(e, false, false)
	srv.Start()
	if err = e.awaitReady(); err == nil {
		e.atStart = e.problems()
		now.port = srv.Addr().(*net.TCPAddr).Port
		if now != before {
			err = now.write(dataDir)
		}
	}
	if err != nil {
		e.stop()
		return nil, fmt.Errorf("embedded NATS server in %s: %w", dataDir, err)
	}
	return e, nil
}

// awaitReady is needed because Start reports a failure only to the logger.
func (e *embedded) awaitReady() error {
	for range 300 {
		if reason := e.fatal.Load(); reason != nil {
			return errors.New(*reason)
		}
		if e.server.ReadyForConnections(100 * time.Millisecond) {
			return nil
		}
	}
	return errors.New("not ready after 30 s")
}

func (e *embedded) healthy() bool {
	return !e.writeFailed.Load() && !slices.ContainsFunc(e.problems(), func(p server.HealthzError) bool {
		// Neither of these is a failure: the server gives itself 1 ms to see that it
		// listens, and takes a stream that is being made for one that it could not open.
		return p.Type != server.HealthzErrorConn && (!unopened(p) || slices.Contains(e.atStart, p))
	})
}

func (e *embedded) problems() []server.HealthzError {
	return e.server.Healthz(&server.HealthzOptions{Details: true}).Errors
}

func unopened(p server.HealthzError) bool {
	return strings.HasSuffix(p.Error, "could not be recovered")
}

func (e *embedded) stop() {
	e.server.Shutdown()
	e.server.WaitForShutdown()
}

func (e *embedded) Fatalf(format string, args ...any) {
	e.fatal.Store(new(fmt.Sprintf(format, args...)))
}

func (e *embedded) Errorf(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	// The health check does not cover a consumer that has stopped for this reason.
	if strings.Contains(strings.ToLower(message), "critical write error") {
		e.writeFailed.Store(true)
	}
	e.log.Error(message)
}

func (e *embedded) Warnf(format string, args ...any) { e.log.Warn(fmt.Sprintf(format, args...)) }
func (*embedded) Noticef(string, ...any)             {}
func (*embedded) Debugf(string, ...any)              {}
func (*embedded) Tracef(string, ...any)              {}
